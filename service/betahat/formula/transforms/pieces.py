"""cut(), pmax(), pmin() and ifelse(): functions that are defined piece by piece."""

from functools import reduce
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from betahat.data.values import label_of
from betahat.engine.linalg.double_double import DoubleDouble
from betahat.formula.transforms.options import Options
from betahat.formula.transforms.protocol import Operands, State, Transform


class Cut(Transform):
    """The interval between two breaks in which a number lies. Outside all of them it is undefined."""

    def __init__(self, options: Options) -> None:
        self.breaks = options.numbers("breaks")
        if len(self.breaks) < 2:
            raise options.misuse("cut() needs the ends of its intervals, not their number. ")
        self.right, self.closed = options.flag("right", True), options.flag("include.lowest", False)
        ends = [label_of(end).replace("inf", "Inf") for end in self.breaks]
        names = [f"({low},{high}]" if self.right else f"[{low},{high})" for low, high in pairwise(ends)]
        if self.closed:
            outermost = 0 if self.right else -1
            names[outermost] = f"[{names[outermost][1:-1]}]"
        self.levels = options.labels("labels") or tuple(names)
        if not len(set(self.levels)) == len(self.levels) == len(names):
            raise options.misuse(f"`labels` needs {len(names)} different names. ")

    def apply(self, operands: Operands, state: State) -> DoubleDouble:
        """Give the position of each value's interval, or NaN outside them all."""
        values, last = operands[0].hi, len(self.breaks) - 2
        position = np.searchsorted(self.breaks, values, "left" if self.right else "right") - 1
        if self.closed:
            position[values == self.breaks[0]], position[values == self.breaks[-1]] = 0, last
        return DoubleDouble(np.where((position < 0) | (position > last), np.nan, position))

    def derivative(self, operands: Operands, value: DoubleDouble, state: State) -> Operands:
        """Give 0, since the interval stays the same between breaks."""
        return (DoubleDouble.of(0),)


class Extreme(Transform):
    """The largest or the smallest operand in each row."""

    def __init__(self, largest: bool) -> None:
        self.beats = np.greater if largest else np.less

    def apply(self, operands: Operands, state: State) -> DoubleDouble:
        """Pick the largest or smallest operand in each row."""
        return reduce(lambda best, new: _either(self.beats(new.hi, best.hi) | np.isnan(new.hi), new, best), operands)

    def derivative(self, operands: Operands, value: DoubleDouble, state: State) -> Operands:
        """Give 1 for the operand that was picked, and 0 for the others."""
        # At a corner the tied operands share equally, which gives the mean of the slopes on its two sides.
        chosen = [each.hi == value.hi for each in operands]
        ties = np.sum(chosen, axis=0)
        return [DoubleDouble(each / ties) for each in chosen]


class Choice(Transform):
    """The second operand where the first is true or not 0, and the third elsewhere."""

    def apply(self, operands: Operands, state: State) -> DoubleDouble:
        """Pick one of the two branches in each row."""
        test, yes, no = operands
        return _either(np.isnan(test.hi), test, _either(test.hi != 0, yes, no))

    def derivative(self, operands: Operands, value: DoubleDouble, state: State) -> Operands:
        """Give 1 for the branch that was picked, and 0 for the other and for the condition."""
        holds = (operands[0].hi != 0).astype(float)
        return DoubleDouble.of(0), DoubleDouble(holds), DoubleDouble(1 - holds)


def _either(which: NDArray[np.bool_], first: DoubleDouble, second: DoubleDouble) -> DoubleDouble:
    hi = np.where(which, first.hi, second.hi)
    if first.lo is None and second.lo is None:
        return DoubleDouble(hi)
    rests = [np.zeros_like(each.hi) if each.lo is None else each.lo for each in (first, second)]
    return DoubleDouble(hi, np.where(which, rests[0], rests[1]))
