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
    reply = operation["responses"][str(response.status_code)]["content"]["application/json"]
    for schema, value in ((request["schema"], example), (reply["schema"], response.json())):
        jsonschema_rs.validate(schema | {"components": DOCUMENT["components"]}, value)


def test_the_docs_page_needs_no_other_host(client):
    links = re.findall(r'(?:src|href)="([^"]+)"', client.get("/docs").text)
    assert len(links) >= 2
    for link in links:
        assert link.startswith("/")
        assert client.get(link).status_code == 200
