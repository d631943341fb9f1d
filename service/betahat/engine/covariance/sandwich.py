"""Covariances that hold under unequal variance, serial correlation or clustering.

Each is the Gram matrix of some scores, taken in the solution's orthonormal basis, where the bread is the identity.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from betahat.engine.covariance.clusters import adjusted_scores, cluster_scores
from betahat.engine.covariance.inference import Covariance
from betahat.engine.linalg.basis import FULL_LEVERAGE, Basis
from betahat.engine.linalg.dense import Array, cholesky, gram_of, invert, triangle
from betahat.engine.linalg.rows import Rows
from betahat.engine.linalg.solution import Solution

INFLATION: dict[str, Callable[[Array, float], Array | float]] = {
    "HC0": lambda leverage, correction: 1.0,
    "HC1": lambda leverage, correction: correction,
    "HC2": lambda leverage, correction: 1 / (1 - leverage),
    "HC3": lambda leverage, correction: 1 / (1 - leverage) ** 2,
}

Scores = Callable[[int, int], Array]
"""The scores of a range of rows, with zeros for rows outside the series."""


def heteroscedastic(rows: Rows, solution: Solution, classical: Covariance, kind: str, counted: bool) -> Covariance:
    """HC0 to HC3. With `counted`, the weights are counts of identical rows."""
    correction = (classical.df + solution.rank) / classical.df
    alone: dict[int, Array] = {}

    def scores() -> Iterator[Array]:
        for span in rows.spans():
            mapped = solution.estimator.basis.of_whitened(rows, span)
            coordinates, copies = (
                mapped[:-1],
                rows.weights[span] if counted and rows.weights is not None else 1,
            )
            leverage = np.einsum("ij,ij->j", coordinates, coordinates) / copies
            full = leverage > FULL_LEVERAGE
            if full.any():
                alone[span.start] = coordinates[:, full].T
            inflation = np.where(full, 0, INFLATION[kind](leverage, correction) / copies)
            coordinates *= mapped[-1] * np.sqrt(inflation)
            yield coordinates

    root = _root(scores) * _per_sigma(solution, classical)
    return replace(classical, root=root, unsupported=np.vstack(list(alone.values())) if alone else None)


def clustered(rows: Rows, solution: Solution, classical: Covariance, codes: NDArray[np.int32]) -> Covariance:
    """CR1."""
    scores, count = cluster_scores(rows, solution.estimator.basis, codes), int(codes.max()) + 1
    correction = count / (count - 1) * (classical.df + solution.rank - 1) / classical.df
    root = _root(lambda: scores) * (_per_sigma(solution, classical) * math.sqrt(correction))
    return Covariance(classical.sigma, count - 1, root)


def bias_reduced(
    rows: Rows, solution: Solution, classical: Covariance, codes: NDArray[np.int32], counted: bool
) -> Covariance:
    """CR2."""
    scores, leverage = adjusted_scores(rows, solution.estimator.basis, codes, counted)
    root = _root(lambda: scores) * _per_sigma(solution, classical)
    return Covariance(classical.sigma, int(codes.max()), root, clusters=leverage)


def newey_west(rows: Rows, solution: Solution, classical: Covariance, lags: int) -> Covariance:
    root = _bartlett(rows, _scores(rows, solution.estimator.basis), lags) * math.sqrt(rows.n / classical.df)
    return replace(classical, root=root * _per_sigma(solution, classical))


def prewhitened_newey_west(
    rows: Rows, solution: Solution, classical: Covariance, emphasis: Array
) -> tuple[Covariance, int]:
    """Newey and West (1994): a VAR(1) filter, and a lag chosen from the scores summed with `emphasis`."""
    scores, rank = _scores(rows, solution.estimator.basis), solution.rank

    def pairs(start: int, stop: int) -> Array:
        both = scores(start - 1, stop)
        stacked = np.vstack([both[:, :-1], both[:, 1:]])
        stacked[:, : max(0, 1 - start)] = 0
        stacked[:, max(0, rows.n - start) :] = 0
        return stacked

    lagged = _root(lambda: (pairs(span.start, span.stop) for span in rows.spans()))
    carry = np.linalg.lstsq(lagged[:, :rank], lagged[:, rank:], rcond=1e-9)[0].T
    whitener = np.hstack([-carry, np.eye(rank)])
    summary = (emphasis / np.abs(emphasis).max()) @ whitener
    lags = _automatic_lag(np.concatenate([summary @ pairs(span.start, span.stop) for span in rows.spans()]))
    root = _bartlett(rows, lambda start, stop: whitener @ pairs(start, stop), lags)
    root = root @ np.linalg.pinv(np.eye(rank) - carry).T
    return replace(classical, root=root * _per_sigma(solution, classical)), lags


def _automatic_lag(series: Array) -> int:
    n = len(series)
    lags = np.arange(1, min(int(3 * (n / 100) ** (2 / 9)), n - 1) + 1)
    products = np.array([series[lag:] @ series[:-lag] for lag in lags])
    ratio = 2 * (lags @ products) / (series @ series + 2 * products.sum())
    return int(min(np.nan_to_num(1.1447 * np.cbrt(ratio**2 * n)), n - 2))


def _scores(rows: Rows, basis: Basis) -> Scores:
    def scores(start: int, stop: int) -> Array:
        padded = np.zeros((len(basis.matrix.hi) - 1, stop - start))
        first, last = max(start, 0), min(stop, rows.n)
        if first < last:
            mapped = basis.of_whitened(rows, slice(first, last))
            np.multiply(mapped[:-1], mapped[-1], out=padded[:, first - start : last - start])
        return padded

    return scores


def _bartlett(rows: Rows, scores: Scores, lags: int) -> Array:
    """Bartlett's weights count how often two rows share a moving window, so any lag costs the same."""
    window = lags + 1

    def moving_sums() -> Iterator[Array]:
        carried: Array | float = 0
        for span in replace(rows, n=rows.n + lags).spans():
            start, stop = span.start, span.stop
            if window < stop - start:
                both = scores(start - window, stop)
                change = both[:, window:] - both[:, :-window]
            else:
                change = scores(start, stop) - scores(start - window, stop - window)
            change[:, 0] += carried
            np.cumsum(change, axis=1, out=change)
            carried = change[:, -1]
            yield change

    return _root(moving_sums) / math.sqrt(window)


def _root(blocks: Callable[[], Iterable[Array]]) -> Array:
    """A root of the Gram matrix, by a second pass with QR when some direction has almost no variance."""
    root = cholesky(gram_of(blocks()))
    if root is not None and np.abs(root).max() * np.abs(invert(root)).max() < 100:
        return root
    return triangle(blocks())


def _per_sigma(solution: Solution, classical: Covariance) -> float:
    return solution.estimator.unit / classical.sigma
