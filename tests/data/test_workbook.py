import io
import zipfile
from datetime import datetime

import openpyxl
import pytest

from betahat.errors import InvalidValue, TooLarge, UnreadableFile
from betahat.limits import Budget, Limits, within
from tests.data.samples import SALES, as_xlsx, contents, notice_codes, plain, read, rows_of, saved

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
