"""Requests that address a finding, each with the model fields that its path takes."""

from dataclasses import dataclass
from typing import Any

from betahat.engine.autoregression import estimate_rho
from betahat.errors import NotConverged
from betahat.model.fitted import FittedModel

# The formula stands for these three, and unlike them keeps its meaning when `time` or `cluster` is left out.
_NAMING = {"response", "predictors", "intercept"}
_DEPENDENCE = {"covariance", "cluster", "lags", "time", "errors"}


@dataclass(frozen=True)
class Remedy:
    path: str
    fields: dict[str, Any]
    """With the same `data` or `dataset_id`, the whole body."""


def refit(model: FittedModel, path: str = "/v1/fit", **changes: object) -> Remedy:
    kept = model.fields.model_dump(exclude_defaults=True, exclude=_NAMING)
    return Remedy(path, kept | {"formula": model.report.formula} | changes)


def other_method(model: FittedModel, path: str) -> Remedy:
    """For a method that takes the rows as independent, and has no sandwich."""
    return Remedy(path, {name: value for name, value in refit(model).fields.items() if name not in _DEPENDENCE})


def box_cox(model: FittedModel) -> Remedy | None:
    """None where no power of the response can be chosen."""
    if model.design.formula.offsets or not model.spans_constant or has_two_values(model):
        return None
    return other_method(model, "/v1/box-cox") if model.observed().min() > 0 else None


def has_two_values(model: FittedModel) -> bool:
    values = model.observed()
    return bool(((values == values.min()) | (values == values.max())).all())


def for_serial_correlation(model: FittedModel) -> Remedy:
    """AR(1) errors if they are not yet fitted and their iteration settles, and else HAC."""
    if model.fields.errors != "ar1":
        try:
            estimate_rho(model.rows_for("AR(1)").rows, model.solution)
        except NotConverged:
            pass
        else:
            return refit(model, errors="ar1")
    return refit(model, covariance="HAC")
