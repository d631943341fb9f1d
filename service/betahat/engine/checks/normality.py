"""Tests of normality. They are written out here because importing scipy.stats takes longer than a hundred fits."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from betahat.engine.checks.influence import mean
from betahat.engine.checks.outcome import Outcome, chi_squared
from betahat.engine.linalg.dense import Array

_MOST_SHAPIRO_ROWS = 5000
_NO_SPREAD = Outcome(reason="The residuals are all equal.")

# The polynomials of Royston's algorithm AS R94, lowest power first.
_END_CORRECTIONS = (
    (0, 0.221157, -0.147981, -2.071190, 4.434685, -2.706056),
    (0, 0.042981, -0.293762, -1.752461, 5.682633, -3.582633),
)
_SMALL_BOUND = (-2.273, 0.459)
_SMALL_MEAN = (0.544, -0.39978, 0.025054, -6.714e-4)
_SMALL_LOG_SPREAD = (1.3822, -0.77857, 0.062767, -0.0020322)
_LARGE_MEAN = (-1.5861, -0.31082, -0.083751, 0.0038915)
_LARGE_LOG_SPREAD = (-0.4803, -0.082676, 0.0030302)


@dataclass(frozen=True)
class Shape:
    skewness: float
    excess_kurtosis: float
    shapiro_wilk: Outcome
    jarque_bera: Outcome


def shape_of(values: Array, copies: Array | None) -> Shape:
    """Of at least three values of moderate size, each counted `copies` times."""
    n = len(values) if copies is None else int(copies.sum())
    centred = values - mean(values, copies)
    squares = centred**2
    variance = mean(squares, copies)
    if not variance > 1e-16 * mean(values**2, copies):
        return Shape(math.nan, math.nan, _NO_SPREAD, _NO_SPREAD)
    skewness = mean(squares * centred, copies) / variance**1.5
    kurtosis = mean(squares**2, copies) / variance**2 - 3
    if n > _MOST_SHAPIRO_ROWS:
        shapiro = Outcome(reason=f"Its p-value holds only up to {_MOST_SHAPIRO_ROWS:,} rows. See jarque_bera.")
    else:
        shapiro = _shapiro_wilk(np.sort(centred if copies is None else np.repeat(centred, copies.astype(np.intp))))
    return Shape(skewness, kurtosis, shapiro, chi_squared(n / 6 * (skewness**2 + kurtosis**2 / 4), 2))


def _shapiro_wilk(ordered: Array) -> Outcome:
    n = len(ordered)
    weights = _shapiro_weights(n)
    # 1 - W as a residual sum of squares, since W is very near 1 in a large sample.
    misfit = ordered - (weights @ ordered) * weights
    gap = float(misfit @ misfit / (ordered @ ordered))
    if n == 3:
        return Outcome(1 - gap, max(1 - 6 / math.pi * math.asin(math.sqrt(gap)), 0))
    score = np.log(gap)
    if n < 12:
        score = -np.log(_polynomial(_SMALL_BOUND, n) - score)
        centre, log_spread = _polynomial(_SMALL_MEAN, n), _polynomial(_SMALL_LOG_SPREAD, n)
    else:
        centre, log_spread = _polynomial(_LARGE_MEAN, math.log(n)), _polynomial(_LARGE_LOG_SPREAD, math.log(n))
    return Outcome(1 - gap, float(special.ndtr((centre - score) / math.exp(log_spread))))


def _shapiro_weights(n: int) -> Array:
    """Normal scores of unit length, with the outermost one or two pairs corrected."""
    scores: Array = special.ndtri((np.arange(n) + 0.625) / (n + 0.25))
    scores /= np.linalg.norm(scores)
    if n > 3:
        count = 1 if n < 6 else 2
        ends = scores[::-1][:count] + [_polynomial(each, n**-0.5) for each in _END_CORRECTIONS[:count]]
        scores *= math.sqrt(1 - 2 * ends @ ends) / np.linalg.norm(scores[count:-count])
        scores[:count], scores[-count:] = -ends, ends[::-1]
    return scores


def _polynomial(coefficients: tuple[float, ...], x: float) -> float:
    return sum(coefficient * x**power for power, coefficient in enumerate(coefficients))
