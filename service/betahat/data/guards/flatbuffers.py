"""Enough of the FlatBuffers format to read what pyarrow hides in Arrow's Schema.fbs, Message.fbs and File.fbs."""

from __future__ import annotations

import struct
from collections.abc import Iterator


class Flatbuffer:
    """One table of a buffer. Its fields are known by their index in the schema."""

    def __init__(self, data: bytes | bytearray | memoryview, pointer: int = 0) -> None:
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
        """Read a scalar field, which is 0 if absent."""
        return self._read(layout, at) if (at := self._field(index)) else 0

    def overwrite(self, index: int, layout: str, number: int) -> None:
        """Change a scalar field that is present, in a writable buffer."""
        struct.pack_into(layout, self._data, self._field(index), number)

    def table(self, index: int) -> Flatbuffer | None:
        """Read a field that is a table."""
        return Flatbuffer(self._data, at) if (at := self._field(index)) else None

    def tables(self, index: int) -> Iterator[Flatbuffer]:
        """Read a field that is a vector of tables."""
        return (Flatbuffer(self._data, at) for at in self._items(index, 4))

    def structs(self, index: int, layout: str) -> Iterator[tuple[int, ...]]:
        """Read a field that is a vector of structs."""
        return (struct.unpack_from(layout, self._data, at) for at in self._items(index, struct.calcsize(layout)))

    def _items(self, index: int, size: int) -> range:
        if not (at := self._field(index)):
            return range(0)
        at += self._read("<I", at) + 4
        return range(at, at + self._read("<I", at - 4) * size, size)
