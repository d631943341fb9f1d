"""Each cluster's summed score, and Bell and McCaffrey's adjustment (CR2) with its degrees of freedom."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from betahat.engine.linalg.basis import FULL_LEVERAGE, Basis
from betahat.engine.linalg.dense import Array, Indices, gram_of, triangles_of
from betahat.engine.linalg.rows import Rows
from betahat.limits import checkpoint

_CLUSTERS_AT_ONCE = 32
_MOST_RUNNING_CELLS = 4_000_000


@dataclass(frozen=True)
class ClusterLeverage:
    """For errors of equal variance, the residuals of clusters g and h have covariance δ·I + L[g] @ form @ L[h].T.

    Each list holds batches of clusters of one size, as cluster × row × coordinate.
    """

    form: Array
    loadings: list[Array]
    """L."""
    multipliers: list[Array]
    """What turns a cluster's residuals into its adjusted score."""

    def satterthwaite(self, directions: Array) -> Array:
        """The df of each unit direction (a column): tr(P)² / tr(P²), where P is the covariance of its scores."""
        step = max(1, _MOST_RUNNING_CELLS // self.form.size)
        starts = range(0, directions.shape[1], step)
        return np.concatenate([np.zeros(0), *(self._dfs(directions[:, at : at + step]) for at in starts)])

    def _dfs(self, directions: Array) -> Array:
        count = directions.shape[1]
        trace, squares, earlier = np.zeros(count), np.zeros(count), np.zeros((count, *self.form.shape))
        for loadings, multipliers in zip(self.loadings, self.multipliers, strict=True):
            weights = (multipliers @ directions).swapaxes(1, 2)
            loaded = np.ascontiguousarray((weights @ loadings).swapaxes(0, 1))
            formed = loaded @ self.form
            own = np.einsum("gdr,gdr->dg", weights, weights) + np.einsum("dgk,dgk->dg", formed, loaded)
            trace += own.sum(axis=1)
            squares += (own**2).sum(axis=1)
            # Pair by pair, since taking the diagonal from a total would cancel where leverage is high.
            for start in range(0, len(loadings), _CLUSTERS_AT_ONCE):
                checkpoint()
                left, right = (each[:, start : start + _CLUSTERS_AT_ONCE] for each in (formed, loaded))
                among = (left @ right.swapaxes(1, 2)) * np.tri(left.shape[1], k=-1)
                squares += 2 * (np.einsum("dgh,dgh->d", among, among) + np.einsum("dgk,dgk->d", left @ earlier, left))
                earlier += right.swapaxes(1, 2) @ right
        dfs: Array = trace**2 / squares
        return dfs


def cluster_scores(rows: Rows, basis: Basis, codes: NDArray[np.int32]) -> list[Array]:
    """Blocks of scores, one column for each cluster. `codes` number the clusters from 0 with no gaps."""
    totals = np.zeros((len(basis.matrix.hi) - 1, int(codes.max()) + 1))
    for span in rows.spans():
        mapped, members = basis.of_whitened(rows, span), codes[span].astype(np.intp)
        for total, scores in zip(totals, mapped[:-1] * mapped[-1], strict=True):
            np.add.at(total, members, scores)
    return [totals[:, start : start + rows.block_rows] for start in range(0, totals.shape[1], rows.block_rows)]


def adjusted_scores(
    rows: Rows, basis: Basis, codes: NDArray[np.int32], counted: bool
) -> tuple[list[Array], ClusterLeverage]:
    """The same under CR2. As in estimatr, it is unbiased for errors of equal variance, also with precision weights."""
    rank = len(basis.matrix.hi) - 1
    spread = None if counted or rows.weights is None else np.sqrt(rows.weights / rows.weights.mean())
    form = -np.eye(rank)
    if spread is not None:
        twice_weighted = gram_of(basis.of_whitened(rows, span)[:-1] * spread[span] for span in rows.spans())
        form = np.block([[twice_weighted, form], [form, 0 * form]])
    scores, leverage = [], ClusterLeverage(form, [], [])
    for members in _batches(codes, rows.block_rows):
        reduced = np.zeros((len(members), 0, len(form) + 1))
        for piece, mapped in _pieces(rows, basis, members):
            if spread is not None:
                mapped = np.vstack(
                    [mapped[:-1] / spread[piece], mapped[:-1] * spread[piece], mapped[-1:] / spread[piece]]
                )
            reduced = np.hstack([reduced, mapped.transpose(1, 2, 0)])
            if reduced.shape[1] > reduced.shape[2]:
                # A rotation of a cluster's rows changes nothing, and leaves no more of them than columns.
                reduced = triangles_of(reduced)
        loadings, residuals = np.ascontiguousarray(reduced[:, :, :-1]), reduced[:, :, -1]
        values, vectors = np.linalg.eigh(np.eye(loadings.shape[1]) + loadings @ form @ loadings.swapaxes(1, 2))
        # A direction of leverage 1, as from a dummy for the cluster itself, has no residual to adjust.
        gains = np.where(values > 1 - FULL_LEVERAGE, values, np.inf) ** -0.5
        multipliers = (vectors * gains[:, None]) @ (vectors.swapaxes(1, 2) @ loadings[:, :, -rank:])
        scores.append(np.einsum("grk,gr->kg", multipliers, residuals))
        leverage.loadings.append(loadings)
        leverage.multipliers.append(multipliers)
    return scores, leverage


def _batches(codes: NDArray[np.int32], batch_rows: int) -> Iterator[Indices]:
    """Row numbers as cluster × member, for clusters of equal size, so that numpy can treat them at once."""
    checkpoint()
    sizes = np.bincount(codes)
    # numpy sorts 16-bit integers by radix, several times faster.
    order = np.argsort(codes.astype(np.uint16) if len(sizes) <= 2**16 else codes, kind="stable")
    starts = np.cumsum(sizes) - sizes
    for size in np.unique(sizes):
        firsts = starts[sizes == size]
        step = max(1, batch_rows // size)
        for start in range(0, len(firsts), step):
            yield order[firsts[start : start + step, None] + np.arange(size)]


def _pieces(rows: Rows, basis: Basis, members: Indices) -> Iterator[tuple[Indices, Array]]:
    """Some members of each cluster, and their coordinates and residuals as figure × cluster × member."""
    for start in range(0, members.shape[1], rows.block_rows):
        piece = members[:, start : start + rows.block_rows]
        checkpoint()
        yield piece, basis.of_whitened(rows, piece.ravel()).reshape(-1, *piece.shape)
