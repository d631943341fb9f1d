"""HTTP, Python and the command are three doors to one library."""

import inspect
import json
import subprocess
import sys
from functools import reduce

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import betahat
from betahat.analyses.examples import SAMPLE
from betahat.analyses.registry import ANALYSES
from betahat.cli import main
from betahat.cli.options import as_words
from betahat.errors import InvalidRequest, UnknownColumn, UnreadableFile

FORMULA = "price ~ area + district"


def without_id(answer):
    return {name: value for name, value in answer.items() if name != "dataset_id"}


@pytest.mark.parametrize("name", ANALYSES)
def test_http_python_and_the_command_agree(name, client, tmp_path):
    example = ANALYSES[name].request_type.example
    response = client.post(f"/v1/{name}?format=json", json=example)
    assert response.status_code == 200, response.text

    function = reduce(getattr, name.replace("-", "_").split("/"), betahat)
    assert without_id(function(**example).to_dict()) == without_id(response.json())

    words = []
    for field, value in example.items():
        if field in ("data", "new_data"):
            pd.DataFrame(value).to_csv(value := tmp_path / f"{field}.csv", index=False)
        words += [str(value)] if field == "data" else as_words(field, value)
    main([*name.split("/"), *words, "--output", str(tmp_path / "answer.json")])
    assert without_id(json.loads((tmp_path / "answer.json").read_text())) == without_id(response.json())


@pytest.mark.parametrize(
    "form", [pd.DataFrame, pl.DataFrame, pa.table, lambda data: pd.DataFrame(data).to_dict("records")]
)
def test_python_takes_every_form_of_table(form):
    assert betahat.fit(form(SAMPLE), FORMULA).to_dict() == betahat.fit(SAMPLE, FORMULA).to_dict()


def test_python_reads_a_file_with_or_without_options(tmp_path):
    pd.DataFrame(SAMPLE).to_csv(path := tmp_path / "houses.csv", index=False)
    expected = betahat.fit(SAMPLE, FORMULA).to_dict()
    assert betahat.fit(path, FORMULA).to_dict() == betahat.fit(str(path), FORMULA).to_dict() == expected
    assert betahat.fit(betahat.read(path, skip_footer=4), FORMULA).fit.n == len(SAMPLE["price"]) - 4


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda: betahat.fit(SAMPLE, "price ~ aera"), UnknownColumn, "Did you mean 'area'"),
        (lambda: betahat.fit(SAMPLE, FORMULA, covarience="HC3"), InvalidRequest, "Did you mean 'covariance'"),
        (lambda: betahat.robust_fit(SAMPLE, FORMULA, covariance="CR1", cluster="agent"), InvalidRequest, "covariance"),
        (lambda: betahat.fit("absent.csv", FORMULA), UnreadableFile, "absent.csv"),
        (lambda: betahat.fit(7, FORMULA), InvalidRequest, "int"),
        (lambda: betahat.read(b"a,b", delimeter=","), InvalidRequest, "delimiter"),
    ],
)
def test_python_raises_the_typed_errors(call, error, cause):
    with pytest.raises(error, match=cause):
        call()


def test_a_signature_offers_only_the_fields_that_are_honoured():
    assert {"covariance", "export"} <= inspect.signature(betahat.fit).parameters.keys()
    assert "covariance" not in inspect.signature(betahat.ridge).parameters
    assert betahat.ridge(SAMPLE, FORMULA, covariance="classical").penalty == betahat.ridge(SAMPLE, FORMULA).penalty


def test_a_list_of_names_may_be_one_name():
    as_list = betahat.extra_ss(SAMPLE, FORMULA, test=["district"]).to_dict()
    assert betahat.extra_ss(SAMPLE, FORMULA, test="district").to_dict() == as_list


def test_the_services_limits_do_not_bind_python(refusal):
    data = {"g": [row // 2 for row in range(20_002)], "y": [row % 7 for row in range(20_002)]}
    assert refusal("fit-groups", data=data, formula="y ~ 1", by="g")["code"] == "too_large"
    assert len(betahat.fit_groups(data, "y ~ 1", by="g").groups) == 10_001


def test_python_leaves_the_callers_process_alone():
    script = """
import gc, os, sys, numpy, scipy.linalg, threadpoolctl
def state():
    threads = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
    return dict(os.environ), numpy.geterr(), threads, sys.getswitchinterval(), gc.get_freeze_count()
before = state()
import betahat
print(betahat.diagnostics(b"x,y\\n1,2\\n2,5\\n3,4\\n4,9\\n5,7", "y ~ x"))
assert state() == before
assert not {"fastapi", "starlette", "uvicorn", "betahat.api"} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-W", "error", "-c", script], capture_output=True, text=True)
    assert not done.returncode, done.stderr
