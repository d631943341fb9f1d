"""What the plots with one point for each row share: thinning, labels, tooltips and notes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from betahat.analyses.diagnostics.observations import influence_in, row_numbers, undefined_figure_notices
from betahat.analyses.prediction.request import CurveOrLinear
from betahat.analyses.request import ModelRequest
from betahat.engine.checks import scatter
from betahat.engine.checks.influence import Influence
from betahat.engine.linalg.dense import Array, Indices
from betahat.errors import count_of
from betahat.model.estimators.least_squares import LeastSquares
from betahat.model.estimators.nonlinear import Nonlinear
from betahat.model.report import Notice
from betahat.render.plots.vega_lite import INK, RED, Plot, Records, Spec, chart, layer, records, thinning

_LABELLED = 3
_FEWEST_FOR_TREND = 10


class PlotRequest(ModelRequest):
    """A model whose rows are to be plotted."""

    needs_rows = True
    absorbs = True


class AnyFitPlotRequest(CurveOrLinear, PlotRequest):
    """The fields of a plot that a nonlinear fit has too."""

    absorbs = True


@dataclass
class Cloud:
    """One plot in the making."""

    model: LeastSquares | Nonlinear
    fit: Influence
    notes: list[str] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)

    @classmethod
    def of(cls, model: LeastSquares | Nonlinear) -> Self:
        """Start a plot of the model's rows, with their exact leverages."""
        return cls(model, influence_in(model, "This plot"))

    @classmethod
    def of_residuals(cls, model: LeastSquares | Nonlinear, *, standardized: bool = False) -> Self:
        """Start a plot that can do without exact leverages, where too many absorbed levels rule those out."""
        if model.absorbed is None or model.absorbed.effects.has_leverages:
            return cls.of(model)
        cloud = cls(model, influence_in(model, "This plot", rough=True))
        if standardized:
            message = "Residuals are standardized by the average leverage, since the absorbed levels are too many."
            cloud.notes.append(message)
            cloud.notices.append(Notice("average_leverage", message))
        return cloud

    @property
    def fitted(self) -> Array:
        """The fitted value of each row."""
        return self.model.observed() - self.fit.residual

    @property
    def whitened(self) -> Array:
        """The residuals on the scale where they should be uncorrelated and of equal variance."""
        return self.fit.scaled * self.fit.sigma if self.whitening and self.fit.sigma > 0 else self.fit.residual

    @property
    def whitening(self) -> str:
        """What was done to the rows, as a remark for an axis's title."""
        spec = self.model.spec
        is_weighted = spec.weights is not None and spec.weight_kind == "precision"
        steps = ["weighted"] * is_weighted + ["AR(1) removed"] * bool(self.model.rho)
        return f" ({', '.join(steps)})" if steps else ""

    def defined(self, *figures: Array) -> Indices:
        """List the rows that have all the figures, and note why any others are left out."""
        rows = np.flatnonzero(np.logical_and.reduce([np.isfinite(each) for each in figures]))
        if not self.fit.sigma > 0:
            self.notes.append("The model fits every row exactly, so there are no residuals to judge.")
        elif missing := self.fit.rows.n - len(rows):
            self.notes.append(
                f"{count_of(missing, 'row is', 'rows are')} left out: the figure is undefined, as it is at leverage 1."
            )
            self.notices += undefined_figure_notices(self.model, self.fit)
        return rows

    def thinned(self, x: Array, y: Array, rows: Indices | None = None) -> Indices:
        """Choose which to draw of `rows`, or of all that have both figures."""
        rows = self.defined(x, y) if rows is None else rows
        return self.kept(rows[scatter.thin(x[rows], y[rows], self.fit.cooks_distance[rows])], len(rows))

    def kept(self, rows: Indices, count: int) -> Indices:
        """Pass on the rows to draw, with a notice if they are fewer than `count`."""
        if len(rows) < count:
            self.notices.append(
                thinning(self.notes, f"Thinned to {len(rows):,} of {count:,} rows, keeping the extreme ones.")
            )
        return rows

    def records(self, rows: Indices, **figures: Array) -> Records:
        """Make a record of each of these rows, with its number and its figures."""
        if self.fit.copies is not None:
            figures["count"] = self.fit.copies
        return records(row=row_numbers(self.model)[rows], **{name: each[rows] for name, each in figures.items()})

    def trend(self, axes: Mapping[str, Spec], x: Array, y: Array) -> list[Spec]:
        """Draw a smooth trend through the points, if there are enough of them."""
        rows = np.flatnonzero(np.isfinite(x) & np.isfinite(y))
        if len(rows) < _FEWEST_FOR_TREND:
            return []
        at, level = scatter.trend(x[rows], y[rows], None if self.fit.copies is None else self.fit.copies[rows])
        return [line(axes, at, level)]

    def draw(
        self,
        title: str,
        values: Records,
        axes: Mapping[str, Spec],
        prominence: Array,
        *,
        below: Sequence[Spec] = (),
        above: Sequence[Spec] = (),
    ) -> Plot:
        """Finish the plot, labelling the few records of greatest `prominence` with their row."""
        many = len(values) > 500
        tooltip = list(values[0]) if values else []
        points = layer("circle", axes, tooltip=tooltip, size=16 if many else 45, opacity=0.4 if many else 0.75)
        named = [values[index] for index in scatter.largest(prominence, _LABELLED) if prominence[index] > 0]
        labels = layer("text", {**axes, "text": {"field": "row"}}, values=named, align="left", dx=6, dy=-5, color=INK)
        report = self.model.report.adding(*self.notices)
        return chart(report, title, values, *below, points, *above, labels, notes=self.notes)


def line(axes: Mapping[str, Spec], x: Array, y: Array, color: str = RED, **style: object) -> Spec:
    """Draw a line through the points."""
    values = records(**{axes["x"]["field"]: x, axes["y"]["field"]: y})
    return layer("line", axes, tooltip=(), values=values, color=color, strokeWidth=1.5, **style)
