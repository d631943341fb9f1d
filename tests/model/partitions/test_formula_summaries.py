"""A summary that carries its formula answers as its rows would. All data is made up."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pytest

import betahat
from betahat.cli import main
from betahat.errors import BetahatError, InvalidRequest, InvalidValue, NeedsRows
from tests.made_up import assert_same_answer, columns, sales

SAVED = Path(__file__).parent / "saved_summaries"
TABLE = sales().dropna()
FORMULA = "y ~ g * x + h + poly(z, 2) + offset(t / 100)"


def stored(*arguments, **fields):
    return json.loads(betahat.summarize(*arguments, **fields).render("json"))["summary"]


@pytest.mark.parametrize(
    ("analysis", "fields"),
    [
        (betahat.fit, {}),
        (betahat.hypothesis, {"constraints": ["g[b] = g[c]"]}),
        (betahat.anova, {"type": 3}),
        (betahat.select, {}),
        (betahat.importance, {}),
        (betahat.lasso, {"penalty": 0.1}),
    ],
)
def test_a_summary_brings_its_formula_and_row_fields(analysis, fields):
    model = {"formula": FORMULA, "weights": "w", "where": "site != 3"}
    assert_same_answer(analysis(summary=stored(TABLE, **model), **fields), analysis(TABLE, **model, **fields))


@pytest.mark.parametrize(
    "fields",
    [
        {"formula": "y ~ h + x"},
        {"formula": "y ~ 0 + x:g + h"},
        {"formula": 'y ~ x * C(g, ref = "c")', "levels": {"h": ["q", "p"]}},
        {"formula": "y ~ g", "levels": {"g": ["rare", "c", "b", "a"]}},
        {"formula": "x ~ g + poly(z, 2)"},
        {"response": "y", "predictors": ["x"]},
    ],
)
def test_sub_models_equal_their_own_fits(fields):
    assert_same_answer(betahat.fit(summary=stored(TABLE, FORMULA), **fields), betahat.fit(TABLE, **fields))


def test_the_service_makes_one_and_predicts_from_it(client):
    data, new = columns(TABLE.drop(columns="when")), {"x": [9, 99], "g": ["b", "rare"], "w": [1, 2]}
    model = {"formula": "y ~ scale(x) * g", "weights": "w"}
    summary = client.post("/v1/summarize", json={"data": data, **model}).json()["summary"]
    found, expected = (
        client.post("/v1/predict", json={"new_data": new, **fields}).json()["predictions"]
        for fields in ({"summary": summary}, {"data": data, **model})
    )
    assert_same_answer(found, expected)
    assert found["status"] == ["ok", "extrapolation"]


def test_its_size_does_not_grow_with_the_rows():
    small, large = (json.dumps(stored(sales(n=n), FORMULA)) for n in (300, 30_000))
    assert len(large) < 1.1 * len(small)


@pytest.mark.parametrize("order", ["g", "x", "stamp"])
@pytest.mark.parametrize(
    "fields",
    [
        {"formula": FORMULA, "weights": "w"},
        {"formula": "scale(y) ~ 0 + center(x):g + scale(stamp):poly(z, 2) + offset(center(t))"},
        {"formula": "y ~ poly(stamp, 4) + h:x + x", "weights": "count", "weight_kind": "frequency"},
        {"formula": "y ~ ns(x, knots = c(9, 11), Boundary.knots = c(0, 20)) + month(when) + flag", "where": "t > 5"},
    ],
)
def test_adding_rows_equals_a_refit(fields, order):
    # From the end, so that the reference level comes last.
    table = sales().sort_values(order, ascending=False)
    summary = stored(table[:40], **fields)
    for rows in (table[40:41], table[:0], ds.dataset(pa.table(table[41:200])), ds.dataset(pa.table(table[:0]))):
        summary = stored(rows, summary=summary)
    expected = betahat.fit(table, **fields)
    assert_same_answer(betahat.fit(summary=stored(table[200:], summary=summary)), expected)
    assert_same_answer(betahat.fit(summary=[betahat.summarize(table[200:], **fields), summary]), expected)


def test_new_rows_keep_the_type_of_a_column():
    first, second = TABLE[:200], TABLE[200:].assign(g=np.where(TABLE.h[200:] == "p", "1", "2"))
    summary = stored(second, summary=stored(first, "y ~ g + x"))
    assert summary["variables"][0]["levels"] == ["1", "2", "a", "b", "c"]
    with pytest.raises(InvalidValue, match="one type"):
        stored(second.assign(x=second.h), summary=summary)
    with pytest.raises(InvalidValue, match="only in case"):
        stored(second.assign(g="A"), summary=summary)


@pytest.mark.parametrize(
    ("formula", "call", "error", "reason"),
    [
        ("y ~ ns(x, 3)", lambda s: stored(TABLE, summary=s), NeedsRows, r"move the knots.*knots = c\(8\.9"),
        ("y ~ I(scale(x)^2)", lambda s: stored(TABLE, summary=s), NeedsRows, "inside another"),
        ("y ~ x + g", lambda s: stored(TABLE, "y ~ x", summary=s), InvalidRequest, "own formula"),
        ("y ~ x + g", lambda s: betahat.fit(summary=s, formula="y ~ x * g"), NeedsRows, "'x:g' needs the rows"),
        ("y ~ C(count)", lambda s: betahat.fit(summary=s, formula="y ~ count"), NeedsRows, "'count' needs the rows"),
        ("y ~ count", lambda s: betahat.fit(summary=s, levels={"count": [1, 2, 3]}), NeedsRows, "needs the rows"),
        ("y ~ x", lambda s: betahat.fit(summary=s, where="x > 9"), NeedsRows, "`where`"),
        ("y ~ x", lambda s: betahat.fit(summary=s, covariance="HC1"), NeedsRows, "`covariance`"),
        ("y ~ x", lambda s: betahat.diagnostics(summary=s), NeedsRows, "rows"),
        ("y ~ x * z", lambda s: betahat.standardized(summary=s, method="refit"), NeedsRows, "refit"),
        ("y ~ x", lambda s: betahat.fit(summary=[s, stored(TABLE, "y ~ z")]), InvalidRequest, "differ in `formula`"),
        ("y ~ x", lambda s: betahat.fit(summary=s | {"format_version": 2}), InvalidRequest, "later"),
    ],
)
def test_what_a_summary_cannot_do_is_refused(formula, call, error, reason):
    with pytest.raises(error, match=reason):
        call(stored(TABLE, formula))


def damaged(value):
    """Yields the value with one part of it changed, for each part and several changes."""
    if isinstance(value, dict):
        yield {}
        yield from (value | {key: each} for key, item in value.items() for each in damaged(item))
    elif isinstance(value, list) and value:
        yield from ([], value[1:], value + value[:1])
        yield from ([each, *value[1:]] for each in damaged(value[0]))
        yield from ([*value[:-1], each] for each in damaged(value[-1]))
    else:
        yield from (None, "x", ["a"]) if not isinstance(value, int | float) else (0, -1, 1e308, 1e-300)


def test_a_damaged_summary_is_refused_or_answered_but_never_crashes():
    summary, refused = stored(TABLE, "y ~ scale(x) + h"), 0
    for each in damaged(summary):
        try:
            betahat.predict(summary=each, new_data=TABLE[:2])
            betahat.fit(summary=betahat.summarize(TABLE[:2], summary=each))
        except BetahatError:
            refused += 1
    assert refused > 150
    with pytest.raises(InvalidRequest, match=r"^`summary\.n` [^.]*\.$"):
        betahat.fit(summary=summary | {"n": "many"})


def test_the_command_adds_a_file_to_a_stored_summary(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE[:100].to_parquet("first.parquet")
    TABLE[100:].to_parquet("second.parquet")
    main(["summarize", "first.parquet", FORMULA, "-o", "summary.json"])
    main(["summarize", "second.parquet", "--summary", "summary.json", "-o", "summary.json"])
    main(["fit", "--summary", "summary.json", "-o", "fit.json"])
    assert_same_answer(json.loads(Path("fit.json").read_text()), betahat.fit(TABLE, FORMULA), "notices")


def test_a_summary_of_the_first_release_still_fits():
    saved = json.loads((SAVED / "unversioned.json").read_text())
    answer = betahat.fit(summary=saved["summary"], formula=saved["formula"]).to_dict()
    assert saved["rows"].items() <= answer["rows"].items()
    for found, expected in zip(answer["coefficients"], saved["coefficients"], strict=True):
        assert_same_answer({key: found[key] for key in expected}, expected)
    with pytest.raises(InvalidRequest, match="holds no formula"):
        betahat.summarize(TABLE, summary=saved["summary"])


@pytest.mark.parametrize("response", ["log(y)", "sqrt(y)"])
def test_a_summary_says_why_it_has_no_mean_in_original_units(response):
    data, formula, row = {"x": [1, 2, 3, 4, 5], "y": [2, 3, 7, 8, 15]}, f"{response} ~ x", {"x": 3}
    summary = betahat.summarize(data, formula).to_dict()["summary"]
    assert "no_smearing" in [each.code for each in betahat.predict(summary=summary, new_data=row).notices]
    assert not betahat.predict(data, formula, new_data=row).notices
