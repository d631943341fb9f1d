"""Analysis of variance, by any of the three types of sums of squares."""

from dataclasses import dataclass, replace
from typing import Literal

from betahat.analyses.inference.term_tests import (
    last_in,
    marginal,
    notes_on_tests,
    origin_notices,
    sequential,
)
from betahat.analyses.request import ModelRequest
from betahat.analyses.result import Result
from betahat.engine.covariance.inference import share
from betahat.model.degeneracy import undefined_test_notices
from betahat.model.report import Figure
from betahat.model.source import Source
from betahat.render.tables import ResultTable, table


class AnovaRequest(ModelRequest):
    """A model, and the type of its sums of squares."""

    example = {**ModelRequest.example, "type": 1}
    absorbs = True
    ignored = ("confidence_level",)
    workload = "one_fit"

    type: Literal[1, 2, 3] = 2
    """1: each term given those before it. 2: given all that do not contain it. 3: given all others."""


@dataclass
class AnovaTerm:
    """One term's sum of squares and F test."""

    term: str
    df: int
    ss: Figure
    ms: Figure
    f: Figure
    p_value: Figure
    partial_r_squared: Figure


@dataclass
class AnovaResidual:
    """The residual line of the table."""

    df: int
    ss: Figure
    ms: Figure


@dataclass
class AnovaTotal:
    """A sum of squares with its degrees of freedom."""

    df: int
    ss: Figure


@dataclass(frozen=True, kw_only=True)
class Anova(Result):
    """The analysis of variance table."""

    title = "Analysis of variance"

    terms: list[AnovaTerm]
    residual: AnovaResidual
    total: AnovaTotal
    absorbed: AnovaTotal | None = None
    """What absorbed effects explain by themselves. Every term is given them, and the total includes them."""

    def tables(self) -> list[ResultTable]:
        """Give the one table of terms, residual and total."""
        absorbed = [{"term": "Absorbed effects", **vars(self.absorbed)}] if self.absorbed else []
        rows = [
            *self.terms,
            *absorbed,
            {"term": "Residual", **vars(self.residual)},
            {"term": "Total", **vars(self.total)},
        ]
        title = f"Type {'I' * int(str(self.conventions['ss_type']))} sums of squares"
        notes = notes_on_tests(self.conventions, "the terms before it" if self.conventions["ss_type"] == 1 else None)
        return [replace(table("terms", title, rows, notes=notes), rules=[len(self.terms)])]


def anova(source: Source, request: AnovaRequest) -> Anova:
    """Analysis of variance."""
    model, ss_type = source.model(request.spec()), request.type
    design, residual_norm = model.design, model.solution.residual_norm
    terms, tests = [], {}
    for term, addition in zip(design.terms, {1: sequential, 2: marginal, 3: last_in}[ss_type](model), strict=True):
        extra = addition.within(model)
        tests[term.name] = test = model.covariance.f_test(extra)
        norm = extra.norm
        partial = share(norm, addition.residual_norm if ss_type == 1 else residual_norm)
        terms.append(AnovaTerm(term.name, extra.df, norm**2, norm**2 / extra.df, test.f, test.p_value, partial))
    notices = undefined_test_notices(model.spec.covariance, tests)
    common = model.report.adding(*notices, ss_type=ss_type)
    if ss_type == 3:
        common["notices"] += origin_notices(design, design.terms, "its margins are tested")
        common["conventions"]["coding"] = "sum to zero"
    # With no intercept term the first term takes in the mean, and so must the total if they are to add up.
    explained = model.solution.sequential(int(design.intercept), len(design.columns))
    common["conventions"]["total"] = "centered" if design.intercept else "uncentered"
    absorbed = AnovaTotal(model.n - model.solution.rank - model.df_residual, model.absorbed_norm**2)
    return Anova(
        **common,
        terms=terms,
        residual=AnovaResidual(model.df_residual, residual_norm**2, model.covariance.sigma**2),
        total=AnovaTotal(
            model.df_residual + explained.df + absorbed.df, explained.norm**2 + residual_norm**2 + absorbed.ss
        ),
        absorbed=absorbed if model.absorbed else None,
    )
