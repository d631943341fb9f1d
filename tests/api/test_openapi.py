import json
import re
from pathlib import Path

import jsonschema_rs
import pytest

from betahat.api.app import create_app
from betahat.settings import Settings

DOCUMENT = create_app(Settings()).openapi()
OPERATIONS = {
    operation["operationId"]: (path, operation)
    for path, methods in DOCUMENT["paths"].items()
    for operation in methods.values()
}


def test_the_committed_document_is_current():
    committed = json.loads((Path(__file__).parents[2] / "openapi/openapi.json").read_text())
    is_current = committed == json.loads(json.dumps(DOCUMENT))
    assert is_current, "Run `make openapi`."


def test_operations_and_schemas_have_plain_distinct_names():
    assert len(OPERATIONS) == sum(map(len, DOCUMENT["paths"].values()))
    assert [name for name in DOCUMENT["components"]["schemas"] if "__" in name] == []


@pytest.mark.parametrize("name", [name for name in OPERATIONS if "requestBody" in OPERATIONS[name][1]])
def test_the_example_runs_and_both_ends_follow_their_schemas(client, name):
    path, operation = OPERATIONS[name]
    for parameter in operation["parameters"]:
        if parameter.get("in") == "path":
            path = path.replace(f"{{{parameter['name']}}}", parameter["example"])
    request = next(iter(operation["requestBody"]["content"].values()))
    example = request["example"]
    response = client.post(path, content=example if isinstance(example, str) else json.dumps(example))
    assert response.is_success, response.text
    media_type = response.headers["content-type"].partition(";")[0]
    reply = operation["responses"][str(response.status_code)]["content"][media_type]
    answer = response.json() if media_type == "application/json" else response.text
    for schema, value in ((request["schema"], example), (reply["schema"], answer)):
        jsonschema_rs.validate(schema | {"components": DOCUMENT["components"]}, value)


def test_the_docs_page_needs_no_other_host_and_works_behind_a_prefix(client):
    links = re.findall(r'(?:src|href)="([^"]+)"', client.get("/docs").text)
    assert len(links) >= 2
    for link in links:
        assert not re.match(r"/|\w+:", link)
        assert client.get(f"/{link}").status_code == 200
    assert DOCUMENT["servers"] == [{"url": "."}]


def test_a_schema_offers_a_summary_only_where_one_can_serve():
    schemas = DOCUMENT["components"]["schemas"]
    assert "summary" in schemas["FitRequest"]["properties"]
    assert "summary" not in schemas["DiagnosticsRequest"]["properties"]
    assert {"new_data", "new_dataset_id"} <= set(schemas["PredictRequest"]["properties"])
