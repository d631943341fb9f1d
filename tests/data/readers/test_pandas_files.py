"""Files that pandas, polars and their like write keep what they declare. Every table is made up."""

import io
import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import betahat
from betahat.data.arrow import table_from_bytes, table_to_bytes
from betahat.errors import InvalidValue
from tests.data.samples import as_ipc, as_parquet, contents, notice_codes, plain, read

SIZES = ["mid", "low", "high", "low"]


def written(write):
    write(file := io.BytesIO())
    return file.getvalue()


def as_table_json(frame):
    return frame.to_json(orient="table")


PANDAS_WRITERS = [pd.DataFrame.to_parquet, lambda frame: as_ipc(pa.Table.from_pandas(frame)), as_table_json]


@pytest.mark.parametrize("write", PANDAS_WRITERS)
def test_pandas_categories_are_factors_and_keep_a_declared_order(write):
    frame = pd.DataFrame(
        {
            "digits": pd.Categorical(["10", "2", None, "2"]),
            "integers": pd.Categorical([10, 2, None, 2]),
            "ordered": pd.Categorical(SIZES, ["none", "low", "mid", "high"], ordered=True),
            "continent": pd.Categorical(["NA", "EU", "NA", "EU"], ["NA", "EU"]),
        }
    )
    table = table_from_bytes(table_to_bytes(read(write(frame))))
    assert [column.read().levels for column in table.columns.values()] == [
        *[("2", "10")] * 2,
        ("low", "mid", "high"),
        ("EU", "NA"),
    ]
    assert contents(table)["ordered"] == SIZES
    assert contents(table)["integers"] == ["10", "2", None, "2"]


@pytest.mark.parametrize("method", ["write_parquet", "write_ipc", "write_ipc_stream"])
def test_polars_categories_are_factors_and_its_wide_integers_harm_no_other_column(method):
    frame = pl.DataFrame(
        {
            "wide": pl.Series([1, 2, 3, 4], dtype=pl.Int128),
            "size": pl.Series(SIZES, dtype=pl.Enum(["low", "mid", "high"])),
            "digit": pl.Series(["2", "1", "2", "1"], dtype=pl.Categorical),
        }
    )
    table = read(written(getattr(frame, method)))
    assert (table.column("size").read().levels, table.column("digit").read().levels) == (
        ("low", "mid", "high"),
        ("1", "2"),
    )
    with pytest.raises(InvalidValue, match="128-bit"):
        table.column("wide").read()


def test_dictionary_encoding_alone_declares_nothing_in_parquet():
    content = as_parquet({"text": ["1", "2", "1"], "number": [1, 2, 1]}, use_dictionary=True)
    assert contents(read(content)) == {"text": [1, 2, 1], "number": [1, 2, 1]}


@pytest.mark.parametrize("write", [*PANDAS_WRITERS, lambda frame: frame.to_csv(index=False)])
def test_weekdays_go_by_the_local_clock_across_a_change_of_time(write):
    days = pd.date_range("2024-03-25", periods=28, tz="Europe/Berlin")
    frame = pd.DataFrame({"day": days, "y": (days.day_of_week == 5) + np.arange(28) % 3 / 100})
    table = read(write(frame))
    assert table.column("day").read().clock.tolist() == list(range(19807, 19835))
    fit = betahat.fit(table, "y ~ 1", where='weekday(day) == "Sat" & day >= "2024-03-30"')
    assert fit.coefficients[0].estimate == pytest.approx(frame.y[days.day_of_week == 5].mean())


@pytest.mark.parametrize("frequency", ["Y", "Y-JUN", "Q", "Q-MAR", "M", "W", "W-WED", "D", "h"])
@pytest.mark.parametrize("write", PANDAS_WRITERS[:2])
def test_a_period_is_its_first_day(write, frequency):
    periods = pd.period_range("1969-11-20", periods=9, freq=frequency)
    typed = read(write(pd.DataFrame({"p": periods}))).column("p").read()
    assert typed.is_date
    assert plain(typed) == pytest.approx(list((periods.start_time - pd.Timestamp(0)) / pd.Timedelta(days=1)))


@pytest.mark.parametrize("write", PANDAS_WRITERS)
@pytest.mark.parametrize(
    "index", [pd.RangeIndex(2000, 2008, 2, name="year"), pd.Index([2000, 2002, 2004, 2007], name="year")]
)
def test_a_named_index_can_be_used_but_is_not_among_all_the_other_columns(write, index):
    table = read(write(pd.DataFrame({"y": [1.0, 3, 2, 5], "x": [1.0, 2, 4, 3]}, index)))
    assert contents(table)["year"] == list(index)
    assert betahat.fit(table, "y ~ .").formula == "y ~ x"


def test_the_index_that_fastparquet_names_is_no_predictor():
    notes = {"index_columns": ["index"], "creator": {"library": "fastparquet"}}
    table = read(as_parquet(pa.table({"index": [2, 0, 1], "y": [1, 2, 3]}, metadata={"pandas": json.dumps(notes)})))
    assert (list(table.columns), notice_codes(table)) == (["y"], ["row_names"])


@pytest.mark.parametrize("orient", ["columns", "index", "split", "table", "records"])
@pytest.mark.parametrize("n_rows", [3, 9000])
def test_each_json_form_of_pandas_is_the_same_table(orient, n_rows):
    frame = pd.DataFrame({"y": [1.5, None, 3] * (n_rows // 3), "g": ["a", "b]", None] * (n_rows // 3)})
    assert read(frame.to_json(orient=orient)).digest == read(frame.to_parquet()).digest
    shuffled = read(frame.iloc[::-1].to_json(orient=orient))
    assert (list(shuffled.columns), contents(shuffled)["y"][:3]) == (["y", "g"], [3, None, 1.5])


def test_columns_that_happen_to_be_named_as_in_the_split_form_stay_columns():
    assert contents(read('{"columns": [1, 2], "data": [3, 4]}')) == {"columns": [1, 2], "data": [3, 4]}


def test_intervals_are_days_unless_they_count_months():
    table = read(as_ipc({"wait": pa.array([(0, 2, 6 * 3600 * 10**9), None], pa.month_day_nano_interval())}))
    assert contents(table) == {"wait": [2.25, None]}
    with pytest.raises(InvalidValue, match="months"):
        contents(read(as_ipc({"wait": pa.array([(1, 0, 0)], pa.month_day_nano_interval())})))


@pytest.mark.integration
def test_a_duckdb_interval_is_days(tmp_path):
    import duckdb

    duckdb.sql("select * from (values (interval '2 days 6 hours'), (null)) t(wait)").write_parquet(str(tmp_path / "t"))
    assert contents(read((tmp_path / "t").read_bytes())) == {"wait": [2.25, None]}


@pytest.mark.parametrize("cells", [[1.5, 1.5, None, 2, 2, 2, 7], ["a", "a", None, "b", "b", "b", "a"]])
def test_run_end_encoding_is_only_a_way_to_store(cells):
    assert contents(read(as_ipc({"x": pc.run_end_encode(pa.array(cells))}, batch_rows=4))) == {"x": cells}
