"""The tests of linearity, constant variance, independence and normality."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from propcache.api import cached_property
from scipy import special

from betahat.engine.checks import auxiliary
from betahat.engine.checks.auxiliary import FAINT, Auxiliary
from betahat.engine.checks.influence import Influence
from betahat.engine.checks.normality import Shape, shape_of
from betahat.engine.checks.outcome import Outcome, chi_squared
from betahat.engine.checks.replicates import Replicates, replicates_of
from betahat.engine.checks.serial_tests import Serial, cautious_rho, serial_tests
from betahat.engine.covariance.inference import Covariance, share
from betahat.engine.linalg.dense import Array
from betahat.model.covariance import classical, estimate_covariance
from betahat.model.estimators.least_squares import LeastSquares
from betahat.model.report import Figure
from betahat.model.spec import CovarianceKind

Assumption = Literal["linearity", "constant_variance", "independence", "normality", "outliers", "collinearity"]

# Five tests at the first level and the rest at the second: together, about 8% of sound models get a finding at most.
LEVEL = 0.01
STRICT_LEVEL = 0.005

_LEAST_CORRELATION = 0.15
_ASSUMPTION_OF: dict[str, Assumption] = {
    "breusch_pagan": "constant_variance",
    "white": "constant_variance",
    "durbin_watson": "independence",
    "breusch_godfrey": "independence",
    "shapiro_wilk": "normality",
    "jarque_bera": "normality",
    "reset": "linearity",
    "lack_of_fit": "linearity",
    "outlier": "outliers",
}
_EQUAL_FITTED = Outcome(reason="The fitted values are all equal.")
_SATURATED = Outcome(reason="The model already gives every distinct row of predictors its own mean.")
_NEEDS_DUMMIES = Outcome(reason="The test needs a column for each absorbed effect. Write them as terms, with C().")
_TOO_FEW_ROWS = Outcome(reason="There are too few rows for the test's own regression.")


@dataclass(frozen=True)
class AssumptionTest:
    """One test as the response lists it."""

    name: str
    assumption: Assumption
    statistic: Figure
    df: float | None
    df_residual: float | None
    """The denominator's df, for an F test."""
    p_value: Figure
    reason: str | None
    """Why the statistic is null."""


@dataclass(frozen=True)
class Departure:
    """A test of further columns in the model."""

    outcome: Outcome
    share: float = math.nan
    """The part of SSE that they explain."""
    cautious_p: float = math.nan
    """The larger of the classical p-value and the request's own, since a sandwich is too eager on few rows."""
    regression: Auxiliary | None = None
    candidates: int = 1
    """How many sets of columns were screened to find these, for a Bonferroni correction."""


@dataclass(frozen=True)
class Spread:
    """A test of what the squared residuals depend on."""

    outcome: Outcome
    regression: Auxiliary | None = None


@dataclass(frozen=True)
class Assumptions:
    """Each test of one model, worked out on first use."""

    model: LeastSquares
    fit: Influence

    @property
    def obstacle(self) -> str | None:
        """Say why no test applies, or return None if they do."""
        if not self.fit.df:
            return "There are as many coefficients as rows, so there are no residuals."
        if not self.fit.sigma > 0:
            return "The model fits exactly, so there are no residuals."
        if self.fit.df == 1 or self.fit.n < 3:
            return "There are too few rows beyond the coefficients for the residuals to have a pattern of their own."
        return None

    def table(self) -> list[AssumptionTest]:
        """Return every test, whether or not it applies."""
        outcomes = [Outcome(reason=self.obstacle)] * len(_ASSUMPTION_OF) if self.obstacle else self._outcomes()
        return [
            AssumptionTest(name, assumption, each.statistic, each.df, each.df_residual, each.p_value, each.reason)
            for (name, assumption), each in zip(_ASSUMPTION_OF.items(), outcomes, strict=True)
        ]

    def _outcomes(self) -> list[Outcome]:
        if self.model.absorbed:
            shape, skipped = self.shape, [_NEEDS_DUMMIES] * 2
            return [*skipped, *skipped, shape.shapiro_wilk, shape.jarque_bera, *skipped, self._outlier()]
        return [
            self.breusch_pagan.outcome,
            self.white.outcome,
            self.serial.durbin_watson,
            self.serial.breusch_godfrey,
            self.shape.shapiro_wilk,
            self.shape.jarque_bera,
            self.reset.outcome,
            self.lack_of_fit.outcome,
            self._outlier(),
        ]

    @cached_property
    def breusch_pagan(self) -> Spread:
        """Test whether the variance depends on the model's columns."""
        if not self.model.moments.spreads[1:-1].any():
            return Spread(Outcome(reason="The model has no predictor that varies."))
        return self._equal_sizes or self._spread(auxiliary.squares_on_design(self.fit))

    @cached_property
    def white(self) -> Spread:
        """Test whether the variance depends on the fitted values and their squares."""
        if (scores := self._scores) is None:
            return Spread(_EQUAL_FITTED)
        return self._equal_sizes or self._spread(auxiliary.squares_on(self.fit, np.array([scores, scores**2])))

    @cached_property
    def serial(self) -> Serial:
        """Test whether each residual is correlated with the one before."""
        if self.fit.copies is None:
            return serial_tests(self.fit)
        unordered = Outcome(reason="Rows repeated by frequency weights have no order in time.")
        return Serial(math.nan, unordered, unordered)

    @property
    def is_serial(self) -> bool:
        """Whether the serial correlation of the residuals is both significant and large."""
        return self.serial.durbin_watson.p_value < LEVEL and abs(self.serial.correlation) >= _LEAST_CORRELATION

    @cached_property
    def shape(self) -> Shape:
        """Test whether the residuals are normal."""
        return shape_of(self.fit.scaled, self.fit.copies)

    @cached_property
    def reset(self) -> Departure:
        """Test whether the squares and cubes of the fitted values add to the model (Ramsey)."""
        if (scores := self._scores) is None:
            return Departure(_EQUAL_FITTED)
        if self._replicates and self._replicates.distinct <= self.fit.solution.rank:
            return Departure(_SATURATED)
        base = scores
        if not self.model.spans_constant:
            # With no constant to absorb it, one factor must keep its origin for the span to be that of raw powers.
            base = auxiliary.response_of(self.fit.rows).hi - self.fit.residual
            base /= np.abs(base).max()
        return self.adding(np.array([base * scores, base * scores**2]))

    @cached_property
    def lack_of_fit(self) -> Departure:
        """Test the model against a mean for each distinct row of predictors."""
        if (split := self._replicates) is None:
            return Departure(Outcome(reason="Under AR(1) errors, rows with equal predictors are not replicates."))
        df, pure_df = split.distinct - self.fit.solution.rank, self.fit.n - split.distinct
        if not pure_df:
            return Departure(Outcome(reason="No two rows have the same predictors, so there is no pure error."))
        if df <= 0:
            return Departure(_SATURATED)
        if split.pure_error < 1e-20 * self.fit.df:
            return Departure(Outcome(reason="Rows with the same predictors have the same response: no pure error."))
        f = split.lack_of_fit / df / (split.pure_error / pure_df)
        p_value = float(special.fdtrc(df, pure_df, f))
        return Departure(Outcome(f, p_value, df, pure_df), 1 - split.pure_error / pure_df, p_value)

    def adding(self, columns: Array) -> Departure:
        """Test further columns, one in each row of `columns`, under the request's covariance."""
        return self._tested(self._widened(columns, self.fit.rows.rho), self.model.spec.covariance)

    def adding_to_series(self, columns: Array, kind: CovarianceKind) -> Departure:
        """Test further columns under the serial correlation that would be left with them in the model.

        A missing pattern inflates the model's own rho, and differencing by that rho would hide the pattern. The share
        is the larger of those before and after differencing.
        """
        plain = self._tested(wider := self._widened(columns, rho=0.0), kind)
        if plain.regression is None:
            return plain
        residuals = auxiliary.response_of(wider.rows).hi - wider.fitted()
        if wider.rows.weights is not None:
            residuals *= np.sqrt(wider.rows.weights)
        differenced = self._tested(self._widened(columns, cautious_rho(residuals)), kind)
        return replace(differenced, share=max(differenced.share, plain.share))

    def _widened(self, columns: Array, rho: float) -> Auxiliary:
        fit = self.fit
        # The residuals leave the same SSE as the response, and are better conditioned.
        rows = replace(fit.rows, rho=rho).with_response(fit.residual / fit.sigma)
        return auxiliary.widened(rows, fit.intercept, columns)

    def _tested(self, wider: Auxiliary, kind: CovarianceKind) -> Departure:
        model, fit = self.model, self.fit
        extra, solution = wider.extra, wider.solution
        if not extra.df:
            return Departure(Outcome(reason="The model already spans the powers of its fitted values."))
        if fit.n <= solution.rank:
            return Departure(_TOO_FEW_ROWS)
        if solution.residual_norm <= model.solution.rounding / fit.sigma:
            reason = "With the added powers the model fits exactly, so F is infinite."
            return Departure(Outcome(math.inf, 0.0, extra.df, fit.n - solution.rank, reason), 1.0, 0.0)
        usual = classical(solution, fit.n)
        covariance = usual if kind == "classical" else self.covariance_of(wider, kind)
        test, plain = covariance.f_test(extra), usual.f_test(extra)
        if math.isnan(test.f):
            return Departure(Outcome(reason=f"The {kind} covariance of the powers is singular."))
        outcome = Outcome(test.f, test.p_value, extra.df, covariance.denominator_df(extra))
        return Departure(outcome, share(extra.norm, solution.residual_norm), max(test.p_value, plain.p_value), wider)

    def covariance_of(self, wider: Auxiliary, kind: CovarianceKind, cluster: str | None = None) -> Covariance:
        """Estimate that kind of covariance for a regression on the model's rows, by default with its own clusters."""
        spec = self.model.spec.model_copy(update={"covariance": kind, "cluster": cluster or self.model.spec.cluster})
        sample = self.model.rows_for("A test").sample
        return estimate_covariance(spec, sample, wider.rows, wider.factor, wider.solution).covariance

    def _outlier(self) -> Outcome:
        largest, df = float(np.fmax.reduce(np.abs(self.fit.studentized))), self.fit.df - 1
        tested = self.fit.n - int(np.count_nonzero(self.fit.leverage == 1))
        reason = "Without one row the model fits exactly, so the statistic is infinite." if largest == np.inf else None
        return Outcome(largest, min(2 * tested * float(special.stdtr(df, -largest)), 1.0), df, reason=reason)

    def _spread(self, regression: Auxiliary) -> Spread:
        extra, solution = regression.extra, regression.solution
        if not extra.df or self.fit.n <= solution.rank:
            return Spread(_TOO_FEW_ROWS)
        return Spread(chi_squared(self.fit.n * share(extra.norm, solution.residual_norm), extra.df), regression)

    @cached_property
    def _equal_sizes(self) -> Spread | None:
        if np.ptp(np.abs(self.fit.scaled)) > FAINT:
            return None
        return Spread(Outcome(reason="The residuals are all of one size."))

    @cached_property
    def _scores(self) -> Array | None:
        return auxiliary.fitted_scores(self.fit)

    @cached_property
    def _replicates(self) -> Replicates | None:
        return None if self.fit.rows.rho else replicates_of(self.fit)
