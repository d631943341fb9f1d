from itertools import combinations

import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.formula.api as smf
from pytest import approx  # noqa: PT013
from statsmodels.stats.multitest import multipletests

import betahat
from tests.analyses.subset_cases import repeated, summary_of, table


def figures(items, *names):
    return np.array([[item[name] for name in names or ("estimate", "std_error", "ci_low")] for item in items])


def t_tests(fit, vectors):
    test = fit.t_test(np.array(vectors), use_t=True)
    return np.column_stack([test.effect, test.sd, test.conf_int()[:, 0]]), test.pvalue


@pytest.mark.parametrize("within", [None, "h"])
@pytest.mark.parametrize("formula", ["y ~ g + h + a", "y ~ a * h * g + b:c", "y ~ 0 + h + g + g:a:b"])
def test_means_average_the_predictions_with_the_level_set(analyse, formula, within):
    frame = pd.DataFrame(table(n=70))
    fit = smf.wls(formula, frame, weights=frame.w).fit(cov_type="HC1")
    fields = {"weights": "w", "covariance": "HC1", "variable": "g", "within": within}
    result = analyse("means", data=table(n=70), formula=formula, **fields)
    coding = patsy.dmatrix(formula.partition("~")[2], frame).design_info
    for stratum in ("u", "v") if within else (None,):
        changed = {level: frame.assign(g=level, h=stratum or frame.h) for level in "pqr"}
        rows = {level: np.asarray(patsy.dmatrix(coding, each)).mean(axis=0) for level, each in changed.items()}
        means, contrasts = (
            [each for each in result[key] if each["within"] == stratum] for key in ("means", "contrasts")
        )
        assert figures(means) == approx(t_tests(fit, list(rows.values()))[0])
        assert [each["n"] for each in means] == frame[frame.h == (stratum or frame.h)].groupby("g").size().tolist()
        expected, p_values = t_tests(fit, [rows[later] - rows[earlier] for earlier, later in combinations("pqr", 2)])
        assert [each["name"] for each in contrasts] == ["q - p", "r - p", "r - q"]
        assert figures(contrasts) == approx(expected)
        assert figures(contrasts, "adjusted_p_value")[:, 0] == approx(multipletests(p_values, method="holm")[1])


@pytest.mark.parametrize("fields", [{"covariance": "CR2", "cluster": "site"}, {"errors": "ar1"}])
def test_offsets_transforms_and_error_models(analyse, fields):
    fields = {"data": table(), "formula": "y ~ C(k) + poly(a, 2) + offset(w)", **fields}
    result, coefficient = analyse("means", variable="k", **fields), analyse("fit", **fields)["coefficients"][1]
    names = ("estimate", "std_error", "df", "p_value")
    assert figures(result["contrasts"][:1], *names) == approx(figures([coefficient], *names))
    if "errors" not in fields:
        predicted = analyse("predict", new_data=table() | {"k": [2] * 60}, **fields)["predictions"]["estimate"]
        assert result["means"][1]["estimate"] == approx(np.mean(predicted))


def test_a_log_response_gives_percent_differences(analyse):
    data = table()
    geometric = np.exp(np.log(pd.DataFrame(data).w).groupby(data["h"]).mean())
    for function in ("log", "log10"):
        result = analyse("means", data=data, formula=f"{function}(w) ~ h", variable="h")
        assert [each["original_scale"]["estimate"] for each in result["means"]] == approx(geometric.tolist())
        percent = result["contrasts"][0]["percent_difference"]
        assert percent["estimate"] == approx(100 * (geometric.v / geometric.u - 1))
        assert percent["ci_low"] < percent["estimate"] < percent["ci_high"]


def test_an_empty_cell_nulls_only_what_rests_on_it(analyse):
    fields = {"data": table(), "formula": "y ~ g * sparse + a + total + b", "variable": "g"}
    result = analyse("means", **fields)
    assert [each["estimate"] is None for each in result["means"]] == [False, False, True]
    first, *others = result["contrasts"]
    assert first["adjusted_p_value"] == first["p_value"] > 0
    assert [each["estimate"] for each in others] == [None, None]
    assert "not_estimable" in [notice["code"] for notice in result["notices"]]
    cells = analyse("means", **fields, within="sparse")["means"]
    assert [(each["name"], each["within"], each["n"]) for each in cells if each["estimate"] is None] == [("r", "v", 0)]


def test_repeated_rows_level_order_units_and_origins_change_nothing(analyse):
    data, fields = table(), {"formula": "y ~ g * a + I(a^2) + b", "variable": "g"}
    a = np.rint(np.array(data["a"]) * 1e6)
    data["a"] = a.tolist()
    expected = analyse("means", data=repeated(data), **fields)
    fields |= {"weights": "k", "weight_kind": "frequency"}
    reordered = analyse("means", data=data, levels={"g": list("rqp")}, **fields)
    assert figures(reordered["means"])[::-1] == approx(figures(expected["means"]), rel=1e-10)
    moved = {"a": a + 1.7e12, "y": np.array(data["y"]) * 1e150, "b": np.array(data["b"]) * 1e-100}
    found = analyse("means", data=data | {name: values.tolist() for name, values in moved.items()}, **fields)
    for key in ("means", "contrasts"):
        assert figures(found[key]) / 1e150 == approx(figures(expected[key]), rel=1e-10)


def test_one_level_has_a_mean_and_no_contrast(analyse):
    result = analyse("means", data=table(), formula="y ~ g + a", variable="g", where='g == "p"')
    assert (figures(result["means"], "estimate")[0], result["contrasts"]) == (approx([np.mean(table()["y"][::3])]), [])


def test_refusals(refusal):
    fields = {"data": table(), "formula": "y ~ g + a + C(k) + k:a"}
    assert "C()" in refusal("means", **fields, variable="a")["detail"]
    assert "set apart" in refusal("means", **fields, variable="k")["detail"]
    assert refusal("means", **fields, variable="h")["code"] == "unknown_term"
    assert refusal("means", **fields, variable="no such ~")["code"] == "unknown_column"
    assert refusal("means", **fields, variable="g", within="g")["code"] == "invalid_request"
    assert refusal("means", summary=summary_of(table(), "ya"), response="y", variable="a")["code"] == "needs_rows"
    many = {"y": np.sin(np.arange(1200)).tolist(), "g": list(range(600)) * 2}
    assert refusal("means", data=many, formula="y ~ C(g)", variable="g")["code"] == "too_large"


def test_a_log_response_has_a_table_of_percents_with_their_intervals():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": ["a", "b"] * 20, "x": rng.normal(size=40), "y": rng.lognormal(size=40)})
    expected = 100 * np.expm1(smf.ols("np.log(y) ~ g + x", data).fit().conf_int())
    means = betahat.means(data, "log(y) ~ g + x", variable="g")
    slopes = betahat.slopes(data, "log(y) ~ g + x", variable="x")
    for result, name in ((means, "g[T.b]"), (slopes, "x")):
        assert result.to_frame("percent")[["ci_low", "ci_high"]].iloc[0].tolist() == approx(expected.loc[name].tolist())
    assert "Adjusted p" not in str(means), "A lone contrast has nothing to be adjusted for."
