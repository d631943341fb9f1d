"""Plots of the residuals, for curvature, unequal variance and the shape of the errors."""

import numpy as np
from scipy import special

from betahat.analyses.plots.axes import PlotAxis, column_on_axis, expression_on_axis
from betahat.analyses.plots.cloud import AnyFitPlotRequest, Cloud, line
from betahat.analyses.request import Confidence
from betahat.engine.checks.scatter import MOST_POINTS
from betahat.engine.linalg.dense import Array, Indices
from betahat.errors import InvalidRequest, UnknownTerm, count_of, quote
from betahat.formula.functions import basis_operand
from betahat.formula.lookup import find_terms
from betahat.formula.syntax import plain
from betahat.model.estimate import Estimate
from betahat.model.source import Source
from betahat.render.plots.vega_lite import GREY, Plot, Spec, layer, quantity, records, rule

_BAND_POINTS = 81


class ResidualsPlotRequest(AnyFitPlotRequest):
    """A model, and what to plot its residuals against."""

    term: str | None = None
    """A term of one variable or any column of the data, to plot against in place of the fitted values."""


class QqPlotRequest(Confidence, AnyFitPlotRequest):
    """A model whose residuals are to be plotted against normal quantiles."""


def residuals(source: Source, request: ResidualsPlotRequest) -> Plot:
    """Plot the residuals against the fitted values, a term or any column."""
    model, term = request.estimate(source), request.term
    cloud = Cloud.of_residuals(model)
    axis = PlotAxis(_fitted_title(model), cloud.fitted) if term is None else _variable(model, term)
    x, y, key = axis.values, cloud.whitened, "fitted" if term is None else "value"
    rows = cloud.defined(y)
    if lacking := np.count_nonzero(np.isnan(x[rows])):
        cloud.notes.append(f"{count_of(lacking, 'row is', 'rows are')} left out for want of a value of {axis.title}.")
        rows = rows[~np.isnan(x[rows])]
    rows = cloud.thinned(x, y, rows)
    if axis.levels is not None:
        rows = rows[np.argsort(x[rows], kind="stable")]
    axes = {"x": axis.encoding(key), "y": quantity("residual", f"Residual{cloud.whitening}")}
    values = cloud.records(rows, **{key: x}, residual=y)
    above = cloud.trend(axes, x, y) if axis.levels is None else []
    for drawn in (values, *(each["data"]["values"] for each in above)):
        places = records(place=axis.shown(np.array([record[key] for record in drawn])))
        for record, shown in zip(drawn, places, strict=True):
            record[key] = shown["place"]
    title = "Residuals against fitted values" if term is None else f"Residuals against {axis.title}"
    return cloud.draw(title, values, axes, np.abs(y[rows]), below=[rule(y=0)], above=above)


def scale_location(source: Source, request: AnyFitPlotRequest) -> Plot:
    """Plot the size of the residuals against the fitted values."""
    model = request.estimate(source)
    cloud = Cloud.of_residuals(model, standardized=True)
    x, y = cloud.fitted, np.sqrt(np.abs(cloud.fit.standardized))
    rows = cloud.thinned(x, y)
    axes = {
        "x": quantity("fitted", _fitted_title(model)),
        "y": quantity("root_size", f"√|Standardized residual|{cloud.whitening}", zero=True),
    }
    values = cloud.records(rows, fitted=x, root_size=y, standardized_residual=cloud.fit.standardized)
    return cloud.draw("Scale and location", values, axes, y[rows], above=cloud.trend(axes, x, y))


def observed_fitted(source: Source, request: AnyFitPlotRequest) -> Plot:
    """Plot the response against the fitted values."""
    model = request.estimate(source)
    cloud = Cloud.of_residuals(model)
    x, y, residual = cloud.fitted, model.observed(), cloud.fit.residual
    rows = cloud.thinned(x, y)
    axes = {
        "x": quantity("fitted", _fitted_title(model)),
        "y": quantity("observed", f"Observed {plain(model.design.formula.response)}"),
    }
    ends = np.array([min(x.min(), y.min()), max(x.max(), y.max())])
    values = cloud.records(rows, fitted=x, observed=y, residual=residual)
    equal = line(axes, ends, ends, GREY, strokeDash=[5, 4])
    return cloud.draw("Observed against fitted values", values, axes, np.abs(residual[rows]), above=[equal])


def qq(source: Source, request: QqPlotRequest) -> Plot:
    """Plot the standardized residuals against normal quantiles."""
    model, confidence_level = request.estimate(source), request.confidence_level
    cloud = Cloud.of_residuals(model, standardized=True)
    y = cloud.fit.standardized
    rows = cloud.defined(y)
    rows = rows[np.argsort(y[rows])]
    copies = np.ones(len(rows)) if cloud.fit.copies is None else cloud.fit.copies[rows]
    n, x = float(copies.sum()), np.empty_like(y)
    axes = {
        "x": quantity("quantile", "Normal quantile"),
        "y": quantity("standardized_residual", f"Standardized residual{cloud.whitening}"),
    }
    below = []
    if len(rows):
        # A row that stands for several is drawn at the middle of their ranks.
        x[rows] = _normal_scores(np.cumsum(copies) - (copies - 1) / 2, n)
        below = _normal_reference(axes, y[rows], copies, confidence_level)
        cloud.notes.append(f"The line joins the quartiles, with a pointwise {100 * confidence_level:.6g}% band.")
    rows = cloud.kept(rows[_spread_ranks(len(rows))], len(rows))
    values = cloud.records(rows, quantile=x, standardized_residual=y)
    return cloud.draw("Normal Q–Q", values, axes, np.abs(y[rows]), below=below)


def _normal_scores(ranks: Array, n: float) -> Array:
    """At R's plotting positions."""
    offset = 3 / 8 if n <= 10 else 1 / 2
    return np.asarray(special.ndtri((ranks - offset) / (n + 1 - 2 * offset)))


def _spread_ranks(count: int) -> Indices:
    if count <= MOST_POINTS:
        return np.arange(count)
    return _ranks_along_axis(count, MOST_POINTS).astype(np.intp) - 1


def _ranks_along_axis(n: float, count: int) -> Array:
    """From 1 to n and evenly spaced in normal quantiles, which leaves out none of the outermost."""
    return np.unique(np.rint(1 + (n - 1) * special.ndtr(np.linspace(-1, 1, count) * special.ndtri(0.1 / n))))


def _normal_reference(axes: dict[str, Spec], ordered: Array, copies: Array, confidence_level: float) -> list[Spec]:
    n = float(copies.sum())
    low, high = np.quantile(ordered, [0.25, 0.75], method="inverted_cdf", weights=copies)
    centre, slope = (low + high) / 2, (high - low) / (2 * special.ndtri(0.75))
    ranks = _ranks_along_axis(n, _BAND_POINTS)
    x = _normal_scores(ranks, n)
    # The k-th of n uniform values follows a beta law.
    tail = (1 - confidence_level) / 2
    lower = special.ndtri(special.betaincinv(ranks, n + 1 - ranks, tail))
    upper = -special.ndtri(special.betaincinv(n + 1 - ranks, ranks, tail))
    band = layer(
        "area",
        {"x": axes["x"], "y": axes["y"] | {"field": "low"}, "y2": {"field": "high"}},
        values=records(quantile=x, low=centre + slope * lower, high=centre + slope * upper),
        color=GREY,
        opacity=0.18,
    )
    return [band, line(axes, x[[0, -1]], centre + slope * x[[0, -1]])]


def _fitted_title(model: Estimate) -> str:
    return f"Fitted {plain(model.design.formula.response)}"


def _variable(model: Estimate, name: str) -> PlotAxis:
    columns = model.rows_for("This plot").sample.frame.names
    if name in columns:
        return column_on_axis(model, name)
    try:
        (term,) = find_terms(model.design, [name], "term")
    except UnknownTerm:
        raise UnknownTerm(name, [*(each.name for each in model.design.terms), *columns], "term or column") from None
    if len(term.variables) > 1:
        raise InvalidRequest(
            f"{quote(term.name)} is an interaction, which has no one axis. "
            "Name a term of one variable, or use the plot added-variable."
        )
    node = model.design.variables[term.variables[0]].node
    node = basis_operand(node) or node
    return expression_on_axis(model, node)
