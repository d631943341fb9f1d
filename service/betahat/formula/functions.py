"""The functions that an expression may call."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from betahat.engine.linalg.dense import Array, length
from betahat.engine.linalg.double_double import DoubleDouble
from betahat.errors import InvalidFormula, quote, suggest
from betahat.formula.syntax import Call, Chain, Group, Name, Node, Number, show

ELEMENTWISE: dict[str, Callable[[Array], Array]] = {
    "log": np.log,
    "log2": np.log2,
    "log10": np.log10,
    "log1p": np.log1p,
    "exp": np.exp,
    "sqrt": np.sqrt,
    "abs": np.abs,
    "sin": np.sin,
    "cos": np.cos,
}
FACTOR_FUNCTIONS = ("C", "factor")
SEASONS = {
    "quarter": ("Q1", "Q2", "Q3", "Q4"),
    "month": ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"),
    "weekday": ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"),
}
_KNOWN = (
    *ELEMENTWISE,
    *FACTOR_FUNCTIONS,
    *SEASONS,
    "I",
    "center",
    "scale",
    "poly",
    "year",
    "offset",
    "is.na",
)
_HIGHEST_DEGREE = 100


@dataclass(frozen=True)
class Polynomial:
    argument: Node
    degree: int
    raw: bool


def operands_of(call: Call) -> tuple[Node, ...]:
    """The arguments that are expressions, once the call is known to be well-formed."""
    if call.function == "c":
        return call.arguments
    if call.function not in _KNOWN:
        hint = suggest(call.function, _KNOWN)
        hint = hint if hint.endswith("?") else f"The functions are {', '.join(_KNOWN)}."
        raise InvalidFormula(f"There is no function {quote(call.function)}. {hint}")
    if call.function == "poly":
        return (polynomial_of(call).argument,)
    if len(call.arguments) != 1:
        raise InvalidFormula(
            f"{call.function}() takes one argument, but {quote(show(call))} has {len(call.arguments)}."
        )
    return call.arguments


def polynomial_of(call: Call) -> Polynomial:
    degree, raw = 1.0, False
    for position, option in enumerate(call.arguments[1:] if call.arguments else [call]):
        match option:
            case Number(value) if position == 0:
                degree = value
            case Chain((Name("degree"), Number(value)), ("=",)):
                degree = value
            case Chain((Name("raw"), Name("TRUE" | "true" | "T" | "FALSE" | "false" | "F" as flag)), ("=",)):
                raw = flag[0] in "Tt"
            case _:
                raise InvalidFormula(f"Write {quote(show(call))} as poly(x, 3) or poly(x, 3, raw = TRUE).")
    if not (degree.is_integer() and 1 <= degree <= _HIGHEST_DEGREE):
        raise InvalidFormula(f"The degree in {quote(show(call))} must be a whole number from 1 to {_HIGHEST_DEGREE}.")
    return Polynomial(call.arguments[0], int(degree), raw)


def calendar(function: str, days: Array) -> Array:
    """The year, or the position of the season among its levels."""
    known = np.abs(days) < 1e9
    whole = np.floor(np.where(known, days, 0)).astype(np.int64)
    if function == "weekday":
        # 1970-01-01 was a Thursday.
        part = (whole + 3) % 7
    else:
        months = whole.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)
        part = months // 12 + 1970 if function == "year" else months % 12 // (3 if function == "quarter" else 1)
    return np.where(known, part, np.nan)


def location_and_spread(values: Array, counts: Array | None) -> tuple[float, float]:
    """The mean and standard deviation, as of rows repeated `counts` times. A spread of 0 is given as 1."""
    mean = values[0] + np.average(values - values[0], weights=counts)
    centred, n = values - mean, len(values) if counts is None else counts.sum()
    size = np.abs(centred).max() or 1
    spread = size * np.sqrt(np.average((centred / size) ** 2, weights=counts) * n / max(n - 1, 1))
    return float(mean), float(spread) or 1.0


def learn_recurrence(values: Array, degree: int, counts: Array | None) -> tuple[float, ...]:
    """What defines the orthonormal polynomials: a centre and the constant, then a shift and length per degree."""
    centre = location_and_spread(values, counts)[0]
    centred, root_counts = values - centre, np.ones_like(values) if counts is None else np.sqrt(counts)
    learned = [centre, 1 / float(length(root_counts))]
    earlier, current, size = np.zeros_like(values), root_counts * learned[1], 0.0
    for _ in range(degree):
        shift = float((centred * current) @ current)
        following = (centred - shift) * current - size * earlier
        largest = np.abs(following).max()
        size = float(largest * np.linalg.norm(following / largest))
        earlier, current = current, following / size
        learned += [shift, size]
    return tuple(learned)


def orthogonal_powers(values: DoubleDouble, recurrence: tuple[float, ...]) -> DoubleDouble:
    centred = values - DoubleDouble.of(recurrence[0])
    columns, size = [DoubleDouble.of(0), DoubleDouble.of(recurrence[1])], 0.0
    for shift, next_size in zip(recurrence[2::2], recurrence[3::2], strict=True):
        following = (centred - DoubleDouble.of(shift)) * columns[-1] - DoubleDouble.of(size) * columns[-2]
        size = next_size
        columns.append(following * DoubleDouble(1 / np.array([size])))
    return DoubleDouble.stack([column[None] for column in columns[2:]])


def raw_powers(values: DoubleDouble, degree: int) -> DoubleDouble:
    columns = [values]
    while len(columns) < degree:
        columns.append(columns[-1] * values)
    return DoubleDouble.stack([column[None] for column in columns])


def unwrapped(node: Node) -> Node:
    """Without the parentheses or I() around it."""
    match node:
        case Group(inner) | Call("I", (inner,)):
            return unwrapped(inner)
    return node


def column_of(node: Node) -> str | None:
    """The column that a variable is, bare or within C()."""
    match node:
        case Name(name):
            return name
        case Call(function, (Name(name),)) if function in FACTOR_FUNCTIONS:
            return name
    return None
