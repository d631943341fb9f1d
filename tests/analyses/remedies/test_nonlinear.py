import numpy as np
import pytest
import statsmodels.api as sm
from scipy.optimize import curve_fit

from betahat.engine.solvers import nonlinear
from tests.made_up import columns, field, figures, notices, staff

TABLE = staff().assign(y=lambda table: 40 * np.exp(-table.x / 5) + table.y / 4)
DATA = columns(TABLE)
CURVE = {"data": DATA, "formula": "y ~ a * exp(b * x) + c", "start": {"a": 20, "b": -0.1, "c": 1}}


def estimates(response, key="estimate"):
    return field(response["coefficients"], key)


def decay(x, a, b, c):
    return a * np.exp(b * x) + c


def gradient(x, a, b, c):
    return np.column_stack([np.exp(b * x), a * x * np.exp(b * x), np.ones(len(x))])


def test_agrees_with_scipy_and_is_stationary(analyse):
    ours, x = analyse("nonlinear", **CURVE, weights="w"), TABLE.x.to_numpy()
    theirs, covariance = curve_fit(
        decay, x, TABLE.y, [20, -0.1, 1], TABLE.w**-0.5, jac=gradient, ftol=1e-15, xtol=1e-15
    )
    assert estimates(ours) == pytest.approx(theirs, rel=1e-6)
    assert estimates(ours, "std_error") == pytest.approx(np.sqrt(covariance.diagonal()), rel=1e-6)
    linearized = sm.WLS(TABLE.y - decay(x, *estimates(ours)), gradient(x, *estimates(ours)), TABLE.w).fit()
    assert np.abs(linearized.tvalues).max() < 1e-8


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"weights": "w", "covariance": "HC3"},
        {"weights": "count", "weight_kind": "frequency", "covariance": "HC1"},
        {"covariance": "CR2", "cluster": "site"},
        {"covariance": "HAC", "lags": 3, "time": "t"},
        {"where": "x > 8", "confidence_level": 0.8},
    ],
)
def test_a_linear_formula_gives_the_linear_fit_under_every_model_field(analyse, fields):
    start = {"a": 0, "b": 0, "c": 0}
    ours = analyse("nonlinear", data=DATA, formula='y ~ a + b * log(x) + c * (h == "q")', start=start, **fields)
    linear = analyse("fit", data=DATA, formula="y ~ log(x) + h", **fields)
    for key in ("estimate", "std_error", "df", "p_value", "ci_low"):
        assert estimates(ours, key) == pytest.approx(estimates(linear, key), rel=1e-9)
    for key in ours["fit"].keys() - {"iterations", "relative_offset"}:
        assert ours["fit"][key] == pytest.approx(linear["fit"][key], rel=1e-11)


def test_a_sandwich_is_that_of_the_linearized_model(analyse):
    ours, x = analyse("nonlinear", **CURVE, covariance="HC1"), TABLE.x.to_numpy()
    theirs = sm.OLS(TABLE.y - decay(x, *estimates(ours)), gradient(x, *estimates(ours))).fit(cov_type="HC1")
    assert estimates(ours, "std_error") == pytest.approx(theirs.bse.to_numpy(), rel=1e-8)


def test_frequency_weights_equal_repeated_rows(analyse):
    counted = analyse("nonlinear", **CURVE, weights="count", weight_kind="frequency")
    repeated = analyse("nonlinear", **CURVE | {"data": columns(TABLE.loc[TABLE.index.repeat(TABLE["count"])])})
    assert figures(counted["coefficients"]) == pytest.approx(figures(repeated["coefficients"]), rel=1e-8)
    assert counted["fit"]["bic"] == pytest.approx(repeated["fit"]["bic"], rel=1e-12)


def test_many_rows_give_the_fit_of_their_counts(analyse):
    many = analyse("nonlinear", **CURVE | {"data": {name: DATA[name] * 200 for name in "xy"}})
    counted = analyse("nonlinear", **CURVE | {"data": DATA | {"k": [200] * 90}}, weights="k", weight_kind="frequency")
    assert estimates(many, "t") == pytest.approx(estimates(counted, "t"), rel=1e-8)


@pytest.mark.parametrize("unit", [1e-100, 1e150])
def test_units_change_nothing(analyse, unit):
    data, start = columns(TABLE.assign(y=TABLE.y * unit, x=TABLE.x / unit)), CURVE["start"]
    ours = analyse("nonlinear", **CURVE | {"data": data, "start": {name: start[name] * unit for name in start}})
    assert estimates(ours, "t") == pytest.approx(estimates(analyse("nonlinear", **CURVE), "t"), rel=1e-8)


def test_a_parameter_far_below_its_start_keeps_its_digits(analyse):
    fields = {"formula": "y ~ a * x^b", "start": {"a": 1, "b": -1}}
    tiny = analyse("nonlinear", data=columns(TABLE.assign(y=TABLE.y * 1e-100)), **fields)
    assert estimates(tiny) / [1e-100, 1] == pytest.approx(
        estimates(analyse("nonlinear", data=DATA, **fields)), rel=1e-8
    )


def test_timestamps_cost_no_digits(analyse):
    data = columns(TABLE.assign(t=TABLE.t + 1.7e12, y=TABLE.y + TABLE.t))
    ours = analyse("nonlinear", data=data, formula="y ~ a + b * t", start={"a": 0, "b": 0})
    linear = analyse("fit", data=data, formula="y ~ t")
    for key in ("estimate", "std_error"):
        assert estimates(ours, key) == pytest.approx(estimates(linear, key), rel=1e-11)


@pytest.mark.parametrize(
    ("formula", "curve", "start", "truth"),
    [
        ("a / (1 + (x/b)^c)", lambda x, a, b, c: a / (1 + (x / b) ** c), [5, 10, 1], [8, 30, 0.7]),
        ("a / (1 + exp(b * x^2 - c))", lambda x, a, b, c: a / (1 + np.exp(b * x**2 - c)), [5, 0.1, 3], [8, 0.2, 4]),
        ("a * sin(2 * pi * x/b + c)", lambda x, a, b, c: a * np.sin(2 * np.pi * x / b + c), [1, 48, 0], [3, 50, 0.5]),
        ("a * exp(-x/b) + sqrt(c * x)", lambda x, a, b, c: a * np.exp(-x / b) + np.sqrt(c * x), [1, 1, 40], [9, 7, 2]),
    ],
)
def test_curves_that_pass_through_zero_or_infinity_are_recovered(analyse, formula, curve, start, truth):
    x = np.arange(90.0)
    with np.errstate(over="ignore"):
        y = curve(x, *truth)
    data = columns({"x": x, "y": y})
    ours = analyse("nonlinear", data=data, formula=f"y ~ {formula}", start=dict(zip("abc", start, strict=True)))
    assert estimates(ours) == pytest.approx(truth, rel=1e-10)
    assert np.isnan(estimates(ours, "t")).all()
    assert [*notices(ours)] == ["exact_fit"]


def test_as_many_parameters_as_rows_leave_no_standard_errors(analyse):
    ours = analyse("nonlinear", data={"x": [0, 1], "y": [2, 6]}, formula="y ~ a * b^x", start={"a": 1, "b": 1})
    assert estimates(ours) == pytest.approx([2, 3])
    assert np.isnan(estimates(ours, "std_error")).all()
    assert "no_residual_df" in notices(ours)


def test_rows_with_missing_values_are_dropped(analyse):
    ours = analyse("nonlinear", **CURVE | {"data": DATA | {"x": [None, *DATA["x"][1:]]}})
    assert estimates(ours).tolist() == estimates(analyse("nonlinear", **CURVE | {"data": columns(TABLE[1:])})).tolist()
    assert ours["rows"]["missing_by_column"] == {"x": 1}


def test_an_unfinished_search_is_refused(error_of, monkeypatch):
    monkeypatch.setattr(nonlinear, "MOST_EVALUATIONS", 2)
    monkeypatch.setattr(nonlinear, "_MOST_POLISHING_STEPS", 0)
    assert "had not converged" in error_of("nonlinear", **CURVE)["detail"]


@pytest.mark.parametrize(
    ("fields", "code", "mention"),
    [
        ({"formula": "y ~ a * exp(b * x + c)"}, "not_estimable", "gradient is singular: a change in 'a', 'c' can"),
        ({"formula": "x ~ a * x / (c + x) + b * 0"}, "not_estimable", "'b'"),
        ({"formula": "x ~ a * x / (c + x)", "start": {"a": 1, "c": 1}}, "not_converged", "`start`"),
        ({"formula": "y ~ a * log(b * x) + c"}, "invalid_value", "no finite value in row 0"),
        ({"formula": "y ~ a + b * sqrt(c - 1)"}, "invalid_value", "derivative by 'c'"),
        ({"formula": "y ~ a + b * g + c"}, "invalid_value", "categories"),
        ({"formula": "y ~ a + b * (x > c)"}, "invalid_formula", "no derivative"),
        ({"formula": "y ~ a + b * eval(c)"}, "invalid_formula", "no function 'eval'"),
        ({"formula": "y - a ~ b * x + c"}, "invalid_formula", "response"),
        ({"formula": "y ~ a + b * x + c * d"}, "unknown_column", "`start`"),
        ({"formula": "y ~ a + b * x"}, "invalid_request", "'c'"),
        ({"formula": "y ~ z * x", "start": {"z": 1}}, "invalid_request", "Rename"),
        ({"formula": None}, "invalid_request", "`formula`"),
        ({"formula": None, "response": "y"}, "invalid_request", "`response`"),
        ({"errors": "ar1"}, "invalid_request", "`errors`"),
        ({"start": {}}, "invalid_request", "start"),
        ({"where": "t < 2"}, "too_few_rows", "3 parameters"),
        ({"data": None, "summary": {"n": 1, "columns": ["y"], "means": [1]}}, "needs_rows", "rows"),
    ],
)
def test_refusals(error_of, fields, code, mention):
    problem = error_of("nonlinear", **{name: value for name, value in (CURVE | fields).items() if value is not None})
    assert problem["code"] == code
    assert mention in problem["detail"]


@pytest.mark.parametrize("slope", [1.0, -1.0])
def test_a_dose_of_0_under_log_takes_the_limit(analyse, error_of, slope):
    dose = np.repeat([0, 0.1, 0.3, 1, 3, 10, 30], 3)
    data = {"x": dose.tolist(), "y": (5 + 90 / (1 + (dose / 2) ** 1.3) + np.cos(np.arange(21))).tolist()}
    start = {"lo": 50 - 45 * slope, "hi": 50 + 45 * slope, "b": slope, "e": 1}
    by_log = analyse("nonlinear", data=data, formula="y ~ lo + (hi - lo)/(1 + exp(b*(log(x) - log(e))))", start=start)
    by_power = analyse("nonlinear", data=data, formula="y ~ lo + (hi - lo)/(1 + (x/e)^b)", start=start)
    assert figures(by_log["coefficients"]) == pytest.approx(figures(by_power["coefficients"]), rel=1e-6)
    assert "row 0" in error_of("nonlinear", data=data, formula="y ~ a + b*log(x)", start={"a": 1, "b": 1})["detail"]


@pytest.mark.parametrize("start", [{"a": 1, "b": 3e5, "c": 2e4}, {"a": 5, "b": 5e5, "c": 3e4}])
def test_a_multiplier_of_a_steep_exponential_is_found_from_afar(analyse, start):
    x = np.linspace(40, 130, 19)
    data = {"x": x.tolist(), "y": (0.004 * np.exp(6000 / (x + 330))).tolist()}
    found = analyse("nonlinear", data=data, formula="y ~ a * exp(b/(x + c))", start=start)
    assert estimates(found) == pytest.approx([0.004, 6000, 330], rel=1e-6)


def test_the_corner_of_a_hinge_can_be_a_parameter(analyse):
    x = np.arange(20.0)
    data = {"x": x.tolist(), "y": (1 + 2 * np.maximum(x - 7.4, 0)).tolist()}
    found = analyse("nonlinear", data=data, formula="y ~ a + b * pmax(x - k, 0)", start={"a": 0, "b": 1, "k": 10})
    assert estimates(found) == pytest.approx([1, 2, 7.4])
