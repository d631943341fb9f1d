"""Puts the likelihood of a transformed response on the scale of the column that it comes from."""

import math

import numpy as np

from betahat.engine.checks.influence import total
from betahat.errors import InvalidFormula, InvalidRequest
from betahat.formula.curve import curve_of
from betahat.formula.evaluation import Evaluator
from betahat.formula.syntax import Call, Name, show
from betahat.model.estimators.least_squares import LeastSquares


def log_jacobian(model: LeastSquares, column: str) -> float:
    """The sum over the rows of log |d response / d column|, or NaN unless that slope keeps one sign."""
    response, rescaling = model.design.formula.response, 0.0
    while isinstance(response, Call) and response.function in ("center", "scale"):
        if response.function == "scale":
            rescaling -= model.n * math.log(model.design.learned[show(response)][1])
        response = response.arguments[0]
    if response == Name(column):
        return rescaling
    if model.data is None:
        return np.nan
    sample = model.data.sample
    try:
        # The response as a curve whose one parameter is the column, with a value for each row.
        curve = curve_of(f"1 ~ {show(response)}", [column], set(sample.frame.names) - {column})
    except (InvalidFormula, InvalidRequest):
        return np.nan
    evaluator = Evaluator(sample.frame, learned=model.design.learned)
    inputs = [evaluator.numbers(node).hi for node in curve.inputs]
    slopes = curve.linearized(evaluator.numbers(Name(column)).hi[None], inputs, sample.frame.n)[0]
    if not (np.isfinite(slopes).all() and ((slopes > 0).all() or (slopes < 0).all())):
        return np.nan
    return rescaling + total(np.log(np.abs(slopes)), sample.weights if sample.counted else None)
