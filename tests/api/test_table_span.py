"""A large table is cut out of its request unparsed, which must never change what the request means."""

import json

import pytest

N = 30_000
COLUMNS = {"x": [n % 97 for n in range(N)], "y": [n % 97 * 2 + n % 2 for n in range(N)]}


def fit(client, body):
    return client.post("/v1/fit", content=body, headers={"Content-Type": "application/json"})


@pytest.mark.parametrize("text", ["plain", "}", '"}, "formula": "x ~ y"}', "{", "\\", "é"])
@pytest.mark.parametrize("data_first", [True, False])
def test_no_text_ends_the_table_early(client, text, data_first):
    members = [("data", COLUMNS | {text: [text] * N}), ("predictors", ["x"]), ("response", "y")]
    answer = fit(client, json.dumps(dict(members if data_first else members[::-1]), ensure_ascii=False)).json()
    assert (answer["formula"], answer["rows"]["used"]) == ("y ~ x", N)
    assert answer["coefficients"][1]["estimate"] == pytest.approx(2, abs=1e-3)


@pytest.mark.parametrize(
    ("old", "new"), [("[0, ", "[01, "), ("[0, ", "[,0, "), ("]}", "],}"), ("], ", "] "), ('"}', '"')]
)
def test_a_fault_inside_or_after_the_table_is_still_found(client, old, new):
    body = json.dumps({"data": COLUMNS, "formula": "y ~ x"}).replace(old, new, 1)
    assert fit(client, body).json()["code"] == "malformed_body"
