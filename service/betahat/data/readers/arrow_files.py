"""Reads Parquet and Arrow IPC files from strangers: measured before they are unpacked, and validated."""

import struct
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from betahat import limits
from betahat.data.cells import require_shape, require_unpacked
from betahat.data.guards.parquet_pages import ColumnSize, measure_columns
from betahat.data.readers.arrow_cells import is_nested, viewed_bytes
from betahat.errors import UnreadableFile

_ARROW_FILE_MAGIC = b"ARROW1"
_NESTED_PLACEHOLDER = pa.struct([])


def read_ipc(content: bytes | bytearray | memoryview) -> pa.Table:
    """The file or the stream format. Uncompressed columns stay views of `content`."""
    buffer = pa.py_buffer(content)
    is_file = content[: len(_ARROW_FILE_MAGIC)] == _ARROW_FILE_MAGIC
    with _refusing_damage("Arrow"):
        reader: Any = pa.ipc.open_file(buffer) if is_file else pa.ipc.open_stream(buffer)
        width = len(reader.schema.names)
        require_shape(0, width)
        messages: Any = _file_messages(buffer) if is_file else pa.ipc.MessageReader.open_stream(buffer)
        _require_ipc_within_limits(messages, width, len(buffer))
        batches, n_viewed = [], 0
        for batch in map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader:
            limits.checkpoint()
            batch.validate()
            # Full validation reads every view's text. Nested columns are never read, so they need none.
            flat = [array for array in batch.columns if not is_nested(array.type)]
            require_unpacked(n_viewed := n_viewed + sum(map(viewed_bytes, flat)))
            for array in flat:
                array.validate(full=True)
            batches.append(batch)
        return pa.Table.from_batches(batches, reader.schema)


def _require_ipc_within_limits(messages: Iterable[Any], width: int, file_bytes: int) -> None:
    n_rows = n_values = n_bytes = 0
    dictionary_bytes: Counter[int] = Counter()
    for message in messages:
        limits.checkpoint()
        header = _Flatbuffer(message.metadata.to_pybytes()).table(2)  # header
        is_dictionary = message.type == "dictionary"
        batch = header.table(1) if header and is_dictionary else header  # data
        if not header or not batch or not (is_dictionary or message.type == "record batch"):
            continue
        size = _unpacked_bytes(message, batch)
        if is_dictionary:
            # Each addition to a dictionary makes the reader copy the whole of it.
            key, is_delta = header.number(0, "<q"), header.number(2, "<b")
            size = dictionary_bytes[key] = size + (dictionary_bytes[key] if is_delta else 0)
        else:
            n_rows += max(batch.number(0, "<q"), 0)  # length
        n_bytes += size
        n_values += sum(max(length, 0) for length, _ in batch.structs(1, "<qq"))  # nodes
        require_shape(n_rows, width)
        if max(n_bytes, n_values) > file_bytes:
            require_unpacked(max(n_bytes, 8 * n_values))


def read_parquet(content: bytes | bytearray | memoryview) -> pa.Table:
    import pyarrow.parquet as pq

    with _refusing_damage("Parquet"):
        source = pa.BufferReader(pa.py_buffer(content))
        file: Any = pq.ParquetFile(source)
        metadata, fields = file.metadata, list(file.schema_arrow)
        require_shape(metadata.num_rows, max(len(fields), metadata.num_columns))
        require_unpacked(4 * metadata.num_rows * len(fields))
        # Nested columns cannot be used, so they are never unpacked.
        n_leaves, flat = 0, {}
        for position, field in enumerate(fields):
            if not is_nested(field.type):
                flat[position] = n_leaves
            n_leaves += _count_leaves(field.type)
        texts = _measure_parquet(memoryview(content), metadata.schema, list(flat.values()))
        # As a dictionary, a text takes its room once and not once per row.
        as_dictionary: Any = [leaf for leaf, size in texts.items() if not size.is_delta_text]
        file = pq.ParquetFile(source, metadata=metadata, read_dictionary=as_dictionary)
        kinds = file.schema_arrow.types
        expanding = {
            leaf: texts[leaf].largest_page
            for position, leaf in flat.items()
            if leaf in texts and (texts[leaf].is_delta_text or not pa.types.is_dictionary(kinds[position]))
        }
        whole = [leaf for leaf in flat.values() if leaf not in expanding]
        read = dict(zip(whole, file.reader.read_all(column_indices=whole).columns, strict=True))
        read |= _read_in_batches(file, expanding)
        nested = pa.repeat(pa.scalar({}, _NESTED_PLACEHOLDER), metadata.num_rows if len(flat) < len(fields) else 0)
        columns = [read[flat[position]] if position in flat else nested for position in range(len(fields))]
        table = pa.table(columns, names=[field.name for field in fields])
        table.validate(full=True)
    return table


def _count_leaves(kind: Any) -> int:
    kind = getattr(kind, "storage_type", kind)
    return sum(_count_leaves(kind.field(index).type) for index in range(kind.num_fields)) or 1


def _measure_parquet(file: memoryview, schema: Any, leaves: list[int]) -> dict[int, ColumnSize]:
    """Refuses a file past the limits, and returns the sizes of its text columns."""
    texts, n_bytes = {}, 0
    for leaf, size in zip(leaves, measure_columns(file, leaves), strict=True):
        column = schema.column(leaf)
        require_shape(size.n_values, len(leaves))
        n_bytes += max(size.unpacked_bytes, size.n_values * max(8, column.length or 0))
        require_unpacked(n_bytes)
        if column.physical_type == "BYTE_ARRAY":
            texts[leaf] = size
    return texts


def _read_in_batches(file: Any, longest: dict[int, int]) -> dict[int, Any]:
    """For text that may be far larger in memory than in the file. No value is longer than its page."""
    allowed = limits.current_limits().max_unpacked_mb * 2**20
    columns, size = {}, 0
    for leaf, length in longest.items():
        n_rows = int(min(max(allowed / max(length, 1), 1), 1 << 16))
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
    end = len(buffer) - len(_ARROW_FILE_MAGIC) - 4
    (length,) = struct.unpack("<i", buffer[end : end + 4].to_pybytes())
    footer = _Flatbuffer(buffer[end - length : end].to_pybytes())
    for field in (2, 3):  # dictionaries, recordBatches
        for offset, _, _ in footer.structs(field, "<qi4xq"):
            yield pa.ipc.read_message(buffer[offset:])


def _unpacked_bytes(message: Any, batch: _Flatbuffer) -> int:
    is_packed = batch.table(3) is not None or b"ARROW:experimental_compression" in message.metadata.to_pybytes()
    size = 0
    for offset, length in batch.structs(2, "<qq"):  # buffers
        # A compressed buffer begins with its unpacked length, or with -1 if it was left as it was.
        unpacked = struct.unpack_from("<q", message.body, offset)[0] if is_packed and length >= 8 else 0
        size += max(length, unpacked, 0)
    return size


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
