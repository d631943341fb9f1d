import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from pytest import approx  # noqa: PT013
from scipy import stats

from tests.analyses.subset_cases import clock_table, repeated, summary_of, table


def codes(result):
    return [notice["code"] for notice in result["notices"]]


@pytest.mark.parametrize(
    "pair",
    [
        ("y ~ a", "y ~ a * g"),
        ("y ~ total", "y ~ a + b"),
        ("y ~ coarse + a", "y ~ 0 + g + a"),
        ("y ~ 0 + a", "y ~ a + b"),
        ("y ~ 1", "y ~ 0 + g"),
        ("y ~ a:g", "y ~ a * g"),
    ],
)
def test_nested_spans_get_the_classical_f_in_either_order(analyse, pair):
    frame = pd.DataFrame(table())
    small, large = (smf.wls(formula, frame, weights=frame.w).fit() for formula in pair)
    for formulas, larger in ((pair, 1), (pair[::-1], 0)):
        result = analyse("compare", data=table(), formulas=formulas, weights="w")
        (test,) = result["tests"]
        assert (test["f"], test["p_value"], test["df"]) == approx(large.compare_f_test(small))
        assert test["larger"] == larger
        assert result["models"][larger]["aic"] == approx(large.aic + 2)


@pytest.mark.parametrize(
    "pair",
    [("y ~ a", "y ~ b + c"), ("y ~ a", "y ~ 0 + a + b"), ("y ~ I(a + c/1e6)", "y ~ a + b"), ("y ~ offset(c)", "y ~ a")],
)
def test_other_pairs_get_no_test(analyse, pair):
    result = analyse("compare", data=table(), formulas=pair)
    assert result["tests"] == [None]
    assert "not_nested" in codes(result)


def test_equal_spans_have_no_df(analyse):
    (test,) = analyse("compare", data=table(), formulas=["y ~ poly(a, 2)", "y ~ a + I(a^2)"])["tests"]
    assert (test["df"], test["f"], test["p_value"]) == (0, None, None)


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"covariance": "HC3"},
        {"covariance": "CR2", "cluster": "site"},
        {"covariance": "HAC", "lags": 2},
        {"errors": "ar1"},
    ],
)
def test_a_restriction_is_the_larger_models_hypothesis(analyse, fields):
    for smaller, constraints in (
        ("y ~ a", ["b = 0", "c = 0"]),
        ("y ~ total + c", ["b = 2*a"]),
        ("y ~ total + offset(c)", ["b = 2*a", "c = 1"]),
    ):
        expected = analyse("hypothesis", data=table(), formula="y ~ a + b + c", constraints=constraints, **fields)
        (test,) = analyse("compare", data=table(), formulas=[smaller, "y ~ a + b + c"], **fields)["tests"]
        for name in ("f", "df", "df_residual", "p_value", "ss"):
            assert test[name] == approx(expected[name])


def test_models_share_rows_and_press_is_leave_one_out(analyse):
    data = table(n=20)
    data["b"][3] = None
    result = analyse("compare", data=data, formulas=["y ~ a", "y ~ a + b"], weights="w")
    y, a, w = (np.delete(data[name], 3) for name in "yaw")
    lines = [np.polyfit(np.delete(a, i), np.delete(y, i), 1, w=np.delete(w, i) ** 0.5) for i in range(19)]
    errors = y - [np.polyval(line, x) for line, x in zip(lines, a, strict=True)]
    assert result["models"][0]["press"] == approx(w @ errors**2)
    assert (result["rows"]["used"], codes(result).count("rows_dropped")) == (19, 1)


def test_transformed_responses_are_put_on_one_scale(analyse):
    data = table()
    y = np.exp(np.array(data["y"]) / 3)
    data["y"] = y.tolist()
    responses = [
        "y",
        "log(y)",
        "log10(y)",
        "I(1000 * y)",
        "scale(y)",
        "sqrt(y)",
        "I((y^0.5 - 1)/0.5)",
        "b",
        "abs(y - 1)",
    ]
    result = analyse("compare", data=data, formulas=[f"{response} ~ a" for response in responses])
    plain, log, log10, thousandfold, scaled, root, box_cox, other, folded = (each["aic"] for each in result["models"])
    fit = smf.ols("np.log(y) ~ a", pd.DataFrame(data)).fit()
    density = stats.lognorm.logpdf(y, np.sqrt(fit.ssr / 60), scale=np.exp(fit.fittedvalues))
    assert log == approx(6 - 2 * density.sum())
    assert (log10, thousandfold, scaled, box_cox) == approx((log, plain, plain, root))
    assert (other, folded) == (None, None)
    assert result["tests"] == [None] * 8
    assert {"different_responses", "not_comparable"} <= set(codes(result))
    unrelated = analyse("compare", data=data, formulas=["y ~ a", "b ~ a"])
    assert [each["bic"] for each in unrelated["models"]] == [None, None]


def test_frequency_weights_equal_repeated_rows(analyse):
    formulas = ["w ~ total", "w ~ a + b", "log(w) ~ a"]
    found = analyse("compare", data=table(), formulas=formulas, weights="k", weight_kind="frequency", covariance="HC2")
    expected = analyse("compare", data=repeated(table()), formulas=formulas, covariance="HC2")
    assert found["tests"][0] == approx(expected["tests"][0])
    for name in ("press", "bic", "adj_r_squared"):
        assert [each[name] for each in found["models"]] == approx([each[name] for each in expected["models"]])


def test_a_summary_gives_all_but_press(analyse):
    formulas = ["y ~ 0 + total", "y ~ total", "y ~ a + b", "y ~ a + b + c", "y ~ c + d"]
    found = analyse("compare", summary=summary_of(table(), ["y", "a", "b", "c", "d", "total"]), formulas=formulas)
    expected = analyse("compare", data=table(), formulas=formulas)
    assert found["tests"] == [*map(approx, expected["tests"][:3]), None]
    assert [each["bic"] for each in found["models"]] == approx([each["bic"] for each in expected["models"]])
    assert {each["press"] for each in found["models"]} == {None}
    assert "no_press" in codes(found)


@pytest.mark.parametrize("unit", [1, 1e-100, 1e150])
def test_ill_conditioned_spans_are_told_apart_in_any_units(analyse, unit):
    data, sse = clock_table()
    data["y"] = [unit * each for each in data["y"]]
    formulas = ["y ~ poly(t, 2)", "y ~ t + I(t^2) + I(t^3)", "y ~ x + poly(t, 3)"]
    first, second = analyse("compare", data=data, formulas=formulas)["tests"]
    square, cube, all_terms = (sse(("t", "I(t^2)", "I(t^3)", "x")[:size]) for size in (2, 3, 4))
    assert (first["f"], second["f"]) == approx(((square / cube - 1) * 36, (cube / all_terms - 1) * 35), rel=1e-9)
    assert analyse("compare", data=data, formulas=["y ~ I(t^2)", "y ~ t + x"])["tests"] == [None]


def test_exact_fits_and_lone_rows_give_nulls_with_notices(analyse):
    exact = analyse("compare", data=table(), formulas=["total ~ a + b", "total ~ I(a + b)"])
    assert (exact["tests"][0]["f"], exact["models"][0]["aic"], exact["models"][0]["press"]) == (None, None, 0)
    assert codes(exact) == ["exact_fit"]
    lone = analyse("compare", data=table() | {"h": ["u"] * 59 + ["v"]}, formulas=["y ~ a", "y ~ a + h"])
    assert lone["models"][1]["press"] is None
    assert "leverage_one" in codes(lone)


def test_refusals(refusal):
    assert "`formula`" in refusal("compare", data=table(), formula="y ~ a", formulas=["y ~ a", "y ~ b"])["detail"]
    assert refusal("compare", data=table(), formulas=["y ~ a"])["code"] == "invalid_request"
    unknown = refusal("compare", data=table(), formulas=["y ~ a", "y ~ totl"])
    assert unknown["code"] == "unknown_column"
    assert "formulas[1]" in unknown["detail"]
    assert refusal("compare", data=table(), formulas=["y ~ a"] * 20_000)["code"] == "too_large"
