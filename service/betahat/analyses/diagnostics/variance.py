"""The finding on unequal variance."""

from dataclasses import dataclass

import numpy as np

from betahat.analyses.diagnostics import remedies
from betahat.analyses.diagnostics.assumptions import LEVEL, Assumptions
from betahat.analyses.diagnostics.findings import Finding, p_text
from betahat.engine.checks.influence import Influence, mean, total
from betahat.engine.linalg.dense import Array, lengths
from betahat.errors import quote
from betahat.model.estimators.least_squares import LeastSquares

_LEAST_SPREAD_RATIO = 1.3
_FEWEST_BAND_ROWS = 12


@dataclass(frozen=True)
class UnequalSpread:
    """How the size of the residuals varies, and with what."""

    variances: Array
    """What the more significant test fits to the squared residuals."""
    ratio: float
    """The mean absolute residual of the noisier rows, over that of the others."""
    driver: str
    p_value: float


def unequal_spread(checks: Assumptions) -> UnequalSpread | None:
    """Describe the change in variance, or return None if it is not both significant and large."""
    fit, model = checks.fit, checks.model
    tests = [each for each in (checks.white, checks.breusch_pagan) if each.outcome.p_value < LEVEL]
    if not tests:
        return None
    test = max(tests, key=lambda each: each.outcome.statistic - (each.outcome.df or 0))
    assert test.regression is not None
    variances, sizes = test.regression.fitted(), np.abs(fit.scaled)
    wide = variances > mean(variances, fit.copies)
    share = mean(wide.astype(float), fit.copies)
    ratio = np.divide(total(sizes * wide, fit.copies) * (1 - share), total(sizes * ~wide, fit.copies) * share)
    if not ratio >= _LEAST_SPREAD_RATIO:
        return None
    driver = "the fitted value"
    if test is checks.breusch_pagan:
        slopes = test.regression.solution.coefficients(range(1, len(model.design.names)))
        strongest = np.nan_to_num(np.abs(slopes.values) / lengths(slopes.coordinates)).argmax()
        driver = f"the predictors, most of all {quote(model.design.term_names[1 + strongest])}"
    return UnequalSpread(variances, float(ratio), driver, test.outcome.p_value)


def variance_finding(model: LeastSquares, unequal: UnequalSpread | None) -> Finding | None:
    """Report unequal variance, unless the request's covariance allows for it."""
    if unequal is None or model.spec.covariance != "classical":
        return None
    is_weighted = model.spec.weights is not None and model.spec.weight_kind != "frequency"
    times = f"{unequal.ratio:,.1f}" if unequal.ratio < 1000 else "over 1,000"
    message = (
        f"The spread of the {'weighted ' * is_weighted}residuals "
        f"changes with {unequal.driver}: they average {times} times as large in the noisier rows as in the others "
        f"({p_text(unequal.p_value)}). The estimates are unbiased, but their standard errors and p-values are off. "
        "HC3 standard errors allow for that."
    )
    return Finding("constant_variance", message, remedies.refit(model, covariance="HC3"))


def local_spread(fit: Influence, variances: Array) -> Array:
    """Return the residuals' typical size in each row's band. Bands halve the rows at their mean variance."""
    copies = np.ones(fit.rows.n) if fit.copies is None else fit.copies
    bands = np.zeros(fit.rows.n, dtype=np.intp)

    def band_means(values: Array) -> Array:
        return np.asarray((np.bincount(bands, values * copies) / np.bincount(bands, copies))[bands])

    for _ in range(4):
        halves = 2 * bands + (variances > band_means(variances) + 1e-9)
        smaller = np.bincount(halves, copies, 2 * bands.max() + 2).reshape(-1, 2).min(axis=1)
        bands = np.where(smaller[bands] >= _FEWEST_BAND_ROWS, halves, 2 * bands)
    # For normal errors, the standard deviation is this multiple of the mean size.
    return np.asarray(np.maximum(band_means(np.abs(fit.scaled)) * np.sqrt(np.pi / 2), 1e-9))
