"""Exact derivatives of expressions: the chain rule, carried forward through the tree along with the values."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from betahat.engine.linalg.double_double import DoubleDouble
from betahat.errors import InvalidFormula, quote
from betahat.formula.design import Variable
from betahat.formula.evaluation import ARITHMETIC, Evaluator
from betahat.formula.functions import function_of, lag_of, operands_of, transform_of, unwrapped
from betahat.formula.operands import as_numbers
from betahat.formula.syntax import Call, Chain, Group, Name, Node, Unary, children, show
from betahat.formula.terms import column_uses
from betahat.formula.transforms.protocol import Learned, State, Transform
from betahat.limits import checkpoint

ONE, _MINUS_ONE = DoubleDouble.of(1), DoubleDouble.of(-1)

Dual = tuple[DoubleDouble, Mapping[int, DoubleDouble]]
"""A value, and its derivative by each numbered unknown on which it depends."""
Arithmetic = Mapping[str, Callable[[DoubleDouble, DoubleDouble], DoubleDouble]]
"""The five operators, and as "chain" the product of two derivatives."""


def _vanishing(first: DoubleDouble, second: DoubleDouble, product: DoubleDouble) -> DoubleDouble:
    """Takes 0 × ∞ as 0, its limit for a dose of 0 raised to a power or in the far tail of a logistic curve."""
    is_zero = (first.hi == 0) | (second.hi == 0)
    return product.map(lambda part: np.where(is_zero, 0, part))


FAST: Arithmetic = {
    "+": lambda a, b: DoubleDouble(a.hi + b.hi),
    "-": lambda a, b: DoubleDouble(a.hi - b.hi),
    "*": lambda a, b: DoubleDouble(a.hi * b.hi),
    "/": lambda a, b: DoubleDouble(a.hi / b.hi),
    "^": lambda a, b: DoubleDouble(a.hi**b.hi),
    "chain": lambda a, b: DoubleDouble(a.hi * b.hi),
}
"""In doubles."""
WITH_LIMITS: Arithmetic = {**FAST, "chain": lambda a, b: _vanishing(a, b, FAST["*"](a, b))}
"""In doubles, with limits where FAST has none."""
PRECISE: Arithmetic = {**ARITHMETIC, "chain": lambda a, b: _vanishing(a, b, a * b)}
"""In double-double, with limits."""

_Partial = Callable[[Arithmetic, DoubleDouble, DoubleDouble, DoubleDouble], DoubleDouble]
# By the left operand and by the right one, from both and the value.
_PARTIALS: dict[str, tuple[_Partial, _Partial]] = {
    "+": (lambda do, left, right, value: ONE, lambda do, left, right, value: ONE),
    "-": (lambda do, left, right, value: ONE, lambda do, left, right, value: _MINUS_ONE),
    "*": (lambda do, left, right, value: right, lambda do, left, right, value: left),
    "/": (lambda do, left, right, value: do["/"](ONE, right), lambda do, left, right, value: -do["/"](value, right)),
    "^": (
        lambda do, left, right, value: do["chain"](right, do["^"](left, do["-"](right, ONE))),
        lambda do, left, right, value: do["chain"](value, DoubleDouble(np.log(left.hi))),
    ),
}

Program = Callable[[Sequence[Dual], Arithmetic], Dual]
"""Computes an expression and its derivatives from those of its leaves."""


@dataclass(frozen=True)
class Differentiator:
    """Turns expressions into programs. The caller says which parts are leaves, and supplies their values."""

    is_leaf: Callable[[Node], bool]
    learned: Learned = field(default_factory=dict)
    leaves: dict[Node, int] = field(default_factory=dict)
    """Each leaf met so far, with its position among those that a program takes."""

    def program(self, node: Node) -> Program:
        """Compiles an expression, and refuses one in which a part that is no leaf has no derivative."""
        checkpoint()
        if self.is_leaf(node):
            index = self.leaves.setdefault(node, len(self.leaves))
            return lambda leaves, do: leaves[index]
        if (inner := unwrapped(node)) is not node:
            return self.program(children(node)[0])
        match inner:
            case Unary("+" | "-" as sign, operand):
                return _chained(
                    lambda leaves, do: (ONE if sign == "+" else _MINUS_ONE, {}), [("*", self.program(operand))]
                )
            case Chain(operands, (first, *_)) if first in ARITHMETIC:
                rest = [(symbol, self.program(operand)) for symbol, operand in inner.rest()]
                return _chained(self.program(operands[0]), rest)
            case Call() if (transform := transform_of(inner)) and not transform.levels:
                state = self.learned.get(show(inner), ())
                if transform.accepts(state):
                    return _applied(transform, state, [self.program(each) for each in operands_of(inner)])
        raise InvalidFormula(
            f"{quote(show(node))} has no derivative. Parameters and coefficients can stand in + - * / ^ "
            "and in functions such as log, exp and pmax, but not in conditions or in what learns from the rows."
        )


def derivative(evaluator: Evaluator, node: Node, column: str) -> DoubleDouble:
    """Differentiates a numeric variable by a column, on the evaluator's rows and with what it has learned.

    The result is shaped as `evaluator.variable(node)` is, and is not finite where there is no derivative.
    Conditions and categories count as constant, as they are between their `jumps`. The column moves in every
    period at once, so lag(x) has the derivative 1 and diff(x) has 0.
    """
    names = evaluator.frame.names
    if not _reads(node, column, names):
        return DoubleDouble(np.zeros((len(Variable(node).suffixes(all_levels=False)), evaluator.frame.n)))

    def is_leaf(part: Node) -> bool:
        return isinstance(part, Name) or bool(lag_of(part)) or _is_stepwise(part) or not _reads(part, column, names)

    differentiator, lenient = Differentiator(is_leaf, evaluator.learned), replace(evaluator, strict=False)
    program = differentiator.program(node)

    def dual(leaf: Node) -> Dual:
        value = as_numbers(leaf, lenient.value(leaf))
        if not (isinstance(leaf, Call) and lag_of(leaf) and _reads(leaf, column, names)):
            return value, {0: ONE} if leaf == Name(column) else {}
        earlier = derivative(lenient.looking_back(leaf)[0], leaf.arguments[0], column)[0]
        return value, {
            0: earlier if leaf.function == "lag" else derivative(lenient, leaf.arguments[0], column)[0] - earlier
        }

    leaves = list(map(dual, differentiator.leaves))
    value, gradient = program(leaves, PRECISE)
    slopes, undefined = (
        gradient.get(0, DoubleDouble.of(0)),
        ~np.isfinite(np.atleast_2d(value.hi)) | np.zeros(evaluator.frame.n, dtype=bool),
    )
    return slopes.map(lambda part: np.where(undefined, np.nan, part))


def jumps(node: Node, column: str, names: Collection[str]) -> bool:
    """Says whether an expression may change in steps with a column, as cut(x, …) and I(x > 10) do with x."""
    if _is_stepwise(node):
        return _reads(node, column, names)
    return any(jumps(child, column, names) for child in children(node))


def degree_of(node: Node, unknowns: Collection[Node]) -> float:
    """Gives an expression's degree as a polynomial in some of its parts, or infinity where that is not plain."""
    if node in unknowns:
        return 1
    degrees = [degree_of(child, unknowns) for child in children(node)]
    match node:
        case Group() | Unary() | Call("I", _) | Chain(_, ("+" | "-", *_)):
            return max(degrees)
        case Chain(_, operators) if operators[0] in ("*", "/"):
            divides = any(degree for symbol, degree in zip(operators, degrees[1:], strict=True) if symbol == "/")
            return np.inf if divides else sum(degrees)
    return np.inf if any(degrees) else 0


def _reads(node: Node, column: str, names: Collection[str]) -> bool:
    return any(name == column for name, _ in column_uses(node, names))


def _is_stepwise(node: Node) -> bool:
    match node:
        case Chain(_, (first, *_)):
            return first not in ARITHMETIC
        case Unary("!", _):
            return True
        case Call() if function_of(node) not in ("I", "c", "lag", "diff"):
            return (transform := transform_of(node)) is None or transform.levels is not None
    return False


def _applied(transform: Transform, state: State, arguments: list[Program]) -> Program:
    def program(leaves: Sequence[Dual], do: Arithmetic) -> Dual:
        operands, inner = zip(*(argument(leaves, do) for argument in arguments), strict=True)
        value = transform.apply(operands, state)
        gradient: dict[int, DoubleDouble] = {}
        for partial, of_operand in zip(transform.derivative(operands, value, state), inner, strict=True):
            _accumulate(gradient, of_operand, partial, do)
        return value, gradient

    return program


def _chained(first: Program, rest: list[tuple[str, Program]]) -> Program:
    def program(leaves: Sequence[Dual], do: Arithmetic) -> Dual:
        left, of_left = first(leaves, do)
        for symbol, operand in rest:
            right, of_right = operand(leaves, do)
            value, (by_left, by_right) = do[symbol](left, right), _PARTIALS[symbol]
            gradient: dict[int, DoubleDouble] = {}
            if of_left:
                _accumulate(gradient, of_left, by_left(do, left, right, value), do)
            if of_right:
                _accumulate(gradient, of_right, by_right(do, left, right, value), do)
            left, of_left = value, gradient
        return left, of_left

    return program


def _accumulate(
    total: dict[int, DoubleDouble], inner: Mapping[int, DoubleDouble], outer: DoubleDouble, do: Arithmetic
) -> None:
    if len(inner) > 8:
        checkpoint()
    if outer is ONE and not total:
        total.update(inner)
        return
    for index, each in inner.items():
        product = outer if each is ONE else each if outer is ONE else do["chain"](each, outer)
        total[index] = do["+"](total[index], product) if index in total else product
