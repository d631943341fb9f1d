import numpy as np
import pandas as pd
import pytest

import betahat
from betahat.errors import BetahatError
from tests.made_up import field, figures, notices

RNG = np.random.default_rng(5)
FULL = pd.DataFrame(
    {
        "unit": np.repeat(list("abc"), 24),
        "t": np.tile(np.arange(24), 3),
        "x": RNG.uniform(1, 5, 72),
        "y": RNG.normal(size=72),
        "g": RNG.choice(["p", "q"], 72),
    }
)
FULL["month"] = [f"{2020 + t // 12}-{t % 12 + 1:02}" for t in FULL.t]
# Two periods are absent, and one row lacks its response but not its x.
ABSENT = FULL.index.isin([7, 40])
PANEL = FULL[~ABSENT].assign(y=lambda rows: rows.y.mask(rows.index == 12))
SERIES = PANEL[PANEL.unit == "a"]


def shifted(column, k):
    return PANEL[column].reindex(FULL.index).groupby(FULL.unit).shift(k)


def shuffled(table):
    return table.sample(frac=1, random_state=1).reset_index(drop=True)


def fit(data, formula, **fields):
    return betahat.fit(shuffled(data), formula, **fields).to_dict()


@pytest.mark.parametrize("time", ["t", "month"])
@pytest.mark.parametrize(("data", "by"), [(SERIES, ""), (PANEL, ", by = unit")])
def test_lags_equal_columns_shifted_beforehand(data, by, time):
    ready = data.assign(
        dy=data.y - shifted("y", 1),
        x2=np.log(shifted("x", 2)),
        g1=shifted("g", 1),
        dx1=shifted("x", 1) - shifted("x", 4),
    )
    found = fit(data, f"diff(y{by}) ~ x + lag(log(x), 2{by}) + lag(g{by}) + lag(diff(x, 3{by}){by})", time=time)
    assert figures(found) == pytest.approx(figures(fit(ready, "dy ~ x + x2 + g1 + dx1")))
    assert "time_gaps" not in notices(found)


def test_a_row_that_where_leaves_out_is_a_gap():
    filtered = fit(FULL, "y ~ lag(x)", time="t", where='unit == "a" & t != 7')
    assert figures(filtered) == pytest.approx(figures(fit(FULL[:24].drop(7), "y ~ lag(x)", time="t")))
    assert filtered["rows"]["missing_by_column"] == {"lag(x)": 2}


def test_each_group_looks_back_through_its_own_rows():
    groups = betahat.fit_groups(shuffled(PANEL), "y ~ lag(x)", time="t", by="unit").to_dict()["groups"]
    for group, unit in zip(groups, "abc", strict=True):
        alone = fit(PANEL[PANEL.unit == unit], "y ~ lag(x)", time="t")
        assert field(group["coefficients"], "estimate") == pytest.approx(field(alone["coefficients"], "estimate"))


@pytest.mark.parametrize("exported", [False, True])
def test_predict_looks_back_through_new_rows_and_then_fitted_ones(exported):
    formula, data = "y ~ lag(y, by = unit) + lag(x, 2, by = unit)", shuffled(PANEL)
    model = betahat.fit(data, formula, time="month", export=True).to_dict()
    source = {"model": model["model"]} if exported else {"data": data, "formula": formula, "time": "month"}
    (b0, b1, b2), b = field(model["coefficients"], "estimate"), PANEL[PANEL.unit == "b"].set_index("t")
    new = {
        "unit": ["b", "b", "b", "z", "b", "b"],
        "month": ["2022-02", "2022-01", "2022-03", "2022-01", "2022-06", "2020-06"],
        "y": [None, 0.5, None, 1, 1, None],
    }
    found = betahat.predict(**source, new_data=new).predictions
    assert found.estimate[:2] == pytest.approx([b0 + b1 * 0.5 + b2 * b.x[23], b0 + b1 * b.y[23] + b2 * b.x[22]])
    assert found.status[2:5] == ["missing"] * 3
    # An exported model keeps no more rows than a forecast needs.
    assert found.estimate[5] == pytest.approx(np.nan if exported else b0 + b1 * b.y[4] + b2 * b.x[3], nan_ok=True)
    assert len(model["model"]["past_rows"]["periods"]) == 6


@pytest.mark.parametrize(("analysis", "fields"), [("ridge", {"penalty": 1}), ("robust_fit", {})])
def test_analyses_of_independent_errors_take_time_for_lags_alone(analysis, fields):
    run, data = getattr(betahat, analysis), SERIES.assign(ready=shifted("x", 1))
    found, ready = run(shuffled(data), "y ~ lag(x)", time="t", **fields), run(data, "y ~ ready", **fields)
    assert [each.estimate for each in found.coefficients] == pytest.approx(
        [each.estimate for each in ready.coefficients]
    )
    with pytest.raises(BetahatError, match="no sound meaning"):
        run(data, "y ~ x", time="t", **fields)


def test_times_can_be_levels():
    data, names = SERIES.assign(t=SERIES.t.map("week {}".format)), [f"week {t}" for t in range(25)]
    by_level = betahat.predict(data, "y ~ lag(x)", time="t", levels={"t": names}, new_data={"t": ["week 24"]})
    by_number = betahat.predict(SERIES, "y ~ lag(x)", time="t", new_data={"t": [24]})
    assert by_level.predictions.estimate == pytest.approx(by_number.predictions.estimate)


@pytest.mark.parametrize(
    ("formula", "fields", "mention"),
    [
        ("y ~ lag(x)", {}, "needs `time`"),
        ("y ~ lag(x)", {"time": "t"}, "by = unit"),
        ("y ~ lag(x, by = g)", {"time": "t"}, "same period"),
        ("y ~ lag(x, -1)", {"time": "t"}, "from 1 to"),
        ("y ~ lag(x, by = unit)", {"time": "t", "errors": "ar1"}, "one order"),
        ("y ~ x", {"time": "t", "where": "lag(x) > 1"}, "formula"),
        ("y ~ " + "diff(" * 40 + "x" + ")" * 40, {"time": "t"}, "at most"),
    ],
)
def test_mistakes_are_named(formula, fields, mention):
    with pytest.raises(BetahatError, match=mention):
        fit(PANEL, formula, **fields)


def test_a_last_visit_out_of_step_leaves_the_others_their_lags():
    table = FULL.assign(day=np.where(FULL.t == 23, 45, 2 * FULL.t))
    fit = betahat.fit(table, "y ~ lag(x, by = unit)", time="day")
    expected = betahat.fit(FULL[FULL.t < 23], "y ~ lag(x, by = unit)", time="t")
    assert fit.coefficients[1].estimate == pytest.approx(expected.coefficients[1].estimate)


def test_an_ordered_category_serves_as_time():
    names = [f"wave {each}" for each in RNG.permutation(24)]
    table = FULL.assign(wave=pd.Categorical.from_codes(FULL.t, names, ordered=True))
    by_name, by_number = (betahat.fit(table, "y ~ lag(x, by = unit)", time=each) for each in ("wave", "t"))
    assert by_name.coefficients[1].estimate == pytest.approx(by_number.coefficients[1].estimate)


def test_a_slope_through_lags_says_that_it_is_of_a_lasting_change():
    found = betahat.slopes(FULL, "y ~ diff(x, by = unit)", time="t", variable="x")
    assert found.slopes[0].estimate == 0
    assert {"lags_included", "zero_by_formula"} <= {each.code for each in found.notices}


def test_periods_as_a_term_are_pointed_to_a_trend():
    with pytest.raises(BetahatError, match=r"yearmon\(month\)"):
        betahat.fit(SERIES, "y ~ month")
