import operator
from fractions import Fraction

import numpy as np
import pytest

from betahat.engine.linalg.double_double import DoubleDouble


def random_wide(rng, shape):
    hi = rng.normal(size=shape)
    return DoubleDouble(hi, hi * rng.uniform(-1, 1, shape) * 2.0**-54)


def as_fractions(wide):
    convert = np.vectorize(Fraction, otypes=[object])
    return convert(wide.hi) + convert(wide.lo)


@pytest.mark.parametrize("operation", [operator.add, operator.sub, operator.mul, operator.truediv])
@pytest.mark.parametrize("size", [50, 9000])
def test_arithmetic_keeps_thirty_digits(operation, size):
    rng = np.random.default_rng(1)
    a, b = random_wide(rng, size), random_wide(rng, size)
    exact = operation(as_fractions(a[-50:]), as_fractions(b[-50:]))
    assert max(abs(as_fractions(operation(a, b)[-50:]) - exact) / (1 + abs(exact))) < 1e-30


@pytest.mark.parametrize("power", [2, 7, 10, -3])
def test_whole_powers_keep_thirty_digits(power):
    base = random_wide(np.random.default_rng(2), 20)
    assert max(abs(as_fractions(base ** DoubleDouble.of(power)) / as_fractions(base) ** power - 1)) < 1e-30


@pytest.mark.parametrize("inner", [1, 7, 300])
def test_matrix_product_keeps_twenty_eight_digits_of_each_term(inner):
    rng = np.random.default_rng(3)
    a, b = random_wide(rng, (3, inner)), random_wide(rng, (inner, 4))
    assert abs(as_fractions(a @ b) - as_fractions(a) @ as_fractions(b)).max() < 1e-28 * inner
