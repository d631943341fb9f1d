"""Each term's share of R², and a factor's adjusted means."""

import numpy as np

from betahat.analyses.effects.means import adjusted_means
from betahat.analyses.request import Confidence, ModelRequest
from betahat.analyses.selection.importance import ImportanceRequest, importance
from betahat.errors import InvalidRequest, NotEstimable, quote
from betahat.formula.syntax import plain
from betahat.model.source import Source
from betahat.render.plots.vega_lite import (
    INK,
    Plot,
    category,
    chart,
    height_for,
    layer,
    quantity,
    records,
    series,
    thinning,
)

_MOST_TERMS = 40
_MOST_MEANS = 200
# As many as the theme has colours.
_MOST_STRATA = 10


class MeansPlotRequest(Confidence, ModelRequest):
    example = {**ModelRequest.example, "variable": "district"}
    needs_rows = True

    variable: str | None = None
    """A factor of the model."""
    term: str | None = None
    """Another name for `variable`, as in the other plots."""
    within: str | None = None
    """Another factor, with one colour for each of its levels."""


def importance_bars(source: Source, request: ImportanceRequest) -> Plot:
    """Plot each term's share of R²."""
    result, resamples, confidence_level = importance(source, request), request.resamples, request.confidence_level
    if np.isnan(result.r_squared):
        raise NotEstimable("The response does not vary, so there is no R² to share out.")
    terms = sorted(result.terms, key=lambda term: -term.shapley_r_squared)
    notes, notices = [f"The terms' parts add up to R² = {result.r_squared:.3g}."], []
    if len(terms) > _MOST_TERMS:
        notices.append(thinning(notes, f"The largest {_MOST_TERMS} of {len(terms):,} terms are shown."))
    fields = ["term", "shapley_r_squared", "share", *(("ci_low", "ci_high", "ranks_first") if resamples else ())]
    values = records(**{name: [getattr(term, name) for term in terms[:_MOST_TERMS]] for name in fields})
    names, title = category("term", "Term"), "Part of R²"
    lengths = quantity("shapley_r_squared", title, zero=True)
    layers = [layer("bar", {"y": names, "x": lengths}, tooltip=fields, opacity=0.75, height={"band": 0.7})]
    if resamples:
        notes.append(f"Lines: {100 * confidence_level:.6g}% intervals from {resamples:,} bootstrap resamples")
        ends = {"x": quantity("ci_low", title, zero=True), "x2": {"field": "ci_high"}}
        layers.append(layer("rule", {"y": names, **ends}, color=INK, strokeWidth=1.5))
    if result.conventions["orders"] != "all":
        notes.append(f"Estimated from {result.conventions['orders']:,} random orders of the terms")
    report = result.report.adding(*notices)
    return chart(report, "Importance (Shapley)", values, *layers, notes=notes, height=height_for(len(values)))


def means_with_intervals(source: Source, request: MeansPlotRequest) -> Plot:
    """Plot adjusted means with their intervals."""
    if (request.variable is None) == (request.term is None):
        raise InvalidRequest("Name the factor to plot, in either `variable` or `term`.")
    source.table()
    model, variable = source.model(request.spec()), request.variable or request.term or ""
    within, confidence_level = request.within, request.confidence_level
    result = adjusted_means(model, variable, within, confidence_level, with_contrasts=False)
    strata = len({mean.within for mean in result.means})
    if strata > _MOST_STRATA:
        raise InvalidRequest(
            f"A plot can tell {_MOST_STRATA} levels of `within` apart, and {quote(result.within)} has {strata:,}. "
            "Swap it with `variable`, or use /v1/means."
        )
    levels = list(dict.fromkeys(mean.name for mean in result.means))
    notes = [f"{100 * confidence_level:.6g}% confidence intervals, {model.spec.covariance} covariance"]
    notices, shown = [], set(levels[: _MOST_MEANS // strata])
    if len(shown) < len(levels):
        notices.append(thinning(notes, f"The first {len(shown)} of {len(levels):,} levels are shown."))
    means = [mean for mean in result.means if mean.name in shown]
    if any(np.isnan(mean.ci_low) for mean in means):
        notes.append("A mean or interval that is undefined is not drawn.")
    fields = ["name", *(("within",) if within else ()), "estimate", "std_error", "ci_low", "ci_high", "n"]
    values = records(**{name: [getattr(mean, name) for mean in means] for name in fields})
    place, title = {"y": category("name", result.variable)}, f"Adjusted mean of {plain(model.design.formula.response)}"
    if result.within is not None:
        place["y"]["scale"] = {"paddingInner": 0.35, "paddingOuter": 0.2}
        place |= {"color": series("within", result.within), "yOffset": {"field": "within", "sort": None}}
    return chart(
        result.report.adding(*notices),
        "Adjusted means",
        values,
        # Unseen, and first: it gives a place on the axis to a level that has no figure.
        layer("point", place, opacity=0),
        layer("rule", place | {"x": quantity("ci_low", title), "x2": {"field": "ci_high"}}, strokeWidth=2),
        layer("circle", place | {"x": quantity("estimate", title)}, tooltip=fields, size=70, opacity=1),
        notes=notes,
        height=height_for(len(values)),
    )
