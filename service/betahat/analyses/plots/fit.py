"""The data with the fitted curve and its bands."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from betahat.analyses.plots.axes import PlotAxis, column_on_axis
from betahat.analyses.plots.cloud import AnyFitPlotRequest, PlotRequest
from betahat.analyses.plots.curves import (
    Curves,
    Groups,
    along_rows,
    grid,
    groups_by,
    onward,
    others_held,
    predictor_columns,
)
from betahat.analyses.request import Confidence, TableField
from betahat.engine.checks import scatter
from betahat.engine.linalg.dense import Array, Indices
from betahat.errors import InvalidRequest, UnknownTerm, count_of, listing, quote
from betahat.formula.calculus.inverse import own_units
from betahat.formula.functions import lags_in
from betahat.formula.lookup import find_terms
from betahat.model.estimate import Estimate
from betahat.model.report import Notice
from betahat.model.source import Source
from betahat.render.digits import in_words, show_level
from betahat.render.plots.vega_lite import (
    BLUE,
    INK,
    RED,
    Plot,
    Records,
    Spec,
    chart,
    layer,
    quantity,
    records,
    series,
    thinning,
)

_MOST_CURVE_POINTS = 2_000


class FitPlotRequest(Confidence, AnyFitPlotRequest):
    """The fields of the plot of a fit."""

    example = {**PlotRequest.example, "term": "area", "by": "district"}

    term: str | None = None
    """The column along x, or a term that reads one. By default `time`, or else the model's first numeric column."""
    by: str | None = None
    """A column with one curve for each of its levels."""
    points: Literal["observed", "adjusted"] = "observed"
    """`adjusted` draws each row's residual about the curve, which clears away what the other predictors explain."""
    new_data: TableField = None
    """Rows to predict and draw as well, such as the periods of a forecast."""


def fitted_curve(source: Source, request: FitPlotRequest) -> Plot:
    """Plot the response against one variable, with the fitted curve and its confidence and prediction bands."""
    model, level = request.estimate(source), request.confidence_level
    axis = column_on_axis(model, _column(model, request.term, request.by))
    if axis.title == request.by:
        raise InvalidRequest("`term` and `by` must be different columns.")
    groups, predictors = groups_by(model, request.by), predictor_columns(model)
    new = None if request.new_data is None else onward(model, axis, groups, request.new_data, level)
    is_forecast = new is not None and axis.levels is None and not (new.x <= np.nanmax(axis.values)).any()
    is_series = axis.levels is None and (axis.is_date or axis.title == model.spec.time or is_forecast)
    drawing = _Drawing(model, axis, groups)
    has_lags = bool(lags_in(model.design.formula.expressions))
    has_others = has_lags or not {*predictors} <= {axis.title, request.by}
    if has_others and is_series and _is_one_to_one(axis, groups):
        curves = along_rows(model, axis, groups, drawing.placed(axis.values, groups.codes, _MOST_CURVE_POINTS), level)
        drawing.notes.append("The line follows each row's own values of the predictors.")
    elif has_lags:
        raise InvalidRequest(
            "A model with lags has a curve only along its `time`, for one unit or with the unit as `by`."
        )
    elif axis.title in predictors:
        curves, held = others_held(model, axis, groups, *grid(axis, groups), level)
        drawing.adjusts = bool(held) and request.points == "adjusted"
        if drawing.adjusts:
            drawing.notes.append(f"The fit is at {in_words(held)}, and each point is moved there with its residual.")
        elif held:
            drawing.notes.append(f"The points are as observed, and the fit is at {in_words(held)}.")
    else:
        raise InvalidRequest(
            f"The model does not use {quote(axis.title)}, so it has no curve along it. Name one of "
            f"{listing(predictors) or 'its predictors, once it has some'}, or a `time` with one row for each time."
        )
    return drawing.draw(curves, new, is_forecast, level)


def _column(model: Estimate, term: str | None, by: str | None) -> str:
    names, design = model.rows_for("This plot").sample.frame.names, model.design
    if term is None:
        choices = [name for name in predictor_columns(model) if name != by]
        if not choices and model.spec.time is None:
            raise InvalidRequest("The model has no predictor to plot against. Add one, or send `time`.")
        numeric = (name for name in choices if column_on_axis(model, name).levels is None)
        return model.spec.time or next(numeric, choices[0])
    if term in names:
        return term
    try:
        (found,) = find_terms(design, [term], "term")
    except UnknownTerm:
        raise UnknownTerm(term, [*predictor_columns(model), *(each.name for each in design.terms)]) from None
    read = design.columns_read_by(found, names)
    if len(read) != 1:
        raise InvalidRequest(
            f"{quote(term)} has no one axis. Name one of {listing(sorted(read))}, and another in `by`."
        )
    return read.pop()


def _is_one_to_one(axis: PlotAxis, groups: Groups) -> bool:
    order = np.lexsort((axis.values, groups.codes))
    return not ((np.diff(axis.values[order]) == 0) & (np.diff(groups.codes[order]) == 0)).any()


@dataclass
class _Drawing:
    model: Estimate
    axis: PlotAxis
    groups: Groups
    adjusts: bool = False
    notes: list[str] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)

    def __post_init__(self) -> None:
        design, self.frame = self.model.design, self.model.rows_for("This plot").sample.frame
        self.units = own_units(design.formula.response, design.learned, self.frame)
        self.observed = self.units.undo(self.model.observed())
        self.place: dict[str, Spec] = {"x": self.axis.encoding("x")}
        if self.groups.column is not None:
            self.place["color"] = series("group", self.groups.column)
            if self.axis.levels is not None:
                self.place["xOffset"] = {"field": "group", "sort": None}

    def draw(self, curves: Curves, new: Curves | None, is_forecast: bool, confidence_level: float) -> Plot:
        is_joined, level = self.axis.levels is None, show_level(confidence_level)
        fitted = self._predicted(curves)
        below, above = self._bands(fitted, BLUE) if is_joined else ([], self._intervals(fitted, INK))
        shapes = ("Dark band", "light band") if is_joined else ("Thick line", "thin line")
        self.notes.append(f"{shapes[0]}: {level} confidence interval; {shapes[1]}: {level} prediction interval")
        if any(step.slope is None for step in self.units.steps):
            self.notes.append(f"Brought back to the units of {self.units.of}, the fit is a median, not a mean.")
        if new is not None:
            ahead = self._predicted(new)
            if is_forecast and len(ahead) > len(self.groups.names):
                bands, lines = self._bands(ahead, RED, strokeDash=[5, 3])
                below, above = [*below, *bands], [*above, *lines]
                self.notes.append("Dashed: the forecast")
            else:
                above += self._intervals(ahead, RED)
                self.notes.append("Diamonds: the new rows, at their own values of every predictor")
            self.notices += new.prediction.notices
        values = self._points()
        many = len(values) > 500
        style: dict[str, Any] = {
            "size": 12 if many else 32,
            "opacity": 0.3 if many or not is_joined else 0.6,
            "color": BLUE if not is_joined else INK,
        }
        points = layer("circle", self.place | {"y": self._y("observed")}, tooltip=list(values[0]), **style)
        own = [each for each in dict.fromkeys(self.notices) if each not in self.model.report.notices]
        report = self.model.report.adding(*own, confidence_level=confidence_level)
        title = f"{self.units.of} against {self.axis.title}"
        return chart(report, title, values, *below, points, *above, notes=list(dict.fromkeys(self.notes)))

    def _y(self, field: str) -> Spec:
        return quantity(field, self.units.of)

    def _records(self, x: Array, codes: Indices, **figures: Array | Indices) -> Records:
        group = {} if self.groups.column is None else {"group": [self.groups.names[code] for code in codes]}
        return records(x=self.axis.shown(x), **group, **figures)

    def placed(self, x: Array, codes: Indices, most: int | None = None) -> Indices:
        """List the positions that have a place and a group, as the axis and the legend order them."""
        rows = np.flatnonzero(~np.isnan(x) & (codes >= 0))
        if not len(rows):
            raise InvalidRequest(f"No row has a value of {quote(self.axis.title)} that the plot can place.")
        if lost := len(x) - len(rows):
            self.notes.append(
                f"{count_of(lost, 'row is', 'rows are')} left out for want of a place on the axis or a group."
            )
        rows = rows[np.lexsort((x[rows], codes[rows]) if self.axis.levels is None else (codes[rows], x[rows]))]
        if (stride := -(-len(rows) // (most or len(rows)))) > 1:
            self.notices.append(thinning(self.notes, f"The fit is drawn at one row in {stride:,}."))
        return rows[::stride]

    def _points(self) -> Records:
        x, codes = self.axis.values, self.groups.codes
        placed = self.placed(x, codes)
        rows = placed[scatter.thin(x[placed], self.observed[placed], np.zeros(len(placed)))]
        if len(rows) < len(placed):
            message = f"Thinned to {len(rows):,} of {len(placed):,} rows, keeping the extreme ones."
            self.notices.append(thinning(self.notes, message))
        shown = self.observed[rows]
        if self.adjusts:
            held, _ = others_held(self.model, self.axis, self.groups, x[rows], codes[rows], 0.95)
            own = along_rows(self.model, self.axis, self.groups, rows, 0.95).prediction.predictions
            residuals = self.model.observed()[rows] - own.estimate
            shown = self.units.undo(held.prediction.predictions.estimate + residuals)
        return self._records(x[rows], codes[rows], observed=shown, row=self.frame.row_numbers[rows])

    def _predicted(self, curves: Curves) -> Records:
        rows = self.placed(curves.x, curves.codes, _MOST_CURVE_POINTS)
        found = curves.prediction.predictions
        figures = {"estimate": self.units.undo(found.estimate[rows])}
        for kind, low, high in (
            ("ci", found.ci_low[rows], found.ci_high[rows]),
            ("pi", found.pi_low[rows], found.pi_high[rows]),
        ):
            ends = self.units.interval(low, high)
            # An interval can reach past all that the response could be, as below 0 for a root. It then fills the view.
            for name, end, edge in zip(("low", "high"), ends, (np.fmin, np.fmax), strict=True):
                limit = edge.reduce(np.concatenate([self.observed, *ends]))
                figures[f"{kind}_{name}"] = np.where(np.isnan(end) & ~np.isnan(low), limit, end)
        if any(np.isnan(each).any() for each in figures.values()):
            self.notes.append("An estimate or interval that is undefined is not drawn.")
        return self._records(curves.x[rows], curves.codes[rows], **figures)

    def _spanning(self, kind: str) -> dict[str, Spec]:
        return self.place | {"y": self._y(f"{kind}_low"), "y2": {"field": f"{kind}_high"}}

    def _bands(self, values: Records, color: str, **style: object) -> tuple[list[Spec], list[Spec]]:
        """The layers that go under the points, and those that go over them."""
        bands = [
            layer("area", self._spanning(kind), values=values, color=color, opacity=opacity)
            for kind, opacity in (("pi", 0.1), ("ci", 0.25))
        ]
        curve = self.place | {"y": self._y("estimate")}
        return bands, [layer("line", curve, tooltip=(), values=values, color=color, strokeWidth=2, **style)]

    def _intervals(self, values: Records, color: str) -> list[Spec]:
        # In one colour, to stand out from the points of their own group.
        plain = {"color": {"value": color}} if self.axis.levels is not None else {}
        centre = self.place | plain | {"y": self._y("estimate")}
        style = {"shape": "diamond", "filled": True, "size": 110, "opacity": 1}
        return [
            layer("rule", self._spanning("pi") | plain, values=values, color=color, strokeWidth=1),
            layer("rule", self._spanning("ci") | plain, values=values, color=color, strokeWidth=4),
            layer("point", centre, tooltip=list(values[0]), values=values, color=color, **style),
        ]
