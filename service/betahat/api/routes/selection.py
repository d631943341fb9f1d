"""Which model, which drivers, which segment."""

from fastapi import APIRouter
from pydantic import Field

from betahat.analyses.effects import groups
from betahat.analyses.effects.means import Means, adjusted_means
from betahat.analyses.examples import SAMPLE
from betahat.analyses.plots.drivers import importance_bars, means_with_intervals
from betahat.analyses.selection import compare as comparing
from betahat.analyses.selection import importance as sharing
from betahat.analyses.selection import select as selection
from betahat.api.call import Call
from betahat.api.endpoint import analysis
from betahat.api.plotting import plot
from betahat.api.requests import AnalysisRequest
from betahat.errors import InvalidRequest
from betahat.model.estimate import LeastSquares
from betahat.render.plots.vega_lite import Spec

router = APIRouter(tags=["Selection"])

_EXAMPLE = {"data": SAMPLE, "formula": "price ~ area + age + rooms + district"}


class CompareRequest(AnalysisRequest):
    formulas: list[str] = Field(min_length=2)
    """In place of `formula`: the models, all fitted to the rows that every one of them can use."""


@analysis(router, "/v1/compare", example={"data": SAMPLE, "formulas": ["price ~ area", "price ~ area + age"]})
def compare(request: CompareRequest, call: Call) -> comparing.Comparison:
    """Compare several formulas"""
    request.refuse("a comparison of `formulas`", "formula", "response", "predictors", "intercept", "confidence_level")
    return comparing.compare(call.source(), request, request.formulas)


class SelectRequest(AnalysisRequest):
    search: selection.Search = "exhaustive"
    """`forward` and `stepwise` start from `keep`, and `backward` from the whole model."""
    criterion: selection.Criterion = "bic"
    keep: list[str] = Field(default_factory=list)
    """Terms that every model holds, with their margins."""


@analysis(router, "/v1/select", example=_EXAMPLE)
def select(request: SelectRequest, call: Call) -> selection.Selection:
    """Select terms by an information criterion"""
    request.refuse("a search by least-squares criteria", "covariance", "errors", "time", "confidence_level")
    return selection.select(call.model(), request.search, request.criterion, request.keep)


class ImportanceRequest(AnalysisRequest):
    resamples: int = Field(default=0, ge=0, le=2**53)
    """How many bootstrap resamples to draw: of rows, or with `cluster`, of clusters."""
    seed: int = Field(default=0, ge=0, le=2**53)
    """Decides the resamples, and the orders when there are too many to count."""


@analysis(router, "/v1/importance", example={**_EXAMPLE, "resamples": 200})
def importance(request: ImportanceRequest, call: Call) -> sharing.Importance:
    """Share R² among the terms"""
    return sharing.importance(_shared_model(request, call), request.resamples, request.seed, request.confidence_level)


@plot(router, "importance", example=_EXAMPLE)
def importance_plot(request: ImportanceRequest, call: Call) -> Spec:
    """Plot each term's share of R²"""
    return importance_bars(_shared_model(request, call), request.resamples, request.seed, request.confidence_level)


def _shared_model(request: ImportanceRequest, call: Call) -> LeastSquares:
    request.refuse("shares of R²", "errors", "time", *(("covariance",) if request.cluster is None else ()))
    if not request.resamples:
        request.refuse("shares of R² without `resamples`", "cluster", "confidence_level")
    return call.model()


class MeansRequest(AnalysisRequest):
    variable: str
    """A factor of the model."""
    within: str | None = None
    """Another factor: the means and contrasts are given for each of its levels."""


@analysis(router, "/v1/means", example={**_EXAMPLE, "variable": "district"})
def means(request: MeansRequest, call: Call) -> Means:
    """Adjusted means and pairwise contrasts"""
    call.table()
    return adjusted_means(call.model(), request.variable, request.within, request.confidence_level)


class MeansPlotRequest(AnalysisRequest):
    variable: str | None = None
    """A factor of the model."""
    term: str | None = None
    """Another name for `variable`, as in the other plots."""
    within: str | None = None
    """Another factor, with one colour for each of its levels."""


@plot(router, "means", example={**_EXAMPLE, "variable": "district"})
def means_plot(request: MeansPlotRequest, call: Call) -> Spec:
    """Plot adjusted means with their intervals"""
    if (request.variable is None) == (request.term is None):
        raise InvalidRequest("Name the factor to plot, in either `variable` or `term`.")
    call.table()
    variable = request.variable or request.term or ""
    return means_with_intervals(call.model(), variable, request.within, request.confidence_level)


class FitGroupsRequest(AnalysisRequest):
    by: list[str] = Field(min_length=1)
    """The columns whose combinations of values make the groups."""
    export: bool = False
    """Also return each group's `model`, which `predict` takes."""


@analysis(router, "/v1/fit-groups", example={"data": SAMPLE, "formula": "price ~ area + age", "by": ["district"]})
def fit_groups(request: FitGroupsRequest, call: Call) -> groups.GroupFits:
    """Fit one model to each group"""
    return groups.fit_groups(call.table(), request, request.by, request.confidence_level, request.export)
