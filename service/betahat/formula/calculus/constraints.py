"""Reads constraints on the coefficients, such as `2*a - c = 1`, `a/b = 2` or `a > 0`."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from betahat.engine.linalg.dense import Array
from betahat.engine.linalg.double_double import DoubleDouble
from betahat.errors import InvalidFormula, InvalidRequest, NotEstimable, UnknownTerm, quote
from betahat.formula.calculus.derivatives import FAST, ONE, Differentiator, Dual, degree_of
from betahat.formula.evaluation import ARITHMETIC
from betahat.formula.functions import function_of
from betahat.formula.grammar import parse
from betahat.formula.lookup import Coefficients
from betahat.formula.operands import COMPARISONS
from betahat.formula.syntax import Call, Chain, Group, Node, Number, Unary, plain, with_children
from betahat.formula.transforms.elementwise import ELEMENTWISE

Alternative = Literal["two-sided", "greater", "less"]
_ALTERNATIVES: dict[str, Alternative] = {
    **dict.fromkeys(("=", "=="), "two-sided"),
    **dict.fromkeys((">", ">="), "greater"),
    **dict.fromkeys(("<", "<="), "less"),
}


@dataclass(frozen=True)
class Constraint:
    """A constraint's left side less its right, or if that is not linear, its tangent at the estimates."""

    vector: Array
    """The weight of each column of the design, then the value that their sum should have."""
    is_linear: bool
    alternative: Alternative


def read_constraint(text: str, coefficients: Coefficients, estimates: Array) -> Constraint:
    """Reads a constraint. `estimates` has one value for each column of the design, which is NaN if it is aliased."""
    match parse(text, "constraints"):
        case Chain((left, right), (symbol,)) if symbol in _ALTERNATIVES:
            difference, alternative = Chain((left, right), ("-",)), _ALTERNATIVES[symbol]
        case Chain(_, (symbol, *_)) if symbol in COMPARISONS:
            raise InvalidFormula(
                f"A constraint has one =, > or <, unlike {quote(text)}. Send a = b = c as a = b and b = c."
            )
        case expression:
            difference, alternative = Chain((expression, Number(0)), ("-",)), "two-sided"
    columns: dict[Node, int] = {}
    node = _resolved(difference, coefficients, columns)
    is_linear = degree_of(node, columns) <= 1
    point = np.zeros(len(estimates)) if is_linear else estimates
    if aliased := [leaf for leaf, column in columns.items() if np.isnan(point[column])]:
        raise NotEstimable(f"The data cannot test {quote(text)}, because {quote(plain(aliased[0]))} is aliased.")

    def dual(leaf: Node) -> Dual:
        if isinstance(leaf, Number):
            return DoubleDouble.of(leaf.value), {}
        return DoubleDouble.of(point[columns[leaf]]), {columns[leaf]: ONE}

    differentiator = Differentiator(lambda part: isinstance(part, Number) or part in columns)
    program = differentiator.program(node)
    value, gradient = program(list(map(dual, differentiator.leaves)), FAST)
    vector, used = np.zeros(len(estimates) + 1), list(gradient)
    vector[used] = [slope.hi[0] + 0.0 for slope in gradient.values()]
    vector[-1] = vector[used] @ point[used] - value.hi[0] + 0.0
    if not np.isfinite(vector).all():
        fault = "divides by 0 or overflows" if is_linear else "has no finite value or derivative at the estimates"
        raise InvalidRequest(f"The constraint {quote(text)} {fault}.")
    return Constraint(vector, is_linear, alternative)


def _resolved(node: Node, coefficients: Coefficients, columns: dict[Node, int]) -> Node:
    """The expression as it is to be computed. Each coefficient that it names is added to `columns`."""
    match node:
        case Number():
            return node
        case Chain((Unary("-", first), *rest), (":", *_) as operators):
            # As in R, the sign binds tighter than the colon.
            return Unary("-", _resolved(Chain((first, *rest), operators), coefficients, columns))
        case Unary("+" | "-", _):
            pass
        case Chain(_, (symbol, *_)) if symbol in ARITHMETIC:
            pass
        # log(x) is the coefficient of that term if there is one, and else the logarithm of x's.
        case _ if (column := coefficients.column(node)) is not None:
            columns[node] = column
            return node
        case Group() | Call() if isinstance(node, Group) or function_of(node) in ELEMENTWISE:
            pass
        case _:
            raise UnknownTerm(plain(node), coefficients.by_name, "coefficient")
    return with_children(node, lambda child: _resolved(child, coefficients, columns))
