"""A fit that outliers in the response cannot drag far."""

from dataclasses import dataclass

import numpy as np

from betahat.analyses.examples import SAMPLE
from betahat.analyses.inference.coefficients import Coefficient, coefficient_table
from betahat.analyses.request import Confidence, Exporting, IndependentErrorsRequest
from betahat.analyses.result import Result
from betahat.engine.solvers.robust import LOSSES
from betahat.model.estimators.robust import LossName, robust_estimate
from betahat.model.prediction.export import ExportedModel
from betahat.model.report import Figure
from betahat.model.source import Source
from betahat.render.tables import INFERENCE, ResultTable, table

_MOST_LISTED = 1000
# Bisquare takes a little from every row, so Huber's constant says for both losses which rows are worth listing.
_LISTED_BEYOND = LOSSES["huber"].tuning


class RobustFitRequest(Exporting, Confidence, IndependentErrorsRequest):
    """A model to fit by M-estimation, and the loss."""

    example = {"data": SAMPLE, "formula": "price ~ area + rooms + age"}
    needs_rows = True

    loss: LossName = "huber"
    """`huber` bounds the pull of an outlier; `bisquare` ignores a gross one altogether."""


@dataclass
class DownweightedRow:
    """A row that lies far from the robust fit."""

    row: int
    weight: float
    """The share of its weight that the row keeps."""
    residual: Figure


@dataclass(frozen=True, kw_only=True)
class RobustFit(Result):
    """A robust fit, with the rows that lost weight in it."""

    title = "Robust regression"

    coefficients: list[Coefficient]
    scale: Figure
    """The median absolute residual over 0.6745."""
    downweighted: list[DownweightedRow]
    """Rows more than 1.345 scales from the fit, worst first; at most 1,000."""
    downweighted_count: int
    iterations: int
    model: ExportedModel | None
    """With `export`: what `predict` takes in place of the data and the model fields."""

    def tables(self) -> list[ResultTable]:
        """Give the coefficients, the figures of the fit, and the rows that lost weight."""
        return [
            table("coefficients", "Coefficients", self.coefficients, "name", *INFERENCE),
            table("fit", "Fit", self.figures("scale", "downweighted_count", "iterations")),
            table("downweighted", "Downweighted rows", self.downweighted),
        ]


def robust_fit(source: Source, request: RobustFitRequest) -> RobustFit:
    """Robust regression by M-estimation."""
    fitted = robust_estimate(source.model(request.spec()), request.loss)
    estimate, data = fitted.reweighting, fitted.rows_for("A robust fit")
    far = np.flatnonzero(estimate.distances > _LISTED_BEYOND)
    badness = estimate.distances[far] if estimate.scale else np.abs(estimate.residuals[far])
    worst = far[np.argsort(-badness, kind="stable")[:_MOST_LISTED]]
    listed = (data.sample.frame.row_numbers, estimate.weights, estimate.residuals)
    return RobustFit(
        **fitted.report.adding(confidence_level=request.confidence_level),
        coefficients=coefficient_table(fitted, request.confidence_level),
        scale=estimate.scale if fitted.df_residual else np.nan,
        downweighted=list(map(DownweightedRow, *(column[worst].tolist() for column in listed))),
        downweighted_count=len(far),
        iterations=estimate.iterations,
        model=ExportedModel.of(fitted.predictor) if request.export else None,
    )
