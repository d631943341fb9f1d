"""Evaluates expressions on the rows of a frame. Arithmetic is in double-double, so powers arrive unrounded."""

import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import reduce
from typing import Literal

import numpy as np

from betahat.data.values import Categories, Numbers, label_of
from betahat.engine.linalg.dense import Array
from betahat.engine.linalg.double_double import DoubleDouble
from betahat.errors import InvalidFormula, InvalidRequest, InvalidValue, listing, quote, suggest
from betahat.formula import functions
from betahat.formula.frame import Frame, missing_in, relabel
from betahat.formula.syntax import Call, Chain, Group, Name, Node, Number, Text, Unary, show
from betahat.formula.terms import CONSTANTS, column_uses
from betahat.limits import checkpoint

ARITHMETIC = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "^": operator.pow,
}
_COMPARISONS: dict[str, Callable[[Array, Array], np.typing.NDArray[np.bool_]]] = {
    "==": np.equal,
    "=": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
}
_BOOLEAN_LEVELS = ("false", "true")

Learned = dict[str, tuple[float, ...]]
"""What each poly(), scale() and center() took from the fitted rows, by its text."""


@dataclass(frozen=True)
class Quantity:
    values: DoubleDouble
    """One for each row, or one for all. NaN is unknown."""
    kind: Literal["number", "date", "truth"] = "number"


Value = Quantity | Categories | str


@dataclass
class Evaluator:
    frame: Frame
    strict: bool = True
    """Whether a result outside the real numbers is refused. If not, it becomes unknown."""
    learned: Learned = field(default_factory=dict)
    counts: Array | None = None
    """How many times each row counts in what poly(), scale() and center() learn."""

    def variable(self, node: Node) -> DoubleDouble | Categories:
        """A term's variable: categories, or numeric columns with one in each row."""
        if isinstance(node, Call) and node.function == "poly":
            return self._polynomial(node)
        value = self.value(node)
        if isinstance(value, Categories):
            return self.frame.ordered(node.value, value) if isinstance(node, Name) else value
        if isinstance(value, Quantity) and value.kind == "truth":
            return self._categories(node, value)
        return self._every_row(self._as_numbers(node, value))[None]

    def numbers(self, node: Node) -> DoubleDouble:
        return self._every_row(self._operand(node))

    def truth(self, node: Node) -> Array:
        """1 or 0 for each row, or NaN where it is unknown."""
        value = self.value(node)
        if not (value.is_boolean if isinstance(value, Categories) else getattr(value, "kind", "") == "truth"):
            raise InvalidFormula(f'{quote(show(node))} is not a condition. Write one like x > 0 or g == "West".')
        return self._every_row(self._as_numbers(node, value)).hi

    def value(self, node: Node) -> Value:
        checkpoint()
        match node:
            case Name(name) if name in CONSTANTS and name not in self.frame.names:
                return Quantity(DoubleDouble.of(CONSTANTS[name]), "truth")
            case Name(name):
                read = self.frame.read(name)
                if isinstance(read, Numbers):
                    return Quantity(DoubleDouble(read.values), "date" if read.is_date else "number")
                return read
            case Number(number):
                return Quantity(DoubleDouble.of(number))
            case Text(text):
                return text
            case Group(inner) | Call("I", (inner,)):
                return self.value(inner)
            case Unary("!", operand):
                return Quantity(DoubleDouble(1 - self.truth(operand)), "truth")
            case Unary(sign, operand):
                return Quantity(self._operand(operand).scaled(-1.0 if sign == "-" else 1.0))
            case Call():
                return self._call(node, functions.operands_of(node))
            case Chain(operands, (first, *_)) if first in ARITHMETIC:
                total = self._operand(operands[0])
                for symbol, operand in node.rest():
                    total = ARITHMETIC[symbol](total, self._operand(operand))
                return Quantity(self._real(node, total))
            case Chain(operands, ("&" | "|" as joint, *_)):
                return _joined(joint, map(self.truth, operands))
            case Chain((left, right), (symbol,)) if symbol in _COMPARISONS:
                return Quantity(DoubleDouble(self._compare(node, symbol, self.value(left), self.value(right))), "truth")
            case Chain((left, Call("c", options)), ("%in%",)) if options:
                value = self.value(left)
                return _joined("|", (self._compare(node, "==", value, self.value(each)) for each in options))
            case Chain(_, (first, *_)) if first in _COMPARISONS:
                raise InvalidFormula(f"{quote(show(node))} chains comparisons. Join them with &.")
        raise InvalidFormula(f"{quote(show(node))} is not an expression that has a value for each row.")

    def _call(self, node: Call, operands: tuple[Node, ...]) -> Value:
        function = node.function
        if function in ("poly", "offset", "c"):
            place = "after %in%" if function == "c" else "as a term on the right side of a formula"
            raise InvalidFormula(f"{function}() can only stand {place}, not inside an expression.")
        argument = operands[0]
        if function in functions.FACTOR_FUNCTIONS:
            if isinstance(argument, Name):
                read = self.frame.read(argument.value, as_categories=True)
                assert isinstance(read, Categories)
                return self.frame.ordered(argument.value, read)
            return self._categories(argument, self.value(argument))
        if function == "is.na":
            value = self.value(argument)
            gaps = value.codes < 0 if isinstance(value, Categories) else np.isnan(self._as_numbers(node, value).hi)
            return Quantity(DoubleDouble(gaps.astype(float)), "truth")
        if function == "year" or function in functions.SEASONS:
            return self._calendar(function, argument)
        values = self.numbers(argument)
        if function in functions.ELEMENTWISE:
            return Quantity(self._real(node, DoubleDouble(functions.ELEMENTWISE[function](values.hi))))
        if self._must_learn(text := show(node), 2):
            present = values.hi if self.strict else values.hi[~np.isnan(values.hi)]
            self.learned[text] = functions.location_and_spread(present if len(present) else values.hi, self.counts)
        mean, spread = self.learned[text]
        centred = values - DoubleDouble.of(mean)
        return Quantity(self._real(node, centred / DoubleDouble.of(spread) if function == "scale" else centred))

    def _calendar(self, function: str, argument: Node) -> Value:
        days = self.value(argument)
        if not isinstance(days, Quantity) or days.kind != "date":
            raise InvalidValue(f"{function}() needs dates, such as 2024-03-31, but {quote(show(argument))} holds none.")
        part = functions.calendar(function, days.values.hi)
        if function == "year":
            return Quantity(DoubleDouble(part))
        return Categories(np.nan_to_num(part, nan=-1).astype(np.int32), functions.SEASONS[function])

    def _polynomial(self, node: Call) -> DoubleDouble:
        polynomial = functions.polynomial_of(node)
        values = self.numbers(polynomial.argument)
        if polynomial.raw:
            return self._real(node, functions.raw_powers(values, polynomial.degree))
        if self._must_learn(text := show(node), 2 + 2 * polynomial.degree):
            if (distinct := len(np.unique(values.hi))) <= polynomial.degree:
                raise InvalidValue(
                    f"{quote(text)} needs more distinct values than its degree, and the rows hold {distinct}. "
                    "Lower the degree."
                )
            self.learned[text] = functions.learn_recurrence(values.hi, polynomial.degree, self.counts)
        return self._real(node, functions.orthogonal_powers(values, self.learned[text]))

    def _must_learn(self, text: str, size: int) -> bool:
        if self.frame.is_new and len(self.learned.get(text, ())) != size:
            raise InvalidRequest(f"`model` lacks the fitted state of {quote(text)}. Send it as it was exported.")
        return text not in self.learned

    def _categories(self, node: Node, value: Value) -> Categories:
        if isinstance(value, Categories):
            return value
        numbers = self._every_row(self._as_numbers(node, value)).hi
        if isinstance(value, Quantity) and value.kind == "truth":
            return Categories(np.nan_to_num(numbers, nan=-1).astype(np.int32), _BOOLEAN_LEVELS, is_boolean=True)
        distinct, codes = np.unique(numbers, return_inverse=True)
        checkpoint()
        return Categories(
            np.where(np.isnan(numbers), -1, codes).astype(np.int32), tuple(map(label_of, distinct.tolist()))
        )

    def _compare(self, node: Node, symbol: str, left: Value, right: Value) -> Array:
        if any(isinstance(side, Categories) for side in (left, right)):
            if symbol not in ("==", "=", "!="):
                raise InvalidValue(f"{quote(show(node))} orders categories. Compare them with ==, != or %in%.")
            first, second = (
                self._codes(node, left, right) if isinstance(left, Categories) else self._codes(node, right, left)
            )
        else:
            first, second = self._comparable(node, left, right), self._comparable(node, right, left)
        return np.where(np.isnan(first) | np.isnan(second), np.nan, _COMPARISONS[symbol](first, second))

    def _codes(self, node: Node, found: Value, other: Value) -> tuple[Array, Array]:
        assert isinstance(found, Categories)
        own = np.where(found.codes < 0, np.nan, found.codes)
        if isinstance(other, Categories):
            return own, np.where(other.codes < 0, np.nan, relabel(other, found.levels))
        if isinstance(other, Quantity):
            if other.values.hi.size > 1:
                raise InvalidValue(f"{quote(show(node))} compares categories with numbers.")
            number = float(other.values.hi[0])
            other = label_of(bool(number) if other.kind == "truth" else number)
        if other in found.levels:
            return own, np.array([float(found.levels.index(other))])
        # A near miss is a slip of the pen, and would quietly keep every row or none.
        if not self.frame.is_new and other.strip().casefold() in (level.casefold() for level in found.levels):
            raise InvalidValue(f"In {quote(show(node))}, no row holds {quote(other)}. {suggest(other, found.levels)}")
        return own, np.array([-1.0])

    def _comparable(self, node: Node, value: Value, other: Value) -> Array:
        if not isinstance(value, str):
            return self._as_numbers(node, value).hi
        is_date = isinstance(other, Quantity) and other.kind == "date"
        try:
            if not is_date:
                return np.array([float(value)])
            moment = datetime.fromisoformat(value)
        except ValueError:
            wanted = 'a date, such as "2024-03-31"' if is_date else "a number"
            raise InvalidValue(f"In {quote(show(node))}, {quote(value)} should be {wanted}.") from None
        return np.array([moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / 86_400])

    def _operand(self, node: Node) -> DoubleDouble:
        return self._as_numbers(node, self.value(node))

    def _as_numbers(self, node: Node, value: Value) -> DoubleDouble:
        if isinstance(value, Quantity):
            return value.values
        if isinstance(value, str):
            raise InvalidFormula(
                f"The text {quote(value)} stands where a number is needed. Name a column in backticks."
            )
        if value.is_boolean:
            return DoubleDouble(np.array([*(level == "true" for level in value.levels), np.nan])[value.codes])
        example = f" such as {quote(value.levels[0])}" if value.levels and missing_in(value) is None else ""
        raise InvalidValue(f"{quote(show(node))} holds categories{example}, where numbers are needed.")

    def _every_row(self, values: DoubleDouble) -> DoubleDouble:
        return values if len(values.hi) == self.frame.n else values.map(lambda one: np.full(self.frame.n, one[0]))

    def _real(self, node: Node, values: DoubleDouble) -> DoubleDouble:
        finite = np.isfinite(values.hi)
        if finite.all():
            return values
        if not self.strict:
            return values.map(lambda part: np.where(finite, part, np.nan))
        row = self.frame.row_numbers[np.atleast_2d(finite).all(axis=0).argmin()]
        columns = listing(dict.fromkeys(name for name, _ in column_uses(node, self.frame.names)))
        raise InvalidValue(
            f"{quote(show(node))} is not a finite real number in row {row}{columns and f' of column {columns}'}. "
            "Use another transform, or leave such rows out with `where`."
        )


def _joined(joint: str, conditions: Iterable[Array]) -> Quantity:
    """Three-valued logic, as in R and SQL: with unknown as one half, `and` is the least and `or` the most."""
    result = reduce(np.minimum if joint == "&" else np.maximum, (np.nan_to_num(each, nan=0.5) for each in conditions))
    return Quantity(DoubleDouble(np.where(result == 0.5, np.nan, result)), "truth")
