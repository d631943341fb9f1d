"""All that predicting takes from a fitted model, with none of its rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

import numpy as np

from betahat.data.values import Numbers
from betahat.engine.covariance.inference import Covariance
from betahat.engine.linalg.solution import Estimator
from betahat.formula.design import Design
from betahat.formula.functions import unwrapped
from betahat.formula.syntax import Call, Node
from betahat.formula.terms import column_uses
from betahat.model.report import Report
from betahat.model.sample import times_of

if TYPE_CHECKING:
    from betahat.model.estimate import Data, Estimate

MethodName = Literal["least_squares", "ridge", "lasso", "huber", "bisquare"]
ColumnType = Literal["number", "date", "boolean", "category"]

# For each logarithm, what turns it into a natural one and what was added before taking it.
_LOGARITHMS = {"log": (1.0, 0.0), "log2": (np.log(2), 0.0), "log10": (np.log(10), 0.0), "log1p": (1.0, 1.0)}


@dataclass(frozen=True)
class Method:
    """A way of fitting, and the intervals that it can give."""

    name: MethodName
    has_mean_intervals: bool = True
    has_prediction_intervals: bool = True
    why_not: str = ""


_BIASED = "A penalized fit is biased on purpose, so it has no valid intervals."
_NO_DISTRIBUTION = "A robust fit assumes no distribution for the errors, so it has no prediction intervals."
METHODS = {
    method.name: method
    for method in (
        Method("least_squares"),
        Method("ridge", False, False, _BIASED),
        Method("lasso", False, False, _BIASED),
        Method("huber", True, False, _NO_DISTRIBUTION),
        Method("bisquare", True, False, _NO_DISTRIBUTION),
    )
}


@dataclass(frozen=True)
class InputColumn:
    name: str
    type: ColumnType
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class SeriesEnd:
    """Where an AR(1) series stopped, for forecasts to go on from."""

    rho: float
    residual: float
    """The last one, times the root of its weight."""
    time: InputColumn | None
    """The `time` column, if it holds numbers or dates."""
    step: float
    """The usual distance between neighbouring times."""


@dataclass(frozen=True)
class Predictor:
    method: Method
    design: Design
    estimator: Estimator
    covariance: Covariance
    report: Report
    columns: tuple[InputColumn, ...]
    """The columns that new rows need, apart from those read only through C()."""
    weights: str | None = None
    """The column of precision weights."""
    max_leverage: float | None = None
    """The largest x'(X'WX)⁻¹x among the fitted rows; None for a summary."""
    smearing: float | None = None
    """For a log response: the mean of the residuals on the original scale."""
    series_end: SeriesEnd | None = None


def logarithm_of(response: Node) -> tuple[float, float] | None:
    response = unwrapped(response)
    return _LOGARITHMS.get(response.function) if isinstance(response, Call) else None


def predictor_of(model: Estimate) -> Predictor:
    """Read from the rows what predicting needs to know of them."""
    method, design, estimator = model.method, model.design, model.estimator
    # Satterthwaite's df would need every cluster's rows, so intervals take G - 1.
    covariance, report = replace(model.covariance, clusters=None), model.report
    if model.covariance.clusters is not None:
        report = replace(report, conventions={**report.conventions, "df": "G - 1"})
    expressions = (*design.formula.variables, *design.formula.offsets)
    if model.data is None:
        columns = tuple(InputColumn(name, "number") for node in expressions for name, _ in column_uses(node, ()))
        return Predictor(method, design, estimator, covariance, report, columns)

    sample, rows = model.data.sample, model.data.rows
    uses = (use for node in expressions for use in column_uses(node, sample.frame.names))
    names = dict.fromkeys(name for name, as_categories in uses if not as_categories)
    logarithm, leverage, smeared, residuals = logarithm_of(design.formula.response), 0.0, 0.0, np.zeros(1)
    for span in rows.spans():
        mapped = estimator.basis.of_rows(rows, span)
        leverage = max(leverage, np.einsum("ij,ij->j", mapped[:-1], mapped[:-1]).max())
        residuals = mapped[-1] * estimator.unit
        if logarithm:
            copies = sample.weights[span] if sample.counted and sample.weights is not None else 1
            smeared += (np.exp(residuals * logarithm[0]) * copies).sum()
    return Predictor(
        method,
        design,
        estimator,
        covariance,
        report,
        tuple(_input_column(model.data, name) for name in names),
        weights=model.spec.weights if method.has_prediction_intervals and not sample.counted else None,
        max_leverage=float(leverage),
        smearing=float(smeared / model.n) if logarithm and np.isfinite(smeared) else None,
        series_end=_series_end(model.data, model.spec.time, residuals[-1]) if rows.rho else None,
    )


def _input_column(data: Data, name: str) -> InputColumn:
    read = data.sample.frame.read(name)
    if isinstance(read, Numbers):
        low, high = float(read.values.min()), float(read.values.max())
        return InputColumn(name, "date" if read.is_date else "number", low, high)
    return InputColumn(name, "boolean" if read.is_boolean else "category")


def _series_end(data: Data, time: str | None, residual: float) -> SeriesEnd:
    rows = data.rows
    residual = float(residual * (1 if rows.weights is None else np.sqrt(rows.weights[-1])))
    if time is None or (column := _input_column(data, time)).high is None:
        return SeriesEnd(rows.rho, residual, None, 1)
    steps = np.diff(times_of(data.sample.frame, time))
    # The mean of the usual steps, so that months of 28 to 31 days count alike.
    usual = steps[steps <= 1.5 * np.median(steps)]
    return SeriesEnd(rows.rho, residual, column, float(usual.mean()))
