"""Finds the terms and coefficients that a request names, however it spaces and orders them."""

from collections.abc import Iterable
from itertools import product

from propcache.api import cached_property

from betahat.errors import InvalidFormula, InvalidRequest, UnknownTerm, quote
from betahat.formula.design import INTERCEPT, Design, Term
from betahat.formula.functions import function_of
from betahat.formula.grammar import parse
from betahat.formula.syntax import Call, Chain, Group, Level, Name, Node, plain, show

_Key = frozenset[tuple[str, str]]


def find_terms(design: Design, names: Iterable[str], field: str) -> list[Term]:
    """Finds the terms that a request's `field` names, and refuses an unknown or repeated one."""
    by_name = {term.name: term for term in design.terms}
    by_key: dict[_Key, Term] = {}
    found: dict[str, Term] = {}
    for name in names:
        if (term := by_name.get(name)) is None:
            by_key = by_key or {
                frozenset((_spelling(design.variables[index].node), "") for index in each.variables): each
                for each in design.terms
            }
            try:
                term = by_key[_key(parse(name, field))]
            except (InvalidFormula, KeyError):
                raise UnknownTerm(name, by_name) from None
        if term.name in found:
            raise InvalidRequest(f"`{field}` names the term {quote(term.name)} twice.")
        found[term.name] = term
    return list(found.values())


class Coefficients:
    """The coefficients of a design, looked up by the expressions that name them."""

    def __init__(self, design: Design) -> None:
        self.design = design
        self.by_name = dict(zip(design.coefficient_names, design.columns, strict=True))

    def column(self, node: Node) -> int | None:
        """Finds the column whose coefficient the expression names, if it names one."""
        if (column := self._by_key.get(_key(node))) is not None:
            return column
        is_intercept = node in (Group(Name("Intercept")), Name("Intercept"))
        return self.by_name.get(INTERCEPT if is_intercept else plain(node))

    @cached_property
    def _by_key(self) -> dict[_Key, int]:
        keys: dict[_Key, int] = {}
        for term in self.design.terms:
            pieces = []
            for index in reversed(term.variables):
                variable = self.design.variables[index]
                spelling = _spelling(variable.node)
                pieces.append([(spelling, suffix) for suffix in variable.suffixes(index in term.full)])
            keys.update(zip(map(frozenset, product(*pieces)), term.columns, strict=True))
        return keys


def _spelling(node: Node) -> str:
    return show(Call(function_of(node) or "", node.arguments) if isinstance(node, Call) else node)


def _key(node: Node) -> _Key:
    pieces = node.operands if isinstance(node, Chain) and node.operators[0] == ":" else (node,)
    return frozenset(
        (_spelling(piece.variable), f"[{piece.label.strip()}]") if isinstance(piece, Level) else (_spelling(piece), "")
        for piece in pieces
    )
