"""A model's predictions along one column, for each group: what the plot of the fit draws."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from betahat.analyses.plots.axes import PlotAxis, column_on_axis, iso_dates, read_as_fitted
from betahat.analyses.prediction.predict import Prediction, predict_rows
from betahat.data.periods import days_of
from betahat.data.sources import as_table
from betahat.data.table import Table
from betahat.data.values import Categories
from betahat.engine.linalg.dense import Array, Indices
from betahat.errors import InvalidRequest, UnknownColumn, quote
from betahat.formula.frame import relabel
from betahat.formula.terms import columns_in
from betahat.model.estimate import Estimate
from betahat.model.sample import needed
from betahat.render.plots.vega_lite import MOST_COLOURS

_GRID_POINTS = 101
_MOST_DATES = 400
_MOST_LEVELS = 60


@dataclass(frozen=True)
class Groups:
    """The curves of a plot, and the rows that belong to each."""

    column: str | None
    names: Sequence[str]
    codes: Indices
    """Each row's position in `names`, or -1."""
    settings: Sequence[Any]
    """The value that `column` has along each curve."""


@dataclass(frozen=True)
class Curves:
    """Predicted points, each with its place on the axis and its group."""

    x: Array
    codes: Indices
    prediction: Prediction


def predictor_columns(model: Estimate) -> list[str]:
    """List the columns that the right side of the formula reads."""
    formula, names = model.design.formula, model.rows_for("This plot").sample.frame.names
    return columns_in(formula.expressions[1:], names)


def groups_by(model: Estimate, column: str | None) -> Groups:
    """Split the rows by a column's levels or, if it is a number with many values, into its thirds."""
    frame = model.rows_for("This plot").sample.frame
    if column is None:
        return Groups(None, [""], np.zeros(frame.n, np.intp), [None])
    axis = column_on_axis(model, column)
    known = ~np.isnan(axis.values)
    distinct = np.unique(axis.values[known])
    if not len(distinct) or (axis.levels is not None and len(distinct) > MOST_COLOURS):
        raise InvalidRequest(
            f"A plot can tell 1 to {MOST_COLOURS} groups apart, and {quote(column)} has {len(distinct):,}. "
            "Choose some of them with `where`."
        )
    if axis.levels is None and len(distinct) > MOST_COLOURS // 2:
        distinct = np.unique(np.quantile(axis.values[known], [1 / 6, 1 / 2, 5 / 6], method="inverted_cdf"))
    codes = np.where(known, np.searchsorted((distinct[1:] + distinct[:-1]) / 2, axis.values), -1)
    settings = _settings(model, axis, distinct)
    return Groups(column, axis.spoken(distinct), codes, settings)


def along_rows(model: Estimate, axis: PlotAxis, groups: Groups, rows: Indices, confidence_level: float) -> Curves:
    """Predict these rows of the data from their own values."""
    columns = {name: _cells(model, name, rows) for name in _needed_columns(model, model.spec.time)}
    prediction = predict_rows(model.predictor, as_table(columns), confidence_level, "none", is_forecast=False)
    return Curves(axis.values[rows], groups.codes[rows], prediction)


def grid(axis: PlotAxis, groups: Groups) -> tuple[Array, Indices]:
    """Give places that cover each group's range of the axis, and the group of each."""
    places = [_places(axis, axis.values[groups.codes == code]) for code in range(len(groups.names))]
    return np.concatenate(places), np.repeat(np.arange(len(places)), list(map(len, places)))


def others_held(
    model: Estimate, axis: PlotAxis, groups: Groups, x: Array, codes: Indices, confidence_level: float
) -> tuple[Curves, list[str]]:
    """Predict at these places in these groups. Also say at which values the other predictors are held."""
    sample = model.rows_for("This plot").sample
    columns = {axis.title: _settings(model, axis, x)}
    if groups.column is not None:
        columns[groups.column] = [groups.settings[code] for code in codes]
    predictors, held = predictor_columns(model), []
    for name in _needed_columns(model, None):
        if name in columns:
            continue
        other = column_on_axis(model, name)
        if (
            name == model.spec.weights
            and name not in predictors
            and (weights := _as_function_of(axis, other, x)) is not None
        ):
            columns[name] = weights.tolist()
            continue
        typical = _typical(other, sample.weights if sample.counted else None)
        columns[name] = _settings(model, other, typical) * len(x)
        held.append(f"{name} = {other.spoken(typical)[0]}")
    prediction = predict_rows(model.predictor, as_table(columns), confidence_level, "none", is_forecast=False)
    return Curves(x, codes, prediction), held


def onward(model: Estimate, axis: PlotAxis, groups: Groups, table: Table, confidence_level: float) -> Curves:
    """Predict new rows as `predict` does, and find their places on the axis and their groups."""
    prediction = predict_rows(model.predictor, table, confidence_level, "none")
    codes = np.zeros(table.n_rows, np.intp)
    if groups.column is not None:
        by = column_on_axis(model, groups.column)
        centres = np.array([np.median(by.values[groups.codes == code]) for code in range(len(groups.names))])
        values = _read(table, by)
        is_known = ~np.isnan(values) if by.levels is None else np.isin(values, centres)
        codes = np.where(is_known, np.searchsorted((centres[1:] + centres[:-1]) / 2, values), -1)
    return Curves(_read(table, axis), codes, prediction)


def _needed_columns(model: Estimate, time: str | None) -> list[str]:
    """All that a prediction with its interval reads, which includes what sets a row's variance."""
    sample, spec = model.rows_for("This plot").sample, model.spec
    spec = spec.model_copy(
        update={"cluster": None, "time": time, "weights": spec.weights if spec.weight_kind == "precision" else None}
    )
    nodes = needed(sample.frame.table, spec, model.design.formula.expressions[1:])
    return columns_in(nodes, sample.frame.names)


def _read(table: Table, axis: PlotAxis) -> Array:
    if axis.title not in table.columns:
        raise UnknownColumn(axis.title, table.columns, "`new_data`")
    column = table.column(axis.title)
    if axis.levels is not None:
        codes = relabel(column.categories_where_possible(axis.levels)[0], axis.levels)
        return np.where(codes < 0, np.nan, codes)
    numbers, unreadable = column.numbers_where_possible()
    if not axis.is_date or numbers.is_date:
        return numbers.values
    return days_of(column.categories_where_possible()[0] if unreadable.any() else numbers)


def _places(axis: PlotAxis, values: Array) -> Array:
    """Where on the axis to predict, for a group whose rows are at `values`."""
    distinct = np.unique(values)
    if axis.levels is not None:
        if len(distinct) > _MOST_LEVELS:
            raise InvalidRequest(
                f"A plot has room for {_MOST_LEVELS} levels, and {quote(axis.title)} has {len(distinct):,}. "
                "Choose some of them with `where`."
            )
        return distinct
    if axis.is_date or (len(distinct) <= 2 and np.isin(distinct, (0, 1)).all()):
        # A day between those in the data could be a weekday or a month that the model has never seen.
        return distinct[:: -(-len(distinct) // _MOST_DATES) or 1]
    # The quantiles follow a curve closely where the rows are dense, as near 0 under a logarithm.
    dense = np.quantile(distinct, np.linspace(0, 1, _GRID_POINTS // 2), method="inverted_cdf")
    return np.union1d(np.linspace(distinct[0], distinct[-1], _GRID_POINTS), dense)


def _typical(axis: PlotAxis, copies: Array | None) -> Array:
    """The commonest level, or the median, which unlike a mean is a value that the column takes."""
    if axis.levels is not None:
        return np.array([np.bincount(axis.values.astype(np.intp), copies).argmax()], float)
    return np.nanquantile(axis.values, [0.5], method="inverted_cdf", weights=copies)


def _as_function_of(axis: PlotAxis, weights: PlotAxis, x: Array) -> Array | None:
    """Weights that only rise or only fall along the axis, as 1/x² does, at the places `x`."""
    order = np.argsort(axis.values)
    places, values = axis.values[order], weights.values[order]
    steps = np.diff(values)
    if weights.levels or steps[np.diff(places) == 0].any() or not ((steps >= 0).all() or (steps <= 0).all()):
        return None
    # Between the rows, the standard deviation that they imply runs straight.
    return np.asarray(np.interp(x, places, values**-0.5) ** -2.0)


def _settings(model: Estimate, axis: PlotAxis, values: Array) -> list[Any]:
    """Places on an axis as the cells of new rows."""
    if not axis.is_date:
        return axis.shown(values)
    # A period must go back as the data spell it.
    places, rows = np.unique(axis.values, return_index=True)
    return _cells(model, axis.title, rows[np.searchsorted(places, values)])


def _cells(model: Estimate, name: str, rows: Indices) -> list[Any]:
    read = read_as_fitted(model, name).take(rows)
    if isinstance(read, Categories):
        return [None if code < 0 else read.levels[code] for code in read.codes.tolist()]
    known = ~np.isnan(read.values)
    cells = np.full(len(rows), None)
    cells[known] = iso_dates(read.clock[known]) if read.is_date else read.values[known]
    if read.zone_offsets is not None:
        minutes = np.rint(read.zone_offsets[known] * 24 * 60).astype(int).tolist()
        cells[known] = [
            (day[:-1] if "T" in day else f"{day}T00:00")
            + f"{'-+'[ahead >= 0]}{abs(ahead) // 60:02}:{abs(ahead) % 60:02}"
            for day, ahead in zip(cells[known], minutes, strict=True)
        ]
    return list(cells.tolist())
