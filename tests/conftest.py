from contextlib import ExitStack

import pytest

from tests.servers import running_service


@pytest.fixture
def client_with():
    """Makes a client of a new app with the given settings: `client_with(cache_mb=0)`."""
    # Imported late, so that the tests of the lower layers do not depend on the app.
    from starlette.testclient import TestClient

    from betahat.api.app import create_app
    from betahat.settings import Settings

    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(TestClient(create_app(Settings(**settings))))


@pytest.fixture
def client(client_with):
    return client_with(access_log=False)


def _url(path):
    return path if path.startswith("/") else f"/v1/{path}"


@pytest.fixture
def post(client):
    """`post("/v1/fit", data=..., formula=...)` or `post("fit", ...)`: the JSON of a 200."""

    def post(path, /, **body):
        response = client.post(_url(path), json=body)
        assert response.status_code == 200, response.text
        return response.json()

    return post


@pytest.fixture
def refusal(client):
    """As `post`, for a request that must be refused: the problem, with `status`, `code` and `detail`."""

    def refusal(path, /, **body):
        response = client.post(_url(path), json=body)
        assert 400 <= response.status_code < 500, response.text
        assert response.headers["content-type"] == "application/problem+json"
        assert response.json()["status"] == response.status_code
        return response.json()

    return refusal


@pytest.fixture
def serve():
    """Starts `betahat serve` on a free loopback port: `serve(workers=2, cache_mb=0).url`."""
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(running_service(**options))
