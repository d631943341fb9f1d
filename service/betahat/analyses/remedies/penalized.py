"""What the results of ridge regression and the lasso share."""

from dataclasses import dataclass

import numpy as np

from betahat.analyses.result import Result
from betahat.engine.linalg.dense import Array
from betahat.engine.solvers.shrinkage import ScaledRegression
from betahat.model.estimate import Estimate
from betahat.model.estimators.least_squares import LeastSquares
from betahat.model.estimators.penalized import constant_columns
from betahat.model.prediction.export import ExportedModel
from betahat.model.report import Figure, Notice


@dataclass
class PenalizedCoefficient:
    """One coefficient of a penalized fit, which has no standard error."""

    name: str
    term: str
    estimate: Figure
    standardized: Figure
    """b·s_x/s_y for the design column."""
    aliased: bool
    """Whether the column is constant. Columns that only depend on each other all have estimates."""


@dataclass(frozen=True, kw_only=True)
class PenalizedFit(Result):
    """What the results of ridge regression and the lasso both have."""

    penalty: Figure
    coefficients: list[PenalizedCoefficient]
    effective_df: Figure
    """Without the intercept."""
    r_squared: Figure
    model: ExportedModel | None
    """With `export`: what `predict` takes in place of the data and the model fields."""


def edge_notice(criterion: str, is_largest: bool) -> Notice:
    """Say that the best penalty is at one end of those tried."""
    meaning = (
        "largest penalty tried: the predictors do not help to predict the response"
        if is_largest
        else "smallest penalty tried, so it finds no use for shrinking. Give `penalty` to shrink all the same"
    )
    return Notice("penalty_at_edge", f"{criterion} is least at the {meaning}.")


def shown_penalty(regression: ScaledRegression, given: float | None, chosen: float) -> float:
    """Give the penalty to report, which is NaN if there was nothing to explain and so none was chosen."""
    return np.nan if given is None and not regression.target.any() and not regression.leftover else chosen


def penalized_coefficients(fitted: Estimate, regression: ScaledRegression) -> list[PenalizedCoefficient]:
    """List each coefficient, in its own units and standardized."""
    design, constants = fitted.design, set(constant_columns(regression))
    return [
        PenalizedCoefficient(design.names[column], design.term_names[column], estimate, scaled, column in constants)
        for column, estimate, scaled in zip(
            design.columns, fitted.coefficients.values.tolist(), fitted.standardized.tolist(), strict=True
        )
    ]


def _response_spread(model: LeastSquares, regression: ScaledRegression) -> float:
    """The length of the centred response in units of the target; NaN if it does not vary."""
    return float(model.moments.spreads[-1] / model.moments.scale[-1] / regression.norms[-1]) or np.nan


def r_squared_along(model: LeastSquares, regression: ScaledRegression, slopes: Array) -> Array:
    """Give R² for each row of slopes."""
    total = _response_spread(model, regression) ** 2 if model.spans_constant else 1.0 if model.total_norm else np.nan
    return 1 - regression.unexplained(slopes) / total


def standardized_along(model: LeastSquares, regression: ScaledRegression, slopes: Array) -> dict[str, Array]:
    """Give each column's standardized coefficient, for each row of slopes."""
    return by_column(model, regression, slopes / _response_spread(model, regression))


def by_column(model: LeastSquares, regression: ScaledRegression, figures: Array) -> dict[str, Array]:
    """Name each column of `figures` after its design column."""
    names = (model.design.names[column] for column in regression.columns.tolist())
    return dict(zip(names, np.ascontiguousarray(figures.T), strict=True))
