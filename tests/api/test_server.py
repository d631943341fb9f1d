"""What shows only on a real socket, or with real processes."""

import gzip
import json
import signal
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from contextlib import closing, suppress
from http.client import HTTPConnection

import httpx
import psutil
import pytest

from betahat.analyses.examples import SAMPLE
from tests.servers import running_service

HOUSES = {"data": SAMPLE, "formula": "price ~ area"}
PADDED = json.dumps(HOUSES).encode().ljust(700_000)


@pytest.fixture(scope="module")
def service():
    with running_service(max_body_mb=2, max_in_flight_mb=1) as service:
        yield service


def half_sent(service):
    connection = HTTPConnection("127.0.0.1", service.port, timeout=30)
    connection.request("POST", "/v1/fit", PADDED[:1000], {"Content-Length": str(len(PADDED))})
    wait_for_metric(service, f"betahat_in_flight_bytes {len(PADDED)}.0")
    return closing(connection)


def wait_for_metric(service, line):
    deadline = time.monotonic() + 30
    while line not in (metrics := httpx.get(f"{service.url}/metrics", trust_env=False).text):
        assert time.monotonic() < deadline, metrics
        time.sleep(0.02)


def fit(service, **arguments):
    return httpx.post(f"{service.url}/v1/fit", trust_env=False, **arguments)


def test_large_bodies_take_turns_and_small_ones_pass(service):
    with half_sent(service) as first:
        refused = fit(service, content=PADDED)
        assert (refused.status_code, refused.json()["code"], refused.headers["retry-after"]) == (503, "busy", "1")
        assert fit(service, json=HOUSES).status_code == 200
        first.send(PADDED[1000:])
        assert first.getresponse().status == 200
    assert fit(service, content=PADDED * 2).json()["code"] == "malformed_body", "Alone, it is let in."


def test_a_packed_file_is_admitted_by_its_unpacked_size(service):
    form = {"files": {"data": gzip.compress(b"x,y\n" + b"1,2\n2,5\n3,4\n" * 100_000)}, "data": {"formula": "y ~ x"}}
    with half_sent(service):
        assert fit(service, **form).json()["code"] == "busy"
    wait_for_metric(service, "betahat_in_flight_bytes 0.0")
    assert fit(service, **form).status_code == 200


def test_a_client_that_leaves_frees_its_share(service):
    with half_sent(service):
        pass
    wait_for_metric(service, "betahat_in_flight_bytes 0.0")
    service.wait_for_log('"status":499')
    assert fit(service, content=PADDED).status_code == 200


def test_a_body_past_the_limit_is_refused_before_it_is_sent(service):
    with closing(HTTPConnection("127.0.0.1", service.port, timeout=30)) as connection:
        connection.request("POST", "/v1/fit", headers={"Content-Length": str(10**12), "Expect": "100-continue"})
        assert json.load(connection.getresponse())["code"] == "too_large"


def test_a_client_that_sends_it_all_first_still_reads_its_refusal(service):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with pytest.raises(urllib.error.HTTPError) as raised:
        opener.open(f"{service.url}/v1/fit", b" " * 30_000_000)
    with raised.value as response:
        assert json.load(response)["code"] == "too_large"


def test_every_log_line_is_json(service):
    with socket.create_connection(("127.0.0.1", service.port)) as connection:
        connection.sendall(b"not http\r\n\r\n")
        assert b"400" in connection.recv(100)
    assert all("time" in json.loads(line) for line in service.log().splitlines())


def test_a_stalled_upload_times_out(serve):
    service = serve(stall_seconds=0.2)
    with closing(HTTPConnection("127.0.0.1", service.port, timeout=30)) as connection:
        connection.request("POST", "/v1/fit", b"{", {"Content-Length": "100"})
        assert json.load(connection.getresponse())["code"] == "upload_stalled"


def test_sigterm_finishes_the_request_under_way(serve):
    service = serve()
    with half_sent(service) as connection:
        service.process.send_signal(signal.SIGTERM)
        service.wait_for_log("Shutting down")
        connection.send(PADDED[1000:])
        assert json.load(connection.getresponse())["fit"]["n"] == 24
    assert service.process.wait(30) in (0, -signal.SIGTERM)


def test_workers_without_redis_issue_no_ids_and_share_their_metrics(serve):
    service = serve(workers=2, api_key="misspelt")
    assert "no dataset_id is issued" in service.log()
    assert "BETAHAT_API_KEY is not a setting" in service.log()
    assert {fit(service, json=HOUSES).json()["dataset_id"] for _ in range(20)} == {None}
    for _ in range(6):
        wait_for_metric(service, 'betahat_requests_total{method="POST",route="/v1/fit",status="200"} 20.0')


def test_workers_stop_when_their_supervisor_is_killed(serve):
    service = serve(workers=2)
    children = psutil.Process(service.process.pid).children()
    service.process.kill()
    try:
        deadline = time.monotonic() + 30
        while service.log().count("Finished server process") < 2:
            assert time.monotonic() < deadline, service.log()
            time.sleep(0.05)
        with pytest.raises(httpx.ConnectError):
            fit(service, json=HOUSES)
    finally:
        for child in children:
            with suppress(psutil.NoSuchProcess):
                child.kill()


@pytest.mark.parametrize("chunked", [False, True])
def test_an_offer_to_upgrade_is_declined_and_the_request_answered(service, chunked):
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAMAAABk"}
    with closing(HTTPConnection("127.0.0.1", service.port, timeout=30)) as connection:
        for body in (json.dumps(HOUSES).encode(), PADDED):
            connection.request("POST", "/v1/fit", iter([body]) if chunked else body, offer)
            assert json.load(connection.getresponse())["fit"]["n"] == 24


def test_a_keyless_service_on_loopback_answers_only_to_local_names(service):
    def status(host):
        return fit(service, json=HOUSES, headers={"Host": host}).status_code

    assert {status(host) for host in ("localhost", "LOCALHOST:80", "[::1]:80", "[::1]", "127.0.0.1")} == {200}
    assert {status(host) for host in ("example.com", "localhost.example.com", "127.0.0.1.example.com:80")} == {403}


def test_starting_imports_nothing_slow():
    script = "import sys, betahat.api.serve; betahat.api.serve.worker_app(); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert not {"redis", "pyarrow", "pandas", "scipy.stats", "vl_convert"} & set(modules.split())
