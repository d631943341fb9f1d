"""Plots of which rows drive the fit, or one of its terms."""

import numpy as np

from betahat.analyses.diagnostics.observations import row_numbers, thresholds_for
from betahat.analyses.plots.cloud import Cloud, PlotRequest, line
from betahat.analyses.request import Confidence
from betahat.engine.checks.influence import Influence
from betahat.engine.linalg.dense import Array, Indices, length
from betahat.engine.linalg.solution import Estimates
from betahat.errors import InvalidRequest, NotEstimable, UnknownTerm, listing, quote
from betahat.formula.lookup import find_terms
from betahat.formula.syntax import plain
from betahat.model.estimators.least_squares import LeastSquares
from betahat.model.source import Source
from betahat.render.plots.vega_lite import RED, Plot, Spec, layer, quantity, records, rule

_CONTOURS = (0.5, 1.0)
_CONTOUR_POINTS = 60


class AddedVariablePlotRequest(Confidence, PlotRequest):
    """A model, and the term to plot given the others."""

    example = {**PlotRequest.example, "term": "age"}

    term: str | None = None
    """A term or a coefficient. Needed unless the model has only one term."""


def leverage(source: Source, request: PlotRequest) -> Plot:
    """Plot the residuals against leverage, with contours of Cook's distance."""
    model = source.model(request.spec())
    cloud = Cloud.of(model)
    fit = cloud.fit
    rows = cloud.thinned(fit.leverage, fit.standardized)
    widest = min(1.08 * fit.leverage[rows].max(initial=0), 1) or 1
    tallest = 1.1 * np.abs(fit.standardized[rows]).max(initial=2)
    axes = {
        "x": quantity("leverage", "Leverage", domain=[0, widest]),
        "y": quantity("standardized_residual", f"Standardized residual{cloud.whitening}", domain=[-tallest, tallest]),
    }
    contours = [each for distance in _CONTOURS for each in _contour(axes, distance, fit.rank, widest, tallest)]
    if len(rows):
        remark = "Dashed curves: Cook's distance." if contours else "Every Cook's distance is below 0.5."
        cloud.notes.append(remark)
    values = cloud.records(
        rows, leverage=fit.leverage, standardized_residual=fit.standardized, cooks_distance=fit.cooks_distance
    )
    return cloud.draw(
        "Residuals against leverage", values, axes, fit.cooks_distance[rows], below=[rule(y=0), *contours]
    )


def _contour(axes: dict[str, Spec], distance: float, rank: int, widest: float, tallest: float) -> list[Spec]:
    """Where Cook's distance, r²h / (rank·(1 − h)), has this value, as far as it is in view."""
    entry = distance * rank / (distance * rank + tallest**2)
    if not 0 < entry < widest:
        return []
    x = np.geomspace(entry, widest, _CONTOUR_POINTS)
    y = np.sqrt(distance * rank * (1 - x) / x)
    names = records(leverage=x[:1], standardized_residual=y[:1], distance=[distance])
    label = layer("text", {**axes, "text": {"field": "distance"}}, values=names, align="right", dx=-4, color=RED)
    return [line(axes, x, y, strokeDash=[5, 4]), line(axes, x, -y, strokeDash=[5, 4]), label]


def cooks(source: Source, request: PlotRequest) -> Plot:
    """Plot each row's Cook's distance."""
    cloud = Cloud.of(source.model(request.spec()))
    return _by_row(cloud, "cooks_distance", "Cook's distance", is_signed=False)


def dffits(source: Source, request: PlotRequest) -> Plot:
    """Plot how far each row moves its own fitted value, in standard errors."""
    return _by_row(Cloud.of(source.model(request.spec())), "dffits", "DFFITS", is_signed=True)


def _by_row(cloud: Cloud, figure: str, title: str, *, is_signed: bool) -> Plot:
    """`figure` is the name that both the influence and the thresholds have for it."""
    fit = cloud.fit
    y = getattr(fit, figure)
    rows = cloud.thinned(row_numbers(cloud.model).astype(float), y)
    axes = {"x": quantity("row", "Row", nice=False), "y": quantity(figure, title, zero=True)}
    axes["x"]["axis"]["tickMinStep"] = 1
    below = [layer("rule", {**axes, "y2": {"datum": 0}}, opacity=0.6)]
    if len(rows):
        threshold = getattr(thresholds_for(fit, 0.95), figure)
        # Far above the points, the line would flatten them.
        in_view = threshold < 3 * np.abs(y[rows]).max()
        limit = f"beyond ±{threshold:.2f}" if is_signed else f"above {threshold:.2f}"
        cloud.notes.append(f"A row is flagged {limit}{'' if in_view else ', far above all of these'}.")
        below += [rule(y=sign * threshold, color=RED) for sign in (1, -1)[: 1 + is_signed] if in_view]
    values = cloud.records(rows, **{figure: y}, leverage=fit.leverage, standardized_residual=fit.standardized)
    return cloud.draw(title, values, axes, np.abs(y[rows]), below=below)


def added_variable(source: Source, request: AddedVariablePlotRequest) -> Plot:
    """Plot the response against one term, both given the other columns."""
    model, term, confidence_level = source.model(request.spec()), request.term, request.confidence_level
    model.rows_for("This plot")
    name, positions = _columns_of(model, term)
    if model.solution.involvement[:, positions].any() or np.isin(positions, model.solution.aliased).any():
        raise NotEstimable(
            f"The other columns determine {quote(name)}, so nothing of it is left to plot. "
            "Drop one of the columns in the dependency, which `fit` spells out."
        )
    cloud = Cloud.of_residuals(model)
    if len(positions) == 1:
        estimate = Estimates(model.coefficients.values[positions], model.coefficients.coordinates[:, positions])
        norm = length(estimate.coordinates[:, 0])
        x, slope = _along(cloud.fit, estimate.coordinates[:, 0] / norm) / norm, estimate.values[0]
        found = model.covariance.infer(estimate, confidence_level)
        interval = f"; {100 * confidence_level:.6g}% interval {found.ci_low[0]:.4g} to {found.ci_high[0]:.4g}"
        cloud.notes.append(f"The slope is the coefficient, {slope:.4g}{interval * bool(np.isfinite(found.ci_low[0]))}.")
    else:
        extra = model.solution.dropping(positions.tolist())
        x, slope = _along(cloud.fit, extra.directions @ extra.effects), 1.0
        cloud.notes.append(f"The term's {len(positions)} columns are combined by their estimates, so the slope is 1.")
    y = slope * x + cloud.whitened
    rows = cloud.thinned(x, y)
    given = f", given the other columns{cloud.whitening}"
    axes = {
        "x": quantity("predictor", f"{'Effect of ' * (len(positions) > 1)}{name}{given}"),
        "y": quantity("response", f"{plain(model.design.formula.response)}{given}"),
    }
    ends = np.array([x.min(), x.max()])
    # A row's pull on the slope.
    pull = np.abs(x[rows] / (np.abs(ends).max() or 1) * cloud.fit.standardized[rows])
    values = cloud.records(rows, predictor=x, response=y)
    return cloud.draw(f"Added variable: {name}", values, axes, pull, above=[line(axes, ends, slope * ends)])


def _columns_of(model: LeastSquares, name: str | None) -> tuple[str, Indices]:
    """A term's or a coefficient's name, and its positions among the coefficients."""
    design = model.design
    if name in design.coefficient_names[model.reported]:
        return str(name), np.array([design.coefficient_names.index(str(name))])
    if name is None and len(design.terms) != 1:
        terms = listing(term.name for term in design.terms) or "none, so add one"
        raise InvalidRequest(f"Say in `term` which term or coefficient to plot. The model's terms are {terms}.")
    try:
        (term,) = design.terms if name is None else find_terms(design, [name], "term")
    except UnknownTerm:
        known = (*(term.name for term in design.terms), *design.coefficient_names[model.reported])
        raise UnknownTerm(str(name), known, "term or coefficient") from None
    return term.name, np.array(term.columns) - design.columns[0]


def _along(fit: Influence, coordinates: Array) -> Array:
    """The whitened column that has these coordinates, for one copy of each row."""
    blocks = fit.solution.estimator.basis.blocks(fit.rows)
    column = np.concatenate([coordinates @ block[:-1] for block in blocks])
    return column if fit.copies is None else column / np.sqrt(fit.copies)
