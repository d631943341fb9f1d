from datetime import UTC, datetime

import numpy as np
import pytest

from betahat.data.readers.json_table import table_from_json
from betahat.data.typing.typed_cells import number_labels
from betahat.errors import InvalidValue
from tests.data.samples import column_of, contents, plain, read


def days(*moment):
    return datetime(*moment, tzinfo=UTC).timestamp() / 86_400


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["12.5", " 3 ", "-1e3", "+.5", "7."], [12.5, 3, -1000, 0.5, 7]),
        ([1, "", "NA", "n/a", "?", ".", "#N/A", "None", "–", None], [1] + [None] * 9),
        (["1,234.5", "2,000", "12"], [1234.5, 2000, 12]),
        (["1,234,567", "2,000"], [1234567, 2000]),
        (["12,34,567", "1,000"], [1234567, 1000]),
        (["1.234,5", "2.000", "0,25"], [1234.5, 2000, 0.25]),
        (["0,123", "1,234"], [0.123, 1.234]),
        (["1\u00a0234,5", "1 000"], [1234.5, 1000]),
        (["1'234.5", "1’000"], [1234.5, 1000]),
        (["1.234", "2.345"], [1.234, 2.345]),
        (["$1,200.50", "-$3", "$-4", "($5.25)", "$ (6)", 7], [1200.5, -3, -4, -5.25, -6, 7]),
        (["12,50 €", "3 €"], [12.5, 3]),
        (["EUR 12.5", "3 EUR"], [12.5, 3]),
        (["58.1%", "7 %", "0", "(2%)"], [58.1, 7, 0, -2]),
        (["−3", "4.5-", "１２．５"], [-3, -4.5, 12.5]),
        (["007", "1.5"], [7, 1.5]),
        ([None, "NA"], [None, None]),
        ([1, "*", "***", "-"], [1, None, None, None]),
        ([" US$ 4,666.91 ", " US$ -   "], [4666.91, 0]),
        (["3,5 €", "-   €"], [3.5, 0]),
    ],
)
def test_numbers_as_people_write_them(cells, expected):
    assert plain(column_of(*cells).read()) == expected


@pytest.mark.parametrize(
    ("text", "moment"),
    [
        *(
            (text, (2024, 1, 31))
            for text in (
                *("2024-01-31", "2024/1/31", "31/01/2024", "1/31/2024", "31.01.2024", "31/1/24", "31-Jan-24"),
                *("31 January 2024", "Jan 31, 2024", "Wednesday, January 31st, 2024", "31JAN2024", "2024年1月31日"),
            )
        ),
        ("31/1/99", (1999, 1, 31)),
        ("2024-01-31T06:30:15.25Z", (2024, 1, 31, 6, 30, 15, 250_000)),
        ("2024-01-31 06:30-05:00", (2024, 1, 31, 11, 30)),
        ("1/31/2024 12:05 AM", (2024, 1, 31, 0, 5)),
        ("1/31/2024 1:05:00 PM", (2024, 1, 31, 13, 5)),
        ("1901-02-28", (1901, 2, 28)),
    ],
)
def test_dates_are_days_since_1970(text, moment):
    typed = column_of(text, "n/a").read()
    assert typed.is_date
    assert plain(typed) == [days(*moment), None]


def test_one_cell_settles_the_order_of_a_column_of_dates():
    assert plain(column_of("03/04/2020", "13/04/2020").read())[0] == days(2020, 4, 3)
    assert plain(column_of("03/04/2020", "04/13/2020").read())[0] == days(2020, 3, 4)


@pytest.mark.parametrize(
    ("cells", "mentions"),
    [
        ([1, "twelve", 3], "'twelve' in row 1"),
        ([1, True, 3], "'true' in row 1"),
        ([1, [2], 3], "list or an object in row 1"),
        ([1, "inf", "2"], "'inf' in row 1"),
        (["1", "1e999", "2"], "'1e999' in row 1"),
        (["1", "0x10", "2"], "'0x10' in row 1"),
        (["1", "10²", "2"], "'10²' in row 1"),
        (["1", "#DIV/0!", "2"], "'#DIV/0!' in row 1"),
        (["<0.5"] * 5 + ["0.7", "0.9", "1.4"], "'<0.5' in row 0"),
        (["950", "1,234"], "'1,234' in row 1.*`decimal`"),
        (["1.234", "2.345", "1,5"], "`decimal`"),
        (["1.5", "2.5", "3,5"], "'3,5' in row 2"),
        (["$1", "$2", "€3"], "'€3' in row 2.*unit"),
        (["5%", "6%", "0.07"], "'0.07' in row 2.*unit"),
        ([f"{n}.5 kg" for n in range(20)], "unit beside each number"),
        (["03/04/2020", "05/06/2020"], "`date_order`"),
        (["24-01-31", "24-02-28"], "`date_order`"),
        (["31/01/55"], "century"),
        (["2023-02-28", "2023-02-29", "2023-03-01"], "'2023-02-29' in row 1"),
        (["2023-02-28", 44986, "2023-03-01"], "'44986' in row 1"),
        (["North", "South", "north"], "'north' in row 2.*`label_case`"),
        (["North", "North."], "final stop"),
        (["West End", "West\u00a0End"], "kind of space"),
    ],
)
def test_doubt_is_refused_with_column_row_and_value(cells, mentions):
    column = column_of(*cells)
    with pytest.raises(InvalidValue, match=f"Column 'x' .*{mentions}"):
        column.read()
    assert column.describe() == ("invalid", 0)


@pytest.mark.parametrize(
    ("cells", "levels"),
    [
        (["b", " A", "c ", "None", "NA", "", "?"], ("?", "A", "b", "c", "None")),
        (["00501", "12345", "n/a", "0900"], ("00501", "0900", "12345")),
        (["e\u0301", "é"], ("é",)),
        (["5 mg", "10 mg"], ("10 mg", "5 mg")),
        (["1.2.10", "1.3.0"], ("1.2.10", "1.3.0")),
        (["A", "B", "C", "1.0"], ("1.0", "A", "B", "C")),
        (["TRUE", "false", True], ("false", "true")),
    ],
)
def test_text_is_categorical(cells, levels):
    assert column_of(*cells).read().levels == levels


@pytest.mark.parametrize(
    ("cells", "named", "expected", "levels"),
    [
        ([10, 2.0, "2", None, -0.0], (), ["10", "2", "2", None, "0"], ("0", "2", "10")),
        ([1, 2, "3+", "?"], (), ["1", "2", "3+", None], ("1", "2", "3+")),
        (["a", "A"], (), ["a", "A"], ("a", "A")),
        (["EU", "NA"], (), ["EU", None], ("EU",)),
        (["EU", "NA"], ("NA", "EU"), ["EU", "NA"], ("EU", "NA")),
        (["31 Jan 2024", "2023-12-01"], (), ["2024-01-31", "2023-12-01"], ("2023-12-01", "2024-01-31")),
        ([True, False], ("TRUE", "FALSE"), ["TRUE", "FALSE"], ("FALSE", "TRUE")),
        ([1, 2.5], ("1.0", "2.50"), ["1.0", "2.50"], ("1.0", "2.50")),
        (["1.10", "1.1"], ("1.1", "1.10"), ["1.10", "1.1"], ("1.1", "1.10")),
        ([" Male", "F"], (" Male", "F"), [" Male", "F"], ("F", " Male")),
    ],
)
def test_any_column_can_be_categories(cells, named, expected, levels):
    categories = column_of(*cells).categories(named)
    assert (plain(categories), categories.levels) == (expected, levels)


def test_long_ids_stay_distinct_and_still_read_as_numbers():
    column = column_of(2**53 + 1, 2**53, 5)
    assert column.categories().levels == ("5", str(2**53), str(2**53 + 1))
    assert plain(column.read()) == [2.0**53, 2.0**53, 5]


def test_prediction_marks_bad_cells_and_reads_the_rest():
    numbers, unreadable = column_of(1, "2.5", "twelve", None, "NA", [1], True, 10**500).numbers_where_possible()
    assert plain(numbers) == [1, 2.5] + [None] * 6
    assert unreadable.tolist() == [False, False, True, False, False, True, True, True]


@pytest.mark.parametrize(
    ("cells", "description"),
    [
        ([1, None, "?"], ("number", 2)),
        (["2024-01-31", ""], ("date", 1)),
        ([True, None], ("boolean", 1)),
        (["a", "NA", "None"], ("text", 1)),
        ([1, 2, "x", "?", None], ("invalid", 2)),
    ],
)
def test_describe(cells, description):
    assert column_of(*cells).describe() == description


def test_prediction_marks_cells_that_cannot_be_levels():
    categories, unusable = table_from_json(b'{"x": ["a", [1], null, 1e999]}').column("x").categories_where_possible()
    assert (plain(categories), unusable.tolist()) == (["a", None, None, None], [False, True, False, True])


def test_a_long_run_of_accents_is_left_as_it_is():
    text = "a" + "\u0301\u0316" * 50_000
    assert column_of(text).read().levels == (text,)


@pytest.mark.parametrize("ids", [[-2, 1, 0], [2020, 2023, 2021], [1, 10**6, 5], [0.5, 2, 1]])
def test_numbers_keep_their_labels_whether_close_together_or_not(ids):
    cells = [*ids, None] * 5
    codes, labels = number_labels(np.array(cells, float), is_date=False)
    assert labels == [str(each) for each in sorted(ids)]
    assert [None if code < 0 else float(labels[code]) for code in codes] == cells


@pytest.mark.parametrize(("decimal", "open_value"), [(".", 1234), (",", 1.234)])
def test_the_decimal_option_settles_only_what_a_column_leaves_open(decimal, open_value):
    table = read("a;b;c\n1.5;2,5;1,234\n2.25;3,75;7\n", decimal=decimal)
    assert contents(table) == {"a": [1.5, 2.25], "b": [2.5, 3.75], "c": [open_value, 7]}


def test_one_slip_does_not_overrule_the_decimal_option():
    with pytest.raises(InvalidValue, match=r"'1\.5' in row 2"):
        contents(read(b'{"x": ["1.234", "2.345", "1.5"]}', decimal=","))


def test_a_date_keeps_its_own_clock_beside_its_moment():
    typed = column_of("2024-03-30T00:00+01:00", "2024-04-06T00:00+02:00", "2024-04-06T23:00-05:00").read()
    assert typed.clock.tolist() == [days(2024, 3, 30), days(2024, 4, 6), days(2024, 4, 6, 23)]
    assert plain(typed) == [days(2024, 3, 29, 23), days(2024, 4, 5, 22), days(2024, 4, 7, 4)]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([1, 2, "pending", [3]], [1, 2]),
        ([1, 2, "a", "b", "c"], [1, 2]),
        (["1,234", "2,345", "0,5", "oops"], [1.234, 2.345]),
        (["03/04/2020", "05/04/2020", "13/04/2020", "soon"], [days(2020, 4, 3), days(2020, 4, 5)]),
        (["North", "South", "north"], ["North", "South"]),
    ],
)
def test_rows_that_are_left_out_do_no_harm_but_still_show_how_the_column_is_written(cells, expected):
    assert plain(column_of(*cells).within(np.arange(len(cells)) < 2).read())[:2] == expected


def test_a_bad_cell_among_the_kept_rows_is_named_by_its_row_in_the_table():
    with pytest.raises(InvalidValue, match="'b' in row 3"):
        column_of("a", 1, 2, "b", 3).within(np.arange(5) > 0).read()
