"""A column as it was sent, before its text is typed. Every reader produces this one form."""

import struct
from collections import defaultdict
from collections.abc import Sequence
from contextvars import ContextVar
from itertools import count
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from betahat import limits

NO_TEXT = -1
NESTED = -2
SEPARATOR = "\0"
EXACT_INTEGERS = 2**53
_BYTES_FOR_ANY_FILE = 2**25

file_bytes: ContextVar[int] = ContextVar("file_bytes", default=0)
"""The size of the file being read, so that a few kilobytes cannot unpack to a gigabyte."""

Mark = Literal[".", ","]
DateOrder = Literal["dmy", "mdy", "ymd"]
LabelCase = Literal["keep", "merge"]
# Larger numbers may be ids that a double would merge, so they take the careful route.
PlainNumber = Annotated[float, msgspec.Meta(gt=-EXACT_INTEGERS, lt=EXACT_INTEGERS)]


class Style(NamedTuple):
    """What is known, from outside a column, about how its text is written."""

    decimal: Mark | None = None
    date_order: DateOrder | None = None
    label_case: LabelCase | None = None
    file_decimal: Mark | Literal["unsure"] | None = None
    """The mark that the file's other columns use."""


class Cells(NamedTuple):
    """A row holds a number, a text, something nested, or nothing. At least one array is present."""

    values: NDArray[np.float64] | None = None
    """NaN where the row holds no number."""
    codes: NDArray[np.int32] | None = None
    """An index into the texts, NO_TEXT or NESTED."""
    texts: bytes = b""
    """The distinct texts in order of appearance, joined by SEPARATOR: a tenth of the size of a list."""
    is_date: bool = False
    style: Style = Style()
    fault: str = ""
    """Why the column cannot be used at all, to follow "Column 'x'"."""

    @property
    def n_rows(self) -> int:
        array = self.codes if self.values is None else self.values
        return 0 if array is None else len(array)

    def distinct_texts(self, most: int = -1) -> list[str]:
        if not self.texts:
            return []
        if most < 0:
            return self.texts.decode(errors="backslashreplace").split(SEPARATOR)
        return [text.decode(errors="backslashreplace") for text in self.texts.split(SEPARATOR.encode(), most)[:most]]

    def filled(self) -> NDArray[np.bool_]:
        filled = np.zeros(self.n_rows, np.bool_) if self.values is None else ~np.isnan(self.values)
        return filled if self.codes is None else filled | (self.codes != NO_TEXT)


def faulty_cells(n_rows: int, fault: str) -> Cells:
    return Cells(codes=np.full(n_rows, NESTED, np.int32), fault=fault)


def require_shape(n_rows: int, n_columns: int) -> None:
    limits.require("max_table_columns", n_columns, "The table's columns")
    limits.require("max_table_cells", n_rows * n_columns, "The table's rows × columns")


def require_unpacked(n_bytes: float, what: str = "The unpacked file") -> None:
    limits.require("max_unpacked_mb", n_bytes / 2**20, f"{what}, in MB")
    if n_bytes > _BYTES_FOR_ANY_FILE and (sent := file_bytes.get()):
        limits.require("max_unpack_ratio", n_bytes / sent, f"{what}, as a multiple of the file's size")


def require_few_absent(n_cells: int) -> None:
    """A cell that is left out costs its sender nothing, so it is counted as if it had been sent."""
    limits.require("max_body_mb", 8 * n_cells / 2**20, "The cells that the rows leave out, in MB")


def to_array(numbers: Sequence[float | None]) -> NDArray[np.float64]:
    try:
        # Twice as fast as numpy's own conversion.
        return np.frombuffer(struct.Struct(f"{len(numbers)}d").pack(*numbers))
    except struct.error:
        return np.array(numbers, np.float64)


class CellsBuilder:
    """Gathers a column from batches of Python values. Rows that no batch covers are missing."""

    def __init__(self) -> None:
        self._values: list[tuple[int, NDArray[np.float64]]] = []
        self._codes: list[tuple[int, NDArray[np.int32]]] = []
        self._index: dict[str | None, int] = defaultdict(count().__next__, {None: NO_TEXT, "": NO_TEXT})

    def add_numbers(self, start: int, values: NDArray[np.float64]) -> None:
        self._values.append((start, values))

    def add(self, start: int, items: Sequence[Any]) -> None:
        try:
            self.add_numbers(start, to_array(msgspec.convert(items, list[PlainNumber | None])))
        except (msgspec.ValidationError, OverflowError):
            kinds = set(map(type, items)) - {type(None)}
            if kinds == {float}:
                self.add_numbers(start, to_array(items))
            elif kinds == {str}:
                self._add_texts(start, items)
            elif kinds == {bool}:
                self._add_texts(start, list(map(_BOOLEANS.get, items)))
            else:
                self._add_mixed(start, items)

    def _add_texts(self, start: int, texts: Sequence[str | None]) -> None:
        self._codes.append((start, np.fromiter(map(self._index.__getitem__, texts), np.int32, len(texts))))

    def _add_mixed(self, start: int, items: Sequence[Any]) -> None:
        numbers = list(items)
        codes = np.full(len(items), NO_TEXT, np.int32)
        for row, item in enumerate(items):
            kind = type(item)
            if kind is float or item is None or (kind is int and abs(item) < EXACT_INTEGERS):
                continue
            numbers[row] = None
            if kind in (list, dict, tuple):
                codes[row] = NESTED
            else:
                codes[row] = self._index[_BOOLEANS[item] if kind is bool else str(item)]
        self.add_numbers(start, to_array(numbers))
        self._codes.append((start, codes))

    def finish(self, n_rows: int) -> Cells:
        if not any((codes != NO_TEXT).any() for _, codes in self._codes):
            return Cells(_joined(self._values, n_rows, np.float64(np.nan)))
        has_numbers = not all(np.isnan(values).all() for _, values in self._values)
        texts = list(filter(None, self._index))
        if SEPARATOR in "".join(texts):
            texts = [text.replace(SEPARATOR, " ") for text in texts]
        return Cells(
            _joined(self._values, n_rows, np.float64(np.nan)) if has_numbers else None,
            _joined(self._codes, n_rows, np.int32(NO_TEXT)),
            SEPARATOR.join(texts).encode(),
        )


_BOOLEANS = {True: "true", False: "false"}


def _joined(parts: Sequence[tuple[int, NDArray[Any]]], n_rows: int, absent: np.generic) -> NDArray[Any]:
    if len(parts) == 1 and len(parts[0][1]) == n_rows:
        return parts[0][1]
    whole = np.full(n_rows, absent)
    for start, part in parts:
        whole[start : start + len(part)] = part
    return whole
