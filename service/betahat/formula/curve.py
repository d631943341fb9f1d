"""The right side of a nonlinear formula: its value and its exact derivative by each parameter."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
from propcache.api import cached_property

from betahat.engine.linalg.dense import Array
from betahat.errors import InvalidFormula, InvalidRequest, UnknownColumn, listing, quote
from betahat.formula.evaluation import ARITHMETIC
from betahat.formula.functions import ELEMENTWISE, operands_of
from betahat.formula.syntax import Call, Chain, Group, Name, Node, Number, Unary, children, show
from betahat.formula.terms import column_uses, sides
from betahat.limits import checkpoint, require

_ONE, _MINUS_ONE = np.ones(1), -np.ones(1)

# From the argument and the value.
DERIVATIVES: dict[str, Callable[[Array, Array], Array]] = {
    "log": lambda x, value: 1 / x,
    "log2": lambda x, value: 1 / (x * math.log(2)),
    "log10": lambda x, value: 1 / (x * math.log(10)),
    "log1p": lambda x, value: 1 / (1 + x),
    "exp": lambda x, value: value,
    "sqrt": lambda x, value: 0.5 / value,
    "abs": lambda x, value: np.copysign(1, x),
    "sin": lambda x, value: np.cos(x),
    "cos": lambda x, value: -np.sin(x),
}
_Partial = Callable[[Array, Array, Array], Array] | None
# By the left operand and by the right one, from both and the value. None stands for 1.
_PARTIALS: dict[str, tuple[_Partial, _Partial]] = {
    "+": (None, None),
    "-": (None, lambda left, right, value: _MINUS_ONE),
    "*": (lambda left, right, value: right, lambda left, right, value: left),
    "/": (lambda left, right, value: 1 / right, lambda left, right, value: -value / right),
    "^": (
        lambda left, right, value: _vanishing_product(right, left ** (right - 1)),
        lambda left, right, value: _vanishing_product(value, np.log(left)),
    ),
}

_Gradient = dict[int, Array]
_Product = Callable[[Array, Array], Array]


@dataclass(frozen=True)
class _Point:
    parameters: Array
    inputs: list[Array]
    times: _Product


_Step = Callable[[_Point], tuple[Array, _Gradient]]


@dataclass(frozen=True)
class Curve:
    response: Node
    right: Node
    inputs: tuple[Node, ...]
    """The largest parts of the right side that hold no parameter."""
    constants: Mapping[str, float]
    _evaluate: _Step

    @cached_property
    def text(self) -> str:
        return f"{show(self.response)} ~ {show(self.right)}"

    def residual_at(self, parameters: Mapping[str, float]) -> Node:
        """An ordinary expression, which an Evaluator computes in double-double."""
        return Chain((self.response, _filled(self.right, {**self.constants, **parameters})), ("-",))

    def linearized(self, parameters: Array, inputs: list[Array], count: int) -> Array:
        """At `count` rows of the inputs: a row for the derivative by each parameter, then one for the value."""
        block = np.empty((len(parameters) + 1, count))
        for times in (np.multiply, _vanishing_product):
            block[-1], gradient = self._evaluate(_Point(parameters, inputs, times))
            for index, derivative in gradient.items():
                block[index] = derivative
            if math.isfinite(block.sum()):
                break
        return block


def curve_of(text: str, parameters: Collection[str], columns: Collection[str]) -> Curve:
    require("max_design_columns", len(parameters), "The number of parameters in `start`")
    response, right = sides(text)
    if shared := [name for name in parameters if name in columns]:
        raise InvalidRequest(f"`start` names {listing(shared)}, as does a column of the data. Rename the parameter.")
    if any(name in parameters for name in _names(response)):
        raise InvalidFormula(f"The response {quote(show(response))} holds a parameter. Move it to the right side.")
    if unused := sorted(set(parameters).difference(_names(right))):
        raise InvalidRequest(f"`start` names {listing(unused)}, which the formula does not use. Take it out.")
    constants = {} if "pi" in columns else {"pi": math.pi}
    compiler = _Compiler({name: index for index, name in enumerate(parameters)}, constants, {})
    evaluate = compiler.step(right)
    for name, _ in (use for node in (response, *compiler.inputs) for use in column_uses(node, columns)):
        if name not in columns:
            raise UnknownColumn(name, [*columns, *parameters], "`start` has no such parameter, and the data")
    return Curve(response, right, tuple(compiler.inputs), constants, evaluate)


@dataclass(frozen=True)
class _Compiler:
    """Turns the tree into nested functions that carry derivatives forward along with values."""

    positions: Mapping[str, int]
    constants: Mapping[str, float]
    inputs: dict[Node, int]

    def step(self, node: Node) -> _Step:
        checkpoint()
        if not any(name in self.positions or name in self.constants for name in _names(node)):
            index = self.inputs.setdefault(node, len(self.inputs))
            return lambda point: (point.inputs[index], {})
        match node:
            case Name(name) if name in self.positions:
                index = self.positions[name]
                return lambda point: (point.parameters[index : index + 1], {index: _ONE})
            case Name(name):
                constant = np.array([self.constants[name]])
                return lambda point: (constant, {})
            case Group(inner) | Call("I", (inner,)) | Unary("+", inner):
                return self.step(inner)
            case Unary("-", operand):
                return _applied(np.negative, lambda x, value: _MINUS_ONE, self.step(operand))
            case Call(function, _) if (operands := operands_of(node)) and function in DERIVATIVES:
                return _applied(ELEMENTWISE[function], DERIVATIVES[function], self.step(operands[0]))
            case Chain(operands, (first, *_)) if first in ARITHMETIC:
                return _chained(self.step(operands[0]), [(symbol, self.step(each)) for symbol, each in node.rest()])
        raise InvalidFormula(
            f"{quote(show(node))} has no derivative by its parameters. "
            f"They can stand in + - * / ^ and in {', '.join(DERIVATIVES)}."
        )


def _applied(function: Callable[[Array], Array], derivative: Callable[[Array, Array], Array], inner: _Step) -> _Step:
    def step(point: _Point) -> tuple[Array, _Gradient]:
        argument, gradient = inner(point)
        value = function(argument)
        return value, _scaled(gradient, derivative(argument, value), point.times)

    return step


def _chained(first: _Step, rest: list[tuple[str, _Step]]) -> _Step:
    def step(point: _Point) -> tuple[Array, _Gradient]:
        left, gradient = first(point)
        for symbol, operand in rest:
            right, other = operand(point)
            value, (by_left, by_right) = ARITHMETIC[symbol](left, right), _PARTIALS[symbol]
            if gradient and by_left:
                gradient = _scaled(gradient, by_left(left, right, value), point.times)
            if other and by_right:
                other = _scaled(other, by_right(left, right, value), point.times)
            for index, derivative in other.items():
                gradient[index] = gradient[index] + derivative if index in gradient else derivative
            left = value
        return left, gradient

    return step


def _scaled(gradient: _Gradient, factor: Array, times: _Product) -> _Gradient:
    if len(gradient) > 8:
        checkpoint()
    return {index: factor if each is _ONE else times(each, factor) for index, each in gradient.items()}


def _vanishing_product(first: Array, second: Array) -> Array:
    """Takes 0 × ∞ as 0, its limit for a dose of 0 raised to a power or in the far tail of a logistic curve."""
    return np.where((first == 0) | (second == 0), 0, first * second)


def _filled(node: Node, values: Mapping[str, float]) -> Node:
    match node:
        case Name(name) if name in values:
            return Number(values[name])
        case Group(inner):
            return Group(_filled(inner, values))
        case Unary(operator, operand):
            return Unary(operator, _filled(operand, values))
        case Call(_, arguments):
            return replace(node, arguments=tuple(_filled(each, values) for each in arguments))
        case Chain(operands, _):
            return replace(node, operands=tuple(_filled(each, values) for each in operands))
    return node


def _names(node: Node) -> Iterator[str]:
    if isinstance(node, Name):
        yield node.value
    for child in children(node):
        yield from _names(child)
