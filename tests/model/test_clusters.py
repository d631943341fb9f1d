"""The cluster jackknife, two-way clusters, and estimates that rest on few clusters."""

from decimal import Decimal, localcontext

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import betahat
from betahat.errors import InvalidRequest
from tests.made_up import staff

TABLE = staff(n=200).assign(year=np.arange(200) % 25)
FORMULA = "y ~ g + x + z"


def errors(fit):
    return {each.name: each.std_error for each in fit.coefficients}


def notices(result):
    return {notice.code: notice.message for notice in result.notices}


def trial(treated):
    rng = np.random.default_rng(0)
    unit, t = np.divmod(np.arange(360), 6)
    on = (unit < treated) * (t > 2) * 1.0
    return pd.DataFrame({"unit": unit, "t": t, "on": on, "x": rng.normal(size=360), "y": rng.normal(size=360)})


@pytest.mark.parametrize("weights", [None, "w"])
def test_cr3_is_the_jackknife_of_real_refits(weights):
    def estimates(rows):
        return smf.wls(FORMULA, rows, weights=rows.w if weights else 1.0).fit().params.to_numpy()

    changes = np.array([estimates(TABLE[TABLE.site != site]) - estimates(TABLE) for site in range(12)])
    fit = betahat.fit(TABLE, FORMULA, covariance="CR3", cluster="site", weights=weights)
    assert list(errors(fit).values()) == pytest.approx(np.sqrt(11 / 12 * (changes**2).sum(axis=0)), rel=1e-9)
    assert {each.df for each in fit.coefficients} == {11}


def test_two_way_clusters_add_two_meats_and_take_away_that_of_their_cells():
    ols = smf.ols("y ~ x", TABLE).fit()
    influence = pd.DataFrame(ols.model.exog * ols.resid.to_numpy()[:, None] @ ols.normalized_cov_params.to_numpy())
    a, b, both = ((influence.groupby(by).sum() ** 2).sum() for by in (TABLE.site, TABLE.year, [TABLE.site, TABLE.year]))
    fit = betahat.fit(TABLE, "y ~ x", covariance="CR1", cluster=["site", "year"])
    assert list(errors(fit).values()) == pytest.approx(np.sqrt((a + b - both) * 12 / 11 * 199 / 198), rel=1e-10)
    assert (fit.coefficients[0].df, "negative_eigenvalues" in notices(fit)) == (11, False)
    with pytest.raises(InvalidRequest, match="CR1"):
        betahat.fit(TABLE, "y ~ x", covariance="CR3", cluster=["site", "year"])


@pytest.mark.parametrize("formula", ["y ~ x + z + w + t", "y ~ 0 + x + I(x * w) + z + w + t"])
@pytest.mark.parametrize("unit", [1, 1e9, 1e-2, 1e-9])
def test_negative_eigenvalues_of_the_coefficients_covariance_become_zero(unit, formula):
    by = [TABLE.g, TABLE.h]
    ols = smf.ols(formula, TABLE).fit()
    influence = pd.DataFrame(ols.model.exog * ols.resid.to_numpy()[:, None] @ ols.normalized_cov_params.to_numpy())
    a, b, both = ((sums := influence.groupby(each).sum().to_numpy()).T @ sums for each in (*by, by))
    units, count = np.array([1, 1, unit, 1, 1]), min(each.nunique() for each in by)
    with localcontext(prec=80):
        # The Newton–Schulz iteration gives the matrix with the same eigenvectors and the signs of its eigenvalues.
        matrix = np.vectorize(Decimal)((a + b - both) / np.outer(units, units))
        signs = matrix / np.abs(matrix).sum()
        for _ in range(200):
            signs = (3 * signs - signs @ signs @ signs) / 2
        clipped = (matrix + signs @ matrix) / 2
    expected = np.sqrt([float(clipped[at, at]) * count / (count - 1) * 199 / 195 for at in range(5)])
    expected[clipped.diagonal() < -matrix.diagonal()] = np.nan
    fit = betahat.fit(TABLE.assign(z=TABLE.z * unit), formula, covariance="CR1", cluster=["g", "h"])
    assert "negative_eigenvalues" in notices(fit)
    assert list(errors(fit).values()) == pytest.approx(expected, rel=1e-6, abs=0, nan_ok=True)


def test_the_constant_of_absorbed_effects_takes_no_part_in_the_clipping():
    table = trial(30)
    x, y = (smf.ols(f"{name} ~ C(unit) + C(t)", table).fit().resid for name in "xy")
    influence = x * (y - x * (x @ y) / (x @ x)) / (x @ x)
    a, b, both = ((influence.groupby(by).sum() ** 2).sum() for by in (table.unit, table.t, table.index))
    fit = betahat.fit(table, "y ~ x | unit + t", covariance="CR1", cluster=["unit", "t"])
    assert errors(fit)["x"] == pytest.approx(np.sqrt((a + b - both) * 6 / 5 * 359 / 358), rel=1e-10)
    assert "negative_eigenvalues" not in notices(fit)


@pytest.mark.parametrize("formula", ["y ~ x + on + C(unit) + C(t)", "y ~ x + on | unit + t", "y ~ x + on"])
@pytest.mark.parametrize("kind", ["CR1", "CR2", "CR3"])
def test_an_effect_that_one_cluster_carries_has_no_inference(kind, formula):
    fit = betahat.fit(trial(1), formula, covariance=kind, cluster="unit")
    assert np.isnan(errors(fit)["on"])
    assert errors(fit)["x"] > 0
    assert "'on'" in notices(fit)["one_cluster"]
    assert np.isnan(
        betahat.hypothesis(trial(1), formula, covariance=kind, cluster="unit", constraints="on = x").p_value
    )


@pytest.mark.parametrize("formula", ["y ~ x + on + C(unit) + C(t)", "y ~ x + on | unit + t"])
@pytest.mark.parametrize(("treated", "is_named"), [(2, True), (5, True), (30, False)])
def test_an_effect_that_a_handful_of_clusters_carry_is_named(treated, is_named, formula):
    found = notices(betahat.fit(trial(treated), formula, covariance="CR1", cluster="unit"))
    message = found.get("few_effective_clusters", "")
    assert ("'on'" in message, "CR3" in message, "'x'" in message) == (is_named, is_named, False)


def test_singular_covariance_names_the_test_and_is_silent_on_the_clusters_own_dummies():
    dummies = notices(betahat.fit(trial(30), "y ~ x + on + C(unit)", covariance="CR1", cluster="unit"))
    assert "singular_covariance" not in dummies
    assert "'on'" not in dummies["one_cluster"]
    wide = notices(betahat.fit(TABLE, "y ~ x + C(year)", covariance="CR1", cluster="site"))["singular_covariance"]
    assert ("'C(year)'" in wide, "'x'" in wide) == (True, False)


def test_coefficients_in_a_dependency_are_not_estimable_in_any_order_of_levels():
    data = trial(30).assign(arm=lambda rows: np.where(rows.unit < 2, "a", "b")).query("unit < 4")
    fits = [betahat.fit(data, "y ~ x + arm + unit", levels={"unit": order}) for order in ([0, 1, 2, 3], [0, 1, 3, 2])]
    first, second = ({each.name: each for each in fit.coefficients} for fit in fits)
    for name, each in first.items():
        assert each.estimable == (each.estimate == pytest.approx(second[name].estimate))
    assert [name for name, each in first.items() if each.estimable] == ["(Intercept)", "x", "unit[1]"]
    group = betahat.fit_groups(data.assign(all=1), "y ~ x + arm + C(unit)", by="all").groups[0]
    assert [each.estimable for each in group.coefficients] == [each.estimable for each in first.values()]


def test_a_model_with_dummies_for_both_clusterings_can_be_exported():
    fields = {"covariance": "CR1", "cluster": ["unit", "t"], "export": True}
    model = betahat.fit(trial(30), "y ~ C(unit) + C(t)", **fields).to_dict()["model"]
    found = betahat.predict(model=model, new_data={"unit": [1], "t": [1]}).predictions
    assert (np.isnan(found.estimate[0]), np.isnan(found.std_error[0])) == (False, True)
