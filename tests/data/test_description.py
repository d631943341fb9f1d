from dataclasses import asdict

import pytest

from betahat.data.description import LevelCount, describe_table
from tests.data.samples import SALES, as_json, read


def test_each_column_is_summed_up_and_the_ends_are_shown_as_read():
    found = describe_table(read(as_json(SALES | {"bad": [1, 2, 3, 4, 5, 6, "x", None]})))
    sales, units, region, day, promo, bad = found.columns
    assert (sales.min, sales.max, sales.missing) == (-20.25, 15678.75, 1)
    assert units.mean == pytest.approx(sum(SALES["units"]) / 8)
    assert region.levels == [LevelCount("North", 3), LevelCount("São Paulo", 2), LevelCount("West End", 2)]
    assert (day.min, day.max, day.mean) == ("2024-01-05", "2024-03-08", "2024-02-05T12:00:00")
    assert (promo.type, promo.min, bad.type) == ("boolean", None, "invalid")
    assert "'x' in row 6" in bad.problem
    assert found.head[4] == {"sales": None, "units": 41, "region": None, "day": "2024-02-10", "promo": True, "bad": 5}
    assert [row["bad"] for row in found.tail] == [4, 5, 6, "x", None]


def test_dates_are_shown_by_their_own_clock():
    found = describe_table(read(as_json({"at": ["2024-01-01 00:00+01:00", "2024-07-01 08:30-03:30", None]})))
    assert [row["at"] for row in found.head] == ["2024-01-01T00:00:00+01:00", "2024-07-01T08:30:00-03:30", None]


def test_ids_are_counted_exactly_and_alike_before_and_after_use():
    ids = ["guest" if n % 50 == 0 else "NA" if n % 50 == 1 else f"user{n}@example.org" for n in range(30_000)]
    table = read(as_json({"id": ids}))
    before = describe_table(table)
    assert (before.columns[0].missing, before.columns[0].levels[0]) == (600, LevelCount("guest", 600))
    assert [row["id"] for row in before.head[:3]] == ["guest", None, "user2@example.org"]
    table.column("id").read()
    assert describe_table(table) == before


@pytest.mark.parametrize("cells", [[], [None], [1e308, 1e308]])
def test_every_figure_is_finite_or_null(cells):
    column = asdict(describe_table(read(as_json({"x": cells}))).columns[0])
    assert column["mean"] == column["min"] == (cells or [None])[0]
