"""Plots of the residuals, for curvature, unequal variance and the shape of the errors."""

import numpy as np
from scipy import special

from betahat.analyses.plots.cloud import Cloud, PlotRequest, line
from betahat.analyses.request import Confidence
from betahat.data.values import Categories
from betahat.engine.checks.scatter import MOST_POINTS
from betahat.engine.linalg.dense import Array, Indices
from betahat.errors import InvalidRequest, quote
from betahat.formula.evaluation import Evaluator
from betahat.formula.functions import basis_operand
from betahat.formula.lookup import find_terms
from betahat.formula.operands import Quantity
from betahat.formula.syntax import plain
from betahat.model.estimators.least_squares import LeastSquares
from betahat.model.source import Source
from betahat.render.plots.vega_lite import GREY, Plot, Spec, category, layer, quantity, records, rule

_BAND_POINTS = 81


class ResidualsPlotRequest(PlotRequest):
    term: str | None = None
    """A term of one variable, to plot against in place of the fitted values."""


class QqPlotRequest(Confidence, PlotRequest):
    pass


def residuals(source: Source, request: ResidualsPlotRequest) -> Plot:
    """Plot the residuals against the fitted values or a term."""
    model, term = source.model(request.spec()), request.term
    cloud = Cloud.of(model)
    name, x, levels = (_fitted_title(model), cloud.fitted, None) if term is None else _variable(model, term)
    y, key = cloud.whitened, "fitted" if term is None else "value"
    rows = cloud.thinned(x, y)
    axes = {"x": quantity(key, name), "y": quantity("residual", f"Residual{cloud.whitening}")}
    if levels is None:
        values, above = cloud.records(rows, **{key: x}, residual=y), cloud.trend(axes, x, y)
    else:
        rows = rows[np.argsort(x[rows], kind="stable")]
        values, above = cloud.records(rows, value=x, residual=y), []
        for record, named in zip(values, records(value=[levels[int(code)] for code in x[rows]]), strict=True):
            record.update(named)
        axes["x"] = category(key, name, labelAngle=-45 if len(levels) > 6 else 0, labelOverlap=True)
    title = "Residuals against fitted values" if term is None else f"Residuals against {name}"
    return cloud.draw(title, values, axes, np.abs(y[rows]), below=[rule(y=0)], above=above)


def scale_location(source: Source, request: PlotRequest) -> Plot:
    """Plot the size of the residuals against the fitted values."""
    model = source.model(request.spec())
    cloud = Cloud.of(model)
    x, y = cloud.fitted, np.sqrt(np.abs(cloud.fit.standardized))
    rows = cloud.thinned(x, y)
    axes = {
        "x": quantity("fitted", _fitted_title(model)),
        "y": quantity("root_size", f"√|Standardized residual|{cloud.whitening}", zero=True),
    }
    values = cloud.records(rows, fitted=x, root_size=y, standardized_residual=cloud.fit.standardized)
    return cloud.draw("Scale and location", values, axes, y[rows], above=cloud.trend(axes, x, y))


def observed_fitted(source: Source, request: PlotRequest) -> Plot:
    """Plot the response against the fitted values."""
    model = source.model(request.spec())
    cloud = Cloud.of(model)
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
    model, confidence_level = source.model(request.spec()), request.confidence_level
    cloud = Cloud.of(model)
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


def _fitted_title(model: LeastSquares) -> str:
    return f"Fitted {plain(model.design.formula.response)}"


def _variable(model: LeastSquares, name: str) -> tuple[str, Array, tuple[str, ...] | None]:
    """A term's title and values, which for a factor count its levels."""
    (term,) = find_terms(model.design, [name], "term")
    if len(term.variables) > 1:
        raise InvalidRequest(
            f"{quote(term.name)} is an interaction, which has no one axis. "
            "Name a term of one variable, or use the plot added-variable."
        )
    node = model.design.variables[term.variables[0]].node
    node = basis_operand(node) or node
    evaluator = Evaluator(model.rows_for("This plot").sample.frame, learned=model.design.learned)
    found = evaluator.variable(node)
    if isinstance(found, Categories):
        return plain(node), found.codes.astype(float), found.levels
    value = evaluator.value(node)
    is_date = isinstance(value, Quantity) and value.kind == "date"
    return plain(node) + " (days since 1970)" * is_date, found.hi[0], None
