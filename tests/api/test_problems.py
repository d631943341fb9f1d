import json
import re
from pathlib import Path

import pytest

from betahat.analyses.examples import SAMPLE
from betahat.api.problems import STATUS_OF
from betahat.errors import BetahatError

HOUSES = {"data": SAMPLE, "formula": "price ~ area"}
SUMMARY = {"n": 9, "columns": ["x", "y"], "means": [0, 0], "covariance": [[1, 0.5], [0.5, 1]]}


def test_every_code_has_a_status_and_is_in_the_manual():
    manual = (Path(__file__).parents[2] / "docs/errors.md").read_text()
    assert {error.code for error in BetahatError.__subclasses__()} == set(STATUS_OF)
    documented = {code: int(status) for status, code in re.findall(r"^\| (\d+) \| `(\w+)`", manual, re.M)}
    assert documented == STATUS_OF


@pytest.mark.parametrize(
    ("body", "code"),
    [
        (b"", "malformed_body"),
        (b'{"formula": "y ~ x"', "malformed_body"),
        (b'{"formula": "y ~ x"} x', "malformed_body"),
        (b"x,y\n1,2\n", "malformed_body"),
        (b'{"data": {"x": [NaN]}}', "malformed_body"),
        (b'{"formula": "\xff"}', "malformed_body"),
        (b'{"\xff": 1}', "malformed_body"),
        (b'{"formula": "\\ud800"}', "malformed_body"),
        ('{"formula": "y ~ x"}'.encode("utf-16"), "malformed_body"),
        (b"[]", "invalid_request"),
        (b"null", "invalid_request"),
        (b'{"data": 3, "formula": "y ~ x"}', "invalid_request"),
        (b'{"confidence_level": 1e999}', "invalid_request"),
        (b'{"levels": ' + b"[" * 40 + b"]" * 40 + b"}", "too_large"),
        (b'{"data": ' + b"[" * 100_000 + b"]" * 100_000 + b"}", "too_large"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_body_is_a_problem(client, body, code):
    response = client.post("/v1/fit", content=body)
    problem = response.json()
    assert response.headers["content-type"] == "application/problem+json"
    assert (problem["code"], problem["status"]) == (code, response.status_code)
    assert problem["request_id"] == response.headers["x-request-id"]


def test_brackets_in_text_are_not_depth(post):
    name = '\\"' + "[" * 50
    result = post("fit", data={"y": [1, 3, 2], name: [1, 2, 3]}, response="y", predictors=[name])
    assert result["fit"]["rank"] == 2


@pytest.mark.parametrize("content_type", ["application/x-www-form-urlencoded", "text/plain", "application/json"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_json_is_read_whatever_it_is_called(client, post, content_type, encoding):
    body = json.dumps(HOUSES).encode(encoding)
    response = client.post("/v1/fit", content=body, headers={"Content-Type": content_type})
    assert response.json() == post("fit", **HOUSES)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"formla": "y ~ x"}, "no field 'formla'. Did you mean 'formula'?"),
        ({"confidence_level": 95}, "`confidence_level` should be less than 1."),
        ({"confidence_level": "0.9"}, "`confidence_level` should be a valid number."),
        ({"confidence_level": True}, "`confidence_level` should be a valid number."),
        ({"covariance": "hc3"}, "`covariance` should be 'classical', 'HC0'"),
        ({"predictors": ["a", 2]}, "`predictors[1]` should be a valid string."),
        ({"levels": {"district": [[]]}}, "`levels.district[0]` should be a valid string, or a valid boolean"),
        ({"summary": {**SUMMARY, "n": "many"}}, "`summary.n` should be a valid"),
        ({"summary": [SUMMARY, {**SUMMARY, "mean": []}]}, "`summary[1].mean` is not a field. Did you mean 'means'?"),
        ({"summary": SUMMARY}, "not `data` with `summary`"),
        ({"dataset_id": "0" * 64}, "not `data` with `dataset_id`"),
        ({"data": None}, "Send `data`"),
    ],
)
def test_a_bad_field_is_named(refusal, fields, words):
    problem = refusal("fit", **HOUSES | fields)
    assert problem["code"] == "invalid_request"
    assert words in problem["detail"]


@pytest.mark.parametrize("count", [50, 50_000])
def test_a_problem_is_short_and_repeats_no_values(refusal, count):
    detail = refusal("fit", data=SAMPLE, response="price", predictors=[987654] * count)["detail"]
    assert "987654" not in detail
    assert len(detail) < 300


def test_a_long_list_stops_at_its_first_fault_even_in_a_nested_object(refusal):
    detail = refusal("fit", summary=SUMMARY | {"means": ["a"] * 50_000}, formula="y ~ x")["detail"]
    assert detail == "`summary.means[0]` should be a valid number."


def test_an_unknown_field_lists_those_of_the_route_first(refusal):
    assert re.search(r"It has ('\w+', )?'test'", refusal("extra-ss", **HOUSES, remove="area")["detail"])


def test_an_unknown_path_suggests_the_nearest(refusal):
    problem = refusal("/v1/fits", **HOUSES)
    assert (problem["status"], problem["code"]) == (404, "not_found")
    assert "'/v1/fit'" in problem["detail"]


@pytest.mark.parametrize(
    ("path", "allowed"), [("/v1/fit", "POST"), ("/v1/datasets/0", "DELETE, GET, HEAD"), ("/healthz", "GET")]
)
def test_a_wrong_method_lists_the_right_ones(client, path, allowed):
    response = client.put(path)
    assert (response.status_code, response.json()["code"]) == (405, "method_not_allowed")
    assert response.headers["allow"].startswith(allowed)


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("max_body_mb", 0.0001),
        ("max_field_values", 2),
        ("max_json_depth", 1),
        ("max_table_columns", 3),
        ("max_table_cells", 100),
        ("max_design_columns", 2),
        ("max_design_cells", 20),
        ("max_formula_length", 5),
    ],
)
def test_a_limit_names_its_setting(client_with, setting, value):
    body = {"data": SAMPLE, "formula": "price ~ area + district", "levels": {"rooms": list(range(9))}}
    response = client_with(**{setting: value}).post("/v1/fit", json=body)
    assert (response.status_code, response.json()["code"]) == (413, "too_large")
    assert f"BETAHAT_{setting.upper()}" in response.json()["detail"]


def test_a_body_of_undeclared_length_is_held_to_the_limit(client_with):
    response = client_with(max_body_mb=0.001).post("/v1/fit", content=iter([b" " * 2000]))
    assert response.status_code == 413


def test_work_past_its_time_is_refused(client_with):
    problem = client_with(max_compute_seconds=1e-9).post("/v1/fit", json=HOUSES).json()
    assert problem["code"] == "too_slow"
