"""Splits delimited text into records, with their line numbers. Slower than Arrow, and exact about faults."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from betahat import limits
from betahat.data.layout.header import HEAD_ROWS
from betahat.data.layout.kinds import TextRow, has_values
from betahat.data.options import WHITESPACE
from betahat.errors import UnreadableFile

# No file uses it, so each line is one cell.
NO_DELIMITER = "\x1f"

# Commas come last: a file that any of the others splits evenly has decimal commas.
_DELIMITERS = "\t;|,"
_LINE_END = re.compile(rb"\r\n?|\n")
_NOT_BLANK = re.compile(rb"\S")
_BLOCK_BYTES = 1 << 16


class RecordReader:
    """Iterates over the records that are not empty. `position` is the byte after the last one given."""

    def __init__(self, data: memoryview, start: int, end: int, first_line: int, delimiter: str) -> None:
        self._data, self._end, self._delimiter = data, end, delimiter
        self.position, self.next_line = start, first_line
        self._last_line = ""

    def __iter__(self) -> Iterator[TextRow]:
        reader = _reader(self._lines(), self._delimiter, strict=True)
        while True:
            line = self.next_line
            try:
                cells = next(reader, None)
            except csv.Error:
                # Text after a closing quote, as in "Big" Joe, harms nothing while it stays on its line.
                cells = _split_line(self._last_line, self._delimiter) if self.next_line == line + 1 else None
                if cells is None:
                    raise UnreadableFile(
                        f"Line {line} has a quote that is not closed, or a cell of over "
                        f'{csv.field_size_limit():,} characters. Close it; inside quotes, write " as "".'
                    ) from None
            if cells is None:
                return
            if any(map(str.strip, cells)):
                yield TextRow(line, cells)

    def _lines(self) -> Iterator[str]:
        most_columns = limits.current_limits().max_table_columns
        for block in _blocks(self._data, self.position, self._end):
            for line in block.splitlines(keepends=True):
                self.position += len(line)
                self.next_line += 1
                self._last_line = _prepared(line.decode(errors="replace"), self._delimiter)
                if len(line) > most_columns:
                    limits.require("max_table_columns", _most_cells(line, self._delimiter), "A line's cells")
                yield self._last_line


def _split_line(line: str, delimiter: str) -> list[str] | None:
    """Split one line into cells. Return None when it leaves a quote open."""
    try:
        records = list(_reader(iter((_prepared(line, delimiter), "end")), delimiter, strict=False))
    except csv.Error:
        return None
    return records[0] if len(records) == 2 else None


def single_spaced(data: memoryview, start: int, end: int) -> bytes:
    """Rewrite aligned columns with one space between cells, and none at either end of a line."""
    parts = []
    for block in _blocks(data, start, end):
        lines = block.replace(b"\t", b" ").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        characters = np.frombuffer(lines.removesuffix(b"\n") + b"\n", np.uint8)
        is_gap = (characters == ord(" ")) | (characters == ord("\n"))
        is_spare = (characters == ord(" ")) & np.roll(is_gap, 1)
        parts.append(characters[~is_spare].tobytes().replace(b" \n", b"\n"))
    return b"".join(parts)


def _blocks(data: memoryview, start: int, end: int) -> Iterator[bytes]:
    """Runs of whole lines."""
    while start < end:
        limits.checkpoint()
        yield bytes(data[start : (start := end_of_line(data, start + _BLOCK_BYTES, end))])


def end_of_line(data: memoryview, position: int, end: int) -> int:
    """Find the byte after the line that a position is on."""
    cut = _LINE_END.search(data, position, end)
    return cut.end() if cut else end


def skip_lines(data: memoryview, start: int, n_lines: int) -> int:
    """Find the byte after some lines."""
    for skipped in range(n_lines):
        if skipped % 4096 == 0:
            limits.checkpoint()
        if not (line_end := _LINE_END.search(data, start)):
            return len(data)
        start = line_end.end()
    return start


def last_lines(data: memoryview, start: int, end: int) -> Iterator[tuple[int, bytes]]:
    """Yield lines from the last that is not empty backwards, each with the byte it starts at."""
    has_begun = False
    while end > start:
        limits.checkpoint()
        size = _BLOCK_BYTES
        while len(lines := bytes(data[max(start, end - size) : end]).splitlines(True)) < 3 and end - size > start:
            size *= 4
        for line in reversed(lines if end - size <= start else lines[1:]):
            end -= len(line)
            if has_begun := has_begun or bool(line.strip()):
                yield end, line


def find_delimiter(data: memoryview, start: int, end: int) -> str:
    """Find the delimiter that splits most of the first lines into the same number of cells."""
    if first := _NOT_BLANK.search(data, start, end):
        start += max(bytes(data[start : first.start()]).rfind(b"\n"), 0)
    sample_end = min(end, skip_lines(data, start, HEAD_ROWS))
    sample = bytes(data[start:sample_end])
    present = [delimiter for delimiter in _DELIMITERS if delimiter.encode() in sample]
    splits = [_try_split(data, start, sample_end, delimiter) for delimiter in present]
    best = max(splits, key=lambda split: split.n_even, default=_Split(NO_DELIMITER, [], 0, 0))
    if best.n_even and best.n_even == len(best.rows):
        return best.delimiter
    aligned = _try_split(data, start, sample_end, WHITESPACE)
    # Aligned columns often mix tabs with spaces.
    is_better = not best.n_even or (aligned.n_even > best.n_even and aligned.width > best.width)
    if aligned.n_even and is_better and has_values(aligned.rows):
        return WHITESPACE
    return best.delimiter if best.n_even or len(best.rows) < 2 else NO_DELIMITER


class _Split(NamedTuple):
    delimiter: str
    rows: list[TextRow]
    width: int
    n_even: int
    """How many rows have that width. 0 if few are split at all."""


def _try_split(data: memoryview, start: int, end: int, delimiter: str) -> _Split:
    rows: list[TextRow] = []
    with suppress(UnreadableFile):
        rows.extend(RecordReader(data, start, end, 1, delimiter))
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    if 3 * widths.total() <= len(rows):
        return _Split(delimiter, rows, 1, 0)
    return _Split(delimiter, rows, *widths.most_common(1)[0])


def _reader(lines: Iterator[str], delimiter: str, strict: bool) -> Iterator[list[str]]:
    separator = " " if delimiter == WHITESPACE else delimiter
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _prepared(line: str, delimiter: str) -> str:
    return line.replace("\t", " ").strip() + "\n" if delimiter == WHITESPACE else line


def _most_cells(line: bytes, delimiter: str) -> int:
    if delimiter == WHITESPACE:
        return len(line.split(None, limits.current_limits().max_table_columns))
    return line.count(delimiter.encode()) + 1
