import gzip
import struct
import tracemalloc
from datetime import datetime, timedelta, timezone
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from betahat.data.arrow import table_from_arrow
from betahat.errors import InvalidValue, TooLarge, UnreadableFile
from betahat.limits import Budget, Limits, within
from tests.data.samples import SALES, as_ipc, as_parquet, contents, notice_codes, plain, read

NOON = datetime(1970, 1, 2, 14, tzinfo=timezone(timedelta(hours=2)))
LONG_TEXT = pa.DictionaryArray.from_arrays(np.zeros(400, np.int32), ["x" * 100_000])


@pytest.mark.parametrize("write", [as_ipc, as_parquet])
@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (pa.array([1, None], pa.uint8()), 1),
        (pa.array([1.5, None], pa.float32()), 1.5),
        (pa.array([1.5, None], pa.float16()), 1.5),
        (pa.array([Decimal("0.3"), None], pa.decimal128(20, 10)), 0.3),
        *((pa.array([NOON, None], pa.timestamp(unit, "+02:00")), 1.5) for unit in ("s", "ms", "us", "ns")),
        (pa.array([NOON.date(), None], pa.date64()), 1),
        (pa.array([timedelta(hours=6), None]), 0.25),
        (pa.array(["$1,200.50", "n/a"]), 1200.5),
        (pa.array(["a", ""], pa.large_string()), "a"),
        (pa.array(["a", None], pa.string_view()), "a"),
        (pa.array([b"\xff", None]), "\\xff"),
        (pa.array([b"\x01\x02", None], pa.binary(2)), "0102"),
        (pa.array(["a", None], pa.json_()), "a"),
        (pa.DictionaryArray.from_arrays([1, None], ["unused", "a"]), "a"),
        (pa.nulls(2), None),
    ],
    ids=lambda value: str(getattr(value, "type", "")),
)
def test_each_type(write, array, expected):
    assert contents(read(write({"x": array}))) == {"x": [expected, None]}


@pytest.mark.parametrize(
    "options",
    [
        {"data_page_version": "2.0", "compression": "zstd", "write_page_checksum": True},
        {"use_dictionary": False, "column_encoding": {"region": "DELTA_BYTE_ARRAY"}, "row_group_size": 3},
        {"use_dictionary": False, "column_encoding": {"region": "DELTA_LENGTH_BYTE_ARRAY"}},
        {"store_schema": False, "write_page_index": True, "data_page_size": 1, "write_batch_size": 2},
    ],
)
def test_each_way_to_write_parquet(options):
    assert read(as_parquet(SALES, **options)).digest == read(as_ipc(SALES)).digest


@pytest.mark.parametrize("write", [as_ipc, as_parquet])
def test_odd_columns_harm_no_other(write):
    columns = {"s": [{"a": 1, "b": [2]}] * 2, "y": [1.0, 2], "inf": [1, np.inf], "id": [2**62, 2**62 + 1]}
    table = read(write(columns))
    assert plain(table.column("y").read()) == [1, 2]
    assert len(table.column("id").categories().levels) == 2
    for name, cause in (("s", "structs"), ("inf", "infinity.*row 1")):
        with pytest.raises(InvalidValue, match=cause):
            table.column(name).read()


@pytest.mark.parametrize("write", [as_ipc, as_parquet])
def test_no_rows(write):
    assert contents(read(write(pa.table(SALES).slice(0, 0)))) == {name: [] for name in SALES}


def test_a_slice_of_a_batch():
    batch = pa.record_batch({"x": [0.0, None, 2, None, 4], "g": list("abcde")}).slice(1, 3)
    assert contents(table_from_arrow(batch)) == {"x": [None, 2, None], "g": ["b", "c", "d"]}


def test_the_pandas_index_is_no_predictor():
    content = pd.DataFrame({"y": [1.0, 2, 3]}, index=[5, 9, 2]).to_parquet()
    assert (list(read(content).columns), notice_codes(read(content))) == (["y"], ["row_names"])
    assert len(read(content, row_names="keep").columns) == 2


def test_options_reach_text_columns():
    assert contents(read(as_parquet({"x": ["1,234"]}), decimal=",")) == {"x": [1.234]}


def lying_parquet():
    """Its footer gives a tenth of the size that its page unpacks to."""
    content = as_parquet({"x": ["x" * 9_000_000]}, compression="zstd", write_statistics=False)
    size = pq.read_metadata(pa.BufferReader(content)).row_group(0).column(0).total_uncompressed_size

    def varint(number):
        return bytes((2 * number >> shift) & 127 | (shift < 21) << 7 for shift in (0, 7, 14, 21))

    assert varint(size) in content
    return content.replace(varint(size), varint(size // 8))


def shared_views():
    _, view, text = pa.array(["x" * 100_000], pa.string_view()).buffers()
    return pa.Array.from_buffers(pa.string_view(), 400, [None, pa.py_buffer(view.to_pybytes()[:16] * 400), text])


BOMBS = {
    "gzip": lambda: gzip.compress(b"0" * 40_000_000, 1),
    "arrow file": lambda: as_ipc({"x": np.zeros(2_000_000)}, compression="zstd"),
    "arrow stream": lambda: as_ipc({"x": ["x" * 20_000_000]}, pa.ipc.new_stream, compression="lz4"),
    "arrow nulls": lambda: as_ipc({"x": pa.nulls(10**8)}),
    "arrow views": lambda: as_ipc({"x": shared_views()}),
    "parquet rows": lambda: as_parquet({"x": np.zeros(2_000_000)}),
    "parquet footer": lying_parquet,
    "parquet prefixes": lambda: as_parquet(
        {"x": LONG_TEXT.cast(pa.string())}, use_dictionary=False, column_encoding="DELTA_BYTE_ARRAY"
    ),
}


@pytest.mark.parametrize("name", BOMBS)
def test_small_files_that_unpack_past_the_limit_are_refused(name):
    content = BOMBS[name]()
    assert len(content) < 500_000
    tracemalloc.start()
    try:
        with within(Budget(Limits(max_unpacked_mb=4))), pytest.raises(TooLarge, match="MAX_UNPACKED_MB"):
            read(content)
        assert tracemalloc.get_traced_memory()[1] < 16 * 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "content", [as_ipc({"x": LONG_TEXT}), as_parquet({"x": LONG_TEXT}, store_schema=False)], ids=len
)
def test_a_repeated_text_is_held_once(content):
    with within(Budget(Limits(max_unpacked_mb=4))):
        table = read(content)
    assert (table.n_rows, len(table.column("x").read().levels)) == (400, 1)
    assert table.nbytes < 1_000_000


@pytest.mark.parametrize("limits", [Limits(max_table_cells=39), Limits(max_table_columns=4)])
@pytest.mark.parametrize("content", [as_ipc(SALES), as_parquet(SALES), b"a,b,c,d,e\n" + b"1,2,3,4,5\n" * 8], ids=len)
def test_rows_and_columns_are_bounded(limits, content):
    with within(Budget(limits)), pytest.raises(TooLarge, match="MAX_TABLE_"):
        read(content)


def test_offsets_that_point_outside_their_buffer_are_caught():
    content = as_ipc({"x": ["abc", "de", "f"]})
    offsets = struct.pack("<4i", 0, 3, 5, 6)
    assert offsets in content
    with pytest.raises(UnreadableFile, match="damaged"):
        read(content.replace(offsets, struct.pack("<4i", 0, 10**9, 5, 6)))


def test_a_decimal_with_an_impossible_scale_is_refused():
    array = pa.Array.from_buffers(pa.decimal128(5, 200), 1, [None, pa.py_buffer(bytes(16))])
    with pytest.raises(InvalidValue, match="impossible scale"):
        read(as_ipc({"x": array})).column("x").read()
