import json
import shutil
import sys
from pathlib import Path

import pytest

from tests.clients.journey import assert_right_answers, run

pytestmark = pytest.mark.integration

# Sends each operation's example, and checks that parsing the request and the answer loses nothing.
EVERY_EXAMPLE = """
import importlib, json, pathlib, sys
from betahat_client import AuthenticatedClient, models

client = AuthenticatedClient(sys.argv[1], token="client-key")
for methods in json.loads(pathlib.Path("openapi.json").read_text())["paths"].values():
    operation = methods.get("post", {})
    if request := operation.get("requestBody", {}).get("content", {}).get("application/json"):
        [path] = pathlib.Path("betahat_client/api").glob(f"*/{operation['operationId']}.py")
        body = getattr(models, request["schema"]["$ref"].split("/")[-1]).from_dict(request["example"])
        assert body.to_dict() == request["example"], path
        reply = importlib.import_module(".".join(path.with_suffix("").parts)).sync_detailed(client=client, body=body)
        assert reply.status_code == 200, path
        if path.stem == "report":
            assert reply.parsed == reply.content.decode() and "<table" in reply.parsed
        else:
            assert reply.parsed.to_dict() == json.loads(reply.content), path
        print(path.stem)
"""


@pytest.fixture(scope="module")
def package(folder):
    options = ["--path", "openapi.json", "--meta", "none", "--output-path", "betahat_client", "--fail-on-warning"]
    run(folder, sys.executable, "-m", "openapi_python_client", "generate", *options)
    return folder / "betahat_client"


def test_no_operation_is_skipped(folder, package):
    paths = json.loads((folder / "openapi.json").read_text())["paths"]
    operations = {operation["operationId"] for methods in paths.values() for operation in methods.values()}
    assert {path.stem for path in package.glob("api/*/*.py")} - {"__init__"} == operations


def test_a_strictly_typed_program_gets_the_right_answers(folder, package, service):
    shutil.copy(Path(__file__).with_name("python_user.py"), folder / "user.py")
    run(folder, sys.executable, "-m", "mypy", "--strict", "--follow-imports", "silent", "user.py")
    assert_right_answers(folder, service, sys.executable, "user.py")


def test_every_example_passes_through_its_types_unchanged(folder, package, service):
    called = run(folder, sys.executable, "-c", EVERY_EXAMPLE, service.url).split()
    assert {"fit", "diagnostics", "qq_plot"} < set(called)
