"""A fit that outliers in the response cannot drag far."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from betahat.analyses.inference.coefficients import Coefficient, coefficient_table
from betahat.engine.covariance.inference import Covariance
from betahat.engine.solvers.robust import LOSSES, NORMAL_MEDIAN, TOLERANCE, RobustEstimate, m_estimate
from betahat.errors import NotEstimable
from betahat.model.estimate import LeastSquares
from betahat.model.export import ExportedModel
from betahat.model.predictor import predictor_of
from betahat.model.report import Convention, Figure, Notice, Result

LossName = Literal["huber", "bisquare"]

_MOST_LISTED = 1000
# Bisquare takes a little from every row, so Huber's constant says for both losses which rows are worth listing.
_LISTED_BEYOND = LOSSES["huber"].tuning


@dataclass
class DownweightedRow:
    row: int
    weight: float
    """The share of its weight that the row keeps."""
    residual: Figure


@dataclass(frozen=True, kw_only=True)
class RobustFit(Result):
    coefficients: list[Coefficient]
    scale: Figure
    """The median absolute residual over 0.6745."""
    downweighted: list[DownweightedRow]
    """Rows more than 1.345 scales from the fit, worst first; at most 1,000."""
    downweighted_count: int
    iterations: int
    model: ExportedModel | None
    """With `export`: what `predict` takes in place of the data and the model fields."""


def robust_fit(model: LeastSquares, loss: LossName, confidence_level: float, export: bool = False) -> RobustFit:
    data = model.rows_for("A robust fit")
    if not model.solution.rank:
        raise NotEstimable("Every column of the model is 0 in these rows, so there is nothing to fit.")
    estimate = m_estimate(data.rows, model.solution, LOSSES[loss], model.design.intercept, data.sample.counted)
    conventions: dict[str, Convention] = {
        **{name: value for name, value in model.report.conventions.items() if name != "r_squared"},
        "loss": loss,
        "tuning_constant": LOSSES[loss].tuning,
        "scale": f"median |residual| / {NORMAL_MEDIAN}, updated at each iteration",
        "start": "least squares",
        "tolerance": TOLERANCE,
        "covariance": "asymptotic, with Huber's small-sample correction",
        "df": "n - k",
    }
    notices = [*model.report.notices, *_notices(model, estimate, loss)]
    fitted = replace(
        model,
        solution=replace(model.solution, estimator=estimate.estimator),
        covariance=Covariance(estimate.sigma, model.df_residual),
        report=replace(model.report, conventions=conventions, notices=notices),
    )
    far = np.flatnonzero(estimate.sizes > _LISTED_BEYOND)
    badness = estimate.sizes[far] if estimate.scale else np.abs(estimate.residuals[far])
    worst = far[np.argsort(-badness, kind="stable")[:_MOST_LISTED]]
    listed = (data.sample.frame.row_numbers, estimate.weights, estimate.residuals)
    return RobustFit(
        **fitted.report.adding(),
        coefficients=coefficient_table(fitted, confidence_level),
        scale=estimate.scale if model.df_residual else np.nan,
        downweighted=list(map(DownweightedRow, *(column[worst].tolist() for column in listed))),
        downweighted_count=len(far),
        iterations=estimate.iterations,
        model=ExportedModel.of(replace(predictor_of(fitted, loss), weights=None)) if export else None,
    )


def _notices(model: LeastSquares, estimate: RobustEstimate, loss: LossName) -> list[Notice]:
    notices = []
    if not estimate.is_determined:
        if loss == "bisquare":
            raise NotEstimable(
                "Bisquare rejects every row that some coefficient rests on, such as all rows of a small level. "
                "Use `loss` huber, or merge or drop that level."
            )
        message = (
            "Some coefficient rests only on downweighted rows, such as a level with two rows far apart. "
            "A range of values fits equally well there, and its standard error is too small."
        )
        notices.append(Notice("not_unique", message))
    if not estimate.scale and not model.solution.is_exact_fit:
        message = (
            "At least half of the rows lie exactly on the fit, so the scale is 0 and the others have no weight. "
            "Standard errors, tests and intervals are undefined."
        )
        notices.append(Notice("zero_scale", message))
    return notices
