"""What is particular to the command: its words, files and errors."""

import io
import json
import shlex

import pandas as pd
import pytest

import betahat
from betahat.analyses.examples import SAMPLE
from betahat.analyses.registry import ANALYSES
from betahat.cli import main

FIT = "fit houses.csv 'price ~ area'"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder with houses.csv, and gives its status, output and errors."""
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(SAMPLE).to_csv("houses.csv", index=False)
    pd.DataFrame(SAMPLE).tail(12).to_csv("new.csv", index=False)

    def run(line):
        status = 0
        try:
            main(shlex.split(line))
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


def test_it_prints_what_python_prints(run):
    expected = betahat.fit(SAMPLE, "price ~ area", covariance="HC3")
    assert run(f"{FIT} --covariance hc3") == (0, f"{expected}\n", "")


def test_it_reads_standard_input_with_reading_options(run, monkeypatch):
    text = pd.DataFrame(SAMPLE).to_csv(index=False, sep=";")
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    assert json.loads(run("fit - 'price ~ area' --skip-footer 4 --format json")[1])["fit"]["n"] == 20


def test_the_name_of_the_output_gives_the_format(run, tmp_path):
    assert run(f"{FIT} -o fit.tex") == (0, "", "")
    assert (tmp_path / "fit.tex").read_text() == betahat.fit(SAMPLE, "price ~ area").render("latex")


def test_a_saved_fit_predicts(run):
    run(f"{FIT} --export -o model.json")
    saved = run("predict --model model.json --new-data new.csv -f csv")
    assert saved == run("predict houses.csv 'price ~ area' --new-data new.csv -f csv")
    assert len(pd.read_csv(io.StringIO(saved[1]))) == 12


@pytest.mark.parametrize(
    "levels", ["district=Hills,Centre,Harbour", """'{"district": ["Hills", "Centre", "Harbour"]}'"""]
)
def test_a_mapping_is_a_name_with_values_or_json(run, levels):
    answer = json.loads(run(f"fit houses.csv 'price ~ district' --levels {levels} -f json")[1])
    assert answer["conventions"]["reference_levels"] == {"district": "Hills"}


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("fit houses.csv 'price ~ aera'", 1, "Did you mean 'area'?"),
        ("fit houses.csv 'price ~ `a\x1b[2J\nb`'", 1, "no column"),
        ("fit absent.csv 'price ~ area'", 2, "absent.csv"),
        ("fit houses.csv price '~' area", 2, "in quotes"),
        (f"{FIT} --covariance HC9", 2, "HC9"),
        (f"{FIT} --levels district", 2, "NAME=VALUE"),
        (f"{FIT} -o houses.csv", 2, "overwrite"),
        (f"{FIT} -o fit.xlsx", 2, "formats"),
        (f"{FIT} -o absent/fit.txt", 1, "absent/fit.txt"),
        (f"{FIT} --table residuals", 1, "coefficients"),
        ("ridge houses.csv 'price ~ area' --covariance HC3", 2, "--covariance"),
        ("fitt", 2, "fitt"),
    ],
)
def test_a_fault_is_one_line_that_names_its_cause(run, line, status, cause):
    found, output, errors = run(line)
    assert (found, output, errors.count("\n")) == (status, "", 1)
    assert cause in errors
    assert "\x1b" not in errors


@pytest.mark.parametrize("name", ANALYSES)
def test_the_example_in_the_help_runs(run, name):
    example = run(f"{name.replace('/', ' ')} --help")[1].partition("Example:")[2].split("\n")[1]
    status, output, errors = run(f"{example.strip().removeprefix('betahat ')} -f json")
    assert (status, errors) == (0, "")
    assert json.loads(output)
