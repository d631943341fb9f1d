"""A table's cells as text, lined up at the decimal point and cut to what a person could read."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeVar

from betahat.limits import checkpoint
from betahat.render.escaping import one_line
from betahat.render.tables import ResultTable, ShownColumn

_Cell = TypeVar("_Cell")

_MOST_ROWS, _MOST_COLUMNS, _MOST_CELLS, _LONGEST_CELL = 2_000, 100, 30_000, 400
_GAP = 2
_NUMBER = re.compile(r"[(<-]*[\d,]+(.*)")


@dataclass(frozen=True)
class GridColumn:
    """The text of one column."""

    heading: str
    cells: Sequence[str]
    pads: Sequence[str]
    """For each cell, characters whose width as blank space brings its decimal point in line."""
    is_figure: bool
    width: int
    """In a terminal, where a Chinese or Japanese character takes two places."""

    @classmethod
    def of(cls, column: ShownColumn, rows: int) -> Self:
        """Write the first rows of a column."""
        from wcwidth import wcswidth

        checkpoint()
        heading, *cells = (one_line(_shortened(text)) for text in [column.heading, *column.cells(rows)])
        is_figure = column.style != "text"
        tails = [len(found[1]) if is_figure and (found := _NUMBER.fullmatch(cell)) else None for cell in cells]
        longest = max(filter(None, tails), default=0)
        pads = ["" if tail is None else ("." + "0" * longest)[tail:longest] for tail in tails]
        width = max(map(wcswidth, [heading, *(cell + pad for cell, pad in zip(cells, pads, strict=True))]))
        return cls(heading, cells, pads, is_figure, width)


@dataclass(frozen=True)
class Grid:
    """The text of one table."""

    columns: Sequence[GridColumn]
    notes: Sequence[str]
    rules: Sequence[int]

    @classmethod
    def of(cls, table: ResultTable) -> Self:
        """Write a table, with a note if it is too large to be shown whole."""
        columns, notes = table.columns[:_MOST_COLUMNS], list(table.notes)
        rows = min(len(table), _MOST_ROWS, _MOST_CELLS // len(columns))
        for shown, total, noun in ((rows, len(table), "rows"), (len(columns), len(table.columns), "columns")):
            if shown < total:
                notes.append(f"These are the first {shown:,} of {total:,} {noun}. CSV and JSON have them all.")
        return cls([GridColumn.of(column, rows) for column in columns], notes, table.rules)

    @property
    def headings(self) -> list[str]:
        """The heading of each column."""
        return [column.heading for column in self.columns]

    @property
    def width(self) -> int:
        """The width of a line in a terminal."""
        return sum(column.width + _GAP for column in self.columns) - _GAP

    def rows(self, write: Callable[[str, str], _Cell]) -> list[tuple[_Cell, ...]]:
        """Give each row, with `write` applied to each cell and its padding."""
        return list(zip(*(map(write, column.cells, column.pads) for column in self.columns), strict=True))

    def panels(self, width: int) -> Iterator[Self]:
        """Split a wide table into several, each of which repeats the first column."""
        first, *others = self.columns
        panel = replace(self, columns=[first])
        for column in others:
            if len(panel.columns) > 2 and panel.width + _GAP + column.width > width:
                yield panel
                panel = replace(self, columns=[first])
            panel = replace(panel, columns=[*panel.columns, column])
        yield panel


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_CELL else f"{text[: _LONGEST_CELL - 1]}…"
