import numpy as np
import pytest

from tests.made_up import columns, field, figures, notices, staff


@pytest.fixture
def table():
    return staff(n=40).round(2)


@pytest.mark.parametrize(
    ("copy", "equation"),
    [
        (lambda t: (5 + 0.5 * t.x).round(3), "k = 5 + 0.5*x."),
        (lambda t: (t.x - t.z).round(2), "k = x - z."),
        (lambda t: t.x * 0 + 0.1, "k = 0.1."),
        (lambda t: t.x * 0, "k = 0."),
        (lambda t: -1e100 * t.z, "k = -1e+100*z."),
    ],
)
def test_an_aliased_column_is_spelled_out_and_changes_nothing_else(analyse, table, copy, equation):
    table["k"] = copy(table)
    answer = analyse("fit", data=columns(table), formula="y ~ x + z + k + g")
    without = analyse("fit", data=columns(table), formula="y ~ x + z + g")
    aliased = answer["coefficients"].pop(3)
    assert aliased["aliased"]
    assert [aliased[key] for key in ("estimate", "std_error", "t", "p_value", "standardized")] == [None] * 5
    assert equation in notices(answer)["aliased"]
    assert "not separately identified" in notices(answer)["aliased"]
    for part in ("coefficients", "fit"):
        assert figures(answer[part], ["estimable"]) == pytest.approx(figures(without[part], ["estimable"]), rel=1e-11)


def test_terms_in_a_dependency_have_no_df_and_no_finite_vif(analyse, table):
    table["total"] = table.x + table.z
    terms = analyse("fit", data=columns(table), formula="y ~ x + z + total + w")["terms"]
    assert [(term["df"], term["vif"] is None, term["f"] is None) for term in terms] == [(0, True, True)] * 3 + [
        (1, False, False)
    ]


def test_a_sub_model_gets_the_aliased_column_itself_and_not_its_stand_in(analyse, table):
    table["start"] = 1.7e12 + 1000 * table.x
    table["end"] = table.start + table.z
    answer = analyse("extra-ss", data=columns(table), formula="y ~ start + end + z", test=["z"], given=[])
    assert "aliased" in notices(answer)
    assert answer["ss"] == pytest.approx(
        analyse("fit", data=columns(table), formula="y ~ z")["fit"]["ss_regression"], rel=1e-12
    )


@pytest.mark.parametrize("n", [40, 50_000])
@pytest.mark.parametrize(("wobble", "is_aliased"), [(1e-15, True), (2e-13, False)])
def test_the_threshold_of_aliasing_is_the_rounding_of_the_values(analyse, n, wobble, is_aliased):
    a, b, noise, y = np.random.default_rng(0).normal(size=(4, n))
    answer = analyse("fit", data=columns({"a": a, "b": b, "c": a + b + wobble * noise, "y": y}), formula="y ~ .")
    assert answer["coefficients"][3]["aliased"] is is_aliased


@pytest.mark.parametrize("formula", ["y ~ x + z + g", "y ~ 0 + g + x + z"])
@pytest.mark.parametrize("covariance", ["classical", "HC3"])
@pytest.mark.parametrize(
    "change",
    [
        {"x": lambda v: v * 1e-100},
        {"x": lambda v: v * 1e150, "z": lambda v: v * 1e-200},
        {"x": lambda v: v * 1e300},
        {"y": lambda v: v * 1e150, "x": lambda v: v * 1e-100},
        {"y": lambda v: v * 1e-200},
        {"y": lambda v: v * 1e200},
        {"x": lambda v: np.rint(v * 100) + 1.7e12, "y": lambda v: np.rint(v * 100) + 1e11},
    ],
)
def test_units_and_origin_change_no_test(analyse, table, change, covariance, formula):
    def invariants(data):
        answer = analyse("fit", data=columns(data), formula=formula, covariance=covariance)
        slopes = [each for each in answer["coefficients"] if each["name"] in ("x", "z")]
        whole = [answer["fit"][key] for key in ("r_squared", "adj_r_squared", "f")]
        return [
            *field(slopes, "t"),
            *field(slopes, "p_value"),
            *field(slopes, "standardized"),
            *field(answer["terms"], "vif"),
            *whole,
        ]

    changed = table.assign(**{name: move(table[name]) for name, move in change.items()})
    assert invariants(changed) == pytest.approx(invariants(table), rel=1e-10, abs=0)


@pytest.mark.parametrize("covariance", ["classical", "HC1", "HAC"])
def test_an_exact_fit_has_estimates_but_no_tests(analyse, table, covariance):
    table["y"] = (1 + 2 * table.x - 0.3 * table.z).round(3)
    answer = analyse("fit", data=columns(table), formula="y ~ x + z + w", covariance=covariance)
    assert field(answer["coefficients"], "estimate") == pytest.approx([1, 2, -0.3, 0], abs=1e-13)
    assert np.isnan([field(answer["coefficients"], key) for key in ("t", "p_value", "ci_low")]).all()
    assert (answer["fit"]["r_squared"], answer["fit"]["f"], answer["fit"]["aic"]) == (1, None, None)
    assert [term["partial_r_squared"] for term in answer["terms"]] == [1, 1, None]
    assert "exact_fit" in notices(answer)


def test_no_residual_df_gives_no_standard_errors(analyse):
    answer = analyse("fit", data={"x": [0, 1, 3], "y": [1, 0, 4]}, formula="y ~ x + I(x^2)")
    assert field(answer["coefficients"], "estimate") == pytest.approx([1, -2, 1])
    assert np.isnan(field(answer["coefficients"], "std_error")).all()
    assert "no_residual_df" in notices(answer)


def test_a_constant_response_has_no_r_squared(analyse, table):
    answer = analyse("fit", data=columns(table.assign(y=0.3)), formula="y ~ x + g")
    assert field(answer["coefficients"], "estimate").tolist() == [0.3, 0, 0, 0]
    assert answer["fit"]["r_squared"] is None
    assert "constant_response" in notices(answer)


def test_fewer_rows_than_columns_says_where_the_rows_went(error_of):
    problem = error_of("fit", data={"a": [1, 2, None], "b": [2, 5, 1], "y": [1, 2, 4]}, formula="y ~ a + b")
    assert problem["code"] == "too_few_rows"
    assert "1 lack a value in 'a'" in problem["detail"]


@pytest.mark.parametrize("formula", ["y ~ 0 + g + x", "y ~ 0 + x + one + g", "y ~ 0 + I(x + 1) + x + g"])
def test_r_squared_is_centred_whenever_the_columns_span_a_constant(analyse, table, formula):
    data = columns(table.assign(one=1))
    answer, usual = analyse("fit", data=data, formula=formula), analyse("fit", data=data, formula="y ~ x + g")
    assert answer["conventions"]["r_squared"] == "centered"
    assert figures(answer["fit"]) == pytest.approx(figures(usual["fit"]), rel=1e-11)


def test_a_factor_left_with_one_level_is_aliased(analyse, table):
    answer = analyse("fit", data=columns(table), formula="y ~ x * g", where='g == "b"')
    assert [(each["name"], each["aliased"]) for each in answer["coefficients"][2:]] == [
        ("g[b]", True),
        ("x:g[b]", True),
    ]


def test_an_empty_cell_costs_one_df_and_rules_out_type_3(analyse, error_of):
    table = staff().query("not (g == 'c' and h == 'q')")
    request = {"data": columns(table), "formula": "y ~ g * h"}
    assert [term["df"] for term in analyse("anova", **request)["terms"]] == [2, 1, 1]
    assert error_of("anova", **request, type=3)["code"] == "not_estimable"


def test_only_estimable_hypotheses_are_tested(analyse, error_of, table):
    request = {"data": columns(table.assign(f=(32 + 1.8 * table.x).round(3))), "formula": "y ~ x + f + z"}
    alone = analyse("fit", data=request["data"], formula="y ~ x + z")["coefficients"]
    assert analyse("hypothesis", **request, constraints=["x + 1.8*f = 0"])["p_value"] == pytest.approx(
        alone[1]["p_value"]
    )
    assert analyse("hypothesis", **request, constraints=["z = 0"])["p_value"] == pytest.approx(alone[2]["p_value"])
    for constraint in ("x = 0", "f = 0", "(Intercept) = 0", "x + 1.8001*f = 0"):
        assert error_of("hypothesis", **request, constraints=[constraint])["code"] == "not_estimable"
