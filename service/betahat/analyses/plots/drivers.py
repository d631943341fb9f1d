"""Each term's share of R²."""

import numpy as np

from betahat.analyses.selection.importance import ImportanceRequest, importance
from betahat.errors import NotEstimable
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
    thinning,
)

_MOST_TERMS = 40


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
