"""Groups texts by how they are written, so that a pattern is matched once per shape and not per cell."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from propcache.api import cached_property

from betahat import limits
from betahat.data.texts import MANY_TEXTS, TERMINATOR, Texts
from betahat.data.typing.labels import tidy

Places = NDArray[np.intp] | slice
CharacterRange = tuple[int, int]

# Not NFKC, which would turn 10² into 102.
_LOOKALIKES = {
    **dict(zip("．，－＋％／：", ".,-+%/:", strict=True)),
    **dict.fromkeys("−–‐‑", "-"),
    **dict.fromkeys("\u00a0\u202f\u2009", " "),
    "’": "'",
}
_WIDE_DIGITS = [(wide.encode(), str(digit).encode()) for digit, wide in enumerate("０１２３４５６７８９")]
_DIGIT = re.compile(rb"[0-9]")
_LONGEST_VALUE = 400
_BYTES_PER_TEXT = 64
_SHAPES_PER_CHECKPOINT = 4096
# Arrays of this size, and the few temporaries beside them, stay in the processor's cache.
_BLOCK_BYTES = 1 << 17


class Shaped:
    """Texts and their shapes. In a shape each digit is 9, except that a 0 which begins a run of digits stays."""

    def __init__(self, texts: Texts) -> None:
        limits.reserve(3 * len(texts.data) + _BYTES_PER_TEXT * len(texts), "Typing a column of text")
        if not texts.data.isascii() and b"\xef\xbc" in texts.data:
            data = texts.data
            for wide, digit in _WIDE_DIGITS:
                data = data.replace(wide, digit)
            texts = Texts(data, len(texts))
        self._texts = texts
        if _DIGIT.search(texts.data):
            bounds = texts.bounds if len(texts) >= MANY_TEXTS else None
            self._raw_shapes, self.shape_of = Texts(_outline(texts), len(texts), bounds).distinct()
        else:
            self._raw_shapes, self.shape_of = texts, np.arange(len(texts), dtype=np.int32)
        self.shapes = _plain(self._raw_shapes)

    def __len__(self) -> int:
        return len(self._texts)

    def with_digits(self) -> Iterator[tuple[int, str]]:
        """Yield the shapes that could be a number or a date, with their indices."""
        for index, (shape, raw) in enumerate(zip(self.shapes, self._raw_list, strict=False)):
            if index % _SHAPES_PER_CHECKPOINT == 0:
                limits.checkpoint()
            if ("9" in shape or "0" in shape) and len(raw) <= _LONGEST_VALUE:
                yield index, shape

    def plain_texts(self, places: NDArray[np.intp]) -> list[str]:
        """Return these texts as their shapes spell them: unpadded, and with plain signs for typographic ones."""
        return _plain(self._texts.take(places))

    def members(self, groups: Sequence[Sequence[int]]) -> list[Places]:
        """Find the texts that have each group of shapes."""
        if len(groups) == 1 and len(groups[0]) == len(self.shapes):
            return [slice(None)]
        # The narrowest type, which numpy sorts in linear time.
        group_of_shape = np.zeros(len(self.shapes), np.min_scalar_type(len(groups)))
        for number, shapes in enumerate(groups, 1):
            group_of_shape[shapes] = number
        group_of = group_of_shape.take(self.shape_of)
        ends = np.cumsum(np.bincount(group_of, minlength=len(groups) + 1))
        return [*np.split(np.argsort(group_of, kind="stable"), ends[:-1])[1:]]

    def layout(self, shape: int) -> bytes:
        """Return a key that is equal for shapes whose texts have their digits in the same bytes."""
        return self._raw_list[shape].replace(b"0", b"9")

    def integers(self, shape: int, places: Places, spans: Sequence[CharacterRange]) -> NDArray[np.float64]:
        """Read the digits in each span of a shape, at most 15, as one whole number. Gives a row for each span.

        The texts at `places` must have the layout of that shape; a slice stands only where all texts have it.
        """
        layout = self.layout(shape)
        weights = _place_values(layout, self.shapes[shape], tuple(spans))
        data, width = self._texts.data, len(layout) + 1
        if isinstance(places, slice):
            characters = self._texts.characters.reshape(-1, width)[places]
        else:
            windows: NDArray[np.void] = np.ndarray(len(data) - width + 1, f"V{width}", data, strides=(1,))
            characters = windows[self._texts.bounds[places]].view(np.uint8).reshape(-1, width)
        found = np.empty((len(spans), len(characters)))
        step = _BLOCK_BYTES // (4 * width) + 1
        for start in range(0, len(characters), step):
            digit_values = (characters[start : start + step] - np.uint8(ord("0"))).astype(np.float64)
            found[:, start : start + step] = weights @ digit_values.T
        return found

    @cached_property
    def _raw_list(self) -> list[bytes]:
        return self._raw_shapes.data.split(TERMINATOR.encode())


def shape_texts(texts: Sequence[str]) -> Shaped:
    """Find the shapes of a few Python strings."""
    return Shaped(Texts.of(texts))


@lru_cache(maxsize=256)
def _place_values(layout: bytes, shape: str, spans: tuple[CharacterRange, ...]) -> NDArray[np.float64]:
    """For each span, what a digit is worth in each byte of a text. The shape has the same digits, less padding."""
    in_bytes = [position for position, byte in enumerate(layout) if byte == ord("9")]
    in_shape = [position for position, character in enumerate(shape) if character in "09"]
    weights = np.zeros((len(spans), len(layout) + 1))
    for row, (start, end) in enumerate(spans):
        digits = [byte for byte, position in zip(in_bytes, in_shape, strict=True) if start <= position < end]
        weights[row, digits] = [10**power for power in reversed(range(len(digits)))]
    return weights


def _outline(texts: Texts) -> bytes:
    characters, blocks, follows_digit = texts.characters, [], False
    for start in range(0, len(characters), _BLOCK_BYTES):
        block = characters[start : start + _BLOCK_BYTES]
        is_digit = block - np.uint8(ord("0")) < 10
        becomes_nine = block != ord("0")
        becomes_nine[0] |= follows_digit
        becomes_nine[1:] |= is_digit[:-1]
        becomes_nine &= is_digit
        blocks.append(np.maximum(block, becomes_nine.view(np.uint8) * np.uint8(ord("9"))).data)
        follows_digit = is_digit[-1]
    return b"".join(blocks)


def _plain(texts: Texts) -> list[str]:
    tidied = tidy(texts.tolist())
    if texts.data.isascii():
        return tidied
    joined = TERMINATOR.join(tidied)
    for lookalike, plain in _LOOKALIKES.items():
        joined = joined.replace(lookalike, plain)
    return joined.split(TERMINATOR)
