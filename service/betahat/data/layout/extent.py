"""Finds the table among a file's titles and notes. Delimited text and sheets share these rules."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from betahat.data.options import ReadOptions
from betahat.data.table import Notice
from betahat.data.typing.dates import are_dates
from betahat.data.typing.labels import tidy
from betahat.data.typing.numbers import are_numbers
from betahat.data.typing.shapes import shape_texts
from betahat.data.typing.typed_cells import MISSING_MARKERS
from betahat.errors import UnreadableFile, quote

HEAD_ROWS = 100
TAIL_ROWS = 40

_BLANK, _MARKER, _VALUE, _WORD = range(4)
_YEAR = re.compile(r"(?:1[7-9]|20)\d\d")
_NOTE = re.compile(r"[*#†(`©]|[^:]{2,30}:(?: |$)")
_WORDS_IN_A_SENTENCE = 6
_MOST_DETAILS_ABOVE = 5


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def first_text(self) -> str:
        return next(filter(None, map(str.strip, self.cells)), "")


@dataclass(frozen=True)
class Header:
    names: list[str] | None
    line: int
    """Where the table begins, with its names if it has any."""
    n_rows: int
    """How many of the rows shown come before the data."""
    is_numeric: NDArray[np.bool_]
    """By column: whether it holds mostly numbers or dates."""
    notices: list[Notice]


def find_header(rows: Sequence[Row], options: ReadOptions) -> Header:
    """From the first rows that are not empty."""
    if not rows:
        raise UnreadableFile("The file has no table in it" + (" after `skip`." if options.skip else "."))
    head = _Head(rows)
    if options.skip is not None:
        index = 0
    elif options.header is False:
        index = min(head.first_wide, *np.flatnonzero((head.kinds == _VALUE).any(axis=1))[:1], len(rows))
    else:
        index = head.likeliest_header()
    row = rows[index]
    if options.header is None and head.is_data(index):
        raise UnreadableFile(
            f"Line {row.line} should hold the column names, but looks like data. Set `header=false` to name "
            "the columns V1, V2, …, or `header=true` if those are the names. If the names are on another "
            "line, check `skip` and `delimiter`."
        )
    message = (
        f"The table was taken to begin on line {row.line}; what is above it, from "
        f"{quote(rows[0].first_text)}, was left out. `skip` sets the number of lines to leave out."
    )
    notices = [("lines_skipped", message)] if index else []
    if options.header is False:
        return Header(None, row.line, index, head.is_numeric, notices)
    if has_units := head.is_units(index + 1):
        message = f"Line {rows[index + 1].line} has no numbers, so it was taken for units and left out."
        notices.append(("lines_skipped", message))
    return Header(tidy(row.cells), row.line, index + 1 + has_units, head.is_numeric, notices)


def find_footer(rows: Sequence[Row], header: Header) -> tuple[int, list[Notice]]:
    """Where the notes begin among the last rows that are not empty; len(rows) if there are none."""
    width = len(header.is_numeric)
    if len(rows) < 2 or not header.is_numeric.any():
        return len(rows), []
    footer = len(rows)
    for index in range(len(rows) - 1, 0, -1):
        row = rows[index]
        kinds = _kinds([row], max(width, len(row.cells)))[0]
        filled = np.flatnonzero(kinds)
        is_marked = bool(_NOTE.match(row.first_text))
        has_values = (kinds[:width][header.is_numeric] == _VALUE).any()
        is_lone = (len(filled) == 1 and width > 1) or (is_marked and len(row.cells) != width)
        if not len(filled) or kinds[filled[0]] != _WORD or has_values or not is_lone:
            break
        # A lone label may be a row whose values are missing, so a note must show itself to be one.
        is_apart = row.line > rows[index - 1].line + 1 or len(row.cells) < width
        is_sentence = len(row.first_text.split()) >= _WORDS_IN_A_SENTENCE
        if filled[0] == 0 and (is_marked or is_apart or is_sentence):
            footer = index
    if footer == len(rows):
        return footer, []
    message = (
        f"What follows the table, from {quote(rows[footer].first_text)}, was taken for notes and left out. "
        "`skip_footer` sets the number of lines to leave out."
    )
    return footer, [("lines_skipped", message)]


def has_values(rows: Sequence[Row]) -> bool:
    """Whether any cell is a number or a date."""
    return bool(rows) and bool((_kinds(rows, max(len(row.cells) for row in rows)) == _VALUE).any())


class _Head:
    """The first rows, with the kind of each cell."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self.rows = rows
        self.kinds = _kinds(rows, max(len(row.cells) for row in rows))
        self.filled = self.kinds != _BLANK
        self.counts = self.filled.sum(axis=1)
        wide = np.flatnonzero(2 * self.counts >= self.counts.max() + 1)
        body = self.kinds[wide[len(wide) // 2 :]] if len(wide) else self.kinds
        self.is_used = 2 * (body != _BLANK).sum(axis=0) > len(body)
        self.is_numeric = (body == _VALUE).sum(axis=0) > (body == _WORD).sum(axis=0)
        self.first_wide = int((2 * self.counts > self.is_used.sum()).argmax())

    def likeliest_header(self) -> int:
        if not self.is_numeric.any():
            return self.first_wide
        index = next(filter(self._names_every_column, range(len(self.rows))), None)
        if index is None:
            return self.first_wide
        n_data_above = sum(map(self._has_numbers, range(index)))
        if n_data_above > (_MOST_DETAILS_ABOVE if self._follows_gap(index) else 0):
            return self.first_wide
        while index + 1 < len(self.rows) and self._names_every_column(index + 1):
            names = list(filter(None, self.rows[index].cells))
            is_caption = names[0].startswith("#") or len(set(names)) < len(names)
            if not (is_caption or self._follows_gap(index + 1)):
                break
            index += 1
        return index

    def is_data(self, index: int) -> bool:
        kinds = self.kinds[index, self.is_numeric]
        return bool((kinds == _VALUE).any() and (kinds != _WORD).all() and not self._numbers_are_names(index))

    def is_units(self, index: int) -> bool:
        """Words above numbers, in a row like no other. One word alone may be a mistyped value."""
        if index + 1 >= len(self.rows) or (self.kinds[index] == _VALUE).any():
            return False
        words = np.flatnonzero(self.kinds[index] == _WORD)
        labels = {(column, self.rows[index].cells[column]) for column in words}
        if any(labels.intersection(enumerate(row.cells)) for row in self.rows[index + 1 :]):
            return False
        n_words = (self.kinds[index, self.is_numeric] == _WORD).sum()
        return bool(n_words > 1 and (self.kinds[index + 1 :, self.is_numeric] != _WORD).all())

    def _has_numbers(self, index: int) -> bool:
        return index >= self.first_wide and self.is_data(index) and self._fills_the_width(index)

    def _follows_gap(self, index: int) -> bool:
        return index > 0 and self.rows[index].line > self.rows[index - 1].line + 1

    def _fills_the_width(self, index: int) -> bool:
        """The first column may have no name, as with R's row names."""
        filled = self.filled[index, self.is_used]
        return bool(filled[1:].all() and filled.any())

    def _names_every_column(self, index: int) -> bool:
        kinds = self.kinds[index, self.is_numeric]
        are_names = not (kinds == _VALUE).any() or self._numbers_are_names(index)
        return are_names and not (kinds == _MARKER).any() and self._fills_the_width(index)

    def _numbers_are_names(self, index: int) -> bool:
        """Years above values that are not years, or the 0, 1, 2, … of an unnamed pandas frame."""
        columns = np.flatnonzero(self.kinds[index] == _VALUE).tolist()
        names = [self.rows[index].cells[column].strip() for column in columns]
        if index == 0 and len(names) > 2 and names == list(map(str, range(len(names)))):
            return not all(cell.strip().isdigit() for row in self.rows[1:] for cell in row.cells)
        if not all(map(_YEAR.fullmatch, names)) or len(set(names)) < len(names):
            return False
        below = [cell for row in self.rows[index + 1 :][:5] for cell in row.cells[columns[0] : columns[0] + 1]]
        return 2 * sum(bool(_YEAR.fullmatch(cell.strip())) for cell in below) < len(below) and (
            len(names) == 1 or names in (sorted(names), sorted(names, reverse=True))
        )


def _kinds(rows: Sequence[Row], width: int) -> NDArray[np.int8]:
    shaped = shape_texts(tidy([cell.replace("\0", " ") for row in rows for cell in row.cells]))
    by_shape = [
        _BLANK if not shape else _MARKER if shape.lower() in MISSING_MARKERS else _WORD for shape in shaped.shapes
    ]
    found = np.array(by_shape, np.int8)[shaped.shape_of]
    found[are_numbers(shaped) | are_dates(shaped)] = _VALUE
    kinds = np.zeros((len(rows), width), np.int8)
    kinds[np.arange(width) < np.array([len(row.cells) for row in rows])[:, None]] = found
    return kinds
