"""Makes a table of a header and the cells under it: what is not data is left out, and the reader is told."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from betahat.data.cells import Cells, Mark, Style, faulty_cells
from betahat.data.layout.blocks import table_columns
from betahat.data.layout.body import Body, uneven_line
from betahat.data.layout.header import Header
from betahat.data.layout.kinds import Indices
from betahat.data.layout.names import named_columns
from betahat.data.layout.rows import find_data_rows
from betahat.data.options import ReadOptions
from betahat.data.table import Column, Notice, Table
from betahat.data.typing.numbers import decimal_evidence
from betahat.errors import UnreadableFile, quote

_MAY_READ_TWO_WAYS = re.compile(rb"[.,](?<=\d.)\d{3}(?!\d)")
_TEXTS_FOR_EVIDENCE = 500
_BYTES_SEARCHED = 1 << 16


def text_evidence(columns: Sequence[Cells]) -> tuple[set[Mark], bool]:
    """Find the decimal marks that numbers written as text show, and whether any reads two ways."""
    found = [decimal_evidence(cells.distinct_texts(_TEXTS_FOR_EVIDENCE)) for cells in columns if cells.texts]
    return {mark for marks, _ in found for mark in marks}, any(is_open for _, is_open in found)


def file_style(options: ReadOptions, marks: Collection[Mark]) -> Style:
    """Say how the file writes numbers, given the decimal marks that its columns show."""
    if options.decimal or not marks:
        return options.style()
    return options.style()._replace(file_decimal=next(iter(marks)) if len(marks) == 1 else "unsure")


def _styled(cells: Cells, is_numeric: bool) -> Cells:
    """The file's decimal mark is kept only where it could matter, so that clean tables hash alike."""
    text = cells.texts.data
    if not cells.style.file_decimal or (is_numeric and len(text) > _BYTES_SEARCHED):
        return cells
    if _MAY_READ_TWO_WAYS.search(text, 0, _BYTES_SEARCHED):
        return cells
    return cells._replace(style=cells.style._replace(file_decimal=None))


def assemble(header: Header, body: Body, style: Style, options: ReadOptions) -> tuple[Table, bool]:
    """Return the table, and whether row names were left out."""
    width = len(body.columns)
    names = [*(header.names or ()), *[""] * width][:width]
    body = replace(body, columns=[cells._replace(style=style) for cells in body.columns])
    inside, beside = table_columns(body, names, header.by_column(header.is_central, width))
    notices = list(header.notices)
    if beside:
        side = body.with_columns(beside)
        first = next(filter(None, map(names.__getitem__, beside)), "") or side.first_text(int(side.is_filled.argmax()))
        message = f"What is beside the table, from {quote(first)}, was left out. `range` says where the table is."
        notices.append(Notice("lines_skipped", message))
    if not inside:
        raise UnreadableFile("The file has no table in it.")
    body, names = body.with_columns(inside), [names[index] for index in inside]
    rows, row_notices = find_data_rows(body, names if header.names else None, options)
    notices += row_notices
    body.require_even(rows, options.short_rows == "pad")
    kept = {
        # By position in the file, so that an empty column does not renumber the rest.
        position: (name if header.names else f"V{position + 1}", _styled(cells, body.is_numeric[index]))
        for index, (position, name) in enumerate(zip(inside, names, strict=True))
        for cells in [_data_cells(body, index, rows)]
        if name or cells.filled().any()
    }
    if not kept:
        raise UnreadableFile("The file has no table in it.")
    if header.names and max(kept) >= len(header.names):
        row = rows[kept[max(kept)][1].filled().argmax()]
        raise uneven_line(int(body.lines[row]), max(kept) + 1, len(header.names))
    names, columns = map(list, zip(*kept.values(), strict=True))
    has_row_names = False
    if not names[0] and len(names) > 1 and options.row_names != "keep":
        has_row_names, row_notices = _judge_row_names(columns[0], options)
        notices += row_notices
    start = int(has_row_names)
    return Table(named_columns(names[start:], columns[start:]), len(rows), notices), has_row_names


def _data_cells(body: Body, column: int, rows: Indices) -> Cells:
    cells = body.columns[column]
    if column in body.uncalculated and (is_empty := body.on_lines(body.uncalculated[column])[rows]).any():
        return faulty_cells(
            len(rows),
            f"has a formula on line {body.lines[rows[is_empty.argmax()]]} that was never calculated, so the workbook "
            "holds no result for it. Open the workbook in a spreadsheet, recalculate it and save it.",
        )
    if len(rows) == cells.n_rows:
        return cells
    # A run of rows needs no copy.
    is_run = len(rows) and rows[-1] - rows[0] + 1 == len(rows)
    return cells.take(slice(rows[0], rows[-1] + 1) if is_run else rows)


def _judge_row_names(cells: Cells, options: ReadOptions) -> tuple[bool, list[Notice]]:
    """Whether an unnamed first column is row names: whole numbers or labels, no two alike."""
    if options.row_names == "drop":
        return True, []
    column = Column("", cells)
    if (kind := column.describe()[0]) == "number":
        values = column.numbers_where_possible()[0].values
        if len(values) and values[0] in (0, 1) and (values == values[0] + np.arange(len(values))).all():
            return True, []
        are_names = (values == values.round()).all() and len(np.unique(values)) == len(values)
    else:
        are_names = kind != "date" and len(cells.texts.distinct()[0]) == cells.n_rows
    message = "The unnamed first column was taken for row names and left out. `row_names=keep` keeps it as V1."
    return (True, [Notice("row_names", message)]) if are_names else (False, [])
