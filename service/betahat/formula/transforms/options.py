"""Reads the options of a call, such as `df = 4`, which are written out and never come from the data."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from betahat.data.values import label_of
from betahat.errors import InvalidFormula, quote
from betahat.formula.syntax import Call, Name, Node, Number, Text, Unary, show

_FLAGS = dict.fromkeys(("TRUE", "true", "True", "T"), True) | dict.fromkeys(("FALSE", "false", "False", "F"), False)


@dataclass(frozen=True)
class Options:
    """The options that a call gives, by name."""

    call: Call
    usage: str
    given: Mapping[str, Node]

    def misuse(self, fault: str = "") -> InvalidFormula:
        """Makes the error that shows how the function is called."""
        return InvalidFormula(f"{fault}Write {quote(show(self.call))} as {self.usage}.")

    def whole(self, name: str, default: int, least: int, most: int) -> int:
        """Reads a whole number within bounds."""
        value = self._number(self.given[name]) if name in self.given else float(default)
        if not (least <= value <= most and value.is_integer()):
            raise InvalidFormula(
                f"In {quote(show(self.call))}, {name} must be a whole number from {least} to {most:,}."
            )
        return int(value)

    def flag(self, name: str, default: bool) -> bool:
        """Reads TRUE or FALSE."""
        match self.given.get(name):
            case None:
                return default
            case Name(word) if word in _FLAGS:
                return _FLAGS[word]
        raise self.misuse()

    def numbers(self, name: str) -> tuple[float, ...]:
        """Reads one number or c(…), in rising order."""
        values = sorted(map(self._number, self._items(name)))
        if len(set(values)) < len(values):
            raise InvalidFormula(f"In {quote(show(self.call))}, {name} holds a number twice.")
        return tuple(values)

    def labels(self, name: str) -> tuple[str, ...]:
        """Reads the names of levels: one, or c(…)."""
        return tuple(map(self._label, self._items(name)))

    def _items(self, name: str) -> tuple[Node, ...]:
        if (node := self.given.get(name)) is None:
            return ()
        return node.arguments if isinstance(node, Call) and node.function == "c" else (node,)

    def _label(self, node: Node) -> str:
        match node:
            case Text(text):
                return text
            case Name(word) if word in _FLAGS and len(word) > 1:
                return label_of(_FLAGS[word])
            case Name(word):
                raise self.misuse(f"The level {quote(word)} needs quotes. ")
        return label_of(self._number(node))

    def _number(self, node: Node) -> float:
        match node:
            case Number(value):
                return value
            case Name("Inf" | "np.inf"):
                return math.inf
            case Unary("-", operand):
                return -self._number(operand)
        raise self.misuse()
