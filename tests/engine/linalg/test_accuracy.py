"""Against exact rational arithmetic, on both sides of the switch between the routes."""

from fractions import Fraction

import numpy as np
import pytest
import statsmodels.api as sm

import betahat
from betahat.engine.linalg.double_double import DoubleDouble
from betahat.engine.linalg.least_squares import least_squares
from betahat.engine.linalg.rows import Indicators, Rows
from betahat.engine.linalg.solution import solve
from tests.made_up import columns, field
from tests.rational import exact_fit, exactly, root


def problem(seed, n, condition, noise, shape="random"):
    rng = np.random.default_rng(seed)
    p = int(rng.integers(2, 6))
    x = rng.normal(size=(n, p))
    if shape == "trending":
        x += np.linspace(0, 30, n)[:, None] * rng.normal(size=p)
    elif shape == "few values":
        x = rng.choice([0.1, 0.3, 0.7], size=(n, p))
    x = (x * np.geomspace(1, 1 / condition, p)) @ np.linalg.qr(rng.normal(size=(p, p)))[0]
    x += rng.normal(size=p) * rng.choice([0, 3])
    signal = x @ (rng.normal(size=p) * rng.choice([0, 1], p, p=[0.3, 0.7])) + rng.choice([0, 5])
    y = signal + noise * rng.normal(size=n)
    order = np.argsort(y) if shape == "sorted" else np.arange(n)
    return (x * 10.0 ** rng.integers(-6, 7, p))[order].T, y[order]


def fitted(x, y, intercept=True, weights=None):
    rows = Rows(len(y), tuple((DoubleDouble(np.ascontiguousarray(each)[None]),) for each in (*x, y)), weights)
    with np.errstate(all="ignore"):
        return least_squares(rows, intercept)


def worst_error(x, y, intercept=True, weights=None):
    """Of the estimates, relative to the larger of size and standard error, and of the standard errors."""
    fit = fitted(x, y, intercept, weights)
    exact = exact_fit(map(exactly, x), exactly(y), None if weights is None else exactly(weights), intercept)
    ours = fit.solution.coefficients(range(0 if intercept else 1, len(x) + 1))
    estimates, std_errors = exact.estimates.astype(float), exact.std_errors
    our_errors = np.linalg.norm(ours.coordinates, axis=0) * fit.solution.residual_norm / np.sqrt(exact.df)
    errors = [
        *np.abs(ours.values - estimates) / np.maximum(np.abs(estimates), std_errors),
        *our_errors / std_errors - 1,
    ]
    return np.abs(errors).max(), fit.factor.exact


@pytest.mark.parametrize("shape", ["random", "trending", "sorted", "few values"])
@pytest.mark.parametrize("condition", [1, 3, 10, 1e2, 1e4, 1e6, 1e8, 1e10, 1e12])
def test_small_problems_keep_thirteen_digits(condition, shape):
    for seed, noise in enumerate([10, 1, 0.1, 1e-2, 1e-5, 1e-9]):
        # A trend adds to the condition, which has to stay short of aliasing.
        reduced = max(condition / 30, 1) if shape == "trending" else condition
        assert worst_error(*problem(seed, 30, reduced, noise, shape))[0] < 1e-13


@pytest.mark.parametrize("shape", ["random", "trending", "sorted", "few values"])
def test_larger_problems_keep_ten_digits_on_either_route(shape):
    cases = [(1, 1), (10, 1), (50, 0.1), (300, 1), (1, 0.01), (1, 1e-3), (1e5, 1), (1e10, 1e-6)]
    results = [worst_error(*problem(seed, 1500, *case, shape)) for seed, case in enumerate(cases)]
    assert max(error for error, _ in results) < 1e-10
    assert {is_exact for _, is_exact in results} == {False, True}


@pytest.mark.parametrize("condition", [1, 1e9])
def test_many_blocks_of_rows(condition):
    assert worst_error(*problem(5, 30_000, condition, 1, "sorted"))[0] < 1e-11


@pytest.mark.parametrize(("closeness", "noise"), [(1e-10, 1), (1, 1e-9), (1e-6, 1e-6)])
def test_a_long_table_in_which_only_a_few_columns_cancel(closeness, noise):
    rng = np.random.default_rng(12)
    x = rng.normal(5, 1, (8, 12_000))
    x[3] = x[0] - 2 * x[1] + closeness * x[3]
    error, is_exact = worst_error(x, 1 + rng.normal(size=8) @ x + rng.normal(0, noise, 12_000))
    assert is_exact
    assert error < 1e-12


@pytest.mark.parametrize("condition", [1, 1e3, 1e9])
def test_without_an_intercept_and_with_weights(condition):
    x, y = problem(7, 40, condition, 0.1)
    weights = 10 ** np.random.default_rng(8).uniform(-3, 3, 40)
    assert worst_error(x, y, intercept=False)[0] < 1e-13
    assert worst_error(x, y, weights=weights)[0] < 1e-13


def test_ordinary_small_fits_stay_on_the_fast_route():
    for seed in range(50):
        rng = np.random.default_rng(seed)
        x = rng.normal(rng.uniform(0, 50, (3, 1)), 10, (3, 20))
        assert not fitted(x, 3 + rng.normal(size=3) @ x + rng.normal(0, 8, 20)).factor.exact


def test_a_many_level_factor_from_its_codes_equals_its_dummies():
    rng = np.random.default_rng(9)
    n, weights = 4000, rng.uniform(0.5, 2, 4000)
    factors = [Indicators(rng.integers(-1, width, n, dtype=np.int32), width) for width in (30, 26)]
    x, y = rng.normal(size=(2, n))
    rows = Rows(n, ((factors[0],), (DoubleDouble(x[None]),), (factors[1],), (DoubleDouble(y[None]),)), weights)
    dummies = [each.codes == np.arange(each.width)[:, None] for each in factors]
    design = np.vstack([np.ones(n), dummies[0], x, dummies[1]]) * np.sqrt(weights)
    fit = least_squares(rows, intercept=True)
    expected = np.linalg.lstsq(design.T, y * np.sqrt(weights))[0]
    assert not fit.factor.exact
    assert fit.solution.coefficients(range(len(design))).values == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("weights", [(1, -2), (0.1, 0.3), (1, 1e-9), (0, 0)])
def test_a_long_table_with_an_aliased_column_keeps_ten_digits_in_every_sub_model(weights):
    rng = np.random.default_rng(13)
    x = rng.normal(5, 1, (8, 12_000))
    x[2] = np.dot(weights, x[:2])
    y = x.sum(axis=0) + rng.normal(size=12_000)
    fit = fitted(x, y)
    assert fit.solution.aliased.tolist() == [3]
    for kept in ([0, 1, 3, 4, 5, 6, 7], [0, 2, 5])[: 1 + any(weights)]:
        exact, chosen = exact_fit(map(exactly, x[kept]), exactly(y)), [0, *(column + 1 for column in kept)]
        solution = solve(fit.factor, chosen) if 2 in kept else fit.solution
        assert solution.coefficients(chosen).values == pytest.approx(exact.estimates.astype(float), rel=1e-10)
        assert solution.residual_norm == pytest.approx(root(exact.sse), rel=1e-11)


@pytest.mark.parametrize("noise", [1, 1e-6])
@pytest.mark.parametrize("weights", [None, "w"])
def test_a_sandwich_from_the_codes_of_many_levels_equals_that_from_dummies(weights, noise):
    rng = np.random.default_rng(14)
    g, x, w = np.append(rng.integers(0, 30, 2999), 30), rng.normal(size=3000), rng.uniform(0.5, 2, 3000)
    y = x + g % 3 + noise * x * rng.normal(size=3000)
    fit = betahat.fit({"g": g, "x": x, "y": y, "w": w}, "y ~ x + C(g)", covariance="HC3", weights=weights)
    design = np.column_stack([np.ones(3000), x, g[:, None] == np.arange(1, 30)])[:-1]
    theirs = sm.WLS(y[:-1], design, w[:-1] if weights else 1.0).fit(cov_type="HC3").bse
    assert [each.std_error for each in fit.coefficients] == pytest.approx([*theirs, np.nan], rel=1e-8, nan_ok=True)


class TestEveryAnalysisOnABadPolynomial:
    """Degree 10 on a narrow range away from 0, where doubles alone keep no digit."""

    rng = np.random.default_rng(10)
    x = np.round(rng.uniform(3, 9, 60), 4)
    y = np.round(np.sin(x) + rng.normal(0, 0.01, 60), 4)
    powers = tuple(np.power.outer(exactly(x), np.arange(1, 11).astype(object)).T)
    terms = ("x", *(f"I(x^{k})" for k in range(2, 11)))
    exact = exact_fit(powers, exactly(y))

    @pytest.fixture
    def ask(self, analyse):
        formula = "y ~ " + " + ".join(self.terms)
        return lambda path, **fields: analyse(
            path, data=columns({"x": self.x, "y": self.y}), **{"formula": formula, **fields}
        )

    def sse(self, kept):
        return exact_fit([self.powers[index] for index in kept], exactly(self.y)).sse

    @pytest.mark.parametrize("fields", [{}, {"formula": "y ~ poly(x, 10, raw = TRUE)"}])
    def test_estimates_and_standard_errors(self, ask, fields):
        coefficients = ask("fit", **fields)["coefficients"]
        assert field(coefficients, "estimate") == pytest.approx(self.exact.estimates.astype(float), rel=1e-14)
        assert field(coefficients, "std_error") == pytest.approx(self.exact.std_errors, rel=1e-14)

    def test_orthogonal_polynomials_span_the_same(self, ask):
        assert ask("fit", formula="y ~ poly(x, 10)")["fit"]["ss_error"] == pytest.approx(
            float(self.exact.sse), rel=1e-13, abs=0
        )

    def test_extra_sums_of_squares(self, ask):
        answer = ask("extra-ss", test=[self.terms[2], self.terms[6]], given=[self.terms[k] for k in (0, 3, 5, 8, 9)])
        expected = self.sse([0, 3, 5, 8, 9]) - self.sse([0, 2, 3, 5, 6, 8, 9])
        assert answer["ss"] == pytest.approx(float(expected), rel=1e-13, abs=0)

    def test_sequential_sums_of_squares(self, ask):
        expected = -np.diff([self.sse(range(count)) for count in range(11)]).astype(float)
        assert field(ask("anova", type=1)["terms"], "ss") == pytest.approx(expected, rel=1e-12, abs=0)

    def test_hypothesis(self, ask):
        answer = ask("hypothesis", constraints=[f"{term} = 0" for term in self.terms[4:]])
        assert answer["ss"] == pytest.approx(float(self.sse(range(4)) - self.exact.sse), rel=1e-13, abs=0)

    def test_variance_inflation(self, ask):
        centred = [((power - power.mean()) ** 2).sum() for power in self.powers]
        expected = (self.exact.inverse_gram.diagonal()[1:] * centred).astype(float)
        assert field(ask("collinearity")["terms"], "vif") == pytest.approx(expected, rel=1e-13)

    def test_prediction_from_an_exported_model(self, ask, analyse):
        answer = analyse("predict", model=ask("fit", export=True)["model"], new_data={"x": [5.25]})["predictions"]
        row = np.array([Fraction(5.25) ** k for k in range(11)])
        assert answer["estimate"][0] == pytest.approx(float(row @ self.exact.estimates), rel=1e-14, abs=0)
        assert answer["std_error"][0] == pytest.approx(self.exact.std_error(row), rel=1e-13, abs=0)

    def test_robust_standard_errors(self, ask):
        design = np.array([exactly(np.ones(60)), *self.powers])
        scores = (self.exact.inverse_gram @ design) * (exactly(self.y) - self.exact.estimates @ design)
        expected = [root((row * row).sum()) for row in scores[[0, 5, 10]]]
        found = field(ask("fit", covariance="HC0")["coefficients"], "std_error")[[0, 5, 10]]
        assert found == pytest.approx(expected, rel=1e-13)


def test_products_of_timestamps_arrive_unrounded(analyse):
    rng = np.random.default_rng(11)
    t, z, y = 1.7e12 + rng.uniform(0, 1e6, 40), rng.normal(size=40), rng.normal(size=40)
    exact = exact_fit([exactly(t), exactly(z), exactly(t) * exactly(z)], exactly(y))
    answer = analyse("fit", data=columns({"t": t, "z": z, "y": y}), formula="y ~ t * z")
    assert field(answer["coefficients"], "estimate") == pytest.approx(exact.estimates.astype(float), rel=1e-13, abs=0)
