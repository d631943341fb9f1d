"""The table is found among whatever else is on the sheet, in a text file and in a workbook alike."""

from itertools import zip_longest

import pydantic
import pytest

from betahat.errors import UnreadableFile
from tests.data.samples import as_csv, as_xlsx, contents, notice_codes, read

NAMES = ["site", "x", "y"]
DATA = [[f"plot {n}", round(3 + n * 7.31 % 11, 2), round(40 + n * n * 5.17 % 23, 2)] for n in range(12)]
TABLE = [NAMES, *DATA]
OUTPUT = [
    ["SUMMARY OUTPUT"],
    [],
    ["Regression Statistics"],
    ["Multiple R", 0.98],
    ["Observations", 12],
    [],
    ["ANOVA"],
    [None, "df", "SS", "MS", "F", "Significance F"],
    ["Regression", 1, 810.5, 810.5, 91.1, 1e-9],
    ["Residual", 10, 93.4, 9.34],
    ["Total", 11, 903.9],
    [],
    [None, "Coefficients", "Standard Error", "t Stat", "P-value", "Lower 95%", "Upper 95%"],
    ["Intercept", 1.5, 0.3, 5, 0.001, 0.8, 2.2],
    ["x", 2.5, 0.5, 5, 0.001, 1.4, 3.6],
    [],
    ["RESIDUAL OUTPUT"],
    [],
    ["Observation", "Predicted y", "Residuals"],
    *([n + 1, 40.5 + n, n % 3 - 1.1] for n in range(12)),
]


def beside(left, right):
    width = max(map(len, left)) + 1
    return [[*a, *[None] * (width - len(a)), *b] for a, b in zip_longest(left, right, fillvalue=[])]


def padded(rows):
    width = max(map(len, rows))
    return as_csv([[*row, *[None] * (width - len(row))] for row in rows])


@pytest.fixture(params=[padded, lambda rows: as_xlsx(data=rows)], ids=["text", "sheet"])
def save(request):
    return request.param


AROUND = {
    "units": [NAMES, ["-", "-", "$"], *DATA],
    "units in brackets": [NAMES, [None, "[m]", "[kg/s]"], *DATA],
    "questions and codes": [NAMES, ["Where?", "How far?", "How much?"], ['{"id":1}', '{"id":2}', '{"id":3}'], *DATA],
    "comments": [["# daily", " checked", " rounded"], ["#"], *TABLE[:5], ["# gauge moved"], *TABLE[5:], ["# end"]],
    "details above": [["Station", "Hill"], ["Height", 120], ["Year", 2024], ["Depth", 3], [], *TABLE],
    "output beside": beside(TABLE, OUTPUT),
    "output beside and lower": beside(TABLE, [[], [], *OUTPUT]),
    "output beside and higher": beside([[], [], *TABLE], OUTPUT),
    "output below": [*TABLE, [], *OUTPUT],
    "a few results beside": beside(TABLE, [["slope", 2.5], ["intercept", 1.5]]),
    "a table of means beside": beside(TABLE, [["x", "y"], [8.1, 50.2]]),
    "remarks on the left": beside([["Read me"], ["Made up"]], TABLE),
    "a row commented out": [*TABLE[:5], ["# plot 99", 1, 2], *TABLE[5:]],
    "a rule": [NAMES, ["____", "____", "____"], *DATA, ["____", "____", "____"]],
    "notes in two cells": [*TABLE, [], ["Source:", "made up"]],
}


@pytest.mark.parametrize("name", AROUND)
def test_what_is_around_the_table_is_left_out_with_a_notice(name, save):
    table = read(save(AROUND[name]))
    assert contents(table) == contents(read(save(TABLE)))
    assert set(notice_codes(table)) == {"lines_skipped"}


def test_an_empty_column_or_row_inside_the_table_does_not_end_it(save):
    rows = [[*row[:2], None, row[2], None, "late" if n == 3 else None] for n, row in enumerate(TABLE)]
    rows[0][-1] = "remark"
    table = read(save([*rows[:6], [], *rows[6:]]))
    assert (list(table.columns), table.n_rows, table.notices) == ([*NAMES, "remark"], 12, ())


def test_labels_that_begin_with_a_hash_are_data(save):
    rows = [["#", "x", "y"], *([f"#{n}" if n % 4 == 0 else f"no. {n}", *row[1:]] for n, row in enumerate(DATA))]
    table = read(save(rows))
    assert (list(table.columns), table.n_rows, table.notices) == (["#", "x", "y"], 12, ())


@pytest.mark.parametrize("between", [[], [[], ["South"]]])
def test_a_header_that_comes_again(save, between):
    content = save([*TABLE[:8], *between, NAMES, *TABLE[8:]])
    with pytest.raises(UnreadableFile, match=f"line {9 + len(between)}.*`tables=stack`"):
        read(content)
    assert contents(read(content, tables="stack")) == contents(read(save(TABLE)))
    assert contents(read(content, tables="first")) == contents(read(save(TABLE[:8])))


def test_stacked_tables_lose_their_units_and_totals(save):
    def part(rows):
        return [NAMES, [None, "m", "kg"], *rows, ["Soma", *(round(sum(row[n] for row in rows), 2) for n in (1, 2))], []]

    assert contents(read(save(part(DATA[:7]) + part(DATA[7:])), tables="stack")) == contents(read(save(TABLE)))


def test_files_joined_with_their_byte_order_marks():
    content = b"".join(as_csv(rows).decode().encode("utf-8-sig") for rows in (TABLE[:8], [NAMES, *TABLE[8:]]))
    assert contents(read(content, tables="stack")) == contents(read(as_csv(TABLE)))


def test_a_like_table_under_other_names_is_neither_stacked_nor_dropped(save):
    content = save([*TABLE[:8], [], ["site", "y", "x"], *TABLE[8:]])
    for options in ({}, {"tables": "stack"}):
        with pytest.raises(UnreadableFile, match=r"line 10.*`tables=first`"):
            read(content, **options)
    assert read(content, tables="first").n_rows == 7


@pytest.mark.parametrize(("cells", "n_rows"), [("C3:E9", 6), ("$c$3:$e$15", 12), ("C:E", 12)])
def test_a_range_is_the_table(save, cells, n_rows):
    rows = [[], [], *([None, n, *row, "other"] for n, row in enumerate(TABLE))]
    table = read(save(rows), range=cells)
    assert (contents(table), table.notices) == (contents(read(save(TABLE[: n_rows + 1]))), ())


def test_a_range_must_be_one_and_hold_something(save):
    for bad in ({"range": "A1"}, {"range": "C1:A9"}, {"range": "A9:C1"}, {"range": "A1:C9", "skip": 1}):
        with pytest.raises(pydantic.ValidationError):
            read(b"", **bad)
    for empty in ("H1:K9", "A50:C60"):
        with pytest.raises(UnreadableFile, match="no table in it in `range`"):
            read(save(TABLE), range=empty)


def test_many_comments_with_stray_quotes_and_commas():
    comments = b'# a, "b; c\n' * 150
    table = read(comments + as_csv(TABLE[:5]) + b"# moved, at noon, by hand, twice\n" + as_csv(TABLE[5:]))
    assert contents(table) == contents(read(as_csv(TABLE)))


def test_a_header_one_cell_short_leaves_the_row_names_unnamed():
    assert contents(read(as_csv([NAMES[1:], *DATA]))) == contents(read(as_csv([row[1:] for row in TABLE])))
    # These may as well be 1,5 and 2,7 without their quotes.
    with pytest.raises(UnreadableFile, match=r"Line 2 has 3 cells.*`row_names`"):
        read("g,x\na,1,5\nb,2,7\n")
    assert contents(read("g,x\na,1,5\nb,2,7\n", row_names="drop")) == {"g": [1, 2], "x": [5, 7]}
