"""A column or a term as the horizontal axis of a plot: numbers, dates or levels."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from betahat.data.periods import as_dates
from betahat.data.values import MICROSECONDS_PER_DAY, Categories, Numbers
from betahat.engine.linalg.dense import Array
from betahat.formula.evaluation import Evaluator
from betahat.formula.functions import column_of
from betahat.formula.operands import Quantity
from betahat.formula.syntax import Node, plain
from betahat.formula.terms import column_uses
from betahat.model.estimate import Estimate
from betahat.render.digits import show_value
from betahat.render.plots.vega_lite import Spec, category, moment, quantity


@dataclass(frozen=True)
class PlotAxis:
    """What is plotted along x."""

    title: str
    values: Array
    """One for each row in use: a number, a date in days or the position of a level. NaN if the row has none."""
    levels: tuple[str, ...] | None = None
    is_date: bool = False
    zone_offsets: Array | None = None
    """As in `Numbers`. A date is shown as its own clock has it."""

    def encoding(self, field: str) -> Spec:
        """Give the Vega-Lite channel for a field that holds what `shown` gives."""
        if self.levels is not None:
            return category(field, self.title, labelAngle=-45 if len(self.levels) > 6 else 0, labelOverlap=True)
        return moment(field, self.title) if self.is_date else quantity(field, self.title)

    def shown(self, values: Array) -> list[Any]:
        """Turn places on the axis into numbers, ISO dates or the names of levels."""
        if self.levels is not None:
            return [self.levels[int(code)] for code in values]
        if self.zone_offsets is not None:
            order = np.argsort(self.values)[: np.count_nonzero(~np.isnan(self.values))]
            nearest = np.minimum(np.searchsorted(self.values[order], values), len(order) - 1)
            values = Numbers(values, False, True, self.zone_offsets[order[nearest]]).clock
        return iso_dates(values) if self.is_date else list(values.tolist())

    def spoken(self, values: Array) -> list[str]:
        """Write places on the axis for a sentence."""
        shown = self.shown(values)
        return [each[:16].replace("T", " ") for each in shown] if self.is_date else list(map(show_value, shown))


def iso_dates(days: Array) -> list[str]:
    """Write days since 1970 as dates or, unless all are at midnight, as moments in UTC."""
    moments = np.rint(days * MICROSECONDS_PER_DAY / 1000).astype(np.int64).astype("datetime64[ms]")
    return list(np.datetime_as_string(moments, "ms" if (days % 1).any() else "D", "UTC").tolist())


def expression_on_axis(model: Estimate, node: Node) -> PlotAxis:
    """Compute an expression of one column of numbers, dates or levels on the rows in use."""
    evaluator = Evaluator(model.rows_for("This plot").sample.frame, learned=model.design.learned)
    if isinstance(found := evaluator.variable(node), Categories):
        return PlotAxis(plain(node), found.codes.astype(float), found.levels)
    value = evaluator.value(node)
    return PlotAxis(plain(node), found.hi[0], is_date=isinstance(value, Quantity) and value.kind == "date")


def read_as_fitted(model: Estimate, name: str) -> Numbers | Categories:
    """Read a column in the rows in use, as categories if the model takes it only so."""
    frame, design = model.rows_for("This plot").sample.frame, model.design
    uses = {use for node in design.formula.expressions[1:] for use in column_uses(node, frame.names)}
    return frame.read(name, as_categories=(name, True) in uses and (name, False) not in uses)


def column_on_axis(model: Estimate, name: str) -> PlotAxis:
    """Read any column of the data, as the model reads it if it does."""
    frame, design = model.rows_for("This plot").sample.frame, model.design
    is_factor = any(each.levels and column_of(each.node) == name for each in design.variables) or name in frame.levels
    read = read_as_fitted(model, name)
    # A number such as 202312 is a period only if it is the time.
    may_be_dates = name == model.spec.time or isinstance(read, Categories) or read.is_date
    if may_be_dates and not is_factor and (dates := as_dates(read)) is not None:
        return PlotAxis(name, dates.values, None, True, dates.zone_offsets)
    if isinstance(read, Categories):
        read = frame.ordered(name, read)
        return PlotAxis(name, np.where(read.codes < 0, np.nan, read.codes), read.levels)
    return PlotAxis(name, read.values, None, read.is_date, read.zone_offsets)
