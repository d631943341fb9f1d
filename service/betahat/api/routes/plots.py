"""Plots of a least-squares fit."""

from fastapi import APIRouter

from betahat.analyses.plots import estimates
from betahat.analyses.plots.spec import Spec
from betahat.api.call import Call
from betahat.api.plotting import UnknownKind, plot
from betahat.api.requests import AnalysisRequest
from betahat.api.sample import SAMPLE

router = APIRouter(tags=["Plots"])
router.routes.append(UnknownKind())

_EXAMPLE = {"data": SAMPLE, "formula": "price ~ area + age + district"}


class PlotRequest(AnalysisRequest):
    pass


class CoefficientsPlotRequest(AnalysisRequest):
    term: str | None = None
    """Show this term's coefficients alone. By default, all but the intercept."""
    standardized: bool = False
    """Show b·s_x/s_y, which puts columns of different units on one scale."""


@plot(router, "coefficients", example=_EXAMPLE)
def coefficients_plot(request: CoefficientsPlotRequest, call: Call) -> Spec:
    """Plot the coefficients with their confidence intervals"""
    return estimates.coefficients(call.model(), request.confidence_level, request.term, request.standardized)


@plot(router, "correlation", example=_EXAMPLE)
def correlation_plot(request: PlotRequest, call: Call) -> Spec:
    """Plot the correlations of the model's columns and response"""
    return estimates.correlation(call.model())
