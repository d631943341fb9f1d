"""Listing rows, with what a model made of each."""

import pytest

import betahat

DATA = {
    "id": [123456789012, 2, 3, 4, 5, 6, 7, 8, 9],
    "y": [1.5, 2.0, None, 4.5, 5.0, 7.5, 6.0, 9.0, 8.5],
    "x": [1, 2, 3, 4, 5, 6, 7, 8, 10],
    "w": [1, 0, 1, 1, 1, 1, 1, 1, 1],
    "status": ["a", "a", "a", "a", "b", "b", "b", "c", "a"],
}
MODEL = {"formula": "y ~ x | status", "weights": "w", "where": "row() != 3"}


def test_without_a_model_every_row_is_used(post):
    answer = post("rows", data=DATA)
    assert (answer["values"], answer["status"], answer["row"]) == (DATA, ["used"] * 9, list(range(9)))


def test_each_row_has_the_reason_that_the_fit_counts(post):
    answer = post("rows", data=DATA, only="left_out", **MODEL)
    assert answer["row"] == [1, 2, 3, 7]
    assert answer["status"] == ["zero_weight", "missing", "filtered", "singleton"]
    assert answer["rows"] == post("fit", data=DATA, **MODEL)["rows"]


def test_rows_keep_their_numbers_under_time(post):
    answer = post("rows", data=DATA | {"t": list(range(9, 0, -1))}, formula="y ~ lag(x, 1)", time="t", only="left_out")
    assert answer["row"] == [2, 8]


def test_numbers_keep_their_order_and_come_in_pages(post):
    answer = post("rows", data=DATA, numbers=[8, 2, 5, 0], only="used", offset=1, limit=1, **MODEL)
    assert (answer["matching"], answer["row"], answer["values"]["y"]) == (3, [5], [7.5])
    assert post("rows", data=DATA, offset=10**30)["row"] == []


@pytest.mark.parametrize("numbers", [[9], [-1], [10**30]])
def test_a_row_that_is_not_there_is_refused(refusal, numbers):
    assert "`numbers" in refusal("rows", data=DATA, numbers=numbers)["detail"]


def test_a_table_keeps_an_id_whole_and_a_column_named_status():
    result = betahat.rows(DATA, limit=1)
    assert "123456789012" in result.render("text")
    assert result.render("csv").splitlines()[0].replace('"', "") == "row,status_,id,y,x,w,status"
