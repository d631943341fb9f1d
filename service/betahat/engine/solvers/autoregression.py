"""The lag-1 correlation of the errors, by iterated Prais–Winsten."""

import numpy as np

from betahat.engine.linalg.dense import gram_of
from betahat.engine.linalg.rows import Rows
from betahat.engine.linalg.solution import Solution
from betahat.errors import NotConverged
from betahat.limits import checkpoint

_TOLERANCE = 1e-8
_MOST_ITERATIONS = 500


def estimate_rho(rows: Rows, start: Solution) -> tuple[float, int]:
    """Estimate rho from the fit with independent errors, and count the iterations.

    One pass gathers the products of each row with the one before it; the iterations need only those.
    """
    basis, width = start.estimator.basis, start.rank + 1
    unit = start.estimator.unit / start.residual_norm

    def pairs(span: slice) -> np.typing.NDArray[np.float64]:
        mapped = basis.of_whitened(rows, slice(max(span.start - 1, 0), span.stop))
        mapped[-1] *= unit
        return np.concatenate([mapped[:, :-1], mapped[:, 1:]])

    products = gram_of(map(pairs, rows.spans()))
    before, across, after = products[:width, :width], products[:width, width:], products[width:, width:]
    first = gram_of([pairs(slice(0, 2))[:width]])
    # The Gram matrix of the differenced rows is a quadratic in rho.
    constant, linear, quadratic = after + first, across + across.T, before - first
    residual, rho = np.eye(width)[-1], 0.0
    for iteration in range(1, _MOST_ITERATIONS + 1):
        checkpoint()
        previous, rho = rho, float(residual @ across @ residual / (residual @ before @ residual))
        if not abs(rho) < 1:
            raise NotConverged(
                f"The AR(1) correlation reached {rho:.4g}, so the errors do not look stationary. "
                "Model the changes from row to row, add a trend, or use `covariance` HAC."
            )
        if abs(rho - previous) < _TOLERANCE:
            return rho, iteration
        gram = constant - rho * (linear - rho * quadratic)
        residual[:-1] = -np.linalg.solve(gram[:-1, :-1], gram[:-1, -1])
    raise NotConverged(
        f"The AR(1) correlation had not settled after {_MOST_ITERATIONS} iterations. Use `covariance` HAC."
    )
