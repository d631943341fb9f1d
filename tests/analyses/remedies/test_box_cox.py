import numpy as np
import pytest
import statsmodels.api as sm
from scipy import special, stats

from tests.made_up import columns, figures, notices, staff

TABLE = staff().assign(y=lambda table: np.exp(table.y / 5))
MODEL = {"data": columns(TABLE), "formula": "y ~ x + z + t"}
INTERVAL = ("power", "ci_low", "ci_high")


def interval(response):
    return [response[key] for key in INTERVAL]


@pytest.mark.parametrize("weighted", [False, True])
def test_the_profile_is_the_likelihood_of_each_transformed_fit(analyse, weighted):
    def likelihood(power):
        design, weights = sm.add_constant(TABLE[["x", "z", "t"]].to_numpy()), TABLE.w if weighted else 1
        fit = sm.WLS(special.boxcox(TABLE.y.to_numpy(), power), design, weights).fit()
        return fit.llf + (power - 1) * np.log(TABLE.y).sum()

    ours = analyse("box-cox", **MODEL, weights="w" if weighted else None, confidence_level=0.9)
    profile, peak = ours["profile"], likelihood(ours["power"])
    assert profile["log_likelihood"] == pytest.approx([*map(likelihood, profile["power"])], rel=1e-11)
    assert ours["log_likelihood"] == pytest.approx(max(profile["log_likelihood"]), rel=1e-13)
    assert likelihood(ours["power"] - 1e-4) == pytest.approx(likelihood(ours["power"] + 1e-4), abs=1e-10)
    ends = [likelihood(ours["ci_low"]), likelihood(ours["ci_high"]), ours["cutoff"]]
    assert ends == pytest.approx([peak - stats.chi2.ppf(0.9, 1) / 2] * 3, abs=1e-9)
    for test in ours["tests"]:
        assert test["p_value"] == pytest.approx(stats.chi2.sf(2 * (peak - likelihood(test["power"])), 1), rel=1e-9)


@pytest.mark.parametrize("power", [-6, 0.004, 1, 9])
def test_one_sample_agrees_with_scipy_wherever_the_power_lies(analyse, power):
    y = special.inv_boxcox(np.random.default_rng(0).normal(0, 0.25 / max(abs(power), 0.2), 200), power)
    _, theirs, limits = stats.boxcox(y, alpha=0.05)
    ours = analyse("box-cox", data={"y": y.tolist()}, formula="y ~ 1")
    assert interval(ours) == pytest.approx([theirs, *limits], abs=1e-5)


@pytest.mark.parametrize(
    ("power", "response"),
    [(-2, "I(1/`a b`^2)"), (-1, "I(1/`a b`)"), (-0.5, "I(1/sqrt(`a b`))"), (0, "log(`a b`)"), (0.5, "sqrt(`a b`)")],
)
def test_an_exact_power_is_found_and_its_formula_runs(analyse, power, response):
    x = np.arange(1.0, 9)
    data = columns({"x": x, "a b": x ** (1 / power) if power else np.exp(x)})
    ours = analyse("box-cox", data=data, response="a b")
    assert interval(ours) == [pytest.approx(power, abs=1e-12), None, None]
    assert [*notices(ours)] == ["exact_fit"]
    assert ours["suggested"] == {"power": power, "formula": f"{response} ~ x", "in_interval": True}
    assert analyse("fit", data=data, formula=ours["suggested"]["formula"])["fit"]["r_squared"] == pytest.approx(1)


def test_no_transform_is_suggested_while_the_interval_allows_it(analyse):
    ours = analyse("box-cox", data=columns(staff().assign(y=lambda table: table.y + 300)), formula="y ~ x + z")
    assert abs(ours["power"] - 1) > 1
    assert ours["suggested"] == {"power": 1, "formula": "y ~ x + z", "in_interval": True}


def test_a_suggestion_outside_the_interval_says_so(analyse):
    x = np.arange(1.0, 40)
    ours = analyse("box-cox", data=columns({"x": x, "y": (x + np.sin(x) / 100) ** (1 / 0.7)}), formula="y ~ x")
    assert (ours["suggested"]["power"], ours["suggested"]["in_interval"]) == (0.5, False)
    assert [*notices(ours)] == ["no_round_power"]


def test_frequency_weights_equal_repeated_rows(analyse):
    counted = analyse("box-cox", **MODEL, weights="count", weight_kind="frequency")
    repeated = analyse("box-cox", **MODEL | {"data": columns(TABLE.loc[TABLE.index.repeat(TABLE["count"])])})
    assert figures(counted) == pytest.approx(figures(repeated), rel=1e-9)


@pytest.mark.parametrize("unit", [1e-100, 1e150])
def test_units_origins_and_aliased_columns_change_nothing(analyse, unit):
    moved = TABLE.assign(y=TABLE.y * unit, x=TABLE.x / unit, t=TABLE.t + 1.7e12)
    ours = analyse("box-cox", data=columns(moved), formula="y ~ x + z + t + I(2 * z)")
    assert interval(ours) == pytest.approx(interval(analyse("box-cox", **MODEL)), abs=1e-11)


def test_dummies_can_stand_for_the_intercept(analyse):
    cells, usual = (analyse("box-cox", data=MODEL["data"], formula=each) for each in ("y ~ 0 + g + x", "y ~ g + x"))
    assert interval(cells) == pytest.approx(interval(usual), abs=1e-11)


def test_a_likelihood_with_no_maximum_gives_no_power(analyse):
    # The largest values are fitted exactly, so every higher power fits better.
    ours = analyse("box-cox", data={"g": [*"aaabbb"], "y": [1, 1.2, 1.1, 9, 9, 9]}, formula="y ~ g")
    assert [*interval(ours), ours["suggested"]] == [None] * 4
    assert [*notices(ours)] == ["no_maximum"]


@pytest.mark.parametrize(
    ("fields", "code", "mention"),
    [
        ({"data": columns(TABLE.assign(y=[1, 2, 0, *TABLE.y[3:]]))}, "invalid_value", "'y' is 0 in row 2"),
        ({"data": columns(TABLE.assign(y=3))}, "invalid_value", "fewer than three values"),
        ({"data": columns(TABLE.assign(y=1 + TABLE.t % 2))}, "invalid_value", "fewer than three values"),
        ({"formula": "count ~ C(count)"}, "not_estimable", "every power"),
        ({"formula": "y ~ 0 + x"}, "invalid_request", "intercept"),
        ({"formula": "y ~ x + offset(z)"}, "invalid_request", "offset"),
        ({"where": "t < 5"}, "too_few_rows", "6 rows"),
    ],
)
def test_refusals(error_of, fields, code, mention):
    problem = error_of("box-cox", **MODEL | fields)
    assert problem["code"] == code
    assert mention in problem["detail"]
