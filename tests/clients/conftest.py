import json

import httpx
import pytest

from tests.servers import running_service


@pytest.fixture(scope="module")
def service():
    with running_service(api_keys="client-key") as service:
        yield service


@pytest.fixture(scope="module")
def folder(service, tmp_path_factory):
    """An empty project that holds the running service's `openapi.json`."""
    folder = tmp_path_factory.mktemp("client")
    document = httpx.get(f"{service.url}/openapi.json", trust_env=False).json()
    (folder / "openapi.json").write_text(json.dumps(document))
    return folder
