"""Finds the column names among a file's first rows, with the titles above them and the units below."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from betahat.data.layout.blocks import first_block_height, tallest_columns
from betahat.data.layout.kinds import BLANK, MARKER, VALUE, WORD, Mask, TextRow, kinds_of_rows
from betahat.data.options import ReadOptions
from betahat.data.table import Notice
from betahat.data.typing.labels import tidy
from betahat.errors import UnreadableFile, quote

HEAD_ROWS = 100
MOST_EXTRA_HEADER_ROWS = 4

_YEAR = re.compile(r"(?:1[7-9]|20)\d\d")
# One such cell is enough to show a row of units. A plain word could be a mistyped value.
_SURELY_A_UNIT = re.compile(r"[(\[].*[)\]]|[^\w<>#]{1,3}|°.*|\w+/\w+")
_NUMBERED = re.compile(r"#\w*\d")
_MOST_DETAILS_ABOVE = 5


@dataclass(frozen=True)
class Header:
    """Where the table begins, and what its first rows show of its columns."""

    names: list[str] | None
    line: int
    """Where the table begins, with its names if it has any."""
    n_rows: int
    """How many of the rows shown come before the data."""
    is_numeric: Mask
    """By column: whether it holds mostly numbers or dates."""
    is_central: Mask
    """By column: whether it surely belongs to the table, and not to something beside it."""
    notices: list[Notice]

    @staticmethod
    def by_column(facts: Mask, width: int) -> Mask:
        """Fit `is_numeric` or `is_central` to a body that is wider or narrower than the first rows."""
        return np.append(facts, np.zeros(width, np.bool_))[:width]


def find_header(rows: Sequence[TextRow], options: ReadOptions) -> Header:
    """Find the header from the first rows that are not empty."""
    if not rows:
        where = " after `skip`." if options.skip else " in `range`." if options.range else "."
        raise UnreadableFile(f"The file has no table in it{where}")
    head = _Head(rows, is_alone=options.range is not None)
    if options.skip is not None or options.range is not None:
        index = 0
    elif options.header is False:
        index = head.first_of_data()
    else:
        index = head.likeliest_header()
    row = head.rows[index]
    if options.header is None and head.is_data(index):
        raise UnreadableFile(
            f"Line {row.line} should hold the column names, but looks like data. Set `header=false` to name "
            "the columns V1, V2, …, or `header=true` if those are the names. If the names are on another "
            "line, check `skip` and `delimiter`."
        )
    notices = []
    if n_above := sum(other.line < row.line for other in rows):
        message = (
            f"The table was taken to begin on line {row.line}; what is above it, from "
            f"{quote(rows[0].first_text)}, was left out. `skip` sets the number of lines to leave out."
        )
        notices.append(Notice("lines_skipped", message))
    if options.header is False:
        return Header(None, row.line, n_above, head.is_numeric, head.is_central, notices)
    last = head.rows[index + (n_extra := head.count_extra_rows(index + 1))]
    if n_extra:
        lines = f"line {last.line}" if n_extra == 1 else f"lines {head.rows[index + 1].line} to {last.line}"
        message = f"There is no number on {lines}, which was taken for units or descriptions and left out."
        notices.append(Notice("lines_skipped", message))
    n_rows = sum(other.line <= last.line for other in rows)
    return Header(tidy(row.cells), row.line, n_rows, head.is_numeric, head.is_central, notices)


class _Head:
    """The first rows down to the end of the table's first block, with whatever is beside the table blanked."""

    def __init__(self, rows: Sequence[TextRow], is_alone: bool) -> None:
        kinds = kinds_of_rows(rows)
        is_comment = np.array([row.cells[0].lstrip().startswith("#") for row in rows])
        # Such as order "#12" with its amounts.
        is_comment &= ~np.array([bool(_NUMBERED.match(row.cells[0])) for row in rows]) | (kinds != VALUE).all(axis=1)
        self.is_central = np.ones(kinds.shape[1], np.bool_) if is_alone else tallest_columns(kinds[~is_comment])
        kinds = kinds * self.is_central
        shown = np.flatnonzero(kinds.any(axis=1)) if kinds.any() else np.arange(len(rows))
        shown = shown[: first_block_height(kinds[shown], np.array([row.line for row in rows])[shown])]
        self.rows, self.kinds, self.is_comment = (
            [rows[index] for index in shown.tolist()],
            kinds[shown],
            is_comment[shown],
        )
        self.filled = self.kinds != BLANK
        counts = self.filled.sum(axis=1)
        n_comments = int(self.is_comment.argmin())
        wide = n_comments + np.flatnonzero(2 * counts[n_comments:] > counts[n_comments:].max())
        body = self.kinds[wide[len(wide) // 2 :]] if len(wide) else self.kinds
        self.is_used = 2 * (body != BLANK).sum(axis=0) > len(body)
        self.is_numeric = (body == VALUE).sum(axis=0) > (body == WORD).sum(axis=0)
        self.after_comments = n_comments
        is_wide = 2 * counts > self.is_used.sum()
        self.first_wide = n_comments + int(is_wide[n_comments:].argmax())

    def first_of_data(self) -> int:
        start = self.after_comments
        with_values = start + np.flatnonzero((self.kinds[start:] == VALUE).any(axis=1))
        return int(min([self.first_wide, *with_values[:1]]))

    def likeliest_header(self) -> int:
        start = self.after_comments
        # The last comment holds the names if no other line does, as in "# x y" and "#,name,score".
        if start and self._names_every_column(start - 1):
            is_units = self.rows[start - 1].cells[0].strip() == "#" and not self.filled[start, 0]
            if is_units or not (self.is_numeric.any() and any(map(self._names_every_column, range(start, start + 2)))):
                return start - 1
        if not self.is_numeric.any():
            return self.first_wide
        index = next(filter(self._names_every_column, range(start, len(self.rows))), None)
        if index is None:
            return self.first_wide
        n_data_above = sum(map(self._has_numbers, range(index)))
        if n_data_above > (_MOST_DETAILS_ABOVE if self._follows_gap(index) else 0):
            return self.first_wide
        # A row with repeated names groups the columns, and the row below it names them.
        while self._names_every_column(index + 1):
            names = [
                cell for cell, is_filled in zip(self.rows[index].cells, self.filled[index], strict=False) if is_filled
            ]
            if len(set(names)) == len(names) and not self._follows_gap(index + 1):
                break
            if self._recurs(index + 1) or any(map(_SURELY_A_UNIT.fullmatch, tidy(self.rows[index + 1].cells))):
                break
            index += 1
        return index

    def is_data(self, index: int) -> bool:
        kinds = self.kinds[index, self.is_numeric]
        return bool((kinds == VALUE).any() and (kinds != WORD).all() and not self._numbers_are_names(index))

    def count_extra_rows(self, start: int) -> int:
        """How many rows of units, questions or codes stand between the names and the first numbers."""
        if start >= len(self.rows):
            return 0
        has_values = np.count_nonzero(self.kinds[start:] == VALUE, axis=1) > 0
        # The unit of a pure number is 1.
        if (self.kinds[start, self.is_numeric] == WORD).sum() > 1:
            cells = zip(self.rows[start].cells, self.kinds[start], strict=False)
            has_values[0] = any(kind == VALUE and cell.strip() != "1" for cell, kind in cells)
        n_wordy = int(has_values.argmax())
        below = self.kinds[start + n_wordy :, self.is_numeric]
        if 5 * (below == WORD).sum() > below.size:
            return 0
        count = 0
        while count < min(n_wordy, MOST_EXTRA_HEADER_ROWS) and self._describes_columns(start + count, start + n_wordy):
            count += 1
        return count

    def _describes_columns(self, index: int, first_of_data: int) -> bool:
        words = np.flatnonzero(self.kinds[index] == WORD)
        over_numbers = [self.rows[index].cells[column].strip() for column in words[self.is_numeric[words]]]
        if not over_numbers or self._recurs(index, first_of_data):
            return False
        has_only_units = len(words) == len(over_numbers) and self.is_used.sum() > 1
        return len(over_numbers) > 1 or has_only_units or bool(_SURELY_A_UNIT.fullmatch(over_numbers[0]))

    def _recurs(self, index: int, start: int | None = None) -> bool:
        """Whether a word of this row comes again in its column, in a row of data."""
        labels = {(column, self.rows[index].cells[column]) for column in np.flatnonzero(self.kinds[index] == WORD)}
        later = (index + 1 if start is None else start) + np.arange(len(self.rows))
        later = later[later < len(self.rows)]
        with_values = later[(self.kinds[later] == VALUE).any(axis=1)]
        return any(labels.intersection(enumerate(self.rows[other].cells)) for other in with_values)

    def _has_numbers(self, index: int) -> bool:
        return index >= self.first_wide and self.is_data(index) and self._fills_the_width(index)

    def _follows_gap(self, index: int) -> bool:
        return index > 0 and self.rows[index].line > self.rows[index - 1].line + 1

    def _fills_the_width(self, index: int) -> bool:
        """The first column may have no name, as with R's row names, even where the line is a cell short."""
        n_cells = len(self.rows[index].cells)
        is_one_short = n_cells > 1 and n_cells + 1 == self.is_used.sum() and self.filled[index, :n_cells].all()
        filled = self.filled[index, self.is_used]
        return bool(is_one_short or (filled[1:].all() and filled.any()))

    def _names_every_column(self, index: int) -> bool:
        if index >= len(self.rows):
            return False
        kinds = self.kinds[index, self.is_numeric]
        are_names = not (kinds == VALUE).any() or self._numbers_are_names(index)
        return are_names and not (kinds == MARKER).any() and self._fills_the_width(index)

    def _numbers_are_names(self, index: int) -> bool:
        """Years above values that are not years, or the 0, 1, 2, … of an unnamed pandas frame."""
        columns = np.flatnonzero(self.kinds[index] == VALUE).tolist()
        names = [self.rows[index].cells[column].strip() for column in columns]
        if index == 0 and len(names) > 2 and names == list(map(str, range(len(names)))):
            return not all(cell.strip().isdigit() for row in self.rows[1:] for cell in row.cells)
        if not all(map(_YEAR.fullmatch, names)) or len(set(names)) < len(names):
            return False
        below = [cell for row in self.rows[index + 1 :][:5] for cell in row.cells[columns[0] : columns[0] + 1]]
        return 2 * sum(bool(_YEAR.fullmatch(cell.strip())) for cell in below) < len(below) and (
            len(names) == 1 or names in (sorted(names), sorted(names, reverse=True))
        )
