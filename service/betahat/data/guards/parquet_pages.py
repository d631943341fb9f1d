"""Walks a Parquet file's page headers. They, and not the footer's sizes, decide what the reader allocates.

pyarrow shows no page headers, and its ColumnChunkMetaData aborts the process on some damaged footers.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from betahat import limits

# The types of Thrift's compact protocol, and the fields of parquet.thrift as (number, type).
_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST = range(1, 10)
_STRUCT = 12
_ROW_GROUPS, _COLUMNS, _NUM_ROWS, _META_DATA = (4, _LIST), (1, _LIST), (3, _I64), (3, _STRUCT)
_NUM_VALUES, _CHUNK_SIZE, _DATA_OFFSET, _DICTIONARY_OFFSET = (5, _I64), (7, _I64), (9, _I64), (11, _I64)
_UNPACKED_SIZE, _PACKED_SIZE = (2, _I32), (3, _I32)
_DICTIONARY_HEADER, _NUM_ENTRIES = (7, _STRUCT), (1, _I32)
_ENCODING_IN_HEADER = {(5, _STRUCT): (2, _I32), (8, _STRUCT): (4, _I32)}
_DELTA_TEXT_ENCODINGS = (6, 7)
_DEEPEST = 12

_Fields = dict[tuple[int, int], Any]


class ColumnSize(NamedTuple):
    """How large one column of a Parquet file is once it is unpacked."""

    n_values: int
    unpacked_bytes: int
    largest_page: int
    is_delta_text: bool
    """Its texts may repeat each other's beginnings at no cost, and cannot be read as a dictionary."""


def measure_columns(file: memoryview, leaves: list[int]) -> Iterator[ColumnSize]:
    """Measure each column from its pages' headers. Damage raises ValueError, LookupError or TypeError."""
    footer_start = len(file) - 8 - int.from_bytes(file[-8:-4], "little")
    groups = _Thrift(file, footer_start).struct()[_ROW_GROUPS]
    n_rows = sum(max(group[_NUM_ROWS], 0) for group in groups)
    for leaf in leaves:
        chunks = [group[_COLUMNS][leaf][_META_DATA] for group in groups]
        pages = [page for chunk in chunks for page in _pages(file, chunk)]
        sizes = [size for size, _ in pages]
        n_values = max(n_rows, sum(max(chunk[_NUM_VALUES], 0) for chunk in chunks))
        yield ColumnSize(n_values, sum(sizes), max(sizes, default=0), any(is_delta for _, is_delta in pages))


def _pages(file: memoryview, chunk: _Fields) -> Iterator[tuple[int, bool]]:
    start = chunk[_DATA_OFFSET]
    if 0 < chunk.get(_DICTIONARY_OFFSET, 0) < start:
        start = chunk[_DICTIONARY_OFFSET]
    thrift = _Thrift(file, start)
    while chunk[_NUM_VALUES] and thrift.position < start + chunk[_CHUNK_SIZE]:
        header = thrift.struct()
        if header[_PACKED_SIZE] < 0:
            raise ValueError("a negative size")
        thrift.position += header[_PACKED_SIZE]
        encodings = [header[kind][field] for kind, field in _ENCODING_IN_HEADER.items() if kind in header]
        n_entries = header.get(_DICTIONARY_HEADER, {}).get(_NUM_ENTRIES, 0)
        size = max(header[_UNPACKED_SIZE], 8 * n_entries, 0)
        yield size, any(encoding in _DELTA_TEXT_ENCODINGS for encoding in encodings)


class _Thrift:
    def __init__(self, data: memoryview, position: int) -> None:
        if position < 0:
            raise ValueError("a negative offset")
        self._data, self.position = data, position

    def struct(self, depth: int = 0) -> _Fields:
        limits.checkpoint()
        fields: _Fields = {}
        number = 0
        while tag := self._byte():
            number, kind = number + (tag >> 4) if tag >> 4 else self._signed(), tag & 15
            if (number, kind) in fields or not 0 < number < 1000:
                raise ValueError("a repeated or impossible field")
            fields[number, kind] = None if kind in (_TRUE, _FALSE) else self._value(kind, depth + 1)
        return fields

    def _value(self, kind: int, depth: int) -> Any:
        """Integers, structs and lists. The rest is skipped."""
        if kind in (_I16, _I32, _I64):
            return self._signed()
        if depth > _DEEPEST or not (kind == _STRUCT or _TRUE <= kind <= _LIST):
            raise ValueError("not Parquet's metadata")
        if kind == _STRUCT:
            return self.struct(depth)
        if kind == _LIST:
            count, element = divmod(self._byte(), 16)
            items = []
            for _ in range(self._unsigned() if count == 15 else count):
                limits.checkpoint()
                items.append(self._value(element, depth + 1))
            return items
        length = self._unsigned() if kind == _BINARY else 8 if kind == _DOUBLE else 1
        self.position += length
        if self.position > len(self._data):
            raise ValueError("cut short")
        return None

    def _byte(self) -> int:
        self.position += 1
        return self._data[self.position - 1]

    def _unsigned(self) -> int:
        value = 0
        for shift in range(0, 70, 7):
            byte = self._byte()
            value |= (byte & 127) << shift
            if byte < 128:
                return value
        raise ValueError("an integer of over 64 bits")

    def _signed(self) -> int:
        value = self._unsigned()
        return (value >> 1) ^ -(value & 1)
