"""A formula's columns: how each term is coded and named, and the rows that this gives."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import combinations, product
from math import prod

import numpy as np
from propcache.api import cached_property

from betahat.data.values import Categories
from betahat.engine.linalg.dense import Array
from betahat.engine.linalg.double_double import DoubleDouble
from betahat.engine.linalg.rows import Component, Indicators, Part, Rows
from betahat.errors import InvalidFormula, InvalidValue, TooLarge, quote, suggest
from betahat.formula.evaluation import Evaluator
from betahat.formula.frame import Frame, missing_in, relabel, without_unused_levels
from betahat.formula.functions import column_of, reference_of, transform_of
from betahat.formula.syntax import Name, Node, plain, show
from betahat.formula.terms import Formula, columns_in
from betahat.formula.transforms.protocol import Learned
from betahat.limits import checkpoint, current_limits, require, reserve

INTERCEPT = "(Intercept)"
_LONGEST_REMEMBERED = 500
_MANY_LEVELS = 100

Effect = frozenset[int]
"""Variables whose product, with every factor coded by contrasts, is one irreducible piece of a model."""


@dataclass(frozen=True)
class Variable:
    """An expression that terms are made of, with its levels if it is a factor."""

    node: Node
    levels: tuple[str, ...] | None = None
    """None for a numeric variable."""

    @property
    def has_contrasts(self) -> bool:
        """Whether it is a factor of several levels. One of a single level is a column of ones."""
        return self.levels is not None and len(self.levels) > 1

    def suffixes(self, all_levels: bool) -> Sequence[str]:
        """Gives what follows the variable's name in each of its columns."""
        if self.levels is not None:
            return [f"[{level}]" for level in self.levels[self.has_contrasts and not all_levels :]]
        return transform.names if (transform := transform_of(self.node)) else ("",)


@dataclass(frozen=True)
class Term:
    """A product of variables, and the columns that it has in a design."""

    name: str
    variables: tuple[int, ...]
    categoricals: frozenset[int]
    """The variables that have contrasts."""
    full: frozenset[int]
    """The factors coded with all their levels, because the model lacks their margin."""
    columns: range
    """In the numbering of the rows and the factor, where 0 is the constant."""

    def contains(self, other: Term) -> bool:
        """Says whether the other term is a margin of this one."""
        return len(self.variables) > len(other.variables) and set(other.variables) <= set(self.variables)

    def effects(self, within: frozenset[int] | None = None) -> Iterator[Effect]:
        """Yields the effects that the term spans, lowest order first. Within `full`, those of its own columns."""
        droppable = sorted(self.categoricals if within is None else within)
        for count in range(len(droppable), -1, -1):
            for dropped in combinations(droppable, count):
                yield frozenset(self.variables).difference(dropped)


@dataclass(frozen=True)
class Design:
    """A formula laid out as columns, with all that it took from the fitted rows."""

    formula: Formula
    variables: tuple[Variable, ...]
    terms: tuple[Term, ...]
    names: tuple[str, ...]
    """The names of the constant and each column, whether or not the model has an intercept."""
    learned: Learned

    @property
    def intercept(self) -> bool:
        """Whether the constant has a coefficient."""
        return self.formula.intercept

    @cached_property
    def columns(self) -> list[int]:
        """The columns that have a coefficient."""
        return list(range(0 if self.intercept else 1, len(self.names)))

    @property
    def coefficient_names(self) -> tuple[str, ...]:
        """The names of the columns that have a coefficient."""
        return self.names[0 if self.intercept else 1 :]

    @cached_property
    def term_names(self) -> list[str]:
        """The term of the constant and of each column."""
        return [INTERCEPT, *(term.name for term in self.terms for _ in term.columns)]

    @cached_property
    def containers(self) -> dict[str, list[Term]]:
        """For each term's name, the terms that contain it."""
        crossed: dict[int, list[Term]] = {}
        for term in self.terms:
            for variable in term.variables if len(term.variables) > 1 else ():
                crossed.setdefault(variable, []).append(term)
        return {
            term.name: [other for other in crossed.get(term.variables[0], ()) if other.contains(term)]
            for term in self.terms
        }

    @cached_property
    def reference_levels(self) -> dict[str, str]:
        """The level that each factor coded by contrasts is compared with."""
        contrasted = {index for term in self.terms for index in term.categoricals - term.full}
        return {
            plain(variable.node): variable.levels[0]
            for index, variable in enumerate(self.variables)
            if index in contrasted and variable.levels
        }

    def columns_read_by(self, term: Term, columns: Collection[str]) -> set[str]:
        """Names the columns of the data on which a term depends."""
        return set(columns_in((self.variables[index].node for index in term.variables), columns))

    def rows(
        self, values: Sequence[DoubleDouble | Categories], response: DoubleDouble, weights: Array | None = None
    ) -> Rows:
        """Makes the rows from each variable's `values`, in which a factor's codes count this design's levels."""
        parts = (*(self._part(term, values) for term in self.terms), (response[None],))
        return Rows(len(response.hi), parts, weights)

    def _part(self, term: Term, values: Sequence[DoubleDouble | Categories]) -> Part:
        part: list[Component] = []
        for index in term.variables:
            value = values[index]
            if isinstance(value, DoubleDouble):
                part.append(value)
                continue
            skipped = index in term.categoricals and index not in term.full
            codes, width = value.codes - 1 if skipped else value.codes, len(value.levels) - skipped
            if part and isinstance(faster := part[-1], Indicators):
                # Crossed factors are one factor of their cells.
                cells = np.where((codes < 0) | (faster.codes < 0), -1, codes * faster.width + faster.codes)
                part[-1] = Indicators(cells, width * faster.width)
            else:
                part.append(Indicators(codes, width))
        return tuple(part)


def lay_out(formula: Formula, levels: Sequence[tuple[str, ...] | None], learned: Learned) -> Design:
    """Code each term, given each variable's levels."""
    if not formula.terms and not formula.intercept:
        raise InvalidFormula("The model has no terms and no intercept, so there is nothing to fit.")
    if not learned and not any(levels) and len(formula.text) <= _LONGEST_REMEMBERED:
        return _numeric_design(formula, current_limits().max_design_columns)
    return _design(formula, levels, learned)


@lru_cache(maxsize=128)
def _numeric_design(formula: Formula, _limit: int) -> Design:
    """It owes nothing to the data, so it can be remembered without keeping any."""
    return _design(formula, [None] * len(formula.variables), {})


def _design(formula: Formula, levels: Sequence[tuple[str, ...] | None], learned: Learned) -> Design:
    variables = tuple(map(Variable, formula.variables, levels))
    design = _lay_out(formula, variables, [plain(node) for node in formula.variables], learned)
    if not _names_are_distinct(design):
        # A column may itself be called "a:b" or "log(x)".
        design = _lay_out(formula, variables, [show(node) for node in formula.variables], learned)
        if not _names_are_distinct(design):
            raise InvalidValue("Two coefficients would have the same name. Rename the levels that hold ']:'.")
    return design


def build(
    formula: Formula, frame: Frame, weights: Array | None = None, counts: Array | None = None
) -> tuple[Design, Rows]:
    """Builds a formula's design and rows on a frame of complete rows. `counts` are as for Evaluator."""
    require_room(formula, frame.n)
    evaluator = Evaluator(frame, counts=counts)
    values, response = evaluate(formula, evaluator)
    levels = [value.levels if isinstance(value, Categories) else None for value in values]
    for node, found in zip(formula.variables, levels, strict=True):
        require_reference(node, found or ())
    try:
        design = lay_out(formula, levels, evaluator.learned)
        require("max_design_cells", frame.n * len(design.columns), "Rows × design columns")
    except TooLarge as error:
        if (narrower := _with_wide_factors_absorbed(formula, levels)) is None:
            raise
        raise TooLarge(
            f"{error} Better, absorb the factors with many levels, which takes no columns: {narrower}"
        ) from None
    # Absorbed effects often explain the margin of a factor coded in full, as in treated:C(year, ref = 2020).
    # Its last column is then aliased and held at 0, so that should be the reference.
    for index in {index for term in design.terms for index in term.full} if formula.absorbed else ():
        value, reference = values[index], reference_of(formula.variables[index])
        if (
            isinstance(value, Categories)
            and reference
            and plain(formula.variables[index]) not in design.reference_levels
        ):
            levels[index] = order = (*value.levels[1:], reference)
            values[index] = Categories(relabel(value, order), order)
            design = lay_out(formula, levels, evaluator.learned)
    return design, design.rows(values, response, weights)


def evaluate(formula: Formula, evaluator: Evaluator) -> tuple[list[DoubleDouble | Categories], DoubleDouble]:
    """Computes each variable, a factor with only the levels that occur, and the response less any offsets."""
    response = evaluator.numbers(formula.response)
    for offset in formula.offsets:
        response -= evaluator.numbers(offset)
    values = ((node, evaluator.variable(node)) for node in formula.variables)
    return [_levels_in_use(node, each) if isinstance(each, Categories) else each for node, each in values], response


def _with_wide_factors_absorbed(formula: Formula, levels: Sequence[tuple[str, ...] | None]) -> str | None:
    """The formula with its widest terms of factors alone after a |, if it has any."""
    cells = [prod(len(levels[index] or ()) for index in term) for term in formula.terms]
    wide = [at for at, count in enumerate(cells) if count >= max(min(_MANY_LEVELS, max(cells)), 2)]
    others = [at for at in range(len(cells)) if at not in wide]
    # Slopes for each level cannot be absorbed, and would stay as wide.
    if not wide or any(len(levels[index] or ()) >= max(cells) for at in others for index in formula.terms[at]):
        return None

    def bare(node: Node) -> Node:
        return node if (column := column_of(node)) is None else Name(column)

    moved = tuple(tuple(bare(formula.variables[index]) for index in formula.terms[at]) for at in wide)
    return replace(formula.keeping(others), intercept=True, absorbed=(*moved, *formula.absorbed)).text


def _levels_in_use(node: Node, found: Categories) -> Categories:
    if not isinstance(node, Name) and missing_in(found) is not None:
        raise InvalidValue(f"{quote(show(node))} has no value in some rows. Leave them out with `where`.")
    return without_unused_levels(found)


def require_reference(node: Node, levels: Sequence[str]) -> None:
    """Refuses a call of C() whose reference is not among the levels in use."""
    if (reference := reference_of(node)) is not None and reference not in levels:
        raise InvalidValue(
            f"No row in use has the reference level {quote(reference)} of {quote(show(node))}. "
            f"{suggest(reference, levels)}"
        )


def require_room(formula: Formula, n: int) -> None:
    """Refuses a formula whose computed columns, which are held whole in double-double, would be too large."""
    computed = [Variable(node) for node in formula.expressions if not isinstance(node, Name)]
    if computed:
        width = sum(len(variable.suffixes(all_levels=False)) for variable in computed)
        require("max_unpacked_mb", n * width * 16 / 2**20, "The size of the transformed columns in MB")


def _lay_out(formula: Formula, variables: Sequence[Variable], labels: Sequence[str], learned: Learned) -> Design:
    spanned: set[Effect] = {frozenset()} if formula.intercept else set()
    terms, names, named = [], [INTERCEPT], 0
    for members in formula.terms:
        checkpoint()
        factors = frozenset(index for index in members if variables[index].has_contrasts)
        full = frozenset(index for index in factors if frozenset(members) - {index} not in spanned)
        # Counted before anything is named, since crossed identifiers have billions of cells.
        width = prod(
            len(variables[index].levels or ()) - (index not in full)
            if index in factors
            else len(variables[index].suffixes(True))
            for index in members
        )
        name = ":".join(labels[index] for index in members)
        require(
            "max_design_columns",
            len(names) - 1 + width,
            f"The number of design columns, up to the term {quote(name)}",
        )
        term = Term(name, members, factors, full, range(len(names), len(names) + width))
        pieces = [[labels[index] + suffix for suffix in variables[index].suffixes(index in full)] for index in members]
        if len(members) > 1:
            # Crossing repeats each label once for every cell of the other variables.
            length = sum(sum(map(len, piece)) * (width // len(piece)) for piece in pieces)
            reserve(named := named + length, "The names of the design's columns")
        names += [":".join(reversed(cell)) for cell in product(*reversed(pieces))]
        spanned.update(term.effects(full))
        terms.append(term)
    return Design(formula, tuple(variables), tuple(terms), tuple(names), learned)


def _names_are_distinct(design: Design) -> bool:
    distinct_terms = len({term.name for term in design.terms})
    return len(set(design.names)) == len(design.names) and distinct_terms == len(design.terms)
