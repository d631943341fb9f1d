"""Plots that need no rows: the coefficients with their intervals, and the correlations of the columns."""

import numpy as np

from betahat.analyses.inference.collinearity import correlations
from betahat.analyses.plots.event_study import event_study, layers_in_time
from betahat.analyses.request import Confidence, ModelRequest
from betahat.engine.covariance.inference import Inference
from betahat.engine.linalg.dense import Array
from betahat.engine.linalg.solution import Estimates
from betahat.errors import InvalidRequest
from betahat.formula.design import Term
from betahat.formula.lookup import find_terms
from betahat.formula.syntax import plain
from betahat.model.estimators.least_squares import LeastSquares
from betahat.model.source import Source
from betahat.render.plots.vega_lite import (
    BLUE,
    INK,
    RED,
    Plot,
    Records,
    Spec,
    category,
    chart,
    height_for,
    layer,
    quantity,
    records,
    rule,
    thinning,
)

_MOST_COEFFICIENTS = 100
_MOST_CORRELATED = 50
_MOST_LABELLED = 14


class CoefficientsPlotRequest(Confidence, ModelRequest):
    """A model, and which of its coefficients to plot."""

    absorbs = True

    term: str | None = None
    """Show this term's coefficients alone. By default, all but the intercept."""
    standardized: bool = False
    """Show b·s_x/s_y, which puts columns of different units on one scale."""


class CorrelationPlotRequest(ModelRequest):
    """A model whose columns' correlations are to be plotted."""

    absorbs = True


def coefficients(source: Source, request: CoefficientsPlotRequest) -> Plot:
    """Plot the coefficients with their confidence intervals."""
    model, term, standardized = source.model(request.spec()), request.term, request.standardized
    design = model.design
    terms: tuple[Term, ...] = design.terms if term is None else tuple(find_terms(design, [term], "term"))
    if model.absorbed and not terms:
        raise InvalidRequest("The model has only absorbed effects, so there is no coefficient to plot. Add a term.")
    confidence_level = request.confidence_level
    notes = [f"{100 * confidence_level:.6g}% confidence intervals, {model.spec.covariance} covariance"]
    studies = [None if standardized else event_study(model, each) for each in terms]
    # The intercept is on another scale than the slopes, and would flatten them.
    values = [] if terms else _coefficient_records(model, [0], request)
    for each, study in zip(terms, studies, strict=True):
        if study is None:
            values += _coefficient_records(model, [column - design.columns[0] for column in each.columns], request)
            continue
        own = _records(study.names, model.covariance.infer(study.effects, confidence_level))
        values += [row | period for row, period in zip(own, records(period=study.periods), strict=True)]
        notes.append(f"Effects are against the reference period, {study.variable} = {study.periods[study.reference]}.")
    if sum(row["ci_low"] is None for row in values) > sum(study is not None for study in studies):
        notes.append("An estimate or interval that is undefined is not drawn.")
    response = plain(design.formula.response)
    title = f"Standard deviations of {response} per standard deviation" if standardized else f"Effect on {response}"
    if len(studies) == 1 and (study := studies[0]):
        return chart(model.report.adding(), "Event study", values, *layers_in_time(study, values, title), notes=notes)

    notices = []
    if len(values) > _MOST_COEFFICIENTS:
        message = f"The {_MOST_COEFFICIENTS} of {len(values):,} coefficients with the largest |t| are shown."
        notices.append(thinning(notes, message))
        sizes = np.array([abs(row["estimate"]) / row["std_error"] if row["std_error"] else -1 for row in values])
        values = [values[at] for at in np.sort(np.argsort(-sizes, kind="stable")[:_MOST_COEFFICIENTS])]
    names = category("name", "Coefficient")
    return chart(
        model.report.adding(*notices),
        "Standardized coefficients" if standardized else "Coefficients",
        values,
        # Unseen, and first: it gives a place on the axis to a name that has no figure.
        layer("point", {"y": names}, opacity=0),
        rule(x=0),
        layer("rule", {"y": names, "x": quantity("ci_low", title), "x2": {"field": "ci_high"}}, strokeWidth=2),
        layer("circle", {"y": names, "x": quantity("estimate", title)}, tooltip=list(values[0]), size=70, opacity=1),
        notes=notes,
        height=height_for(len(values)),
    )


def _coefficient_records(model: LeastSquares, positions: list[int], request: CoefficientsPlotRequest) -> Records:
    design, every = model.design, model.coefficients
    estimates = Estimates(every.values[positions], every.coordinates[:, positions])
    scale = model.moments.spread_ratios[design.columns][positions] if request.standardized else 1.0
    names = [design.coefficient_names[position] for position in positions]
    return _records(names, model.covariance.infer(estimates, request.confidence_level), scale)


def _records(names: list[str], inference: Inference, scale: Array | float = 1.0) -> Records:
    return records(
        name=names,
        estimate=inference.estimate * scale,
        std_error=inference.std_error * scale,
        ci_low=inference.ci_low * scale,
        ci_high=inference.ci_high * scale,
        p_value=inference.p_value,
    )


def correlation(source: Source, request: CorrelationPlotRequest) -> Plot:
    """Plot the correlations of the model's columns and response."""
    model = source.model(request.spec())
    design = model.design
    if not design.terms:
        raise InvalidRequest("The model has no terms, so there is nothing to correlate. Add a predictor.")
    response = plain(design.formula.response) + (" less the offset" if design.formula.offsets else "")
    names = [*design.names[1:], response]
    matrix = correlations(model.factor.standardized)[1:, 1:]
    notes = ["The absorbed effects are taken out of every column."] if model.absorbed else []
    notices = []
    if len(names) > _MOST_CORRELATED:
        notices.append(
            thinning(
                notes, f"The {_MOST_CORRELATED} of {len(names):,} columns with the strongest correlations are shown."
            )
        )
        strongest = np.nan_to_num(np.abs(matrix - np.eye(len(names)))).max(axis=0)[:-1]
        shown = [*np.sort(np.argsort(-strongest, kind="stable")[: _MOST_CORRELATED - 1]), len(names) - 1]
        names, matrix = [names[index] for index in shown], matrix[np.ix_(shown, shown)]
    if np.isnan(matrix).any():
        notes.append("A column that does not vary has no correlation.")
    values = records(first=[name for name in names for _ in names], second=names * len(names), r=matrix.ravel())
    cells = {"x": category("second", "Column", labelAngle=-45), "y": category("first", "Column")}
    colour = {
        "field": "r",
        "type": "quantitative",
        "scale": {"domain": [-1, 0, 1], "range": [RED, "#f7f7f7", BLUE], "interpolate": "lab"},
        "legend": {"title": "Correlation"},
    }
    layers = [
        layer("rect", cells, fill="white", stroke="#eceef0"),
        layer("rect", cells | {"color": colour}, tooltip=["first", "second", "r"], stroke="white"),
    ]
    if len(names) <= _MOST_LABELLED:
        label: Spec = {
            "text": {"field": "r", "type": "quantitative", "format": ".2f"},
            "color": {"condition": {"test": "abs(datum.r) > 0.65", "value": "white"}, "value": INK},
        }
        layers.append(layer("text", cells | label, fontSize=11) | {"transform": [{"filter": "isValid(datum.r)"}]})
    side = min(max(52 * len(names), 240), 640)
    return chart(model.report.adding(*notices), "Correlations", values, *layers, notes=notes, width=side, height=side)
