"""Against a real redis-server, with a fresh connection for each request."""

import signal
import time

import httpx
import pyarrow as pa
import pytest
from redis import Redis

from betahat.analyses.examples import SAMPLE
from tests.servers import running_redis

pytestmark = pytest.mark.integration

FORMULA = "price ~ area + district + sold"


@pytest.fixture
def redis():
    with running_redis() as server:
        yield server


@pytest.fixture
def replica(serve, redis):
    return lambda **options: serve(redis_url=f"redis://127.0.0.1:{redis.port}", **options)


def send(service, method, path, key="one", **arguments):
    headers = {"Authorization": f"Bearer {key}"}
    return httpx.request(method, f"{service.url}/v1/{path}", headers=headers, trust_env=False, timeout=30, **arguments)


def fit(service, key="one", **source):
    return send(service, "POST", "fit", key, json={"formula": FORMULA, **source})


def test_an_id_and_its_deletion_hold_on_every_worker(replica):
    first, second = replica(workers=2), replica()
    answer = fit(first, data=SAMPLE).json()
    dataset_id = answer["dataset_id"]
    for service in [first] * 12 + [second] * 2:
        assert fit(service, dataset_id=dataset_id).json() == answer
    assert send(second, "DELETE", f"datasets/{dataset_id}").status_code == 204
    for service in [first] * 12 + [second]:
        assert fit(service, dataset_id=dataset_id).json()["code"] == "dataset_not_cached"
    assert fit(first, data=SAMPLE).json() == fit(second, dataset_id=dataset_id).json() == answer


def test_an_upload_is_described_alike_everywhere_but_only_to_its_key(replica):
    first, second = (replica(api_keys="one,two") for _ in range(2))
    description = send(first, "POST", "datasets", content=b"Title\n\nx;y\n1;2,5\n2;3,5\n").json()
    path = f"datasets/{description['dataset_id']}"
    assert send(second, "GET", path).json() == description
    assert send(second, "GET", path, "two").status_code == send(second, "DELETE", path, "two").status_code == 404


def test_tables_are_stored_as_arrow_and_expire(replica, redis):
    service = replica(cache_ttl_seconds=1.5)
    dataset_id = fit(service, data=SAMPLE).json()["dataset_id"]
    with Redis("127.0.0.1", redis.port) as store:
        (key,) = store.keys()
        first_column = pa.ipc.open_stream(store.hget(key, "table")).read_all()[0]
        assert first_column.to_pylist() == [SAMPLE["price"]]
        time.sleep(1.6)
        assert store.keys() == []
    assert fit(service, dataset_id=dataset_id).status_code == 404


def test_inline_data_is_served_while_redis_is_down(replica, redis):
    service = replica()
    answer = fit(service, data=SAMPLE).json()
    dataset_id = answer["dataset_id"]
    redis.process.terminate()
    redis.process.wait()
    assert fit(service, data=SAMPLE).json() == answer | {"dataset_id": None}
    assert send(service, "POST", "datasets", json=SAMPLE).status_code == 200
    assert fit(service, dataset_id=dataset_id).json()["code"] == "busy"
    assert send(service, "DELETE", f"datasets/{dataset_id}").json()["code"] == "busy"
    assert dataset_id not in service.log()
    with running_redis(redis.port):
        time.sleep(2.1)
        assert fit(service, data=SAMPLE).json() == answer


def test_inline_data_is_served_while_redis_hangs(replica, redis):
    service = replica()
    redis.process.send_signal(signal.SIGSTOP)
    try:
        response = fit(service, data=SAMPLE)
    finally:
        redis.process.send_signal(signal.SIGCONT)
    assert (response.status_code, response.json()["dataset_id"]) == (200, None)


def test_no_id_is_issued_when_redis_is_full(replica, redis):
    with Redis("127.0.0.1", redis.port) as store:
        store.config_set("maxmemory", 1)
    response = fit(replica(), data=SAMPLE)
    assert (response.status_code, response.json()["dataset_id"]) == (200, None)
