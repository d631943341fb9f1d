"""Stata, SPSS and SAS files of a made-up survey."""

import gzip
import io
import random
from datetime import date

import pandas as pd
import pyreadstat
import pytest

from betahat.data.readers.files import ReadOptions, read_file
from betahat.errors import BetahatError, TooLarge, UnreadableFile
from betahat.limits import Budget, Limits, within
from tests.data.samples import contents, read

SURVEY = pd.DataFrame(
    {
        "income": [1.5, None, 3.25, 4.0],
        "town": ["Köln", "", "Bonn", "Bonn"],
        "day": [date(1970, 1, 2), date(1970, 1, 3), None, date(1969, 12, 31)],
        "size": [2.0, 1.0, 3.0, 9.0],
        "age": [30.0, 41.0, 90.0, 52.0],
    }
)
LABELS = {"size": {1: "low", 2: "mid", 3: "high", 9: "refused"}, "age": {90: "90 or more"}}
PLAIN = {
    "income": [1.5, None, 3.25, 4],
    "town": ["Köln", None, "Bonn", "Bonn"],
    "day": [1, 2, None, -1],
    "age": [30, 41, 90, 52],
}


@pytest.fixture
def saved(tmp_path):
    def write(writer, frame=SURVEY, **options):
        writer(frame, tmp_path / "file", **options)
        return (tmp_path / "file").read_bytes()

    return write


@pytest.mark.parametrize("compress", [False, True])
def test_spss_labels_are_an_ordered_factor_and_declared_codes_are_missing(saved, compress):
    content = saved(pyreadstat.write_sav, variable_value_labels=LABELS, missing_ranges={"size": [9]}, compress=compress)
    table, reading = read_file(content, ReadOptions())
    assert contents(table) == PLAIN | {"size": ["mid", "low", "high", None]}
    assert (reading.format, table.column("size").read().levels) == ("spss", ("low", "mid", "high"))


@pytest.mark.parametrize("version", [10, 15])
def test_stata_labels_can_be_left_aside_and_lettered_codes_are_missing(saved, version):
    frame = SURVEY.assign(size=pd.Series([2, 1, 3, "a"], dtype=object)).drop(columns="town")
    labels = {"size": {1: "low", 2: "same", 3: "same", "a": "refused"}}
    content = saved(
        pyreadstat.write_dta, frame, version=version, variable_value_labels=labels, missing_user_values={"size": ["a"]}
    )
    assert contents(read(content))["size"] == ["same (2)", "low", "same (3)", None]
    assert contents(read(content, value_labels=False))["size"] == [2, 1, 3, None]


def test_a_sas_transport_file(saved):
    assert contents(read(gzip.compress(saved(pyreadstat.write_xport)))) == PLAIN | {"size": [2, 1, 3, 9]}


def test_the_limits_hold(saved):
    with within(Budget(Limits(max_table_cells=19))), pytest.raises(TooLarge, match="MAX_TABLE_CELLS"):
        read(saved(pyreadstat.write_sav))


def test_a_damaged_file_is_refused_or_read_but_harms_nothing():
    SURVEY[["income", "age"]].to_stata(file := io.BytesIO())
    with pytest.raises(UnreadableFile, match="Stata file is damaged"):
        read(file.getvalue()[:-20])
    rng = random.Random(0)
    with pytest.raises(BetahatError):
        read(b"$FL2@(#)" + rng.randbytes(500))


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (gzip.compress(b"X\n\0\0\0\3\0\4\5\0"), "RDS"),
        (gzip.compress(b"RDX3\nX\n\0\0\0\3"), "RData"),
        (b"% made up\n\n@RELATION fish\n@ATTRIBUTE a NUMERIC\n@DATA\n1\n", "Weka"),
    ],
    ids=["rds", "rdata", "arff"],
)
def test_other_programs_files_are_named(content, name):
    with pytest.raises(UnreadableFile, match=name):
        read(content)
