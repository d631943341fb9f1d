"""The fit, and tests of its terms and coefficients."""

from typing import Literal, Self

from fastapi import APIRouter
from pydantic import Field, model_validator

from betahat.analyses.examples import SAMPLE
from betahat.analyses.inference import collinearity as collinear
from betahat.analyses.inference import fit as fitting
from betahat.analyses.inference.hypothesis import Hypothesis, matrix_hypothesis, written_hypothesis
from betahat.analyses.inference.standardized import Standardized, by_correlation, by_refit
from betahat.analyses.inference.sums_of_squares import (
    Anova,
    ExtraSs,
    PartialR2,
    analysis_of_variance,
    extra_sum_of_squares,
    partial_r_squared,
)
from betahat.api.call import Call
from betahat.api.endpoint import analysis
from betahat.api.requests import AnalysisRequest
from betahat.errors import InvalidRequest

router = APIRouter(tags=["Fit and tests"])

_EXAMPLE = {"data": SAMPLE, "formula": "price ~ area + age + district"}


class FitRequest(AnalysisRequest):
    export: bool = False
    """Also return `model`, which `predict` takes on any instance."""


@analysis(router, "/v1/fit", example=_EXAMPLE)
def fit(request: FitRequest, call: Call) -> fitting.Fit:
    """Fit a linear model"""
    return fitting.fit(call.model(), request.confidence_level, request.export)


class ExtraSsRequest(AnalysisRequest):
    test: list[str] = Field(min_length=1)
    """The terms to test."""
    given: list[str] | None = None
    """The terms of the reduced model. By default, all others that contain no tested term."""


@analysis(router, "/v1/extra-ss", example={**_EXAMPLE, "test": ["age", "district"], "given": ["area"]})
def extra_ss(request: ExtraSsRequest, call: Call) -> ExtraSs:
    """Test terms by their extra sum of squares"""
    return extra_sum_of_squares(call.model(), request.test, request.given)


class HypothesisRequest(AnalysisRequest):
    constraints: list[str] | None = Field(default=None, min_length=1)
    """Equations in the coefficients, such as `a = b` or `2*a - rank[Prof] = 1`."""
    matrix: list[list[float]] | None = Field(default=None, min_length=1)
    """In place of `constraints`: one row of weights for each, in the order of the fit's coefficients."""
    rhs: list[float] | None = None
    """With `matrix`: the value of each row. By default, 0."""

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if (self.constraints is None) == (self.matrix is None) or (self.constraints and self.rhs is not None):
            raise InvalidRequest('Send either `constraints`, such as ["a = b"], or `matrix` with `rhs`.')
        return self


@analysis(router, "/v1/hypothesis", example={**_EXAMPLE, "constraints": ["district[Harbour] = district[Hills]"]})
def hypothesis(request: HypothesisRequest, call: Call) -> Hypothesis:
    """Test linear constraints on the coefficients"""
    if request.matrix is not None:
        return matrix_hypothesis(call.model(), request.matrix, request.rhs, request.confidence_level)
    return written_hypothesis(call.model(), request.constraints or (), request.confidence_level)


class AnovaRequest(AnalysisRequest):
    type: Literal[1, 2, 3] = 2
    """1: each term given those before it. 2: given all that do not contain it. 3: given all others."""


@analysis(router, "/v1/anova", example={**_EXAMPLE, "type": 1})
def anova(request: AnovaRequest, call: Call) -> Anova:
    """Analysis of variance"""
    return analysis_of_variance(call.model(), request.type)


class PartialR2Request(AnalysisRequest):
    given: list[str] | None = None
    """The terms to hold. By default each term is given all others that do not contain it."""


@analysis(router, "/v1/partial-r2", example={**_EXAMPLE, "given": ["area"]})
def partial_r2(request: PartialR2Request, call: Call) -> PartialR2:
    """Partial R² and partial correlations"""
    return partial_r_squared(call.model(), request.given)


class StandardizedRequest(AnalysisRequest):
    method: Literal["correlation", "refit"] = "correlation"
    """`correlation` scales each design column; `refit` standardizes numeric variables before forming products."""


@analysis(router, "/v1/standardized", example=_EXAMPLE)
def standardized(request: StandardizedRequest, call: Call) -> Standardized:
    """Standardized coefficients"""
    return (by_refit if request.method == "refit" else by_correlation)(call.model(), request.confidence_level)


class CollinearityRequest(AnalysisRequest):
    pass


@analysis(router, "/v1/collinearity", example={**_EXAMPLE, "formula": "price ~ area + rooms + age"})
def collinearity(request: CollinearityRequest, call: Call) -> collinear.Collinearity:
    """Variance inflation, correlations and condition indices"""
    return collinear.collinearity(call.model())
