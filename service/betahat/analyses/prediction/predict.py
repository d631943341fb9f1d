"""Predictions for new rows, with confidence and prediction intervals."""

from dataclasses import dataclass, replace
from typing import Literal, get_args

import numpy as np
from scipy import special

from betahat.analyses.examples import SAMPLE
from betahat.analyses.request import Confidence, ModelRequest, TableField
from betahat.analyses.result import Result
from betahat.data.table import Table
from betahat.engine.covariance.inference import t_multiplier
from betahat.engine.linalg.dense import Array, lengths
from betahat.errors import InvalidRequest, listing, quote
from betahat.formula.inverse import logarithm_of
from betahat.limits import require
from betahat.model.export import ExportedModel
from betahat.model.new_rows import NewRows, new_variances, new_weights, replay
from betahat.model.predictor import Predictor
from betahat.model.report import Convention, Figures, Notice
from betahat.model.series import SeriesEnd
from betahat.model.source import Source
from betahat.render.tables import ResultTable, ShownColumn, table

Simultaneous = Literal["none", "bonferroni", "scheffe"]
Status = Literal["missing", "unknown_level", "out_of_domain", "not_estimable", "extrapolation", "ok"]

# A fitted row sent back must not pass the largest leverage by rounding.
_LEVERAGE_SLACK = 1 + 1e-9


class PredictRequest(Confidence, ModelRequest):
    example = {
        "data": SAMPLE,
        "formula": "log(price) ~ area + district",
        "new_data": {"area": [90, 150], "district": ["Centre", "Hills"]},
    }
    absorbs = True

    new_data: TableField
    """The rows to predict, in any form that `data` takes."""
    model: ExportedModel | None = None
    """In place of the data and all model fields: the `model` of a fit with `export`."""
    simultaneous: Simultaneous = "none"
    """Widens the intervals so that they hold for all rows at once."""

    def predictor(self, source: Source) -> Predictor:
        """The exported model, or else the fit to the data."""
        if self.model is None:
            return source.model(self.spec()).predictor
        sent = [f"`{name}`" for name in self.spec().model_dump(exclude_defaults=True)]
        if sent or source.content is not None:
            other = sent[0] if sent else "`data`, `dataset_id` or `summary`"
            raise InvalidRequest(f"`model` is already fitted, so it cannot go with {other}. Send one.")
        return self.model.predictor()


@dataclass
class Predictions:
    estimate: Figures
    std_error: Figures
    """The standard error of `estimate`."""
    ci_low: Figures
    ci_high: Figures
    pi_low: Figures
    pi_high: Figures
    status: list[Status]


@dataclass
class OriginalScale:
    of: str
    """What these figures measure: the column, or the expression, inside the logarithm."""
    median: Figures
    mean: Figures
    """By Duan's smearing."""
    pi_low: Figures
    pi_high: Figures


@dataclass(frozen=True, kw_only=True)
class Prediction(Result):
    title = "Predictions"

    predictions: Predictions
    original_scale: OriginalScale | None
    """For a log response."""

    def per_row(self) -> dict[str, Array | list[Status]]:
        original = vars(self.original_scale) if self.original_scale else {}
        return vars(self.predictions) | {
            f"original_{name}": column for name, column in original.items() if name != "of"
        }

    def tables(self) -> list[ResultTable]:
        """Give the one table, with a row for each new row."""
        notes = (
            [f"Columns marked original are in the units of {self.original_scale.of}."] if self.original_scale else []
        )
        whole = table("predictions", "", self.per_row(), notes=notes)
        rows = ShownColumn("Row", np.arange(len(self.predictions.estimate)), "value")
        return [replace(whole, columns=[rows, *whole.columns])]


def predict(source: Source, request: PredictRequest) -> Prediction:
    """Predict new rows, with intervals."""
    found = predict_rows(request.predictor(source), request.new_data, request.confidence_level, request.simultaneous)
    of_new_rows = [Notice(each.code, f"In `new_data`: {each.message}") for each in request.new_data.notices]
    return replace(found, notices=[*found.notices, *of_new_rows])


def predict_rows(
    predictor: Predictor, table: Table, confidence_level: float, simultaneous: Simultaneous, *, is_forecast: bool = True
) -> Prediction:
    """The prediction for each row of a table, or the reason that it has none.

    Unless `is_forecast`, the rows do not come after a series, and its last residual says nothing about them.
    """
    require("max_result_cells", 11 * table.n_rows, "The number of predicted figures")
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
        horizons = np.full(table.n_rows, np.inf)
        if is_forecast:
            horizons, conventions["horizon"], notices = _horizons(end, table)
        correlation = np.where(np.isnan(error_scale), 0, end.rho**horizons)
        carried, unknown_share = correlation * np.nan_to_num(error_scale), 1 - correlation**2
        spread *= np.sqrt(unknown_share / (1 - end.rho**2))
    estimate, std_error, status = _evaluate(predictor, new, carried)
    notices += _status_notices(status)
    if predictor.weights is not None:
        notices += _weight_notices(predictor.weights, np.isnan(error_scale) & ~np.isnan(estimate))
    if function and (lacking := np.count_nonzero(np.isnan(variance_ratio) & ~np.isnan(estimate))):
        message = (
            f"{lacking:,} row(s) have no prediction interval, because a new case's variance depends on "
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
    names = np.array(get_args(Status), dtype=object)
    predictions = Predictions(
        estimate,
        std_error,
        estimate - to_mean,
        estimate + to_mean,
        estimate - to_case,
        estimate + to_case,
        names[status].tolist(),
    )
    return Prediction(
        **predictor.report.adding(
            *notices, *_method_notices(predictor), **conventions, confidence_level=confidence_level
        ),
        predictions=predictions,
        original_scale=_original_scale(
            predictor, predictions, unknown_share * variance_ratio * (error_scale**2 if function else 1)
        ),
    )


def _evaluate(
    predictor: Predictor, new: NewRows, carried: Array | None
) -> tuple[Array, Array, np.typing.NDArray[np.intp]]:
    """Each row's estimate, standard error and position in Status, with `carried` times a series' last residual."""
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
    faults = (new.missing, new.unknown_level, new.out_of_domain | ~np.isfinite(estimate + size), ~estimable)
    status = np.argmax([*faults, new.out_of_range | (size**2 > limit), np.ones(rows.n, dtype=bool)], axis=0)
    estimate[status < len(faults)] = std_error[status < len(faults)] = np.nan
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
        f"{lacking:,} row(s) have no prediction interval, because a new case's variance depends on its weight. "
        f"Give the columns in `new_data` that make {quote(weights)} positive."
    )
    return [Notice("weights_missing", message)]


def _horizons(end: SeriesEnd, table: Table) -> tuple[Array, str, list[Notice]]:
    """How many steps past the series each row is, and how that was counted. No residual carries to infinity."""
    if (horizons := end.horizons(table)) is None:
        return np.arange(1.0, table.n_rows + 1), "1, 2, 3, … in the order sent", []
    counted = f"steps of {end.step:.6g} {'in `time`' if end.unit == 'number' else f'{end.unit}(s)'} past the last row"
    if not (unread := np.isnan(horizons)).any():
        return horizons, counted, []
    message = (
        f"{np.count_nonzero(unread):,} row(s), the first being row {unread.argmax()}, have no time like those of the "
        "fit. They are predicted as if far from the series, without its last residual."
    )
    return np.where(unread, np.inf, horizons), counted, [Notice("time_missing", message)]


def _original_scale(predictor: Predictor, logs: Predictions, variance_ratio: Array | float) -> OriginalScale | None:
    if not (logarithm := logarithm_of(predictor.design.formula.response, predictor.design.learned)):
        return None
    lift = np.log(np.power(predictor.smearing or np.nan, variance_ratio)) / (logarithm.log_rate or np.nan)
    median, mean = logarithm.undo(logs.estimate), logarithm.undo(logs.estimate + lift)
    return OriginalScale(logarithm.of, median, mean, *logarithm.interval(logs.pi_low, logs.pi_high))


def _status_notices(status: np.typing.NDArray[np.intp]) -> list[Notice]:
    *faults, extrapolated, _ = np.bincount(status, minlength=len(get_args(Status))).tolist()
    notices = []
    if sum(faults):
        notices.append(Notice("rows_not_predicted", f"{sum(faults):,} row(s) have no prediction; `status` says why."))
    if extrapolated:
        message = f"{extrapolated:,} row(s) lie outside the fitted data, where the model may not hold."
        notices.append(Notice("extrapolation", message))
    return notices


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
        notices.append(Notice("range_unknown", "A summary holds no ranges, so extrapolation is not detected."))
    return notices
