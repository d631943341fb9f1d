import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from pytest import approx  # noqa: PT013
from scipy import stats

import betahat
from betahat.errors import InvalidRequest, InvalidValue, NotEstimable


def standards(curve=lambda conc: 0.02 + 0.1 * conc, noise=lambda conc: 0.01, seed=0):
    conc = np.repeat([0.5, 1, 2, 4, 6, 8, 10], 3)
    return pd.DataFrame({"conc": conc, "signal": curve(conc) + np.random.default_rng(seed).normal(0, noise(conc), 21)})


def calibrated(table, observed, formula="signal ~ conc", **fields):
    return betahat.calibrate(table, formula, variable="conc", observed=observed, **fields).estimates


@pytest.mark.parametrize("replicates", [1, 4])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_line_gives_fiellers_interval(replicates, sign):
    table = standards(lambda conc: sign * 0.1 * conc)
    fit = smf.ols("signal ~ conc", table).fit()
    (a, b), t2 = fit.params, stats.t.isf(0.025, fit.df_resid) ** 2
    v = fit.cov_params().to_numpy() * t2
    for found in calibrated(table, [sign * 0.3, sign * 0.77, sign * 3], replicates=replicates):
        gap = a - found.observed
        ends = np.roots([b**2 - v[1, 1], 2 * (gap * b - v[0, 1]), gap**2 - v[0, 0] - t2 * fit.scale / replicates])
        assert [found.estimate, found.ci_low, found.ci_high] == approx([-gap / b, *sorted(ends)], rel=1e-10)
        assert found.status == ("ok" if abs(found.observed) < 1 else "extrapolation")


@pytest.mark.parametrize(
    ("formula", "fields"),
    [
        ("log(signal) ~ log(conc)", {}),
        ("signal ~ conc + I(conc^2) + batch", {"at": {"batch": "b"}}),
        ("signal ~ conc", {"weights": "1/conc^2"}),
    ],
)
def test_the_ends_are_where_the_prediction_band_meets_the_reading(formula, fields):
    table = standards(noise=lambda conc: 0.003 * conc).assign(batch=list("abc") * 7)
    (found,) = calibrated(table, 0.4, formula, **fields)
    rows = {"conc": [found.estimate, found.ci_low, found.ci_high], "batch": ["b"] * 3}
    band = betahat.predict(table, formula, new_data=rows, weights=fields.get("weights")).predictions
    reading = np.log(0.4) if "log" in formula else 0.4
    assert [band.estimate[0], band.pi_high[1], band.pi_low[2]] == approx([reading] * 3, rel=1e-10)


def test_intervals_cover_at_their_nominal_rate():
    rng, hits = np.random.default_rng(1), []
    for seed in range(150):
        truths = rng.uniform(1, 10, 20)
        readings = 0.02 + 0.1 * truths + rng.normal(0, 0.04 / np.sqrt(2), 20)
        found = calibrated(standards(noise=lambda conc: 0.04, seed=seed), readings, replicates=2)
        hits += [each.ci_low < truth < each.ci_high for each, truth in zip(found, truths, strict=True)]
    assert np.mean(hits) == approx(0.95, abs=0.015)


def test_a_status_says_what_is_wrong_with_a_reading():
    arch = standards(lambda conc: 1 - (conc - 4) ** 2 / 40)
    twice, never, once = calibrated(arch, [0.9, 1.5, 0.3], "signal ~ poly(conc, 2)")
    assert (twice.status, never.status, once.status) == ("not_unique", "no_solution", "ok")
    assert np.isnan([twice.estimate, twice.ci_low, never.estimate, never.ci_high]).all()
    assert once.estimate == approx(4 + np.sqrt(28), abs=0.1)
    (vague,) = calibrated(standards(lambda conc: 0.5 + 0 * conc), 0.5)
    assert (vague.status, np.isnan([vague.ci_low, vague.ci_high]).any()) == ("unbounded", True)


@pytest.mark.parametrize(
    ("formula", "fields", "error", "cause"),
    [
        ("flat ~ conc", {}, NotEstimable, "flat"),
        ("signal ~ conc + batch", {}, InvalidRequest, "batch"),
        ("signal ~ conc + batch", {"at": {"batch": "z"}}, InvalidValue, "unknown_level"),
        ("signal ~ conc + batch", {"at": {"batch": ["a", "b"]}}, InvalidRequest, "one value"),
        ("log(signal) ~ conc", {}, InvalidValue, "reading -1"),
        ("signal ~ conc", {"weights": "flat"}, NotEstimable, "weights"),
    ],
)
def test_refusals(formula, fields, error, cause):
    with pytest.raises(error, match=cause):
        calibrated(standards().assign(flat=2.0, batch=list("abc") * 7), -1, formula, **fields)
