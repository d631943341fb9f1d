import io
import random
import zipfile
from contextlib import suppress
from datetime import datetime

import openpyxl
import pytest
from openpyxl.worksheet.table import Table

from betahat.data.readers.files import ReadOptions, read_file
from betahat.errors import BetahatError, InvalidValue, TooLarge, UnreadableFile
from betahat.limits import Budget, Limits, within
from tests.data.samples import SALES, as_xlsx, contents, notice_codes, plain, read, rows_of, saved
from tests.data.workbooks import as_ods, as_xls, as_xlsb

ROWS = rows_of(SALES)


def rewritten(content, old, new):
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as copy:
        assert any(old in source.read(name) for name in source.namelist())
        for name in source.namelist():
            copy.writestr(name, source.read(name).replace(old, new))
    return file.getvalue()


def test_titles_margins_notes_and_a_total_are_left_out():
    rows = [[], ["Report"], [], *ROWS, ["Total", 1815], [], ["Source: made up"]]
    content = as_xlsx(sales=[[None, *row] for row in rows])
    table = read(content)
    assert contents(table) == contents(read(as_xlsx(sales=ROWS)))
    assert notice_codes(table) == ["lines_skipped", "lines_skipped", "totals_dropped"]
    assert read(content, skip=3, skip_footer=3).digest == read(as_xlsx(sales=ROWS)).digest


def test_the_first_sheet_with_a_table_is_read_and_the_others_are_named():
    content = as_xlsx(notes=[["Read me"]], sales=ROWS, costs=[["a", "b"], [1, 2], [3, 4]], empty=[])
    assert [notice.message for notice in read(content).notices] == [
        "Sheet 'sales' was read. To read 'costs' instead, set `sheet`."
    ]
    assert contents(read(content, sheet="costs")) == contents(read(content, sheet="3")) == {"a": [1, 3], "b": [2, 4]}
    assert read_file(content, ReadOptions())[1].sheets == ["notes", "sales", "costs", "empty"]
    with pytest.raises(UnreadableFile, match="Did you mean 'costs'"):
        read(content, sheet="cost")


def test_cells_of_each_kind():
    rows = [["gap", "error", "when", 2024], [1, 1, datetime(1970, 1, 2, 6), "1.234,5"], ["#N/A", "#DIV/0!", None, 2]]
    table = read(as_xlsx(data=rows))
    assert [plain(table.column(name).read()) for name in ("gap", "when", "2024")] == [
        [1, None],
        [1.25, None],
        [1234.5, 2],
    ]
    with pytest.raises(InvalidValue, match="'#DIV/0!' in row 1"):
        table.column("error").read()


def test_a_cell_merged_down_holds_for_each_row_and_far_formatting_costs_nothing():
    workbook = openpyxl.Workbook()
    for row in (["g", "y"], ["a", 1], [None, 2], ["b", 3]):
        workbook.active.append(row)
    workbook.active.merge_cells("A2:A3")
    workbook.active["XFD50000"].number_format = "0.0"
    assert contents(read(saved(workbook))) == {"g": ["a", "a", "b"], "y": [1, 2, 3]}


@pytest.mark.parametrize("far", [b'<c r="XFD1048576"', b"<c  r = 'xfd1048576'", b'<c s="0" r="XFD1048576"'])
def test_a_far_cell_is_refused_before_its_rectangle_is_allocated(far):
    with pytest.raises(TooLarge, match="rows × columns"):
        read(rewritten(as_xlsx(data=[["a", "b"], [1, 2]]), b'<c r="B2"', far))


def test_unpacked_bytes_and_repeated_long_texts_are_bounded():
    padded = rewritten(as_xlsx(data=ROWS), b"<sheetData>", b"<sheetData>" + b" " * 3_000_000)
    repeated = as_xlsx(data=[["a"], *[["x" * 30_000]] * 200])
    for content in (padded, repeated):
        with within(Budget(Limits(max_unpacked_mb=2))), pytest.raises(TooLarge, match="MAX_UNPACKED_MB"):
            read(content)


SMALL = [["g", "x", "y"], ["á", 1.5, 20], ["b", 2.25, 31], ["á", 4, 39.5], ["b", 0.5, 12], ["b", 7, 64]]
OTHER_FORMATS = {"xls": as_xls, "xlsb": as_xlsb, "ods": as_ods}


@pytest.mark.parametrize("kind", OTHER_FORMATS)
def test_other_workbooks_read_like_xlsx(kind):
    table, reading = read_file(OTHER_FORMATS[kind](SMALL), ReadOptions())
    assert (reading.format, reading.sheet, table.digest) == (kind, "data", read(as_xlsx(data=SMALL)).digest)


@pytest.mark.parametrize(
    "content", [as_xls(SMALL, corner=(65535, 255)), as_ods(SMALL, repeats=2000)], ids=["xls", "ods"]
)
def test_a_small_workbook_cannot_unfold_into_a_huge_sheet(content):
    with pytest.raises(TooLarge, match="MAX_UNPACK"):
        read(content)


def test_a_damaged_xls_is_read_or_refused():
    rng, content = random.Random(0), as_xls(SMALL)
    with pytest.raises(UnreadableFile, match="damaged"):
        read(content[:700])
    for _ in range(4):
        at = rng.randrange(24, 1700)
        with suppress(BetahatError):
            assert read(content[:at] + b"\xf0\xff\xff\x7f" + content[at + 4 :]).n_rows <= 5


def with_formulas(rows, column):
    return [rows[0], *([*row[:column], f"={row[column]}*1", *row[column + 1 :]] for row in rows[1:])]


def with_results(content, result):
    return rewritten(content, b"</f><v />", b"</f><v>%b</v>" % result)


@pytest.mark.parametrize(
    "content",
    [
        as_xlsx(data=with_formulas(SMALL, 2)),
        with_results(as_xlsx(data=with_formulas(SMALL, 2)), b"0"),
        rewritten(with_results(as_xlsx(data=with_formulas(SMALL, 2)), b"0"), b'fullCalcOnLoad="1"', b""),
        as_ods(with_formulas(SMALL, 2)),
    ],
    ids=["no results", "zeros", "zeros saved again", "ods"],
)
def test_a_formula_that_was_never_calculated_is_refused_only_when_used(content):
    table = read(content)
    assert plain(table.column("x").read()) == [row[1] for row in SMALL[1:]]
    with pytest.raises(InvalidValue, match="'y' has a formula on line 2 that was never calculated"):
        table.column("y").read()


def test_a_calculated_formula_gives_its_result_even_if_that_is_zero():
    content = with_results(as_xlsx(data=with_formulas(SMALL, 2)), b"0")
    content = rewritten(content, b"20*1</f><v>0", b"20*1</f><v>20")
    assert plain(read(content).column("y").read()) == [20, 0, 0, 0, 0]


def test_a_row_that_the_workbook_calls_a_total_is_left_out():
    workbook = openpyxl.Workbook()
    for row in [*SMALL, ["w", 3.3, 44]]:
        workbook.active.append(row)
    workbook.active.add_table(Table(displayName="made_up", ref="A1:C7", totalsRowCount=1))
    by_formula = as_xlsx(data=[*SMALL, [None, "=AVERAGE(B2:B6)", "=SUM($C$2:$C$6)"]])
    for content in (saved(workbook), by_formula, as_ods([*SMALL, ["w", "=SUM([.B2:.B6])", "=SUM([.C2:.C6])"]])):
        table = read(content)
        assert (contents(table), notice_codes(table)) == (contents(read(as_xlsx(data=SMALL))), ["totals_dropped"])
    assert read(saved(workbook), total_row="keep").n_rows == 6
