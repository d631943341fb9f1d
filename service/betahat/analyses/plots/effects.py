"""Adjusted means and slopes, with their intervals."""

from itertools import product

import numpy as np

from betahat.analyses.effects.averaging import Averaging
from betahat.analyses.effects.grid import Setting, axes_at, combinations
from betahat.analyses.effects.means import MeansFields, MeansRequest, adjusted_means
from betahat.analyses.effects.slopes import (
    Slopes,
    SlopesRequest,
    average_slopes,
    moderator_of,
    observed_range,
    slopes_along,
)
from betahat.analyses.plots.axes import column_on_axis
from betahat.data.values import label_of
from betahat.errors import InvalidRequest
from betahat.formula.syntax import plain
from betahat.model.estimate import Estimate
from betahat.model.report import Report
from betahat.model.source import Source
from betahat.render.digits import show_value
from betahat.render.plots.vega_lite import (
    BLUE,
    GREY,
    MOST_COLOURS,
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
    series,
    thinning,
)

_MOST_INTERVALS = 200


class MeansPlotRequest(MeansFields):
    """A model, and the variable whose adjusted means to plot."""

    absorbs = True

    variable: str | None = None
    """A factor of the model, or a column whose values `at` gives."""
    term: str | None = None
    """Another name for `variable`, as in the other plots."""


def means_plot(source: Source, request: MeansPlotRequest) -> Plot:
    """Plot adjusted means with their intervals."""
    if (request.variable is None) == (request.term is None):
        raise InvalidRequest("Name the factor to plot, in either `variable` or `term`.")
    source.table()
    model, asked = source.model(request.spec()), request.as_a(MeansRequest, variable=request.variable or request.term)
    result = adjusted_means(model, asked, with_contrasts=False)
    means, original = result.means, result.means[0].original_scale
    others = [{name: value for name, value in (mean.at or {}).items() if name != result.variable} for mean in means]
    colours = [_colour(at, mean.over, mean.within) for at, mean in zip(others, means, strict=True)]
    figures = [mean.original_scale or mean for mean in means]
    values = records(
        name=[mean.name for mean in means],
        **({"within": colours} if any(colours) else {}),
        **{name: [getattr(each, name) for each in figures] for name in ("estimate", "ci_low", "ci_high")},
        **({} if original else {"std_error": [mean.std_error for mean in means]}),
        n=[mean.n for mean in means],
    )
    response = plain(model.design.formula.response)
    notes = _notes(model, request.confidence_level) + [f"Means of {response}, transformed back"] * bool(original)
    legend = ", ".join(filter(None, [*others[0], result.over, result.within]))
    title = f"Adjusted {original.of}" if original else f"Adjusted mean of {response}"
    return _intervals(result.report, "Adjusted means", values, result.variable, title, legend, notes)


def slopes_plot(source: Source, request: SlopesRequest) -> Plot:
    """Plot a slope against the column that moderates it, with the Johnson–Neyman region."""
    source.table()
    model = source.model(request.spec())
    result, notes = average_slopes(model, request, with_contrasts=False), _notes(model, request.confidence_level)
    title = f"Slope of {plain(model.design.formula.response)} by {request.variable}"
    if moderator := moderator_of(model, request):
        return _curves(model, request, result, moderator, title, notes)
    fields = ("name", "estimate", "std_error", "ci_low", "ci_high")
    values = records(**{name: [getattr(slope, name) for slope in result.slopes] for name in fields})
    return _intervals(result.report, "Slopes", values, None, title, "", notes, rule(x=0))


def _curves(
    model: Estimate, request: SlopesRequest, result: Slopes, moderator: str, title: str, notes: list[str]
) -> Plot:
    averaging, grid = Averaging.over(model, request.over), observed_range(model, moderator)
    axes = [each for each in axes_at(model, request.at) if each.name != moderator]
    colours = [_colour(at, group) for at, group in product(combinations(axes), averaging.levels)]
    _require_colours(len(colours))
    found = slopes_along(averaging, axes, request, moderator, grid)
    axis = column_on_axis(model, moderator)
    values = records(
        value=axis.shown(np.repeat(grid, len(colours))),
        **({"within": colours * len(grid)} if any(colours) else {}),
        estimate=found.estimate,
        ci_low=found.ci_low,
        ci_high=found.ci_high,
    )
    place: Spec = {"x": axis.encoding("value")}
    place["x"]["scale"]["nice"] = False
    shading = []
    if region := result.johnson_neyman:
        for each in region.regions:
            low, high = axis.shown(np.array([each.low, each.high]))
            span = records(value=[low], end=[high])
            colour = {"positive": BLUE, "negative": RED}.get(each.slope)
            shading += [
                layer("rect", place | {"x2": {"field": "end"}}, values=span, color=colour, opacity=0.07)
            ] * bool(colour)
        places = np.array(region.bounds)
        bounds = (
            ", ".join(map(show_value, axis.shown(places.round() if axis.is_date else places)))
            or "none in the range of the data"
        )
        notes.append(f"Shaded where the slope differs from 0. Johnson–Neyman bounds: {bounds}")
        shading.append(
            layer("rule", dict(place), values=records(value=axis.shown(places)), color=GREY, strokeDash=[5, 4])
        )
    if any(colours):
        place["color"] = series("within", ", ".join(filter(None, [*(each.name for each in axes), request.over])))
    band = layer("area", place | {"y": quantity("ci_low", title), "y2": {"field": "ci_high"}}, opacity=0.2)
    line = layer("line", place | {"y": quantity("estimate", title)}, tooltip=list(values[0]))
    return chart(result.report.adding(), "Slopes", values, *shading, rule(y=0), band, line, notes=notes)


def _intervals(
    report: Report,
    heading: str,
    values: Records,
    names: str | None,
    title: str,
    legend: str,
    notes: list[str],
    *below: Spec,
) -> Plot:
    """One line for each name, and one colour for each value of `within` in the records."""
    _require_colours(colours := len({each.get("within") for each in values}))
    levels, notices = list(dict.fromkeys(each["name"] for each in values)), []
    if len(shown := set(levels[: _MOST_INTERVALS // colours])) < len(levels):
        notices.append(thinning(notes, f"The first {len(shown)} of {len(levels):,} levels are shown."))
    values = [each for each in values if each["name"] in shown]
    if any(each["ci_low"] is None for each in values):
        notes.append("A figure that is undefined is not drawn.")
    place = {"y": category("name", names)}
    if legend:
        place["y"]["scale"] = {"paddingInner": 0.35, "paddingOuter": 0.2}
        place |= {"color": series("within", legend), "yOffset": {"field": "within", "sort": None}}
    return chart(
        report.adding(*notices),
        heading,
        values,
        # Unseen, and first: it gives a place on the axis to a level that has no figure.
        layer("point", place, opacity=0),
        *below,
        layer("rule", place | {"x": quantity("ci_low", title), "x2": {"field": "ci_high"}}, strokeWidth=2),
        layer("circle", place | {"x": quantity("estimate", title)}, tooltip=list(values[0]), size=70, opacity=1),
        notes=notes,
        height=height_for(len(values)),
    )


def _colour(at: dict[str, Setting] | None, *levels: str | None) -> str:
    return ", ".join([*map(label_of, (at or {}).values()), *(level for level in levels if level is not None)])


def _require_colours(count: int) -> None:
    if count > MOST_COLOURS:
        raise InvalidRequest(
            f"A plot can tell {MOST_COLOURS} colours apart, and `within`, `at` and `over` make {count:,}. "
            "Swap them with `variable`, ask for fewer, or ask for the table in place of the plot."
        )


def _notes(model: Estimate, confidence_level: float) -> list[str]:
    return [f"{100 * confidence_level:.6g}% confidence intervals, {model.spec.covariance} covariance"]
