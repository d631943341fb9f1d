"""Puts the likelihood of a transformed response on the scale of the column that it comes from."""

import numpy as np

from betahat.engine.checks.influence import total
from betahat.formula.calculus.derivatives import derivative, jumps
from betahat.formula.evaluation import Evaluator
from betahat.formula.syntax import Name
from betahat.model.estimators.least_squares import LeastSquares


def log_jacobian(model: LeastSquares, column: str) -> float:
    """Sum log |d response / d column| over the rows, or give NaN unless that slope keeps one sign."""
    response = model.design.formula.response
    if response == Name(column):
        return 0.0
    if model.data is None or jumps(response, column, model.data.sample.frame.names):
        return np.nan
    sample = model.data.sample
    slopes = derivative(Evaluator(sample.frame, learned=model.design.learned), response, column).hi[0]
    if not (np.isfinite(slopes).all() and ((slopes > 0).all() or (slopes < 0).all())):
        return np.nan
    return total(np.log(np.abs(slopes)), sample.weights if sample.counted else None)
