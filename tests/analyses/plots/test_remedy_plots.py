from xml.etree import ElementTree

import numpy as np
import pytest

from tests.made_up import columns, notices, staff

TABLE = staff().rename(columns={"z": "<z> & 'z'.1"}).assign(y=lambda table: np.exp(table.y / 5))
MODEL = {"data": columns(TABLE), "response": "y", "predictors": ["x", "<z> & 'z'.1", "g"]}


def vertical_rules(spec):
    rules = (each for each in spec["layer"] if each["mark"]["type"] == "rule" and "x" in each["encoding"])
    return [each["data"]["values"][0]["at"] for each in rules]


@pytest.mark.parametrize(("kind", "path"), [("ridge-trace", "ridge"), ("lasso-path", "lasso")])
def test_the_lines_are_the_path_and_the_last_rule_its_penalty(analyse, kind, path):
    spec, fit = analyse(f"plots/{kind}", **MODEL), analyse(path, **MODEL)
    assert [(each["name"], each["penalty"], each["standardized"]) for each in spec["data"]["values"]] == [
        (name, penalty, slope)
        for name, slopes in fit["path"]["standardized"].items()
        for penalty, slope in zip(fit["path"]["penalty"], slopes, strict=True)
        if penalty > 0
    ]
    assert vertical_rules(spec)[-1] == fit["penalty"]
    assert spec["usermeta"]["conventions"] == fit["conventions"]


def test_many_coefficients_are_thinned_to_the_largest(analyse):
    fields = {"data": MODEL["data"], "formula": "y ~ C(site) + x", "penalty": 0.1}
    spec, slopes = analyse("plots/ridge-trace", **fields), analyse("ridge", **fields)["coefficients"][1:]
    largest = sorted(slopes, key=lambda each: -abs(each["standardized"]))[:10]
    assert {each["name"] for each in spec["data"]["values"]} == {each["name"] for each in largest}
    assert "thinned" in notices(spec["usermeta"])


def test_the_profile_shows_its_peak_and_interval(analyse):
    spec, result = analyse("plots/box-cox", **MODEL), analyse("box-cox", **MODEL)
    drawn = {each["power"]: each["log_likelihood"] for each in spec["data"]["values"]}
    assert [max(drawn, key=drawn.get)] == vertical_rules(spec) == [result["power"]]
    assert min(drawn) < result["ci_low"] < result["ci_high"] < max(drawn)
    assert spec["layer"][0]["data"]["values"] == [{"power": result["ci_low"], "end": result["ci_high"]}]


@pytest.mark.parametrize(
    ("kind", "fields", "text"),
    [
        ("ridge-trace", MODEL | {"penalty": 0}, "<z> & 'z'.1"),
        ("lasso-path", MODEL | {"l1_ratio": 0.5}, "Elastic net path"),
        ("box-cox", MODEL, "95% interval"),
        ("box-cox", {"data": {"x": [1, 2, 3, 4, 5], "y": [1, 4, 9, 16, 25]}, "response": "y"}, "exact at power 0.5"),
        ("box-cox", {"data": {"g": [*"aaabbb"], "y": [1, 1.2, 1.1, 9, 9, 9]}, "response": "y"}, "no maximum"),
    ],
)
def test_each_kind_renders(client, kind, fields, text):
    response = client.post(f"/v1/plots/{kind}", json=fields, headers={"Accept": "image/svg+xml"})
    assert response.status_code == 200, response.text
    assert text in "".join(ElementTree.fromstring(response.content).itertext())


def test_a_constant_response_has_no_trace(error_of):
    assert error_of("plots/ridge-trace", data=columns(TABLE.assign(y=1)), formula="y ~ x")["code"] == "not_estimable"
