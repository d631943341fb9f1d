from fractions import Fraction

import numpy as np
import pytest

import betahat
from betahat.formula.calculus.derivatives import derivative, jumps
from betahat.formula.calculus.inverse import inverse_of, logarithm_of
from betahat.formula.evaluation import Evaluator
from betahat.formula.frame import Frame
from betahat.formula.grammar import parse

X, Z = np.linspace(0.5, 3, 23), np.cos(np.arange(23))

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def evaluator_at(x, learned=None):
    return Evaluator(Frame(betahat.read({"x": x, "z": Z})), learned={} if learned is None else learned)


@pytest.mark.parametrize(
    "text",
    [
        "x",
        "z",
        "I(-x^3 / z + 2^x - x^x)",
        "I(center(x)^2 * scale(log(x)))",
        "poly(x, 4)",
        "poly(sqrt(x) * z, 3, raw = TRUE)",
        "poly(z, 2)",
        "ns(x, 4)",
        "ns(x, 3, Boundary.knots = c(1, 2))",
        "bs(log(x), 6)",
        "pmax(x - 1.7, 0, z)",
        "ifelse(x > 1.7, sqrt(x - 1.7), z * x)",
        "I(x * (x > 1.7 & z > 0))",
    ],
)
def test_derivatives_equal_central_differences(text):
    node, evaluator = parse(text), evaluator_at(X)
    evaluator.variable(node)
    above, below = (evaluator_at(X + step, evaluator.learned).variable(node).hi for step in (1e-6, -1e-6))
    assert derivative(evaluator, node, "x").hi == pytest.approx((above - below) / 2e-6, rel=1e-6, abs=1e-7)


def test_the_derivative_of_a_power_is_not_rounded():
    found = derivative(evaluator_at(X + 2000), parse("I(x^5)"), "x")
    error = (Fraction(found.hi[0, 1]) + Fraction(found.lo[0, 1])) / (5 * Fraction(X[1] + 2000) ** 4) - 1
    assert abs(error) < 1e-28


def test_a_corner_has_the_mean_of_its_two_slopes():
    assert derivative(evaluator_at(X), parse("pmax(x, 0.5)"), "x").hi[0, :2].tolist() == [0.5, 1]


def test_jumps_are_found():
    texts = ("cut(x, c(0, 1, 9))", "ifelse(x > 1, z, 0)", "C(x)", "pmax(x, 1)", "ifelse(z > 0, x, 0)", "ns(x, 2)")
    assert [jumps(parse(text), "x", ["x", "z"]) for text in texts] == [True] * 3 + [False] * 3


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    "text",
    [
        "x",
        "log(x + 4)",
        "log10(9 - 2*x)",
        "I(-100 * log2(x/3 + 2) + 1)",
        "scale(log1p(center(x)/9))",
        "sqrt(x + 3)",
        "I(1/x)",
        "I(-2/x^2)",
        "I(x^3)",
        "I((x + 5)^(-1/3))",
        "I(0.5^x)",
        "asinh(tanh(atan(exp(x))))",
    ],
)
def test_a_monotone_response_is_undone(text, sign):
    evaluator = evaluator_at(sign * X)
    modelled = evaluator.numbers(parse(text)).hi
    inverse = inverse_of(parse(text), evaluator.learned, evaluator.frame)
    assert (inverse.of, inverse.increases) == ("x", sign * (modelled[1] - modelled[0]) > 0)
    assert inverse.undo(modelled) == pytest.approx(sign * X, rel=1e-9)
    assert (inverse.log_rate is not None) == ("log" in text)


@pytest.mark.parametrize("text", ["I(z^2)", "I(1/z)", "abs(x)", "I(x + x)", "log(x/z)", "I(0 * x)", "pmax(x, 1)"])
def test_another_response_is_not(text):
    assert inverse_of(parse(text), {}, evaluator_at(X).frame) is None


@pytest.mark.parametrize(
    ("text", "of", "rate", "is_proportional"),
    [
        ("np.log(x)", "x", 1, True),
        ("log10(2*x)", "x", np.log(10), True),
        ("I(-100 * log(x + 1))", "x", -0.01, False),
        ("log1p(x/z)", "x/z", 1, False),
        ("log(sqrt(x))", "sqrt(x)", 1, True),
    ],
)
def test_a_logarithm_is_undone_as_far_as_it_is_linear(text, of, rate, is_proportional):
    found = logarithm_of(parse(text), {})
    assert (found.of, found.log_rate, found.is_proportional) == (of, pytest.approx(rate), is_proportional)
