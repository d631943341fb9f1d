import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from betahat.errors import TooSlow
from betahat.limits import Budget, paced, within


@pytest.mark.parametrize(("count", "taken"), [(50, 50), (500, 2)])
def test_steps_that_cannot_finish_in_time_are_refused_early(monkeypatch, count, taken):
    steps = []
    monkeypatch.setattr("betahat.limits.monotonic", lambda: float(len(steps)))
    try:
        with within(Budget(deadline=60)):
            steps.extend(step for step in paced(range(count)))
    except TooSlow:
        assert taken < count
    assert len(steps) == taken


def test_a_few_kilobytes_cannot_unpack_to_millions_of_rows(client):
    file, runs = io.BytesIO(), np.repeat([1.0, 2, 4, 3], 1_000_000)
    pq.write_table(pa.table({"y": runs, "x": runs**2}), file, compression="zstd")
    problem = client.post("/v1/fit", files={"data": file.getvalue()}, data={"formula": "y ~ x"}).json()
    assert (problem["code"], "BETAHAT_MAX_UNPACK_RATIO" in problem["detail"]) == ("too_large", True)


def test_an_analysis_of_the_rows_counts_its_working_memory(client_with):
    client, x = client_with(max_unpacked_mb=1), np.arange(20_000.0)
    request = {"data": {"x": x.tolist(), "y": np.sin(x).tolist()}, "formula": "y ~ x"}
    assert [client.post(f"/v1/{path}", json=request).status_code for path in ("fit", "diagnostics")] == [200, 413]
