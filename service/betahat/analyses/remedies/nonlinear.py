"""Least squares for a formula that is not linear in its parameters."""

from dataclasses import dataclass

import numpy as np
from pydantic import Field

from betahat.analyses.examples import SAMPLE
from betahat.analyses.inference.coefficients import Coefficient
from betahat.analyses.request import Confidence, Exporting, Request
from betahat.analyses.result import Result
from betahat.engine.linalg.likelihood import likelihood
from betahat.model.estimators.nonlinear import Nonlinear, fit_curve
from betahat.model.prediction.export import ExportedModel
from betahat.model.report import Figure
from betahat.model.source import Source
from betahat.model.spec import CovarianceFields
from betahat.render.tables import INFERENCE, ResultTable, table


class NonlinearRequest(Exporting, Confidence, CovarianceFields, Request):
    """A curve, and the starting values of its parameters."""

    example = {"data": SAMPLE, "formula": "price ~ a * area^b", "start": {"a": 3, "b": 1}}
    needs_rows = True
    workload = "search"

    formula: str
    """The curve, such as `y ~ a * exp(b * x)`."""
    start: dict[str, float] = Field(min_length=1)
    """The name and starting value of each parameter in the formula, whose right side is arithmetic."""


@dataclass
class NonlinearFigures:
    """The figures of the whole nonlinear fit."""

    n: int
    df_residual: int
    ss_error: Figure
    mse: Figure
    sigma: Figure
    log_likelihood: Figure
    aic: Figure
    bic: Figure
    iterations: int
    """Evaluations of the formula and its derivatives."""
    relative_offset: Figure
    """The share of the residuals' length that a further step could still remove."""


@dataclass(frozen=True, kw_only=True)
class NonlinearFit(Result):
    """The estimated parameters of a curve."""

    title = "Nonlinear regression"

    coefficients: list[Coefficient]
    fit: NonlinearFigures
    model: ExportedModel | None
    """With `export`."""

    def tables(self) -> list[ResultTable]:
        """Give the parameters and the figures of the fit."""
        return [
            table("coefficients", "Parameters", self.coefficients, "name", *INFERENCE),
            table("fit", "Fit", self.fit, "n", "sigma", "ss_error", "log_likelihood", "aic", "bic", "iterations"),
        ]


def nonlinear(source: Source, request: NonlinearRequest) -> NonlinearFit:
    """Fit a curve that is not linear in its parameters, by least squares."""
    model = fit_curve(source.table(), request.spec(), request.start, keeps_rows=request.export)
    inference = model.covariance.infer(model.coefficients, request.confidence_level)
    return NonlinearFit(
        **model.report.adding(confidence_level=request.confidence_level),
        coefficients=[
            Coefficient(name, name, *figures, np.nan, False, True)
            for name, figures in zip(request.start, inference.rows(), strict=True)
        ],
        fit=_figures(model),
        model=ExportedModel.of(model.predictor) if request.export else None,
    )


def _figures(model: Nonlinear) -> NonlinearFigures:
    size, sigma = model.solution.residual_norm, model.covariance.sigma
    return NonlinearFigures(
        n=model.n,
        df_residual=model.df_residual,
        ss_error=size**2,
        mse=sigma**2,
        sigma=sigma,
        **likelihood(size or np.nan, model.n, len(model.parameters), model.log_precision)._asdict(),
        iterations=model.evaluations,
        relative_offset=model.point.offset if size else np.nan,
    )
