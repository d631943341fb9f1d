"""Reads Parquet and Arrow IPC files from strangers: measured before they are unpacked, and validated."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from betahat import limits
from betahat.errors import UnreadableFile
from betahat.tables.cells import require_shape, require_unpacked

ARROW_FILE_MAGIC = b"ARROW1"
_NESTED_PLACEHOLDER = pa.struct([])


def read_ipc(content: bytes | bytearray | memoryview) -> pa.Table:
    """The file or the stream format. Uncompressed columns stay views of `content`."""
    buffer = pa.py_buffer(content)
    is_file = content[: len(ARROW_FILE_MAGIC)] == ARROW_FILE_MAGIC
    with _refusing_damage("Arrow"):
        reader: Any = pa.ipc.open_file(buffer) if is_file else pa.ipc.open_stream(buffer)
        n_rows = n_cells = n_bytes = 0
        require_shape(0, len(reader.schema))
        for message in _file_messages(buffer) if is_file else pa.ipc.MessageReader.open_stream(buffer):
            limits.checkpoint()
            rows, cells, size = _measure(message)
            n_rows, n_cells, n_bytes = n_rows + rows, n_cells + cells, n_bytes + size
            require_shape(n_rows, len(reader.schema))
            limits.require("max_table_cells", n_cells, "The file's values")
            if max(n_bytes, n_cells) > len(buffer):
                require_unpacked(max(n_bytes, 8 * n_cells))
        table: pa.Table = reader.read_all()
        table.validate(full=True)
        table.column_names  # noqa: B018  (fails on names that are not UTF-8)
    return table


def read_parquet(content: bytes | bytearray | memoryview) -> pa.Table:
    import pyarrow.parquet as pq

    with _refusing_damage("Parquet"):
        buffer = pa.py_buffer(content)
        file: Any = pq.ParquetFile(pa.BufferReader(buffer))
        metadata, fields = file.metadata, list(file.schema_arrow)
        require_shape(metadata.num_rows, max(len(fields), metadata.num_columns))
        # Nested columns cannot be used, so they are never unpacked.
        leaves, flat = 0, {}
        for position, field in enumerate(fields):
            if not pa.types.is_nested(getattr(field.type, "storage_type", field.type)):
                flat[position] = leaves
            leaves += _count_leaves(field.type)
        n_rows, as_dictionary, prefixed = _measure_parquet(metadata, list(flat.values()))
        # As dictionaries, texts take the room they have in the file and not that times the rows.
        file = pq.ParquetFile(pa.BufferReader(buffer), metadata=metadata, read_dictionary=as_dictionary)
        whole = [leaf for leaf in flat.values() if leaf not in prefixed]
        read = dict(zip(whole, file.reader.read_all(column_indices=whole).columns, strict=True))
        read |= _read_prefixed(file, prefixed)
        nested = pa.repeat(pa.scalar({}, _NESTED_PLACEHOLDER), n_rows)
        columns = [read[flat[position]] if position in flat else nested for position in range(len(fields))]
        table = pa.table(columns, names=[field.name for field in fields])
        table.validate(full=True)
    return table


def _count_leaves(kind: Any) -> int:
    kind = getattr(kind, "storage_type", kind)
    return sum(_count_leaves(kind.field(index).type) for index in range(kind.num_fields)) or 1


def _measure_parquet(metadata: Any, leaves: list[int]) -> tuple[int, list[Any], dict[int, int]]:
    """The rows; the text columns to read as dictionaries; and the longest a prefix-coded text can be."""
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    n_rows = sum(max(group.num_rows, 0) for group in groups)
    as_dictionary, prefixed, size = [], {}, 0
    for leaf in leaves:
        limits.checkpoint()
        column, chunks = metadata.schema.column(leaf), [group.column(leaf) for group in groups]
        n_values = max(n_rows, sum(max(chunk.num_values, 0) for chunk in chunks))
        require_shape(n_values, len(leaves))
        declared = sum(max(chunk.total_uncompressed_size, 0) for chunk in chunks)
        size += max(declared, n_values * max(8, column.length))
        if column.physical_type == "BYTE_ARRAY":
            if any(encoding.startswith("DELTA") for chunk in chunks for encoding in chunk.encodings):
                prefixed[leaf] = declared
            else:
                as_dictionary.append(leaf)
    require_unpacked(size)
    return n_rows, as_dictionary, prefixed


def _read_prefixed(file: Any, longest: dict[int, int]) -> dict[int, Any]:
    """Each such text may repeat the one before at no cost in the file, so they come in small batches."""
    allowed = limits.current_limits().max_unpacked_mb * 2**20
    columns, size = {}, 0
    for leaf, length in longest.items():
        n_rows = int(min(max(allowed / max(length, 1), 16), 1 << 16))
        parts = []
        for batch in file.reader.iter_batches(n_rows, range(file.num_row_groups), column_indices=[leaf]):
            limits.checkpoint()
            require_unpacked(size := size + batch.nbytes)
            parts.append(batch.column(0))
        columns[leaf] = pa.chunked_array(parts or [pa.nulls(0)])
    return columns


class _Flatbuffer:
    """Enough of the format to read the sizes in Arrow's Message.fbs and File.fbs, which pyarrow hides."""

    def __init__(self, data: bytes, pointer: int = 0) -> None:
        self._data = data
        self._table = pointer + self._read("<I", pointer)

    def _read(self, layout: str, at: int) -> int:
        if at < 0:
            raise ValueError("offset out of range")
        return int(struct.unpack_from(layout, self._data, at)[0])

    def _field(self, index: int) -> int:
        slots = self._table - self._read("<i", self._table)
        offset = self._read("<H", slots + 4 + 2 * index) if 4 + 2 * index < self._read("<H", slots) else 0
        return offset and self._table + offset

    def number(self, index: int, layout: str) -> int:
        return self._read(layout, at) if (at := self._field(index)) else 0

    def table(self, index: int) -> "_Flatbuffer | None":
        return _Flatbuffer(self._data, at) if (at := self._field(index)) else None

    def structs(self, index: int, layout: str) -> Iterator[tuple[int, ...]]:
        if at := self._field(index):
            at += self._read("<I", at) + 4
            yield from struct.iter_unpack(
                layout, self._data[at : at + self._read("<I", at - 4) * struct.calcsize(layout)]
            )


def _file_messages(buffer: pa.Buffer) -> Iterator[Any]:
    """Those that the footer lists, as often as it lists them."""
    end = len(buffer) - len(ARROW_FILE_MAGIC) - 4
    (length,) = struct.unpack("<i", buffer[end : end + 4].to_pybytes())
    footer = _Flatbuffer(buffer[end - length : end].to_pybytes())
    for field in (2, 3):  # dictionaries, recordBatches
        for offset, _, _ in footer.structs(field, "<qi4xq"):
            yield pa.ipc.read_message(buffer[offset:])


def _measure(message: Any) -> tuple[int, int, int]:
    """The rows, values and unpacked bytes that a message declares."""
    metadata = message.metadata.to_pybytes()
    batch = _Flatbuffer(metadata).table(2)  # header
    if message.type == "dictionary" and batch:
        batch = batch.table(1)  # data
    elif message.type != "record batch":
        batch = None
    if batch is None:
        return 0, 0, 0
    is_packed = batch.table(3) is not None or b"ARROW:experimental_compression" in metadata
    size = 0
    for offset, length in batch.structs(2, "<qq"):  # buffers
        # A compressed buffer begins with its unpacked length, or with -1 if it was left as it was.
        unpacked = struct.unpack_from("<q", message.body, offset)[0] if is_packed and length >= 8 else 0
        size += max(length, unpacked, 0)
    n_values = sum(max(length, 0) for length, _ in batch.structs(1, "<qq"))  # nodes
    return max(batch.number(0, "<q"), 0) if message.type == "record batch" else 0, n_values, size


@contextmanager
def _refusing_damage(kind: str) -> Iterator[None]:
    try:
        yield
    except (
        pa.ArrowException,
        OSError,
        EOFError,
        ValueError,
        LookupError,
        OverflowError,
        TypeError,
        struct.error,
    ):
        raise UnreadableFile(
            f"The {kind} file is damaged, cut short, or uses a feature that cannot be read. Write it again."
        ) from None
