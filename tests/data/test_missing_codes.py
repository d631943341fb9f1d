import numpy as np
import pytest

import betahat
from betahat.errors import InvalidValue
from tests.data.samples import as_csv, as_json, as_parquet, as_xlsx, contents, read, rows_of

RNG = np.random.default_rng(0)


def warns(x, **fields):
    fit = betahat.fit({"x": x, "y": np.sin(np.arange(len(x)))}, "y ~ x", **fields)
    return [notice.message for notice in fit.notices if notice.code == "suspect_code"]


@pytest.mark.parametrize("n", [60, 20_000])
@pytest.mark.parametrize(
    ("low", "high", "code"),
    [
        (2, 1500, -200),
        (1, 6, -9),
        (18, 80, -1),
        (18, 70, 99),
        (0, 2, 99),
        (-30, 40, -999.9),
        (900, 1100, 0),
        (0, 500, 9999),
    ],
)
def test_a_code_that_recurs_is_named_with_its_option(n, low, high, code):
    x = np.append(RNG.integers(low, high, n), [code] * 3).astype(float)
    (message,) = warns(x)
    assert "3 times in 'x'" in message
    assert f"missing_values={code}`" in message
    assert not warns(x, where=f"x != {code}")


@pytest.mark.parametrize(
    "x",
    [
        [0, 1] * 10,
        [-1, 0, 1] * 5,
        [0, 1, 10, 100, 1000] * 4,
        [*range(20), 500],
        [*range(90, 100)] * 2,
        [0] * 30 + [*range(5, 200, 7)],
        [-1, *range(12)] * 2,
    ],
)
def test_designs_dummies_and_single_outliers_are_no_codes(x):
    assert not warns(x)


@pytest.mark.parametrize("codes", [[-9, -9, -8, -7], [99, 99, 98]])
def test_a_family_of_codes_is_seen(codes):
    assert warns([*range(1, 6)] * 9 + codes)


def test_sound_data_is_seldom_suspected():
    draws = [RNG.poisson(3, 100) for _ in range(50)] + [RNG.lognormal(3, 1, 100).round() for _ in range(50)]
    assert sum(bool(warns(x)) for x in draws) <= 1


def test_a_code_may_recur_across_columns_and_is_reported_for_groups():
    data = {"x": [*range(20), -999, 3], "y": [*np.sin(range(20)), 0, -999], "g": ["a", "b"] * 11}
    for result in (betahat.fit(data, "y ~ x"), betahat.fit_groups(data, "y ~ x", by=["g"])):
        assert "suspect_code" in [notice.code for notice in result.notices]


BAD_CELL = {"x": [1, 2, 3, 4, 5, 6, 999], "y": [2, 1, 4, 3, 7, 5, "pending"], "g": ["a"] * 7}


@pytest.mark.parametrize("where", ["x < 500", "row() != 6", 'y != "pending"', '!(y %in% c("pending", "lost"))'])
def test_where_can_leave_out_a_bad_cell(where):
    slope = pytest.approx(np.polyfit(BAD_CELL["x"][:6], BAD_CELL["y"][:6], 1)[0])
    assert betahat.fit(BAD_CELL, "y ~ x", where=where).coefficients[1].estimate == slope
    assert betahat.fit_groups(BAD_CELL, "y ~ x", by=["g"], where=where).groups[0].coefficients[1].estimate == slope


def test_a_bad_cell_that_passes_is_still_refused():
    with pytest.raises(InvalidValue, match="'pending' in row 6"):
        betahat.fit(BAD_CELL, "y ~ x", where="x > 1")


def test_postal_codes_stay_a_factor_where_none_of_the_kept_ones_begins_with_zero():
    data = {"zip": ["00501", "10001", "10001", "94105", "94105"], "y": [1, 2, 3, 5, 4]}
    assert betahat.fit(data, "y ~ zip", where="y > 1").coefficients[1].name == "zip[94105]"


@pytest.mark.parametrize(
    "write", [as_json, as_parquet, lambda table: as_csv(rows_of(table)), lambda table: as_xlsx(data=rows_of(table))]
)
@pytest.mark.parametrize("codes", ["-200, n.d.,9999", [-200, "n.d.", 9999.0]])
def test_named_codes_are_missing_however_they_are_written(write, codes):
    table = {
        "x": [1.5, 2.5, -200.0, 9999.0, 4.0],
        "price": ["$1,200.50", "$3.00", "$9,999.00", "n.d.", "$7.00"],
        "g": ["a", "b", "-200", "b", "n.d."],
    }
    assert contents(read(write(table), missing_values=codes)) == {
        "x": [1.5, 2.5, None, None, 4],
        "price": [1200.5, 3, None, None, 7],
        "g": ["a", "b", None, "b", None],
    }
