"""Reads one sheet of an Excel workbook."""

import io
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from functools import partial
from itertools import islice
from operator import itemgetter
from typing import Any

from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from betahat import limits
from betahat.data.cells import Cells, CellsBuilder
from betahat.data.guards.xlsx_bounds import inspect_workbook
from betahat.data.layout.assembly import assemble, file_style, text_evidence
from betahat.data.layout.extent import HEAD_ROWS, TAIL_ROWS, Row, find_footer, find_header, has_values
from betahat.data.options import Reading, ReadOptions
from betahat.data.table import Notice, Table
from betahat.data.values import label_of
from betahat.errors import UnreadableFile, listing, quote, suggest

_Grid = list[list[Any]]


def read_xlsx(content: bytes, options: ReadOptions) -> tuple[Table, Reading]:
    has_merges = inspect_workbook(content)
    try:
        with CalamineWorkbook.from_filelike(io.BytesIO(content)) as workbook:
            # To find merged cells, calamine parses the whole sheet a second time.
            load = partial(workbook.get_sheet_by_name, load_merged_cells=has_merges)
            sheet, notices = _choose_sheet(workbook, load, options.sheet)
            grid = _grid(sheet, has_merges)
    except BaseException as error:
        # A Rust panic arrives as a BaseException whose class cannot be imported.
        if isinstance(error, CalamineError | ValueError | OverflowError) or "Panic" in type(error).__name__:
            raise UnreadableFile("The workbook is damaged. Save it again as xlsx, or as CSV.") from None
        raise
    start, end = options.skip or 0, len(grid)
    if options.skip_footer:
        last = next(_rows(grid, range(end - 1, -1, -1)), Row(0, []))
        end = max(last.line - options.skip_footer, 0)
    head = list(islice(_rows(grid, range(start, end)), HEAD_ROWS))
    header = find_header(head, options)
    start = head[header.n_rows - 1].line if header.names else header.line - 1
    notices += header.notices
    if options.skip_footer is None:
        tail = list(islice(_rows(grid, range(end - 1, start - 1, -1)), TAIL_ROWS))[::-1]
        footer, footer_notices = find_footer(tail, header)
        end = tail[footer].line - 1 if footer < len(tail) else end
        notices += footer_notices
    body = grid[start:end]
    columns = [_cells(list(map(itemgetter(index), body))) for index in range(len(grid[0]))]
    style = file_style(options, text_evidence(columns)[0])

    def line_of(row: int) -> int:
        return next(islice(_rows(grid, range(start, end)), row, None), head[-1]).line

    table, has_row_names = assemble(header.names, columns, style, options, notices, line_of)
    has_header = header.names is not None
    return table, Reading("xlsx", sheet=sheet.name, header=has_header, skip=header.line - 1, row_names=has_row_names)


def _choose_sheet(
    workbook: CalamineWorkbook, load: Callable[[str], CalamineSheet], wanted: str | None
) -> tuple[CalamineSheet, list[Notice]]:
    """By default, the first visible sheet with numbers in it."""
    sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    names = [sheet.name for sheet in sheets]
    if wanted is not None:
        name = wanted if wanted in names else {str(n): name for n, name in enumerate(names, 1)}.get(wanted)
        if name is None:
            raise UnreadableFile(f"The workbook has no `sheet` {quote(wanted)}. {suggest(wanted, names)}")
        return load(name), []
    best, best_rank, tables = None, -1, []
    visible = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    for name in visible:
        limits.checkpoint()
        sheet = load(name)
        if sheet.width > 1 and sheet.height > 1:
            tables.append(name)
        if sheet.height and (rank := _likeness_to_data(sheet) if len(visible) > 1 else 0) > best_rank:
            best, best_rank = sheet, rank
    if best is None:
        raise UnreadableFile("The workbook has no visible sheet with anything in it. `sheet` opens a hidden one.")
    others = [name for name in tables if name != best.name]
    message = f"Sheet {quote(best.name)} was read. To read {listing(others)} instead, set `sheet`."
    return best, [("other_sheets", message)] if others else []


def _likeness_to_data(sheet: CalamineSheet) -> int:
    """2 for a table, 1 for anything else with a number in it, 0 for mere text."""
    top = sheet.to_python(nrows=HEAD_ROWS)
    rows = list(_rows(top, range(len(top))))
    n_with_values = len(list(islice((row for row in rows if has_values([row])), 3)))
    is_table = sheet.height > HEAD_ROWS or n_with_values >= max(min(3, len(rows) - 1), 1)
    return 2 if sheet.width > 1 and is_table else min(n_with_values, 1)


def _grid(sheet: CalamineSheet, has_merges: bool) -> _Grid:
    """Every row from the first, without the empty columns on the left."""
    grid: _Grid = sheet.to_python(preserve_errors=True, empty_as_none=True)
    top, left = sheet.start or (0, 0)
    # A cell merged down several rows is stored in the first, but is seen to hold for all.
    for (first, column), (last, _) in sheet.merged_cell_ranges if has_merges else ():
        limits.checkpoint()
        if 0 <= first - top < len(grid) and 0 <= column - left < len(grid[0]):
            for row in grid[first - top + 1 : last - top + 1]:
                row[column - left] = grid[first - top][column - left]
    return [[None] * sheet.width] * top + grid


def _rows(grid: _Grid, indices: range) -> Iterator[Row]:
    """Those that are not empty, as text."""
    for index in indices:
        limits.checkpoint()
        if grid[index].count(None) < len(grid[index]):
            cells = [_text(cell) for cell in grid[index]]
            if any(cells):
                yield Row(index + 1, cells)


def _text(cell: Any) -> str:
    if isinstance(cell, CellError):
        return cell.value
    return "" if cell is None else label_of(cell).strip()


def _cells(column: Sequence[Any]) -> Cells:
    limits.checkpoint()
    if set(map(type, column)) - {float, int, bool, type(None)}:
        column = [_plain(cell) for cell in column]
    builder = CellsBuilder()
    builder.add(0, column)
    return builder.finish(len(column))


def _plain(cell: Any) -> Any:
    """Dates become ISO text, which is typed like any other."""
    if isinstance(cell, timedelta):
        return cell / timedelta(days=1)
    return cell if isinstance(cell, float | int) else _text(cell) or None
