import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.nonparametric.smoothers_lowess import lowess

from tests.made_up import columns, notices, staff

FORMULA = "y ~ x + z + g"
ROW_KINDS = ("residuals", "qq", "scale-location", "leverage", "cooks", "observed-fitted", "added-variable")


@pytest.fixture
def draw(analyse):
    def draw(kind, table=None, formula=FORMULA, **fields):
        if kind == "added-variable":
            fields.setdefault("term", "x")
        return analyse(f"plots/{kind}", data=columns(staff() if table is None else table), formula=formula, **fields)

    return draw


def points(spec):
    return pd.DataFrame(spec["data"]["values"])


def lines(spec):
    return [pd.DataFrame(each["data"]["values"]) for each in spec["layer"] if each["mark"]["type"] == "line"]


@pytest.mark.parametrize("fields", [{}, {"weights": "w"}, {"errors": "ar1", "time": "t"}], ids=str)
def test_plots_show_the_figures_of_diagnostics(draw, analyse, fields):
    expected = analyse("diagnostics", data=columns(staff()), formula=FORMULA, observations="all", **fields)[
        "observations"
    ]
    for kind, names in {
        "qq": ["standardized_residual"],
        "scale-location": ["fitted", "standardized_residual"],
        "leverage": ["leverage", "standardized_residual"],
        "cooks": ["cooks_distance"],
        "observed-fitted": ["fitted", "residual"],
    }.items():
        drawn = points(draw(kind, **fields)).sort_values("row")
        for name in names:
            assert_allclose(drawn[name], expected[name], err_msg=kind)


def test_residuals_are_weighted_and_their_trend_is_lowess(draw):
    table = staff()
    fit, spec = smf.wls(FORMULA, table, weights=table.w).fit(), draw("residuals", weights="w")
    assert_allclose(points(spec).residual, fit.wresid)
    (trend,) = lines(spec)
    expected = lowess(fit.wresid, fit.fittedvalues, it=0, xvals=trend.fitted.to_numpy())
    assert_allclose(trend.residual, expected, atol=1e-7)


def test_residuals_against_a_term(draw, error_of):
    table = staff()
    assert_allclose(points(draw("residuals", formula="y ~ poly(x, 2)", term="poly(x,2)")).value, table.x)
    by_level = points(draw("residuals", term="g", levels={"g": ["c", "a", "b"]}))
    assert by_level.value.unique().tolist() == ["c", "a", "b"]
    assert by_level.value.tolist() == table.g[by_level.row].tolist()
    assert "interaction" in error_of("plots/residuals", data=columns(table), formula="y ~ x*g", term="x:g")["detail"]


def test_qq_has_normal_quantiles_and_counts_copies(draw):
    assert_allclose(points(draw("qq"))["quantile"], stats.norm.ppf((np.arange(90) + 0.5) / 90))
    table = staff()
    counted = draw("qq", weights="count", weight_kind="frequency")
    repeated = draw("qq", table.loc[table.index.repeat(table["count"])])
    assert_allclose(lines(counted)[0], lines(repeated)[0])
    ranks = stats.norm.cdf(points(counted)["quantile"]) * table["count"].sum() + 0.5
    assert_allclose(ranks, np.unique(stats.rankdata(points(repeated).standardized_residual.round(9))))


def test_contours_are_of_cooks_distance(draw):
    table = staff()
    table.loc[0, ["x", "y"]] = 25, 10
    contours = lines(draw("leverage", table))
    assert len(contours) == 4
    for contour, distance in zip(contours, (0.5, 0.5, 1, 1), strict=True):
        assert_allclose(contour.standardized_residual**2 * contour.leverage / (5 * (1 - contour.leverage)), distance)


def test_added_variable_plots_two_sets_of_residuals(draw):
    table = staff()

    def residuals(formula):
        return smf.wls(formula, table, weights=table.w).fit().wresid

    drawn = points(draw("added-variable", weights="w"))
    assert_allclose(drawn.predictor, residuals("x ~ z + g"))
    assert_allclose(drawn.response, residuals("y ~ z + g"))
    factor = points(draw("added-variable", weights="w", term="g"))
    assert_allclose(factor.response, residuals("y ~ x + z"))
    assert_allclose(factor.response - factor.predictor, residuals(FORMULA))
    table["b"], table["c"] = (table.g == "b") * 1.0, (table.g == "c") * 1.0
    assert_allclose(points(draw("added-variable", weights="w", term="g[b]")).predictor, residuals("b ~ x + z + c"))


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"formula": FORMULA}, "invalid_request"),
        ({"formula": FORMULA, "term": "h"}, "unknown_term"),
        ({"formula": "y ~ x + I(2*x)", "term": "x"}, "not_estimable"),
    ],
)
def test_added_variable_needs_an_estimable_term(error_of, fields, code):
    assert error_of("plots/added-variable", data=columns(staff()), **fields)["code"] == code


def test_coefficients_have_the_intervals_of_the_fit(draw, analyse):
    fields = {"covariance": "CR2", "cluster": "site", "confidence_level": 0.8}
    expected = pd.DataFrame(analyse("fit", data=columns(staff()), formula=FORMULA, **fields)["coefficients"][1:])
    drawn = points(draw("coefficients", **fields))
    pd.testing.assert_frame_equal(drawn, expected[drawn.columns])
    assert_allclose(points(draw("coefficients", standardized=True)).estimate, expected.standardized)
    assert points(draw("coefficients", term="g")).name.tolist() == ["g[b]", "g[c]"]


def test_correlations_come_from_rows_or_a_summary(draw, analyse):
    table = staff()[["x", "z", "y"]]
    summary = {"n": 90, "columns": list(table), "means": table.mean().tolist(), "covariance": np.cov(table.T).tolist()}
    for spec in (
        draw("correlation", formula="y ~ x + z"),
        analyse("plots/correlation", summary=summary, formula="y ~ ."),
    ):
        assert_allclose(points(spec).r, table.corr().to_numpy().ravel())


@pytest.mark.parametrize(("kind", "most"), [("coefficients", 100), ("correlation", 2500)])
def test_wide_models_are_cut_and_say_so(draw, kind, most):
    spec = draw(kind, staff(n=480).assign(site=np.arange(480) % 120), "y ~ x + C(site)")
    assert len(points(spec)) == most
    assert "thinned" in notices(spec["usermeta"])


def test_large_data_is_thinned_keeping_the_extremes(analyse):
    table = staff(n=20_000)[["x", "z", "y"]]
    table.loc[12_345, "y"] += 15
    table.loc[777, ["x", "y"]] = 40, 30
    body = {"data": table, "formula": "y ~ x + z"}
    for kind in ROW_KINDS:
        spec = analyse(f"plots/{kind}", **body, **({"term": "x"} if kind == "added-variable" else {}))
        rows = points(spec).row
        assert 1500 < len(rows) <= 3000
        assert rows.is_unique
        assert {777, 12_345} <= set(rows)
        assert notices(spec["usermeta"])["thinned"] in spec["title"]["subtitle"]


def test_undefined_figures_are_left_out_with_a_note(draw):
    table = staff()
    table.loc[4, "g"] = "only"
    spec = draw("cooks", table)
    assert set(points(spec).row) == set(range(90)) - {4}
    assert "leverage_one" in notices(spec["usermeta"])
    exact = draw("qq", table.assign(y=table.x / 3))
    assert exact["data"]["values"] == []
    assert "exactly" in exact["title"]["subtitle"][1]
