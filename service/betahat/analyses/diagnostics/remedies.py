"""Requests that address a finding, each with the model fields that its path takes."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np

from betahat.engine.checks.influence import Influence
from betahat.engine.solvers.autoregression import estimate_rho
from betahat.errors import NotConverged
from betahat.model.estimators.least_squares import LeastSquares
from betahat.model.estimators.robust import robust_estimate
from betahat.model.fitting import fit_model
from betahat.model.report import described_as
from betahat.model.spec import ModelSpec

# The formula stands for these three, and unlike them keeps its meaning when `time` or `cluster` is left out.
_NAMING = {"response", "predictors", "intercept"}
_DEPENDENCE = {"covariance", "cluster", "lags", "time", "errors"}
# A robust fit may not settle on fewer df, or beside a larger studentized residual, so there it is tried first.
_SAFE_DF = 30
_SAFE_RESIDUAL = 1e6

RemedyPath = Literal["/v1/fit", "/v1/robust-fit", "/v1/box-cox", "/v1/ridge", "/v1/plots/residuals", "/v1/plots/qq"]
ROBUST_FIT: RemedyPath = "/v1/robust-fit"
BOX_COX: RemedyPath = "/v1/box-cox"


@dataclass(frozen=True)
class Remedy:
    path: RemedyPath
    fields: Annotated[dict[str, Any], described_as(ModelSpec)]
    """With the same `data` or `dataset_id`, the whole body."""


def refit(model: LeastSquares, path: RemedyPath = "/v1/fit", **changes: object) -> Remedy:
    kept = model.spec.model_dump(exclude_defaults=True, exclude=_NAMING)
    return Remedy(path, kept | {"formula": model.report.formula} | changes)


def other_method(model: LeastSquares, path: RemedyPath) -> Remedy:
    """For a method that takes the rows as independent, and has no sandwich."""
    return Remedy(path, {name: value for name, value in refit(model).fields.items() if name not in _DEPENDENCE})


def with_terms(model: LeastSquares, terms: str) -> Remedy:
    remedy = refit(model, formula=f"{model.report.formula} + {terms}")
    try:
        if model.rho:
            _fitted(model, remedy)
    except NotConverged:
        return Remedy(remedy.path, remedy.fields | {"errors": "independent", "covariance": "HAC"})
    return remedy


def for_tails(model: LeastSquares, fit: Influence) -> Remedy:
    """A robust fit, or where that would not settle, the plot that shows the rows at fault."""
    remedy = other_method(model, ROBUST_FIT)
    try:
        if fit.df < _SAFE_DF or (np.abs(fit.studentized) > _SAFE_RESIDUAL).any():
            robust_estimate(_fitted(model, remedy), "huber")
    except NotConverged:
        return refit(model, "/v1/plots/qq")
    return remedy


def _fitted(model: LeastSquares, remedy: Remedy) -> LeastSquares:
    return fit_model(model.rows_for("A remedy").sample.frame.table, ModelSpec(**remedy.fields))


def box_cox(model: LeastSquares) -> Remedy | None:
    """None where no power of the response can be chosen."""
    if model.design.formula.offsets or not model.spans_constant or model.df_residual < 2 or model.has_two_values:
        return None
    return other_method(model, BOX_COX) if model.observed().min() > 0 else None


def for_serial_correlation(model: LeastSquares) -> Remedy:
    """AR(1) errors if they are not yet fitted and their iteration settles, and else HAC."""
    if model.spec.errors != "ar1":
        try:
            estimate_rho(model.rows_for("AR(1)").rows, model.solution)
        except NotConverged:
            pass
        else:
            return refit(model, errors="ar1")
    return refit(model, covariance="HAC")
