import pytest

from betahat.analyses.examples import SAMPLE

HOUSES = {"data": SAMPLE, "formula": "price ~ area"}
ALICE, BOB = {"Authorization": "Bearer alice-key"}, {"Authorization": "bearer bob-key"}
ORIGIN = "https://app.example.com"


@pytest.fixture
def locked(client_with):
    return client_with(api_keys="alice-key, bob-key", cors_origins=ORIGIN)


@pytest.mark.parametrize("authorization", ["", "Bearer", "Bearer ", "Bearer alice", "Basic alice-key", "alice-key"])
def test_every_operation_needs_a_key(locked, authorization):
    paths = locked.get("/openapi.json").json()["paths"]
    operations = [(path, method) for path in paths if path.startswith("/v1") for method in paths[path]]
    assert operations
    for path, method in operations:
        response = locked.request(method, path, headers={"Authorization": authorization})
        assert (response.status_code, response.json()["code"]) == (401, "unauthorized")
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
