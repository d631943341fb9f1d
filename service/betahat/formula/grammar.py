"""One grammar for formulas, filters and constraints. Text is parsed into a tree and never run."""

import math
import re
from functools import cache, lru_cache
from typing import Any, cast

from lark import Lark, Token, Transformer, UnexpectedCharacters, UnexpectedInput, UnexpectedToken

from betahat.errors import InvalidFormula, quote
from betahat.formula.slips import syntax_advice
from betahat.formula.syntax import (
    PLAIN_NAME,
    Call,
    Chain,
    Dot,
    Group,
    Level,
    Name,
    Node,
    Number,
    Text,
    Unary,
    children,
)
from betahat.limits import checkpoint, require

# Precedence is R's, loosest first.
_GRAMMAR = rf"""
?start: either | either TILDE either -> chain
?either: both | both (OR both)+ -> chain
?both: negation | negation (AND negation)+ -> chain
?negation: comparison | NOT negation -> unary
?comparison: sum | sum (COMPARE sum)+ -> chain
?sum: product | product (SIGN product)+ -> chain
?product: membership | membership (TIMES membership)+ -> chain
?membership: crossing | crossing IN crossing -> chain
?crossing: signed | signed (COLON signed)+ -> chain
?signed: power | SIGN signed -> unary
?power: indexed | indexed POWER signed -> chain
?indexed: atom | atom LEVEL -> level
?atom: NUMBER -> number
    | NAME -> name
    | QUOTED -> quoted
    | TEXT -> text
    | NAME "(" (either ("," either)*)? ")" -> call
    | "(" either ")" -> group

TILDE: "~"
OR: /\|\|?/
AND: /&&?/
NOT: /!(?!=)/
COMPARE: /[=!<>]=|[<>=]/
SIGN: /[-+]/
TIMES: /\*(?!\*)|\//
POWER: /\^|\*\*/
IN: "%in%"
COLON: ":"
LEVEL: /\[(?:[^\[\]]|\[[^\[\]]*\])*\]/
NUMBER: /(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?/
NAME: /{PLAIN_NAME}/
QUOTED: /`(?:[^`\\]|\\.)*`/s
TEXT: /"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'/s
%ignore /\s+/
"""
_SYNONYMS = {"||": "|", "&&": "&", "**": "^"}
_ESCAPE = re.compile(r"""\\([\\`"'])""")
_DEEPEST = 100
_LONGEST_REMEMBERED = 1000


class _Builder(Transformer[Token, Node]):
    def chain(self, items: list[Any]) -> Node:
        return Chain(tuple(items[::2]), tuple(_SYNONYMS.get(token, str(token)) for token in items[1::2]))

    def unary(self, items: list[Any]) -> Node:
        return Unary(str(items[0]), items[1])

    def level(self, items: list[Any]) -> Node:
        return Level(items[0], items[1][1:-1])

    def number(self, items: list[Token]) -> Node:
        if math.isinf(value := float(items[0])):
            raise InvalidFormula(f"The number {quote(items[0])} is too large.")
        return Number(value)

    def name(self, items: list[Token]) -> Node:
        return Dot() if items[0] == "." else Name(str(items[0]))

    def quoted(self, items: list[Token]) -> Node:
        return Name(_ESCAPE.sub(r"\1", items[0][1:-1]))

    def text(self, items: list[Token]) -> Node:
        return Text(_ESCAPE.sub(r"\1", items[0][1:-1]))

    def call(self, items: list[Any]) -> Node:
        return Call(str(items[0]), tuple(items[1:]))

    def group(self, items: list[Any]) -> Node:
        return Group(items[0])


def parse(text: str, field: str = "formula") -> Node:
    """Parses text into a tree. Messages speak of the request's `field`."""
    require("max_formula_length", len(text), f"The length of `{field}`")
    return (_remembered if len(text) <= _LONGEST_REMEMBERED else _parse)(text, field)


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr", transformer=_Builder())


def _parse(text: str, field: str) -> Node:
    checkpoint()
    try:
        tree = cast(Node, _parser().parse(text))
    except UnexpectedInput as error:
        raise InvalidFormula(f"`{field}` {_explain(error, text, field)}") from None
    level = [tree]
    for _ in range(_DEEPEST):
        level = [child for node in level for child in children(node)]
        if not level:
            return tree
    raise InvalidFormula(f"`{field}` is nested more than {_DEEPEST} deep. Write it with fewer parentheses.")


_remembered = lru_cache(maxsize=512)(_parse)


def _explain(error: UnexpectedInput, text: str, field: str) -> str:
    if isinstance(error, UnexpectedToken) and error.token.type == "$END":
        lacking = "a closing parenthesis" if text.count("(") > text.count(")") else "a name or number"
        return f"ends too soon: {lacking} is missing."
    position = error.pos_in_stream or 0
    found = error.token if isinstance(error, UnexpectedToken) else text[position]
    advice = syntax_advice(text, position, field)
    if isinstance(error, UnexpectedCharacters) and found in "`\"'[":
        advice = "It is never closed."
    return f"has an unexpected {quote(found)} at position {position + 1}. {advice}"
