import numpy as np
import orjson
import pandas as pd
import pytest

from betahat.data.calendar import calendar_of
from betahat.data.periods import as_dates
from betahat.data.readers.json_table import table_from_json


def read(values):
    return table_from_json(memoryview(orjson.dumps({"t": values})), "data").column("t").read()


def days(dates):
    return np.asarray(dates, "datetime64[s]").astype(float) / 86_400


MONTHS = pd.date_range("2019-09-01", periods=18, freq="MS")


@pytest.mark.parametrize(
    "spelling", ["%Y-%m", "%Y/%m", "%Y%m", "%m.%Y", "%Y.%m", "%m/%Y", "%b %Y", "%B %Y", "%b-%Y", "%YM%m", "%Y%m%d"]
)
def test_a_month_is_read_as_its_first_day(spelling):
    found = as_dates(read([*MONTHS.strftime(spelling), None]))
    np.testing.assert_array_equal(found.values, [*days(MONTHS), np.nan])


@pytest.mark.parametrize("spelling", ["2023Q4", "2023-Q4", "2023 q4", "Q4 2023", 202310, 10.2023])
def test_quarters_and_numbers_are_periods_too(spelling):
    assert as_dates(read([spelling])).values == days(["2023-10-01"])


@pytest.mark.parametrize(
    "values", [[1, 2, 3], [2020, 2021], [202312, 202313], [2020.25, 2020.5], [1.5, 2.5], ["2023-12", "soon"], [True]]
)
def test_other_columns_are_no_periods(values):
    assert as_dates(read(values)) is None


@pytest.mark.parametrize("start", ["1965-11-17", "2021-11-17"])
@pytest.mark.parametrize(
    "frequency", ["h", "D", "B", "W-MON", "W-SUN", "2W", "28D", "MS", "ME", "BME", "WOM-1MON", "QS", "QE", "YS", "5YS"]
)
def test_periods_count_on_through_a_gap_and_past_the_end(start, frequency):
    times = days(pd.date_range(start, periods=40, freq=frequency))
    panel = np.tile(np.delete(times[:30], [7, 8, 20]), 3)
    np.testing.assert_array_equal(calendar_of(panel, is_date=True).periods(times), np.arange(40) - 29)


def test_rounded_decimal_years_keep_their_step():
    times = np.round(1959 + np.arange(500) / 12, 2)
    np.testing.assert_array_equal(calendar_of(times[:468], is_date=False).periods(times), np.arange(500) - 467)


def test_a_time_between_periods_is_a_fraction():
    found = calendar_of(np.arange(0.0, 50, 10), is_date=False).periods(np.array([45, 60, np.nan]))
    np.testing.assert_array_equal(found, [0.5, 2, np.nan])
