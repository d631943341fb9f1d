"""The functions of one number that learn nothing, such as log."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from betahat.engine.linalg.dense import Array
from betahat.engine.linalg.double_double import DoubleDouble
from betahat.formula.transforms.protocol import Operands, State, Transform, Undoing


@dataclass(frozen=True)
class Elementwise(Transform):
    """A function that numpy computes, to a double's precision."""

    function: Callable[[Array], Array]
    slope: Callable[[Array, Array], Array]
    """From the argument and the value."""
    undoing: Undoing | None = None

    def apply(self, operands: Operands, state: State) -> DoubleDouble:
        """Compute the function of each value."""
        return DoubleDouble(self.function(operands[0].hi))

    def derivative(self, operands: Operands, value: DoubleDouble, state: State) -> Operands:
        """Compute the function's slope at each value."""
        return (DoubleDouble(self.slope(operands[0].hi, value.hi)),)

    def inverse(self, state: State) -> Undoing | None:
        """Give the inverse, if the function is monotone."""
        return self.undoing


_LOG_2, _LOG_10 = math.log(2), math.log(10)

ELEMENTWISE = {
    "log": Elementwise(np.log, lambda x, value: 1 / x, Undoing(np.exp, log_of_base=1)),
    "log2": Elementwise(np.log2, lambda x, value: 1 / (x * _LOG_2), Undoing(np.exp2, log_of_base=_LOG_2)),
    "log10": Elementwise(np.log10, lambda x, value: 1 / (x * _LOG_10), Undoing(lambda z: 10**z, log_of_base=_LOG_10)),
    "log1p": Elementwise(np.log1p, lambda x, value: 1 / (1 + x), Undoing(np.expm1, log_of_base=1)),
    "exp": Elementwise(np.exp, lambda x, value: value, Undoing(np.log)),
    "sqrt": Elementwise(np.sqrt, lambda x, value: 0.5 / value, Undoing(lambda z: np.where(z < 0, np.nan, z * z))),
    "abs": Elementwise(np.abs, lambda x, value: np.sign(x)),
    "sin": Elementwise(np.sin, lambda x, value: np.cos(x)),
    "cos": Elementwise(np.cos, lambda x, value: -np.sin(x)),
    "tan": Elementwise(np.tan, lambda x, value: 1 + value * value),
    "atan": Elementwise(
        np.arctan,
        lambda x, value: 1 / (1 + x * x),
        Undoing(lambda z: np.where(np.abs(z) < np.pi / 2, np.tan(z), np.nan)),
    ),
    # 1 - value² would lose every digit in the tails.
    "tanh": Elementwise(np.tanh, lambda x, value: np.cosh(x) ** -2.0, Undoing(np.arctanh)),
    "asinh": Elementwise(np.arcsinh, lambda x, value: 1 / np.hypot(1, x), Undoing(np.sinh)),
}
