"""Groups texts by how they are written, so that a pattern is matched once per shape and not per cell."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from betahat import limits
from betahat.data.cells import SEPARATOR

_Item = TypeVar("_Item", bound=Hashable)

# Not NFKC, which would turn 10² into 102.
_LOOKALIKES = {
    **dict(zip("０１２３４５６７８９．，－＋％／：", "0123456789.,-+%/:", strict=True)),
    **dict.fromkeys("−–‐‑", "-"),
    **dict.fromkeys("\u00a0\u202f\u2009", " "),
    "’": "'",
}
_TO_NINES = bytes.maketrans(b"012345678", b"999999999")
_LONGEST_VALUE = 400
_SHAPES_PER_CHECKPOINT = 4096


@dataclass(frozen=True)
class Shaped:
    texts: list[str]
    """With full-width digits, typographic minus signs and the like in their plain form."""
    shapes: list[str]
    """Each digit is 9, except that a 0 which begins a run of digits stays."""
    shape_of: NDArray[np.int32]

    def with_digits(self) -> Iterator[tuple[int, str]]:
        """The shapes that could be a number or a date, with their indices."""
        for index, shape in enumerate(self.shapes):
            if index % _SHAPES_PER_CHECKPOINT == 0:
                limits.checkpoint()
            if ("9" in shape or "0" in shape) and len(shape) <= _LONGEST_VALUE:
                yield index, shape


def shape_texts(texts: Sequence[str]) -> Shaped:
    if not texts:
        return Shaped([], [], np.empty(0, np.int32))
    joined = SEPARATOR.join(texts)
    if not joined.isascii():
        for lookalike, plain in _LOOKALIKES.items():
            joined = joined.replace(lookalike, plain)
        texts = joined.split(SEPARATOR)
    encoded = (SEPARATOR + joined).encode()
    outline = bytearray(encoded.translate(_TO_NINES))
    nines = np.frombuffer(outline, np.uint8)
    nines[1:][(np.frombuffer(encoded, np.uint8)[1:] == ord("0")) & (nines[:-1] != ord("9"))] = ord("0")
    return Shaped(list(texts), *factorize(outline.decode().split(SEPARATOR)[1:]))


def factorize(items: Sequence[_Item]) -> tuple[list[_Item], NDArray[np.int32]]:
    """The distinct items in order of appearance, and each item's place among them."""
    index: dict[_Item, int] = defaultdict(count().__next__)
    codes = np.fromiter(map(index.__getitem__, items), np.int32, len(items))
    return list(index), codes
