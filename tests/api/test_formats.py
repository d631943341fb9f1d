"""Which format an answer takes, and that a long answer is the same in pieces as whole."""

import json

import pyarrow as pa
import pytest

import betahat
from betahat.analyses.examples import SAMPLE
from betahat.api.negotiation import choose_format, formats_of

HOUSES = {"data": SAMPLE, "formula": "price ~ area + district"}
ARROW = "application/vnd.apache.arrow.stream"


class Page:
    formats = ("html", "markdown", "json")


@pytest.mark.parametrize(
    ("accept", "for_a_fit", "for_rows", "for_a_page"),
    [
        ("", "json", "json", "html"),
        ("*/*", "json", "json", "html"),
        ("text/html, image/gif, *; q=.2, */*; q=.2", "json", "json", "html"),
        ("text/html", "html", "html", "html"),
        ("text/markdown, text/html;q=0", "markdown", "markdown", "markdown"),
        ("text/*", "text", "csv", "html"),
        ("*/*, TEXT/CSV; charset=utf-8", "json", "csv", "html"),
        ("application/json;q=0.5, text/csv;q=0.9", "json", "csv", "json"),
        ("application/json;q=0, */*", "text", "csv", "html"),
        ("text/csv;q=high", "json", "json", "html"),
    ],
)
def test_accept_chooses(accept, for_a_fit, for_rows, for_a_page):
    kinds = betahat.fit.result_type, betahat.predict.result_type, Page
    chosen = [choose_format(None, accept.encode(), formats_of(kind)) for kind in kinds]
    assert chosen == [for_a_fit, for_rows, for_a_page]


@pytest.mark.parametrize(
    ("query", "media_type"),
    [
        ({"format": "text"}, "text/plain; charset=utf-8"),
        ({"format": "markdown", "table": "fit"}, "text/markdown; charset=utf-8"),
        ({"format": "html"}, "text/html; charset=utf-8"),
        ({"format": "latex"}, "application/x-latex"),
        ({"format": "csv"}, "text/csv; charset=utf-8"),
        ({"format": "csv", "table": "fit"}, "text/csv; charset=utf-8"),
    ],
)
def test_the_query_overrides_accept_and_gives_what_the_library_writes(client, query, media_type):
    response = client.post("/v1/fit", params=query, json=HOUSES, headers={"Accept": "application/json"})
    assert response.headers["content-type"] == media_type
    assert response.text == betahat.fit(**HOUSES).render(**query)
    assert ("default-src 'none'" in response.headers.get("content-security-policy", "")) == ("html" in media_type)


@pytest.mark.parametrize(
    ("path", "accept", "status", "words"),
    [
        ("fit", "image/png", 406, "application/json, text/plain"),
        ("plots/qq", "text/html", 406, "image/svg+xml"),
        ("fit?format=pdf", "", 422, "'markdown'"),
        ("plots/qq?format=text", "", 422, "'svg'"),
        ("fit?table=fit", "", 422, "`table`"),
        ("fit?format=csv&table=nothing", "", 422, "'coefficients'"),
        ("fit?fromat=csv", "", 422, "Did you mean 'format'?"),
    ],
)
def test_what_is_not_on_offer_is_refused_with_what_is(client, path, accept, status, words):
    response = client.post(f"/v1/{path}", json=HOUSES, headers={"Accept": accept})
    assert (response.status_code, words in response.json()["detail"]) == (status, True)


def test_rows_come_as_arrow_with_the_id_and_notices_in_headers(client):
    body = HOUSES | {"new_data": {"area": [90, None], "district": ["Hills", "Hills"]}}
    as_json, response = (client.post("/v1/predict", json=body, headers={"Accept": each}) for each in ("*/*", ARROW))
    assert pa.ipc.open_stream(response.content).read_all().to_pydict() == as_json.json()["predictions"]
    assert response.headers["betahat-dataset-id"] == as_json.json()["dataset_id"]
    assert response.headers["betahat-notices"] == as_json.json()["notices"][0]["code"]


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        ("predict", {"new_data": SAMPLE}),
        ("predict?format=csv", {"new_data": SAMPLE}),
        ("diagnostics", {"observations": "all"}),
        ("diagnostics?format=csv", {"observations": "all"}),
        ("fit", {"export": True, "vcov": True}),
        ("fit-groups", {"formula": "price ~ area", "by": "district"}),
        ("plots/qq", {}),
    ],
)
def test_an_answer_in_pieces_equals_the_whole(client, monkeypatch, path, fields):
    body = json_of(HOUSES | fields)
    whole = client.post(f"/v1/{path}", content=body)
    monkeypatch.setattr("betahat.api.responses._PIECE_BYTES", 150)
    pieces = client.post(f"/v1/{path}", content=body)
    assert (whole.status_code, "content-length" in pieces.headers) == (200, False)
    assert pieces.content == whole.content


def json_of(fields):
    # Padded, since the answer to a tiny request is never measured.
    return json.dumps(fields).ljust(20_000)
