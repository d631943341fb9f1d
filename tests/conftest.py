from contextlib import ExitStack

import pytest

from betahat.errors import BetahatError
from tests.servers import running_service


@pytest.fixture(scope="session")
def analyse():
    """`analyse("extra-ss", data=..., formula=...)`: the library's result, as plain dicts and lists."""
    from betahat.analyses.registry import ANALYSES

    # A finding's remedy names its analysis by path.
    return lambda name, /, **fields: ANALYSES[name.removeprefix("/v1/")](**fields).to_dict()


@pytest.fixture(scope="session")
def error_of(analyse):
    """As `analyse`, for a call that the library must refuse: the error's `code` and `detail`."""

    def error_of(name, /, **fields):
        with pytest.raises(BetahatError) as raised:
            analyse(name, **fields)
        return {"code": raised.value.code, "detail": str(raised.value)}

    return error_of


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
    """`post("/v1/fit", data=..., formula=...)` or `post("fit", ...)`: the JSON of a 200 over HTTP."""

    def post(path, /, **body):
        response = client.post(_url(path), json=body)
        assert response.status_code == 200, response.text
        return response.json()

    return post


@pytest.fixture
def refusal(client):
    """As `post`, for a request that the service must refuse: the problem, with `status`, `code` and `detail`."""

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
