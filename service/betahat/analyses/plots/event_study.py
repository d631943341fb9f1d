"""The effects of a factor of periods, each against the reference period, in time order."""

from dataclasses import dataclass

import numpy as np

from betahat.data.periods import days_of
from betahat.data.typing.labels import is_decimal
from betahat.data.values import Categories
from betahat.engine.linalg.dense import Array
from betahat.engine.linalg.double_double import DoubleDouble
from betahat.engine.linalg.solution import Estimates
from betahat.formula.design import Term
from betahat.formula.functions import column_of, reference_of
from betahat.formula.syntax import plain
from betahat.model.estimate import Estimate
from betahat.render.plots.vega_lite import GREY, Records, Spec, category, layer, quantity, rule


@dataclass(frozen=True)
class EventStudy:
    """A term with one effect for each period."""

    variable: str
    periods: list[str]
    reference: int
    """The position of the reference among the periods."""
    names: list[str]
    """The coefficient of each period, or what the reference's would be called."""
    effects: Estimates
    """NaN for a period that the data cannot compare with the reference."""


def event_study(model: Estimate, term: Term) -> EventStudy | None:
    """Read a term as an event study, if it has a factor of numbers or dates and that has a `ref` or is in a panel."""
    design = model.design
    timed = [
        (variable, times)
        for variable in (design.variables[index] for index in term.categoricals)
        if variable.levels and len(variable.levels) > 2 and (model.absorbed or reference_of(variable.node))
        if (times := _times(variable.levels)) is not None
    ]
    if len(timed) != 1:
        return None
    variable, times = timed[0]
    levels = variable.levels or ()
    has_own_column = len(term.columns) == len(levels)
    if not has_own_column and len(term.columns) != len(levels) - 1:
        return None

    # Where the reference has a column too, each effect is a difference of two coefficients.
    reference = levels.index(reference_of(variable.node) or levels[0])
    vectors = np.zeros((len(design.names) + 1, len(levels)))
    vectors[term.columns, np.arange(not has_own_column, len(levels))] = 1
    vectors -= vectors[:, [reference]]
    order = np.argsort(times, kind="stable")
    contrasts = DoubleDouble(vectors[:, order])
    effects = model.estimator.estimates(model.estimator.basis.of_vectors(contrasts).hi)
    unknown = ~model.estimator.is_estimable(contrasts, effects.coordinates)
    effects.values[unknown] = effects.coordinates[:, unknown] = np.nan
    names = [design.names[column] for column in term.columns]
    if not has_own_column:
        label = plain(variable.node)
        names.insert(0, names[0].replace(f"{label}[{levels[1]}]", f"{label}[{levels[0]}]"))
    return EventStudy(
        column_of(variable.node) or plain(variable.node),
        [levels[at] for at in order],
        order.tolist().index(reference),
        [names[at] for at in order],
        effects,
    )


def _times(levels: tuple[str, ...]) -> Array | None:
    if all(map(is_decimal, levels)):
        return np.array(levels, dtype=float)
    days = days_of(Categories(np.arange(len(levels), dtype=np.int32), levels))
    return None if np.isnan(days).any() else days


def layers_in_time(study: EventStudy, values: Records, title: str) -> list[Spec]:
    """Draw the periods from left to right, with the reference as a hollow point at 0."""
    periods = category("period", study.variable, labelAngle=0, labelOverlap=True)
    point = {"x": periods, "y": quantity("estimate", title)}
    reference = [values[study.reference]]
    return [
        # Unseen, and first: it gives a place on the axis to a period that has no figure.
        layer("point", {"x": periods}, opacity=0),
        rule(y=0),
        layer("line", point, color=GREY, strokeWidth=1),
        layer("rule", {"x": periods, "y": quantity("ci_low", title), "y2": {"field": "ci_high"}}, strokeWidth=2),
        layer("circle", point, tooltip=list(values[0]), size=70, opacity=1),
        layer("point", point, values=reference, size=70, fill="white", opacity=1),
    ]
