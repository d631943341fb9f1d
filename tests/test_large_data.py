"""Real Spark and DuckDB give the answers of the table in memory. The data is made up."""

import json
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import betahat
from betahat.errors import InvalidValue, TooFewRows
from tests.made_up import assert_same_answer, sales
from tests.servers import running_service
from tests.test_manual import BLOCK

# Spark leaves sockets and processes for the collector, and warns of its own deprecations.
pytestmark = [pytest.mark.integration, pytest.mark.filterwarnings("ignore")]

TABLE = sales(n=300_000).rename(columns={"z": "z.1"}).assign(code=lambda table: "0" + table["count"].astype(str))
REQUESTS = [
    {"formula": "y ~ x * g + `z.1` + when + stamp:h + flag + code", "weights": "w", "covariance": "HC3"},
    {"formula": "log(y) ~ poly(x, 3) + month(when)", "where": 'h == "p"', "covariance": "CR1", "cluster": "site"},
]


@pytest.fixture(scope="module")
def parquet(tmp_path_factory):
    path = tmp_path_factory.mktemp("large") / "made-up.parquet"
    pq.write_table(pa.table(TABLE), path, row_group_size=40_000, coerce_timestamps="us")
    return str(path)


@pytest.fixture(scope="module")
def spark():
    from pyspark.sql import SparkSession

    settings = {
        "spark.ui.enabled": "false",
        "spark.sql.files.maxPartitionBytes": "4m",
        "spark.driver.host": "127.0.0.1",
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        with SparkSession.builder.master("local[2]").config(map=settings).getOrCreate() as session:
            yield session


@pytest.mark.parametrize("fields", REQUESTS)
def test_spark(spark, parquet, fields):
    assert_same_answer(betahat.fit(spark.read.parquet(parquet), **fields), betahat.fit(TABLE, **fields))


def test_spark_merges_many_partitions_of_which_most_are_empty(spark, parquet):
    frame = spark.read.parquet(parquet).repartition(20, "g")
    summary = betahat.summarize(frame, "y ~ x * g").to_dict()["summary"]
    assert_same_answer(betahat.fit(summary=summary), betahat.fit(TABLE, "y ~ x * g"))


def test_spark_reads_only_the_columns_used_and_raises_the_typed_errors(spark, parquet):
    frame = spark.read.parquet(parquet).selectExpr("y", "x", "raise_error('This column was read.') AS other")
    with pytest.raises(InvalidValue, match="not a finite real number"):
        betahat.fit(frame, "y ~ log(x - 10)")
    with pytest.raises(TooFewRows):
        betahat.fit(frame.limit(0), "y ~ x")


def test_spark_can_still_send_the_moments_of_each_partition(spark, parquet):
    def moments(batches):
        yield pa.record_batch({"summary": [json.dumps(betahat.summarize(batches))]})

    rows = spark.read.parquet(parquet).select("y", "x").mapInArrow(moments, "summary string").collect()
    found = betahat.fit(summary=[json.loads(row.summary) for row in rows], formula="y ~ x")
    assert_same_answer(found, betahat.fit(TABLE, "y ~ x"))


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("fields", REQUESTS)
def test_duckdb(parquet, fields, threads):
    import duckdb

    with duckdb.connect(config={"threads": threads}) as connection:
        relation = connection.read_parquet(parquet).project("*, error('This column was read.') AS other")
        assert_same_answer(betahat.fit(relation, **fields), betahat.fit(TABLE, **fields))


def test_the_manuals_examples_run(spark, tmp_path, monkeypatch):
    import duckdb
    import httpx
    import pyarrow.dataset

    columns = {"price": TABLE["y"].abs() + 1, "area": TABLE["x"] + 20, "region": TABLE["g"], "shop": TABLE["site"]}
    table = pa.table({**columns, "units": TABLE["w"], "year": 2023 + TABLE.index.to_numpy() % 2}).drop_null()[:5_000]
    monkeypatch.chdir(tmp_path)
    Path("sales").mkdir()
    pq.write_table(table, "sales/part.parquet")
    spark.read.parquet(str(tmp_path / "sales")).createOrReplaceTempView("sales")
    names = {"betahat": betahat, "spark": spark, "duckdb": duckdb, "httpx": httpx, "pyarrow": pyarrow}
    page = Path(__file__).parents[1] / "docs/large-data.md"
    code = "".join(block for language, block in BLOCK.findall(page.read_text()) if language == "python")
    with running_service() as service:
        names |= {"url": service.url, "this_month": table[:100], "offers": table[:3].to_pylist()}
        exec(code.replace("httpx.post(", "response = httpx.post("), names)
    assert names["response"].json()["rows"]["used"] == 5_100
