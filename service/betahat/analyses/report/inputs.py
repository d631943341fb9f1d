"""What can vary on its own in a model, and the difference in the response that goes with a difference in it.

`x + I(x^2)` is one input, since neither variable can be held fixed while the other varies. Each difference is one
between two rows of the design, so it holds for any coding, transform or interaction.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from propcache.api import cached_property

from betahat.analyses.plots.axes import PlotAxis, column_on_axis, expression_on_axis
from betahat.data.values import Categories
from betahat.engine.covariance.inference import Inference
from betahat.engine.linalg.dense import Array, Indices
from betahat.engine.linalg.double_double import DoubleDouble
from betahat.formula.calculus.inverse import logarithm_of
from betahat.formula.evaluation import Evaluator
from betahat.formula.frame import relabel
from betahat.formula.functions import column_of, function_of, operands_of, unwrapped
from betahat.formula.syntax import Call, Name, Node, children, plain
from betahat.formula.terms import column_uses, columns_in
from betahat.formula.transforms.seasons import IN_YEARS, SEASONS
from betahat.limits import checkpoint
from betahat.model.estimate import Estimate

InputShape = Literal["levels", "straight", "logarithmic", "curved", "tangled"]
"""How the model's columns change along an input. A `tangled` one has several axes, as `a + b + I(a*b)` has."""

# These can differ between rows that are alike in the column that they read: a year later is the same month.
_APART_FROM_THEIR_COLUMN = {*SEASONS, *IN_YEARS, "lag", "diff"}
_MOST_PROBES = 2_000
_STRAIGHT = 1e-9


@dataclass(frozen=True)
class Input:
    """The variables of a model that vary together."""

    model: Estimate
    variables: tuple[int, ...]
    sources: tuple[Node, ...]
    """The columns, seasons and lags that the variables are functions of."""

    @cached_property
    def columns(self) -> list[str]:
        """The columns of the data behind it."""
        names = self.model.data.sample.frame.names if self.model.data else ()
        return columns_in(self.sources, names)

    @cached_property
    def values(self) -> dict[int, DoubleDouble | Categories]:
        """Each variable's value in each row. A summary has no rows, so three stand in for them."""
        design, (first, *_) = self.model.design, self.variables
        if self.model.data is None:
            (column,) = next(term.columns for term in design.terms if first in term.variables)
            return {first: DoubleDouble(np.arange(3.0)[None] * (self.model.std_devs[column] or 1))}
        evaluator, values = Evaluator(self.model.data.sample.frame, learned=design.learned), {}
        for index in self.variables:
            value, levels = evaluator.variable(design.variables[index].node), design.variables[index].levels
            values[index] = (
                Categories(relabel(value, levels), levels) if isinstance(value, Categories) and levels else value
            )
        return values

    @cached_property
    def axis(self) -> PlotAxis | None:
        """The one quantity along which it varies, if there is one."""
        design, (first, *others) = self.model.design, self.variables
        node, value = design.variables[first].node, self.values[first]
        if not {*self.sources}.isdisjoint(each for offset in design.formula.offsets for each in _sources(offset)):
            return None
        if isinstance(value, Categories) and not others:
            name = column_of(operands_of(node)[0] if isinstance(node, Call) and function_of(node) == "cut" else node)
            return PlotAxis(name or plain(unwrapped(node)), value.codes.astype(float), value.levels)
        if self.model.data is not None and len(self.sources) == 1:
            (source,) = self.sources
            return (
                column_on_axis(self.model, source.value)
                if isinstance(source, Name)
                else expression_on_axis(self.model, source)
            )
        if others or isinstance(value, Categories) or len(value.hi) > 1:
            return None
        if (logarithm := logarithm_of(node, design.learned)) and logarithm.is_proportional:
            return PlotAxis(logarithm.of, logarithm.undo(value.hi[0]))
        return PlotAxis(plain(unwrapped(node)), value.hi[0])

    @cached_property
    def marks(self) -> Indices:
        """One row at each distinct place on the axis, in ascending order."""
        assert self.axis is not None
        # np.unique would find the first such row, by a sort that takes five times as long.
        order = np.argsort(self.axis.values)
        places = self.axis.values[order]
        return order.compress(np.append(True, places[1:] != places[:-1]) & ~np.isnan(places))

    @cached_property
    def shape(self) -> InputShape:
        """How the variables change along the axis, over the rows in use."""
        if self.axis is None:
            return "tangled"
        if self.axis.levels is not None or len(self.marks) <= 2:
            return "levels"
        rows = np.append(self.marks[: -1 : len(self.marks) // _MOST_PROBES + 1], self.marks[-1])
        x, values = self.axis.values[rows], self.values.values()
        if any(np.ptp(each.codes[rows]) for each in values if isinstance(each, Categories)):
            return "curved"
        columns = np.vstack(
            [np.zeros(len(rows)), *(each.hi[:, rows] for each in values if isinstance(each, DoubleDouble))]
        )
        if _is_straight(x, columns):
            return "straight"
        return "logarithmic" if x[0] > 0 and not self.axis.is_date and _is_straight(np.log(x), columns) else "curved"

    def rows_at(self, shares: Sequence[float]) -> Indices:
        """Give a row at each of these quantiles of the axis, or at its ends if too many of them coincide."""
        assert self.axis is not None
        sample, values = self.model.rows_for("A quantile").sample, self.axis.values
        copies = sample.weights if sample.counted else None
        places = np.unique(np.nanquantile(values, shares, method="inverted_cdf", weights=copies))
        if len(places) < len(shares):
            places = np.unique([values[self.marks[0]], *places[: len(shares) - 2], values[self.marks[-1]]])
        return self.marks[np.searchsorted(values[self.marks], places)]


def inputs_of(model: Estimate) -> list[Input]:
    """Gather the model's variables into inputs, in the order of the formula."""
    gathered: list[tuple[list[int], dict[Node, None]]] = []
    for index in sorted({index for term in model.design.terms for index in term.variables}):
        checkpoint()
        own = dict.fromkeys(_sources(model.design.variables[index].node))
        joined = [each for each in gathered if not own.keys().isdisjoint(each[1])]
        gathered = [each for each in gathered if own.keys().isdisjoint(each[1])]
        sources = {source: None for _, each in [*joined, (None, own)] for source in each}
        gathered.append(([*(variable for each, _ in joined for variable in each), index], sources))
    return [
        Input(model, tuple(sorted(each)), tuple(sources)) for each, sources in sorted(gathered, key=lambda g: min(g[0]))
    ]


def moderators_of(varied: Input, inputs: Sequence[Input]) -> list[Input]:
    """List the other inputs that share a term with this one."""
    terms = [term.variables for term in varied.model.design.terms if not {*term.variables}.isdisjoint(varied.variables)]
    crossed = {index for variables in terms for index in variables}
    return [each for each in inputs if each is not varied and not crossed.isdisjoint(each.variables)]


def differences(
    varied: Input, start: Indices, end: Indices, held: Sequence[tuple[Input, int]], confidence_level: float
) -> Inference:
    """Estimate the response with `varied` as in each row of `end`, less that with it as in `start`.

    Each moderator is as in its row in `held`. What the data cannot estimate is NaN.
    """
    model, count = varied.model, len(end)
    chosen = {index: (value, np.concatenate([start, end])) for index, value in varied.values.items()}
    chosen |= {index: (value, np.full(2 * count, row)) for each, row in held for index, value in each.values.items()}
    rows = model.design.rows(list(_variables(model, chosen, 2 * count)), DoubleDouble(np.zeros(2 * count)))
    both = rows.block(slice(None), np.zeros(rows.width), True)
    vectors, estimator = both[:, count:] - both[:, :count], model.estimator
    estimates = estimator.estimates(estimator.basis.of_vectors(vectors).hi)
    lost = ~estimator.is_estimable(vectors, estimates.coordinates)
    estimates.values[lost] = np.nan
    return model.covariance.infer(estimates, confidence_level)


def _variables(
    model: Estimate, chosen: Mapping[int, tuple[DoubleDouble | Categories, Indices]], count: int
) -> Iterator[DoubleDouble | Categories]:
    for index, variable in enumerate(model.design.variables):
        if index in chosen:
            value, rows = chosen[index]
            yield value.take(rows) if isinstance(value, Categories) else value[:, rows]
        # The others cancel in a difference, so any value will do.
        elif variable.levels is not None:
            yield Categories(np.zeros(count, np.int32), variable.levels)
        else:
            yield DoubleDouble(np.zeros((len(variable.suffixes(True)), count)))


def _sources(node: Node) -> Iterator[Node]:
    if function_of(node) in _APART_FROM_THEIR_COLUMN or (isinstance(node, Name) and any(column_uses(node, ()))):
        yield node
    else:
        for child in operands_of(node) if isinstance(node, Call) else children(node):
            yield from _sources(child)


def _is_straight(x: Array, columns: Array) -> bool:
    chords = columns[:, :1] + (columns[:, -1:] - columns[:, :1]) * ((x - x[0]) / (x[-1] - x[0]))
    return bool((np.abs(columns - chords).max(axis=1) <= _STRAIGHT * np.ptp(columns, axis=1)).all())
