import json
import subprocess
import sys

import numpy as np
import pytest

from betahat.data.readers import json_table
from betahat.data.readers.json_table import table_from_json
from betahat.errors import InvalidRequest, InvalidValue, MalformedBody, TooLarge, TooSlow, UnknownColumn
from betahat.limits import Budget, Limits, within
from tests.data.samples import as_json, contents


@pytest.fixture(params=["whole", "in batches", "through simdjson"])
def route(request, monkeypatch):
    """Shrinks the thresholds, so that a small table takes a large one's route."""
    if request.param != "whole":
        monkeypatch.setattr(json_table, "_BATCH_BYTES", 64)
    if request.param == "through simdjson":
        monkeypatch.setattr(json_table, "_BYTES_WORTH_SIMDJSON", 0)


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("spacing", [{"separators": (",", ":")}, {}, {"indent": 2}])
@pytest.mark.parametrize("texts", [["a", "b"], ['}, {"a": [1', "], ", 'x],"y":[']])
def test_every_route_gives_the_same_table(spacing, texts):
    rng = np.random.default_rng(0)
    columns = {
        "doubles": (rng.normal(size=120) * 10.0 ** rng.integers(-300, 12, 120)).tolist(),
        "gaps": [None if n % 7 == 0 else n for n in range(120)],
        "late text": [*range(119), "12.5"],
        "late id": [*range(119), 2**53 + 1],
        'odd "name"': (texts * 60)[:120],
    }
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    by_column, by_row = (table_from_json(json.dumps(form, **spacing).encode()) for form in (columns, rows))
    expected = columns | {"late text": [*range(119), 12.5], "late id": [*range(119), 2.0**53]}
    expected['odd "name"'] = [text.strip() for text in columns['odd "name"']]
    assert contents(by_column) == expected
    assert by_column.column("late id").categories().levels[-1] == str(2**53 + 1)
    assert by_row.digest == by_column.digest


@pytest.mark.usefixtures("route")
def test_an_absent_key_is_missing():
    rows = [{"a": 1}] * 30 + [{"b": "x", "a": 2}] + [{}] * 30
    assert contents(table_from_json(as_json(rows))) == {
        "a": [1] * 30 + [2] + [None] * 30,
        "b": [None] * 30 + ["x"] + [None] * 30,
    }


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("cell", ["1e999", "9" * 5000, "[1, 2]", '{"a": 1, "a": 2}', "true"])
def test_a_bad_cell_harms_only_its_column(cell):
    ones = "1, " * 99
    as_rows = "[" + '{"good": 1, "bad": 1}, ' * 99 + f'{{"good": 1, "bad": {cell}}}]'
    for text in (f'{{"good": [{ones}1], "bad": [{ones}{cell}]}}', as_rows):
        table = table_from_json(text.encode())
        assert table.column("good").read().values.sum() == 100
        with pytest.raises(InvalidValue, match=r"'bad'.* row 99"):
            table.column("bad").read()


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize(
    ("text", "error", "mentions"),
    [
        ('{"a": [1, 2], "short": [1]}', InvalidRequest, "'short' has 1"),
        ('{"a": [1], "a": [2]}', InvalidRequest, "two columns named 'a'"),
        ("[" + '{"a": 1}, ' * 30 + '{"a": 1, "a": 2}]', InvalidRequest, "two columns named 'a'"),
        ('{"a": [1], "b": {"c": 1}}', InvalidRequest, "must be a list"),
        ("[[1, 2]]", InvalidRequest, "columns, as in"),
        ('"text"', InvalidRequest, "columns, as in"),
        ("{}", InvalidRequest, "no columns"),
        ("[]", InvalidRequest, "no columns"),
        ('{"a": [' + "[" * 5000 + "]" * 5000 + "]}", InvalidRequest, "nested"),
        ('{"a": [' + "1, " * 99 + "NaN]}", MalformedBody, "byte 304"),
        ('{"a": ["\\ud800"]}', MalformedBody, "not valid JSON"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_refusals_name_the_field_and_the_cause(text, error, mentions):
    with pytest.raises(error, match=f"`new_data`.*{mentions}"):
        table_from_json(text.encode(), "new_data")


def test_an_unknown_column_suggests_the_nearest():
    with pytest.raises(UnknownColumn, match="'price'"):
        table_from_json(b'{"price": [1]}').column("prize")


@pytest.mark.parametrize("limits", [Limits(max_table_cells=10**6), Limits(max_body_mb=8)])
def test_sparse_rows_cannot_buy_a_huge_table(limits):
    with within(Budget(limits)), pytest.raises(TooLarge):
        table_from_json(as_json([{f"k{n}": 1} for n in range(3000)]))


def test_decoding_stops_when_time_is_up():
    with within(Budget(deadline=0)), pytest.raises(TooSlow):
        table_from_json(as_json({"a": [1.5] * 100_000}))


def test_small_json_loads_no_file_library():
    script = """
import sys
from betahat.data import arrow
from betahat.data.readers import files
from betahat.data.readers import json_table
from betahat.data import writers
table = json_table.table_from_json(b'{"a": [1, null], "b": ["x", "y"], "c": ["2024-01-31", ""]}')
[column.read() for column in table.columns.values()], table.digest
print({"pyarrow", "chardet", "python_calamine"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


@pytest.mark.parametrize("length", [1, 3000, 100_000])
@pytest.mark.parametrize("item", ["01", "+1", ".5", "1.", "-null", "1null", "nullnull", "inf", "", "0x1"])
def test_what_json_forbids_is_refused_at_any_length(length, item):
    with pytest.raises(MalformedBody):
        table_from_json(f'{{"a": [{"1.5, null, " * length}{item}]}}'.encode())


def test_a_long_array_with_nulls_keeps_its_huge_numbers():
    numbers = [1.5, None, 1e99] * 3000
    assert contents(table_from_json(as_json({"a": numbers}).replace(b"e+", b"e"))) == {"a": numbers}


def test_nested_numbers_are_not_flattened():
    with pytest.raises(InvalidValue, match="list or an object in row 0"):
        table_from_json(as_json({"a": [[1.5]] * 3000})).column("a").read()


def test_new_data_may_be_one_row():
    assert contents(table_from_json(b'{"x": 5, "g": "a", "z": [1]}', "new_data")) == {"x": [5], "g": ["a"], "z": [1]}
    with pytest.raises(InvalidRequest, match="must be a list"):
        table_from_json(b'{"x": 5}')
