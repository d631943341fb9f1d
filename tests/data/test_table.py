import gzip
import io
import tracemalloc
import zipfile

import numpy as np
import pyarrow as pa
import pytest

from betahat.data.arrow import table_from_arrow, table_from_bytes, table_to_bytes
from betahat.data.readers.files import ReadOptions, read_file
from betahat.data.readers.json_table import table_from_json
from betahat.errors import InvalidValue, UnreadableFile
from tests.data.samples import SALES, as_csv, as_ipc, as_json, as_parquet, as_xlsx, contents, read, rows_of

ROWS = [dict(zip(SALES, row, strict=True)) for row in rows_of(SALES)[1:]]


def zipped(content):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("sales", content)
    return file.getvalue()


@pytest.mark.parametrize("pack", [bytes, bytearray, memoryview, gzip.compress, zipped])
@pytest.mark.parametrize(
    ("kind", "content"),
    [
        ("json", as_json(ROWS)),
        ("jsonl", b"\r\n".join(map(as_json, ROWS))),
        ("csv", as_csv(rows_of(SALES))),
        ("csv", as_csv(rows_of(SALES), delimiter=";")),
        ("xlsx", as_xlsx(sales=rows_of(SALES))),
        ("parquet", as_parquet(SALES, row_group_size=3)),
        ("arrow", as_ipc(SALES, batch_rows=3, compression="zstd")),
        ("arrow", as_ipc(SALES, pa.ipc.new_stream)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_same_table_from_any_format(kind, content, pack):
    table, reading = read_file(pack(content), ReadOptions())
    reference = table_from_json(as_json(SALES))
    assert (reading.format, table.notices) == (kind, ())
    assert contents(table) == contents(reference)
    assert table.digest == reference.digest


def test_any_change_changes_the_digest():
    tables = [
        *map(
            table_from_json,
            map(
                as_json,
                [
                    {"a": [1, 0], "b": [3, 4]},
                    {"b": [3, 4], "a": [1, 0]},
                    {"a": [1, 0], "c": [3, 4]},
                    {"a": [1, 5e-324], "b": [3, 4]},
                    {"a": [1, None], "b": [3, 4]},
                    {"a": [1, "NA"], "b": [3, 4]},
                    {"a": ["1", "0"], "b": [3, 4]},
                    {"a": [True, False], "b": [3, 4]},
                    {"a": [False, True], "b": [3, 4]},
                    {"a": ["1970-01-02", "1970-01-01"], "b": [3, 4]},
                    {"a": ["xy", "z"]},
                    {"a": ["x", "yz"]},
                ],
            ),
        ),
        read("Title\na,b\n1,3\n0,4\n"),
        *(read('a\n"1,234"\n', decimal=mark) for mark in (None, ".", ",")),
        *(read("a\n03/04/2020\n", date_order=order) for order in (None, "dmy", "mdy")),
    ]
    assert len({table.digest for table in tables}) == len(tables)
    assert {len(table.digest) for table in tables} == {64}


def test_every_nan_hashes_as_missing():
    odd_nan = np.array([0xFFF8_0000_0000_0123, 0], np.uint64).view(np.float64)
    assert table_from_arrow(pa.table({"a": odd_nan})).digest == table_from_json(b'{"a": [null, 0]}').digest


def test_a_stored_table_comes_back_the_same():
    table = read("Title\nx;x;word;day;n\n1;2;a;03/04/2020;1,234\n3;4;A;;NA\n", date_order="mdy")
    copy = table_from_bytes(table_to_bytes(table))
    assert (copy.digest, copy.notices, copy.n_rows) == (table.digest, table.notices, 2)
    assert copy.column("day").read().values[0] == 18325
    for name in ("x", "word", "n"):
        with pytest.raises(InvalidValue) as original:
            table.column(name).read()
        with pytest.raises(InvalidValue) as restored:
            copy.column(name).read()
        assert str(restored.value) == str(original.value)


@pytest.mark.parametrize("stored", [b"", b"junk", as_ipc(SALES, pa.ipc.new_stream)], ids=len)
def test_foreign_bytes_are_not_a_stored_table(stored):
    with pytest.raises(UnreadableFile):
        table_from_bytes(stored)


def test_nbytes_covers_what_typing_keeps():
    text = as_json({"name": [f"né {n}" for n in range(5000)], "price": [f"${n}.50" for n in range(5000)]})
    contents(table_from_json(text))  # Fills the caches of the libraries.
    tracemalloc.start()
    table = table_from_json(text)
    declared = table.nbytes
    contents(table)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held <= declared <= 4 * held


def test_arrow_doubles_are_not_copied_and_the_file_they_keep_alive_is_counted():
    content = as_ipc({"a": np.arange(1000.0), "note": ["x" * 500] * 1000})
    table = read(content)
    assert np.shares_memory(table.column("a").read().values, np.frombuffer(content, np.uint8))
    assert table.nbytes > len(content)
