"""Slopes, and means at chosen values, against the predictions that they summarize."""

import numpy as np
import patsy
import pytest
import statsmodels.formula.api as smf
from pytest import approx  # noqa: PT013
from scipy import stats

import betahat
from betahat.engine.covariance.multiplicity import tukey
from betahat.errors import InvalidRequest, InvalidValue, UnknownColumn
from tests.made_up import staff

TABLE = staff()
FORMULAS = [
    "y ~ x * z + g",
    "y ~ poly(x, 3) * g + log(x):z",
    "log(y) ~ ns(x, 3) * z + h + offset(x^2 / 1000)",
    "y ~ I(x * z^2) + sqrt(x):h + scale(x) + pmax(x - 10.01, 0)",
    'y ~ 0 + g + x:g:z + ifelse(h == "p", x^2, z)',
]


def codes(result):
    return {notice.code for notice in result.notices}


def predicted(formula, rows, **fields):
    return betahat.predict(TABLE, formula, new_data=rows, **fields).predictions.estimate


@pytest.mark.parametrize("formula", FORMULAS)
@pytest.mark.parametrize("at", [{}, {"z": [3, 6]}, {"x": [9, 11], "z": [4, 5]}])
@pytest.mark.parametrize("over", [None, "h"])
def test_slopes_and_means_average_the_predictions(formula, at, over):
    for slope in betahat.slopes(TABLE, formula, variable="x", at=at, over=over).slopes:
        rows = TABLE[TABLE.h == (slope.over or TABLE.h)].assign(**slope.at or {})
        above, below = (predicted(formula, rows.assign(x=rows.x + step)) for step in (1e-5, -1e-5))
        assert slope.estimate == approx(np.mean(above - below) / 2e-5, rel=1e-6, abs=1e-8)
    for mean in betahat.means(TABLE, formula, variable="z", at=at, over=over).means if at else ():
        rows = TABLE[TABLE.h == (mean.over or TABLE.h)].assign(**mean.at)
        assert (mean.estimate, mean.n) == (approx(predicted(formula, rows).mean(), rel=1e-10), len(rows))


@pytest.mark.parametrize(
    "fields", [{}, {"covariance": "HC3"}, {"covariance": "CR2", "cluster": "site"}, {"errors": "ar1", "time": "t"}]
)
def test_a_simple_slope_is_a_linear_hypothesis_under_every_covariance(fields):
    found = betahat.slopes(TABLE, "y ~ x * z", variable="x", at={"z": [3, 7]}, **fields)
    constraints = ["x + 3 * x:z = 0", "x + 7 * x:z = 0", "4 * x:z = 0"]
    expected = betahat.hypothesis(TABLE, "y ~ x * z", constraints=constraints, **fields).constraints
    for slope, test in zip([*found.slopes, *found.contrasts], expected, strict=True):
        assert [slope.estimate, slope.std_error, slope.df] == approx([test.estimate, test.std_error, test.df])


def test_entries_are_in_order_and_contrasts_stay_in_their_family():
    at = {"x": [9, 11], "z": [4, 5, 6]}
    result = betahat.means(TABLE, "y ~ x * z * g", variable="x", at=at, over="h")
    assert [(*mean.at.values(), mean.over) for mean in result.means] == [
        (x, z, h) for x in at["x"] for z in at["z"] for h in "pq"
    ]
    assert [(each.name, each.at, each.over) for each in result.contrasts] == [
        ("11 - 9", {"z": z}, h) for z in at["z"] for h in "pq"
    ]
    estimates = np.reshape([mean.estimate for mean in result.means], (2, -1))
    assert [each.estimate for each in result.contrasts] == approx(estimates[1] - estimates[0])


def test_a_factors_means_at_a_value_have_statsmodels_errors():
    fit = smf.ols("y ~ g * x + z", TABLE).fit(cov_type="HC1")
    coding = patsy.dmatrix("g * x + z", TABLE).design_info
    for mean in betahat.means(
        TABLE, "y ~ g * x + z", variable="g", at={"x": [8, 12]}, over="h", covariance="HC1"
    ).means:
        rows = TABLE[TABLE.h == mean.over]
        test = fit.t_test(np.asarray(patsy.dmatrix(coding, rows.assign(g=mean.name, **mean.at))).mean(axis=0))
        assert [mean.estimate, mean.std_error] == approx([test.effect.item(), test.sd.item()])
        assert mean.n == sum(rows.g == mean.name)


def test_levels_and_dates_can_be_set():
    table = TABLE.assign(day=np.datetime64("2024-01-01") + TABLE.t.to_numpy(), flag=TABLE.x > 10)
    formula = "y ~ day * g + C(count) + flag"
    at = {"day": ["2024-02-01"], "g": ["c", "a"], "count": [2], "flag": [True]}
    rows = [mean.at for mean in betahat.means(table, formula, variable="g", at=at).means]
    found = [mean.estimate for mean in betahat.means(table, formula, variable="g", at=at).means]
    assert found == approx(betahat.predict(table, formula, new_data=rows).predictions.estimate)


@pytest.mark.parametrize("kind", ["frequency", "sampling"])
def test_weights_that_count_rows_count_in_the_average(kind):
    repeated = TABLE.loc[TABLE.index.repeat(TABLE["count"])]
    found = betahat.slopes(TABLE, "y ~ x * z", variable="x", over="g", weights="count", weight_kind=kind)
    expected = betahat.slopes(repeated, "y ~ x * z", variable="x", over="g")
    assert [each.estimate for each in found.slopes] == approx([each.estimate for each in expected.slopes])


def test_johnson_neyman_bounds_solve_the_quadratic():
    table = TABLE.assign(y=TABLE.y - TABLE.x + 0.4 * TABLE.x * (TABLE.z - 5))
    fit = smf.ols("y ~ x * z", table).fit()
    (a, b), v = fit.params[["x", "x:z"]], fit.cov_params() * stats.t.isf(0.025, fit.df_resid) ** 2
    roots = np.roots([b**2 - v["x:z"]["x:z"], 2 * (a * b - v["x"]["x:z"]), a**2 - v["x"]["x"]])
    found = betahat.slopes(table, "y ~ x * z", variable="x").johnson_neyman
    assert (found.moderator, found.bounds) == ("z", approx(sorted(roots), rel=1e-9))
    assert [region.slope for region in found.regions] == ["negative", "unclear", "positive"]
    spec = betahat.plots.slopes(table, "y ~ x * z", variable="x").to_dict()
    assert [row["estimate"] for row in spec["data"]["values"]] == approx(
        [a + b * row["value"] for row in spec["data"]["values"]]
    )
    assert betahat.slopes(table, "y ~ x * z + x:w", variable="x").johnson_neyman is None
    assert betahat.slopes(table, "y ~ x + z", variable="x").johnson_neyman is None


def test_a_log_response_gives_the_slope_in_percent():
    (slope,) = betahat.slopes(TABLE, "log10(y) ~ x", variable="x").slopes
    assert slope.percent.estimate == approx(100 * (10**slope.estimate - 1))


def test_a_slope_keeps_its_digits_far_from_the_origin():
    table = TABLE.assign(x=np.rint(TABLE.x * 1e6))
    near, far = (
        betahat.slopes(each, "y ~ x * z + I(x^2)", variable="x", over="g")
        for each in (table, table.assign(x=table.x + 1.7e12))
    )
    assert [each.estimate for each in far.slopes] == approx([each.estimate for each in near.slopes], rel=1e-9)


def test_a_mean_far_from_the_data_says_so():
    table = TABLE.assign(law=TABLE.t >= 80)
    ask = {"data": table, "formula": "y ~ t * law", "variable": "law"}
    assert "extrapolation" in codes(betahat.means(**ask))
    assert "extrapolation" not in codes(betahat.means(**ask, at={"t": [80]}))
    assert "extrapolation" not in codes(betahat.means(TABLE, "y ~ x * g + z", variable="g"))
    assert "extrapolation" in codes(betahat.means(TABLE, "y ~ x", variable="x", at={"x": [10, TABLE.x.max() + 0.1]}))


@pytest.mark.parametrize("means", [3, 7, 60])
@pytest.mark.parametrize("df", [2, 11, 400])
def test_tukeys_p_values_are_the_studentized_ranges(means, df):
    t = np.array([0, 0.7, 2, 3.3, 5])
    expected = stats.studentized_range.sf(t * np.sqrt(2), means, df)
    assert tukey(t, np.full(len(t), df), means) == approx(expected, rel=1e-4)


def test_tukeys_adjustment_is_tukeys_hsd_for_one_factor():
    expected = stats.tukey_hsd(*(rows.y for _, rows in TABLE.groupby("g"))).pvalue[np.triu_indices(3, 1)]
    found = betahat.means(TABLE, "y ~ g", variable="g", adjust="tukey").contrasts
    assert [each.adjusted_p_value for each in found] == approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("fields", "error", "cause"),
    [
        ({"variable": "g"}, InvalidRequest, "factor"),
        ({"variable": "count"}, InvalidRequest, "factor"),
        ({"variable": "w"}, InvalidRequest, "no term"),
        ({"at": {"g": ["d"]}}, InvalidValue, "no fitted row"),
        ({"at": {"z": ["high"]}}, InvalidValue, "numbers"),
        ({"at": {"z": []}}, InvalidRequest, "no value"),
        ({"at": {"x": [0]}}, InvalidValue, r"log\(x\)"),
        ({"at": {"zz": [1]}}, UnknownColumn, "zz"),
        ({"over": "zz"}, UnknownColumn, "zz"),
    ],
)
def test_refusals(fields, error, cause):
    with pytest.raises(error, match=cause):
        betahat.slopes(TABLE, "y ~ log(x) * z + g + C(count)", **{"variable": "x"} | fields)


def test_a_slope_that_the_model_makes_zero_has_its_bound_there():
    table = TABLE.assign(y=TABLE.y + 5 * TABLE.x * (TABLE.z - 5))
    found = betahat.slopes(table, "y ~ I(x * (z - 5))", variable="x").johnson_neyman
    assert found.bounds == approx([5, 5])
