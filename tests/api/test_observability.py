import json
import logging

import pytest
from prometheus_client.parser import text_string_to_metric_families

from betahat.analyses.examples import SAMPLE
from betahat.api.ops.logs import JsonFormatter

HOUSES = {"data": SAMPLE, "formula": "price ~ area"}


def test_logs_and_metrics_hold_templates_and_no_ids_or_data(client_with, capsys):
    client = client_with(api_keys="hushhush")
    client.headers["Authorization"] = "Bearer hushhush"
    dataset_id = client.post("/v1/fit", json=HOUSES).json()["dataset_id"]
    client.get(f"/v1/datasets/{dataset_id}")
    client.get(f"/v1/dataset/{dataset_id}?price")
    refused = client.post("/v1/fit", json=HOUSES | {"formula": "price ~ Harbour"})
    log = capsys.readouterr().err
    lines = [json.loads(line) for line in log.splitlines()]
    assert [(line["route"], line["status"], line["code"]) for line in lines] == [
        ("/v1/fit", 200, None),
        ("/v1/datasets/{dataset_id}", 200, None),
        ("other", 404, "not_found"),
        ("/v1/fit", 422, "unknown_column"),
    ]
    assert lines[-1]["request_id"] == refused.headers["x-request-id"]
    for secret in (dataset_id, "price", "Harbour", "hushhush"):
        assert secret not in log + client.get("/metrics").text


@pytest.mark.parametrize(("offered", "kept"), [("job-7.a_b", True), ('a" b', False), ("a" * 65, False)])
def test_only_a_plain_request_id_is_taken_from_the_client(client, offered, kept):
    given = client.get("/healthz", headers={"X-Request-ID": offered}).headers["x-request-id"]
    assert (given == offered) is kept


def test_an_exception_is_logged_without_its_message():
    salary = "98765"
    with pytest.raises(KeyError) as raised:
        {}[salary]
    record = logging.makeLogRecord({"levelname": "ERROR", "exc_info": (raised.type, raised.value, raised.tb)})
    line = json.loads(JsonFormatter().format(record))
    assert line["exception"] == "KeyError"
    assert "test_observability.py" in line["stack"][0]
    assert salary not in str(line["stack"]) + line["message"]


def test_metrics_count_requests_refusals_and_the_cache(client, post, refusal):
    post("fit", dataset_id=post("fit", **HOUSES)["dataset_id"], formula=HOUSES["formula"])
    refusal("fit", dataset_id="gone", formula="y ~ x")
    values = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(client.get("/metrics").text)
        for sample in family.samples
    }
    assert values["betahat_requests_total", "POST", "/v1/fit", "200"] == 2
    assert values["betahat_request_duration_seconds_count", "/v1/fit"] == 3
    assert values["betahat_refusals_total", "dataset_not_cached"] == 1
    for kind in ("table", "model"):
        assert values["betahat_cache_hits_total", kind] == values["betahat_cache_misses_total", kind] == 1
    assert values["betahat_cache_bytes",] > 0


def test_large_responses_are_gzipped_when_asked(client):
    def encoding(path, accepted):
        return client.get(path, headers={"Accept-Encoding": accepted}).headers.get("content-encoding")

    assert encoding("/openapi.json", "gzip") == "gzip"
    assert encoding("/openapi.json", "identity") is None
    assert encoding("/openapi.json", "gzip;q=0, identity") is None
    assert encoding("/healthz", "gzip") is None
