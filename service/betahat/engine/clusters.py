"""Each cluster's summed score, with the Bell–McCaffrey (CR2) adjustment and its degrees of freedom."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from betahat.engine.basis import FULL_LEVERAGE, Basis
from betahat.engine.dense import Array, Indices
from betahat.engine.rows import Rows
from betahat.limits import checkpoint


@dataclass(frozen=True)
class ClusterLeverage:
    """The eigensystem of each cluster's block of the hat matrix, in batches of clusters of one size."""

    loadings: list[Array]
    """Cluster × eigenvalue × coordinate: the eigenvectors, each scaled by the root of its eigenvalue."""
    adjustments: list[Array]
    """Cluster × eigenvalue: (1 - eigenvalue) ** -0.5, or 0 at full leverage."""

    def satterthwaite(self, directions: Array) -> Array:
        """The df of each unit direction (a column): tr(P)² / tr(P²) for the clusters' covariance P."""
        rank, count = directions.shape
        step = max(1, 4_000_000 // max(rank * rank, 1))
        return np.concatenate(
            [self._dfs(directions[:, start : start + step]) for start in range(0, count, step)] or [np.zeros(0)]
        )

    def _dfs(self, directions: Array) -> Array:
        rank, count = directions.shape
        trace, squares, cross = np.zeros(count), np.zeros(count), np.zeros((count, rank, rank))
        for loadings, adjustments in zip(self.loadings, self.adjustments, strict=True):
            checkpoint(loadings.size * count)
            along = (loadings @ directions).swapaxes(1, 2)
            own = np.einsum("gdr,gr->gd", along * along, adjustments > 0)
            shared = ((along * adjustments[:, None]) @ loadings).swapaxes(0, 1)
            trace += own.sum(axis=0)
            squares += (own * own).sum(axis=0) - (np.einsum("dgk,dgk->dg", shared, shared) ** 2).sum(axis=1)
            cross += shared.swapaxes(1, 2) @ shared
        dfs: Array = trace**2 / (squares + np.einsum("dij,dij->d", cross, cross))
        return dfs


def cluster_scores(
    rows: Rows, basis: Basis, codes: NDArray[np.int32], adjust: bool
) -> tuple[list[Array], ClusterLeverage | None]:
    """Blocks of scores, one column for each cluster. `codes` number the clusters from 0 with no gaps."""
    rank = len(basis.matrix.hi) - 1
    scores, leverage = [], ClusterLeverage([], [])
    for members in _batches(codes, rows.block_rows):
        count, size = members.shape
        score, gram, step = np.zeros((count, rank, 1)), np.zeros(1), max(rows.block_rows, rank)
        for start in range(0, size, step):
            checkpoint(count * min(size, step) * rank * rank)
            mapped = basis.of_whitened(rows, members[:, start : start + step].ravel())
            mapped = np.ascontiguousarray(mapped.reshape(rank + 1, count, -1).swapaxes(0, 1))
            coordinates = mapped[:, :-1]
            score += coordinates @ mapped[:, -1, :, None]
            if adjust and size > rank:
                gram = gram + coordinates @ coordinates.swapaxes(1, 2)
        if adjust:
            # The cluster's block of the hat matrix shares its eigenvalues with this Gram matrix: take the smaller.
            if size > rank:
                values, vectors = np.linalg.eigh(gram)
                loadings = vectors.swapaxes(1, 2) * np.sqrt(np.maximum(values, 0))[:, :, None]
            else:
                values, vectors = np.linalg.eigh(coordinates.swapaxes(1, 2) @ coordinates)
                loadings = np.ascontiguousarray((coordinates @ vectors).swapaxes(1, 2))
            # A direction of leverage 1, as from a dummy for the cluster itself, has no residual to adjust.
            partial = values < FULL_LEVERAGE
            remainder = np.sqrt(np.where(partial, 1 - values, 1))
            # (adjustment - 1) / eigenvalue, in a form that holds at eigenvalue 0.
            gain = np.where(partial, 1 / (remainder * (1 + remainder)), -1)
            score += loadings.swapaxes(1, 2) @ (gain[:, :, None] * (loadings @ score))
            leverage.loadings.append(loadings)
            leverage.adjustments.append(partial / remainder)
        scores.append(score[:, :, 0].T)
    return scores, leverage if adjust else None


def _batches(codes: NDArray[np.int32], batch_rows: int) -> Iterator[Indices]:
    """Row numbers as cluster × member, for clusters of equal size, so that numpy can treat them at once."""
    sizes = np.bincount(codes)
    order, starts = np.argsort(codes, kind="stable"), np.cumsum(sizes) - sizes
    for size in np.unique(sizes):
        firsts = starts[sizes == size]
        step = max(1, batch_rows // size)
        for start in range(0, len(firsts), step):
            yield order[firsts[start : start + step, None] + np.arange(size)]
