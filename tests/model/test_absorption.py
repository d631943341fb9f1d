"""Absorbed effects against the regression on dummies. All the data are made up."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import betahat
from betahat.errors import InvalidRequest, NeedsRows, NotEstimable, TooFewRows
from tests.made_up import assert_same_figures, both, panel


@st.composite
def designs(draw):
    """Ids that are unbalanced, and may be in islands, nested, strung in a chain or full of singletons."""
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    n = draw(st.integers(40, 240))
    first = np.sort((random.random(n) ** 2 * draw(st.integers(3, n // 2))).astype(int))
    sets = [first]
    for kind in draw(st.lists(st.sampled_from(["crossed", "islands", "nested", "chain", "sparse"]), max_size=3)):
        sets.append(
            {
                "crossed": random.integers(6, size=n),
                "islands": first // 5 * 3 + random.integers(3, size=n),
                "nested": sets[-1] // 3,
                "chain": np.roll(first, 2),
                "sparse": random.integers(n // 3, size=n),
            }[kind]
        )
    x, z, noise = random.normal(size=(3, n)) + sum(random.normal(size=each.max() + 1)[each] for each in sets)
    weights = np.exp(random.normal(size=n) * draw(st.sampled_from([0, 1, 2])))
    spelt = {
        f"s{at}": [each * 0.5, each * 10**9, [f"id {code}" for code in each], each][at] for at, each in enumerate(sets)
    }
    return pd.DataFrame({"y": x - z + noise, "x": x, "z": z, "w": weights} | spelt).sample(frac=1, random_state=0)


@settings(max_examples=120, derandomize=True, deadline=None)
@given(designs())
def test_any_design_gives_the_regression_on_dummies(data):
    sets = [name for name in data if name.startswith("s")]
    kept = data
    while (alone := np.any([~kept.duplicated(name, keep=False) for name in sets], axis=0)).any():
        kept = kept[~alone]
    assume(len(kept) > 10)
    dummies = pd.get_dummies(kept[sets].astype(str), dtype=float).to_numpy()
    left, sizes, _ = np.linalg.svd(dummies, full_matrices=False)
    basis = left[:, sizes > 1e-9]
    assume(len(kept) > basis.shape[1] + 6)
    truth = sm.WLS(kept.y.to_numpy(), np.column_stack([kept.x, kept.z, basis]), kept.w.to_numpy()).fit(method="qr")

    fit = betahat.fit(data, f"y ~ x + z | {' + '.join(sets)}", weights="w", covariance="HC0")
    assert (fit.rows.used, fit.rows.singletons) == (len(kept), len(data) - len(kept))
    assert [each.levels for each in fit.absorbed] == kept[sets].nunique().tolist()
    assert [each.estimate for each in fit.coefficients] == pytest.approx(truth.params[:2], rel=1e-10)
    assert (fit.fit.ss_error, fit.fit.r_squared) == pytest.approx((truth.ssr, truth.rsquared), rel=1e-10)
    assert fit.fit.df_residual == truth.df_resid if len(sets) <= 2 else fit.fit.df_residual <= truth.df_resid
    if fit.fit.df_residual:
        assert [each.std_error for each in fit.coefficients] == pytest.approx(truth.HC0_se[:2], rel=1e-9)


WEIGHTS = [{}, {"weights": "w"}, {"weights": "count", "weight_kind": "frequency"}]
COVARIANCES = [
    *({"covariance": kind} for kind in ("classical", "HC1", "HC2", "HC3")),
    *({"covariance": "CR2", "cluster": name} for name in ("unit", "region", "firm")),
]


@pytest.mark.parametrize("sets", [("unit",), ("year", "unit", "firm")])
@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("covariance", COVARIANCES)
def test_a_fit_is_that_of_the_dummies(sets, weights, covariance):
    fit, truth = both(betahat.fit, sets=sets, **weights, **covariance)
    assert [each.name for each in fit.coefficients] == ["x", "z", "g[b]", "g[c]"]
    assert_same_figures(fit.coefficients, truth.coefficients, "estimate", "std_error", "df", "p_value", "standardized")
    assert_same_figures(fit.terms, truth.terms, "df", "ss", "f", "p_value")
    figures = ("rank", "df_residual", "ss_regression", "ss_total", "sigma", "r_squared", "adj_r_squared", "aic", "bic")
    assert_same_figures([fit.fit], [truth.fit], *figures)


@pytest.mark.parametrize("cluster", ["unit", "region", "firm", "year"])
@pytest.mark.parametrize("weights", WEIGHTS[:2])
def test_the_jackknife_is_that_of_refits(cluster, weights):
    data, formula = panel(), "y ~ x + z | unit + year"

    def slopes(rows):
        return np.array([each.estimate for each in betahat.fit(rows, formula, **weights).coefficients])

    changes = np.array([slopes(data[data[cluster] != each]) for each in data[cluster].unique()]) - slopes(data)
    fit = betahat.fit(data, formula, covariance="CR3", cluster=cluster, **weights)
    expected = np.sqrt((changes**2).sum(axis=0) * (1 - 1 / len(changes)))
    assert [each.std_error for each in fit.coefficients] == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize(("cluster", "counted"), [("unit", 2 + 6), ("region", 2 + 6), ("firm", 2 + 30 + 5)])
def test_cr1_counts_no_set_that_is_nested_in_the_clusters(cluster, counted):
    data = panel()
    columns = pd.get_dummies(data[["x", "z", "unit", "year"]], columns=["unit", "year"], dtype=float).iloc[:, :-1]
    options = {"groups": data[cluster], "use_correction": False}
    plain = sm.OLS(data.y, columns).fit(cov_type="cluster", cov_kwds=options).bse[:2]
    n, clusters = len(data), data[cluster].nunique()
    fit = betahat.fit(data, "y ~ x + z | unit + year", covariance="CR1", cluster=cluster)
    expected = plain * np.sqrt(clusters / (clusters - 1) * (n - 1) / (n - counted))
    assert [each.std_error for each in fit.coefficients] == pytest.approx(expected.tolist(), rel=1e-9)


@pytest.mark.parametrize("covariance", ["classical", "HC3"])
def test_the_tests_of_terms_are_those_of_the_dummies(covariance):
    for ss_type in (1, 2, 3):
        anova, truth = both(betahat.anova, "x * g + z", type=ss_type, covariance=covariance)
        assert_same_figures(anova.terms, truth.terms, "df", "ss", "f", "p_value")
        assert_same_figures([anova.residual, anova.total], [truth.residual, truth.total], "df", "ss")
    extra = betahat.extra_ss(panel(), "y ~ x + z + g | unit", test="z", given="x", covariance=covariance)
    truth = betahat.extra_ss(panel(), "y ~ x + z + C(unit)", test="z", covariance=covariance)
    assert_same_figures([extra], [truth], "ss", "f", "p_value")
    assert_same_figures([extra.reduced, extra.full], [truth.reduced, truth.full], "df_residual", "ss_error")

    joint, truth = both(betahat.hypothesis, constraints=["x + z = 0", "g[b] = 1"], covariance=covariance)
    assert_same_figures([joint], [truth], "f", "df_residual", "p_value", "ss")
    assert_same_figures(joint.restricted, truth.restricted, "estimate")
    matrix = [[1, 1, 0, 0], [0, 0, 1, 0]]
    by_matrix = betahat.hypothesis(
        panel(), "y ~ x + z + g | unit + year", matrix=matrix, rhs=[0, 1], covariance=covariance
    )
    assert by_matrix.f == pytest.approx(joint.f)


def test_shares_and_standardized_coefficients_are_those_of_the_dummies():
    partial, truth = both(betahat.partial_r2, weights="w")
    assert_same_figures(partial.terms, truth.terms, "partial_r_squared", "semi_partial_r_squared")
    for method in ("correlation", "refit"):
        scaled, truth = both(betahat.standardized, "x * z", method=method, weights="w")
        assert_same_figures(scaled.coefficients, truth.coefficients, "standardized", "std_error", "mean", "std_dev")
        assert scaled.r_xx == pytest.approx(truth.r_xx[-3:, -3:])


def test_the_overall_test_and_collinearity_are_within_the_effects():
    data = panel()
    within = data[["y", "x", "z"]] - data.groupby("unit")[["y", "x", "z"]].transform("mean")
    fit = betahat.fit(data, "y ~ x + z | unit", vcov=True)
    assert fit.fit.within_r_squared == pytest.approx(sm.OLS(within.y, within[["x", "z"]]).fit().rsquared)
    assert fit.fit.f == pytest.approx(betahat.extra_ss(data, "y ~ x + z + C(unit)", test=["x", "z"]).f)
    assert (fit.fit.df_model, fit.vcov.names) == (2, ["x", "z"])
    found, r = betahat.collinearity(data, "y ~ x + z | unit"), within.x.corr(within.z)
    assert found.terms[0].vif == pytest.approx(1 / (1 - r**2))
    assert found.condition_indices == pytest.approx([1, np.sqrt((1 + abs(r)) / (1 - abs(r)))])


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_what_the_effects_explain_is_aliased(scale):
    data = panel()
    trait = np.random.default_rng(1).normal(size=30)[data.unit]
    data = data.assign(trait=(trait - trait.mean()) * scale, age=(data.year / 7 + trait) * scale)
    data = data.assign(shifted=(data.x + 1e5 * trait) * scale, same=scale / 3)
    fit = betahat.fit(data, "y ~ trait + x + age + shifted + same + z | unit + year", weights="w")
    assert [each.name for each in fit.coefficients if each.aliased] == ["trait", "age", "shifted", "same"]
    truth = betahat.fit(data, "y ~ x + z | unit + year", weights="w")
    assert_same_figures(
        [each for each in fit.coefficients if not each.aliased], truth.coefficients, "estimate", "std_error"
    )
    assert "trait = absorbed effects" in fit.notices[0].message
    assert "exact_fit" in {each.code for each in betahat.fit(data, "age ~ x | unit + year").notices}


def test_what_the_effects_nearly_explain_keeps_its_digits():
    data = panel()
    data = data.assign(faint=np.rint(data.x * 16) + 2.0**36 * (data.unit + data.year), time=data.year + data.x)
    fit = betahat.fit(data, "y ~ faint | unit + year")
    truth = betahat.fit(data.assign(faint=np.rint(data.x * 16)), "y ~ faint | unit + year")
    assert fit.coefficients[0].estimate == pytest.approx(truth.coefficients[0].estimate, rel=1e-10)
    fit, truth = both(betahat.fit, "time + I(time^2) + I(time^3)", data=data)
    assert_same_figures(fit.coefficients, truth.coefficients, "estimate", "std_error")


def test_rows_are_chosen_before_singletons_are_dropped():
    data = panel().astype({"unit": float})
    data.loc[data.index[(data.unit == 3)][1:], "x"] = np.nan
    data.loc[data.index[(data.unit == 4)][1:], "w"] = 0
    data.loc[data.unit == 5, "unit"] = np.nan
    fit = betahat.fit(data, "y ~ x | unit + region:I(year > 2012)", weights="w", where="unit != 6 | is.na(unit)")
    kept = data[data.unit.notna() & ~data.unit.isin([3, 4, 6])]
    truth = betahat.fit(
        kept.assign(cell=kept.region * 2 + (kept.year > 2012)), "y ~ C(unit) + C(cell) + x", weights="w"
    )
    assert (fit.rows.singletons, fit.rows.used, fit.fit.df_residual) == (2, len(kept), truth.fit.df_residual)
    assert_same_figures(fit.coefficients, truth.coefficients, "estimate", "std_error")


def test_a_row_that_stands_for_two_is_no_singleton():
    data = {"y": [1, 2, 4, 3, 9, 7], "x": [0, 1, 3, 1, 5, 2], "unit": [1, 1, 1, 2, 3, 1], "n": [1, 1, 1, 2, 1, 1]}
    assert betahat.fit(data, "y ~ x | unit", weights="n", weight_kind="frequency").rows.singletons == 1


def test_the_effects_alone_are_a_model_and_always_span_the_intercept():
    fit, truth = betahat.fit(panel(), "y ~ 1 | unit"), betahat.fit(panel(), "y ~ C(unit)")
    assert (fit.coefficients, fit.fit.r_squared) == ([], pytest.approx(truth.fit.r_squared))
    assert betahat.fit(panel(), "y ~ 0 + g | unit").coefficients == betahat.fit(panel(), "y ~ g | unit").coefficients


def test_what_has_no_answer_is_refused():
    data = panel()
    with pytest.raises(TooFewRows, match="alone in an absorbed level"):
        betahat.fit(data, "y ~ x | unit:year")
    with pytest.raises(NotEstimable, match="intercept"):
        betahat.hypothesis(data, "y ~ x | unit", constraints="(Intercept) = 0")
    for fields in ({"covariance": "HAC"}, {"errors": "ar1"}):
        with pytest.raises(InvalidRequest, match="one series"):
            betahat.fit(data, "y ~ x | unit", **fields)
    summary = {"n": 9, "columns": ["x", "unit", "y"], "means": [0, 0, 0], "covariance": np.eye(3).tolist()}
    with pytest.raises(NeedsRows, match="Absorbing"):
        betahat.fit(formula="y ~ x | unit", summary=summary)
