"""The fit and its tests against statsmodels, real refits and the identities among them."""

import itertools

import numpy as np
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from statsmodels.stats.anova import anova_lm
from statsmodels.stats.outliers_influence import variance_inflation_factor

from tests.made_up import columns, field, figures, notices, staff

TABLE = staff()
DATA = columns(TABLE)


def sse(formula):
    return smf.ols(formula, TABLE).fit().ssr


def by_term(answer, key):
    return {term["term"]: term[key] for term in answer["terms"]}


@pytest.mark.parametrize(
    "formula", ["y ~ x + z", "y ~ g * h + x", "y ~ g + g:x", "y ~ 0 + x + z", "y ~ (x + z + g)**2"]
)
def test_fit_agrees_with_statsmodels(analyse, formula):
    answer, theirs = analyse("fit", data=DATA, formula=formula, confidence_level=0.9), smf.ols(formula, TABLE).fit()
    position = {
        name.replace("T.", "").replace("Intercept", "(Intercept)"): at for at, name in enumerate(theirs.params.index)
    }
    order = [position[each["name"]] for each in answer["coefficients"]]
    low, high = theirs.conf_int(0.1).to_numpy().T
    expected = {
        "estimate": theirs.params,
        "std_error": theirs.bse,
        "p_value": theirs.pvalues,
        "ci_low": low,
        "ci_high": high,
    }
    for key, values in expected.items():
        assert field(answer["coefficients"], key) == pytest.approx(np.asarray(values)[order], rel=1e-9, abs=0)
    whole = {
        "r_squared": theirs.rsquared,
        "adj_r_squared": theirs.rsquared_adj,
        "f": theirs.fvalue,
        "p_value": theirs.f_pvalue,
        "log_likelihood": theirs.llf,
        "aic": theirs.aic + 2,  # statsmodels does not count sigma.
        "ss_regression": theirs.ess,
        "df_model": theirs.df_model,
    }
    assert {key: answer["fit"][key] for key in whole} == pytest.approx(whole, rel=1e-9, abs=0)


def test_an_offset_is_taken_from_the_response(analyse):
    with_offset, by_hand = (
        analyse("fit", data=DATA, formula=each) for each in ("y ~ x + offset(2*z)", "I(y - 2*z) ~ x")
    )
    assert figures(with_offset) == pytest.approx(figures(by_hand))


def test_t_squared_is_f_and_gives_partial_r_squared(analyse):
    answer = analyse("fit", data=DATA, formula="y ~ x + z + h")
    t, df = field(answer["coefficients"][1:], "t"), answer["fit"]["df_residual"]
    partial = analyse("partial-r2", data=DATA, formula="y ~ x + z + h")["terms"]
    assert field(answer["terms"], "f") == pytest.approx(t**2, rel=1e-12)
    assert field(answer["terms"], "partial_r_squared") == pytest.approx(t**2 / (t**2 + df), rel=1e-12)
    assert field(partial, "partial_correlation") == pytest.approx(t / np.sqrt(t**2 + df), rel=1e-12)


@pytest.mark.parametrize("fields", [{}, {"covariance": "HC3"}, {"covariance": "CR2", "cluster": "site"}])
def test_the_terms_of_a_fit_are_its_type_2_table(analyse, fields):
    request = {"data": columns(staff()), "formula": "y ~ x * h + z + g", **fields}
    fitted, table = analyse("fit", **request)["terms"], analyse("anova", type=2, **request)["terms"]
    for key in ("df", "ss", "f", "p_value", "partial_r_squared"):
        assert field(fitted, key) == pytest.approx(field(table, key), rel=1e-11, abs=0)


def test_sequential_sums_add_up_in_any_order(analyse):
    for order in itertools.permutations(["x", "z", "g", "I(x^2)"]):
        answer = analyse("anova", data=DATA, formula="y ~ " + " + ".join(order), type=1)
        assert field(answer["terms"], "ss").sum() + answer["residual"]["ss"] == pytest.approx(sse("y ~ 1"), rel=1e-13)
        assert answer["total"] == {"df": len(TABLE) - 1, "ss": pytest.approx(sse("y ~ 1"))}


def test_row_order_changes_nothing(analyse):
    shuffled = columns(TABLE.sample(frac=1, random_state=1))
    first, second = (analyse("fit", data=each, formula="y ~ x * g + poly(z, 2)") for each in (DATA, shuffled))
    assert figures(first) == pytest.approx(figures(second), rel=1e-11)


@pytest.mark.parametrize("ss_type", [2, 3])
@pytest.mark.parametrize("right", ["{g} * {h} + x", "{g} * {h} * x", "{g} * x + z"])
def test_anova_agrees_with_statsmodels(analyse, right, ss_type):
    theirs = anova_lm(smf.ols("y ~ " + right.format(g="C(g, Sum)", h="C(h, Sum)"), TABLE).fit(), typ=ss_type)
    expected = theirs.sum_sq.rename(lambda name: name.replace("C(", "").replace(", Sum)", ""))
    found = by_term(analyse("anova", data=DATA, formula="y ~ " + right.format(g="g", h="h"), type=ss_type), "ss")
    assert found == pytest.approx(expected[list(found)].to_dict(), rel=1e-7)


@pytest.mark.parametrize(
    ("formula", "term", "reduced", "full"),
    [
        ("y ~ 0 + g + h", "g", "y ~ 0 + h", "y ~ 0 + h + g"),
        ("y ~ g + g:x", "g:x", "y ~ g", "y ~ g * x"),
        ("y ~ g:x + h:x", "g:x", "y ~ h:x", "y ~ g:x + h:x"),
        ("y ~ x:z + x:g", "x:g", "y ~ x:z", "y ~ x:z + x + x:g"),
        ("y ~ g + g:h + x", "g", "y ~ x", "y ~ x + g"),
    ],
)
def test_a_sub_model_spans_what_its_own_formula_would(analyse, formula, term, reduced, full):
    expected = pytest.approx(sse(reduced) - sse(full), rel=1e-9)
    assert by_term(analyse("anova", data=DATA, formula=formula), "ss")[term] == expected
    assert analyse("extra-ss", data=DATA, formula=formula, test=[term])["ss"] == expected


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    terms=st.lists(st.sampled_from(["x", "z", "g", "h", "g:h", "x:g", "x:h", "x:z", "x:g:h"]), min_size=1, unique=True),
    intercept=st.sampled_from(["1", "0"]),
    g=st.permutations("abc"),
    h=st.permutations("pq"),
)
def test_reordering_levels_changes_no_sum_of_squares(analyse, terms, intercept, g, h):
    request = {"data": DATA, "formula": f"y ~ {intercept} + {' + '.join(terms)}"}
    asked = [("anova", {"type": kind}) for kind in (1, 2, 3)] + [("partial-r2", {}), ("extra-ss", {"test": terms[:1]})]
    for path, fields in asked:
        first, second = (analyse(path, **request | fields | levels) for levels in ({}, {"levels": {"g": g, "h": h}}))
        unsigned = [{key: abs(value) for key, value in figures(each).items()} for each in (first, second)]
        assert unsigned[0] == pytest.approx(unsigned[1], rel=1e-8)


def test_extra_ss_takes_its_mse_from_the_full_sub_model(analyse):
    answer = analyse("extra-ss", data=DATA, formula="y ~ x + z + g + h", test=["g", "z"], given=["x"])
    f, p_value, df = smf.ols("y ~ x + z + g", TABLE).fit().compare_f_test(smf.ols("y ~ x", TABLE).fit())
    assert (answer["label"], answer["df"]) == ("SSR(g, z | x)", df)
    assert (answer["f"], answer["p_value"]) == pytest.approx((f, p_value), rel=1e-9, abs=0)
    assert answer["reduced"] == {"df_residual": 88, "ss_error": pytest.approx(sse("y ~ x"))}


def test_sub_models_use_the_rows_of_the_whole_model(analyse):
    data = DATA | {"z": [None] * 10 + DATA["z"][10:]}
    answer = analyse("extra-ss", data=data, formula="y ~ x + z", test=["x"], given=[])
    assert answer["ss"] == pytest.approx(smf.ols("y ~ x", TABLE[10:]).fit().ess)


def test_an_interaction_without_a_factors_margin_is_refused(error_of, analyse):
    problem = error_of("extra-ss", data=DATA, formula="y ~ g * h", test=["g"], given=["h", "h : g"])
    assert (problem["code"], "`type` 3" in problem["detail"]) == ("invalid_request", True)
    numeric = analyse("extra-ss", data=DATA, formula="y ~ x * z", test=["x"], given=["z", "z:x"])
    assert "origin_dependent" in notices(numeric)


def test_partial_r_squared_given_some_terms(analyse):
    answer = analyse("partial-r2", data=DATA, formula="y ~ x + z + g", given=["x"])
    gains = {term: sse("y ~ x") - sse(f"y ~ x + {term}") for term in "zg"}
    assert by_term(answer, "partial_r_squared") == pytest.approx(
        {term: gain / sse("y ~ x") for term, gain in gains.items()}
    )
    assert by_term(answer, "semi_partial_r_squared")["g"] == pytest.approx(gains["g"] / sse("y ~ 1"))
    assert by_term(answer, "partial_correlation") == {
        "z": pytest.approx(-np.sqrt(gains["z"] / sse("y ~ x"))),
        "g": None,
    }


def test_a_hypothesis_equals_the_model_that_merges_its_columns(analyse):
    answer = analyse("hypothesis", data=DATA, formula="y ~ x + z + g", constraints=["x + z = 0", "g[c] = 1/2"])
    merged = smf.ols("I(y - 0.5 * (g == 'c')) ~ I(x - z) + I(1.0 * (g == 'b'))", TABLE).fit()
    intercept, slope, level = merged.params
    assert answer["ss"] == pytest.approx(merged.ssr - sse("y ~ x + z + g"))
    assert field(answer["restricted"], "estimate") == pytest.approx([intercept, slope, -slope, level, 0.5])
    matrix = analyse(
        "hypothesis", data=DATA, formula="y ~ x + z + g", matrix=[[0, 1, 1, 0, 0], [0, 0, 0, 0, 1]], rhs=[0, 0.5]
    )
    assert figures(matrix) == pytest.approx(figures(answer))
    assert [each["constraint"] for each in matrix["constraints"]] == ["x + z = 0", "g[c] = 0.5"]


def test_redundant_constraints_lower_df_and_contradictory_ones_are_refused(analyse, error_of):
    request = {"data": DATA, "formula": "y ~ x + z + w"}
    assert analyse("hypothesis", **request, constraints=["x = z/3 + 0.1", "3*x - z = 0.3", "w = w"])["df"] == 1
    for constraints in (["x = z", "z = w", "x = w + 1"], ["1 = 2"], ["x = x"]):
        assert error_of("hypothesis", **request, constraints=constraints)["code"] == "invalid_request"


def test_standardized_is_the_fit_of_z_scores(analyse):
    scores = TABLE[["y", "x", "z"]].apply(lambda column: (column - column.mean()) / column.std())
    answer, theirs = analyse("standardized", data=DATA, formula="y ~ x + z"), smf.ols("y ~ x + z", scores).fit()
    assert field(answer["coefficients"], "standardized") == pytest.approx(theirs.params.iloc[1:].to_numpy())
    assert field(answer["coefficients"], "std_error") == pytest.approx(theirs.bse.iloc[1:].to_numpy())
    assert answer["r_yx"] == pytest.approx(scores.corr().y.iloc[1:].to_numpy())
    assert answer["response"] == pytest.approx({"mean": TABLE.y.mean(), "std_dev": TABLE.y.std()})

    refit = analyse("standardized", data=DATA, formula="y ~ x + z + I(x^2) + x:z", method="refit")
    expected = smf.ols("y ~ x + z + I(x**2) + x:z", scores).fit().params.iloc[1:].to_numpy()
    assert field(refit["coefficients"], "standardized") == pytest.approx(expected)


@pytest.mark.parametrize(
    "fields", [{}, {"weights": "w"}, {"weights": "count", "weight_kind": "frequency"}, {"errors": "ar1"}]
)
def test_both_ways_to_standardize_agree_without_products(analyse, fields):
    answers = [
        analyse("standardized", data=DATA, formula="y ~ x + log(w)", method=each, **fields)
        for each in ("correlation", "refit")
    ]
    assert figures(answers[0]) == pytest.approx(figures(answers[1]))


def test_collinearity_follows_its_definitions(analyse):
    answer = analyse("collinearity", data=DATA, formula="y ~ x + z + g")
    design = np.column_stack([np.ones(len(TABLE)), TABLE.x, TABLE.z, TABLE.g == "b", TABLE.g == "c"])
    correlation = np.corrcoef(design[:, 1:].T)
    generalized = np.linalg.det(correlation[:2, :2]) * np.linalg.det(correlation[2:, 2:]) / np.linalg.det(correlation)
    _, values, axes = np.linalg.svd(design / np.linalg.norm(design, axis=0), full_matrices=False)
    variances = (axes / values[:, None]) ** 2
    assert field(answer["terms"], "vif") == pytest.approx(
        [*(variance_inflation_factor(design, k) for k in (1, 2)), generalized]
    )
    assert answer["correlation"] == pytest.approx(correlation)
    assert answer["determinant"] == pytest.approx(np.linalg.det(correlation))
    assert answer["condition_indices"] == pytest.approx(values[0] / values)
    assert answer["variance_proportions"] == pytest.approx(variances / variances.sum(axis=0))


def test_type_3_without_an_intercept_tests_that_every_mean_is_zero(analyse):
    coded = TABLE.assign(s=np.where(TABLE.h == "p", 1, -1))
    expected = smf.ols("y ~ 0 + s + x", coded).fit().ssr - sse("y ~ g + h + x")
    assert by_term(analyse("anova", data=DATA, formula="y ~ 0 + g + h + x", type=3), "ss")["g"] == pytest.approx(
        expected
    )
