"""One column of a table, typed when it is first used."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from betahat.data.cells import NESTED, NO_TEXT, SEPARATOR, Cells
from betahat.data.typing.labels import categories_of, is_decimal, tidy
from betahat.data.typing.typed_cells import TypedCells, number_labels
from betahat.data.values import Categories, Numbers, label_of
from betahat.errors import InvalidValue, quote

ColumnKind = Literal["number", "date", "boolean", "text", "invalid"]

_DATE_OR_BOOLEAN = re.compile(rb"\d{4}-\d\d-\d\d|(?:true|false)(?:\0|$)", re.IGNORECASE)
_BYTES_PER_STRING = 84
_BYTES_PER_COLUMN = 800


class Column:
    """Safe under threads: two of them may type it at once, and then store equal results."""

    __slots__ = ("_natural", "cells", "name")

    def __init__(self, name: str, cells: Cells, known: Numbers | None = None) -> None:
        """`known` spares the scan of numbers that the reader has already checked."""
        self.name = name
        self.cells = cells
        self._natural: Numbers | Categories | str | None = known

    def read(self) -> Numbers | Categories:
        """The column as its natural type."""
        natural = self._natural or self._type()
        if isinstance(natural, str):
            raise InvalidValue(natural)
        return natural

    def categories(self, named: Sequence[str] = ()) -> Categories:
        """The column as categories, whatever it holds. A level in `named` is spelt as it is there."""
        if fault := self._cell_fault():
            raise InvalidValue(fault)
        cells = self.cells
        if cells.codes is None:
            assert cells.values is not None
            codes, labels = number_labels(cells.values, cells.is_date)
            # Moments less than a microsecond apart share a label.
            found = categories_of(codes, labels) if cells.is_date else Categories(codes, tuple(labels))
        elif not named and isinstance(self._natural, Categories):
            return self._natural
        else:
            found = TypedCells(self.name, cells).categories(named)
        return _spelt_as(found, named) if named else found

    def numbers_where_possible(self) -> tuple[Numbers, NDArray[np.bool_]]:
        """NaN for each cell that is not a finite number or a date, and a mask of those not missing."""
        cells = self.cells
        if cells.codes is not None:
            return TypedCells(self.name, cells).numbers()
        assert cells.values is not None
        infinite = np.isinf(cells.values)
        values = np.where(infinite, np.nan, cells.values) if infinite.any() else cells.values
        return Numbers(values, bool(np.isnan(values).any()), cells.is_date), infinite

    def categories_where_possible(self, named: Sequence[str] = ()) -> tuple[Categories, NDArray[np.bool_]]:
        """As categories(), but a nested or infinite cell is missing, and is marked in the mask."""
        values, codes = self.cells[:2]
        unusable = np.zeros(self.cells.n_rows, np.bool_)
        if values is not None:
            unusable |= np.isinf(values)
            values = np.where(unusable, np.nan, values)
        if codes is not None:
            unusable |= codes == NESTED
            codes = np.maximum(codes, NO_TEXT)
        return Column(self.name, self.cells._replace(values=values, codes=codes)).categories(named), unusable

    def describe(self) -> tuple[ColumnKind, int]:
        """The type and how many values are missing."""
        natural = self._natural or self._type()
        if isinstance(natural, Numbers):
            n_missing = int(np.isnan(natural.values).sum()) if natural.has_missing else 0
            return "date" if natural.is_date else "number", n_missing
        if isinstance(natural, Categories):
            return "boolean" if natural.is_boolean else "text", int((natural.codes < 0).sum())
        if self.cells.codes is None:
            return "invalid", int((~self.cells.filled()).sum())
        return "invalid", TypedCells(self.name, self.cells).n_missing()

    @property
    def nbytes(self) -> int:
        """With room for what typing will keep."""
        values, codes, texts = self.cells[:3]
        size = _BYTES_PER_COLUMN + 4 * len(self.name) + (0 if values is None else values.nbytes)
        if codes is not None:
            n_strings = texts.count(SEPARATOR.encode()) + 1
            text_bytes = len(texts) * (2 if texts.isascii() else 5)
            size += 3 * codes.nbytes + text_bytes + _BYTES_PER_STRING * n_strings
        return size

    def content(self) -> Iterator[bytes | memoryview]:
        """A fixed number of parts that together decide everything the column does."""
        cells = self._format_neutral_cells()
        values = cells.values
        natural = self._natural or (self._type() if cells.codes is None else None)
        if values is not None and (not isinstance(natural, Numbers) or natural.has_missing):
            values = np.where(np.isnan(values), np.nan, values)  # NaN has many bit patterns.
        style = tuple(cells.style) if cells.texts else ()
        yield repr((self.name, cells.is_date, cells.fault, style)).encode()
        for array in (values, cells.codes):
            yield b"" if array is None or not len(array) else array.data.cast("B")
        yield cells.texts

    def _format_neutral_cells(self) -> Cells:
        """Dates and booleans alike, whether the format has such a type or writes them as text."""
        cells = self.cells
        if not _DATE_OR_BOOLEAN.match(cells.texts) or b"NA" in cells.texts:
            return cells
        natural = self._natural or self._type()
        if isinstance(natural, Numbers) and natural.is_date:
            return Cells(natural.values, is_date=True)
        if isinstance(natural, Categories) and natural.is_boolean:
            return Cells(codes=natural.codes, texts=SEPARATOR.join(natural.levels).encode())
        return cells

    def _type(self) -> Numbers | Categories | str:
        cells = self.cells
        natural: Numbers | Categories | str
        if cells.codes is None:
            assert cells.values is not None
            is_complete = bool(np.isfinite(cells.values).all())
            fault = None if is_complete else self._cell_fault()
            natural = fault or Numbers(cells.values, not is_complete, cells.is_date)
        else:
            natural = self._cell_fault() or TypedCells(self.name, cells).natural()
        self._natural = natural
        return natural

    def _cell_fault(self) -> str | None:
        """What rules the column out even as categories."""
        values, codes = self.cells[:2]
        if self.cells.fault:
            return f"Column {quote(self.name)} {self.cells.fault}"
        if codes is not None and (nested := codes == NESTED).any():
            return (
                f"Column {quote(self.name)} has a list or an object in row {nested.argmax()}. "
                "A cell holds one number, text, boolean or null."
            )
        if values is not None and (infinite := np.isinf(values)).any():
            return (
                f"Column {quote(self.name)} has infinity, or a number too large to hold, in row "
                f"{infinite.argmax()}. Correct it or leave it empty."
            )
        return None


def _spelt_as(found: Categories, named: Sequence[str]) -> Categories:
    """So that "TRUE", "2.0" and " Male" in a request name the levels true, 2 and Male."""
    exact = set(named)
    spelling = {}
    for name, label in zip(named, tidy(named), strict=True):
        spelling[label.lower() if found.is_boolean else label] = name
        if is_decimal(label) and "." in label:
            spelling.setdefault(label_of(float(label)), name)
    taken = exact.intersection(found.levels)
    respelt = [level if level in exact else spelling.pop(level, level) for level in found.levels]
    if len(taken) == len(exact) or len(set(respelt)) < len(respelt):
        return found
    return replace(found, levels=tuple(respelt))
