"""Everything under a file's header, in the one form that text files and sheets share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from betahat import limits
from betahat.data.cells import Cells
from betahat.data.layout.kinds import VALUE, Indices, Kinds, Mask, kinds_of_texts
from betahat.data.values import label_of
from betahat.errors import UnreadableFile


@dataclass(frozen=True)
class Body:
    """Rows are chosen by their indices, and only a few are ever looked at one by one."""

    columns: Sequence[Cells]
    lines: NDArray[np.integer]
    """The line of the file on which each row begins."""
    is_numeric: Mask
    """By column: whether the first rows hold mostly numbers or dates."""
    width: int
    """How many cells a line of the file has, counting those outside the table."""
    uneven: Mapping[int, int] = field(default_factory=dict)
    """The number of cells on each line that has too few or too many."""
    declared_totals: Mapping[int, Sequence[int]] = field(default_factory=dict)
    """By column, the lines that the workbook itself calls totals."""
    uncalculated: Mapping[int, Sequence[int]] = field(default_factory=dict)
    """By column, the lines with a formula that has no result."""

    def with_columns(self, chosen: Sequence[int]) -> "Body":
        """Keep only these columns."""
        if len(chosen) == len(self.columns):
            return self

        def renumbered(by_column: Mapping[int, Sequence[int]]) -> dict[int, Sequence[int]]:
            return {new: by_column[old] for new, old in enumerate(chosen) if old in by_column}

        return replace(
            self,
            columns=[self.columns[index] for index in chosen],
            is_numeric=self.is_numeric[list(chosen)],
            declared_totals=renumbered(self.declared_totals),
            uncalculated=renumbered(self.uncalculated),
        )

    @cached_property
    def is_uneven(self) -> Mask:
        """By row: whether its line has too few or too many cells."""
        return self.on_lines(list(self.uneven))

    @cached_property
    def is_filled(self) -> Mask:
        """By row: whether it holds anything."""
        filled = self.is_uneven.copy()
        for cells in self.columns:
            filled |= cells.filled()
            if filled.all():
                break
        return filled

    @cached_property
    def follows_gap(self) -> Mask:
        """By row: whether an empty row sets it apart. In a double-spaced file, none does."""
        follows = np.zeros(len(self.lines), np.bool_)
        follows[1:] = self.is_filled[1:] & ~self.is_filled[:-1]
        follows[np.flatnonzero(self.is_filled)[:1]] = False
        return follows if 2 * follows.sum() < self.is_filled.sum() else np.zeros_like(follows)

    def require_even(self, rows: Indices, may_be_short: bool) -> None:
        """Refuse the first of these rows whose line has the wrong number of cells."""
        for line in self.lines[rows[self.is_uneven[rows]]].tolist() if self.uneven else ():
            if self.uneven[line] > self.width or not may_be_short:
                raise uneven_line(line, self.uneven[line], self.width)

    def on_lines(self, lines: Sequence[int]) -> Mask:
        """Mark the rows that begin on these lines."""
        return np.isin(self.lines, lines) if len(lines) else np.zeros(len(self.lines), np.bool_)

    def kinds_at(self, rows: Indices) -> Kinds:
        """Find the kind of each cell in a few rows."""
        kinds = np.zeros((len(self.columns), len(rows)), np.int8)
        has_text = np.zeros(kinds.shape, np.bool_)
        texts: list[str] = []
        for index, cells in enumerate(self.columns):
            if cells.values is not None:
                kinds[index] = VALUE * ~np.isnan(cells.values[rows])
            if cells.codes is not None:
                limits.checkpoint()
                codes = cells.codes[rows]
                has_text[index] = codes >= 0
                texts += cells.texts.take(codes[codes >= 0]).tolist()
        kinds[has_text] = kinds_of_texts(texts)
        return kinds.T

    def texts_at(self, row: int) -> list[str]:
        """Write out the cells of one row."""
        return [cells.texts_at([row])[0] or _number_at(cells, row) for cells in self.columns]

    def first_text(self, row: int) -> str:
        """Return the first cell of a row that is not blank."""
        return next(filter(None, self.texts_at(row)), "")

    def rows_with(self, column: int, texts: Indices) -> Mask:
        """Mark the rows whose cell in a column is one of its texts, which are given by position."""
        codes = self.columns[column].codes
        if codes is None or not len(texts):
            return np.zeros(len(self.lines), np.bool_)
        return np.isin(codes, texts)


def uneven_line(line: int, n_cells: int, width: int) -> UnreadableFile:
    """Make the error for a line with too few or too many cells."""
    advice = (
        "Set `short_rows=pad` if the absent cells are the last ones and are empty"
        if n_cells < width
        else "Put quotes around any cell that holds the delimiter"
    )
    return UnreadableFile(
        f"Line {line} has {n_cells} cells where the table has {width} columns. {advice}; "
        "or check `delimiter`, `skip` and `skip_footer`."
    )


def _number_at(cells: Cells, row: int) -> str:
    return "" if cells.values is None or np.isnan(value := cells.values[row]) else label_of(float(value))
