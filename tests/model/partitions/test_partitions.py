"""Fits by passes equal those of the whole table in memory, however the rows are split. All data is made up."""

import json
import time
from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

import betahat
from betahat.analyses.examples import SAMPLE
from betahat.analyses.registry import ANALYSES
from betahat.cli import main
from betahat.errors import BetahatError, InvalidValue, NeedsRows, TooFewRows, TooLarge, UnreadableFile
from betahat.model.partitions import learning, progress, sources
from tests.made_up import assert_same_answer, sales

TABLE = sales()


@pytest.fixture
def split(monkeypatch):
    """Makes a dataset whose batches, some empty, are each reduced alone."""

    def split(frame, seed=0, parts=5):
        table = frame if isinstance(frame, pa.Table) else pa.Table.from_pandas(frame, preserve_index=False)
        ends = np.sort(np.random.default_rng(seed).integers(0, len(table) + 1, parts - 1)).tolist()
        ends = sorted([0, 0, 1, *ends, len(table)])
        return ds.dataset([table[start:stop] for start, stop in pairwise(ends)], table.schema)

    monkeypatch.setattr(sources, "_regrouped", lambda batches: (pa.table(each) for each in batches if len(each)))
    return split


FORMULAS = [
    "y ~ x * g + h:z + when",
    "log(y) ~ 0 + g:h + x + offset(z / 50)",
    "y ~ poly(x, 3) * h + scale(when) + center(z):g",
    "scale(y) ~ ns(x, 3) + I(scale(z)^2) + poly(scale(t), 2) + flag",
    'y ~ C(g, ref = "rare") + month(when) + cut(x, c(-Inf, 9, 11, Inf)) + C(count) + ifelse(x > 10, "hi", "Lo")',
    "y ~ stamp + I(stamp^2) + poly(x, 6, raw = TRUE) + h",
    "y ~ x + I(2 * x + 1) + g * h",
    "flag ~ poly(stamp, 2) + bs(z, 4)",
]
ROW_FIELDS = [
    {},
    {"weights": "w", "where": 'g != "b" & t >= 10'},
    {"weights": "count", "weight_kind": "frequency", "levels": {"h": ["q", "p"]}},
    {"weights": "1 / w", "weight_kind": "sampling"},
]
ERRORS = [
    {},
    *({"covariance": kind} for kind in ("HC0", "HC1", "HC2", "HC3")),
    {"covariance": "CR1", "cluster": "site"},
    {"covariance": "CR1", "cluster": "g"},
    {"covariance": "CR3", "cluster": "site"},
]


@pytest.mark.parametrize("seed", range(64))
def test_any_split_gives_the_fit_of_the_whole(split, seed):
    random = np.random.default_rng(seed)
    table = sales(seed).sort_values(random.choice(["t", "g", "x", "site", "stamp"]))
    fields = {"formula": FORMULAS[seed % 8]} | ERRORS[seed // 8] | ROW_FIELDS[random.integers(4)]
    assert_same_answer(betahat.fit(split(table, seed, random.integers(2, 9)), **fields), betahat.fit(table, **fields))


@pytest.mark.parametrize(
    ("analysis", "fields"),
    [
        (betahat.fit, {"covariance": "CR2", "cluster": "site", "vcov": True}),
        (betahat.extra_ss, {"test": ["z"], "given": ["x"], "covariance": "HC1"}),
        (betahat.anova, {"type": 3, "covariance": "CR1", "cluster": "site"}),
        (betahat.predict, {"new_data": TABLE.head(9).assign(x=np.arange(5, 32, 3)), "weights": "1 / w"}),
        (betahat.ridge, {"penalty": 2.0}),
        (betahat.select, {"weights": "w"}),
        (betahat.compare, {"formula": None, "formulas": ["y ~ x", "y ~ poly(x, 2) + g", "y ~ x + z + offset(t / 9)"]}),
    ],
)
def test_other_analyses_give_the_answer_of_the_whole(split, analysis, fields):
    fields = {name: each for name, each in ({"formula": "log(y) ~ x * g + z"} | fields).items() if each is not None}
    assert_same_answer(analysis(split(TABLE), **fields), analysis(TABLE, **fields), "press", "no_press", "leverage_one")


@pytest.mark.parametrize("name", [name for name in ANALYSES if name != "summarize"])
def test_every_analysis_answers_as_in_memory_or_says_that_it_needs_the_rows(split, name):
    fields = dict(ANALYSES[name].request_type.example)
    table = pa.table(fields.pop("data", SAMPLE))
    try:
        answer = ANALYSES[name](split(table), **fields)
    except NeedsRows:
        assert name not in ("fit", "anova", "hypothesis", "partial-r2", "standardized", "collinearity", "select")
    else:
        assert_same_answer(answer, ANALYSES[name](table, **fields), "press", "no_press")


def test_a_model_exported_by_passes_predicts_alike(split):
    new = TABLE.head(20).assign(x=np.arange(20))
    found, expected = (
        betahat.ridge(each, "y ~ x + g", export=True).to_dict()["model"] for each in (split(TABLE), TABLE)
    )
    assert_same_answer(betahat.predict(model=found, new_data=new), betahat.predict(model=expected, new_data=new))


@pytest.mark.parametrize(
    ("texts", "term"),
    [
        (["10", "2.50", "north", "south", "east", "NA"], "v"),
        (["1", "2.5", "1e1", "n/a", None], "v"),
        (["1", "2.0", "10", "n/a"], "C(v)"),
        (["01234", "20000", "30000", "n/a"], "v"),
        (["7", "9007199254740992", "9007199254740993"], "C(v)"),
        (["7", "", "unknown", "8", "9", "null"], "C(v)"),
        (["2024-01", "2024-02", "2024-03"], "month(v)"),
        (["2024-01-31T23:00:00-05:00", "2024-02-10T10:00:00+01:00", None], "month(v)"),
        (["01/02/2020", "03/02/2020", "25/02/2020"], "v"),
        (["1,5", "1,250", "3"], "v"),
        (["true", "FALSE", None], "v"),
    ],
)
def test_text_has_the_type_of_the_whole_column(split, texts, term):
    table = TABLE.assign(v=np.repeat(np.array(texts, object), len(TABLE) // len(texts) + 1)[: len(TABLE)])
    assert_same_answer(betahat.fit(split(table, 1, 12), f"y ~ x + {term}"), betahat.fit(table, f"y ~ x + {term}"))


def test_declared_orders_long_ids_and_batches_without_a_value(split):
    table = TABLE.assign(
        g=pd.Categorical(TABLE.g, ["rare", "c", "b", "a"], ordered=True),
        site=np.where(TABLE.site > 9, TABLE.site + 2**60, TABLE.site),
        h=TABLE.h.where(TABLE.index > 150),
        when=TABLE.when.where(TABLE.index > 150),
    )
    fields = {"formula": "y ~ g + x", "where": 'h == "p" | when > "2024-02-01"', "covariance": "CR1", "cluster": "site"}
    assert_same_answer(betahat.fit(split(table.sort_values("site"), 2, 30), **fields), betahat.fit(table, **fields))
    assert_same_answer(betahat.fit(split(table), **fields), betahat.fit(table, **fields))


@pytest.mark.parametrize(
    ("fields", "error", "reason"),
    [
        ({"formula": "y ~ lag(x)", "time": "t"}, NeedsRows, "'lag\\(x\\)' needs the rows in order"),
        ({"formula": "y ~ x | site"}, NeedsRows, "Absorbing"),
        ({"variance": "x"}, NeedsRows, "iteration"),
        ({"covariance": "HAC"}, NeedsRows, "HAC needs the rows in order"),
        ({"errors": "ar1"}, NeedsRows, "ar1 needs the rows in order"),
        ({"where": "row() > 3"}, NeedsRows, "in order"),
        ({"where": "abs(scale(x)) < 2"}, NeedsRows, "in a condition"),
        ({"covariance": "CR1", "cluster": ["site", "h"]}, NeedsRows, "Two columns"),
        ({"where": "x > 99"}, TooFewRows, "300 did not pass"),
        ({"formula": 'y ~ C(g, ref = "d")'}, InvalidValue, "reference level"),
        ({"formula": "y ~ z", "missing": "error"}, InvalidValue, "within one batch"),
        ({"formula": "y ~ cased"}, InvalidValue, "differ only in case"),
        ({"formula": "y ~ id"}, InvalidValue, "identifier"),
        ({"formula": "y ~ stray"}, InvalidValue, "'stray'"),
        ({"formula": "y ~ C(x):C(t)"}, TooLarge, "levels"),
    ],
)
def test_what_passes_cannot_do_is_refused_with_the_reason(split, fields, error, reason):
    table = TABLE.assign(
        cased=["West"] + ["west", "east"] * 149 + ["east"],
        id=[f"u{row}" for row in TABLE.index],
        stray=["oops", *map(str, TABLE.x[1:])],
    )
    with pytest.raises(error, match=reason):
        betahat.fit(split(table, 0, 2), **{"formula": "y ~ x"} | fields)


def test_approximate_knots_are_close_and_named(split, monkeypatch):
    monkeypatch.setattr(learning, "MOST_EXACT_VALUES", 200)
    found, exact = (betahat.fit(each, "y ~ ns(x, 3)", export=True) for each in (split(TABLE), TABLE))
    assert found.conventions["knots"] == "approximate quantiles"
    knots, true = (each.model.learned["ns(x, 3)"] for each in (found, exact))
    assert (knots[0], knots[-1]) == (true[0], true[-1])
    assert [(TABLE.x < knot).mean() for knot in knots[1:-1]] == pytest.approx([1 / 3, 2 / 3], abs=0.015)
    assert "knots" not in betahat.fit(split(TABLE), "y ~ ns(x, knots = c(10))").conventions


class Recorded(sources.Partitions):
    """Notes the columns that each pass reads, and may lose a row with each."""

    def __init__(self, loses=0):
        super().__init__(TABLE.columns)
        self.passes, self.loses = [], loses

    def reduce(self, step, columns, work):
        self.passes.append(set(columns))
        return sources.fold(pa.table(TABLE[columns][self.loses * len(self.passes) :]).to_batches(), work)


def test_passes_are_few_and_read_only_the_columns_used(monkeypatch):
    monkeypatch.setattr("betahat.analyses.analysis.partitions_in", lambda data: data)
    betahat.fit(plain := Recorded(), "y ~ x * g", where="t > 1")
    assert plain.passes == [{"y", "x", "g", "t"}]
    betahat.fit(clustered := Recorded(), "y ~ scale(x) + poly(z, 2)", covariance="CR1", cluster="site")
    assert clustered.passes == [{"y", "x", "z", "site"}] * 3
    with pytest.raises(InvalidValue, match="changed between two passes"):
        betahat.fit(Recorded(loses=5), "y ~ x", covariance="HC1")


def test_the_command_takes_a_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "BATCH_ROWS", 70)
    for level, rows in TABLE.groupby("g"):
        (tmp_path / f"data/g={level}").mkdir(parents=True)
        # The first file has whole numbers where the others have doubles.
        pq.write_table(
            pa.table({"y": rows.y, "t": rows.t if level == "a" else rows.t + 0.5}),
            tmp_path / f"data/g={level}/0.parquet",
        )
    main(["fit", str(tmp_path / "data"), "y ~ .", "--covariance", "HC3", "-o", str(tmp_path / "fit.json")])
    expected = betahat.fit(TABLE.assign(t=TABLE.t + 0.5 * (TABLE.g != "a")), "y ~ t + g", covariance="HC3")
    assert_same_answer(json.loads((tmp_path / "fit.json").read_text()), expected)


def test_a_dataset_keeps_its_filter_its_partition_keys_and_columns_that_a_file_lacks(tmp_path):
    table = pa.table(TABLE[["y", "x", "g"]].assign(h=pd.Categorical(TABLE.h, ["q", "p"], ordered=True)))
    pq.write_to_dataset(table, tmp_path, ["g"], row_group_size=50)
    pq.write_table(table.select(["y"]), tmp_path / "g=c/older.parquet")
    whole = ds.dataset(tmp_path, partitioning=ds.HivePartitioning.discover(infer_dictionary=True))
    for dataset in (whole, whole.filter(ds.field("x") > 9)):
        assert_same_answer(betahat.fit(dataset, "y ~ x + g + h"), betahat.fit(dataset.to_table(), "y ~ x + g + h"))


def test_a_folder_of_other_files_or_none_is_refused(tmp_path):
    with pytest.raises(UnreadableFile, match="no Parquet file"):
        betahat.fit(tmp_path, "y ~ x")
    (tmp_path / "notes.txt").write_text("These are not rows.")
    with pytest.raises(UnreadableFile, match=r"notes\.txt"):
        betahat.fit(tmp_path, "y ~ x")
    with pytest.raises(BetahatError, match="no rows"):
        betahat.fit(ds.dataset(pa.table(TABLE)[:0]), "y ~ x")


def test_progress_shows_on_a_terminal_only(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_PATIENCE_SECONDS", 0)
    for is_terminal in (False, True):
        monkeypatch.setattr("sys.stderr.isatty", lambda answer=is_terminal: answer)
        with progress.progress("Pass 1: factoring", "rows", lambda: 100):
            time.sleep(0.1)
        assert ("Pass 1: factoring" in capsys.readouterr().err) == is_terminal
