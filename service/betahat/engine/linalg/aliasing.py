"""The fast route for a design that is well-conditioned but for some columns that repeat others."""

import numpy as np

from betahat.engine.linalg.dense import Array, cholesky, divide, lengths, power_of_two, trusted_cholesky
from betahat.engine.linalg.double_double import DoubleDouble
from betahat.engine.linalg.factor import Factor
from betahat.engine.linalg.rows import Rows

# Added to a unit diagonal, this outweighs the Gram matrix's rounding, so that Cholesky gets past a dependent column.
_RIDGE = 1e-12
# The pivot of such a column then stays below this, and that of any column that the fast route can serve above it.
_DEPENDENT_PIVOT = 1e-3
# A share of a column this small may be dropped: it is far below the error that the fast route allows.
_NEGLIGIBLE = 1e-13
# A smaller part in a dependency would make an ill-conditioned sub-model, which needs the exact route.
_LEAST_PART = 1e-4


def aliased_factor(rows: Rows, shift: Array, gram: Array) -> Factor | None:
    """Factor the independent columns, and write the others in terms of them, with a row of zeros for each.

    The Gram matrix can only suggest which columns are aliased, so one more pass measures their residuals.
    Gives None unless each is aliased beyond doubt.
    """
    squares = gram.diagonal()
    if not (squares[0] > 0 and ((squares == 0) | ((squares > 1e-250) & (squares < 1e250))).all()):
        return None
    scale = power_of_two(np.where(squares > 0, np.sqrt(squares), np.abs(shift) * np.sqrt(squares[0])))
    gram = gram / scale / scale[:, None]
    if (ridged := cholesky(gram + _RIDGE * np.eye(len(gram)))) is None:
        return None
    is_aliased = ridged.diagonal() < _DEPENDENT_PIVOT
    kept, aliased = np.flatnonzero(~is_aliased), np.flatnonzero(is_aliased)
    if not len(aliased) or is_aliased[-1] or (upper := trusted_cholesky(gram[np.ix_(kept, kept)])) is None:
        return None

    def on_earlier(products: Array) -> Array:
        return np.asarray(divide(upper, products[kept], transposed=True) * (kept[:, None] < aliased))

    along = on_earlier(gram[:, aliased])
    weights = np.eye(len(gram))[:, aliased]
    weights[kept] = -divide(upper, along)
    products, norms = _residual_sums(rows, shift, weights / scale[:, None])
    correction = on_earlier(products / scale[:, None])
    along += correction
    residual_norms = norms * np.sqrt(np.abs(1 - (lengths(correction) / np.where(norms > 0, norms, 1)) ** 2))

    root = np.zeros_like(gram)
    root[np.ix_(kept, kept)], root[np.ix_(kept, aliased)] = upper, along
    factor = Factor(DoubleDouble(root), shift, scale, rows.absorbed_norms)
    allowed = np.minimum(factor.tolerance(weights) / 2, _NEGLIGIBLE * lengths(along))
    parts = divide(upper, along)
    sizes = np.append(np.abs(parts), np.linalg.svd(parts, compute_uv=False))
    is_clear = (residual_norms <= allowed).all() and ((sizes < _NEGLIGIBLE) | (sizes > _LEAST_PART)).all()
    return factor if is_clear else None


def _residual_sums(rows: Rows, shift: Array, weights: Array) -> tuple[Array, Array]:
    """For each combination of the columns: its products with every column, and its length."""
    products, norms = np.zeros_like(weights), np.zeros(weights.shape[1])
    for span in rows.spans():
        block = rows.whitened(span, shift)
        residuals = block.T @ weights
        products += block @ residuals
        norms = np.hypot(norms, lengths(residuals))
    return products, norms
