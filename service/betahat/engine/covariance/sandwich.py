"""Covariances that hold under unequal variance or serial correlation.

Each is the Gram matrix of some scores, taken in the solution's orthonormal basis, where the bread is the identity.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from betahat.engine.covariance.inference import Covariance
from betahat.engine.covariance.scores import Scores
from betahat.engine.linalg.basis import FULL_LEVERAGE
from betahat.engine.linalg.dense import Array, gram_root
from betahat.engine.linalg.rows import Rows

INFLATION: dict[str, Callable[[Array, Array | float], Array | float]] = {
    "HC0": lambda leverage, correction: 1.0,
    "HC1": lambda leverage, correction: correction,
    "HC2": lambda leverage, correction: 1 / (1 - leverage),
    "HC3": lambda leverage, correction: 1 / (1 - leverage) ** 2,
}
"""What multiplies a squared residual, given its row's leverage and n/(n − k)."""


def heteroscedastic(scores: Scores, sigma: float, kind: str) -> Covariance:
    """Estimate HC0, HC1, HC2 or HC3. Over partitions of the rows, the Gram matrices of the roots add up."""
    rows, alone = scores.rows, dict[int, Array]()
    absorbed = scores.absorbed.leverage() if scores.absorbed and kind in ("HC2", "HC3") else None

    def inflated() -> Iterator[tuple[Array, Array]]:
        for span in rows.spans():
            coordinates, residuals = scores.block(span)
            copies = rows.weights[span] if scores.counted and rows.weights is not None else 1
            on_design = np.einsum("ij,ij->j", coordinates, coordinates)
            leverage = (on_design if absorbed is None else on_design + absorbed[span]) / copies
            full = leverage > FULL_LEVERAGE
            # A row that absorbed effects fit by themselves bears on no estimate.
            if full.any() and (bearing := full & (on_design > 1 - FULL_LEVERAGE)).any():
                alone[span.start] = coordinates[:, bearing].T
            inflation = INFLATION[kind](leverage, scores.n / scores.df) / copies
            # No estimate with a standard error rests on such a row, so any residual serves that keeps the meat regular.
            yield coordinates, np.where(full, sigma / scores.unit, residuals * np.sqrt(inflation))

    root = scores.weighted_root(np.concatenate([each for _, each in inflated()])) if rows.many_level else None
    if root is None:
        root = gram_root(lambda: (np.multiply(block, each, out=block) for block, each in inflated()))
    root *= scores.unit / sigma
    return Covariance(sigma, scores.df, root, np.vstack(list(alone.values())) if alone else None)


def newey_west(scores: Scores, sigma: float, lags: int) -> Covariance:
    """Estimate Newey and West's (1987) covariance at a given lag, with the factor n/(n − k)."""
    root = _bartlett(scores.rows, scores.padded, lags) * math.sqrt(scores.n / scores.df)
    return Covariance(sigma, scores.df, root * (scores.unit / sigma))


def prewhitened_newey_west(scores: Scores, sigma: float, emphasis: Array) -> tuple[Covariance, int]:
    """Follow Newey and West (1994): a VAR(1) filter, and a lag chosen from the scores summed with `emphasis`."""
    rows, rank = scores.rows, scores.rank

    def pairs(start: int, stop: int) -> Array:
        both = scores.padded(start - 1, stop)
        stacked = np.vstack([both[:, :-1], both[:, 1:]])
        stacked[:, : max(0, 1 - start)] = 0
        stacked[:, max(0, rows.n - start) :] = 0
        return stacked

    lagged = gram_root(lambda: (pairs(span.start, span.stop) for span in rows.spans()))
    carry = np.linalg.lstsq(lagged[:, :rank], lagged[:, rank:], rcond=1e-9)[0].T
    whitener = np.hstack([-carry, np.eye(rank)])
    summary = (emphasis / np.abs(emphasis).max()) @ whitener
    lags = _automatic_lag(np.concatenate([summary @ pairs(span.start, span.stop) for span in rows.spans()]))
    root = _bartlett(rows, lambda start, stop: whitener @ pairs(start, stop), lags)
    root = root @ np.linalg.pinv(np.eye(rank) - carry).T
    return Covariance(sigma, scores.df, root * (scores.unit / sigma)), lags


def _automatic_lag(series: Array) -> int:
    n = len(series)
    lags = np.arange(1, min(int(3 * (n / 100) ** (2 / 9)), n - 1) + 1)
    products = np.array([series[lag:] @ series[:-lag] for lag in lags])
    ratio = 2 * (lags @ products) / (series @ series + 2 * products.sum())
    return int(min(np.nan_to_num(1.1447 * np.cbrt(ratio**2 * n)), n - 2))


def _bartlett(rows: Rows, scores: Callable[[int, int], Array], lags: int) -> Array:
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

    return gram_root(moving_sums) / math.sqrt(window)
