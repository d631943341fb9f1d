"""Least squares for a formula that is not linear in its parameters."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from pydantic import Field

from betahat.analyses.examples import SAMPLE
from betahat.analyses.inference.coefficients import Coefficient
from betahat.analyses.request import Confidence, Request
from betahat.analyses.result import Result
from betahat.engine.covariance.inference import Covariance
from betahat.engine.linalg.dense import Array, lengths
from betahat.engine.linalg.double_double import DoubleDouble
from betahat.engine.linalg.least_squares import least_squares
from betahat.engine.linalg.likelihood import likelihood
from betahat.engine.linalg.rows import Rows
from betahat.engine.linalg.solution import Estimates
from betahat.engine.solvers.nonlinear import ACCEPTED, Descent, Linearization
from betahat.errors import InvalidValue, NotConverged, NotEstimable, TooFewRows, listing, quote
from betahat.formula.curve import Curve, curve_of
from betahat.formula.evaluation import Evaluator
from betahat.formula.syntax import Name, Number
from betahat.limits import checkpoint, current_limits, require
from betahat.model.covariance import Estimated, estimate_covariance
from betahat.model.report import Figure, Notice, Report
from betahat.model.sample import Sample, account_for, sample_of
from betahat.model.source import Source
from betahat.model.spec import CovarianceFields, ModelSpec
from betahat.render.tables import INFERENCE, ResultTable, table

_BLOCK_CELLS = 131_072


class NonlinearRequest(Confidence, CovarianceFields, Request):
    example = {"data": SAMPLE, "formula": "price ~ a * area^b", "start": {"a": 3, "b": 1}}
    needs_rows = True

    formula: str
    """The curve, such as `y ~ a * exp(b * x)`."""
    start: dict[str, float] = Field(min_length=1)
    """The name and starting value of each parameter in the formula, whose right side is arithmetic."""


@dataclass
class NonlinearFigures:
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
    title = "Nonlinear regression"

    coefficients: list[Coefficient]
    fit: NonlinearFigures

    def tables(self) -> list[ResultTable]:
        """Give the parameters and the figures of the fit."""
        return [
            table("coefficients", "Parameters", self.coefficients, "name", *INFERENCE),
            table("fit", "Fit", self.fit, "n", "sigma", "ss_error", "log_likelihood", "aic", "bic", "iterations"),
        ]


class _CurveRows:
    def __init__(self, curve: Curve, sample: Sample, names: list[str]) -> None:
        count = len(names)
        computed = sum(not isinstance(node, Name | Number) for node in curve.inputs)
        require("max_design_cells", sample.frame.n * count, "Rows × parameters")
        require("max_unpacked_mb", sample.frame.n * computed * 8 / 2**20, "The size of the transformed columns in MB")
        self._evaluator = evaluator = Evaluator(sample.frame, counts=sample.multiplicities)
        self._names, self._weights, self._megabytes = names, sample.weights, sample.frame.n * (count + 1) * 8 / 2**20
        self._curve, self._step = curve, min(8192, max(256, _BLOCK_CELLS // count))
        # A dose of 0 under log() is infinite, yet the curve may have a limit there.
        to_limits = replace(evaluator, allows_infinity=True)
        self._inputs = [
            np.array([node.value]) if isinstance(node, Number) else to_limits.numbers(node).hi for node in curve.inputs
        ]
        self.response = evaluator.numbers(curve.response).hi
        self.root_weights = None if sample.weights is None else np.sqrt(sample.weights)

    def plain(self, parameters: Array) -> Iterator[tuple[slice, Array]]:
        """Blocks of the derivatives and the residuals."""
        checkpoint()
        for start in range(0, len(self.response), self._step):
            checkpoint()
            span = slice(start, start + self._step)
            inputs = [values if len(values) == 1 else values[span] for values in self._inputs]
            block = self._curve.linearized(parameters, inputs, len(self.response[span]))
            np.subtract(self.response[span], block[-1], out=block[-1])
            yield span, block

    def weighted(self, parameters: Array) -> Iterator[Array]:
        for span, block in self.plain(parameters):
            yield block if self.root_weights is None else block * self.root_weights[span]

    @property
    def fit_in_memory(self) -> bool:
        return self._megabytes <= current_limits().max_unpacked_mb

    def held(self, parameters: Array, exact: bool) -> Rows:
        """All derivatives at once, with the residuals for a response; in double-double if `exact`."""
        require("max_unpacked_mb", self._megabytes, "The size of the derivatives in MB")
        columns = np.empty((len(parameters) + 1, len(self.response)))
        for span, block in self.plain(parameters):
            columns[:, span] = block
        residuals = columns[-1]
        if exact:
            node = self._curve.residual_at(dict(zip(self._names, parameters.tolist(), strict=True)))
            # The evaluator gives up on a row that passes through infinity, as a logistic curve's tail does.
            precise = replace(self._evaluator, strict=False).numbers(node).hi
            residuals = np.where(np.isfinite(precise), precise, residuals)
        return Rows(len(residuals), ((DoubleDouble(columns[:-1]),), (DoubleDouble(residuals[None]),)), self._weights)


def nonlinear(source: Source, request: NonlinearRequest) -> NonlinearFit:
    """Nonlinear least squares."""
    fields, table, start = request.spec(), source.table(), request.start
    names, curve = list(start), curve_of(request.formula, start, table.columns)
    sample = sample_of(table, fields, (curve.response, *curve.inputs))
    if sample.n < len(names):
        raise TooFewRows(
            f"The formula has {len(names):,} parameters but only {sample.n:,} row(s){account_for(sample.counts)}. "
            "Send more rows, or use fewer parameters."
        )
    rows = _CurveRows(curve, sample, names)
    weighted = rows.response if rows.root_weights is None else rows.response * rows.root_weights
    initial = np.array(list(start.values()), dtype=float)
    descent = Descent(rows.weighted, initial, sample.frame.n, float(lengths(weighted[:, None])[0]))
    if not descent.start.is_finite:
        raise _undefined_start(rows, sample, names, initial)
    point = descent.run(curve.linear)
    if not point.has_converged:
        raise _failure(descent, point, names)

    estimates, estimated, residual_norm = _linear_inference(point, rows, sample, fields)
    inference = estimated.covariance.infer(estimates, request.confidence_level)
    conventions = fields.scope() | {"confidence_level": request.confidence_level}
    report = Report(curve.text, sample.counts, conventions | estimated.conventions, sample.notices)
    return NonlinearFit(
        **report.adding(
            *_notices(point, sample.n),
            *estimated.notices,
            *estimated.cluster_notices(names, names, estimates.coordinates),
            algorithm="Levenberg-Marquardt with exact derivatives",
            convergence=f"relative offset below {ACCEPTED:g}, or within rounding",
            intervals="Wald, from the linearized model",
        ),
        coefficients=[
            Coefficient(name, name, *figures, np.nan, False, True)
            for name, figures in zip(names, inference.rows(), strict=True)
        ],
        fit=_figures(point, sample, residual_norm, estimated.covariance.sigma, descent.evaluations),
    )


def _linear_inference(
    point: Linearization, rows: _CurveRows, sample: Sample, fields: ModelSpec
) -> tuple[Estimates, Estimated, np.float64]:
    """The estimates, their covariance and the root of SSE, by regressing the residuals on the derivatives."""
    count, size = len(point.parameters), point.residual_norm
    df = sample.n - count
    if not (df and size and (fields.covariance != "classical" or (point.has_lost_digits and rows.fit_in_memory))):
        covariance = Covariance(size / np.sqrt(df) if df else np.float64(np.nan), df)
        return (
            Estimates(point.parameters, point.coordinates),
            Estimated(covariance, {"covariance": fields.covariance}),
            size,
        )

    linearized = rows.held(point.parameters, exact=point.has_lost_digits)
    fit = least_squares(linearized, intercept=False)
    if len(fit.solution.aliased):
        raise NotEstimable("The gradient is singular to within rounding. Centre the data, or remove a parameter.")
    step = fit.solution.coefficients(range(1, count + 1))
    return (
        Estimates(point.parameters + step.values * point.has_lost_digits, step.coordinates),
        estimate_covariance(fields, sample, linearized, fit.factor, fit.solution),
        fit.solution.residual_norm,
    )


def _figures(point: Linearization, sample: Sample, size: np.float64, sigma: float, iterations: int) -> NonlinearFigures:
    n, count = sample.n, len(point.parameters)
    criteria = likelihood(size or np.nan, n, count, sample.log_precision)
    return NonlinearFigures(
        n=n,
        df_residual=n - count,
        ss_error=size**2,
        mse=sigma**2,
        sigma=sigma,
        **criteria._asdict(),
        iterations=iterations,
        relative_offset=point.offset if size else np.nan,
    )


def _notices(point: Linearization, n: int) -> list[Notice]:
    notices = []
    if n == len(point.parameters):
        message = "There are as many parameters as rows, so nothing is left to estimate standard errors from."
        notices.append(Notice("no_residual_df", message))
    if not point.residual_norm:
        message = "The curve passes through every row to within rounding, so t, p-values and intervals are undefined."
        notices.append(Notice("exact_fit", message))
    return notices


def _undefined_start(rows: _CurveRows, sample: Sample, names: list[str], start: Array) -> InvalidValue:
    for span, block in rows.plain(start):
        if (faults := ~np.isfinite(block)).any():
            row = int(faults.any(axis=0).argmax())
            what = "value" if faults[-1, row] else f"derivative by {quote(names[faults[:, row].argmax()])}"
            return InvalidValue(
                f"At `start` the formula has no finite {what} in row {sample.frame.row_numbers[span][row]}. "
                "Choose other starting values, or leave such rows out with `where`."
            )
    return InvalidValue("At `start` the formula is out of a double's range. Choose other starting values.")


def _failure(descent: Descent, point: Linearization, names: list[str]) -> NotEstimable | NotConverged:
    if not point.is_singular:
        return NotConverged(
            f"The fit had not converged after {descent.evaluations:,} evaluations. Choose a `start` nearer to the "
            "solution, and check that the data determine every parameter and that the curve has no corner there."
        )
    found = point.triangulation
    weights = np.abs(np.delete(found.inverse, found.kept, axis=1))
    involved = listing(names[index] for index in np.flatnonzero((weights > 1e-6 * weights.max(axis=0)).any(axis=1)))
    if descent.start.is_singular:
        return NotEstimable(
            f"The gradient is singular: a change in {involved} can leave the curve as it is. "
            "Remove a redundant parameter, or choose a `start` at which each one has its own effect."
        )
    return NotConverged(
        f"The search ended at a singular gradient, where the data no longer determine {involved}. "
        "Choose a `start` nearer to the solution, or a simpler curve."
    )
