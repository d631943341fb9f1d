"""A fitted model: what every analysis starts from, and what the cache keeps."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from propcache.api import cached_property

from betahat.engine.covariance.inference import Covariance
from betahat.engine.linalg.dense import Array, length
from betahat.engine.linalg.factor import Factor
from betahat.engine.linalg.likelihood import Likelihood, likelihood
from betahat.engine.linalg.rows import Rows
from betahat.engine.linalg.solution import Estimates, Extra, Solution, solve
from betahat.errors import NeedsRows
from betahat.formula.design import Design
from betahat.formula.evaluation import Evaluator
from betahat.formula.submodels import Span, recode
from betahat.limits import require
from betahat.model.covariance import classical, estimate_covariance
from betahat.model.report import Report
from betahat.model.sample import Sample
from betahat.model.spec import ModelSpec

_BYTES_PER_COLUMN = 1500
# Residuals, leverages and the like, which an analysis of the rows holds however narrow the table is.
_WORKING_BYTES_PER_ROW = 100
_FIXED_BYTES = 12_000
# Among the factors, solutions and covariance.
_SQUARE_MATRICES = 11


@dataclass(frozen=True)
class Data:
    """The rows behind a model, which a summary lacks."""

    sample: Sample
    rows: Rows


@dataclass(frozen=True)
class Recoded:
    """A solution on other columns than the design's own, with one group of them for each term."""

    span: Span
    solution: Solution


@dataclass(frozen=True)
class LeastSquares:
    fields: ModelSpec
    design: Design
    factor: Factor
    """Of the weighted and, under AR(1), differenced columns."""
    moments: Factor
    """Of the weighted columns, for their means and standard deviations."""
    solution: Solution
    covariance: Covariance
    n: int
    report: Report
    data: Data | None
    about_mean: Recoded
    """The same terms with an intercept, whether or not the model has one."""

    def rows_for(self, purpose: str) -> Data:
        if self.data is None:
            raise NeedsRows(f"{purpose} needs the rows, which a `summary` lacks. Send `data` or `dataset_id`.")
        require("max_unpacked_mb", self.data.rows.n * _WORKING_BYTES_PER_ROW / 2**20, "Working memory in MB")
        return self.data

    @property
    def df_residual(self) -> int:
        return self.n - self.solution.rank

    @property
    def rho(self) -> float:
        return self.data.rows.rho if self.data else 0.0

    @cached_property
    def spans_constant(self) -> bool:
        return self.about_mean.solution.rank == self.solution.rank

    @cached_property
    def coefficients(self) -> Estimates:
        """One for each of the design's columns, with NaN for an aliased one."""
        estimates = self.solution.coefficients(self.design.columns)
        if self.design.intercept and self.has_constant_response:
            estimates.values[:] = 0
            estimates.values[0] = self.moments.means[-1]
        estimates.values[self.solution.aliased] = estimates.coordinates[:, self.solution.aliased] = np.nan
        return estimates

    @property
    def has_constant_response(self) -> bool:
        return not self.moments.spreads[-1]

    @property
    def standardized(self) -> Array:
        """b·s_x/s_y for each coefficient, with NaN for a column that does not vary."""
        spreads = self.moments.spreads[self.design.columns]
        return np.where(spreads > 0, self.coefficients.values * spreads / self.moments.spreads[-1], np.nan)

    @property
    def std_devs(self) -> Array:
        """Of every column of the factor. Precision weights are taken to average 1."""
        root_total_weight = abs(self.moments.root.hi[0, 0]) * self.moments.scale[0]
        return np.asarray(self.moments.spreads / root_total_weight * np.sqrt(np.divide(self.n, self.n - 1)))

    @cached_property
    def regression(self) -> Extra:
        """What the model explains: about the mean if its columns span a constant, and else about 0."""
        if not self.spans_constant:
            return self.solution.sequential(0, len(self.design.columns))
        centred = self.about_mean.solution
        extra = centred.sequential(1, self.about_mean.span.ends[-1])
        return extra if centred is self.solution else self.solution.rebased(extra, centred)

    @cached_property
    def total_norm(self) -> np.float64:
        """The root of the total sum of squares."""
        return length(np.array([self.regression.norm, self.solution.residual_norm]))

    def likelihood(self, residual_norm: float, rank: int) -> Likelihood:
        """Of a model on these rows with that root of SSE; NaN for an exact fit."""
        coefficients = rank + (self.fields.errors == "ar1")
        return likelihood(residual_norm or np.nan, self.n, coefficients, self._log_precision)

    @cached_property
    def _log_precision(self) -> float:
        return self.data.sample.log_precision + math.log1p(-(self.rho**2)) if self.data else 0.0

    def covariance_of(self, solution: Solution) -> Covariance:
        """The request's kind of covariance for a sub-model, from that model's own residuals."""
        if self.data is None:
            return classical(solution, self.n)
        return estimate_covariance(self.fields, self.data.sample, self.data.rows, self.factor, solution).covariance

    def observed(self) -> Array:
        """The response of each row in use, before any offset is taken from it."""
        frame = self.rows_for("The response").sample.frame
        return Evaluator(frame, learned=self.design.learned).numbers(self.design.formula.response).hi

    @property
    def has_two_values(self) -> bool:
        """Whether the response takes no more than two."""
        values = self.observed()
        return bool(((values == values.min()) | (values == values.max())).all())

    @property
    def nbytes(self) -> int:
        """What keeping the model costs beyond its table, with room for what it computes on first use."""
        width = self.factor.width
        squares = _SQUARE_MATRICES * (2 if self.solution.estimator.basis.exact else 1)
        size = _FIXED_BYTES + width * (_BYTES_PER_COLUMN + 8 * squares * width)
        if self.data is None:
            return size
        frame, rows = self.data.sample.frame, self.data.rows
        arrays = [frame.chosen, rows.weights, *rows.arrays()]
        if clusters := self.covariance.clusters:
            arrays += [*clusters.loadings, *clusters.multipliers]
        shared = {id(_owner(column.cells.values)) for column in frame.table.columns.values()}
        owners = {id(owner): owner.nbytes for owner in map(_owner, arrays) if owner is not None}
        return size + sum(nbytes for identity, nbytes in owners.items() if identity not in shared)


def with_intercept(design: Design, factor: Factor, solution: Solution) -> Recoded:
    if design.intercept:
        return Recoded(Span(design.columns, [1, *(term.columns.stop for term in design.terms)]), solution)
    columns = recode(design, [[term] for term in design.terms], intercept=True)
    return Recoded(columns, solve(factor, columns.columns))


def _owner(array: np.ndarray | None) -> np.ndarray | None:
    return array.base if array is not None and isinstance(array.base, np.ndarray) else array
