"""Estimated variances against their definition, and sampling weights against weighted least squares."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import optimize

import betahat
from betahat.errors import BetahatError
from tests.made_up import figures, staff

TABLE = staff(n=150)
SIGMAS = np.array([0.08, 0.11, 0.21])


def audit(rng, n):
    rank, x = rng.integers(0, 3, n), rng.uniform(1, 3, n)
    return pd.DataFrame({"rank": np.array([*"abc"])[rank], "x": x, "y": x + SIGMAS[rank] * x * rng.normal(size=n)})


def test_the_variance_of_each_level_with_its_own_mean_is_its_sample_variance():
    fit, spread = betahat.fit(TABLE, "y ~ g", variance="g"), TABLE.groupby("g").y.std().to_numpy()
    assert [each.sigma_ratio for each in fit.variance] == pytest.approx(spread[1:] / spread[0], rel=1e-6)
    assert fit.coefficients[0].std_error == pytest.approx(TABLE.y[TABLE.g == "a"].sem(), rel=1e-6)


@pytest.mark.parametrize("weights", [None, "w"])
def test_estimates_maximize_the_restricted_likelihood(weights):
    terms = np.column_stack([TABLE.h == "q", np.log(TABLE.x)])

    def weighted(slopes):
        return smf.wls("y ~ x + z", TABLE, weights=np.exp(-terms @ slopes) * (TABLE.w if weights else 1)).fit()

    def deviance(slopes):
        fit = weighted(slopes)
        return 147 * np.log(fit.ssr) + (terms @ slopes).sum() - np.linalg.slogdet(fit.normalized_cov_params)[1]

    best = optimize.minimize(deviance, [0, 0], jac="3-point").x
    fit = betahat.fit(TABLE, "y ~ x + z", variance="h + log(x)", weights=weights)
    assert [each.estimate for each in fit.variance] == pytest.approx(best, abs=1e-4)
    assert [each.std_error for each in fit.coefficients] == pytest.approx(weighted(best).bse.to_numpy(), rel=1e-4)
    assert fit.fit.aic == pytest.approx(weighted(best).aic + 2 * 3, rel=1e-6)


def test_prediction_intervals_cover_95_percent_in_every_level():
    rng, inside = np.random.default_rng(0), []
    for _ in range(100):
        new = audit(rng, 150)
        found = betahat.predict(audit(rng, 240), "y ~ x", variance="rank + log(x)", new_data=new).predictions
        inside.append(new.assign(inside=(found.pi_low < new.y) & (new.y < found.pi_high)))
    assert pd.concat(inside).groupby("rank").inside.mean().tolist() == pytest.approx([0.95] * 3, abs=0.012)


def test_an_exported_model_gives_each_row_its_own_sigma(analyse):
    data, fields = audit(np.random.default_rng(1), 200), {"formula": "log(y) ~ x", "variance": "C(rank) + scale(x)"}
    new = {"x": [2, 2, 2, 2], "rank": ["a", "c", "new", None]}
    direct = betahat.predict(data, **fields, new_data=new).to_dict()
    model = betahat.fit(data, **fields, export=True).to_dict()["model"]
    assert figures(analyse("predict", model=model, new_data=new)) == pytest.approx(figures(direct))
    high, mean = direct["predictions"]["pi_high"], direct["original_scale"]["mean"]
    assert (high[0] < high[1], mean[0] < mean[1], high[2:]) == (True, True, [None, None])
    assert "variance_missing" in [notice["code"] for notice in direct["notices"]]
    assert analyse("predict", model=model, new_data={"x": [2]})["predictions"]["pi_high"] == [None]


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"variance": "solo", "formula": "y ~ x + solo"}, "row 0"),
        ({"variance": "gg"}, "no column 'gg'"),
        ({"variance": "log(y)"}, "response"),
        ({"variance": "y ~ x"}, "only terms"),
        ({"variance": "."}, "must name terms"),
        ({"variance": "x +"}, "variance"),
        ({"variance": "g", "where": "g == 'a'"}, "same in every row"),
        ({"variance": "g", "formula": "y ~ x | site"}, "absorbed"),
        ({"variance": "g", "errors": "ar1"}, "ar1"),
        ({"variance": "g", "weights": "count", "weight_kind": "frequency"}, "frequency"),
    ],
)
def test_a_variance_that_cannot_be_estimated_says_why(fields, named):
    with pytest.raises(BetahatError, match=named):
        betahat.fit(TABLE.assign(solo=np.arange(150) == 0), **{"formula": "y ~ x", **fields})


def test_sampling_weights_give_hc1_errors_and_one_sigma_whatever_they_add_up_to():
    theirs = smf.wls("y ~ x", TABLE, weights=TABLE.w / TABLE.w.mean()).fit(cov_type="HC1")
    fields = {"weights": "w * 1000", "weight_kind": "sampling"}
    fit = betahat.fit(TABLE, "y ~ x", **fields)
    assert [each.std_error for each in fit.coefficients] == pytest.approx(theirs.bse.to_numpy())
    assert (fit.conventions["covariance"], fit.fit.mse) == ("HC1", pytest.approx(theirs.scale))
    assert betahat.fit(TABLE, "y ~ x", covariance="HC3", **fields).conventions["covariance"] == "HC3"
    assert np.isfinite(betahat.predict(TABLE, "y ~ x", new_data={"x": [9]}, **fields).predictions.pi_low).all()
