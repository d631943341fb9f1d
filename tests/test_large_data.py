"""The recipes of docs/large-data.md, run as they stand against a real server."""

import re
import sys
from pathlib import Path

import httpx
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.made_up import field
from tests.servers import running_service

# Spark leaves sockets and processes for the collector, and warns of its own deprecations.
pytestmark = [pytest.mark.integration, pytest.mark.filterwarnings("ignore")]

ROWS = 10_000_000
FORMULA = "y ~ time + a + b"


@pytest.fixture(scope="module")
def recipes():
    page = (Path(__file__).parents[1] / "docs/large-data.md").read_text()
    defined = {}
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), defined)
    return defined


@pytest.fixture(scope="module")
def url():
    with running_service(max_body_mb=512, cache_mb=0) as service:
        yield service.url


@pytest.fixture(scope="module")
def parquet(tmp_path_factory):
    rng = np.random.default_rng(0)
    time, a = 1.7e9 + 3.0 * np.arange(ROWS), rng.normal(50, 10, ROWS)
    b = 0.5 * a + rng.normal(0, 3, ROWS)
    y = 7 + 1e-6 * time + 2 * a - b + rng.normal(0, 5, ROWS)
    table = pa.table({"y": y, "time": time, "a": a, "b": pa.array(b, mask=rng.random(ROWS) < 0.001)})
    path = tmp_path_factory.mktemp("large") / "made-up.parquet"
    pq.write_table(table, path, row_group_size=ROWS // 8, use_dictionary=False)
    return path


@pytest.fixture(scope="module")
def direct(url, parquet):
    with parquet.open("rb") as file:
        return httpx.post(f"{url}/v1/fit", files={"data": file}, data={"formula": FORMULA}, timeout=300).json()


def assert_same_fit(answer, direct):
    assert answer["fit"]["n"] == direct["fit"]["n"] > 0.99 * ROWS
    for key in ("estimate", "std_error"):
        assert field(answer["coefficients"], key) == pytest.approx(field(direct["coefficients"], key), rel=1e-9, abs=0)


def test_spark(recipes, url, parquet, direct, monkeypatch):
    from pyspark.sql import SparkSession

    monkeypatch.setenv("PYSPARK_PYTHON", sys.executable)
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    settings = {
        "spark.ui.enabled": "false",
        "spark.sql.files.maxPartitionBytes": "48m",
        "spark.driver.host": "127.0.0.1",
    }
    with SparkSession.builder.master("local[2]").config(map=settings).getOrCreate() as spark:
        answer = recipes["fit_spark"](spark.read.parquet(str(parquet)), FORMULA, url)
    assert_same_fit(answer, direct)
    assert answer["rows"]["missing"] == direct["rows"]["missing"]


@pytest.mark.parametrize("threads", [1, 2, 3])
def test_duckdb_however_it_splits_the_rows(recipes, url, parquet, direct, threads):
    import duckdb

    with duckdb.connect(config={"threads": threads}) as connection:
        connection.read_parquet(str(parquet)).create_view("sales")
        assert_same_fit(recipes["fit_sql"](connection, "sales", ["y", "time", "a", "b"], FORMULA, url), direct)
