"""Plots of a least-squares fit."""

from typing import Self

from fastapi import APIRouter
from pydantic import model_validator

from betahat.analyses.examples import SAMPLE
from betahat.analyses.plots import estimates, influence, residuals
from betahat.api.call import Call
from betahat.api.plotting import UnknownKind, plot
from betahat.api.requests import AnalysisRequest
from betahat.render.plots.vega_lite import Spec

router = APIRouter(tags=["Plots"])
router.routes.append(UnknownKind())

_EXAMPLE = {"data": SAMPLE, "formula": "price ~ area + age + district"}


class PlotRequest(AnalysisRequest):
    @model_validator(mode="after")
    def _has_no_interval(self) -> Self:
        self.refuse("a plot without intervals", "confidence_level")
        return self


class ResidualsPlotRequest(PlotRequest):
    term: str | None = None
    """A term of one variable, to plot against in place of the fitted values."""


class QqPlotRequest(AnalysisRequest):
    pass


class AddedVariablePlotRequest(AnalysisRequest):
    term: str | None = None
    """A term or a coefficient. Needed unless the model has only one term."""


class CoefficientsPlotRequest(AnalysisRequest):
    term: str | None = None
    """Show this term's coefficients alone. By default, all but the intercept."""
    standardized: bool = False
    """Show b·s_x/s_y, which puts columns of different units on one scale."""


@plot(router, "residuals", example=_EXAMPLE)
def residuals_plot(request: ResidualsPlotRequest, call: Call) -> Spec:
    """Plot the residuals against the fitted values or a term"""
    return residuals.residuals(call.model(), request.term)


@plot(router, "qq", example=_EXAMPLE)
def qq_plot(request: QqPlotRequest, call: Call) -> Spec:
    """Plot the standardized residuals against normal quantiles"""
    return residuals.qq(call.model(), request.confidence_level)


@plot(router, "scale-location", example=_EXAMPLE)
def scale_location_plot(request: PlotRequest, call: Call) -> Spec:
    """Plot the size of the residuals against the fitted values"""
    return residuals.scale_location(call.model())


@plot(router, "observed-fitted", example=_EXAMPLE)
def observed_fitted_plot(request: PlotRequest, call: Call) -> Spec:
    """Plot the response against the fitted values"""
    return residuals.observed_fitted(call.model())


@plot(router, "leverage", example=_EXAMPLE)
def leverage_plot(request: PlotRequest, call: Call) -> Spec:
    """Plot the residuals against leverage, with contours of Cook's distance"""
    return influence.leverage(call.model())


@plot(router, "cooks", example=_EXAMPLE)
def cooks_plot(request: PlotRequest, call: Call) -> Spec:
    """Plot each row's Cook's distance"""
    return influence.cooks(call.model())


@plot(router, "added-variable", example={**_EXAMPLE, "term": "age"})
def added_variable_plot(request: AddedVariablePlotRequest, call: Call) -> Spec:
    """Plot the response against one term, both given the other columns"""
    return influence.added_variable(call.model(), request.term, request.confidence_level)


@plot(router, "coefficients", example=_EXAMPLE)
def coefficients_plot(request: CoefficientsPlotRequest, call: Call) -> Spec:
    """Plot the coefficients with their confidence intervals"""
    return estimates.coefficients(call.model(), request.confidence_level, request.term, request.standardized)


@plot(router, "correlation", example=_EXAMPLE)
def correlation_plot(request: PlotRequest, call: Call) -> Spec:
    """Plot the correlations of the model's columns and response"""
    return estimates.correlation(call.model())
