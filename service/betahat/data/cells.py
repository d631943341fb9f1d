"""A column as it was sent, before its text is typed. Every reader produces this one form."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from betahat import limits
from betahat.data.texts import MANY_TEXTS, Texts, spread_sample
from betahat.errors import InvalidRequest, quote

NO_TEXT = -1
NESTED = -2
EXACT_INTEGERS = 2**53
ROWS_WORTH_THREADS = 20_000
_BYTES_FOR_ANY_FILE = 2**25
_FEWEST_ROWS_LEFT_UNMATCHED = 20_000
_LONGEST_UNMATCHED_TEXT = 256
_SAMPLE_ROWS = 2048
_DISTINCT_SHARE = 0.97
_BOOLEANS = {True: "true", False: "false"}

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
    texts: Texts = Texts()
    """In order of appearance. They are distinct, except that a long column of ids or times has one for each row."""
    is_date: bool = False
    style: Style = Style()
    fault: str = ""
    """Why the column cannot be used at all, to follow "Column 'x'"."""
    zone_offsets: NDArray[np.float64] | None = None
    """For dates in `values`, how many days each one's own clock is ahead of UTC."""
    declared_order: tuple[str, ...] | None = None
    """Present when the file declares the column categorical: its levels if they are ordered, else empty."""

    @property
    def n_rows(self) -> int:
        """How many rows there are."""
        array = self.codes if self.values is None else self.values
        return 0 if array is None else len(array)

    def distinct_texts(self, most: int) -> list[str]:
        """Return the distinct ones among the first `most` texts."""
        return list(dict.fromkeys(self.texts.take(np.arange(min(most, len(self.texts)))).tolist()))

    def texts_at(self, rows: Sequence[int] | NDArray[np.intp]) -> list[str | None]:
        """Return the text in each of a few rows, or None where a row holds no text."""
        if self.codes is None:
            return [None] * len(rows)
        return [self.texts[code] if code >= 0 else None for code in self.codes[np.asarray(rows, np.intp)].tolist()]

    def filled(self) -> NDArray[np.bool_]:
        """Mark the rows that hold anything."""
        filled = np.zeros(self.n_rows, np.bool_) if self.values is None else ~np.isnan(self.values)
        return filled if self.codes is None else filled | (self.codes != NO_TEXT)

    def take(self, rows: slice | NDArray[np.intp] | NDArray[np.bool_]) -> Cells:
        """Keep only these rows, as if the others had never been sent."""
        offsets = None if self.zone_offsets is None else self.zone_offsets[rows]
        return self._replace(zone_offsets=offsets)._holding(
            None if self.values is None else self.values[rows], None if self.codes is None else self.codes[rows]
        )

    def emptied(self, rows: NDArray[np.bool_]) -> Cells:
        """Make the marked rows missing."""
        return self._holding(
            None if self.values is None else np.where(rows, np.nan, self.values),
            None if self.codes is None else np.where(rows, np.int32(NO_TEXT), self.codes),
        )

    def _holding(self, values: NDArray[np.float64] | None, codes: NDArray[np.int32] | None) -> Cells:
        if codes is None:
            return self._replace(values=values)
        found = coded_cells(codes, self.texts, values)
        return self._replace(values=found.values, codes=found.codes, texts=found.texts)


def coded_cells(codes: NDArray[np.int32], texts: Texts, values: NDArray[np.float64] | None = None) -> Cells:
    """Make cells from each row's index into any texts, in a form that depends only on what the rows hold.

    Texts are trimmed, and an empty one is missing.
    """
    texts = texts.trimmed()
    lengths = texts.lengths
    has_text = np.concatenate((lengths > 0, [False, False])).take(codes)
    is_full = bool(has_text.all())
    used = codes if is_full else codes[has_text]
    if not _is_mostly_distinct(texts, lengths, used):
        texts, places = _in_order_of_appearance(texts, used)
    else:
        places = np.arange(len(used), dtype=np.int32)
        texts = texts if len(texts) == len(used) and np.array_equal(used, places) else texts.take(used)
    if is_full and len(codes):
        return Cells(None, places, texts)
    codes = np.minimum(codes, NO_TEXT)
    if not len(used) and not (codes == NESTED).any():
        return Cells(np.full(len(codes), np.nan) if values is None else values)
    codes[has_text] = places
    return Cells(None if values is None or np.isnan(values).all() else values, codes, texts)


def _is_mostly_distinct(texts: Texts, lengths: NDArray[np.int64], used: NDArray[np.int32]) -> bool:
    """Whether finding the equal texts would cost much and save little."""
    if len(used) < _FEWEST_ROWS_LEFT_UNMATCHED or len(texts) < _DISTINCT_SHARE * _SAMPLE_ROWS / 2:
        return False
    # A long text that many rows share is held once.
    if lengths.max() > _LONGEST_UNMATCHED_TEXT and lengths.take(used).mean() > _LONGEST_UNMATCHED_TEXT:
        return False
    sample = texts.take(used[spread_sample(len(used), _SAMPLE_ROWS)])
    return len(sample.distinct()[0]) >= _DISTINCT_SHARE * len(sample)


def _in_order_of_appearance(texts: Texts, used: NDArray[np.int32]) -> tuple[Texts, NDArray[np.int32]]:
    if len(used) == len(texts) and (used == np.arange(len(used))).all():
        return texts.distinct()
    first_rows = np.full(len(texts), len(used))
    np.minimum.at(first_rows, used, np.arange(len(used)))
    order = np.argsort(first_rows, kind="stable")[: np.count_nonzero(first_rows < len(used))]
    places = np.zeros(len(texts), np.int32)
    distinct, places[order] = texts.take(order).distinct()
    return distinct, places.take(used)


def faulty_cells(n_rows: int, fault: str) -> Cells:
    """Make a column that is refused when used, with `fault` as the reason."""
    return Cells(codes=np.full(n_rows, NESTED, np.int32), fault=fault)


def require_shape(n_rows: int, n_columns: int) -> None:
    """Refuse a table that is past the limits on columns or cells."""
    limits.require("max_table_columns", n_columns, "The table's columns")
    limits.require("max_table_cells", n_rows * n_columns, "The table's rows × columns")


def require_equal_lengths(names: Sequence[str], lengths: Sequence[int], table: str) -> int:
    """Return the number of rows, or refuse a table that has no columns or uneven ones. `table` begins the message."""
    if not names:
        raise InvalidRequest(f"{table} has no columns. Send at least one, with a value for each row.")
    for name, length in zip(names, lengths, strict=True):
        if length != lengths[0]:
            raise InvalidRequest(
                f"{table} is uneven: column {quote(name)} has {length} values but {quote(names[0])} has "
                f"{lengths[0]}. Make them equally long, with null for a missing value."
            )
    return lengths[0]


def require_unpacked(n_bytes: float, what: str = "The unpacked file", n_cells: int = 0) -> None:
    """Refuse to unpack more than the limit, or far more than the file's own size.

    `n_cells` of it become the table's cells, whose memory `require_shape` has reserved.
    """
    limits.require("max_unpacked_mb", n_bytes / 2**20, f"{what}, in MB", reserved=8 * n_cells)
    if n_bytes > _BYTES_FOR_ANY_FILE and (sent := file_bytes.get()):
        limits.require("max_unpack_ratio", n_bytes / sent, f"{what}, as a multiple of the file's size")


def require_few_absent(n_cells: int) -> None:
    """Count the cells left out of sparse rows against the limits, since they cost their sender nothing."""
    limits.require("max_body_mb", 8 * n_cells / 2**20, "The cells that the rows leave out, in MB")


def to_array(numbers: Sequence[float | None]) -> NDArray[np.float64]:
    """Convert Python numbers to doubles, with NaN for None."""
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
        self._texts: list[bytes] = []
        self._n_texts = 0

    def add_numbers(self, start: int, values: NDArray[np.float64]) -> None:
        """Add doubles as the rows from `start` on."""
        self._values.append((start, values))

    def add(self, start: int, items: Sequence[Any]) -> None:
        """Add numbers, texts, booleans and None as the rows from `start` on."""
        try:
            if items and type(items[0]) is str:
                self._add_texts(start, items)
            else:
                self.add_numbers(start, to_array(msgspec.convert(items, list[PlainNumber | None])))
        except (msgspec.ValidationError, OverflowError, TypeError):
            kinds = set(map(type, items)) - {type(None)}
            if kinds == {float}:
                self.add_numbers(start, to_array(items))
            elif kinds == {str}:
                self._add_texts(start, [item or "" for item in items])
            elif kinds == {bool}:
                self._add_texts(start, [_BOOLEANS.get(item, "") for item in items])
            else:
                self._add_mixed(start, items)

    def _add_texts(self, start: int, texts: Sequence[str]) -> NDArray[np.int32]:
        self._texts.append(Texts.of(texts).data)
        codes = np.arange(self._n_texts, self._n_texts + len(texts), dtype=np.int32)
        self._codes.append((start, codes))
        self._n_texts += len(texts)
        return codes

    def _add_mixed(self, start: int, items: Sequence[Any]) -> None:
        numbers, texts, nested = list(items), [""] * len(items), []
        for row, item in enumerate(items):
            kind = type(item)
            if kind is float or item is None or (kind is int and abs(item) < EXACT_INTEGERS):
                continue
            numbers[row] = None
            if kind in (list, dict, tuple):
                nested.append(row)
            else:
                texts[row] = _BOOLEANS[item] if kind is bool else str(item)
        self.add_numbers(start, to_array(numbers))
        self._add_texts(start, texts)[nested] = NESTED

    def finish(self, n_rows: int) -> Cells:
        """Join the batches into a column of `n_rows` rows."""
        if not self._codes:
            return Cells(_joined(self._values, n_rows, np.float64(np.nan)))
        texts = Texts(b"".join(self._texts), self._n_texts)
        if len(texts) == n_rows < MANY_TEXTS and not self._values:
            # As coded_cells() would, in a third of the calls: most requests are small.
            distinct, codes = texts.distinct_trimmed()
            return Cells(None, codes, distinct) if len(distinct) else Cells(np.full(n_rows, np.nan))
        values = _joined(self._values, n_rows, np.float64(np.nan)) if self._values else None
        return coded_cells(_joined(self._codes, n_rows, np.int32(NO_TEXT)), texts, values)


def cells_of(items: Sequence[Any]) -> Cells:
    """Make a column from Python numbers, texts, booleans and None."""
    builder = CellsBuilder()
    builder.add(0, items)
    return builder.finish(len(items))


def _joined(parts: Sequence[tuple[int, NDArray[Any]]], n_rows: int, absent: np.generic) -> NDArray[Any]:
    if len(parts) == 1 and len(parts[0][1]) == n_rows:
        return parts[0][1]
    whole = np.full(n_rows, absent)
    for start, part in parts:
        whole[start : start + len(part)] = part
    return whole
