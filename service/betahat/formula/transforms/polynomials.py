"""center(), scale() and poly(): polynomials whose coefficients come from the moments of the fitted rows."""

import numpy as np

from betahat.engine.linalg.dense import Array, length
from betahat.engine.linalg.double_double import DoubleDouble
from betahat.formula.transforms.options import Options
from betahat.formula.transforms.protocol import MOST_COLUMNS, CannotLearn, Operands, State, Transform, Undoing


class Centring(Transform):
    """Takes away the mean, and with `scales` divides by the standard deviation. The state is those two."""

    state_size = 2
    is_centred = is_polynomial = True

    def __init__(self, scales: bool) -> None:
        self.scales = scales

    def learn(self, values: Array, counts: Array | None) -> State:
        """Find the mean and the standard deviation."""
        mean = _mean(values, counts)
        centred, n = values - mean, len(values) if counts is None else counts.sum()
        largest = np.abs(centred).max() or 1
        spread = largest * np.sqrt(np.average((centred / largest) ** 2, weights=counts) * n / max(n - 1, 1))
        return mean, float(spread) or 1.0

    def accepts(self, state: State) -> bool:
        """Say whether the state is a mean and a positive standard deviation."""
        return super().accepts(state) and state[1] > 0

    def apply(self, operands: Operands, state: State) -> DoubleDouble:
        """Centre the values, and scale them if that was asked."""
        centred = operands[0] - DoubleDouble.of(state[0])
        return centred / DoubleDouble.of(state[1]) if self.scales else centred

    def derivative(self, operands: Operands, value: DoubleDouble, state: State) -> Operands:
        """Give the slope, which is the same in every row."""
        return (DoubleDouble.of(1) / DoubleDouble.of(self._unit(state)),)

    def inverse(self, state: State) -> Undoing | None:
        """Give the linear map back to the original units."""
        if not self.accepts(state):
            return None
        return Undoing(lambda z: state[0] + z * self._unit(state), slope=self._unit(state))

    def _unit(self, state: State) -> float:
        return state[1] if self.scales else 1.0


class RawPowers(Transform):
    """The powers x, x², … up to a degree."""

    is_polynomial = True

    def __init__(self, degree: int) -> None:
        self.names = [f"[{power + 1}]" for power in range(degree)]

    def apply(self, operands: Operands, state: State) -> DoubleDouble:
        """Compute each power."""
        columns = [operands[0]]
        while len(columns) < len(self.names):
            columns.append(columns[-1] * operands[0])
        return _stacked(columns)

    def derivative(self, operands: Operands, value: DoubleDouble, state: State) -> Operands:
        """Compute the derivative of each power."""
        higher = (value[power - 2] * DoubleDouble.of(power) for power in range(2, len(self.names) + 1))
        return (_stacked([DoubleDouble(np.ones_like(operands[0].hi)), *higher]),)


class OrthogonalPolynomials(Transform):
    """Orthonormal polynomials, by their three-term recurrence.

    The state is a centre and the constant polynomial, then a shift and a length for each degree.
    """

    is_centred = has_unit_length = is_polynomial = True

    def __init__(self, degree: int) -> None:
        self.names, self.state_size = RawPowers(degree).names, 2 + 2 * degree

    def learn(self, values: Array, counts: Array | None) -> State:
        """Find the recurrence that makes the polynomials orthonormal on these values."""
        if (distinct := len(np.unique(values))) <= len(self.names):
            raise CannotLearn(
                f"needs more distinct values than its degree, and the rows hold {distinct}. Lower the degree."
            )
        centre = _mean(values, counts)
        centred, root_counts = values - centre, np.ones_like(values) if counts is None else np.sqrt(counts)
        state = [centre, 1 / float(length(root_counts))]
        earlier, current, norm = np.zeros_like(values), root_counts * state[1], 0.0
        for _ in self.names:
            shift = float((centred * current) @ current)
            following = (centred - shift) * current - norm * earlier
            largest = np.abs(following).max()
            norm = float(largest * np.linalg.norm(following / largest))
            earlier, current = current, following / norm
            state += [shift, norm]
        return tuple(state)

    def apply(self, operands: Operands, state: State) -> DoubleDouble:
        """Compute each polynomial."""
        return _recurrence(operands[0], state, DoubleDouble.of(state[1]), ())

    def derivative(self, operands: Operands, value: DoubleDouble, state: State) -> Operands:
        """Compute the derivative of each polynomial."""
        # By the product rule the derivatives obey the same recurrence, plus the polynomial of one degree less.
        lower = [DoubleDouble.of(state[1]), *(value[index] for index in range(len(self.names) - 1))]
        return (_recurrence(operands[0], state, DoubleDouble.of(0), lower),)


def polynomials(options: Options) -> Transform:
    """Makes the transform of a call of poly()."""
    degree = options.whole("degree", 1, 1, MOST_COLUMNS)
    return RawPowers(degree) if options.flag("raw", False) else OrthogonalPolynomials(degree)


def _mean(values: Array, counts: Array | None) -> float:
    return float(values[0] + np.average(values - values[0], weights=counts))


def _recurrence(values: DoubleDouble, state: State, first: DoubleDouble, added: Operands) -> DoubleDouble:
    centred = values - DoubleDouble.of(state[0])
    columns, norm = [DoubleDouble.of(0), first], 0.0
    for degree, (shift, next_norm) in enumerate(zip(state[2::2], state[3::2], strict=True)):
        following = (centred - DoubleDouble.of(shift)) * columns[-1] - DoubleDouble.of(norm) * columns[-2]
        if added:
            following += added[degree]
        norm = next_norm
        columns.append(following * DoubleDouble(1 / np.array([norm])))
    return _stacked(columns[2:])


def _stacked(columns: Operands) -> DoubleDouble:
    return DoubleDouble.stack([column[None] for column in columns])
