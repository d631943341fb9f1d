"""What `@analysis` gives to any route."""

import threading
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pytest
from fastapi import APIRouter
from starlette.responses import Response
from threadpoolctl import threadpool_info

from betahat.analyses.examples import SAMPLE
from betahat.api.call import Call
from betahat.api.endpoint import analysis
from betahat.api.requests import AnalysisRequest, TableField
from betahat.api.responses import ARROW, CSV, JSON, negotiate
from betahat.limits import checkpoint
from betahat.model.report import FigureMatrix, Figures, Notice, Result

HOUSES = {"data": SAMPLE, "formula": "price ~ area"}
router = APIRouter()


class ProbeRequest(AnalysisRequest):
    new_data: TableField
    operations: float = 0
    penalty: float | Literal["auto"] = 0


@dataclass(frozen=True, kw_only=True)
class Probe(Result):
    strided: Figures
    transposed: FigureMatrix
    new_rows: int
    penalty: float | str
    on_thread: bool


def probe(request: ProbeRequest, call: Call) -> Probe:
    checkpoint()
    call.table()
    return Probe(
        formula="",
        rows=None,
        conventions={},
        notices=[Notice("rows_dropped", "")],
        strided=(np.arange(4.0) / np.array([0, 1, 4, 1]))[::2],
        transposed=np.arange(4.0).reshape(2, 2).T,
        new_rows=np.int64(request.new_data.n_rows),
        penalty=request.penalty,
        on_thread=threading.current_thread().name.startswith("betahat"),
    )


analysis(router, "/probe", example={}, per_row=lambda result: {"value": result.strided})(probe)


@analysis(router, "/draw", example={}, media_types=("image/svg+xml",))
def draw(request: AnalysisRequest, call: Call) -> dict[str, str] | Response:
    return {"shape": "dot"} if call.media_type == JSON else Response("<dot/>", media_type=call.media_type)


@analysis(router, "/broken", example={})
def broken(request: AnalysisRequest, call: Call) -> Probe:
    raise KeyError(request.formula)


@pytest.fixture
def client(client):
    client.app.router.routes.extend(router.routes)
    return client


def test_arrays_of_any_layout_are_encoded_with_nan_as_null(post):
    result = post("/probe", **HOUSES, new_data=[{"a": 1}, {"a": 2}])
    assert result["strided"] == [None, 0.5]
    assert result["transposed"] == [[0, 2], [1, 3]]
    assert result["new_rows"] == 2


def test_dear_work_leaves_the_event_loop(post):
    assert post("/probe", **HOUSES, new_data=SAMPLE, operations=1e12)["on_thread"]
    assert post("/probe", **HOUSES, new_data={"a": [1.5] * 50_000})["on_thread"]


def test_cheap_work_stays_on_the_event_loop(post, monkeypatch):
    monkeypatch.setattr("betahat.api.workers._INLINE_SECONDS", 30)
    assert not post("/probe", **HOUSES, new_data=SAMPLE)["on_thread"]


def test_a_required_table_is_asked_for(refusal):
    assert "`new_data` is required" in refusal("/probe", **HOUSES)["detail"]
    assert "`new_data`" in refusal("/probe", **HOUSES, new_data=None)["detail"]


def test_a_summary_has_no_table(refusal):
    summary = {"n": 9, "columns": ["x"], "means": [0], "covariance": [[1]]}
    assert refusal("/probe", summary=summary, new_data=SAMPLE)["code"] == "needs_rows"


@pytest.mark.parametrize(("sent", "understood"), [("auto", "auto"), ("0.5", 0.5)])
def test_a_part_may_be_a_word_or_a_number(client, sent, understood):
    files = {"data": b"x,y\n1,2\n", "new_data": b"x,y\n1,2\n3,4\n5,6\n"}
    result = client.post("/probe", files=files, data={"penalty": sent}).json()
    assert (result["penalty"], result["new_rows"]) == (understood, 3)


def test_rows_come_as_csv_or_arrow_with_the_id_and_notices_in_headers(client):
    body = {**HOUSES, "new_data": SAMPLE}
    as_csv = client.post("/probe", json=body, headers={"Accept": CSV})
    as_arrow = client.post("/probe", json=body, headers={"Accept": ARROW})
    assert as_csv.headers["content-type"].startswith(CSV)
    assert as_csv.text.splitlines()[-1] == "0.5"
    assert pa.ipc.open_stream(as_arrow.content).read_all().to_pydict() == {"value": [None, 0.5]}
    assert as_csv.headers["betahat-dataset-id"] == client.post("/probe", json=body).json()["dataset_id"]
    assert as_arrow.headers["betahat-notices"] == "rows_dropped"


@pytest.mark.parametrize(
    ("accept", "chosen"),
    [
        ("", JSON),
        ("*/*", JSON),
        ("text/html", JSON),
        ("TEXT/CSV; charset=utf-8", CSV),
        ("text/*", CSV),
        ("*/*, text/csv", CSV),
        ("application/json;q=0.5, text/csv;q=0.9", CSV),
        ("text/csv;q=0", JSON),
        ("text/csv;q=high", JSON),
    ],
)
def test_negotiation(accept, chosen):
    assert negotiate(accept.encode(), (JSON, CSV, ARROW)) == chosen


def test_a_route_answers_its_own_media_types(client, post):
    assert post("/draw") == {"shape": "dot"}
    assert client.post("/draw", json={}, headers={"Accept": "image/*"}).text == "<dot/>"


def test_a_fault_of_ours_shows_nothing_to_the_client(client):
    response = client.post("/broken", json={"formula": "secret"})
    assert (response.status_code, response.json()["code"]) == (500, "internal_error")
    assert "secret" not in response.text
    assert "KeyError" not in response.text


def test_blas_has_one_thread(client):
    assert {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"} == {1}
