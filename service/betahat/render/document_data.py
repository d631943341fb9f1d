"""Writes a document as plain values, for a client that lays it out itself."""

from collections.abc import Mapping
from typing import Any

from betahat.render.document import Block, Document, Picture
from betahat.render.grid import Grid
from betahat.render.tables import ResultTable


def as_data(document: Document) -> dict[str, Any]:
    """Give a document with each cell as people should read it. Pictures are left out."""
    blocks = [_block(each) for each in document.blocks if not isinstance(each, Picture)]
    return {**vars(document), "blocks": blocks}


def _block(block: Block) -> Mapping[str, Any]:
    if not isinstance(block, ResultTable):
        return {"kind": type(block).__name__.lower(), **vars(block)}
    grid = Grid.of(block)
    columns = [
        {
            "heading": shown.heading,
            "is_figure": shown.is_figure,
            "cells": shown.cells,
            "pads": shown.pads,
            "values": list(source.values[: len(shown.cells)]) if shown.is_figure else None,
        }
        for shown, source in zip(grid.columns, block.columns, strict=False)
    ]
    return {"kind": "table", "name": block.name, "title": block.title, **vars(grid), "columns": columns}
