"""Whatever is sent, the readers raise only our own errors, and what they return is sound."""

import gzip
import io
import random
import zipfile
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pytest

from betahat.data.arrow import table_from_bytes, table_to_bytes
from betahat.data.values import Numbers
from betahat.errors import BetahatError, InvalidValue
from betahat.limits import Budget, Limits, within
from tests.data.samples import SALES, as_csv, as_ipc, as_json, as_parquet, as_xlsx, read, rows_of

ROUNDS = 200
PIECES = [
    *"0123456789.,-+ e%$€()/:'T\"\\\0\n\t;|²٣−年",
    *("", "00", "12", "2024", "999", "NA", "true", "Jan", "pm", "Total", "1e999", "2024-01-31", "\r", "é", "#"),
]
OPTIONS = {
    "decimal": [".", ","],
    "date_order": ["dmy", "mdy", "ymd"],
    "label_case": ["merge", "keep"],
    "header": [True, False],
    "skip": [0, 2, 50],
    "skip_footer": [0, 1, 50],
    "total_row": ["drop"],
    "short_rows": ["pad"],
    "row_names": ["drop", "keep"],
    "delimiter": [",", " ", ";", "1"],
}


def random_text(rng):
    return "".join(rng.choices(PIECES, k=rng.choice([0, 1, 1, 2, 3, 6])))


def random_options(rng, names=tuple(OPTIONS)):
    return {name: rng.choice(OPTIONS[name]) for name in names if rng.random() < 0.15}


def damaged(rng, content):
    data = bytearray(content)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(data))
        data[at : at + rng.choice([1, 1, 1, 0, 4])] = rng.choice([rng.randbytes(1), rng.choice(PIECES).encode()])
    return bytes(data[: rng.randrange(len(data) + 1)] if rng.random() < 0.1 else data)


def is_readable(content, options):
    try:
        with within(Budget(Limits(max_unpacked_mb=16))):
            table = read(content, **options)
    except BetahatError:
        return False
    assert table_from_bytes(table_to_bytes(table)).digest == table.digest
    for column in table.columns.values():
        numbers, unreadable = column.numbers_where_possible()
        assert len(numbers.values) == table.n_rows
        assert np.isnan(numbers.values[unreadable]).all()
        assert not np.isinf(numbers.values).any()
        assert 0 <= column.describe()[1] <= table.n_rows
        with suppress(InvalidValue):
            categories = column.categories(["NA", "1.0"])
            assert len(set(categories.levels)) == len(categories.levels)
            assert set(categories.codes.tolist()) - {-1} == set(range(len(categories.levels)))
            if isinstance(typed := column.read(), Numbers):
                assert np.array_equal(typed.values, numbers.values, equal_nan=True)
    return True


def test_random_cells():
    rng = random.Random(0)
    others = [None, 1, -2.5, True, [], {}, 2**64, 1e300, "1,234", "03/04/2020", "5%"]
    for _ in range(4 * ROUNDS):
        cells = [random_text(rng) if rng.random() < 0.7 else rng.choice(others) for _ in range(rng.randint(0, 4))]
        assert is_readable(as_json({"x": cells}), random_options(rng, ("decimal", "date_order", "label_case")))


def test_random_grids():
    rng = random.Random(1)
    outcomes = set()
    for _ in range(2 * ROUNDS):
        width, delimiter = rng.randint(1, 4), rng.choice(",;\t ")
        cells = [random_text(rng) if rng.random() < 0.4 else str(rng.randint(0, 9)) for _ in range(6 * width)]
        lines = [delimiter.join(cells[start : start + width]) for start in range(0, rng.randint(0, 6) * width, width)]
        header = [delimiter.join("abcd"[:width])] * rng.randint(0, 1)
        outcomes.add(is_readable("\n".join(header + lines), random_options(rng)))
    assert outcomes == {True, False}


@pytest.mark.parametrize(
    "content",
    [
        as_csv(rows_of(SALES)),
        gzip.compress(as_csv(rows_of(SALES)), mtime=0),
        as_json(SALES),
        as_parquet(SALES, compression="none"),
        as_ipc(SALES),
        as_ipc(SALES | {"region": pa.array(SALES["region"]).dictionary_encode()}, pa.ipc.new_stream, compression="lz4"),
    ],
    ids=["csv", "gzip", "json", "parquet", "arrow file", "arrow stream"],
)
def test_damaged_files(content):
    rng = random.Random(2)
    assert is_readable(content, {})
    assert not all([is_readable(damaged(rng, content), {}) for _ in range(ROUNDS)])  # noqa: C419


def test_damaged_workbooks():
    rng = random.Random(3)
    with zipfile.ZipFile(io.BytesIO(as_xlsx(sales=rows_of(SALES)))) as archive:
        members = {name: archive.read(name) for name in archive.namelist() if "theme" not in name}
    outcomes = set()
    for _ in range(ROUNDS):
        victim = rng.choice([*members, *["xl/worksheets/sheet1.xml"] * 8])
        file = io.BytesIO()
        with zipfile.ZipFile(file, "w") as archive:
            for name, member in members.items():
                archive.writestr(name, damaged(rng, member) if name == victim else member)
        content = damaged(rng, file.getvalue()) if rng.random() < 0.2 else file.getvalue()
        outcomes.add(is_readable(content, random_options(rng, ("header", "skip", "skip_footer"))))
    assert outcomes == {True, False}
