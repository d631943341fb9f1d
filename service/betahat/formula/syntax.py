"""The syntax tree that formulas, filters and constraints share, and its canonical spelling."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from betahat.data.values import label_of

# The added ranges hold the accents and vowel signs that \w leaves out.
PLAIN_NAME = r"(?:[^\W\d]|\.(?!\d))[\w.\u0300-\u036f\u0900-\u0eff]*"
_IS_PLAIN = re.compile(PLAIN_NAME).fullmatch
_TIGHT_OPERATORS = frozenset(":^/")


@dataclass(frozen=True, slots=True)
class Name:
    """A column, a parameter or a constant."""

    value: str


@dataclass(frozen=True, slots=True)
class Dot:
    """The `.` that stands for all other columns."""

    pass


@dataclass(frozen=True, slots=True)
class Number:
    """A number as written, without its sign."""

    value: float


@dataclass(frozen=True, slots=True)
class Text:
    """Text in quotes."""

    value: str


@dataclass(frozen=True, slots=True)
class Call:
    """A function with its arguments. A named one is a Chain with `=`."""

    function: str
    arguments: tuple[Node, ...]


@dataclass(frozen=True, slots=True)
class Group:
    """An expression in parentheses."""

    inner: Node


@dataclass(frozen=True, slots=True)
class Unary:
    """A sign or `!` before an operand."""

    operator: str
    operand: Node


@dataclass(frozen=True, slots=True)
class Level:
    """A variable with a level or column in brackets, as in `rank[Prof]`."""

    variable: Node
    label: str


@dataclass(frozen=True, slots=True)
class Chain:
    """Operands joined by operators of one precedence. Flat, so that a long sum makes no deep tree."""

    operands: tuple[Node, ...]
    operators: tuple[str, ...]

    def rest(self) -> Iterator[tuple[str, Node]]:
        """Pairs each operand but the first with the operator before it."""
        return zip(self.operators, self.operands[1:], strict=True)


Node = Name | Dot | Number | Text | Call | Group | Unary | Level | Chain


def children(node: Node) -> tuple[Node, ...]:
    """Gives the nodes directly below a node."""
    match node:
        case Call(_, nodes) | Chain(nodes, _):
            return nodes
        case Group(child) | Unary(_, child) | Level(child, _):
            return (child,)
    return ()


def with_children(node: Node, change: Callable[[Node], Node]) -> Node:
    """Copies a node with each of its children changed."""
    match node:
        case Call(_, arguments):
            return replace(node, arguments=tuple(map(change, arguments)))
        case Chain(operands, _):
            return replace(node, operands=tuple(map(change, operands)))
        case Group(inner):
            return Group(change(inner))
        case Unary(operator, operand):
            return Unary(operator, change(operand))
        case Level(variable, label):
            return Level(change(variable), label)
    return node


def walk(node: Node) -> Iterator[Node]:
    """Yields a node and every node below it."""
    yield node
    for child in children(node):
        yield from walk(child)


def show(node: Node) -> str:
    """Writes a node as text that parses back to it."""
    match node:
        case Name(value):
            return value if value != "." and _IS_PLAIN(value) else _quoted(value, "`")
        case Dot():
            return "."
        case Number(number):
            return label_of(number)
        case Text(value):
            return _quoted(value, '"')
        case Call(function, arguments):
            return f"{function}({', '.join(map(show, arguments))})"
        case Group(inner):
            return f"({show(inner)})"
        case Unary(operator, operand):
            return operator + show(operand)
        case Level(variable, label):
            return f"{show(variable)}[{label}]"
        case Chain(operands, _):
            return show(operands[0]) + "".join(
                (operator if operator in _TIGHT_OPERATORS else f" {operator} ") + show(operand)
                for operator, operand in node.rest()
            )


def plain(node: Node) -> str:
    """Writes a node as `show` does, except that a bare column goes by its own name, with no quotes."""
    return node.value if isinstance(node, Name) else show(node)


def _quoted(value: str, mark: str) -> str:
    return mark + value.replace("\\", "\\\\").replace(mark, "\\" + mark) + mark
