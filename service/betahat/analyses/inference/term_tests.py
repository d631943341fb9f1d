"""What each term adds to a model, under the three types of sums of squares."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from betahat.engine.linalg.dense import length
from betahat.engine.linalg.solution import Extra, Solution, solve
from betahat.errors import NotEstimable, quote
from betahat.formula.design import Design, Term
from betahat.formula.functions import transform_of
from betahat.formula.submodels import recode, span
from betahat.limits import checkpoint, paced
from betahat.model.estimators.least_squares import LeastSquares
from betahat.model.report import Convention, Notice


@dataclass(frozen=True)
class Addition:
    """What some terms add to some others."""

    extra: Extra
    residual_norm: np.float64
    """The root of SSE with both."""
    solution: Solution
    """In whose basis the extra's directions are."""

    @property
    def norm_before(self) -> np.float64:
        """The root of SSE without the added terms."""
        return np.float64(np.hypot(self.extra.norm, self.residual_norm))

    def within(self, model: LeastSquares) -> Extra:
        """Give the extra sum of squares in the basis of the whole model."""
        return self.extra if self.solution is model.solution else model.solution.rebased(self.extra, self.solution)


def adding(model: LeastSquares, tested: Sequence[Term], given: Sequence[Term]) -> Addition:
    """Find what the tested terms add to the given ones."""
    columns = span(model.design, [given, tested])
    solution = solve(model.factor, columns.columns)
    return Addition(solution.sequential(*columns.ends[1:]), solution.residual_norm, solution)


def others(design: Design, tested: Sequence[Term]) -> list[Term]:
    """List the terms that are not tested and contain no tested term."""
    excluded = {other.name for term in tested for other in (term, *design.containers[term.name])}
    return [term for term in design.terms if term.name not in excluded]


def sequential(model: LeastSquares) -> list[Addition]:
    """Find what each term adds to those before it (Type I)."""
    solution, first = model.solution, model.design.columns[0]
    additions, residual_norm = [], solution.residual_norm
    for term in reversed(model.design.terms):
        extra = solution.sequential(term.columns.start - first, term.columns.stop - first)
        additions.append(Addition(extra, residual_norm, solution))
        residual_norm = additions[-1].norm_before
    return additions[::-1]


def marginal(model: LeastSquares, terms: Sequence[Term] | None = None) -> list[Addition]:
    """Find what each term, or each of `terms`, adds to all others that do not contain it (Type II)."""
    design, solution, first = model.design, model.solution, model.design.columns[0]
    terms = design.terms if terms is None else terms
    additions, to_solve = {}, []
    for term in terms:
        checkpoint()
        left_out = [*design.containers[term.name], term]
        positions = [column - first for each in left_out for column in each.columns]
        # Without a fully coded factor among them, leaving the terms out is the same as dropping their columns.
        extra = None if any(each.full for each in left_out) else _dropping(solution, positions)
        if extra is None:
            to_solve.append(term)
        elif len(left_out) == 1:
            additions[term.name] = Addition(extra, solution.residual_norm, solution)
        else:
            count = len(positions) - len(term.columns)
            residual_norm = length(np.append(extra.effects[:count], solution.residual_norm))
            additions[term.name] = Addition(extra.after(count), residual_norm, solution)
    for term in paced(to_solve):
        additions[term.name] = _within_whole(model, adding(model, [term], others(design, [term])))
    return [additions[term.name] for term in terms]


def last_in(model: LeastSquares) -> list[Addition]:
    """Find what each term adds to all others, with factors coded to sum to zero (Type III)."""
    design = model.design
    coded = recode(design, [[term] for term in design.terms], design.intercept, sum_to_zero=True)
    assert isinstance(coded.columns, np.ndarray)
    whole, additions, to_solve = solve(model.factor, coded.columns), {}, []
    for index, term in enumerate(design.terms):
        checkpoint()
        positions = list(coded.positions(index))
        if len(term.categoricals) > 1 and _has_empty_cell(model, term):
            raise NotEstimable(
                f"Type III sums of squares are undefined, because some cell of {quote(term.name)} has no rows. "
                "Use `type` 2, merge levels, or drop the interaction."
            )
        # The first column may be the constant, whose own coefficient belongs to the shifted columns.
        if (extra := None if 0 in positions else _dropping(whole, positions)) is None:
            to_solve.append((index, positions))
        else:
            additions[index] = _within_whole(model, Addition(extra, whole.residual_norm, whole))
    for index, positions in paced(to_solve):
        reordered = np.hstack([np.delete(coded.columns, positions, axis=1), coded.columns[:, positions]])
        solution = solve(model.factor, reordered)
        extra = solution.sequential(coded.ends[-1] - len(positions), coded.ends[-1])
        additions[index] = _within_whole(model, Addition(extra, whole.residual_norm, solution))
    return [additions[index] for index in range(len(design.terms))]


def origin_notices(design: Design, terms: Sequence[Term], subject: str) -> list[Notice]:
    """Warn that a margin's figures depend on the origin, if it is crossed with an uncentred numeric variable."""
    for term in terms:
        for index in term.variables if len(term.variables) > 1 else ():
            variable = design.variables[index]
            is_centred = (transform := transform_of(variable.node)) and transform.is_centred
            if variable.levels is None and not is_centred:
                message = (
                    f"Because of the interaction {quote(term.name)}, {subject} where its numeric variables are 0, "
                    "and would change with their origin. Use center() to move that point to their means."
                )
                return [Notice("origin_dependent", message)]
    return []


def _within_whole(model: LeastSquares, addition: Addition) -> Addition:
    """Lets go of the sub-model's solution, since one for each term would fill the memory."""
    return Addition(addition.within(model), addition.residual_norm, model.solution)


def _dropping(solution: Solution, positions: list[int]) -> Extra | None:
    """What the columns add to all others, if that can be read off without solving again."""
    if positions and not (len(solution.aliased) and solution.involvement[:, positions].any()):
        return solution.dropping(positions)
    # The other columns of a dependency stand in for any one of them.
    return solution.sequential(0, 0) if len(positions) <= 1 else None


def _has_empty_cell(model: LeastSquares, term: Term) -> bool:
    """Whether the term's cells cannot all be told apart, even with no other term beside it."""
    cells = recode(model.design, [[term]], model.design.intercept)
    return len(model.solution.aliased) > 0 and len(solve(model.factor, cells.columns).aliased) > 0


def notes_on_tests(conventions: Mapping[str, Convention], given: str | None = None) -> list[str]:
    """Say what a table's F and partial R² rest on. `given` names the terms held, unless the error is the model's."""
    partial = (
        f"Partial R² is the share explained of the error left by {given}."
        if given
        else "Partial R² is SS / (SS + SSE), with the SSE of the whole model."
    )
    if (covariance := conventions.get("covariance", "classical")) == "classical":
        return [partial]
    return [f"F is a Wald test under {covariance}, not a ratio of mean squares.", partial]
