"""Sorts cells into blanks, missing marks, values and words, which is all that layout needs to know of them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from betahat.data.typing.dates import are_dates
from betahat.data.typing.labels import tidy
from betahat.data.typing.numbers import are_numbers
from betahat.data.typing.shapes import shape_texts
from betahat.data.typing.typed_cells import MISSING_MARKERS

BLANK, MARKER, VALUE, WORD = range(4)
"""A value is a number or a date, and a marker is a sign such as NA."""

Kinds = NDArray[np.int8]
# As in engine/linalg/dense, whose import of scipy would slow the start of each process that reads a workbook.
Mask = NDArray[np.bool_]
Indices = NDArray[np.intp]


class TextRow(NamedTuple):
    """A line of a file or a row of a sheet, as text."""

    line: int
    cells: list[str]

    @property
    def first_text(self) -> str:
        """The first cell that is not blank."""
        return next(filter(None, map(str.strip, self.cells)), "")


def kinds_of_texts(texts: Sequence[str]) -> Kinds:
    """Find the kind of each text."""
    if not texts:
        return np.zeros(0, np.int8)
    shaped = shape_texts(tidy([text.replace("\0", " ") for text in texts]))
    by_shape = [BLANK if not shape else MARKER if shape.lower() in MISSING_MARKERS else WORD for shape in shaped.shapes]
    kinds: Kinds = np.array(by_shape, np.int8)[shaped.shape_of]
    kinds[are_numbers(shaped) | are_dates(shaped)] = VALUE
    return kinds


def kinds_of_rows(rows: Sequence[TextRow]) -> Kinds:
    """Find the kind of each cell, with short rows padded by blanks."""
    widths = np.array([len(row.cells) for row in rows], np.intp)
    kinds = np.zeros((len(rows), widths.max(initial=0)), np.int8)
    kinds[np.arange(kinds.shape[1]) < widths[:, None]] = kinds_of_texts([cell for row in rows for cell in row.cells])
    return kinds


def has_values(rows: Sequence[TextRow]) -> bool:
    """Tell whether any cell is a number or a date."""
    return bool((kinds_of_rows(rows) == VALUE).any())
