"""Peak memory on a folder of Parquet files, and local Spark against MLlib, on made-up rows.

    python -m tests.benchmarks.partitions memory 10000000 100000000
    python -m tests.benchmarks.partitions spark 10000000

The table has a response, 10 columns of numbers and a factor of 50 levels. It takes 90 bytes a row on disk.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import betahat

NUMBERS = [f"x{index}" for index in range(10)]
LEVELS = pa.array([f"level_{index:02}" for index in range(50)])
ROWS_PER_FILE = 1_000_000


def write(folder, start, stop):
    for first in range(start, stop, ROWS_PER_FILE):
        random, n = np.random.default_rng(first), min(ROWS_PER_FILE, stop - first)
        x, codes = random.normal(size=(len(NUMBERS), n)), random.integers(len(LEVELS), size=n)
        y = 3 + np.linspace(-1, 1, len(NUMBERS)) @ x + codes / 25 + random.normal(size=n)
        table = pa.table({"y": y, **dict(zip(NUMBERS, x, strict=True)), "g": LEVELS.take(codes)})
        pq.write_table(table, Path(folder, f"{first:012}.parquet"), use_dictionary=["g"])


def memory(folder, rows):
    for options in ([], ["--covariance", "HC1"]):
        # Started by a small process, since a child's peak begins at the size of its parent.
        script = (
            "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL); "
            "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
        )
        command = [sys.executable, "-c", script, sys.executable, "-m", "betahat", "fit", folder, "y ~ .", *options]
        seconds, done = timed(subprocess.run, command, check=True, stdout=subprocess.PIPE)
        peak = int(done.stdout) / (2**20 if sys.platform == "darwin" else 2**10)
        print(f"{rows:>13,} rows {' '.join(options):<17} peak {peak:6.0f} MiB {seconds:7.1f} s")


def spark(folder, rows):
    from pyspark.sql import SparkSession

    os.environ |= {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    settings = {"spark.ui.enabled": "false", "spark.ui.showConsoleProgress": "false", "spark.driver.host": "127.0.0.1"}
    with SparkSession.builder.master("local[*]").config(map=settings).getOrCreate() as session:
        frame = session.read.parquet(folder)
        for name, terms in (("numbers", NUMBERS), ("with the factor", [*NUMBERS, "g"])):
            # The better of two runs, so that neither pays for starting the JVM's code or Python's workers.
            (ours, found), (theirs, expected) = (
                min((timed(fit, frame, terms) for _ in range(2)), key=lambda run: run[0]) for fit in (by_us, by_mllib)
            )
            np.testing.assert_allclose(found, expected, rtol=1e-6)
            print(f"{rows:>13,} rows {name:<16} betahat {ours:6.1f} s  MLlib {theirs:6.1f} s  {theirs / ours:4.1f}x")


def by_us(frame, terms):
    slopes = betahat.fit(frame, f"y ~ {' + '.join(terms)}").coefficients[1 : len(NUMBERS) + 1]
    return [each.estimate for each in slopes], [each.std_error for each in slopes]


def by_mllib(frame, terms):
    from pyspark.ml.feature import RFormula
    from pyspark.ml.regression import LinearRegression

    features = RFormula(formula=f"y ~ {' + '.join(terms)}").fit(frame).transform(frame)
    model = LinearRegression(solver="normal").fit(features)
    return model.coefficients.toArray()[: len(NUMBERS)], model.summary.coefficientStandardErrors[: len(NUMBERS)]


def timed(function, *arguments, **options):
    start = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - start, result


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=["memory", "spark"])
    parser.add_argument("rows", type=int, nargs="+")
    asked, written = parser.parse_args(), 0
    with tempfile.TemporaryDirectory() as folder:
        for rows in sorted(asked.rows):
            write(folder, written, written := rows)
            {"memory": memory, "spark": spark}[asked.measure](folder, rows)
