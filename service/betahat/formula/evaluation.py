"""Evaluates expressions on the rows of a frame. Arithmetic is in double-double, so powers arrive unrounded."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from betahat.data.periods import as_dates, days_of
from betahat.data.values import Categories, Numbers
from betahat.engine.linalg.dense import Array, Indices
from betahat.engine.linalg.double_double import DoubleDouble
from betahat.errors import InvalidFormula, InvalidRequest, InvalidValue, UnknownColumn, listing, quote
from betahat.formula.frame import Frame, relabel
from betahat.formula.functions import function_of, lag_of, operands_of, reference_of, transform_of
from betahat.formula.operands import (
    COMPARISONS,
    Quantity,
    Value,
    as_categories,
    as_numbers,
    codes_of,
    compare,
    either_category,
    is_condition,
    is_missing,
    joined,
)
from betahat.formula.slips import misplaced_text
from betahat.formula.syntax import Call, Chain, Group, Name, Node, Number, Text, Unary, show
from betahat.formula.terms import CONSTANTS, columns_in, require_columns
from betahat.formula.transforms.protocol import CannotLearn, Learned, Operands, State, Transform
from betahat.formula.transforms.seasons import IN_YEARS, SEASONS, calendar
from betahat.limits import checkpoint

ARITHMETIC: dict[str, Callable[[DoubleDouble, DoubleDouble], DoubleDouble]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "^": operator.pow,
}


@dataclass
class Evaluator:
    """Computes expressions on a frame. A missing value in gives a missing value out."""

    frame: Frame
    strict: bool | NDArray[np.bool_] = True
    """Whether, or in which rows, a result outside the real numbers is refused. Elsewhere it becomes unknown."""
    learned: Learned = field(default_factory=dict)
    """The transforms' states. One that is lacking is learned from the frame, and added."""
    counts: Array | None = None
    """How many times each row counts in what is learned."""
    allows_infinity: bool = False
    """Whether log(0) and its like stay infinite, for a caller that takes limits."""

    def variable(self, node: Node) -> DoubleDouble | Categories:
        """Computes a term's variable: categories, or a matrix with a row for each of its numeric columns."""
        if isinstance(node, Call) and (transform := transform_of(node)) and transform.is_basis:
            return self._transformed(node, transform, [self.numbers(each) for each in operands_of(node)])
        value = self.value(node)
        if isinstance(value, Categories):
            return self.frame.ordered(node.value, value) if isinstance(node, Name) else value
        if is_condition(value):
            return as_categories(value, self.frame.n)
        return self._every_row(as_numbers(node, value))[None]

    def numbers(self, node: Node) -> DoubleDouble:
        """Computes an expression as one number for each row."""
        return self._every_row(self._operand(node))

    def truth(self, node: Node) -> Array:
        """Computes a condition as 1 or 0 for each row, or NaN where it is unknown."""
        if not is_condition(value := self.value(node)):
            raise InvalidFormula(f'{quote(show(node))} is not a condition. Write one like x > 0 or g == "West".')
        return self._every_row(as_numbers(node, value)).hi

    def value(self, node: Node) -> Value:
        """Computes an expression of any kind."""
        checkpoint()
        match node:
            case Name(name) if name in CONSTANTS and name not in self.frame.names:
                constant = CONSTANTS[name]
                return Quantity(DoubleDouble.of(constant), "truth" if isinstance(constant, bool) else "number")
            case Name(name):
                read = self.frame.read(name)
                if isinstance(read, Numbers):
                    values = DoubleDouble(read.values)
                    return Quantity(values, "date", read.clock) if read.is_date else Quantity(values)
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
                return self._call(node, operands_of(node))
            case Chain(operands, (first, *_)) if first in ARITHMETIC:
                total = self._operand(operands[0])
                missing = np.isnan(total.hi)
                for symbol, operand in node.rest():
                    following = self._operand(operand)
                    total, missing = ARITHMETIC[symbol](total, following), missing | np.isnan(following.hi)
                return Quantity(self._real(node, total, missing))
            case Chain(operands, ("&" | "|" as joint, *_)):
                return Quantity(DoubleDouble(joined(joint, map(self.truth, operands))), "truth")
            case Chain((left, right), (symbol,)) if symbol in COMPARISONS or symbol == "%in%":
                return Quantity(DoubleDouble(self._comparison(node, symbol, left, right)), "truth")
            case Chain(_, (first, *_)) if first in COMPARISONS:
                raise InvalidFormula(f"{quote(show(node))} chains comparisons. Join them with &.")
        raise InvalidFormula(f"{quote(show(node))} is not an expression that has a value for each row.")

    def looking_back(self, node: Call) -> tuple["Evaluator", NDArray[np.bool_]]:
        """For lag() or diff(): gives an evaluator on the rows looked back to, and marks the rows that have one."""
        if self.frame.timeline is None or (lag := lag_of(node)) is None or lag.by not in self.frame.timeline.series:
            raise InvalidFormula(f"{node.function}() can only stand in a formula that has `time`.")
        own = self.frame.row_numbers

        def on(rows: Indices) -> Evaluator:
            # A row with nothing to look back to stands in for it, so that every array keeps its length.
            frame = replace(self.frame, chosen=np.where(rows < 0, own, rows))
            return replace(self, frame=frame, strict=self.strict & (rows >= 0))

        rows, *fallbacks = (layer[own] for layer in self.frame.timeline.earlier(lag))
        for fallback in fallbacks:
            lacking = (rows < 0) | is_missing(node, on(rows).value(node.arguments[0]))
            rows = np.where(lacking & (fallback >= 0), fallback, rows)
        return on(rows), rows >= 0

    def _lagged(self, node: Call, operand: Node) -> Value:
        earlier, exists = self.looking_back(node)
        if node.function == "diff":
            change = self.numbers(operand) - earlier.numbers(operand)
            return Quantity(change.map(lambda part: np.where(exists, part, np.nan)))
        value = earlier.value(operand)
        if isinstance(value, Categories):
            value = earlier.frame.ordered(operand.value, value) if isinstance(operand, Name) else value
            return replace(value, codes=np.where(exists, value.codes, -1))
        values = as_numbers(node, value).map(lambda part: np.where(exists, part, np.nan))
        return Quantity(values, value.kind if isinstance(value, Quantity) else "number")

    def _comparison(self, node: Node, symbol: str, left: Node, right: Node) -> Array:
        members = (
            right.arguments if isinstance(right, Call) and right.function == "c" and symbol == "%in%" else (right,)
        )
        try:
            value = self.value(left)
        except InvalidValue:
            # A column of numbers with a stray word can still be searched for that word.
            if not (isinstance(left, Name) and symbol[0] not in "<>" and all(isinstance(m, Text) for m in members)):
                raise
            value = self.frame.categories(left.value)
        try:
            if symbol != "%in%":
                return compare(node, symbol, value, self.value(right), self.frame)
            found = np.zeros(self.frame.n, dtype=bool)
            for member in members:
                found |= compare(node, "==", value, self.value(member), self.frame) == 1
            return found.astype(float)
        except UnknownColumn:
            # This words it better, for a level that lacks its quotes.
            require_columns(node, self.frame.names)
            raise

    def _call(self, node: Call, operands: tuple[Node, ...]) -> Value:
        function, transform = function_of(node), transform_of(node)
        if function in ("offset", "c") or (transform and transform.is_basis):
            place = "after %in%" if function == "c" else "as a term on the right side of a formula"
            raise InvalidFormula(f"{function}() can only stand {place}, not inside an expression.")
        if transform and function == "ifelse":
            return self._choice(transform, *operands)
        if transform:
            read = self.numbers if transform.state_size or transform.levels else self._operand
            result = self._transformed(node, transform, [read(each) for each in operands])
            return Categories(codes_of(result.hi), transform.levels) if transform.levels else Quantity(result)
        match function:
            case "row":
                return Quantity(DoubleDouble(self.frame.row_numbers.astype(float)))
            case "C":
                return self._factor(operands[0], reference_of(node))
            case "is.na":
                return Quantity(DoubleDouble(is_missing(node, self.value(operands[0])).astype(float)), "truth")
            case "lag" | "diff":
                return self._lagged(node, operands[0])
        return self._calendar(node.function, operands[0])

    def _transformed(self, node: Call, transform: Transform, operands: Operands) -> DoubleDouble:
        state = self._state(node, transform, operands[0].hi) if transform.state_size else ()
        if state is None:
            shape = (len(transform.names), self.frame.n) if transform.is_basis else (self.frame.n,)
            return DoubleDouble(np.full(shape, np.nan))
        missing = np.isnan(operands[0].hi)
        for other in operands[1:]:
            missing = missing | np.isnan(other.hi)
        fault = "lies outside the breaks" if transform.levels else None
        return self._real(node, transform.apply(operands, state), missing, fault)

    def _state(self, node: Call, transform: Transform, values: Array) -> State | None:
        """None if no row has a value to learn from."""
        text = show(node)
        if self.frame.is_new and not transform.accepts(self.learned.get(text, ())):
            raise InvalidRequest(f"`model` lacks the fitted state of {quote(text)}. Send it as it was exported.")
        if text not in self.learned:
            counts = self.counts
            if not (present := np.isfinite(values)).all():
                values, counts = values[present], None if counts is None else counts[present]
            if not len(values):
                return None
            try:
                self.learned[text] = transform.learn(values, counts)
            except CannotLearn as reason:
                raise InvalidValue(f"{quote(text)} {reason}") from None
        return self.learned[text]

    def _choice(self, transform: Transform, condition: Node, *branches: Node) -> Value:
        test = self.numbers(condition)
        # A branch need only be defined in the rows that take it.
        yes, no = values = [
            replace(self, strict=self.strict & taken).value(branch)
            for branch, taken in zip(branches, (np.abs(test.hi) > 0, test.hi == 0), strict=True)
        ]
        if not all(isinstance(value, Quantity) or is_condition(value) for value in values):
            if any(isinstance(value, Quantity) for value in values) and isinstance(
                text := yes if isinstance(yes, str) else no, str
            ):
                raise misplaced_text(text)
            return either_category(test.hi, as_categories(yes, self.frame.n), as_categories(no, self.frame.n))
        chosen = transform.apply([test, *map(as_numbers, branches, values)], ())
        if is_condition(yes) and is_condition(no):
            return Quantity(chosen, "truth")
        are_dates = all(isinstance(value, Quantity) and value.kind == "date" for value in values)
        return Quantity(chosen, "date" if are_dates else "number")

    def _factor(self, operand: Node, reference: str | None) -> Categories:
        if isinstance(operand, Text):
            raise misplaced_text(operand.value)
        if isinstance(operand, Name):
            found = self.frame.ordered(operand.value, self.frame.categories(operand.value))
        else:
            found = as_categories(self.value(operand), self.frame.n)
        if reference is None or reference not in found.levels:
            return found
        levels = (reference, *(level for level in found.levels if level != reference))
        return replace(found, codes=relabel(found, levels), levels=levels)

    def _calendar(self, function: str, argument: Node) -> Value:
        if isinstance(value := self.value(argument), str):
            raise misplaced_text(value)
        read = value if isinstance(value, Categories) else Numbers(value.on_own_clock, True, value.kind == "date")
        if self.frame.is_new:
            days = days_of(read)
        elif (dates := as_dates(read)) and (dates is read or function != "weekday"):
            days = dates.values
        else:
            periods = "" if function == "weekday" else ", or periods, such as 2024-03"
            raise InvalidValue(
                f"{function}() needs dates, such as 2024-03-31{periods}, but {quote(show(argument))} holds others."
            )
        part = calendar(function, np.broadcast_to(days, self.frame.n))
        return Quantity(DoubleDouble(part)) if function in IN_YEARS else Categories(codes_of(part), SEASONS[function])

    def _operand(self, node: Node) -> DoubleDouble:
        return as_numbers(node, self.value(node))

    def _every_row(self, values: DoubleDouble) -> DoubleDouble:
        return values if len(values.hi) == self.frame.n else values.map(lambda one: np.full(self.frame.n, one[0]))

    def _real(
        self, node: Node, values: DoubleDouble, missing: NDArray[np.bool_], fault: str | None = None
    ) -> DoubleDouble:
        """Refuses what is undefined although its operands are not `missing`, or else makes it unknown."""
        defined = ~np.isnan(values.hi) if self.allows_infinity else np.isfinite(values.hi)
        if defined.all() and not missing.any():
            return values
        faults = np.broadcast_to(~np.atleast_2d(defined).all(axis=0) & ~missing & self.strict, self.frame.n)
        if not faults.any():
            return values.map(lambda part: np.where(defined & ~missing, part, np.nan))
        columns = listing(columns_in([node], self.frame.names))
        raise InvalidValue(
            f"{quote(show(node))} {fault or 'is not a finite real number'} in row "
            f"{self.frame.row_numbers[faults.argmax()]}{columns and f' of column {columns}'}. "
            f"{'Widen them' if fault else 'Use another transform'}, or leave such rows out with `where`."
        )
