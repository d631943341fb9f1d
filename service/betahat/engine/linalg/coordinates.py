"""The rows in a fit's orthonormal basis, for methods that pass over them many times."""

from collections.abc import Iterator

import numpy as np

from betahat.engine.linalg.dense import Array
from betahat.engine.linalg.rows import Rows
from betahat.engine.linalg.solution import Solution
from betahat.limits import checkpoint

# Blocks past this many cells are computed again on every pass.
_MOST_KEPT_CELLS = 25_000_000


class Coordinates:
    """The weighted rows in a basis where, however ill-conditioned the design, their Gram matrix is the identity."""

    def __init__(self, rows: Rows, solution: Solution) -> None:
        self.rank = solution.rank
        self._rows = rows
        self._basis = solution.estimator.basis.outputs(slice(0, -1))
        self._spans = list(rows.spans())
        self._kept = [self._block(span) for span in self._spans if span.stop * self.rank <= _MOST_KEPT_CELLS]

    def blocks(self) -> Iterator[tuple[slice, Array]]:
        """Give each span of rows with its coordinates, one row a column."""
        for index, span in enumerate(self._spans):
            checkpoint()
            yield span, self._kept[index] if index < len(self._kept) else self._block(span)

    def effects(self, values: Array) -> Array:
        """Project one value for each row onto the basis."""
        total = np.zeros(self.rank)
        for span, block in self.blocks():
            total += block @ values[span]
        return total

    def combined(self, effects: Array) -> Array:
        """Give each row's fitted value under these effects."""
        fitted = np.empty(self._rows.n)
        for span, block in self.blocks():
            np.matmul(effects, block, out=fitted[span])
        return fitted

    def residuals(self, values: Array, effects: Array) -> Array:
        """Give what these effects leave of one value for each row."""
        fitted = self.combined(effects)
        return np.subtract(values, fitted, out=fitted)

    def gram(self, weights: Array) -> Array:
        """Give the Gram matrix under further weights on the rows."""
        total = np.zeros((self.rank, self.rank))
        for span, block in self.blocks():
            weighted = block * np.sqrt(weights[span])
            total += weighted @ weighted.T
        return total

    def _block(self, span: slice) -> Array:
        return self._basis.of_whitened(self._rows, span)
