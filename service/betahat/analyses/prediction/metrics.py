"""How far predictions fall from what was observed, overall and in groups."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from betahat.engine.linalg.dense import Array, Indices, Mask
from betahat.model.report import Figure


@dataclass
class Metrics:
    """The errors of the rows scored."""

    n: int
    rmse: Figure
    mae: Figure
    bias: Figure
    """The mean of observed less predicted."""
    r_squared: Figure
    """About the mean of these rows. It is below 0 where that mean would have predicted them better."""
    coverage: Figure
    """Of the rows that have a prediction interval, the share that are inside it."""


@dataclass
class OriginalMetrics(Metrics):
    """The errors of the predicted medians, with the transform of the response undone."""

    of: str
    """The column, or the expression, whose units these are."""


@dataclass(frozen=True)
class Outcomes:
    """Each row's observed value and its error, with NaN for a row that was not scored."""

    observed: Array
    error: Array
    covered: Array
    """1 inside the prediction interval, 0 outside, and NaN without one."""
    weights: Array | None
    counted: bool
    """Whether the weights are counts of identical rows."""
    of: str = ""
    """What is measured, once a transform is undone."""

    @classmethod
    def of_errors(cls, observed: Array, error: Array, margin: Array, weights: Array | None, counted: bool) -> Self:
        """Compare errors with half the width of their prediction intervals."""
        return cls(observed, error, np.where(np.isnan(margin), np.nan, np.abs(error) <= margin), weights, counted)

    @property
    def is_scored(self) -> Mask:
        """Whether each row has an error that counts."""
        return np.isfinite(self.error) & (True if self.weights is None else self.weights > 0)

    def among(self, rows: Mask) -> Self:
        """Score only these rows."""
        return replace(self, error=np.where(rows, self.error, np.nan))

    def overall(self) -> Metrics:
        """Measure all the rows together."""
        return self.by_group(None, 1)[0]

    def in_original_units(self) -> OriginalMetrics:
        """Measure all the rows together, and name the units."""
        return OriginalMetrics(**vars(self.overall()), of=self.of)

    def by_group(self, groups: Indices | None, count: int) -> list[Metrics]:
        """Measure each of `count` groups, given the group of each row."""
        is_scored = self.is_scored
        kept = slice(None) if is_scored.all() else is_scored
        observed, error, covered = self.observed[kept], self.error[kept], self.covered[kept]
        weights = np.ones(len(error)) if self.weights is None else self.weights[kept]
        codes = None if groups is None else groups[kept]

        def sums(values: Array) -> Array:
            return np.asarray(
                [values @ weights] if codes is None else np.bincount(codes, values * weights, count), float
            )

        def of_rows(figures: Array) -> Array:
            return figures if codes is None else figures[codes]

        total, has_interval = sums(np.ones(len(error))), ~np.isnan(covered)
        sizes = np.array([len(error)]) if codes is None else np.bincount(codes, minlength=count)
        # In units of the mean error, so that no square leaves a double's range.
        mae = sums(np.abs(error)) / total
        unit = np.where(mae > 0, mae, 1)
        # Twice, so that a constant response has no spread, not even rounding's.
        centred = observed - of_rows(sums(observed) / total)
        centred -= of_rows(sums(centred) / total)
        squares, spread = (sums(np.square(each / of_rows(unit))) for each in (error, centred))
        varies = sums(np.abs(centred)) > 1e-15 * sums(np.abs(observed))
        figures = (
            (total if self.counted else sizes).astype(np.int64),
            np.sqrt(squares / total) * unit,
            mae,
            sums(error) / total,
            np.where(varies, 1 - squares / spread, np.nan),
            sums((covered == 1).astype(float)) / sums(has_interval.astype(float)),
        )
        return list(map(Metrics, *(each.tolist() for each in figures)))
