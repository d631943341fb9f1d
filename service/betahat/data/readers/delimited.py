"""Reads delimited text: commas, semicolons, tabs, bars or aligned columns."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from betahat import limits
from betahat.data.cells import Cells, require_few_absent, require_shape
from betahat.data.layout.assembly import assemble
from betahat.data.layout.extent import HEAD_ROWS, TAIL_ROWS, Header, Row, find_footer, find_header
from betahat.data.options import WHITESPACE, Reading, ReadOptions
from betahat.data.readers.arrow_cells import Chunks, doubles
from betahat.data.readers.csv_cells import cells_from_text, fraction_columns, may_be_rounded
from betahat.data.readers.records import (
    NO_DELIMITER,
    Records,
    find_delimiter,
    last_lines,
    single_spaced,
    skip_lines,
    split_line,
)
from betahat.data.table import Notice, Table
from betahat.data.threads import ROWS_WORTH_THREADS
from betahat.errors import UnreadableFile

_EXCEL_HINT = re.compile(rb'"?sep=([^\r\n"\0\x80-\xff])"?[,;]*(?:\r\n?|\n)', re.IGNORECASE)
_DOS_END_OF_FILE = b"\x1a"
_CELLS_PER_BATCH = 1 << 16
_BYTES_PER_ROW = 50


@dataclass(frozen=True)
class _Body:
    """The part of the file that holds the rows of data."""

    data: bytes
    start: int
    end: int
    first_line: int
    delimiter: str
    width: int

    def rows(self) -> Iterator[Row]:
        return iter(Records(self.data, self.start, self.end, self.first_line, self.delimiter))

    def line_of(self, row: int) -> int:
        return next(islice(self.rows(), row, None), Row(self.first_line + row, [])).line


def read_delimited(data: bytes, options: ReadOptions) -> tuple[Table, Reading]:
    """From UTF-8."""
    if data.endswith((_DOS_END_OF_FILE, b"\n\n", b"\n\r\n")):
        data = data.rstrip(b"\r\n" + _DOS_END_OF_FILE)
    hint = _EXCEL_HINT.match(data)
    n_skipped = max(options.skip or 0, 1 if hint else 0)
    start, end = skip_lines(data, 0, n_skipped), len(data)
    if options.skip_footer:
        end = next(islice(last_lines(data, start, end), options.skip_footer - 1, None), (start, b""))[0]
    delimiter = options.delimiter or (hint and hint[1].decode()) or find_delimiter(data, start, end)

    records = Records(data, start, end, n_skipped + 1, delimiter)
    head, boundaries = [], [(start, n_skipped + 1)]
    for row in islice(records, HEAD_ROWS):
        head.append(row)
        boundaries.append((records.position, records.next_line))
    header = find_header(head, options)
    if any("\0" in cell for cell in head[max(header.n_rows - 1, 0)].cells):
        raise UnreadableFile("The file is not text that we can read. If it is text, name its `encoding`.")
    start, first_line = boundaries[header.n_rows]
    notices = header.notices
    if options.skip_footer is None:
        end, footer_notices = _end_of_table(data, start, end, delimiter, header)
        notices = notices + footer_notices

    names, width, is_shifted = _names_and_width(header, head[header.n_rows :], delimiter, data[start : start + 1])
    body = _Body(data, start, end, first_line, delimiter, width)
    require_shape(0, width)
    fractions = fraction_columns(head[header.n_rows :], options.decimal)
    texts = (fractions and _split_quickly(body, fractions)) or _split_quickly(body, ())
    if texts is None:
        texts, careful_notices = _split_carefully(body, options)
        notices = notices + careful_notices
    columns, style = cells_from_text(texts, delimiter, options)
    del texts
    table, has_row_names = assemble(names, columns, style, options, notices, body.line_of)
    if is_shifted and not has_row_names and not options.row_names:
        raise _ragged(head[header.n_rows], width - 1)
    decimal = options.decimal or ("," if style.file_decimal == "," else ".")
    return table, Reading(
        "csv",
        delimiter=None if delimiter == NO_DELIMITER else delimiter,
        decimal=None if style.file_decimal == "unsure" else decimal,
        header=names is not None,
        skip=header.line - 1,
        row_names=has_row_names,
    )


def _end_of_table(data: bytes, start: int, end: int, delimiter: str, header: Header) -> tuple[int, list[Notice]]:
    rows: list[Row] = []
    starts = [end]
    for back, (position, line) in enumerate(islice(last_lines(data, start, end), 4 * TAIL_ROWS)):
        # An odd quote belongs to a cell that spans lines.
        cells = None if line.count(b'"') % 2 else split_line(line.decode(errors="replace"), delimiter)
        if cells is None or any(map(str.strip, cells)):
            rows.insert(0, Row(-back, cells or []))
            starts.insert(0, position)
        if cells is None or len(rows) == TAIL_ROWS:
            break
    footer, notices = find_footer(rows, header)
    return starts[footer], notices


def _names_and_width(
    header: Header, rows: list[Row], delimiter: str, first_byte: bytes
) -> tuple[list[str] | None, int, bool]:
    """Also whether the names were moved right: R's write.table gives row names no cell in the header."""
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1 or delimiter == NO_DELIMITER)
    usual = max(widths, key=lambda width: (widths[width], width), default=1)
    if header.names is None:
        return None, usual, False
    names = header.names
    if delimiter == WHITESPACE and names[0] == "#" and len(names) == usual + 1:
        names = names[1:]
    while len(names) > usual and not names[-1]:
        names = names[:-1]
    beyond = next((row for row in rows if any(map(str.strip, row.cells[len(names) :]))), None)
    if beyond is None:
        return names, max(len(names), usual), False
    # An unquoted first cell before a comma may as well be half of 1,5.
    if usual == len(names) + 1 and (delimiter != "," or first_byte == b'"'):
        return ["", *names], usual, True
    raise _ragged(beyond, len(names))


def _split_quickly(body: _Body, fractions: Collection[int]) -> list[Chunks | Cells] | None:
    """By Arrow, which converts `fractions` as it goes. None when the rows are uneven or some cells need care."""
    data, start, end = body.data, body.start, body.end
    has_quotes = data.find(b'"', start, end) >= 0
    delimiter = body.delimiter
    if has_quotes and (delimiter == WHITESPACE or _has_padded_quotes(body)):
        return None
    if delimiter == WHITESPACE:
        data, delimiter = single_spaced(data, start, end), " "
        start, end = 0, len(data)
    if end - start > limits.current_limits().max_table_cells:
        require_shape(data.count(b"\n", start, end) or data.count(b"\r", start, end), body.width)
    names = list(map(str, range(body.width)))
    source: Any = pa.BufferReader(pa.py_buffer(data)[start:end])
    try:
        arrow = pyarrow.csv.read_csv(
            source,
            pyarrow.csv.ReadOptions(
                column_names=names,
                use_threads=end - start > ROWS_WORTH_THREADS * _BYTES_PER_ROW,
                block_size=max(1 << 20, min(body.width << 14, 1 << 26)),
            ),
            pyarrow.csv.ParseOptions(delimiter=delimiter, newlines_in_values=has_quotes),
            pyarrow.csv.ConvertOptions(
                column_types={name: pa.float64() if int(name) in fractions else pa.string() for name in names},
                check_utf8=False,
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
    except pa.ArrowInvalid:
        return None
    require_shape(arrow.num_rows, body.width)

    def checked(column: Chunks) -> Chunks | Cells | None:
        if column.type == pa.string():
            # Arrow lets a stray quote swallow the lines after it.
            return None if has_quotes and _spans_lines(column) else column
        return None if may_be_rounded(values := doubles(column)) else Cells(values)

    columns = list(map(checked, arrow.columns))
    return None if any(column is None for column in columns) else columns


def _has_padded_quotes(body: _Body) -> bool:
    opening = rb"[\n\r" + re.escape(body.delimiter.encode()) + rb'] +"'
    first = body.data.find(b' "', body.start, body.end)
    return first >= 0 and re.compile(opening).search(body.data, max(body.start - 1, 0), body.end) is not None


def _spans_lines(column: Chunks) -> bool:
    characters = (bytes(chunk.buffers()[2] or b"") for chunk in column.chunks)
    return any(b"\n" in text or b"\r" in text for text in characters)


def _split_carefully(body: _Body, options: ReadOptions) -> tuple[list[Chunks], list[Notice]]:
    width, rows = body.width, body.rows()
    chunks: list[list[Any]] = [[] for _ in range(width)]
    notices: list[Notice] = []
    n_rows = n_absent = 0
    while batch := list(islice(rows, _CELLS_PER_BATCH // width + 100)):
        require_shape(n_rows := n_rows + len(batch), width)
        for row in batch:
            if len(row.cells) != width:
                n_absent += max(width - len(row.cells), 0)
                _even_out(row, width, options)
                require_few_absent(n_absent)
        for parts, cells in zip(chunks, zip(*(row.cells for row in batch), strict=True), strict=True):
            if not notices and "\n" in "".join(cells):
                notices = _swallowed_rows(batch, cells, body)
            parts.append(pa.array(cells, pa.string()))
    columns: list[Chunks] = [pa.chunked_array(parts, pa.string()) for parts in chunks]
    return [
        pc.if_else(pc.equal(column, pa.scalar("")), pa.scalar(None, pa.string()), column) for column in columns
    ], notices


def _even_out(row: Row, width: int, options: ReadOptions) -> None:
    if any(map(str.strip, row.cells[width:])) or (len(row.cells) < width and options.short_rows != "pad"):
        raise _ragged(row, width)
    row.cells[:] = row.cells[:width] + [""] * (width - len(row.cells))


def _swallowed_rows(batch: list[Row], cells: tuple[str, ...], body: _Body) -> list[Notice]:
    """Two stray quotes make one valid cell of every row between them."""
    for row, cell in zip(batch, cells, strict=True):
        if "\n" in cell and body.width > 1 and cell.count(body.delimiter) == cell.count("\n") * (body.width - 1):
            message = (
                f"A quoted cell on line {row.line} runs over several lines that look like rows. "
                "If they are rows, remove the stray quotes."
            )
            return [("multiline_cell", message)]
    return []


def _ragged(row: Row, width: int) -> UnreadableFile:
    advice = (
        "Set `short_rows=pad` if the absent cells are the last ones and are empty"
        if len(row.cells) < width
        else "Put quotes around any cell that holds the delimiter"
    )
    return UnreadableFile(
        f"Line {row.line} has {len(row.cells)} cells where the table has {width} columns. {advice}; "
        "or check `delimiter`, `skip` and `skip_footer`."
    )
