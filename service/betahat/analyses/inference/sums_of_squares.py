"""Extra sums of squares, analysis of variance and partial R²."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from betahat.analyses.inference.term_tests import (
    Addition,
    adding,
    last_in,
    marginal,
    origin_notices,
    others,
    sequential,
    undefined_test_notices,
)
from betahat.engine.covariance.inference import share
from betahat.errors import InvalidRequest, listing, quote
from betahat.formula.design import Term
from betahat.formula.lookup import find_terms
from betahat.formula.submodels import missing_margin, require_margins
from betahat.limits import paced, require
from betahat.model.estimate import LeastSquares
from betahat.model.report import Figure, Notice, Result


@dataclass
class SubModel:
    df_residual: int
    ss_error: Figure


@dataclass(frozen=True, kw_only=True)
class ExtraSs(Result):
    label: str
    ss: Figure
    df: int
    ms: Figure
    f: Figure
    p_value: Figure
    partial_r_squared: Figure
    reduced: SubModel
    full: SubModel


def extra_sum_of_squares(model: LeastSquares, test: Sequence[str], given: Sequence[str] | None) -> ExtraSs:
    design = model.design
    tested = find_terms(design, test, "test")
    held = others(design, tested) if given is None else find_terms(design, given, "given")
    if both := {term.name for term in tested} & {term.name for term in held}:
        raise InvalidRequest(f"{listing(sorted(both))} cannot be in both `test` and `given`.")
    require_margins(design, held)
    require_margins(design, [*held, *tested])

    addition = adding(model, tested, held)
    extra, full = addition.extra, addition.solution
    if full.rank == model.solution.rank:
        result = model.covariance.f_test(addition.within(model))
    else:
        result = model.covariance_of(full).f_test(extra)
    above = [term for term in held if any(term.contains(each) for each in tested)]
    names = [", ".join(term.name for term in terms) for terms in (tested, held) if terms]
    return ExtraSs(
        **model.report.adding(
            *undefined_test_notices(model, [(extra.df, result.f)]),
            *origin_notices(design, above, "the test is of an effect"),
            error_term="the full sub-model",
        ),
        label=f"SSR({' | '.join(names)})",
        ss=extra.norm**2,
        df=extra.df,
        ms=extra.norm**2 / extra.df,
        f=result.f,
        p_value=result.p_value,
        partial_r_squared=share(extra.norm, addition.residual_norm),
        reduced=SubModel(model.n - full.rank + extra.df, addition.norm_before**2),
        full=SubModel(model.n - full.rank, addition.residual_norm**2),
    )


@dataclass
class AnovaTerm:
    term: str
    df: int
    ss: Figure
    ms: Figure
    f: Figure
    p_value: Figure
    partial_r_squared: Figure


@dataclass
class AnovaResidual:
    df: int
    ss: Figure
    ms: Figure


@dataclass
class AnovaTotal:
    df: int
    ss: Figure


@dataclass(frozen=True, kw_only=True)
class Anova(Result):
    terms: list[AnovaTerm]
    residual: AnovaResidual
    total: AnovaTotal


def analysis_of_variance(model: LeastSquares, ss_type: Literal[1, 2, 3]) -> Anova:
    design, residual_norm = model.design, model.solution.residual_norm
    terms = []
    for term, addition in zip(design.terms, {1: sequential, 2: marginal, 3: last_in}[ss_type](model), strict=True):
        extra = addition.within(model)
        test, size = model.covariance.f_test(extra), extra.norm
        partial = share(size, addition.residual_norm if ss_type == 1 else residual_norm)
        terms.append(AnovaTerm(term.name, extra.df, size**2, size**2 / extra.df, test.f, test.p_value, partial))
    notices = undefined_test_notices(model, [(term.df, term.f) for term in terms])
    common = model.report.adding(*notices, ss_type=ss_type)
    if ss_type == 3:
        common["notices"] += origin_notices(design, design.terms, "its margins are tested")
        common["conventions"]["coding"] = "sum to zero"
    # With no intercept term the first term takes in the mean, and so must the total if they are to add up.
    explained = model.solution.sequential(int(design.intercept), len(design.columns))
    common["conventions"]["total"] = "centered" if design.intercept else "uncentered"
    return Anova(
        **common,
        terms=terms,
        residual=AnovaResidual(model.df_residual, residual_norm**2, model.covariance.sigma**2),
        total=AnovaTotal(model.df_residual + explained.df, explained.norm**2 + residual_norm**2),
    )


@dataclass
class PartialTerm:
    term: str
    given: list[str]
    partial_r_squared: Figure
    semi_partial_r_squared: Figure
    partial_correlation: Figure
    """Signed; null for a term of several df."""


@dataclass(frozen=True, kw_only=True)
class PartialR2(Result):
    terms: list[PartialTerm]


def partial_r_squared(model: LeastSquares, given: Sequence[str] | None) -> PartialR2:
    design = model.design
    require("max_result_cells", len(design.terms) ** 2, "The number of given terms to list")
    if given is None:
        pairs = zip(design.terms, marginal(model), strict=True)
        terms = [_partial(model, term, others(design, [term]), addition) for term, addition in pairs]
        return PartialR2(**model.report.adding(), terms=terms)

    held = find_terms(design, given, "given")
    require_margins(design, held)
    terms, notices, names = [], [], [term.name for term in held]
    for term in paced([term for term in design.terms if term.name not in names]):
        if lacking := missing_margin(design, [*held, term]):
            message = f"{quote(term.name)} has no partial R² unless its margin {quote(lacking[1].name)} is given."
            notices.append(Notice("margin_missing", message))
            terms.append(PartialTerm(term.name, names, np.nan, np.nan, np.nan))
        else:
            terms.append(_partial(model, term, held, adding(model, [term], held)))
    return PartialR2(**model.report.adding(*notices), terms=terms)


def _partial(model: LeastSquares, term: Term, given: Sequence[Term], addition: Addition) -> PartialTerm:
    extra = addition.extra
    partial, correlation = share(extra.norm, addition.residual_norm), np.nan
    if extra.df == 1 and len(term.columns) == 1:
        correlation = np.copysign(np.sqrt(partial), extra.effects[0])
    semi_partial = (extra.norm / model.total_norm) ** 2
    return PartialTerm(term.name, [each.name for each in given], partial, semi_partial, correlation)
