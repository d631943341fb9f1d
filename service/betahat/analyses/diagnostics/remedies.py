"""Requests that address a finding, each with the model fields that its path takes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np

from betahat.analyses.remedies.box_cox import BoxCoxRequest
from betahat.analyses.remedies.box_cox import box_cox as search_powers
from betahat.analyses.remedies.ridge import RidgeRequest
from betahat.analyses.remedies.robust import RobustFitRequest
from betahat.analyses.request import Request
from betahat.engine.checks.influence import Influence
from betahat.engine.solvers.autoregression import estimate_rho
from betahat.errors import InvalidValue, NotConverged, NotEstimable
from betahat.formula.functions import lags_in
from betahat.model.estimators.least_squares import LeastSquares
from betahat.model.estimators.robust import robust_estimate
from betahat.model.fitting import fit_model
from betahat.model.report import described_as
from betahat.model.source import Source
from betahat.model.spec import ModelSpec

# The formula stands for these three, and unlike them keeps its meaning when `time` or `cluster` is left out.
_NAMING = {"response", "predictors", "intercept"}
# A robust fit may not settle on fewer df, or beside a larger studentized residual, so there it is tried first.
_SAFE_DF = 30
_SAFE_RESIDUAL = 1e6
# A variance model and a power are tried first too, where that is cheap.
_MOST_TRIED_ROWS = 20_000
# What each field allows for, the gravest first.
_ALLOWANCES = {
    "cluster": "the dependence within clusters",
    "errors": "the AR(1) errors",
    "variance": "the unequal variance",
    "covariance": "the unequal variance or dependence that the covariance allowed for",
}

RemedyPath = Literal[
    "/v1/fit", "/v1/robust-fit", "/v1/box-cox", "/v1/ridge", "/v1/collinearity", "/v1/plots/residuals", "/v1/plots/qq"
]
ROBUST_FIT: RemedyPath = "/v1/robust-fit"
BOX_COX: RemedyPath = "/v1/box-cox"
RIDGE: RemedyPath = "/v1/ridge"
_REQUESTS: dict[str, type[Request]] = {ROBUST_FIT: RobustFitRequest, BOX_COX: BoxCoxRequest, RIDGE: RidgeRequest}


@dataclass(frozen=True)
class Remedy:
    """A request that addresses a finding."""

    path: RemedyPath
    fields: Annotated[dict[str, Any], described_as(ModelSpec)]
    """With the same `data` or `dataset_id`, the whole body."""
    drops: list[str]
    """The model fields of the diagnosed request that this one leaves out."""


def refit(model: LeastSquares, path: RemedyPath = "/v1/fit", **changes: object) -> Remedy:
    """Return the model's own request with some changes, less the fields that are None or that `path` does not take."""
    sent = model.spec.model_dump(exclude_defaults=True, exclude=_NAMING)
    taken = _REQUESTS[path].model_fields if path in _REQUESTS else ModelSpec.model_fields
    changed = sent | {"formula": model.report.formula} | changes
    if path in _REQUESTS and not lags_in(model.design.formula.expressions):
        # These analyses take `time` only to look back by it.
        changed["time"] = None
    fields = {name: value for name, value in changed.items() if value is not None and name in taken}
    return Remedy(path, fields, [name for name in sent if name not in fields])


def what_is_dropped(remedy: Remedy) -> str:
    """Say which model fields a remedy leaves out, and at what cost. The text is empty if it keeps them all."""
    if not remedy.drops:
        return ""
    lost = [cost for name, cost in _ALLOWANCES.items() if name in remedy.drops]
    names = ", ".join(f"`{name}`" for name in remedy.drops)
    if remedy.path not in _REQUESTS:
        return f"The remedy drops {names}."
    sentence = f"The remedy drops {names}, which {remedy.path.removeprefix('/v1/')} does not take"
    if remedy.path == BOX_COX:
        return f"{sentence}. Put that back when you fit the formula that it suggests."
    if not lost:
        return f"{sentence}."
    return (
        f"{sentence}. It then ignores {lost[0]}, so compare its estimates, but keep this model for tests and intervals."
    )


def with_terms(model: LeastSquares, terms: str, instead_of: Sequence[int] = ()) -> Remedy:
    """Return the model with further terms, and without those at the positions `instead_of`."""
    formula = model.design.formula
    kept = formula.keeping(index for index in range(len(formula.terms)) if index not in instead_of)
    text = f"{kept.text} + {terms}".replace(" ~ 1 + ", " ~ ", not kept.terms)
    remedy = refit(model, formula=text)
    try:
        if model.rho:
            _fitted(model, remedy)
    except NotConverged:
        return refit(model, formula=text, errors=None, covariance="HAC")
    return remedy


def clustered(model: LeastSquares, column: str) -> Remedy:
    """Return the model with CR2 standard errors, in place of whatever took its rows as one series."""
    return refit(model, covariance="CR2", cluster=column, errors=None, lags=None)


def with_variance(model: LeastSquares, terms: Sequence[str]) -> Remedy | None:
    """Return the model with further terms in `variance`, or None if it cannot take them."""
    spec = model.spec
    present = [spec.variance] if spec.variance else []
    added = [term for term in terms if term not in (spec.variance or "").split(" + ")]
    if not added or spec.errors == "ar1" or spec.weight_kind != "precision":
        return None
    remedy = refit(model, variance=" + ".join(present + added))
    try:
        if model.n <= _MOST_TRIED_ROWS:
            _fitted(model, remedy)
    except (NotConverged, NotEstimable, InvalidValue):
        return None
    return remedy


def for_tails(model: LeastSquares, fit: Influence) -> Remedy:
    """Return a robust fit, or where that would fail, the plot that shows the rows at fault."""
    remedy = refit(model, ROBUST_FIT)
    if _is_refused(model, remedy):
        return refit(model, "/v1/plots/qq")
    try:
        if fit.df < _SAFE_DF or (np.abs(fit.studentized) > _SAFE_RESIDUAL).any():
            robust_estimate(_fitted(model, remedy), "huber")
    except NotConverged:
        return refit(model, "/v1/plots/qq")
    return remedy


def for_collinearity(model: LeastSquares) -> Remedy:
    """Return ridge, or where that cannot fit the formula, the figures that show which terms overlap."""
    remedy = refit(model, RIDGE)
    return refit(model, "/v1/collinearity") if _is_refused(model, remedy) else remedy


def _is_refused(model: LeastSquares, remedy: Remedy) -> bool:
    """Some methods take no sampling weights, and none can fit a formula with lags without `time`."""
    if model.spec.weight_kind == "sampling" and not _REQUESTS[remedy.path].takes_sampling_weights:
        return True
    return "time" in remedy.drops and model.rows_for("A remedy").sample.frame.timeline is not None


def _fitted(model: LeastSquares, remedy: Remedy) -> LeastSquares:
    return fit_model(model.rows_for("A remedy").sample.frame.table, ModelSpec(**remedy.fields))


def box_cox(model: LeastSquares) -> Remedy | None:
    """Return the search for a power of the response, or None where no power can be chosen or would help."""
    if model.design.formula.offsets or not model.spans_constant or model.df_residual < 2 or model.has_two_values:
        return None
    remedy = refit(model, BOX_COX)
    if model.observed().min() <= 0 or _is_refused(model, remedy):
        return None
    if model.n > _MOST_TRIED_ROWS:
        return remedy
    # A search that ends at the response as it is would lead back to the same finding.
    try:
        found = search_powers(Source(model.rows_for("A remedy").sample.frame.table), BoxCoxRequest(**remedy.fields))
    except NotEstimable:
        return None
    return remedy if found.suggested and found.suggested.power != 1 else None


def for_serial_correlation(model: LeastSquares, time: str | None) -> Remedy:
    """Return AR(1) errors if the model lacks them, can take them and their iteration settles, and else HAC."""
    if model.spec.errors != "ar1" and model.spec.variance is None and model.spec.weight_kind != "sampling":
        try:
            estimate_rho(model.rows_for("AR(1)").rows, model.solution)
        except NotConverged:
            pass
        else:
            return refit(model, errors="ar1", time=time)
    return refit(model, covariance="HAC", time=time)
