"""What every transform offers, so that no other code needs to know one from another."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from betahat.engine.linalg.dense import Array
from betahat.engine.linalg.double_double import DoubleDouble

State = tuple[float, ...]
"""What a transform took from the fitted rows. Exported models store it, so its layout never changes."""
Learned = dict[str, State]
"""The state of each call that has one, by the call's text."""
Operands = Sequence[DoubleDouble]
"""Each with one value for every row, or one for all."""

MOST_COLUMNS = 100


class CannotLearn(Exception):
    """The rows do not determine a state. The message goes on from the call's text."""


@dataclass(frozen=True)
class Undoing:
    """The inverse of a monotone function."""

    undo: Callable[[Array], Array]
    increases: bool = True
    slope: float | None = None
    """The derivative of `undo`, if the function is linear."""
    log_of_base: float | None = None
    """The natural logarithm of the base, if the function is a logarithm."""


class Transform(ABC):
    """A function of numbers. It may learn a state from the fitted rows, and is then the same function on any rows."""

    state_size: int = 0
    span_depends_on_rows: bool = False
    """Whether learning from other rows changes what the columns span, given the constant and a term's margins."""
    uses_quantiles: bool = False
    """Whether the state holds quantiles of the fitted rows."""
    is_centred: bool = False
    """Whether each column has mean 0 in the fitted rows."""
    has_unit_length: bool = False
    """Whether each column has a sum of squares of 1 in the fitted rows."""
    is_polynomial: bool = False
    """Whether the columns are of degree 1, 2, 3, … in the operand."""
    names: Sequence[str] = ("",)
    """What follows the call's text in the name of each column."""
    levels: tuple[str, ...] | None = None
    """The categories whose positions `apply` gives, or None if it gives quantities."""

    @property
    def is_basis(self) -> bool:
        """Whether `apply` gives a matrix with a row for each of `names`, which only a term can hold."""
        return bool(self.names[0])

    def learn(self, values: Array, counts: Array | None) -> State:
        """Finds the state from at least one value of the operand, each taken as repeated `counts` times."""
        return ()

    def accepts(self, state: State) -> bool:
        """Says whether a state that was sent back could have come from `learn`."""
        return len(state) == self.state_size

    @abstractmethod
    def apply(self, operands: Operands, state: State) -> DoubleDouble:
        """Computes the function row by row. NaN stands for a missing or undefined value."""

    @abstractmethod
    def derivative(self, operands: Operands, value: DoubleDouble, state: State) -> Operands:
        """Computes the derivative by each operand, given the `value` that `apply` gave."""

    def inverse(self, state: State) -> Undoing | None:
        """Gives the inverse, if the function is monotone."""
        return None
