"""Each term's share of R²."""

import numpy as np

from betahat.analyses.selection.importance import ImportanceRequest, importance
from betahat.errors import InvalidRequest, NotEstimable
from betahat.model.source import Source
from betahat.render.plots.vega_lite import (
    INK,
    MOST_COLOURS,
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

_MOST_TERMS, _MOST_BARS = 40, 120
_SIGNS = {"positive": "+", "negative": "\N{MINUS SIGN}", None: ""}


def importance_bars(source: Source, request: ImportanceRequest) -> Plot:
    """Plot each term's share of R²."""
    result, resamples, confidence_level = importance(source, request), request.resamples, request.confidence_level
    if np.isnan(result.r_squared):
        raise NotEstimable("The response does not vary, so there is no R² to share out.")
    if len(result.groups) > MOST_COLOURS:
        raise InvalidRequest(
            f"A plot can tell {MOST_COLOURS} groups apart, and `by` makes {len(result.groups):,}. "
            "Choose some with `where`, or use /v1/importance."
        )
    panels = [(group.name, group.terms) for group in result.groups] or [("", result.terms)]
    order = sorted(range(len(result.terms)), key=lambda index: -result.terms[index].shapley_r_squared)
    whole = "each group's R²" if result.groups else f"R² = {result.r_squared:.3g}"
    notes, notices = [f"The terms' parts add up to {whole}. Signs are those of the coefficients."], []
    if len(order) > (most := min(_MOST_TERMS, _MOST_BARS // len(panels))):
        notices.append(thinning(notes, f"The largest {most} of {len(order):,} terms are shown."))
    bars = [(name, terms[index]) for index in order[:most] for name, terms in panels if terms]
    fields = [
        "term",
        "shapley_r_squared",
        "share",
        "direction",
        *(("ci_low", "ci_high", "ranks_first") if resamples else ()),
    ]
    columns = {name: [getattr(term, name) for _, term in bars] for name in fields}
    place, colour, title = {"y": category("term", "Term")}, {}, "Part of R²"
    if result.groups:
        columns["group"] = [name for name, _ in bars]
        place["y"]["scale"] = {"paddingInner": 0.25}
        place["yOffset"], colour["color"] = (
            {"field": "group", "sort": None},
            series("group", ", ".join(request.by or ())),
        )
    values = records(**columns, sign=[_SIGNS[term.direction] for _, term in bars])
    lengths = {"x": quantity("shapley_r_squared", title, zero=True)}
    layers = [
        layer(
            "bar",
            place | lengths | colour,
            tooltip=list(columns),
            opacity=0.75,
            height={"band": 0.9 if colour else 0.7},
        )
    ]
    if resamples:
        notes.append(f"Lines: {100 * confidence_level:.6g}% intervals from {resamples:,} bootstrap resamples")
        lengths = {"x": quantity("ci_high", title, zero=True)}
        layers.append(layer("rule", place | lengths | {"x2": {"field": "ci_low"}}, color=INK, strokeWidth=1.5))
    layers.append(layer("text", place | lengths | {"text": {"field": "sign"}}, align="left", dx=4, color=INK))
    if result.conventions["orders"] != "all":
        notes.append(f"Estimated from {result.conventions['orders']:,} random orders of the terms")
    report = result.report.adding(*notices)
    return chart(report, "Importance (Shapley)", values, *layers, notes=notes, height=height_for(len(values)))
