import numpy as np
import orjson
import pytest
from scipy.signal import lfilter

from betahat.analyses.diagnostics.diagnose import diagnose
from betahat.data.readers.json_table import table_from_json
from betahat.errors import BetahatError
from betahat.model.fitting import fit_model
from betahat.model.spec import ModelSpec
from tests.made_up import columns

FORMULA = "y ~ a + b + g"


def sample(seed, n, response=lambda a, b, e, rng: 20 + a + b + e):
    rng = np.random.default_rng(seed)
    a, b, e = rng.normal(size=(3, n))
    extras = {"g": np.arange(n) % 3 == 0, "t": np.arange(n), "site": np.arange(n) // 10, "w": np.ones(n)}
    return {"a": a, "b": b, "y": response(a, b, e, rng), **extras}


def findings(table, formula=FORMULA, **fields):
    data = table_from_json(memoryview(orjson.dumps(table, option=orjson.OPT_SERIALIZE_NUMPY)), "data")
    with np.errstate(all="ignore"):
        found = diagnose(fit_model(data, ModelSpec(formula=formula, **fields)), "none", 0.95).findings
    return {finding.assumption: finding for finding in found}


FAULTS = {
    "square": ("linearity", "/v1/fit", lambda a, b, e, rng: a + b**2 + e),
    "cube": ("linearity", "/v1/fit", lambda a, b, e, rng: a**3 + e),
    "product": ("linearity", "/v1/fit", lambda a, b, e, rng: a + a * b + e),
    "growth": ("linearity", "/v1/box-cox", lambda a, b, e, rng: np.exp((a + b + e / 2) / 2)),
    "fan": ("constant_variance", "/v1/fit", lambda a, b, e, rng: a + e * np.exp(b / 2)),
    "drift": ("independence", "/v1/fit", lambda a, b, e, rng: a + lfilter([1], [1, -0.6], e)),
    "skew": ("normality", "/v1/box-cox", lambda a, b, e, rng: 20 + a + rng.exponential(size=len(a))),
    "tails": ("normality", "/v1/robust-fit", lambda a, b, e, rng: a + e * np.where(rng.random(len(a)) < 0.15, 4, 1)),
    "typo": ("outliers", "/v1/robust-fit", lambda a, b, e, rng: a + e + 12 * (np.arange(len(a)) == 17)),
}


@pytest.mark.parametrize(("n", "runs"), [(8, 100), (30, 150), (200, 100), (6000, 20)])
def test_sound_models_seldom_have_a_finding(n, runs):
    assert sum(bool(findings(sample(seed, n))) for seed in range(runs)) <= runs / 10


def test_a_trivial_departure_at_huge_n_is_significant_but_no_finding(analyse):
    def response(a, b, e, rng):
        errors = lfilter([1], [1, -0.04], e + 0.03 * e**2)
        return a + 0.03 * a**2 + errors * (1 + 0.03 * a)

    table = sample(0, 60_000, response)
    result = analyse("diagnostics", data=columns({name: table[name] for name in "aby"}), formula="y ~ a + b")
    significant = {test["assumption"] for test in result["tests"] if (test["p_value"] or 1) < 0.001}
    assert significant >= {"linearity", "constant_variance", "independence", "normality"}
    assert result["findings"] == []


@pytest.mark.parametrize("fault", FAULTS)
def test_a_real_fault_is_found(fault):
    assumption, _, response = FAULTS[fault]
    assert sum(assumption in findings(sample(seed, 200, response)) for seed in range(10)) >= 9


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize(
    "fields",
    [
        {"formula": FORMULA},
        {"response": "y", "predictors": ["a", "b", "g"], "time": "t", "weights": "w", "where": "t > 2"},
        {"formula": "y ~ . - t - w", "covariance": "CR2", "cluster": "site", "levels": {"g": [True, False]}},
        {"formula": FORMULA, "weights": "w", "weight_kind": "frequency"},
        {"formula": FORMULA, "errors": "ar1", "covariance": "HAC", "lags": 2},
    ],
    ids=["plain", "named", "clustered", "counted", "ar1"],
)
def test_every_remedy_runs_as_it_stands(analyse, fault, fields):
    assumption, path, response = FAULTS[fault]
    data = columns(sample(1, 300, response))
    result = analyse("diagnostics", data=data, **fields)
    for finding in result["findings"]:
        answer = analyse(finding["remedy"]["path"], data=data, **finding["remedy"]["fields"])
        assert answer.get("usermeta", answer)["rows"] == result["rows"]
    if len(fields) == 1:
        assert (assumption, path) in [(each["assumption"], each["remedy"]["path"]) for each in result["findings"]]


@pytest.mark.parametrize("fault", ["square", "cube", "product", "fan", "drift"])
def test_a_remedied_fault_is_not_reported_again(fault):
    assumption, _, response = FAULTS[fault]
    table = sample(2, 300, response)
    assert assumption not in findings(table, **findings(table)[assumption].remedy.fields)


def test_the_right_weights_or_a_sandwich_answer_for_their_fault():
    fan, drift = sample(0, 300, FAULTS["fan"][2]), sample(0, 300, FAULTS["drift"][2])
    assert "constant_variance" not in findings(fan | {"w": np.exp(-fan["b"])}, weights="w")
    assert "independence" not in findings(drift, covariance="HAC")
    assert "independence" not in findings(drift, covariance="CR2", cluster="site")
    assert "independence" in findings(drift, covariance="HC3")


def test_unequal_variance_seldom_passes_for_another_fault():
    found = [findings(sample(seed, 400, FAULTS["fan"][2])) for seed in range(40)]
    assert sum(each.keys() != {"constant_variance"} for each in found) <= 8


def test_messages_name_the_cause():
    assert "I(b^2)" in findings(sample(0, 200, FAULTS["square"][2]))["linearity"].message
    assert "'b'" in findings(sample(0, 200, FAULTS["fan"][2]))["constant_variance"].message
    typo = findings(sample(0, 200, FAULTS["typo"][2]), where="t > 4")
    assert list(typo) == ["outliers"]
    assert typo["outliers"].message.startswith("Row 17 lies")


@pytest.mark.parametrize(("unit", "origin"), [(1e160, 0), (1, 1.7e12)])
@pytest.mark.parametrize("term", ["`b 1`", "poly(`b 1` + 0, 1)"])
def test_an_added_power_survives_any_units(unit, origin, term):
    table = sample(0, 200, FAULTS["square"][2])
    table["b 1"] = table["b"] * unit + origin
    remedy = findings(table, f"y ~ a + {term}")["linearity"].remedy
    assert "linearity" not in findings(table, **remedy.fields)


def test_a_shape_that_no_power_fits_points_to_the_residual_plot(analyse):
    x = np.arange(60) % 12
    table = {"x": x, "y": x + 2 * (-1) ** x + np.random.default_rng(0).normal(size=60) - 5}
    remedy = findings(table, "y ~ x")["linearity"].remedy
    assert analyse(remedy.path, data=columns(table), **remedy.fields)["title"]["text"].startswith("Residuals")


def test_errors_that_ar1_cannot_fit_get_hac(analyse, error_of):
    data = {"y": (1.2 ** np.arange(40)).tolist()}
    assert error_of("fit", data=data, formula="y ~ 1", errors="ar1")["code"] == "not_converged"
    found = {each["assumption"]: each for each in analyse("diagnostics", data=data, formula="y ~ 1")["findings"]}
    assert analyse("fit", data=data, **found["independence"]["remedy"]["fields"])["conventions"]["covariance"] == "HAC"


def test_collinearity_points_to_ridge_unless_it_is_by_construction(analyse):
    table = sample(0, 100)
    table["c"] = table["a"] + np.random.default_rng(1).normal(0, 0.05, 100)
    finding = findings(table, "y ~ a + b + c", covariance="HC3")["collinearity"]
    assert "'a', 'c'" in finding.message
    assert analyse(finding.remedy.path, data=columns(table), **finding.remedy.fields)["penalty"] >= 0
    assert "collinearity" not in findings(table | {"a": table["a"] + 50}, "y ~ a * b + I(a^2)")


def test_odd_small_tables_get_an_answer_and_remedies_that_run(analyse, error_of):
    rng = np.random.default_rng(0)
    formulas = ["y ~ a", "y ~ 0 + a", "y ~ a * b", "y ~ C(a)", "y ~ 1", "y ~ 0 + I(0 * a)", "y ~ a + offset(b)"]
    options = [{}, {"weights": "w"}, {"weights": "w", "weight_kind": "frequency"}, {"errors": "ar1"}]
    options += [{"covariance": "HC3"}, {"covariance": "HAC"}, {"covariance": "CR2", "cluster": "b"}]
    answered = 0
    for _ in range(150):
        n = int(rng.choice([1, 2, 3, 4, 5, 6, 8, 15, 40]))
        data = columns({name: rng.integers(1, rng.choice([2, 3, 4, 30]), n) ** rng.choice([1, 4]) for name in "abwy"})
        fields = {"formula": str(rng.choice(formulas)), **options[rng.integers(len(options))]}
        try:
            analyse("fit", data=data, **fields)
        except BetahatError as error:
            assert error_of("diagnostics", data=data, **fields)["code"] == error.code, (data, fields)  # noqa: PT017
            continue
        result, answered = analyse("diagnostics", data=data, **fields), answered + 1
        for test in result["tests"]:
            assert test["reason"] or (test["statistic"] is not None and 0 <= test["p_value"] <= 1), (data, fields)
        for remedy in (finding["remedy"] for finding in result["findings"]):
            assert analyse(remedy["path"], data=data, **remedy["fields"]), (data, remedy)
    assert answered > 100


def test_the_wide_end_of_a_small_fan_is_put_down_to_the_fan_and_a_typo_is_not():
    x = np.repeat([1.0, 2, 5, 10, 20, 50, 100], 3)
    fans, typos = [], []
    for seed in range(60):
        errors = np.random.default_rng(seed).normal(size=len(x))
        fans.append(list(findings({"x": x, "y": 50 * x + x * errors}, "y ~ x")))
        typos.append(list(findings({"x": x, "y": 50 * x + errors + 30 * (np.arange(len(x)) == 19)}, "y ~ x")))
    both = [found for found in fans if {"outliers", "constant_variance"} <= set(found)]
    assert len(both) > 20
    assert sum(found.index("outliers") < found.index("constant_variance") for found in both) <= len(both) / 10
    assert sum(found[0] != "outliers" for found in typos) <= len(typos) / 10
