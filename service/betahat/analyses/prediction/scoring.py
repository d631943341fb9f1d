"""Each new row's estimate and intervals on the modelled scale, or the reason that it has none."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from scipy import special

from betahat.data.table import Table
from betahat.engine.covariance.inference import t_multiplier
from betahat.engine.linalg.dense import Array, Indices, lengths
from betahat.errors import InvalidRequest, count_of, listing, quote
from betahat.model.prediction.new_rows import Fault, NewRows, new_variances, new_weights, replay
from betahat.model.prediction.predictor import Predictor
from betahat.model.report import Convention, Notice
from betahat.model.series import SeriesEnd

Simultaneous = Literal["none", "bonferroni", "scheffe"]
Status = Literal["missing", "unknown_level", "out_of_domain", "not_estimable", "extrapolation", "ok"]
Names = np.typing.NDArray[np.object_]

STATUSES: tuple[Status, ...] = get_args(Status)
MISSING, UNKNOWN_LEVEL, OUT_OF_DOMAIN, NOT_ESTIMABLE, EXTRAPOLATION, OK = range(len(STATUSES))

# A fitted row sent back must not pass the largest leverage by rounding.
_LEVERAGE_SLACK = 1 + 1e-9


@dataclass(frozen=True)
class Scored:
    """The figures of each row, with NaN where it has none."""

    estimate: Array
    std_error: Array
    to_mean: Array
    """Half the width of the confidence interval."""
    to_case: Array
    """Half the width of the prediction interval."""
    status: Indices
    """Positions in STATUSES."""
    column: Names
    """The column that caused the status, or None."""
    error_variance: Array | float
    """The variance of each row's error, over that of the residuals from which smearing was learned."""
    notices: list[Notice]
    """All but those about the statuses."""
    conventions: dict[str, Convention]


def score(
    predictor: Predictor,
    table: Table,
    confidence_level: float,
    simultaneous: Simultaneous = "none",
    horizons: Array | None = None,
) -> Scored:
    """Predict every row of a table. `horizons` are its steps past an AR(1) series, if its times are not to tell."""
    covariance, method = predictor.covariance, predictor.method
    if simultaneous != "none" and not method.has_mean_intervals:
        raise InvalidRequest(f"A {method.name} model has no intervals, so `simultaneous` has no meaning for it.")
    new = replay(predictor, table)
    notices: list[Notice] = []
    conventions: dict[str, Convention] = {"simultaneous": simultaneous, "method": method.name}

    error_scale = np.ones(table.n_rows) if predictor.weights is None else _error_scales(predictor, table)
    function = predictor.parts.variance
    variance_ratio = new_variances(predictor, function, table) if function else np.ones(1)
    spread = error_scale * np.sqrt(variance_ratio) * covariance.sigma if method.has_prediction_intervals else np.nan
    # The share of an error's variance that the last residual says nothing about.
    unknown_share: Array | float = 1.0
    carried = None
    if end := predictor.parts.series_end:
        if horizons is None:
            horizons, conventions["horizon"], notices = _horizons(end, table)
        correlation = np.where(np.isnan(error_scale), 0, end.rho**horizons)
        carried, unknown_share = correlation * np.nan_to_num(error_scale), 1 - correlation**2
        spread *= np.sqrt(unknown_share / (1 - end.rho**2))
    estimate, std_error, status = _evaluate(predictor, new, carried)
    status, column = with_faults(status, np.full(table.n_rows, None), new.faults)
    estimate[status < EXTRAPOLATION] = std_error[status < EXTRAPOLATION] = np.nan
    if predictor.weights is not None:
        notices += _weight_notices(predictor.weights, np.isnan(error_scale) & ~np.isnan(estimate))
    if function and (lacking := np.count_nonzero(np.isnan(variance_ratio) & ~np.isnan(estimate))):
        message = (
            f"{count_of(lacking, 'row has', 'rows have')} no prediction interval, because a new case's "
            "variance depends on "
            f"{listing(function.columns)}. Give values in `new_data`, with only the levels that were fitted."
        )
        notices.append(Notice("variance_missing", message))

    count = max(int(np.count_nonzero(~np.isnan(estimate))), 1)
    rank = len(predictor.estimator.basis.matrix.hi) - 1
    rank += predictor.parts.absorbed.parameters if predictor.parts.absorbed else 0
    usable = 1 if covariance.sigma > 0 else np.nan
    to_mean = usable * std_error * _multiplier(covariance.df, confidence_level, simultaneous, count, rank)
    to_case = (
        usable * np.hypot(std_error, spread) * _multiplier(covariance.df, confidence_level, simultaneous, count, count)
    )
    return Scored(
        estimate,
        std_error,
        to_mean,
        to_case,
        status,
        column,
        unknown_share * variance_ratio * (error_scale**2 if function else 1),
        [*notices, *_method_notices(predictor)],
        conventions | {"confidence_level": confidence_level},
    )


def status_notices(status: Indices, column: Names, fate: str = "No prediction is made") -> list[Notice]:
    """Count the rows that have no prediction or a doubtful one, and name the columns at fault."""
    counts, notices = np.bincount(status, minlength=len(STATUSES)).tolist(), []

    def where(code: int) -> str:
        names = dict.fromkeys(filter(None, column[status == code].tolist()))
        return f" in {listing(names)}" if names else ""

    if faults := [f"{count:,} {STATUSES[code]}{where(code)}" for code, count in enumerate(counts[:-2]) if count]:
        message = f"{fate} for {count_of(sum(counts[:-2]), 'row')}: {'; '.join(faults)}."
        notices.append(Notice("rows_not_predicted", message))
    if count := counts[EXTRAPOLATION]:
        message = (
            f"{count_of(count, 'row lies', 'rows lie')} outside the fitted data{where(EXTRAPOLATION)}, where the "
            "model may not hold."
        )
        notices.append(Notice("extrapolation", message))
    return notices


def with_faults(status: Indices, column: Names, faults: Sequence[Fault]) -> tuple[Indices, Names]:
    """Give each row the first status that applies to it, and the first column that causes that status."""
    if faults:
        status, column = status.copy(), column.copy()
    for fault in faults:
        code = EXTRAPOLATION if fault.kind == "out_of_range" else STATUSES.index(fault.kind)
        is_first = fault.rows & ((status > code) | ((status == code) & ~column.astype(bool)))
        status[is_first], column[is_first] = code, fault.column
    return status, column


def _evaluate(predictor: Predictor, new: NewRows, carried: Array | None) -> tuple[Array, Array, Indices]:
    """Each row's estimate, with `carried` times a series' last residual; its standard error; and their status."""
    estimator, rows, end = predictor.estimator, new.rows, predictor.parts.series_end
    estimate, std_error, size = np.empty((3, rows.n))
    estimable = np.ones(rows.n, dtype=bool)
    for span in rows.spans():
        found = estimator.estimates(estimator.basis.of_rows(rows, span))
        estimate[span], size[span] = found.values, lengths(found.coordinates)
        uncertain = found.coordinates
        if end and carried is not None:
            estimate[span] += carried[span] * end.residual
            # The last residual errs with the coefficients too, which cancels much of their error in the forecast.
            if end.coordinates is not None:
                uncertain = uncertain - np.outer(end.coordinates, carried[span])
        std_error[span] = predictor.covariance.std_errors(uncertain)
        if len(estimator.allowances):
            vectors = rows.block(span, np.zeros(rows.width), estimator.basis.exact)
            estimable[span] = estimator.is_estimable(vectors, found.coordinates)
    limit = np.inf if predictor.max_leverage is None else predictor.max_leverage * _LEVERAGE_SLACK
    if new.effects:
        estimable &= ~new.effects.disconnected
        std_error = np.hypot(std_error, predictor.covariance.sigma * np.sqrt(np.maximum(new.effects.variance, 0)))
        # Without intervals the effects on each column are not kept, and so neither is a row's leverage known.
        size[np.isnan(new.effects.variance)] = 0
    status = np.where((size**2 > limit) & ~new.is_later, EXTRAPOLATION, OK)
    status[~estimable] = NOT_ESTIMABLE
    status[~np.isfinite(estimate + size)] = OUT_OF_DOMAIN
    return estimate, std_error, status


def _multiplier(df: float, level: float, simultaneous: Simultaneous, count: int, dimension: int) -> float:
    if simultaneous == "scheffe":
        return float(np.sqrt(dimension * special.fdtri(dimension, df, level)))
    return float(t_multiplier(df, 1 - (1 - level) / count if simultaneous == "bonferroni" else level))


def _error_scales(predictor: Predictor, table: Table) -> Array:
    weights = new_weights(predictor, table)
    return np.where(weights > 0, weights, np.nan) ** -0.5


def _weight_notices(weights: str, lacks_weight: np.typing.NDArray[np.bool_]) -> list[Notice]:
    if not (lacking := np.count_nonzero(lacks_weight)):
        return []
    message = (
        f"{count_of(lacking, 'row has', 'rows have')} no prediction interval, because a new case's variance "
        f"depends on its weight. Give the columns in `new_data` that make {quote(weights)} positive."
    )
    return [Notice("weights_missing", message)]


def _horizons(end: SeriesEnd, table: Table) -> tuple[Array, str, list[Notice]]:
    """How many steps past the series each row is, and how that was counted. No residual carries to infinity."""
    if (horizons := end.horizons(table)) is None:
        return np.arange(1.0, table.n_rows + 1), "1, 2, 3, … in the order sent", []
    unit = "in `time`" if end.unit == "number" else end.unit + "s" * (end.step != 1)
    counted = f"steps of {end.step:.6g} {unit} past the last row"
    if not (unread := np.isnan(horizons)).any():
        return horizons, counted, []
    message = (
        f"{count_of(np.count_nonzero(unread), 'row has', 'rows have')} no time (the first is row "
        f"{unread.argmax()}) like those of the "
        "fit. They are predicted as if far from the series, without its last residual."
    )
    return np.where(unread, np.inf, horizons), counted, [Notice("time_missing", message)]


def _method_notices(predictor: Predictor) -> list[Notice]:
    notices = []
    if predictor.method.why_not:
        notices.append(Notice("no_intervals", predictor.method.why_not))
    elif (absorbed := predictor.parts.absorbed) and not absorbed.has_intervals:
        cause = "they have too many levels" if predictor.covariance.root is None else "a sandwich does not cover them"
        message = f"There are no intervals, because the uncertainty of the absorbed effects is not known: {cause}."
        notices.append(Notice("no_intervals", message))
    elif predictor.covariance.root is not None and not predictor.parts.variance:
        message = "The covariance corrects intervals for the mean. Prediction intervals still assume one variance."
        notices.append(Notice("common_variance", message))
    if predictor.max_leverage is None:
        notices.append(Notice("range_unknown", "A summary holds no rows, so extrapolation may go undetected."))
    return notices
