"""Weights, sandwich covariances and AR(1), against statsmodels and their textbook definitions."""

import numpy as np
import pyarrow as pa
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

from betahat.analyses.inference.coefficients import coefficient_table
from betahat.data.arrow import table_from_arrow
from betahat.model.fitting import fit_model
from betahat.model.spec import ModelSpec
from tests.made_up import columns, field, figures, notices, staff

TABLE = staff()
DATA = columns(TABLE)
FORMULA = "y ~ g + x + z"
DESIGN = smf.ols(FORMULA, TABLE).exog


def coefficients(answer, key):
    return field(answer["coefficients"], key)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    ("fields", "options"),
    [
        ({}, {}),
        *(({"covariance": kind}, {"cov_type": kind}) for kind in ("HC0", "HC1", "HC2", "HC3")),
        *(
            (
                {"covariance": "HAC", "lags": lags},
                {"cov_type": "HAC", "cov_kwds": {"maxlags": lags, "use_correction": True}},
            )
            for lags in (0, 3, 89)
        ),
        ({"covariance": "CR1", "cluster": "site"}, {"cov_type": "cluster", "cov_kwds": {"groups": TABLE.site}}),
    ],
)
def test_tests_and_predictions_agree_with_statsmodels(analyse, fields, options, weights):
    theirs = smf.wls(FORMULA, TABLE, weights=TABLE.w if weights else 1.0).fit(use_t=True, **options)
    request = {"data": DATA, "formula": FORMULA, "weights": weights, **fields}
    answer, joint = analyse("fit", **request), theirs.f_test(np.eye(5)[1:3])
    assert coefficients(answer, "std_error") == pytest.approx(theirs.bse.to_numpy(), rel=1e-9)
    assert coefficients(answer, "p_value") == pytest.approx(theirs.pvalues.to_numpy(), rel=1e-7, abs=0)
    assert (answer["fit"]["f"], answer["fit"]["log_likelihood"]) == pytest.approx((theirs.fvalue, theirs.llf))
    for test in (
        answer["terms"][0],
        analyse("extra-ss", **request, test=["g"]),
        analyse("hypothesis", **request, constraints=["g[b] = 0", "g[c] = 0"]),
        analyse("anova", **request, type=3)["terms"][0],
    ):
        assert (test["f"], test["p_value"]) == pytest.approx((joint.fvalue, joint.pvalue), rel=1e-7, abs=0)
    predicted = analyse("predict", **request, new_data=columns(TABLE[:3]))["predictions"]
    assert predicted["std_error"] == pytest.approx(theirs.get_prediction(TABLE[:3]).se_mean)


def test_a_smaller_full_model_supplies_its_own_sandwich(analyse):
    answer = analyse("extra-ss", data=DATA, formula=FORMULA, covariance="HC3", test=["z"], given=["x"])
    assert answer["f"] == pytest.approx(smf.ols("y ~ x + z", TABLE).fit(cov_type="HC3").tvalues["z"] ** 2)


@pytest.mark.parametrize(
    ("fields", "options"),
    [
        ({"covariance": "HC3"}, {"cov_type": "HC3"}),
        ({"covariance": "HAC", "lags": 7}, {"cov_type": "HAC", "cov_kwds": {"maxlags": 7, "use_correction": True}}),
        (
            {"covariance": "CR1", "cluster": "big"},
            {"cov_type": "cluster", "cov_kwds": {"groups": np.arange(40_000) ** 2 // 300_000_000}},
        ),
    ],
)
def test_sandwiches_across_many_blocks_of_rows(analyse, fields, options):
    table = staff(n=40_000).assign(big=np.arange(40_000) ** 2 // 300_000_000)[["y", "x", "big"]]
    theirs = sm.OLS(table.y, sm.add_constant(table.x)).fit(**options)
    answer = analyse("fit", data=columns(table), formula="y ~ x", **fields)
    assert coefficients(answer, "std_error") == pytest.approx(theirs.bse.to_numpy(), rel=1e-9)


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("cluster", ["site", "g", "t"])
def test_cr2_follows_its_definition_with_matrices_of_rows_by_rows(analyse, cluster, weights):
    weighted = DESIGN.T * (TABLE.w.to_numpy() if weights else 1)
    estimator = np.linalg.solve(weighted @ DESIGN, weighted)
    residual_maker = np.eye(len(TABLE)) - DESIGN @ estimator
    influence = []
    for members in TABLE.groupby(cluster).indices.values():
        values, vectors = np.linalg.eigh(residual_maker[members] @ residual_maker[members].T)
        adjustment = vectors * np.where(values > 1e-10, values, np.inf) ** -0.5 @ vectors.T
        influence.append(estimator[:, members] @ adjustment @ residual_maker[members])
    per_coefficient = np.stack(influence, axis=1)
    grams = per_coefficient @ per_coefficient.swapaxes(1, 2)
    answer = analyse("fit", data=DATA, formula=FORMULA, covariance="CR2", cluster=cluster, weights=weights)
    expected_errors = np.linalg.norm(per_coefficient @ TABLE.y.to_numpy(), axis=1)
    expected_dfs = np.trace(grams, axis1=1, axis2=2) ** 2 / (grams**2).sum(axis=(1, 2))
    if cluster == "g":
        expected_errors[:3] = expected_dfs[:3] = np.nan
    assert coefficients(answer, "std_error") == pytest.approx(expected_errors, rel=1e-7, nan_ok=True)
    assert coefficients(answer, "df") == pytest.approx(expected_dfs, nan_ok=True)


def test_automatic_hac_follows_newey_and_west(analyse):
    table = TABLE.assign(y=TABLE.y + 2 * np.sin(np.arange(90) / 3), x=TABLE.x + np.sin(np.arange(90) / 4))
    fit = smf.ols("y ~ x + z", table).fit()
    scores = fit.model.exog * fit.resid.to_numpy()[:, None]
    carry = np.linalg.lstsq(scores[:-1], scores[1:])[0]
    white = scores[1:] - scores[:-1] @ carry
    series = white[:, 1:].sum(axis=1)
    products = np.array([series[lag:] @ series[: len(series) - lag] for lag in range(int(3 * 0.9 ** (2 / 9)) + 1)])
    ratio = 2 * np.arange(len(products)) @ products / (2 * products.sum() - products[0])
    lags = int(1.1447 * (ratio**2 * 90) ** (1 / 3))
    kernel = np.maximum(1 - np.abs(np.subtract.outer(np.arange(89), np.arange(89))) / (lags + 1), 0)
    recoloured = white @ np.linalg.inv(np.eye(3) - carry) @ fit.normalized_cov_params.to_numpy()
    answer = analyse("fit", data=columns(table), formula="y ~ x + z", covariance="HAC")
    assert (answer["conventions"]["lags"], answer["conventions"]["prewhitening"]) == (lags, "VAR(1)")
    assert coefficients(answer, "std_error") == pytest.approx(np.sqrt((recoloured.T @ kernel @ recoloured).diagonal()))


@pytest.mark.parametrize("weights", [None, "w"])
def test_ar1_is_gls_at_the_slope_of_its_own_residuals(analyse, weights):
    table = TABLE.assign(y=TABLE.y + 2 * np.sin(np.arange(90) / 3))
    answer = analyse("fit", data=columns(table), formula=FORMULA, errors="ar1", weights=weights)
    rho, spread = answer["fit"]["rho"], table.w.to_numpy() ** (-0.5 if weights else 0)
    correlation = rho ** np.abs(np.subtract.outer(np.arange(90), np.arange(90)))
    theirs = sm.GLS(table.y, DESIGN, sigma=correlation * np.outer(spread, spread) / (1 - rho**2)).fit()
    residuals = theirs.resid.to_numpy() / spread
    assert rho == pytest.approx(residuals[1:] @ residuals[:-1] / (residuals[:-1] @ residuals[:-1]), abs=1e-7)
    assert coefficients(answer, "estimate") == pytest.approx(theirs.params.to_numpy())
    assert coefficients(answer, "std_error") == pytest.approx(theirs.bse.to_numpy())
    assert answer["fit"]["log_likelihood"] == pytest.approx(theirs.llf)


def test_explosive_errors_do_not_converge(error_of):
    data = {"y": (1.5 ** np.arange(30)).tolist()}
    assert error_of("fit", data=data, formula="y ~ 1", errors="ar1")["code"] == "not_converged"


@pytest.mark.parametrize("fields", [{"errors": "ar1"}, {"covariance": "HAC", "lags": 2}, {"covariance": "HAC"}])
def test_time_orders_the_rows(analyse, error_of, fields):
    by_time = analyse("fit", data=DATA, formula=FORMULA, time="t", **fields)
    assert figures(by_time) == pytest.approx(
        figures(analyse("fit", data=columns(TABLE.sort_values("t")), formula=FORMULA, **fields))
    )
    assert "time_gaps" not in notices(by_time)
    assert "time_gaps" in notices(analyse("fit", data=DATA, formula=FORMULA, time="t", where="t != 40", **fields))
    assert error_of("fit", data=DATA, formula=FORMULA, time="site", **fields)["code"] == "invalid_value"


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"covariance": "HC1"},
        {"covariance": "HC3"},
        *({"covariance": kind, "cluster": "site"} for kind in ("CR1", "CR2")),
    ],
)
@pytest.mark.parametrize(
    ("path", "own"), [("fit", {}), ("standardized", {}), ("predict", {"new_data": columns(TABLE[:2])})]
)
def test_frequency_weights_equal_repeated_rows(analyse, path, own, fields):
    request = {"formula": "log(y) ~ poly(x, 2) + scale(z) * h", **own, **fields}
    counted = analyse(path, data=DATA, weights="count", weight_kind="frequency", **request)
    repeated = analyse(path, data=columns(TABLE.loc[TABLE.index.repeat(TABLE["count"])]), **request)
    assert figures(counted) == pytest.approx(figures(repeated), rel=1e-8)


def test_weight_zero_deletes_a_row_whatever_it_holds(analyse):
    table = TABLE.assign(w=TABLE.w * (TABLE.g != "a"), x=TABLE.x.where(TABLE.g != "a", -1))
    request = {"formula": "y ~ log(x) + g", "weights": "w", "covariance": "HC1"}
    answer = analyse("fit", data=columns(table), **request)
    assert figures(answer) == pytest.approx(figures(analyse("fit", data=columns(table[table.w > 0]), **request)))
    assert answer["rows"]["zero_weight"] == (TABLE.g == "a").sum()


def test_estimates_that_rest_on_a_row_of_leverage_one_have_no_standard_error(analyse):
    data = DATA | {"g": ["solo", *DATA["g"][1:]]}
    answer = analyse("fit", data=data, formula=FORMULA, covariance="HC3")
    others = smf.ols(FORMULA, TABLE[1:]).fit(cov_type="HC3").bse.to_numpy()
    assert coefficients(answer, "std_error") == pytest.approx(np.insert(others, 3, np.nan), nan_ok=True)
    assert (answer["terms"][0]["f"], "leverage_one" in notices(answer)) == (None, True)


def test_a_joint_test_with_too_few_clusters_is_null(analyse):
    answer = analyse("fit", data=DATA, formula="y ~ x + z + w", covariance="CR1", cluster="g")
    assert answer["fit"]["f"] is None
    assert {"few_clusters", "singular_covariance"} <= set(notices(answer))


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"cluster": "site"}, "cluster"),
        ({"covariance": "CR2"}, "cluster"),
        ({"lags": 2}, "lags"),
        ({"covariance": "HAC", "lags": 90}, "lags"),
        ({"weight_kind": "frequency"}, "weights"),
        ({"weights": "w", "weight_kind": "frequency"}, "whole number"),
        ({"weights": "count", "weight_kind": "frequency", "errors": "ar1"}, "frequency"),
        ({"covariance": "CR1", "cluster": "site", "errors": "ar1"}, "ar1"),
        ({"weights": "g"}, "'g'"),
        ({"time": "g"}, "time"),
    ],
)
def test_unsound_combinations_are_refused_by_name(error_of, fields, named):
    assert named in error_of("fit", data=DATA, formula=FORMULA, **fields)["detail"]


def _unequal_variance(rng):
    x = rng.normal(size=100)
    return {"x": x, "y": x + x * rng.normal(size=100)}


def _twenty_clusters(rng):
    site = np.repeat(np.arange(20), 3 + np.arange(20) % 8)
    x = rng.normal(size=20)[site] + rng.normal(size=len(site))
    return {"x": x, "site": site, "y": x + rng.normal(size=20)[site] + rng.normal(size=len(site))}


def _autocorrelated(rng):
    x, errors = rng.normal(size=(2, 200)) @ np.triu(0.5 ** np.abs(np.subtract.outer(np.arange(200), np.arange(200))))
    return {"x": x[50:], "y": (x + errors)[50:]}


@pytest.mark.parametrize(
    ("draw", "fields"),
    [
        (_unequal_variance, {"covariance": "HC3"}),
        (_twenty_clusters, {"covariance": "CR2", "cluster": "site"}),
        (_autocorrelated, {"errors": "ar1"}),
    ],
)
def test_intervals_cover_about_95_percent_where_classical_ones_do_not(draw, fields):
    rng, covered = np.random.default_rng(2), np.zeros(2)
    for _ in range(600):
        table = table_from_arrow(pa.table(draw(rng)))
        for index, each in enumerate((fields, {})):
            with np.errstate(all="ignore"):
                slope = coefficient_table(fit_model(table, ModelSpec(formula="y ~ x", **each)), 0.95)[1]
            covered[index] += (slope.ci_low < 1 < slope.ci_high) / 600
    assert 0.925 < covered[0] < 0.975
    assert covered[1] < 0.9
