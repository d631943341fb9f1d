import gzip
import json

import numpy as np
import pyarrow as pa
import pytest

from betahat.analyses.examples import SAMPLE

FORMULA = "price ~ area + district"
CSV = "".join(",".join(map(str, row)) + "\n" for row in (SAMPLE, *zip(*SAMPLE.values(), strict=True))).encode()


def arrow_stream(columns):
    table, sink = pa.table(columns), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue().to_pybytes()


FILES = {"csv": CSV, "gzip": gzip.compress(CSV), "json": json.dumps(SAMPLE).encode(), "arrow": arrow_stream(SAMPLE)}


def test_upload_describe_and_delete(client, refusal):
    created = client.post("/v1/datasets", content=b"x,g\n1,a\n,b\n3,a\n")
    description = created.json()
    assert created.status_code == 201
    assert description["rows"] == {"total": 3}
    assert [(column["name"], column["missing"]) for column in description["columns"]] == [("x", 1), ("g", 0)]
    assert description["head"] == description["tail"]
    assert [list(row) for row in description["head"]] == [["x", "g"]] * 3
    url = f"/v1/datasets/{description['dataset_id']}"
    assert client.get(url).json() == description
    assert client.delete(url).status_code == 204
    assert client.get(url).json()["code"] == client.delete(url).json()["code"] == "dataset_not_cached"
    assert refusal("fit", dataset_id=description["dataset_id"], formula="x ~ g")["status"] == 404


def test_nothing_lists_the_datasets(client):
    assert client.get("/v1/datasets").status_code == 405


@pytest.mark.parametrize("name", FILES)
def test_a_file_gives_the_fit_of_its_json(client, client_with, post, name):
    expected = client_with().post("/v1/fit", json={"data": SAMPLE, "formula": FORMULA}).json()["coefficients"]
    dataset_id = client.post("/v1/datasets", content=FILES[name]).json()["dataset_id"]
    assert post("fit", dataset_id=dataset_id, formula=FORMULA)["coefficients"] == expected
    form = client_with(cache_mb=0).post("/v1/fit", files={"data": FILES[name]}, data={"formula": FORMULA})
    assert form.json()["coefficients"] == expected


def test_a_file_may_be_uploaded_as_a_form(client):
    as_form = client.post("/v1/datasets", files={"file": CSV})
    assert as_form.json() == client.post("/v1/datasets", content=CSV).json()
    assert client.post("/v1/datasets", files={"file": CSV}, data={"skip": "1"}).status_code == 422


@pytest.mark.parametrize(
    ("settings", "headers", "reason"),
    [
        ({"cache_mb": 0}, {}, "off"),
        ({"cache_mb": 0.001}, {}, "larger"),
        ({}, {"Cache-Control": "no-store"}, "no-store"),
    ],
)
def test_an_upload_that_is_not_kept_says_why(client_with, settings, headers, reason):
    response = client_with(**settings).post("/v1/datasets", content=CSV, headers=headers)
    assert (response.status_code, response.json()["dataset_id"]) == (200, None)
    assert reason in response.json()["notices"][-1]["message"]


def test_query_options_apply_to_uploads_and_forms(client):
    content, query = b"1;2,5\n2;4,5\n3;6,5\n", "?header=false&delimiter=%3B&decimal=,&skip=0"
    columns = client.post(f"/v1/datasets{query}", content=content).json()["columns"]
    assert [column["name"] for column in columns] == ["V1", "V2"]
    result = client.post(f"/v1/fit{query}", files={"data": content}, data={"formula": "V2 ~ V1"}).json()
    assert [each["estimate"] for each in result["coefficients"]] == pytest.approx([0.5, 2])


@pytest.mark.parametrize(
    ("query", "words"), [("delimeter=,", "Did you mean 'delimiter'?"), ("skip=some", "`skip` should be")]
)
def test_a_bad_option_is_named(client, query, words):
    assert words in client.post(f"/v1/datasets?{query}", content=CSV).json()["detail"]


def test_an_option_without_a_file_is_refused(refusal):
    assert "JSON request" in refusal("/v1/fit?decimal=,", data=SAMPLE, formula=FORMULA)["detail"]


def test_parts_that_are_not_text_are_json(client, post):
    fields = {"predictors": ["area"], "intercept": False, "confidence_level": 0.9}
    parts = {name: json.dumps(value) for name, value in fields.items()}
    form = client.post("/v1/fit", files={"data": CSV}, data={"response": "price", **parts})
    assert form.json()["coefficients"] == post("fit", data=SAMPLE, response="price", **fields)["coefficients"]


def test_a_text_part_that_looks_like_json_stays_text(client):
    files = {"data": b"x,2020\n1,2\n2,5\n3,6\n"}
    result = client.post("/v1/fit?header=true", files=files, data={"response": "2020"}).json()
    assert result["formula"] == "`2020` ~ x"


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        ({"predictors": "[area]"}, "`predictors` must be written as JSON"),
        ({"predictors": ["area", "age"]}, "'predictors' twice"),
        ({"formla": FORMULA}, "Did you mean 'formula'?"),
        ({"formula": b"pr\xefce ~ area"}, "not UTF-8"),
        ({f"part{number}": "" for number in range(70)}, "over 64 parts"),
    ],
)
def test_a_bad_part_is_named(client, parts, words):
    assert words in client.post("/v1/fit", files={"data": CSV}, data=parts).json()["detail"]


@pytest.mark.parametrize(
    ("content_type", "body"),
    [
        ("multipart/form-data", CSV),
        ("multipart/form-data; boundary=b", CSV),
        ("multipart/form-data; boundary=b", b'--b\r\nContent-Disposition: form-data; name="data"\r\n\r\n' + CSV),
        ("multipart/form-data; boundary=b", b"--b\r\nnot a header\r\n\r\n--b--\r\n"),
    ],
    ids=["no boundary", "no parts", "cut short", "bad header"],
)
def test_a_broken_form_is_malformed(client, content_type, body):
    response = client.post("/v1/fit", content=body, headers={"Content-Type": content_type})
    assert response.json()["code"] == "malformed_body"


def test_a_large_file_arrives_whole(client):
    x = np.random.default_rng(1).normal(size=300_000)
    content = arrow_stream({"x": x, "y": 3 + 2 * x})
    result = client.post("/v1/fit", files={"data": content}, data={"formula": "y ~ x"}).json()
    assert [each["estimate"] for each in result["coefficients"]] == pytest.approx([3, 2], rel=1e-12)
    assert client.post("/v1/datasets", content=iter([content])).json()["dataset_id"] == result["dataset_id"]
