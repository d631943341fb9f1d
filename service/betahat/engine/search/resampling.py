"""Bootstrap copies of the candidates, from the rows in the fit's orthonormal basis."""

from collections.abc import Callable, Iterator

import numpy as np

from betahat.engine.linalg.dense import Array, lengths, triangles_of
from betahat.engine.linalg.rows import Rows
from betahat.engine.linalg.solution import Solution
from betahat.engine.search.subsets import STACK_CELLS, Candidates, rank_tolerances
from betahat.limits import checkpoint, paced, require

# In that basis the rows' own Gram matrix is the identity, so an eigenvalue this small is a direction with no rows.
_LOST = 1e-11
_ROOT_NOISE = 1e-12
_BLOCK_ROWS = 4096
# Small stacks show early when the rest cannot finish in time.
_MOST_STACKED = 128


def resampled(
    candidates: Candidates, rows: Rows, solution: Solution, centred: bool, draw: Callable[[], Array], count: int
) -> Iterator[tuple[Array, Array]]:
    """Give the candidates' matrix and tolerances for each resample, in stacks. A constant response gives none.

    `draw` gives what one resample multiplies each row's weight by. With `centred`, the constant is first in the basis.
    """
    order, first = solution.rank + 1, int(centred)
    require("max_unpacked_mb", rows.n * order * 8 / 2**20, "The size of the rows to resample in MB")
    mapped = np.empty((order, rows.n))
    for span in rows.spans():
        mapped[:, span] = solution.estimator.basis.of_whitened(rows, span)
    mapped[-1] *= solution.estimator.unit / solution.residual_norm if solution.residual_norm else 0

    columns = np.zeros((order - first, candidates.matrix.shape[1]))
    columns[:-1] = solution.q[first:, first:].T @ candidates.matrix
    response = np.append(solution.effects[first:], solution.residual_norm)
    columns[:, -1] = response / lengths(response[:, None])

    step = STACK_CELLS // max(order * max(min(rows.n, _BLOCK_ROWS), columns.shape[1]), rows.n)
    step = min(max(step, 1), _MOST_STACKED)
    for start in paced(range(0, count, step)):
        grams = _grams(mapped, np.array([draw() for _ in range(min(step, count - start))]))
        grams[:, -1, -1] += solution.is_exact_fit
        values, vectors = np.linalg.eigh(grams)
        values[values < _LOST] = 0
        roots = triangles_of(vectors.swapaxes(1, 2) * np.sqrt(values)[:, :, None])
        matrices, tolerances = roots[:, first:, first:] @ columns, np.tile(candidates.tolerances, (len(grams), 1))
        for index in np.flatnonzero(values[:, 0] == 0):
            tolerances[index] = rank_tolerances(matrices[index, :, :-1], np.maximum(candidates.noise, _ROOT_NOISE))
        totals = np.linalg.norm(matrices[:, :, -1], axis=1)
        if (varies := totals**2 > _LOST).any():
            matrices[varies, :, -1] /= totals[varies, None]
            yield matrices[varies], tolerances[varies]


def _grams(mapped: Array, multipliers: Array) -> Array:
    grams = np.zeros((len(multipliers), len(mapped), len(mapped)))
    for start in range(0, mapped.shape[1], _BLOCK_ROWS):
        block = mapped[:, start : start + _BLOCK_ROWS]
        checkpoint()
        grams += (block * multipliers[:, None, start : start + _BLOCK_ROWS]) @ block.T
    return grams
