"""Reads linear constraints on the coefficients, such as `2*a - c = 1`."""

import numpy as np

from betahat.engine.linalg.dense import Array
from betahat.errors import InvalidFormula, InvalidRequest, UnknownTerm, quote
from betahat.formula.evaluation import ARITHMETIC
from betahat.formula.grammar import parse
from betahat.formula.lookup import Coefficients
from betahat.formula.syntax import Chain, Group, Node, Number, Unary, plain, show


def read_constraint(text: str, coefficients: Coefficients) -> Array:
    """The weight of each column of the design in left minus right, then the value that their sum should have."""
    match parse(text, "constraints"):
        case Chain((left, right), ("=" | "==",)):
            vector = _linear(left, coefficients) - _linear(right, coefficients)
        case Chain(_, ("=" | "==" | "<" | ">" | "<=" | ">=" | "!=", *_)):
            raise InvalidFormula(
                f"A constraint is one equation, unlike {quote(text)}. Send a = b = c as a = b and b = c."
            )
        case expression:
            vector = _linear(expression, coefficients)
    if not np.isfinite(vector).all():
        raise InvalidRequest(f"The constraint {quote(text)} divides by 0 or overflows.")
    vector[-1] = 0 - vector[-1]
    return vector


def _linear(node: Node, coefficients: Coefficients) -> Array:
    """Weights, then a constant term."""
    vector = np.zeros(len(coefficients.design.names) + 1)
    match node:
        case Number(value):
            vector[-1] = value
        case Unary("+" | "-" as sign, operand):
            return _combine(node, sign, vector, _linear(operand, coefficients))
        case Chain(operands, (symbol, *_)) if symbol in ARITHMETIC:
            vector = _linear(operands[0], coefficients)
            for symbol, operand in node.rest():
                vector = _combine(node, symbol, vector, _linear(operand, coefficients))
        case Chain((Unary("-", first), *rest), (":", *_) as operators):
            # As in R, the sign binds tighter than the colon.
            return -_linear(Chain((first, *rest), operators), coefficients)
        case _ if (column := coefficients.column(node)) is not None:
            vector[column] = 1
        case Group(inner):
            return _linear(inner, coefficients)
        case _:
            raise UnknownTerm(plain(node), coefficients.by_name, "coefficient")
    return vector


def _combine(node: Node, symbol: str, left: Array, right: Array) -> Array:
    if symbol in "+-":
        return left + right if symbol == "+" else left - right
    if symbol == "*" and not left[:-1].any():
        return right * float(left[-1])
    if not right[:-1].any() and (symbol != "^" or not left[:-1].any()):
        if symbol == "^":
            return np.append(left[:-1], left[-1] ** right[-1])
        return left * float(right[-1]) if symbol == "*" else left / float(right[-1])
    raise InvalidFormula(
        f"{quote(show(node))} is not linear in the coefficients. An interaction's coefficient is written a:b."
    )
