"""bs() and ns(): B-splines and natural cubic splines, with the knots and the columns that R's have."""

from typing import Any

import numpy as np

from betahat.engine.linalg.dense import Array
from betahat.engine.linalg.double_double import DoubleDouble
from betahat.errors import count_of
from betahat.formula.transforms.options import Options
from betahat.formula.transforms.protocol import MOST_COLUMNS, CannotLearn, Operands, State, Transform

_HIGHEST_DEGREE = 10


class Spline(Transform):
    """A spline basis without its constant. The state is all the knots in order, the two at the boundary included.

    Beyond the boundary a natural spline goes on as a straight line, and another as its last piece does.
    """

    def __init__(self, options: Options, natural: bool) -> None:
        self.natural, self.degree = natural, options.whole("degree", 3, 1, _HIGHEST_DEGREE)
        self.knots, self.boundary = options.numbers("knots"), options.numbers("Boundary.knots")
        if len(self.boundary) not in (0, 2) or not np.isfinite([*self.knots, *self.boundary]).all():
            raise options.misuse("Knots are finite, and `Boundary.knots` are two. ")
        without_knots = 1 if natural else self.degree
        df = options.whole("df", without_knots + len(self.knots), without_knots, MOST_COLUMNS)
        if self.knots and df != without_knots + len(self.knots):
            raise options.misuse("`df` does not match the knots. ")
        self.names, self.state_size = [f"[{index + 1}]" for index in range(df)], df - without_knots + 2
        self.uses_quantiles = not self.knots and df > without_knots
        self.span_depends_on_rows = self.uses_quantiles or not self.boundary

    def learn(self, values: Array, counts: Array | None) -> State:
        """Place the knots, at quantiles of the values unless they were given."""
        order = None if counts is None else np.argsort(values)
        values = np.sort(values) if order is None else values[order]
        if (distinct := np.count_nonzero(np.diff(values)) + 1) <= len(self.names):
            raise CannotLearn(
                f"needs more distinct values than its {count_of(len(self.names), 'column')}, and the "
                f"rows hold {distinct}. Lower `df`, or use fewer knots."
            )
        low, high = self.boundary or (float(values[0]), float(values[-1]))
        inside = slice(np.searchsorted(values, low), np.searchsorted(values, high, "right"))
        if inside.start == inside.stop:
            raise CannotLearn("has no value between its `Boundary.knots`.")
        shares = np.linspace(0, 1, self.state_size)[1:-1]
        knots = self.knots or _quantiles(values[inside], None if counts is None else counts[order][inside], shares)
        if self.accepts(state := (low, *knots, high)):
            return state
        if self.knots:
            raise CannotLearn(f"needs its knots strictly between {low:g} and {high:g}, the ends of its range.")
        raise CannotLearn(
            "has too few distinct values for its knots: so many rows are tied that the quantiles coincide. "
            "Lower `df`, or place the knots with knots = c(…)."
        )

    def accepts(self, state: State) -> bool:
        """Say whether the knots are in order and leave the curve continuous."""
        if not super().accepts(state) or not np.isfinite(state[-1] - state[0]) or not state[0] < state[-1]:
            return False
        knots = _on_unit_interval(np.array(state), state)
        # A knot that repeats more often than the degree would break the curve in two.
        is_continuous = (knots[self.degree :] > knots[: -self.degree]).all()
        return bool(is_continuous and (np.diff(knots) >= 0).all() and knots[1] > 0 and knots[-2] < 1)

    def apply(self, operands: Operands, state: State) -> DoubleDouble:
        """Compute each basis function."""
        basis, position = self._basis(state), _on_unit_interval(operands[0].hi, state)
        if not self.natural:
            return DoubleDouble(np.ascontiguousarray(basis(position).T))
        nearest = position.clip(0, 1)
        columns, beyond = basis(nearest), np.flatnonzero(position != nearest)
        columns[beyond] += basis(nearest[beyond], 1) * (position - nearest)[beyond, None]
        return DoubleDouble(np.ascontiguousarray(columns.T))

    def derivative(self, operands: Operands, value: DoubleDouble, state: State) -> Operands:
        """Compute the derivative of each basis function."""
        position = _on_unit_interval(operands[0].hi, state)
        slopes = self._basis(state)(position.clip(0, 1) if self.natural else position, 1)
        return (DoubleDouble(np.ascontiguousarray(slopes.T) / (state[-1] - state[0])),)

    def _basis(self, state: State) -> Any:
        from scipy.interpolate import BSpline  # Slow to import, and few formulas need it.

        knots = np.pad(_on_unit_interval(np.array(state), state), self.degree, mode="edge")
        mix = np.eye(len(knots) - self.degree - 1)[:, 1:]
        if self.natural:
            # The combinations whose second derivative is 0 at both ends.
            bends = BSpline(knots, mix, self.degree)(np.array([0.0, 1.0]), 2)
            mix = mix @ np.linalg.qr(bends.T, mode="complete").Q[:, 2:]
        return BSpline(knots, mix, self.degree)


def _on_unit_interval(values: Array, state: State) -> Array:
    """Keeps the data's units out of the derivatives, where they could overflow."""
    return (values - state[0]) / (state[-1] - state[0])


def _quantiles(ordered: Array, counts: Array | None, shares: Array) -> State:
    """R's default quantiles, of values that are each repeated `counts` times."""
    ends = np.arange(1, len(ordered) + 1) if counts is None else np.cumsum(counts)
    rank, fraction = np.divmod(shares * (ends[-1] - 1), 1)
    below, above = (ordered[np.searchsorted(ends[:-1], each, "right")] for each in (rank, rank + 1))
    return tuple((below + fraction * (above - below)).tolist())
