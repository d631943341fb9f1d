"""Against a real redis-server, with a fresh connection for each request."""

import signal
import socket
import threading
import time
from contextlib import contextmanager, suppress

import httpx
import numpy as np
import pyarrow as pa
import pytest
from redis import Redis

from betahat.analyses.examples import SAMPLE
from betahat.data.arrow import to_stream
from tests.servers import free_port, running_redis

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


def test_tables_expire(replica, redis):
    service = replica(cache_ttl_seconds=1.5)
    dataset_id = fit(service, data=SAMPLE).json()["dataset_id"]
    with Redis("127.0.0.1", redis.port) as store:
        assert len(store.keys()) == 1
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
        responses = [fit(service, data=SAMPLE)]
        for _ in range(6):
            time.sleep(0.5)
            responses.append(fit(service, data=SAMPLE))
    finally:
        redis.process.send_signal(signal.SIGCONT)
    assert {(response.status_code, response.json()["dataset_id"]) for response in responses} == {(200, None)}
    assert service.log().count("Redis failed") == 1, "Only the first request may wait for Redis."


def test_no_id_is_issued_when_redis_is_full(replica, redis):
    with Redis("127.0.0.1", redis.port) as store:
        store.config_set("maxmemory", 1)
    response = fit(replica(), data=SAMPLE)
    assert (response.status_code, response.json()["dataset_id"]) == (200, None)


def upload(service, megabytes):
    file = to_stream(pa.table({"x": np.random.default_rng(megabytes).normal(size=megabytes * 2**17)}))
    return send(service, "POST", "datasets", content=file).json()["dataset_id"]


def test_a_table_that_cannot_fit_costs_no_other_its_place(replica, redis):
    with Redis("127.0.0.1", redis.port) as store:
        store.config_set("maxmemory", "24mb", "maxmemory-policy", "volatile-lru", "proto-max-bulk-len", "1mb")
        first, second = replica(), replica()
        kept = [upload(first, 2), upload(first, 13)]
        assert [upload(first, 14), upload(first, 30)] == [None, None]
        assert [send(second, "GET", f"datasets/{each}").status_code for each in kept] == [200, 200]
        assert store.info("stats")["evicted_keys"] == 0


@contextmanager
def slow_link(port, bytes_per_second):
    def relay(source, target):
        with suppress(OSError), source:
            while chunk := source.recv(2**16):
                time.sleep(len(chunk) / bytes_per_second)
                target.sendall(chunk)

    def accept():
        with suppress(OSError):
            while True:
                ends = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=relay, args=pair, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield listener.getsockname()[1]


def test_a_long_transfer_is_no_outage(serve, redis):
    with slow_link(redis.port, 4e6) as port:
        service = serve(redis_url=f"redis://127.0.0.1:{port}")
        assert upload(service, 12)
        assert "Redis failed" not in service.log()


def test_redis_cluster_is_refused_at_start_up(serve):
    with (
        running_redis(options=["--cluster-enabled", "yes", "--cluster-port", str(free_port())]) as node,
        pytest.raises(AssertionError, match="Redis Cluster, which is not supported"),
    ):
        serve(redis_url=f"redis://127.0.0.1:{node.port}")
