"""Long columns are typed in bulk, and must read exactly as Python reads each cell. The orders are made up."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
import pytest

from betahat.data.arrow import table_from_bytes, table_to_bytes
from betahat.errors import InvalidValue
from tests.data.samples import as_csv, as_ipc, as_json, as_parquet, column_of, contents, plain, read, rows_of

N = 40_000
RNG = np.random.default_rng(0)
CENTS = RNG.integers(-(10**9), 10**9, N) // 10 ** RNG.integers(0, 5, N)
MOMENTS = [datetime(1990, 1, 1, tzinfo=UTC) + timedelta(minutes=n) for n in RNG.integers(0, 2 * 10**7, N).tolist()]
EMAILS = [f"{n * 2654435761 % 2**32:x}@example.org" for n in range(N)]


@pytest.mark.parametrize(
    "write",
    [
        lambda amount: f"${amount:,.2f}",
        lambda amount: f"\u00a0{amount:,.2f}\u00a0€".translate(str.maketrans(".,-", ",.−")),
        lambda amount: f" ({-amount:,.2f}) " if amount < 0 else f"{amount:.2f}",
        lambda amount: f"{amount:.16e}",
        lambda amount: f"{amount:.2f}".translate(str.maketrans("0123456789", "０１２３４５６７８９")),
    ],
)
def test_amounts_are_rounded_as_python_rounds_them(write):
    amounts = (CENTS / 100).tolist()
    assert plain(column_of(*map(write, amounts), "n/a", None).read()) == [*amounts, None, None]


@pytest.mark.parametrize("pattern", ["%Y-%m-%d %H:%M:%S", "%m/%d/%Y %H:%M", "%-d.%-m.%Y %-H:%M", "%b %-d, %Y %I:%M %p"])
def test_moments_are_those_that_python_wrote(pattern):
    typed = column_of(*(moment.strftime(pattern) for moment in MOMENTS)).read()
    assert plain(typed) == [moment.timestamp() / 86_400 for moment in MOMENTS]


def test_one_bad_cell_in_a_long_column_is_found():
    cells = [f"${n}.50" for n in range(N)]
    cells[31_234] = "pending"
    with pytest.raises(InvalidValue, match="'pending' in row 31234"):
        column_of(*cells).read()


def test_ids_that_recur_far_apart_are_one_level():
    ids = [*EMAILS, "NA", " NA ", "", f" {EMAILS[0]}"]
    column = column_of(*ids)
    assert column.describe() == ("text", 3)
    for found in (column.categories(), column.read(), column.read()):
        assert (plain(found), len(found.levels)) == ([*EMAILS, None, None, None, EMAILS[0]], N)


def test_long_orders_are_one_table_in_every_format():
    orders = {
        "email": [None, *EMAILS[1:]],
        "placed": [moment.replace(tzinfo=None) for moment in MOMENTS],
        "region": [("North", "South", None)[n % 3] for n in range(N)],
        "customer": [f"c{n % 5000}" for n in range(N)],
        "amount": (CENTS / 100).tolist(),
    }
    rows = [dict(zip(orders, row, strict=True)) for row in rows_of(orders)[1:]]
    files = [as_csv(rows_of(orders)), as_json(orders), as_json(rows), as_ipc(orders, batch_rows=7000)]
    tables = [*map(read, files), read(as_parquet(orders, row_group_size=15_000))]
    tables.append(table_from_bytes(table_to_bytes(tables[0])))
    assert len({table.digest for table in tables}) == 1
    assert contents(tables[-1])["email"] == orders["email"]


def test_a_column_of_ids_takes_little_more_than_its_text():
    table = read(as_ipc({"email": pa.array(EMAILS)}, compression="lz4"))
    assert table.nbytes < 3 * sum(map(len, EMAILS))


@pytest.mark.parametrize(
    ("cell", "description"),
    [
        (lambda n: f"{n:07}", ("text", 0)),
        (lambda n: EMAILS[n] if n % 4 == 0 else "guest", ("text", 0)),
        (lambda n: EMAILS[n] if n % 4 == 0 else "NA", ("text", 3 * N // 4)),
        (lambda n: EMAILS[n] if n % 4 == 0 else "0", ("invalid", 0)),
        (lambda n: f"{n} kg", ("invalid", 0)),
        (lambda n: str(n) if n % 100 == 0 else "<0.5" if n % 2 else f"{n}.5", ("invalid", 0)),
    ],
)
def test_a_sample_decides_as_the_whole_would(cell, description):
    assert column_of(*map(cell, range(N))).describe() == description
    assert column_of(*map(cell, range(400))).describe()[0] == description[0]
