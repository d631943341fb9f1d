"""Splits the lines under a header into columns, a run of lines at a time: by Arrow where it can, else one by one."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from betahat import limits
from betahat.data.cells import ROWS_WORTH_THREADS, Cells, Style, require_few_absent, require_shape
from betahat.data.layout.body import uneven_line
from betahat.data.layout.kinds import Row
from betahat.data.options import WHITESPACE, ReadOptions
from betahat.data.readers.arrow_cells import Chunks, doubles
from betahat.data.readers.csv_cells import cells_from_text, fraction_columns, may_be_rounded
from betahat.data.readers.records import Records, end_of_line, single_spaced
from betahat.data.table import Notice
from betahat.engine.threads import in_parallel

# Long runs keep Arrow's threads busy and bound what is held twice. Short ones confine the slow way to what needs it.
_LONG_RUN, _SHORT_RUN = 1 << 24, 1 << 15
_BYTES_WORTH_THREADS = 1 << 20
_CELLS_AT_ONCE = 1 << 17
_WIDEST_PADDING = 32
_MOST_UNEVEN_LINES = 100_000
_TEXT, _NUMBER, _CODED = pa.string(), pa.float64(), pa.dictionary(pa.int32(), pa.string())


class Span(NamedTuple):
    """A run of whole lines in a file."""

    data: memoryview
    start: int
    end: int
    first_line: int
    delimiter: str
    width: int


@dataclass
class Split:
    """The columns, in which an empty line is an empty row."""

    columns: list[Cells] = field(default_factory=list)
    style: Style = field(default_factory=Style)
    lines: NDArray[np.int64] = field(default_factory=lambda: np.zeros(0, np.int64))
    uneven: dict[int, int] = field(default_factory=dict)
    notices: list[Notice] = field(default_factory=list)


class _Coded(NamedTuple):
    """A run of a column with few distinct cells, such as a survey's answers, at a byte or two for each."""

    entries: Any
    codes: NDArray[np.unsignedinteger]


def split_columns(span: Span, first_rows: Sequence[Row], options: ReadOptions) -> Split:
    """Split the lines. The first rows, already split, show how each column is best held."""
    splitter = _Splitter(span, _column_types(span, first_rows, options), options)
    size = longest = max(_LONG_RUN, span.width << 14)
    shortest = max(_SHORT_RUN, span.width << 9)
    while (rest := splitter.rest).start < rest.end:
        limits.checkpoint()
        # Notes and totals come last, so the end is a short run of its own.
        reach = min(rest.start + size, max(rest.end - shortest, rest.start + shortest))
        run = rest._replace(end=end_of_line(rest.data, reach, rest.end))
        if splitter.add_quickly(run):
            size = min(2 * size, longest)
        elif reach - rest.start > shortest:
            size = max((reach - rest.start) // 8, shortest)
        else:
            splitter.add_carefully(run.end)
    return splitter.finish()


def _column_types(span: Span, rows: Sequence[Row], options: ReadOptions) -> list[Any]:
    rows = [row for row in rows if len(row.cells) == span.width]
    fractions = fraction_columns(rows, options.decimal)
    types: list[Any] = [_NUMBER if index in fractions else _TEXT for index in range(span.width)]
    if span.end - span.start > max(_BYTES_WORTH_THREADS, span.width << 12):
        for index, cells in enumerate(zip(*(row.cells for row in rows), strict=True)):
            if index not in fractions and (2 * len(set(cells)) <= len(cells) or max(map(len, cells)) <= 3):
                types[index] = _CODED
    return types


class _Splitter:
    def __init__(self, span: Span, types: list[Any], options: ReadOptions) -> None:
        self.rest, self._types, self._options = span, types, options
        self._whole = span.end - span.start
        self._split = Split()
        self._parts: list[list[Any]] = [[] for _ in types]
        self._runs: list[tuple[Span, bool]] = []
        """Each run, and whether Arrow split it."""
        self._lines: list[NDArray[np.int64]] = []
        self._n_rows = self._n_absent = 0

    def add_quickly(self, run: Span) -> bool:
        characters = np.frombuffer(run.data[run.start : run.end], np.uint8)
        n_lines = int(max(np.count_nonzero(characters == end) for end in b"\n\r"))
        # Arrow would fill each empty line with cells.
        if n_lines * run.width > 2 * len(characters):
            return False
        require_shape(self._n_rows + n_lines, run.width)
        columns = _by_arrow(run, self._types)
        if columns is None and _NUMBER in self._types:
            columns = _by_arrow(run, [_TEXT if kind == _NUMBER else kind for kind in self._types])
        if columns is not None:
            n_rows = len(columns[0])
            self._runs.append((run, True))
            self._add(run, columns, run.first_line + np.arange(n_rows), run.first_line + n_rows)
        return columns is not None

    def add_carefully(self, until: int) -> None:
        rest, split = self.rest, self._split
        rows, records = _by_line(rest, until, max(_CELLS_AT_ONCE // rest.width, 100))
        for row in rows:
            n_cells = len(row.cells)
            if 0 < n_cells < rest.width or any(map(str.strip, row.cells[rest.width :])):
                self._n_absent += max(rest.width - n_cells, 0)
                if len(split.uneven) < _MOST_UNEVEN_LINES:
                    split.uneven[row.line] = n_cells
                elif n_cells > rest.width or self._options.short_rows != "pad":
                    raise uneven_line(row.line, n_cells, rest.width)
            if not split.notices and _swallows_rows(row, rest):
                message = (
                    f"A quoted cell on line {row.line} runs over several lines that look like rows. "
                    "If they are rows, remove the stray quotes."
                )
                split.notices.append(Notice("multiline_cell", message))
        require_few_absent(self._n_absent)
        lines = np.array([row.line for row in rows], np.int64)
        self._runs.append((run := rest._replace(end=records.position), False))
        self._add(run, _as_columns(rows, rest.width), lines, records.next_line)

    def _add(self, run: Span, columns: list[Chunks], lines: NDArray[np.int64], next_line: int) -> None:
        self._n_rows += len(lines)
        require_shape(self._n_rows, run.width)
        self._lines.append(lines)
        self.rest = self.rest._replace(start=run.end, first_line=next_line)
        held = in_parallel(
            lambda pair: _held(*pair), list(zip(columns, self._types, strict=True)), len(lines) >= ROWS_WORTH_THREADS
        )
        for index, part in enumerate(held):
            self._parts[index].append(part)
            if self._types[index] == _NUMBER and not isinstance(part, np.ndarray):
                self._types[index] = _TEXT
        n_texts = self._types.count(_TEXT)
        # Arrow's copy of the text, then the table's, with their offsets.
        text_bytes = (self._whole - (self.rest.end - run.end)) * min(1, 2 * n_texts / run.width)
        limits.reserve(2 * text_bytes + 8 * n_texts * self._n_rows, "The file's text")

    def finish(self) -> Split:
        self._restore_texts()
        split, parts = self._split, self._parts
        split.lines = np.concatenate([split.lines, *self._lines])
        texts: list[Chunks | Cells] = []
        coded: dict[int, list[_Coded]] = {}
        for index, kind in enumerate(self._types):
            own, parts[index] = parts[index], []
            if kind == _NUMBER:
                texts.append(Cells(own[0] if len(own) == 1 else np.concatenate([np.zeros(0), *own])))
            elif kind == _CODED:
                texts.append(pa.chunked_array([part.entries for part in own], _TEXT))
                coded[index] = own
            else:
                texts.append(pa.chunked_array([chunk for part in own for chunk in part.chunks], _TEXT))
        own = []
        split.columns, split.style = cells_from_text(texts, self.rest.delimiter, self._options)
        del texts

        def spread(index: int) -> None:
            runs = coded.pop(index)
            starts = np.cumsum([0, *(len(run.entries) for run in runs)])
            rows = np.concatenate([run.codes + start for run, start in zip(runs, starts, strict=False)], dtype=np.intp)
            split.columns[index] = split.columns[index].take(rows)

        in_parallel(spread, list(coded), len(split.lines) >= ROWS_WORTH_THREADS)
        return split

    def _restore_texts(self) -> None:
        """Where a column turned out to hold more than numbers, its earlier runs are read again as text."""
        for place, (run, is_quick) in enumerate(self._runs):
            lost = [
                index
                for index, kind in enumerate(self._types)
                if kind == _TEXT and isinstance(self._parts[index][place], np.ndarray)
            ]
            if lost:
                limits.checkpoint()
                columns = _by_arrow(run, [_TEXT] * run.width, lost) if is_quick else None
                if columns is None:
                    every = _as_columns(_by_line(run, run.end)[0], run.width)
                    columns = [every[index] for index in lost]
                for index, column in zip(lost, columns, strict=True):
                    self._parts[index][place] = column


def _held(column: Chunks, kind: Any) -> Any:
    """A run of a column in the form that is kept: doubles, codes, or text where the doubles would lose something."""
    if kind == _CODED:
        encoded = (column if column.type == _CODED else column.dictionary_encode()).combine_chunks()
        entries = pa.concat_arrays([encoded.dictionary, pa.nulls(1, _TEXT)])
        codes = encoded.indices.fill_null(len(entries) - 1).to_numpy()
        return _Coded(entries, codes.astype(np.min_scalar_type(len(entries))))
    if kind == _NUMBER:
        try:
            values = doubles(column)
        except pa.ArrowInvalid:
            return column
        return column if column.type == _TEXT and may_be_rounded(values) else values
    return column


def _by_arrow(run: Span, types: Sequence[Any], only: Collection[int] = ()) -> list[Chunks] | None:
    """None when the lines are uneven, a cell is not of its column's type, or some quotes need care."""
    delimiter = run.delimiter
    text = bytes(run.data[run.start : run.end])
    has_quotes = b'"' in text
    if has_quotes and (delimiter == WHITESPACE or _has_padded_quotes(text, delimiter)):
        return None
    if delimiter == WHITESPACE:
        text, delimiter = single_spaced(run.data, run.start, run.end), " "
    if has_quotes and not text.endswith((b"\n", b"\r")):
        text += b"\n"  # So that a quote left open shows.
    names = list(map(str, range(run.width)))
    source: Any = pa.BufferReader(text)
    try:
        columns: list[Chunks] = pyarrow.csv.read_csv(
            source,
            pyarrow.csv.ReadOptions(
                column_names=names,
                use_threads=len(text) > _BYTES_WORTH_THREADS,
                block_size=max(1 << 20, min(run.width << 12, 1 << 26)),
            ),
            pyarrow.csv.ParseOptions(delimiter=delimiter, newlines_in_values=has_quotes, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(
                column_types=dict(zip(names, types, strict=True)),
                include_columns=list(map(str, only)),
                check_utf8=False,
                null_values=[""],
                strings_can_be_null=True,
            ),
        ).columns
    except pa.ArrowInvalid:
        return None
    for column in columns:
        if column.type == _NUMBER and may_be_rounded(
            np.array([pc.min(column).as_py(), pc.max(column).as_py()], np.float64)
        ):
            return None
        # Arrow lets a stray quote swallow the lines after it.
        if has_quotes and column.type != _NUMBER and any(map(_spans_lines, column.chunks)):
            return None
    return columns


def _spans_lines(chunk: Any) -> bool:
    text = bytes(getattr(chunk, "dictionary", chunk).buffers()[2] or b"")
    return b"\n" in text or b"\r" in text


def _has_padded_quotes(text: bytes, delimiter: str) -> bool:
    characters = np.frombuffer(text, np.uint8)
    spaces = np.flatnonzero((characters[1:] == ord('"')) & (characters[:-1] == ord(" ")))
    for _ in range(_WIDEST_PADDING):
        before = characters[spaces - 1]
        if (spaces == 0).any() or np.isin(before, list(b"\n\r" + delimiter.encode())).any():
            return True
        if not len(spaces := spaces[before == ord(" ")] - 1):
            return False
    return True


def _by_line(span: Span, until: int, most_rows: float = np.inf) -> tuple[list[Row], Records]:
    """The records that begin before a position, with a row of no cells for each run of empty lines."""
    records = Records(span.data, span.start, span.end, span.first_line, span.delimiter)
    rows, expected = [], span.first_line
    for row in records:
        if row.line > expected:
            rows.append(Row(expected, []))
        rows.append(row)
        expected = records.next_line
        if records.position >= until or len(rows) >= most_rows:
            break
    return rows, records


def _as_columns(rows: Sequence[Row], width: int) -> list[Chunks]:
    require_shape(len(rows), width)
    padding = [""] * width
    cells: Any = pa.array([cell for row in rows for cell in (row.cells + padding)[:width]], _TEXT)
    cells = pc.if_else(pc.equal(cells, pa.scalar("")), pa.scalar(None, _TEXT), cells)
    return [pa.chunked_array([cells.take(np.arange(index, len(cells), width))]) for index in range(width)]


def _swallows_rows(row: Row, span: Span) -> bool:
    """Two stray quotes make one valid cell of every row between them."""
    return (
        span.width > 1
        and "\n" in "".join(row.cells)
        and any(0 < cell.count("\n") * (span.width - 1) == cell.count(span.delimiter) for cell in row.cells)
    )
