from itertools import product

import pytest
from fastapi import Depends, Request
from starlette.testclient import TestClient

from betahat.analyses.examples import SAMPLE
from betahat.api.app import create_app
from betahat.errors import Unauthorized
from betahat.settings import Settings

HOUSES = {"data": SAMPLE, "formula": "price ~ area"}
ALICE, BOB = {"Authorization": "Bearer alice-key"}, {"Authorization": "bearer bob-key"}
ORIGIN = "https://app.example.com"


@pytest.fixture
def locked(client_with):
    return client_with(api_keys="alice-key, bob-key", cors_origins=ORIGIN)


def test_every_operation_needs_a_key(locked):
    paths = locked.get("/openapi.json").json()["paths"]
    operations = [(path, method) for path in paths if path.startswith("/v1") for method in paths[path]]
    assert operations
    wrong = ["", "Bearer", "Bearer ", "Bearer alice", "Basic alice-key", "alice-key"]
    for (path, method), authorization in product(operations, wrong):
        response = locked.request(method, path, headers={"Authorization": authorization})
        assert (response.status_code, response.json()["code"]) == (401, "unauthorized"), (path, authorization)
        assert response.headers["www-authenticate"] == "Bearer"


@pytest.mark.parametrize("path", ["/healthz", "/metrics", "/docs", "/openapi.json"])
def test_what_holds_no_data_is_open(locked, path):
    assert locked.get(path).status_code == 200


def test_one_key_cannot_reach_the_table_of_another(locked):
    dataset_id = locked.post("/v1/fit", json=HOUSES, headers=ALICE).json()["dataset_id"]
    by_id, url = {"dataset_id": dataset_id, "formula": "price ~ area"}, f"/v1/datasets/{dataset_id}"
    assert locked.post("/v1/fit", json=by_id, headers=BOB).status_code == 404
    assert locked.get(url, headers=BOB).status_code == 404
    assert locked.delete(url, headers=BOB).status_code == 404
    assert locked.post("/v1/fit", json=by_id, headers=ALICE).status_code == 200


def test_only_named_origins_are_allowed(locked, client):
    def allowed(app, origin):
        asking = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
        return app.options("/v1/fit", headers={"Origin": origin, **asking}).headers.get("access-control-allow-origin")

    assert allowed(locked, ORIGIN) == ORIGIN
    assert allowed(locked, "https://other.example.com") is None
    assert allowed(client, ORIGIN) is None


def test_a_named_origin_can_read_a_problem(locked):
    response = locked.post("/v1/fit", json=HOUSES, headers={"Origin": ORIGIN})
    assert (response.status_code, response.headers["access-control-allow-origin"]) == (401, ORIGIN)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "https://other.example.com"}, 403),
        ({"Origin": "http://testserver:81", "Sec-Fetch-Site": "same-site"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://testserver"}, 200),
        ({"Origin": "https://proxy.example.com", "Sec-Fetch-Site": "same-origin"}, 200),
        ({"Origin": ORIGIN, "Sec-Fetch-Site": "cross-site"}, 200),
    ],
)
def test_a_page_of_another_origin_can_run_nothing(client_with, headers, status):
    client = client_with(cors_origins=ORIGIN)
    assert client.post("/v1/fit", json=HOUSES, headers=headers).status_code == status
    assert ("betahat_cache_bytes 0.0" in client.get("/metrics").text) == (status == 403)


def test_a_listed_host_is_let_in(client_with):
    client = client_with(allowed_hosts="Stats.example.com")
    assert client.get("/healthz", headers={"Host": "stats.example.com:443"}).status_code == 200
    assert "BETAHAT_ALLOWED_HOSTS" in client.get("/healthz", headers={"Host": "example.com"}).json()["detail"]


def test_a_router_dependency_runs_for_an_analysis_and_can_refuse_it():
    seen = []

    def tenant(request: Request):
        seen.append(request.url.path)
        if "x-tenant" not in request.headers:
            raise Unauthorized("Name the tenant.")

    with TestClient(create_app(Settings(), dependencies=[Depends(tenant)])) as client:
        assert client.post("/v1/fit", json=HOUSES, headers={"X-Tenant": "a"}).json()["fit"]["n"] == 24
        assert client.post("/v1/fit", json=HOUSES).status_code == 401
        assert client.get("/healthz").status_code == 200
    assert seen == ["/v1/fit"] * 2
