"""Undoes the function that a response takes of a column, so that results can be given on the column's own scale."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial, reduce
from math import prod
from typing import Literal

import numpy as np

from betahat.engine.linalg.dense import Array
from betahat.engine.linalg.double_double import DoubleDouble
from betahat.errors import InvalidFormula
from betahat.formula.calculus.derivatives import FAST, Differentiator
from betahat.formula.evaluation import ARITHMETIC, Evaluator
from betahat.formula.frame import Frame
from betahat.formula.functions import transform_of, unwrapped
from betahat.formula.syntax import Call, Chain, Name, Node, Number, Unary, plain, show
from betahat.formula.transforms.protocol import Learned, Undoing

SignOf = Callable[[Node], int]
"""Gives the side of 0 to which an expression keeps in the fitted rows, or 0 if that is not known."""


@dataclass(frozen=True)
class Inverse:
    """Maps values of a response back to those of an expression inside it."""

    of: str
    """The name of the column, or the text of the expression, whose values it gives."""
    steps: tuple[Undoing, ...]
    """From the outermost function inwards. There are none for a bare column."""

    def undo(self, values: Array) -> Array:
        """Maps values of the response back. One that the response cannot take gives NaN."""
        return reduce(lambda result, step: step.undo(result), self.steps, values)

    def interval(self, low: Array, high: Array) -> tuple[Array, Array]:
        """Maps the ends of intervals back, the lower end first."""
        return (self.undo(low), self.undo(high)) if self.increases else (self.undo(high), self.undo(low))

    @property
    def increases(self) -> bool:
        """Whether the response rises with what it is a function of."""
        return sum(not step.increases for step in self.steps) % 2 == 0

    @property
    def log_rate(self) -> float | None:
        """For a logarithm of a linear function: by how much its natural logarithm rises as the response does by 1."""
        curved = [index for index, step in enumerate(self.steps) if step.slope is None]
        if len(curved) != 1 or (log_of_base := self.steps[curved[0]].log_of_base) is None:
            return None
        return log_of_base * prod(step.slope or 0 for step in self.steps[: curved[0]])

    @property
    def is_proportional(self) -> bool:
        """Whether it is a logarithm of a multiple, as log(2*y) is and log(y + 1) is not, so that ratios are y's own."""
        rate = self.log_rate
        return rate is not None and self.undo(np.array([-np.inf * rate]))[0] == 0


def inverse_of(response: Node, learned: Learned, frame: Frame | None = None) -> Inverse | None:
    """Undoes a response that is a monotone function of one column, or else gives None.

    1/y and y^2 are monotone only on one side of 0, so they need the fitted rows in `frame` to tell which.
    """
    inverse, core = peel(response, learned, partial(sign_in, frame, learned))
    return inverse if isinstance(core, Name) else None


def peel(response: Node, learned: Learned, sign_of: SignOf) -> tuple[Inverse, Node]:
    """Undoes each monotone function around a response, and gives the expression that is left inside them."""
    steps = list(_peeled(response, learned, sign_of))
    core = unwrapped(steps[-1][1] if steps else response)
    return Inverse(plain(core), tuple(step for step, _ in steps)), core


def sign_in(frame: Frame | None, learned: Learned, node: Node) -> Literal[-1, 0, 1]:
    """Gives 1 or -1 if the expression keeps to that side of 0 in the rows, and else 0."""
    if frame is None:
        return 0
    values = Evaluator(frame, learned=learned).numbers(node).hi
    return 1 if (values >= 0).all() else -1 if (values <= 0).all() else 0


def own_units(response: Node, learned: Learned, frame: Frame | None) -> Inverse:
    """Undoes as much of a response as can be undone, which may be nothing."""
    found = inverse_of(response, learned, frame) or logarithm_of(response, learned)
    return found or Inverse(plain(unwrapped(response)), ())


def logarithm_of(response: Node, learned: Learned) -> Inverse | None:
    """Undoes a logarithm with the linear functions around and inside it, or gives None for another response.

    What remains is a column for log(y + 1), and an expression for log(y/area).
    """
    found: Inverse | None = None
    steps: list[Undoing] = []
    for step, inner in _peeled(response, learned, lambda _: 0):
        if step.slope is None and (found or step.log_of_base is None):
            break
        steps.append(step)
        if found or step.log_of_base is not None:
            found = Inverse(plain(unwrapped(inner)), tuple(steps))
    return found


def _peeled(node: Node, learned: Learned, sign_of: SignOf) -> Iterator[tuple[Undoing, Node]]:
    """Each monotone function from the outside in, with its argument."""
    while True:
        step: Undoing | None = None
        match node := unwrapped(node):
            case Unary("+" | "-" as sign, inner):
                step = _linear(1 if sign == "+" else -1, 0)
            case Call(_, (inner, *_)) if transform := transform_of(node):
                step = transform.inverse(learned.get(show(node), ()))
            case Chain((*others, last), (*earlier, symbol)) if symbol in ARITHMETIC:
                left = Chain(tuple(others), tuple(earlier)) if earlier else others[0]
                is_first = (constant := _constant(last)) is not None
                inner, constant = (left, constant) if is_first else (last, _constant(left))
                if constant is not None:
                    step = _arithmetic(symbol, constant, is_first, partial(sign_of, inner))
        if step is None:
            return
        yield step, inner
        node = inner


def _arithmetic(symbol: str, constant: float, is_first: bool, sign: Callable[[], int]) -> Undoing | None:
    """For an operation between a constant and an operand, which has that `sign` and stands first if `is_first`."""
    match symbol, is_first:
        case "+", _:
            return _linear(1, -constant)
        case "-", _:
            return _linear(1 if is_first else -1, constant)
        case _ if constant == 0:
            return None
        case "*", _:
            return _linear(1 / constant, 0)
        case "/", True:
            return _linear(constant, 0)
        case "/", False:
            return _power(-1.0, constant, sign)
        case "^", True:
            return _power(constant, 1.0, sign)
    if constant < 0 or constant == 1:
        return None
    return Undoing(lambda z: np.log(z) / np.log(constant), increases=constant > 1)


def _linear(slope: float, intercept: float) -> Undoing:
    return Undoing(lambda z: slope * z + intercept, increases=slope > 0, slope=slope)


def _power(exponent: float, factor: float, sign: Callable[[], int]) -> Undoing | None:
    """For factor × operand^exponent."""
    if exponent > 0 and exponent % 2 == 1:
        return Undoing(lambda z: np.sign(z) * np.abs(z) ** (1 / exponent))
    if not (side := sign() if exponent.is_integer() else 1):
        return None
    scale = factor * side**exponent
    return Undoing(
        lambda z: side * np.where(z / scale < 0, np.nan, z / scale) ** (1 / exponent),
        increases=scale * exponent * side > 0,
    )


def _constant(node: Node) -> float | None:
    """The value of an expression of numbers alone."""
    differentiator = Differentiator(lambda part: isinstance(part, Number))
    try:
        program = differentiator.program(node)
    except InvalidFormula:
        return None
    leaves = [DoubleDouble.of(leaf.value) for leaf in differentiator.leaves if isinstance(leaf, Number)]
    value = float(program([(leaf, {}) for leaf in leaves], FAST)[0].hi.flat[0])
    return value if np.isfinite(value) else None
