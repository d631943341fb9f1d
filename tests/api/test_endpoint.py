"""What the service gives to any analysis of the registry."""

import gzip
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pytest
from threadpoolctl import threadpool_info

from betahat.analyses.analysis import Analysis
from betahat.analyses.examples import SAMPLE
from betahat.analyses.registry import ANALYSES
from betahat.analyses.request import ModelRequest
from betahat.analyses.result import Result
from betahat.model.report import FigureMatrix, Figures
from betahat.model.source import Source

HOUSES = {"data": SAMPLE, "formula": "price ~ area"}
CSV = b"x,y\n1,2\n2,5\n3,6\n4,9\n"
GZIPPED = {"Content-Encoding": "gzip"}


class ProbeRequest(ModelRequest):
    penalty: float | Literal["auto"] = 0
    flag: bool = False


@dataclass(frozen=True, kw_only=True)
class Probe(Result):
    strided: Figures
    transposed: FigureMatrix
    sent: list[float | str | bool]


@pytest.fixture
def hold(monkeypatch):
    """Adds /v1/probe. The weights `wait` make it wait at this barrier twice, and `break` makes it fail."""
    barrier = threading.Barrier(2, timeout=30)

    def probe(source: Source, request: ProbeRequest) -> Probe:
        if request.weights == "break":
            raise KeyError(request.formula)
        for _ in range(2 * (request.weights == "wait")):
            barrier.wait()
        return Probe(
            formula="",
            rows=None,
            conventions={},
            notices=[],
            strided=(np.arange(4.0) / np.array([0, 1, 4, 1]))[::2],
            transposed=np.arange(4.0).reshape(2, 2).T,
            sent=[request.penalty, request.flag],
        )

    monkeypatch.setitem(ANALYSES, "probe", Analysis("probe", "Tests", ProbeRequest, probe))
    return barrier


@pytest.fixture
def client(hold, client_with):
    return client_with(access_log=False, threads=1)


def test_arrays_of_any_layout_are_encoded_with_nan_as_null(post):
    result = post("probe", **HOUSES)
    assert (result["strided"], result["transposed"]) == ([None, 0.5], [[0, 2], [1, 3]])


def test_small_requests_do_not_wait_behind_a_large_one(client, post, hold):
    large = post("probe", data={"x": list(range(50_000))})["dataset_id"]
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(post, "probe", dataset_id=large, weights="wait")
        hold.wait()
        assert client.get("/healthz").status_code == 200
        assert post("fit", **HOUSES)["fit"]["n"] == post("diagnostics", **HOUSES)["rows"]["used"] == 24
        assert client.post("/v1/datasets", content=CSV).status_code == 201
        hold.wait()
        assert waiting.result()["dataset_id"] == large


def test_a_null_table_is_one_left_out(post):
    assert post("predict", **HOUSES, new_data=None, dataset_id=None) == post("predict", **HOUSES)


def test_every_table_may_come_as_its_id(post, refusal):
    dataset_id = post("fit", **HOUSES)["dataset_id"]
    assert post("predict", **HOUSES, new_dataset_id=dataset_id) == post("predict", **HOUSES, new_data=SAMPLE)
    assert "`new_dataset_id`" in refusal("predict", **HOUSES, new_dataset_id="gone")["detail"]
    assert "`new_dataset_id`" in refusal("predict", **HOUSES, new_dataset_id=3)["detail"]
    both = refusal("predict", **HOUSES, new_data=SAMPLE, new_dataset_id=dataset_id)
    assert "`new_data` with `new_dataset_id`" in both["detail"]


@pytest.mark.parametrize("field", ["data", "new_data"])
def test_a_table_is_never_a_path_on_the_server(client, tmp_path, field):
    (path := tmp_path / "table.csv").write_bytes(CSV)
    fields = {"data": {"x": [1, 2, 3], "y": [2, 5, 6]}, "new_data": {"x": [1]}, "formula": "y ~ x"}
    assert client.post("/v1/predict", json=fields | {field: str(path)}).json()["code"] == "invalid_request"


@pytest.mark.parametrize(
    ("parts", "understood"),
    [
        ({"penalty": "auto", "flag": "TRUE"}, ["auto", True]),
        ({"penalty": "0.5", "flag": "False"}, [0.5, False]),
        ({"penalty": "", "flag": "", "dataset_id": "", "covariance": ""}, [0, False]),
    ],
)
def test_parts_are_read_as_forms_write_them(client, parts, understood):
    assert client.post("/v1/probe", files={"data": CSV}, data=parts).json()["sent"] == understood


@pytest.mark.parametrize("written", ["2024", '["2024"]'])
def test_one_name_in_a_part_is_a_list_of_one(client, written):
    form = {"response": "y", "predictors": written}
    result = client.post("/v1/fit?header=true", files={"data": CSV.replace(b"x", b"2024")}, data=form).json()
    assert result["formula"] == "y ~ `2024`"


def test_a_gzipped_body_is_unpacked(client, post):
    body = json.dumps(HOUSES).encode().ljust(3_000_000)
    for packed in (gzip.compress(body), gzip.compress(body[:99]) + gzip.compress(body[99:])):
        assert client.post("/v1/fit", content=packed, headers=GZIPPED).json() == post("fit", **HOUSES)
    form = client.build_request("POST", "/v1/fit", files={"data": CSV}, data={"formula": "y ~ x"})
    headers = GZIPPED | {"Content-Type": form.headers["content-type"]}
    assert client.post("/v1/fit", content=gzip.compress(form.read()), headers=headers).json()["fit"]["n"] == 4


@pytest.mark.parametrize("setting", ["max_body_mb", "max_unpacked_mb", "max_unpack_ratio"])
def test_a_gzipped_body_is_held_to_the_limits(client_with, setting):
    response = client_with(**{setting: 2}).post("/v1/fit", content=gzip.compress(b" " * 40_000_000), headers=GZIPPED)
    assert (response.status_code, setting.upper() in response.json()["detail"]) == (413, True)


@pytest.mark.parametrize(
    ("body", "encoding", "status"),
    [(b"{}", "gzip", 400), (gzip.compress(b"{}", mtime=0)[:-3], "gzip", 400), (b"{}", "br", 415)],
)
def test_a_body_that_cannot_be_unpacked_is_refused(client, body, encoding, status):
    assert client.post("/v1/fit", content=body, headers={"Content-Encoding": encoding}).status_code == status


def test_a_fault_of_ours_shows_nothing_to_the_client(client):
    response = client.post("/v1/probe", json={"formula": "secret", "weights": "break"})
    assert (response.status_code, response.json()["code"]) == (500, "internal_error")
    assert "secret" not in response.text
    assert "KeyError" not in response.text


def test_blas_has_one_thread(client):
    assert {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"} == {1}
