import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import betahat
from betahat.analyses.effects.groups import FitGroupsRequest, fit_groups
from betahat.data.sources import as_table
from betahat.errors import Busy
from betahat.limits import Budget, within
from betahat.model.source import Source
from tests.analyses.subset_cases import summary_of, table

SIZES = {"s0": 30, "s1": 33, "s2": 48, "s3": 31, "s4": 36, "s5": 30, "few": 2, "flat": 30, "exact": 30, "lacks": 30}


def segmented():
    data = {name: np.array(values, dtype=object) for name, values in table(n=sum(SIZES.values())).items()}
    seg = data["seg"] = np.repeat(list(SIZES), list(SIZES.values()))
    data["a"][seg == "flat"] = 0.1
    data["y"][seg == "exact"] = data["a"][seg == "exact"] * 2
    data["g"][(seg == "lacks") & (data["g"] == "p")] = "q"
    data["b"][[3, 40]], data["w"][[5, 70]], data["k"][6] = None, 0, 0
    data["block"] = np.arange(len(seg)) % 13
    data["near"] = data["c"] + data["d"] / 20
    data["t"] = np.rint(data["e"].astype(float) * 1000) + 1.7e12
    data["huge"] = data["y"] * np.where(seg == "s1", 1e150, 1e-20)
    order = np.random.default_rng(0).permutation(len(seg))
    return {name: values[order].tolist() for name, values in data.items()}


def only(data, name):
    return {key: [v for v, seg in zip(values, data["seg"], strict=True) if seg == name] for key, values in data.items()}


def assert_same(found, expected, path=""):
    if isinstance(expected, dict):
        assert found.keys() == expected.keys(), path
        for key in expected:
            assert_same(found[key], expected[key], f"{path}.{key}")
    elif isinstance(expected, list):
        for index, pair in enumerate(zip(found, expected, strict=True)):
            assert_same(*pair, f"{path}[{index}]")
    else:
        assert type(found) is type(expected), path
        # Adjusted R² is 1 less a ratio, so near 0 it has only that ratio's rounding.
        rounding = 1e-15 * path.endswith("adj_r_squared")
        assert found == (pytest.approx(expected, 1e-9, rounding) if isinstance(found, float) else expected), path


@pytest.mark.parametrize(
    "fields",
    [
        {"formula": "y ~ a + b + c + near", "confidence_level": 0.9},
        {"formula": "y ~ a * g + h + offset(c)", "weights": "w", "where": "d < 2.5"},
        {"formula": "y ~ g + g:a + I(b^2)", "covariance": "HC3", "weights": "k", "weight_kind": "frequency"},
        {"formula": "y ~ 0 + a + b", "covariance": "HC1", "weights": "w"},
        {"formula": "huge ~ t + a", "covariance": "HC0"},
        {"formula": "y ~ 1"},
        {"formula": "y ~ a + b", "covariance": "CR1", "cluster": "block", "weights": "w"},
        {
            "formula": "y ~ 0 + a + b",
            "covariance": "CR1",
            "cluster": "block",
            "weights": "k",
            "weight_kind": "frequency",
        },
        {"formula": "y ~ a + b", "weights": "w", "weight_kind": "sampling"},
        {"formula": "y ~ t + I(t^2)"},
        {"formula": "y ~ 0 + g + h"},
        {"formula": "y ~ scale(b) + poly(c, 2)"},
        {"formula": "y ~ b", "covariance": "CR2", "cluster": "site"},
        {"formula": "y ~ b", "covariance": "HAC", "lags": 1, "errors": "ar1", "time": "e"},
        {"formula": "y ~ a + b", "export": True},
    ],
)
def test_each_group_equals_a_fit_of_its_rows(analyse, error_of, fields):
    data = segmented()
    groups = analyse("fit-groups", data=data, by=["seg"], **fields)["groups"]
    assert [group["name"] for group in groups] == sorted(SIZES)
    for group in groups:
        name, key, status = map(group.pop, ("name", "key", "status"))
        assert key == {"seg": name}
        if status == "error":
            assert group["error"] == error_of("fit", data=only(data, name), **fields)
            continue
        expected = analyse("fit", data=only(data, name), **fields)
        del expected["dataset_id"], expected["vcov"], expected["absorbed"]
        for notice in (*group["notices"], *expected["notices"]):
            if notice["code"] == "time_gaps":
                # It names a row, which counts in the table as sent.
                del notice["message"]
        if fields.get("export"):
            assert group.pop("model").keys() == expected.pop("model").keys()
        assert_same(group, expected, name)


def test_statuses_and_keys(analyse):
    data = segmented()
    data["seg"] = [None if name == "s5" else name for name in data["seg"]]
    data = {name: data[name] for name in ("y", "a", "seg")}
    result = analyse("fit-groups", data=data, formula="y ~ . + I(a^2)", by=["seg"], where='is.na(seg) | seg != "s4"')
    statuses = {group["name"]: group["status"] for group in result["groups"] if group["status"] != "ok"}
    assert statuses == {"exact": "exact_fit", "few": "error", "flat": "aliased", "(missing)": "missing_key"}
    assert (result["groups"][-1]["key"], result["groups"][-1]["fit"]["n"]) == ({"seg": None}, 30)
    assert (result["formula"], result["rows"]["filtered"], len(result["groups"])) == ("y ~ a + I(a^2)", 36, 9)


def test_several_keys_follow_their_levels(analyse):
    data = table()
    result = analyse("fit-groups", data=data, formula="y ~ a", by=["h", "k"], levels={"h": ["v", "u"]})
    assert [group["name"] for group in result["groups"]] == [f"{h}, {k}" for h in "vu" for k in (1, 2, 3)]
    expected = analyse("fit", data=data, formula="y ~ a", where='h == "u" & k == 2')
    assert_same(result["groups"][4]["coefficients"], expected["coefficients"])
    result = analyse("fit-groups", data=data, formula="y ~ a", by=["g"], levels={"g": ["r", "p"]}, where='g != "q"')
    assert [(group["name"], group["rows"]["total"]) for group in result["groups"]] == [("r", 20), ("p", 20)]
    result = analyse("fit-groups", data=data, formula="y ~ 1", by=["site", "a"], where="b > 0")
    passing = sorted((site, a, y) for site, a, y, b in zip(*map(data.get, ("site", *"ayb")), strict=True) if b > 0)
    assert [group["coefficients"][0]["estimate"] for group in result["groups"]] == [y for _, _, y in passing]


@pytest.mark.parametrize(
    ("value", "fields"),
    [(0, {"formula": "y ~ log(w)"}), (-1, {"weights": "w"}), (None, {"formula": "y ~ w", "missing": "error"})],
)
def test_a_bad_value_harms_only_its_group(analyse, value, fields):
    data = table()
    data["w"][17] = value
    groups = analyse("fit-groups", data=data, by=["site"], **{"formula": "y ~ a", **fields})["groups"]
    assert [group["status"] for group in groups] == ["ok"] * 3 + ["error"] + ["ok"] * 8
    assert "row 17" in groups[3]["error"]["detail"]


def test_a_group_with_no_usable_row_is_still_listed(analyse):
    data = table()
    data["a"][:5] = [None] * 5
    first = analyse("fit-groups", data=data, formula="y ~ a", by=["site"])["groups"][0]
    assert (first["error"]["code"], first["rows"]["missing_by_column"]) == ("too_few_rows", {"a": 5})


def test_refusals(error_of, client_with):
    fields = {"data": table(), "formula": "y ~ a"}
    assert error_of("fit-groups", **fields, by=["sit"])["code"] == "unknown_column"
    for by in ([], ["g", "g"], ["y"]):
        assert error_of("fit-groups", **fields, by=by)["code"] == "invalid_request"
    assert error_of("fit-groups", **fields, by=["g"], where="a > 99")["code"] == "too_few_rows"
    assert error_of("fit-groups", data=table(), formula="g ~ a", by=["site"])["code"] == "invalid_value"
    assert error_of("fit-groups", summary=summary_of(table(), "yab"), response="y", by=["b"])["code"] == "needs_rows"
    problem = client_with(max_groups=5).post("/v1/fit-groups", json={**fields, "by": ["site"]}).json()
    assert "BETAHAT_MAX_GROUPS" in problem["detail"]


def stores(n=900):
    rng = np.random.default_rng(3)
    data = pd.DataFrame({"seg": rng.choice([*"abcd"], n), "g": rng.choice([*"pqr"], n), "x": rng.normal(size=n)})
    data["firm"], data["w"] = rng.integers(0, 150, n), rng.uniform(1, 2, n)
    return data.assign(
        y=data.x * (1 + 0.2 * (data.seg == "b")) + rng.normal(size=n), shop=data.seg + data.firm.map(str)
    )


@pytest.mark.parametrize(
    ("fields", "options", "tolerance"),
    [
        ({}, lambda data: {}, 1e-9),
        ({"export": True}, lambda data: {}, 1e-9),
        ({"covariance": "HC3"}, lambda data: {"cov_type": "HC3"}, 1e-9),
        (
            {"covariance": "CR1", "cluster": "firm"},
            lambda data: {"cov_type": "cluster", "cov_kwds": {"groups": data.firm}},
            1e-9,
        ),
        # Each group has its own small-sample factor.
        (
            {"covariance": "CR1", "cluster": "shop"},
            lambda data: {"cov_type": "cluster", "cov_kwds": {"groups": data.shop.factorize()[0]}},
            0.01,
        ),
    ],
)
def test_differences_are_the_tests_of_the_interacted_model(fields, options, tolerance):
    data = stores()
    theirs = smf.wls("y ~ seg * (x + g)", data, weights=data.w).fit(use_t=True, **options(data))
    found = betahat.fit_groups(data, "y ~ x + g", by="seg", weights="w", **fields).differences
    assert [each.term for each in found] == ["(all)", "(Intercept)", "x", "g"]
    for ours, pattern in zip(found, ("^seg", "^seg[^:]*$", ":x", ":g"), strict=True):
        test = theirs.f_test(np.eye(16)[theirs.params.index.str.contains(pattern)])
        assert (ours.df, ours.df_residual) == (test.df_num, test.df_denom)
        assert ours.f == pytest.approx(test.fvalue, rel=tolerance)


@pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")
@pytest.mark.parametrize("terms", ["x + g", "scale(x)"])
def test_groups_that_code_a_term_differently_are_compared_in_one_coding(terms):
    data = stores().query("not (seg == 'c' and g == 'p')")
    theirs = smf.ols(f"y ~ seg * ({terms})", data).fit().compare_f_test(smf.ols(f"y ~ {terms}", data).fit())
    ours = betahat.fit_groups(data, f"y ~ {terms}", by="seg").differences[0]
    assert (ours.f, ours.p_value, ours.df) == pytest.approx(theirs)


def test_many_small_groups_are_tested_only_under_a_pooled_sigma():
    pooled, robust = (
        betahat.fit_groups(stores(3000), "y ~ x", by="firm", covariance=kind) for kind in ("classical", "HC1")
    )
    assert pooled.differences[0].p_value > 0.01
    assert np.isnan(robust.differences[0].p_value)
    assert "differences_undefined" in [notice.code for notice in robust.notices]


def test_a_busy_service_fails_the_request_and_not_each_group():
    def reserve(nbytes, what):
        if "adjustments" in what:
            raise Busy("No room.")

    request = FitGroupsRequest(formula="y ~ x", by=["seg"], covariance="CR2", cluster="firm")
    with within(Budget(reserve=reserve)), pytest.raises(Busy):
        fit_groups(Source(as_table(stores())), request)


def test_a_pooled_sigma_that_the_groups_do_not_share_is_pointed_out():
    data = stores()
    for stretch, expected in ((1, []), (3, ["differences_rough"])):
        result = betahat.fit_groups(data.assign(y=data.y * np.where(data.seg == "a", stretch, 1)), "y ~ x", by="seg")
        assert [notice.code for notice in result.notices] == expected
