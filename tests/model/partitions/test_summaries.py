import numpy as np
import pyarrow as pa
import pytest

import betahat
from betahat.errors import InvalidValue, UnknownColumn
from tests.made_up import columns, field, figures, notices, staff

TABLE = staff()[["y", "x", "z", "w"]]


def summary_of(table):
    covariance = table.cov().to_numpy().tolist() if len(table) > 1 else None
    return {"n": len(table), "columns": list(table), "means": table.mean().tolist(), "covariance": covariance}


@pytest.mark.parametrize("formula", ["y ~ .", "x ~ 0 + w + y"])
@pytest.mark.parametrize(
    ("path", "fields"),
    [
        ("fit", {}),
        ("extra-ss", {"test": ["w"], "given": []}),
        ("hypothesis", {"constraints": ["w = 0.1"]}),
        ("anova", {"type": 1}),
        ("anova", {"type": 3}),
        ("partial-r2", {}),
        ("standardized", {}),
        ("collinearity", {}),
        ("predict", {"new_data": {"x": [10], "z": [5], "w": [2], "y": [28]}}),
    ],
)
def test_a_summary_answers_as_its_rows_do(analyse, path, fields, formula):
    pieces = [summary_of(TABLE[:1]), summary_of(TABLE[1:30][["w", "y", "z", "x"]]), summary_of(TABLE[30:])]
    pieces.append({"n": 0, "columns": [], "means": []})
    expected = figures(analyse(path, data=columns(TABLE), formula=formula, **fields))
    for summary in (summary_of(TABLE), pieces):
        assert figures(analyse(path, summary=summary, formula=formula, **fields)) == pytest.approx(expected, rel=1e-9)


def test_a_printed_triangle_of_correlations_is_enough(analyse):
    printed = [[None, None, None], [0.52, None, None], [0.31, 0.18, None]]
    summary = {"n": 200, "columns": ["y", "a", "b"], "means": [0, 0, 0], "std_devs": [1, 1, 1], "correlation": printed}
    answer = analyse("fit", summary=summary, formula="y ~ a + b")
    assert field(answer["coefficients"], "standardized")[1:] == pytest.approx(
        np.linalg.solve([[1, 0.18], [0.18, 1]], [0.52, 0.31])
    )
    assert not answer["notices"]


@pytest.mark.parametrize("correlation", [0.99, 1 - 1.2345e-11, 1])
def test_a_summary_too_ill_conditioned_for_its_digits_says_so(analyse, correlation):
    matrix = [[1, 0.5, 0.5], [0.5, 1, correlation], [0.5, correlation, 1]]
    summary = {"n": 50, "columns": ["y", "a", "b"], "means": [1, 2, 3], "std_devs": [1, 1, 1], "correlation": matrix}
    assert "ill_conditioned" in notices(analyse("fit", summary=summary, formula="y ~ a + b"))


def test_a_total_column_in_a_summary_is_aliased(analyse):
    table = TABLE.assign(total=TABLE.x + TABLE.z)
    assert "total = x + z" in notices(analyse("fit", summary=summary_of(table), formula="y ~ ."))["aliased"]


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"covariance": [[1, 2], [2, 1]]}, "invalid_value"),
        ({"covariance": [[1, 0.5], [0.2, 1]]}, "invalid_value"),
        ({"covariance": [[-1, 0], [0, 1]]}, "invalid_value"),
        ({"covariance": [[0, 0.5], [0.5, 1]]}, "invalid_value"),
        ({"covariance": [[1, None], [None, 1]]}, "invalid_value"),
        ({"covariance": [[1, 0], [0]]}, "invalid_request"),
        ({"covariance": None}, "invalid_request"),
        ({"std_devs": [1, 1]}, "invalid_request"),
        ({"columns": ["y", "y"]}, "invalid_request"),
        ({"means": [0]}, "invalid_request"),
        ({"n": 0}, "too_few_rows"),
        ({"n": 1}, "too_few_rows"),
    ],
)
def test_an_impossible_summary_is_refused(error_of, change, code):
    summary = {"n": 9, "columns": ["y", "x"], "means": [0, 0], "covariance": [[1, 0], [0, 1]]} | change
    assert error_of("fit", summary=summary, formula="y ~ x")["code"] == code


@pytest.mark.parametrize(
    "fields",
    [
        *({"formula": each} for each in ("log(y) ~ x", "y ~ x:z", "y ~ I(x^2)", "y ~ x + offset(z)")),
        *({"formula": "y ~ x"} | each for each in ({"weights": "w"}, {"where": "x > 0"}, {"covariance": "HC3"})),
    ],
)
def test_what_needs_the_rows_says_so(error_of, fields):
    assert error_of("fit", summary=summary_of(TABLE), **fields)["code"] == "needs_rows"


def test_summarize_gives_the_fit_of_sorted_timestamps_with_gaps(analyse):
    rng = np.random.default_rng(1)
    t = 1.7e12 + np.arange(5000.0)
    flag = rng.random(5000) < 0.3
    data = {"t": t.tolist(), "flag": flag.tolist(), "y": ((t - t[0]) / 1000 + flag + rng.normal(size=5000)).tolist()}
    data["y"][:70] = [None] * 70
    summary = betahat.summarize(pa.table(data | {"note": ["unused"] * 5000}).to_batches(64), ["y", "t", "flag"])
    answer, direct = analyse("fit", summary=summary, formula="y ~ ."), analyse("fit", data=data, formula="y ~ .")
    assert figures(answer) == pytest.approx(figures(direct), rel=1e-10)
    assert (answer["rows"]["missing"], "rows_dropped" in notices(answer)) == (70, True)


def test_summarize_takes_no_rows_and_refuses_what_is_not_numbers():
    assert betahat.summarize([])["n"] == 0
    batches = pa.table({"y": [1.0, 2.0], "g": ["a", "b"]}).to_batches()
    with pytest.raises(InvalidValue, match="'g'"):
        betahat.summarize(batches)
    with pytest.raises(UnknownColumn):
        betahat.summarize(batches, ["y", "x"])


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ 0 + x"])
@pytest.mark.parametrize(("path", "more"), [("fit", {"export": True}), ("ridge", {}), ("collinearity", {})])
def test_a_mean_near_the_end_of_a_doubles_range_is_refused_by_name(error_of, formula, path, more):
    summary = {"n": 50, "columns": ["x", "y"], "means": [1, 1e308], "covariance": [[1, 0.5], [0.5, 1]]}
    assert "'y' is too large" in error_of(path, summary=summary, formula=formula, **more)["detail"]
