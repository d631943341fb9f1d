"""Makes a covariance of the difference of meats that two-way clusters give (Cameron, Gelbach and Miller 2011)."""

import numpy as np
from scipy.linalg import eigh, null_space, solve_triangular

from betahat.engine.covariance.inference import ORTHOGONAL
from betahat.engine.linalg.dense import Array, lengths

# An eigenvalue of a difference of meats below this share of their sum is rounding.
_MEAT_ROUNDING = 1e-13


def two_way_root(meats: list[Array], coefficients: Array, lone: Array) -> tuple[Array, bool]:
    """Give a root of the first two meats less the third, and say whether the coefficients' covariance was mended.

    `coefficients` has the coordinates of one in each column. As in fixest, the negative eigenvalues of their covariance
    become 0. Directions in `lone`, and the constant of absorbed effects, always have some, which must not reach them.
    """
    meat, rounding = meats[0] + meats[1] - meats[2], _MEAT_ROUNDING * sum(each.diagonal().max() for each in meats)
    sizes = lengths(coefficients)
    is_supported = (sizes > 0) & (np.abs(lone @ coefficients) <= ORTHOGONAL * sizes).all(axis=0)
    # Largest first, the order in which eigh keeps the digits of coefficients in very different units.
    axes, upper = np.linalg.qr(coefficients[:, is_supported][:, np.argsort(-sizes[is_supported])])
    values, vectors = np.linalg.eigh(block := axes.T @ meat @ axes)
    leading = _positive_root(values, vectors, rounding)
    if is_mended := bool((values < -rounding).any()):
        own_values, own_vectors = eigh(own := upper.T @ block @ upper, driver="ev")
        # A change of basis keeps the signs of the eigenvalues, which are surer in the orthonormal one.
        own_values[values <= rounding] = 0
        mended = _positive_root(own_values, own_vectors, 0)
        # Of a negative variance, clipping can leave a remnant as small as the units make it, and so any t at all.
        mended[:, lengths(mended) ** 2 < -own.diagonal()] = 0
        leading = solve_triangular(upper, mended.T, trans="T").T

    # The other directions keep their covariances with the coefficients, and get no less variance than those imply.
    others = _complement(np.vstack([axes.T, lone]))
    shared = np.linalg.lstsq(leading.T, axes.T @ meat @ others, rcond=None)[0]
    rest = _positive_root(*np.linalg.eigh(others.T @ meat @ others - shared.T @ shared), rounding)
    root = np.vstack([leading @ axes.T + shared @ others.T, rest @ others.T])
    return np.pad(root, ((0, len(meat) - len(root)), (0, 0))), is_mended


def _positive_root(values: Array, vectors: Array, least: float) -> Array:
    return np.asarray((vectors * np.sqrt(np.where(values > least, values, 0))).T)


def _complement(directions: Array) -> Array:
    return np.asarray(null_space(directions, ORTHOGONAL)) if len(directions) else np.eye(directions.shape[1])
