import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import integrate, linalg, stats
from statsmodels.stats import diagnostic, stattools

from betahat.engine.checks.serial_tests import chance_negative
from tests.made_up import columns, figures, staff

SERIAL = ("durbin_watson", "breusch_godfrey")


@pytest.fixture
def run(analyse):
    def run(table, formula, **fields):
        result = analyse("diagnostics", data=columns(table), formula=formula, observations="none", **fields)
        return {test["name"]: test for test in result["tests"]}

    return run


def pair(test):
    return test["statistic"], test["p_value"]


def assert_same(first, second, rel=1e-8, skip=()):
    for name in first.keys() - set(skip):
        assert first[name]["reason"] == second[name]["reason"]
        assert figures(first[name]) == pytest.approx(figures(second[name]), rel=rel), name


def with_powers(fit, **options):
    design = np.column_stack([fit.model.exog, fit.fittedvalues**2, fit.fittedvalues**3])
    weights = getattr(fit.model, "weights", 1.0)
    test = sm.WLS(fit.model.endog, design, weights).fit(**options).f_test(np.eye(design.shape[1])[-2:])
    return test.fvalue, test.pvalue


@pytest.mark.parametrize("formula", ["y ~ x + z + g", "y ~ 0 + g + x", "y ~ 0 + x + z"])
@pytest.mark.parametrize("weighted", [False, True])
def test_statistics_agree_with_statsmodels_and_scipy(run, formula, weighted):
    table = staff(3)
    got = run(table, formula, **({"weights": "w"} if weighted else {}))
    fit = smf.wls(formula, table, weights=table.w if weighted else 1.0).fit()
    whitened, fitted = sm.OLS(fit.model.wendog, fit.model.wexog).fit(), fit.fittedvalues
    residuals = whitened.resid
    design = fit.model.exog if fit.model.k_constant else sm.add_constant(fit.model.exog)
    lagged = sm.OLS(residuals, np.column_stack([fit.model.wexog, np.append(0, residuals[:-1])])).fit()
    godfrey, outliers = 90 * (1 - lagged.ssr / whitened.ssr), whitened.outlier_test()
    on_design = sm.OLS(residuals**2, design).fit()
    expected = {
        "breusch_pagan": (90 * on_design.rsquared, stats.chi2.sf(90 * on_design.rsquared, on_design.df_model)),
        "white": diagnostic.het_white(residuals, sm.add_constant(fitted))[:2],
        "breusch_godfrey": (godfrey, stats.chi2.sf(godfrey, 1)),
        "jarque_bera": stattools.jarque_bera(residuals)[:2],
        "reset": with_powers(fit),
        "outlier": (np.abs(outliers[:, 0]).max(), outliers[:, 2].min()),
    }
    for name, truth in expected.items():
        assert pair(got[name]) == pytest.approx(tuple(truth), rel=1e-6), name
    assert got["durbin_watson"]["statistic"] == pytest.approx(stattools.durbin_watson(residuals))
    assert pair(got["shapiro_wilk"]) == pytest.approx(tuple(stats.shapiro(residuals)), rel=1e-5)


@pytest.mark.parametrize("n", [3, 4, 5, 6, 11, 12, 300, 5000])
def test_shapiro_wilk_at_every_branch_of_its_approximation(run, n):
    y = np.random.default_rng(n).gamma(3 + n / 10, size=n)
    statistic, p_value = pair(run({"y": y}, "y ~ 1")["shapiro_wilk"])
    assert statistic == pytest.approx(stats.shapiro(y).statistic, rel=1e-8)
    assert p_value == pytest.approx(stats.shapiro(y).pvalue, rel=1e-4)


def differences_in_residual_space(design):
    steps = np.diff(linalg.null_space(design.T), axis=0)
    return np.linalg.eigvalsh(steps.T @ steps)


@pytest.mark.parametrize("n", [5, 6, 20, 100])
@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ 0 + x"])
def test_durbin_watson_is_exact_by_imhofs_integral(run, n, formula):
    table = staff(n, n)
    statistic, p_value = pair(run(table, formula)["durbin_watson"])
    weights = differences_in_residual_space(smf.ols(formula, table).exog) - statistic

    def integrand(u):
        return np.sin(np.arctan(weights * u).sum() / 2) / (u * np.prod((1 + (weights * u) ** 2) ** 0.25))

    area = integrate.quad(integrand, 0, np.inf, epsabs=1e-11, limit=500)[0]
    assert p_value == pytest.approx(1 - 2 * abs(area) / np.pi, rel=1e-7)


def test_durbin_watson_keeps_its_digits_in_the_far_tail():
    # With two values among the weights, the chance is that of an F ratio.
    for few, many, ratio in ((1, 90, 500), (3, 40, 1e3), (1, 1, 1e9), (60, 30, 40)):
        weights = np.array([-1 / few] * few + [ratio / many] * many)
        assert chance_negative(weights) == pytest.approx(stats.f.sf(ratio, few, many), rel=1e-8, abs=0)


def test_durbin_watson_past_100_rows_uses_the_exact_moments_across_blocks(run, monkeypatch):
    monkeypatch.setattr("betahat.engine.linalg.rows.Rows.block_rows", 50)
    table = staff(n=151)
    got, fit = run(table, "y ~ x + g"), smf.ols("y ~ x + g", table).fit()
    values = differences_in_residual_space(fit.model.exog)
    distance = abs(stattools.durbin_watson(fit.resid) - values.mean()) / np.sqrt(2 * values.var() / (len(values) + 2))
    assert got["durbin_watson"]["p_value"] == pytest.approx(2 * stats.norm.sf(distance), rel=1e-9)
    lagged = sm.OLS(fit.resid, np.column_stack([fit.model.exog, np.append(0, fit.resid[:-1])])).fit()
    assert got["breusch_godfrey"]["statistic"] == pytest.approx(151 * lagged.rsquared, rel=1e-8)


def test_serial_tests_follow_time(run):
    table = staff()
    assert_same(run(table, "y ~ x", time="t"), run(table.sort_values("t"), "y ~ x"))


@pytest.mark.parametrize("weighted", [False, True])
def test_lack_of_fit_compares_with_a_mean_for_each_cell(run, weighted):
    table = staff()
    table["x"] = (table.x - 10).round()
    assert np.signbit(table.x[table.x == 0]).any()
    got = run(table, "y ~ x + h", **({"weights": "w"} if weighted else {}))["lack_of_fit"]
    table["cell"] = table.h + (table.x + 0).astype(str)
    small, cells = (smf.wls(f, table, weights=table.w if weighted else 1.0).fit() for f in ("y ~ x + h", "y ~ cell"))
    assert (*pair(got), got["df"]) == pytest.approx(cells.compare_f_test(small))
    assert got["df_residual"] == cells.df_resid


@pytest.mark.parametrize(
    ("fields", "options"),
    [
        ({"covariance": "HC3"}, {"cov_type": "HC3"}),
        ({"covariance": "HAC", "lags": 2}, {"cov_type": "HAC", "cov_kwds": {"maxlags": 2, "use_correction": True}}),
        ({"covariance": "CR1", "cluster": "site"}, {"cov_type": "cluster", "cov_kwds": {"groups": staff().site}}),
    ],
)
def test_reset_is_a_wald_test_under_a_sandwich(run, fields, options):
    expected = with_powers(smf.ols("y ~ x + z", staff()).fit(), use_t=True, **options)
    assert pair(run(staff(), "y ~ x + z", **fields)["reset"]) == pytest.approx(expected, rel=1e-5)


def test_frequency_weights_equal_repeated_rows(run):
    table = staff()
    table["x"] = table.x.round()
    counted = run(table, "y ~ x + g", weights="count", weight_kind="frequency")
    assert_same(counted, run(table.loc[table.index.repeat(table["count"])], "y ~ x + g"), skip=SERIAL)
    assert all("no order" in counted[name]["reason"] for name in SERIAL)


@pytest.mark.parametrize("fields", [{}, {"weights": "w", "covariance": "HC3"}, {"errors": "ar1"}], ids=str)
@pytest.mark.parametrize(
    "changes",
    [{"y": (1e150, 0)}, {"y": (1e-100, 0), "x": (1e150, 0)}, {"x": (1, 1.7e12), "y": (1, 1.7e12)}, {"w": (1e-80, 0)}],
    ids=str,
)
def test_units_and_origins_change_no_statistic(run, changes, fields):
    table = staff()
    # On a grid, so that a far origin rounds nothing.
    table["x"], table["y"] = table.x.round(), (table.y * 64).round() / 64
    moved = table.assign(**{name: table[name] * unit + origin for name, (unit, origin) in changes.items()})
    assert_same(run(table, "y ~ x * h", **fields), run(moved, "y ~ x * h", **fields), rel=1e-7)


def test_an_ill_conditioned_polynomial_gives_the_tests_of_the_orthogonal_one(run):
    rng = np.random.default_rng(0)
    x = rng.uniform(-9, -3, 82)
    table = {"x": x, "y": np.tanh(x + 6) + rng.normal(0, 0.01, 82)}
    assert_same(run(table, "y ~ poly(x, 10, raw = TRUE)"), run(table, "y ~ poly(x, 10)"), rel=1e-7)


def test_an_offset_is_taken_from_the_response(run):
    assert_same(run(staff(), "y ~ x + offset(z)"), run(staff(), "I(y - z) ~ x"))


def test_powers_that_the_model_spans_cost_no_df(run):
    table = staff()
    assert run(table, "y ~ h")["white"]["df"] == 1
    assert run(table, "y ~ count")["reset"]["df"] == 1
    assert pair(run(table, "y ~ count")["reset"]) == pytest.approx(pair(run(table, "y ~ count")["lack_of_fit"]))


@pytest.mark.parametrize(
    ("table", "formula", "name", "reason"),
    [
        (staff(), "y ~ 1", "breusch_pagan", "no predictor"),
        (staff(), "y ~ 1", "white", "all equal"),
        ({"x": [-0.2, -0.1, 0, 0.1, 0.2], "y": [0.7, 0.1, 0.3, 0.1, 0.7]}, "y ~ x", "reset", "all equal"),
        (staff(), "y ~ g * h", "reset", "its own mean"),
        (staff(), "y ~ g", "lack_of_fit", "its own mean"),
        (staff(), "y ~ x", "lack_of_fit", "No two rows"),
        ({"x": [1, 1, 2, 3, 4], "y": [0.3, 0.3, 5, 1, 2]}, "y ~ x", "lack_of_fit", "same response"),
        ({"x": [1, 1, 2, 2, 3, 3], "y": [0.1, 0.3, 0.2, 0.4, 0.3, 0.5]}, "y ~ x", "breusch_pagan", "one size"),
        ({"x": [1, 2, 3, 4], "y": [1, 3, 2, 6]}, "y ~ x", "reset", "too few"),
        ({"x": np.arange(9) / 7, "y": (np.arange(9) / 7) ** 2}, "y ~ x", "reset", "infinite"),
        ({"x": [-2, -1, 1, 2], "y": [-1, 0, 2, 3]}, "y ~ 0 + x", "jarque_bera", "all equal"),
        ({"x": [1, 2], "y": [1, 3]}, "y ~ x", "outlier", "as many coefficients"),
        (staff(n=5001), "y ~ x", "shapiro_wilk", "5,000"),
    ],
)
def test_a_test_that_does_not_apply_says_why(run, table, formula, name, reason):
    test = run(table, formula)[name]
    assert test["statistic"] is None
    assert reason in test["reason"]
