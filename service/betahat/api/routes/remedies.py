"""Other ways to fit, for when an assumption of least squares fails."""

from fastapi import APIRouter
from pydantic import Field

from betahat.analyses.examples import SAMPLE
from betahat.analyses.plots import remedies as plots
from betahat.analyses.remedies import penalized, robust
from betahat.analyses.remedies.box_cox import BoxCox
from betahat.analyses.remedies.box_cox import box_cox as profile_powers
from betahat.analyses.remedies.nonlinear import NonlinearFit, nonlinear_fit
from betahat.api.call import Call
from betahat.api.endpoint import analysis
from betahat.api.plotting import plot
from betahat.api.requests import AnalysisRequest
from betahat.errors import InvalidRequest, TooFewRows
from betahat.limits import checkpoint
from betahat.model.estimate import LeastSquares
from betahat.model.fitting import fit_model
from betahat.render.plots.vega_lite import Spec

router = APIRouter(tags=["Remedies"])

_EXAMPLE = {"data": SAMPLE, "formula": "price ~ area + rooms + age"}
# `cluster` and `lags` cannot be sent without `covariance`.
_DEPENDENCE = ("covariance", "errors", "time")


class ExportingRequest(AnalysisRequest):
    export: bool = False
    """Also return `model`, which `predict` takes on any instance."""


def _penalized_model(request: AnalysisRequest, call: Call, method: str) -> LeastSquares:
    request.refuse(method, *_DEPENDENCE, "confidence_level")
    try:
        return call.model()
    except TooFewRows:
        return fit_model(call.source(), request, allow_wide=True)


class RidgeTraceRequest(AnalysisRequest):
    penalty: float | None = Field(default=None, ge=0)
    """What is added to the diagonal of the correlation matrix. By default, the value of least GCV."""


class RidgeRequest(RidgeTraceRequest, ExportingRequest):
    pass


@analysis(router, "/v1/ridge", example=_EXAMPLE)
def ridge(request: RidgeRequest, call: Call) -> penalized.RidgeFit:
    """Ridge regression"""
    return penalized.ridge(_penalized_model(request, call, "ridge"), request.penalty, request.export)


@plot(router, "ridge-trace", example=_EXAMPLE)
def ridge_trace_plot(request: RidgeTraceRequest, call: Call) -> Spec:
    """Plot ridge coefficients against the penalty"""
    return plots.ridge_trace(penalized.ridge(_penalized_model(request, call, "ridge"), request.penalty))


class LassoPathRequest(AnalysisRequest):
    penalty: float | None = Field(default=None, ge=0)
    """As glmnet's lambda. By default, the value of least cross-validated error."""
    l1_ratio: float = Field(default=1, ge=0, le=1)
    """The share of the penalty that is on absolute values; the rest is on squares."""
    folds: int | None = Field(default=None, ge=2, le=2**53)
    """By default 10, or one for each row if there are fewer."""
    seed: int | None = Field(default=None, ge=0, le=2**53)
    """Decides which rows share a fold. By default, 0."""


class LassoRequest(LassoPathRequest, ExportingRequest):
    pass


def _lasso(request: LassoPathRequest, call: Call, export: bool = False) -> penalized.LassoFit:
    if request.penalty is None:
        # Even on a few rows it would outlast its turn on the event loop, and be done twice.
        checkpoint()
    model = _penalized_model(request, call, "the lasso")
    return penalized.lasso(model, request.penalty, request.l1_ratio, request.folds, request.seed, export)


@analysis(router, "/v1/lasso", example=_EXAMPLE)
def lasso(request: LassoRequest, call: Call) -> penalized.LassoFit:
    """Lasso and elastic net"""
    return _lasso(request, call, request.export)


@plot(router, "lasso-path", example=_EXAMPLE)
def lasso_path_plot(request: LassoPathRequest, call: Call) -> Spec:
    """Plot lasso coefficients against the penalty"""
    return plots.lasso_path(_lasso(request, call))


class RobustFitRequest(ExportingRequest):
    loss: robust.LossName = "huber"
    """`huber` bounds the pull of an outlier; `bisquare` ignores a gross one altogether."""


@analysis(router, "/v1/robust-fit", example=_EXAMPLE)
def robust_fit(request: RobustFitRequest, call: Call) -> robust.RobustFit:
    """Robust regression by M-estimation"""
    request.refuse("a robust fit", *_DEPENDENCE)
    return robust.robust_fit(call.model(), request.loss, request.confidence_level, request.export)


class BoxCoxRequest(AnalysisRequest):
    pass


@analysis(router, "/v1/box-cox", example=_EXAMPLE)
def box_cox(request: BoxCoxRequest, call: Call) -> BoxCox:
    """Choose a power of the response"""
    request.refuse("Box–Cox", *_DEPENDENCE)
    return profile_powers(call.model(), request.confidence_level)


@plot(router, "box-cox", example=_EXAMPLE)
def box_cox_plot(request: BoxCoxRequest, call: Call) -> Spec:
    """Plot the profile likelihood of the Box–Cox power"""
    return plots.box_cox_profile(box_cox(request, call), request.confidence_level)


class NonlinearRequest(AnalysisRequest):
    start: dict[str, float] = Field(min_length=1)
    """The name and starting value of each parameter in the formula, whose right side is arithmetic."""


@analysis(router, "/v1/nonlinear", example={"data": SAMPLE, "formula": "price ~ a * area^b", "start": {"a": 3, "b": 1}})
def nonlinear(request: NonlinearRequest, call: Call) -> NonlinearFit:
    """Nonlinear least squares"""
    request.refuse("a nonlinear fit", "response", "predictors", "intercept", "errors")
    if request.formula is None:
        raise InvalidRequest("Say which curve to fit: send `formula`, such as y ~ a * exp(b * x).")
    return nonlinear_fit(call.table(), request.formula, request, request.start, request.confidence_level)
