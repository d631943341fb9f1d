"""Summaries of a cloud of points that are small enough to draw: a thinned copy, and a smooth trend."""

import numpy as np

from betahat.engine.linalg.dense import Array, Indices
from betahat.limits import checkpoint

MOST_POINTS = 3000

# More would show as clumps at the edges, which the data do not have.
_EXTREMES = 12
_GRID = 36
_MOST_SMOOTHED = 5000
# Closer together in the tails, and short of the ends, where one point would steer the line.
_TREND_QUANTILES = 0.5 - 0.485 * np.cos(np.linspace(0, np.pi, 31))
_TREND_SPAN = 2 / 3


def largest(values: Array, count: int) -> Indices:
    """Return the positions of the largest values, in no order."""
    if len(values) <= count:
        return np.arange(len(values))
    return np.argpartition(-values, count)[:count]


def thin(x: Array, y: Array, importance: Array) -> Indices:
    """Choose at most MOST_POINTS positions, ascending: the extremes, one in each occupied cell, and a sample."""
    if len(x) <= MOST_POINTS:
        return np.arange(len(x))
    checkpoint()
    rows, columns = (np.minimum(_unit_range(each) * _GRID, _GRID - 1).astype(np.intp) for each in (x, y))
    occupant = np.full(_GRID**2, -1)
    occupant[rows * _GRID + columns] = np.arange(len(x))
    kept = np.concatenate([occupant[occupant >= 0], *(largest(each, _EXTREMES) for each in (x, -x, y, -y, importance))])
    kept = np.unique(kept)
    return np.union1d(kept, _sample(len(x), MOST_POINTS - len(kept)))


def trend(x: Array, y: Array, copies: Array | None) -> tuple[Array, Array]:
    """Smooth y at quantiles of x, by local linear regression with tricube weights on the nearest two thirds."""
    if len(x) > _MOST_SMOOTHED:
        chosen = _sample(len(x), _MOST_SMOOTHED)
        x, y, copies = x[chosen], y[chosen], None if copies is None else copies[chosen]
    checkpoint()
    at = np.unique(np.quantile(x, _TREND_QUANTILES, method="inverted_cdf", weights=copies))
    offsets = (x - at[:, None]) / (np.ptp(x) or 1)
    reach = np.quantile(np.abs(offsets), _TREND_SPAN, axis=1, keepdims=True, method="inverted_cdf", weights=copies)
    offsets = np.clip(offsets / np.maximum(reach, 1e-12), -1, 1)
    weights = (1 - np.abs(offsets) ** 3) ** 3 * (1 if copies is None else copies)
    weights /= weights.sum(axis=1, keepdims=True)
    centres = np.einsum("ij,ij->i", weights, offsets)
    offsets -= centres[:, None]
    # Where all the weight is on one x there is no slope, and the small addend leaves the mean.
    slopes = (weights * offsets) @ y / (np.einsum("ij,ij->i", weights, offsets**2) + 1e-9)
    return at, weights @ y - slopes * centres


def _unit_range(values: Array) -> Array:
    halves = values / 2 - values.min() / 2
    return np.asarray(halves / (halves.max() or 1))


def _sample(n: int, count: int) -> Indices:
    # Seeded, so that a request always gives the same plot. Every k-th row could fall in step with a season.
    return np.random.default_rng(0).choice(n, count, replace=False)
