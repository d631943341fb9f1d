"""Tables from a Python program's own objects."""

from datetime import date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import betahat
from betahat.data.sources import as_table
from betahat.errors import InvalidRequest, InvalidValue, UnknownColumn
from tests.data.samples import SALES, as_json, contents, plain, read


@pytest.mark.parametrize(
    "make",
    [
        dict,
        pd.DataFrame,
        pl.DataFrame,
        pa.table,
        pa.record_batch,
        lambda columns: pd.DataFrame(columns).astype(object),
        lambda columns: pd.DataFrame(columns).convert_dtypes(),
        lambda columns: pd.DataFrame(columns).convert_dtypes(dtype_backend="pyarrow"),
        lambda columns: pd.DataFrame(columns).to_dict(),
        lambda columns: pd.DataFrame(columns).to_dict("records"),
        lambda columns: pd.DataFrame(columns).to_dict("series"),
        lambda columns: pd.DataFrame(columns).to_records(index=False),
        lambda columns: {name: np.array(column) for name, column in columns.items()},
        lambda columns: {name: pa.array(column) for name, column in columns.items()},
    ],
)
def test_every_container_gives_the_same_table(make):
    assert contents(as_table(make(SALES))) == contents(read(as_json(SALES)))


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (
            pd.Series([1, "2.5", None, np.nan, pd.NA, pd.NaT, np.float32(3), Decimal("0.1")]),
            [1, 2.5, *[None] * 4, 3, 0.1],
        ),
        (pd.Series(["a", np.nan, np.str_("b")], dtype=object), ["a", None, "b"]),
        (pd.Series([pd.Timestamp("1970-01-02 12:00"), pd.NaT]), [1.5, None]),
        (
            [datetime(1970, 1, 2, 12), date(1970, 1, 3), np.datetime64("1970-01-04"), np.datetime64("NaT")],
            [1.5, 2, 3, None],
        ),
        ([timedelta(hours=6), pd.Timedelta(days=2), None], [0.25, 2, None]),
        (np.array(["1970-02", "NaT"], "datetime64[M]"), [31, None]),
        (pd.Series(pd.period_range("1970-02", periods=1, freq="M")), [31]),
        (np.ma.array([1.0, 2.0], mask=[False, True]), [1, None]),
        (np.array([True, False]), ["true", "false"]),
        (pd.array([True, None]), ["true", None]),
        (pd.Series([1, None], dtype="Int64"), [1, None]),
        (pd.Series([0.0, 2.0], dtype="Sparse[float]"), [0, 2]),
        (pd.Categorical([2.0, 1.0, None]), ["2", "1", None]),
        (pd.Categorical(["a", 1]), ["a", "1"]),
        (range(2), [0, 1]),
        (5, [5]),
    ],
    ids=lambda value: "",
)
def test_each_kind_of_column(column, expected):
    assert contents(as_table({"x": column})) == {"x": expected}


def test_bins_keep_their_order():
    frame = pd.DataFrame({"bin": pd.cut([12, 1, 7], [0, 5, 10, 15])})
    assert as_table(frame).column("bin").read().levels == ("(0, 5]", "(5, 10]", "(10, 15]")


def test_long_ids_stay_distinct():
    assert len(as_table({"id": np.array([2**62, 2**62 + 1])}).column("id").categories().levels) == 2


@pytest.mark.parametrize(
    "bad", [[1.0, True], [1.0, np.inf], np.array([1j, 2]), [np.zeros(2), 1], pl.Series([1, 2], dtype=pl.Int128)]
)
def test_a_bad_column_is_refused_only_when_used(bad):
    table = as_table({"y": [1, 2], "bad": bad})
    assert plain(table.column("y").read()) == [1, 2]
    with pytest.raises(InvalidValue, match="'bad'"):
        table.column("bad").read()


def test_names_become_text_and_named_levels_of_the_index_become_columns():
    index = pd.MultiIndex.from_tuples([("a", 1), ("b", 2)], names=["unit", None])
    table = as_table(pd.DataFrame({0: [1, 2], ("price", "mean"): [3, 4]}, index))
    assert (contents(table), table.index_names) == ({"0": [1, 2], "price.mean": [3, 4], "unit": ["a", "b"]}, ("unit",))


@pytest.mark.parametrize("make", [dict, lambda columns: pd.DataFrame(columns, copy=False), pl.DataFrame, pa.table])
def test_doubles_are_not_copied(make):
    values = np.arange(1000.0)
    assert np.shares_memory(as_table(make({"x": values})).column("x").read().values, values)


@pytest.mark.parametrize(
    ("data", "mentions"),
    [
        ({"a": [1], "b": [1, 2]}, "'b' has 2"),
        ({}, "no columns"),
        ({"a": np.zeros((2, 2))}, "one value per row"),
        ({"a": pd.Series([1, 2]), "b": pd.Series([1, 2], [1, 0])}, "different indexes"),
        (np.zeros((2, 2)), "ndarray"),
        (pd.Series([1]), "Series"),
    ],
)
def test_what_is_no_table_is_refused(data, mentions):
    with pytest.raises(InvalidRequest, match=mentions):
        as_table(data)


CAPITALS = {"Y": [1, 3, 2, 5, 4], "Net  Sales": [1, 2, 4, 3, 7], "Ab": [1] * 5, "aB": [2] * 5}


def test_a_name_may_differ_in_case_and_spacing():
    fit = betahat.fit(CAPITALS, "y ~ `net sales`", where="y > 0")
    assert fit.coefficients[1].estimate == pytest.approx(np.polyfit(CAPITALS["Net  Sales"], CAPITALS["Y"], 1)[0])
    assert [notice.code for notice in fit.notices] == ["column_matched"]


def test_one_request_spells_a_column_in_one_way():
    with pytest.raises(InvalidRequest, match="'Y' in two ways"):
        betahat.fit(CAPITALS, "y ~ 1", where="Y > 0")


def test_a_row_of_a_frame_is_a_table_of_one_row():
    assert contents(as_table(pd.DataFrame({"x": [1.5], "g": ["a"]}).iloc[0])) == {"x": [1.5], "g": ["a"]}


def test_a_name_that_matches_two_columns_is_refused():
    with pytest.raises(UnknownColumn, match="'ab'"):
        betahat.fit(CAPITALS, "Y ~ ab")
