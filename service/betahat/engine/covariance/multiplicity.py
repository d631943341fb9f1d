"""P-values adjusted for the number of comparisons in their family."""

from functools import lru_cache

import numpy as np
from scipy import special

from betahat.engine.linalg.dense import Array
from betahat.limits import checkpoint

_RANGES = np.linspace(0, 50, 5001)
_AT_ONCE = 1024


def holm(p_values: Array) -> Array:
    """Adjust p-values by Holm's step-down method. Undefined ones stay so, and do not count in the family."""
    order = np.argsort(p_values)[: np.count_nonzero(~np.isnan(p_values))]
    adjusted = np.full(len(p_values), np.nan)
    adjusted[order] = np.minimum(np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1)), 1)
    return adjusted


def tukey(t: Array, df: Array, means: int) -> Array:
    """Give the Tukey–Kramer p-value of each t for a difference between two of so many means, to about five digits.

    It is the tail of the studentized range, which scipy integrates one value at a time, at several milliseconds each.
    """
    plain: Array = 2 * special.stdtr(df, -np.abs(t))
    if means <= 2:
        return plain
    adjusted, steps = np.empty(len(t)), np.arange(-45, 12, 0.125)
    for start in range(0, len(t), _AT_ONCE):
        checkpoint()
        some = slice(start, start + _AT_ONCE)
        q, nu = np.sqrt(2) * np.abs(t[some, None]), df[some, None]
        # The trapezoid rule in the logarithm of s/σ, centred where the integrand peaks.
        spacing = 1 / np.sqrt(2 * nu)
        logs = steps * spacing - np.log1p(q**2 / (2 * nu)) / 2
        tail = np.interp(q * np.exp(logs), _RANGES, _log_range_tail(means), right=-np.inf)
        total = np.exp(_log_density(steps * spacing, nu)).sum(axis=1)
        adjusted[some] = np.exp(_log_density(logs, nu) + tail).sum(axis=1) / total
    # R and scipy take this tail as 1 less the rest, and so give 0 below the rounding of 1.
    return np.where(adjusted < np.finfo(float).epsneg, 0, np.clip(adjusted, plain, 1))


def _log_density(logs: Array, df: Array) -> Array:
    """Of log(s/σ), but for a constant."""
    return np.asarray(df * (logs - np.expm1(2 * logs) / 2))


@lru_cache(maxsize=16)
def _log_range_tail(count: int) -> Array:
    """The log of the chance that the range of so many standard normal values exceeds each of `_RANGES`."""
    largest = _RANGES[:, None] / 2 + np.arange(-8, 8.1, 0.2)
    below = special.ndtr(largest)
    with np.errstate(divide="ignore"):
        some_far = -np.expm1((count - 1) * np.log1p(-special.ndtr(largest - _RANGES[:, None]) / below))
    density = count * np.exp(-(largest**2) / 2) / np.sqrt(2 * np.pi) * below ** (count - 1)
    return np.asarray(np.log(0.2 * (density * some_far).sum(axis=1)))
