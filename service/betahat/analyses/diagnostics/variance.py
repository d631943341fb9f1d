"""The finding on unequal variance."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from betahat.analyses.diagnostics import remedies
from betahat.analyses.diagnostics.assumptions import LEVEL, Assumptions
from betahat.analyses.diagnostics.findings import Finding
from betahat.engine.checks.influence import Influence, mean, total
from betahat.engine.linalg.dense import Array, Indices
from betahat.errors import quote
from betahat.formula.design import Term
from betahat.formula.syntax import show
from betahat.model.covariance import classical
from betahat.model.estimators.least_squares import LeastSquares
from betahat.render.digits import show_p_value

_LEAST_SPREAD_RATIO = 1.3
_FEWEST_BAND_ROWS = 12
_MOST_VARIANCE_TERMS = 3
_CLEAR_T = 2.5
_MOST_RANKED = 2_000
# Neighbouring differences share a row, so the true level is about twice this.
_FAN_LEVEL = 0.025


@dataclass(frozen=True)
class UnequalSpread:
    """How the size of the residuals varies, and with what."""

    variances: Array
    """What the more significant test fits to the squared residuals."""
    ratio: float
    """The mean absolute residual of the noisier rows, over that of the others."""
    driver: str
    terms: list[Term]
    """The terms of the model that a variance model should hold."""
    p_value: float


def unequal_spread(checks: Assumptions) -> UnequalSpread | None:
    """Describe the change in variance, or return None if it is not both significant and large."""
    fit = checks.fit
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
    driver, terms = "the fitted value", _driving_terms(checks)
    if test is checks.breusch_pagan:
        driver = f"the predictors, most of all {quote(terms[0].name)}"
    return UnequalSpread(variances, float(ratio), driver, terms, test.outcome.p_value)


def _driving_terms(checks: Assumptions) -> list[Term]:
    """The term that the squared residuals follow most, then any other that they clearly follow."""
    design, regression = checks.model.design, checks.breusch_pagan.regression
    if regression is None:
        return []
    slopes = regression.solution.coefficients(range(1, len(design.names)))
    errors = classical(regression.solution, checks.fit.n).std_errors(slopes.coordinates)
    t = np.nan_to_num(np.abs(slopes.values) / errors)
    strengths = [t[term.columns.start - 1 : term.columns.stop - 1].max() for term in design.terms]
    order = np.argsort(np.negative(strengths), kind="stable")[:_MOST_VARIANCE_TERMS]
    return [design.terms[index] for index in order if index == order[0] or strengths[index] > _CLEAR_T]


def variance_finding(model: LeastSquares, unequal: UnequalSpread | None) -> Finding | None:
    """Report unequal variance, unless the request's covariance allows for it."""
    if unequal is None or model.spec.covariance != "classical":
        return None
    is_weighted = model.spec.weight_kind == "precision" and bool(model.spec.weights or model.spec.variance)
    times = f"{unequal.ratio:,.1f}" if unequal.ratio < 1000 else "over 1,000"
    message = (
        f"The spread of the {'weighted ' * is_weighted}residuals "
        f"changes with {unequal.driver}: they average {times} times as large in the noisier rows as in the others "
        f"({show_p_value(unequal.p_value)}). The estimates are unbiased, but their standard errors and p-values "
        "are off. "
        "HC3 standard errors allow for that."
    )
    terms = [":".join(show(model.design.variables[index].node) for index in term.variables) for term in unequal.terms]
    if modelled := remedies.with_variance(model, terms):
        message += (
            f" Or model the spread with `variance` {quote(modelled.fields['variance'])}, which also sharpens the "
            "estimates and gives each prediction its own interval."
        )
    return Finding(
        "constant_variance", message, remedies.refit(model, covariance="HC3"), [modelled] if modelled else []
    )


def widens_without(checks: Assumptions, outliers: Indices) -> bool:
    """Say whether outliers may be just the wide end of a fan: all are noisier rows, and the rest fan out too.

    A few rows are too few for the bands of `local_spread`, so this goes by the ranks of the other residuals.
    """
    fit, regression = checks.fit, checks.breusch_pagan.regression
    if regression is None:
        return False
    variances = regression.fitted()
    if variances[outliers].min() <= np.median(variances):
        return False
    rest = np.delete(np.arange(fit.rows.n), outliers)[:: fit.rows.n // _MOST_RANKED + 1]
    # Residuals at the narrow end of a fan are mostly the line's own error, so each is taken from its neighbour.
    rest = rest[np.argsort(variances[rest], kind="stable")]
    ranks = np.abs(np.diff(fit.scaled[rest])).argsort().argsort()
    if len(ranks) < _FEWEST_BAND_ROWS:
        return False
    correlation = np.corrcoef(ranks, np.arange(len(ranks)))[0, 1]
    return bool(special.ndtr(-correlation * np.sqrt(len(ranks) - 1)) < _FAN_LEVEL)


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
