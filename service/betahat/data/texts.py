"""Many texts in one buffer, with no Python object for each. Long runs go to Arrow, which loads on first use."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

TERMINATOR = "\0"
MANY_TEXTS = 4096
"""From here on, Arrow is faster than a Python object for each text."""

_END = TERMINATOR.encode()
_GOLDEN_RATIO = (5**0.5 - 1) / 2


class Texts:
    """An immutable sequence of texts, as UTF-8 with a TERMINATOR after each."""

    __slots__ = ("_bounds", "_length", "data")

    def __init__(self, data: bytes = b"", length: int | None = None, bounds: NDArray[np.int64] | None = None) -> None:
        self.data = data
        self._length = data.count(_END) if length is None else length
        self._bounds = bounds

    @classmethod
    def of(cls, texts: Collection[str]) -> Texts:
        """Pack Python strings. A TERMINATOR inside one becomes a space."""
        joined = TERMINATOR.join(texts) + TERMINATOR if texts else ""
        if joined.count(TERMINATOR) > len(texts):
            return cls.of([text.replace(TERMINATOR, " ") for text in texts])
        return cls(joined.encode(errors="backslashreplace"), len(texts))

    @classmethod
    def from_arrow(cls, column: Any) -> Texts:
        """Pack a chunked array of strings or bytes. A null becomes an empty text."""
        import pyarrow as pa
        import pyarrow.compute

        pc: Any = pyarrow.compute
        kind = pa.large_binary()
        column = column.cast(kind)
        ended = pc.binary_join_element_wise(
            column, pa.scalar(b"", kind), pa.scalar(_END, kind), null_handling="replace"
        )
        texts = cls._from_terminated(ended.chunks)
        if len(texts.data) - np.count_nonzero(texts.characters) > len(texts):
            return cls.from_arrow(pc.replace_substring(column, TERMINATOR, " "))
        return texts

    @classmethod
    def joined(cls, parts: Collection[Texts]) -> Texts:
        """Put runs of texts end to end."""
        starts = np.cumsum([0, *(len(part.data) for part in parts)])
        bounds = np.concatenate(
            [*(part.bounds[:-1] + start for part, start in zip(parts, starts, strict=False)), starts[-1:]]
        )
        return cls(b"".join(part.data for part in parts), len(bounds) - 1, bounds)

    @classmethod
    def _from_terminated(cls, chunks: list[Any]) -> Texts:
        parts, bounds, size = [], [np.zeros(1, np.int64)], 0
        for chunk in filter(len, chunks):
            _, offsets, data = chunk.buffers()
            ends = np.frombuffer(offsets, np.int64, len(chunk) + 1, 8 * chunk.offset)
            parts.append(data[ends[0] : ends[-1]])
            bounds.append(ends[1:] + (size - ends[0]))
            size += len(parts[-1])
        joined = np.concatenate(bounds)
        return cls(b"".join(parts), len(joined) - 1, joined)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> str:
        start, end = self.bounds[index : index + 2]
        return self.data[start : end - 1].decode(errors="backslashreplace")

    @property
    def characters(self) -> NDArray[np.uint8]:
        """The buffer as an array of bytes."""
        return np.frombuffer(self.data, np.uint8)

    @property
    def bounds(self) -> NDArray[np.int64]:
        """Where each text starts in the buffer, and then the buffer's length."""
        if self._bounds is None:
            bounds = np.zeros(len(self) + 1, np.int64)
            bounds[1:] = np.flatnonzero(self.characters == 0) + 1
            self._bounds = bounds
        return self._bounds

    @property
    def lengths(self) -> NDArray[np.int64]:
        """The size of each text in bytes."""
        lengths = self.bounds[1:] - self.bounds[:-1]
        lengths -= 1
        return lengths

    @property
    def nbytes(self) -> int:
        """The memory that the buffer and its bounds take."""
        return len(self.data) + 8 * len(self)

    def tolist(self) -> list[str]:
        """Unpack every text."""
        return self.data.decode(errors="backslashreplace").split(TERMINATOR)[:-1]

    def take(self, indices: NDArray[np.integer]) -> Texts:
        """Copy the texts at these positions, in this order."""
        if len(indices) >= MANY_TEXTS:
            return self._from_terminated([self._as_arrow().take(indices)])
        starts, ends = self.bounds[indices].tolist(), self.bounds[indices + 1].tolist()
        return Texts(b"".join(map(self.data.__getitem__, map(slice, starts, ends))), len(indices))

    def distinct(self) -> tuple[Texts, NDArray[np.int32]]:
        """Find the distinct texts in order of appearance, and each text's place among them."""
        if len(self) >= MANY_TEXTS:
            encoded = self._as_arrow().dictionary_encode()
            return self._from_terminated([encoded.dictionary]), encoded.indices.to_numpy()
        return _distinct(self.data.split(_END)[:-1], {})

    def distinct_trimmed(self) -> tuple[Texts, NDArray[np.int32]]:
        """Do as distinct() on a few texts once they are trimmed, with -1 as the place of an empty one."""
        return _distinct(map(bytes.strip, self.data.split(_END)[:-1]), {b"": -1})

    def equal_to(self, text: str) -> NDArray[np.intp]:
        """Find the positions that hold exactly this text."""
        wanted = text.encode(errors="backslashreplace")
        if len(self) < MANY_TEXTS and wanted + _END not in self.data:
            return np.empty(0, np.intp)
        found = np.flatnonzero(self.lengths == len(wanted))
        for offset, character in enumerate(wanted):
            if not len(found):
                break
            found = found[self.characters[offset:].take(self.bounds[found]) == character]
        return found

    def places_in(self, few: Texts) -> NDArray[np.int32]:
        """Find each text's place among a few others, or -1."""
        import pyarrow.compute as pc

        places: Any = pc.index_in(self._as_arrow(), value_set=few._as_arrow())
        return np.asarray(places.fill_null(-1))

    def trimmed(self) -> Texts:
        """Remove ASCII white space from both ends of each text."""
        if len(self) < MANY_TEXTS:
            return Texts(_END.join(map(bytes.strip, self.data.split(_END))), len(self))
        characters, bounds = self.characters, self.bounds
        # Less one, so that the terminator of an empty text wraps around and counts as no space.
        if all((characters.take(edge) - np.uint8(1)).min() >= ord(" ") for edge in (bounds[:-1], bounds[1:] - 2)):
            return self
        import pyarrow as pa
        import pyarrow.compute as pc

        strings = self._as_arrow().view(pa.large_string())
        return self.from_arrow(pa.chunked_array([pc.ascii_trim(strings, " \t\n\r\v\f" + TERMINATOR)]))

    def _as_arrow(self) -> Any:
        """A view in which each text keeps its terminator."""
        import pyarrow as pa

        buffers: Any = [None, pa.py_buffer(self.bounds.data), pa.py_buffer(self.data)]
        return pa.Array.from_buffers(pa.large_binary(), len(self), buffers)


def _distinct(texts: Iterable[bytes], left_out: dict[bytes, int]) -> tuple[Texts, NDArray[np.int32]]:
    index: dict[bytes, int] = defaultdict(count().__next__, left_out)
    places = np.fromiter(map(index.__getitem__, texts), np.int32)
    found = [*index][len(left_out) :]
    return Texts(_END.join((*found, b"")), len(found)), places


def spread_sample(n_items: int, most: int) -> NDArray[np.intp]:
    """Choose up to `most` positions all over a sequence, always the same ones, in step with no cycle in the data."""
    if n_items <= most:
        return np.arange(n_items)
    return np.unique((np.arange(most) * _GOLDEN_RATIO % 1 * n_items).astype(np.intp))
