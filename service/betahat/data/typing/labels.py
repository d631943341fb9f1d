"""Texts as the levels of a factor: their spelling and their order."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from decimal import Decimal
from itertools import repeat
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from betahat.data.texts import TERMINATOR
from betahat.data.values import Categories

# Every kind of space, and the invisible marks that come with pasted text.
_PADDING = " \t\n\r\v\f\x1a\x85\u00a0\u2002\u2003\u2007\u2009\u200b\u200e\u200f\u202f\u3000\ufeff"
_LONGEST_LABEL = 256
_FINAL_STOP = re.compile(r"\.(?<=[^\W\d]\.)(?=\0|\Z)")
_DECIMAL = re.compile(r"-?[0-9]+(?:\.[0-9]+)?(?:[eE][-+]?[0-9]{1,3})?")


def tidy(texts: Sequence[str]) -> list[str]:
    """Remove padding, and put each accented letter in its one composed form."""
    return _normalized("NFC", list(map(str.strip, texts, repeat(_PADDING))))


def likenesses(labels: Sequence[str]) -> list[str]:
    """Make keys that are equal for labels that are probably one level typed in two ways."""
    folded = TERMINATOR.join(_normalized("NFKC", labels)).casefold()
    return _FINAL_STOP.sub("", folded).split(TERMINATOR) if labels else []


def is_decimal(label: str) -> bool:
    """Tell whether a label is a number in its plainest spelling, such as -2.5."""
    return _DECIMAL.fullmatch(label) is not None


def categories_of(codes: NDArray[np.int32], labels: Sequence[str | None], order: Sequence[str] = ()) -> Categories:
    """Equal labels become one level. A label of None, like a code of -1, is missing.

    The levels follow `order` as far as it names them, and are otherwise sorted.
    """
    present = {label for label in labels if label is not None}
    levels = [level for level in dict.fromkeys(order) if level in present]
    levels += _in_order(present.difference(levels) if levels else present)
    place: dict[str | None, int] = {level: index for index, level in enumerate(levels)}
    recoded = np.array([*map(place.get, labels, repeat(-1)), -1], np.int32)[codes]
    return Categories(recoded, tuple(levels))


def _normalized(form: Literal["NFC", "NFKC"], texts: Sequence[str]) -> list[str]:
    if "".join(texts).isascii():
        return list(texts)
    # Normalizing takes time quadratic in a run of accents.
    return [unicodedata.normalize(form, text) if len(text) <= _LONGEST_LABEL else text for text in texts]


def _in_order(labels: Collection[str]) -> list[str]:
    if all(map(is_decimal, labels)):
        return sorted(sorted(labels), key=Decimal)
    return sorted(sorted(labels, reverse=True), key=str.casefold)
