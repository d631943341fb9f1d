"""The columns of one design as combinations of those of another, with other levels, terms or learned states."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations, product

import numpy as np
from propcache.api import cached_property

from betahat.engine.linalg.dense import Array
from betahat.errors import NeedsRows, quote
from betahat.formula.design import Design, Effect, Term, Variable
from betahat.formula.functions import function_of, operands_of, transform_of
from betahat.formula.submodels import across, owners_of, treatment_coded
from betahat.formula.syntax import Call, Name, Node, Unary, show
from betahat.formula.terms import Formula
from betahat.limits import checkpoint, require

_Mapped = tuple[int, Array]
"""A variable of the source, and some columns as combinations of the constant and that variable's own columns."""


def covering(formulas: Sequence[Formula], with_margins: bool = False) -> Formula:
    """Makes a formula from whose columns those of all the others follow, their responses and offsets included.

    `with_margins` adds what it takes to follow center(), scale() and poly() when their states change.
    """
    response = formulas[0].response
    terms = [tuple(formula.variables[index] for index in term) for formula in formulas for term in formula.terms]
    for term in list(terms) if with_margins else ():
        moving = [node for node in term if follows_moments(node)]
        require("max_design_columns", 2 ** len(moving) - 1, "The number of margins of a term")
        for dropped in (each for count in range(len(moving)) for each in combinations(moving, count + 1)):
            terms.append(tuple(node for node in term if node not in dropped))
        if moving:
            require("max_design_columns", len(set(terms)) - 1, "The number of terms and their margins")
    numbers = [node for formula in formulas for node in (formula.response, *formula.offsets) if node != response]
    # The sign makes numbers of a boolean, which as a term would be a factor.
    terms += [(Unary("+", node),) for node in numbers]
    place = {node: at for at, node in enumerate(dict.fromkeys(node for term in terms for node in term))}
    distinct = dict.fromkeys(tuple(sorted(map(place.__getitem__, term))) for term in terms if term)
    return Formula(response, tuple(place), tuple(sorted(distinct, key=len)))


def follows_moments(node: Node) -> bool:
    """Says whether a node is a call such as scale(x), whose state comes from moments and leaves its span alone."""
    transform = transform_of(node)
    return bool(transform and transform.state_size and transform.is_polynomial)


def inside_factor(node: Node) -> Node:
    """Takes off the C() around an expression."""
    return inside_factor(operands_of(node)[0]) if isinstance(node, Call) and function_of(node) == "C" else node


@dataclass(frozen=True)
class Recoding:
    """Finds columns among those of a design that `covering` gave the formula for."""

    source: Design
    categorical: Collection[str] = ()
    """The columns that `levels` names, which are therefore the same with and without C()."""
    changes: Mapping[str, Array] = field(default_factory=dict)
    """For each call whose state has changed, by its text: its new columns from the constant and its old ones."""

    def variable_for(self, node: Node) -> int:
        """Gives the position of the source's variable that holds the same values."""
        bare, variables = inside_factor(node), self.source.variables
        is_factor = bare != node or (isinstance(bare, Name) and bare.value in self.categorical)
        alike = (at for at, each in enumerate(variables) if each.levels and inside_factor(each.node) == bare)
        found = self._places.get(node, next(alike, None) if is_factor else None)
        if found is None or (is_factor and not variables[found].levels):
            raise self._lacks(show(node))
        return found

    def onto(self, target: Design) -> Array:
        """Gives each column of the target, its response last, as a combination of the source's."""
        formula, blocks = target.formula, [np.eye(self._width, 1)]
        for term in target.terms:
            checkpoint()
            blocks.append(self._product(term.name, [self._mapped(target, term, index) for index in term.variables]))
        blocks.append(self._number(formula.response) - sum(map(self._number, formula.offsets)))
        return np.hstack(blocks)

    @property
    def _width(self) -> int:
        return len(self.source.names) + 1

    @cached_property
    def _places(self) -> dict[Node, int]:
        return {each.node: at for at, each in enumerate(self.source.variables)}

    @cached_property
    def _owners(self) -> dict[Effect, Term]:
        return owners_of(self.source)

    def _mapped(self, target: Design, term: Term, index: int) -> _Mapped:
        wanted = target.variables[index]
        held = self.source.variables[at := self.variable_for(wanted.node)]
        if wanted.levels is None:
            node = wanted.node.operand if isinstance(wanted.node, Unary) else wanted.node
            return at, self._change(node, len(held.suffixes(all_levels=False)))
        return at, _dummies(held, wanted.levels[index in term.categoricals - term.full :])

    def _change(self, node: Node, width: int) -> Array:
        return self.changes.get(show(node), np.eye(width + 1, width, -1))

    def _number(self, node: Node) -> Array:
        change = self._change(node, 1)
        if node == self.source.formula.response:
            return np.asarray(np.eye(self._width)[:, [0, -1]] @ change)
        for at in (self._places.get(Unary("+", node)), self._places.get(node)):
            if at is not None and self.source.variables[at].suffixes(all_levels=True) == ("",):
                return self._product(show(node), [(at, change)])
        raise self._lacks(show(node))

    def _product(self, name: str, mapped: Sequence[_Mapped]) -> Array:
        """Each variable is a constant plus its own columns, so their product is a sum over effects."""
        block = np.zeros((self._width, int(np.prod([weights.shape[1] for _, weights in mapped]))))
        addends = [
            [(own, part) for own, part in ((None, weights[:1]), (at, weights[1:])) if part.any()]
            for at, weights in mapped
        ]
        for chosen in product(*addends):
            widths = {at: len(part) for at, part in chosen if at is not None}
            effect = frozenset(widths)
            if (effect and effect not in self._owners) or len({at for at, _ in mapped}) < len(mapped):
                raise self._lacks(name)
            weights = across([part for _, part in chosen])[_in_source_order(widths)]
            block += treatment_coded(self.source, self._owners, effect) @ weights
        return block

    def _lacks(self, name: str) -> NeedsRows:
        return NeedsRows(
            f"{quote(name)} needs the rows, as it does not follow from the columns that the `summary` holds. "
            "Summarize a formula that has it, or send `data`."
        )


def _dummies(held: Variable, levels: Iterable[str]) -> Array:
    """The reference level's dummy is 1 less the others, and that of a level which the source lacks is 0."""
    assert held.levels is not None
    weights = np.eye(len(held.levels) + 1)
    if held.has_contrasts:
        weights[1:, 0] = -1
        weights = weights[:-1]
        weights[:, -1] = 0
    else:
        weights = np.eye(2, k=-1)
    place = {level: at for at, level in enumerate(held.levels)}
    return weights[:, [place.get(level, -1) for level in levels]]


def _in_source_order(widths: Mapping[int, int]) -> np.typing.NDArray[np.intp]:
    """The cells of these variables, of which the first varies fastest, when they are sorted by position."""
    cells = np.arange(int(np.prod(list(widths.values())))).reshape(list(widths.values()), order="F")
    return cells.transpose(np.argsort(list(widths))).ravel(order="F")
