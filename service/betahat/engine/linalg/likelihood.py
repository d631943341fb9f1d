"""The Gaussian likelihood of a least-squares fit, for one fit or for arrays of them."""

import math
from typing import Any, NamedTuple

import numpy as np

from betahat.engine.linalg.dense import Array

_Figures = Array | float


class Likelihood(NamedTuple):
    """The log-likelihood and the information criteria, each a number or an array."""

    log_likelihood: Any
    aic: Any
    bic: Any


def likelihood(residual_norm: _Figures, n: _Figures, coefficients: int, log_precision: _Figures) -> Likelihood:
    """Give the likelihood at its maximum, and AIC and BIC as R's, where sigma counts as a parameter.

    `log_precision` is the log determinant of the errors' inverse covariance, in units of sigma².
    """
    log_n = np.log(n)
    deviance = n * (math.log(2 * math.pi) + 1 + 2 * np.log(residual_norm) - log_n) - log_precision
    return Likelihood(-deviance / 2, deviance + 2 * (coefficients + 1), deviance + log_n * (coefficients + 1))
