"""What each text of a column could be: a number, a date, a marker for missing, or a word."""

from collections import Counter
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from propcache.api import cached_property

from betahat.data.cells import Cells
from betahat.data.typing.dates import WrittenDates, parse_dates
from betahat.data.typing.labels import tidy
from betahat.data.typing.numbers import WrittenNumbers, parse_numbers
from betahat.data.typing.shapes import Shaped

MISSING_MARKERS = frozenset(
    {"", "na", "n/a", "n.a.", "n.a", "#n/a", "#na", "<na>", "nan", "-nan", "nat", "null", "(null)", "none"}
    | {"missing", "(blank)", "\\n", "?", ".", "..", "...", "…", "-", "--", "---", "—"}
    | {"*" * length for length in range(1, 13)}
)

_Fact = TypeVar("_Fact", bound=np.generic)


class WrittenCells:
    """Facts with one entry for each text, worked out shape by shape when they are first needed."""

    def __init__(self, cells: Cells) -> None:
        assert cells.codes is not None
        self._cells, self._codes = cells, cells.codes

    @cached_property
    def _shaped(self) -> Shaped:
        return Shaped(self._cells.texts)

    @cached_property
    def _lowered(self) -> list[str]:
        return [shape.lower() for shape in self._shaped.shapes]

    @cached_property
    def _numbers(self) -> WrittenNumbers | None:
        return parse_numbers(self._shaped, self._cells.style)

    @cached_property
    def _dates(self) -> WrittenDates | None:
        return parse_dates(self._shaped, self._cells.style.date_order)

    @cached_property
    def _native(self) -> NDArray[np.float64]:
        values = self._cells.values
        return np.empty(0) if values is None else values[~np.isnan(values)]

    @cached_property
    def _is_marker(self) -> NDArray[np.bool_]:
        return self._per_text([shape in MISSING_MARKERS for shape in self._lowered])

    @cached_property
    def _is_number(self) -> NDArray[np.bool_]:
        found = self._numbers
        return ~np.isnan(found.values) | found.ambiguous if found else np.zeros(len(self._shaped), np.bool_)

    @cached_property
    def _is_date(self) -> NDArray[np.bool_]:
        if not (found := self._dates):
            return np.zeros(len(self._shaped), np.bool_)
        return ~np.isnan(found.days) | found.ambiguous | found.lacks_century

    @cached_property
    def _is_word(self) -> NDArray[np.bool_]:
        return ~(self._is_marker | self._is_number | self._is_date)

    def _per_text(self, facts: list[bool]) -> NDArray[np.bool_]:
        if not any(facts):
            return np.zeros(len(self._shaped), np.bool_)
        return np.array(facts, np.bool_).take(self._shaped.shape_of)

    @cached_property
    def _has_text_per_row(self) -> bool:
        n_rows = len(self._codes)
        return len(self._cells.texts) == n_rows and bool((self._codes == np.arange(n_rows, dtype=np.int32)).all())

    def _per_row(self, facts: NDArray[_Fact], absent: float) -> NDArray[_Fact]:
        if self._has_text_per_row:
            return facts
        return np.concatenate((facts, np.full(2, absent, facts.dtype))).take(self._codes)

    def _n_rows(self, chosen: NDArray[np.bool_]) -> int:
        return int(np.count_nonzero(self._per_row(chosen, False))) if np.count_nonzero(chosen) else 0

    def _n_distinct(self, chosen: NDArray[np.bool_]) -> int:
        return len(self._cells.texts.take(np.flatnonzero(chosen)).distinct()[0])

    def _text(self, code: int) -> str:
        return tidy([self._cells.texts[code]])[0]

    @cached_property
    def _prefers_dates(self) -> bool:
        return self._n_rows(self._is_date) > self._n_rows(self._is_number) + len(self._native)

    @cached_property
    def _values(self) -> NDArray[np.float64]:
        if self._prefers_dates and self._dates:
            return self._dates.days
        if not self._numbers:
            return np.full(len(self._shaped), np.nan)
        odd = self._has_odd_unit
        return np.where(odd, np.nan, self._numbers.values) if odd.any() else self._numbers.values

    @cached_property
    def _has_odd_unit(self) -> NDArray[np.bool_]:
        """Euros among dollars; and 5% beside a bare 0.05, which may or may not be the same."""
        units = self._numbers.units if self._numbers else []
        if not self._numbers or not any(units) or (len(set(units)) == 1 and not len(self._native)):
            return np.zeros(len(self._shaped), np.bool_)
        counted = self._is_number & (self._numbers.values != 0)
        is_percent = self._per_text([unit == "%" for unit in units])
        n_others = self._n_rows(counted & ~is_percent) + np.count_nonzero(self._native)
        if self._n_rows(counted & is_percent) > n_others and not self._native.any():
            return np.asarray(counted & ~is_percent)
        currencies: Counter[str] = Counter()
        for unit, n_texts in zip(units, np.bincount(self._shaped.shape_of, counted).tolist(), strict=True):
            currencies[unit] += int(n_texts) if unit not in ("", "%") else 0
        usual = next((unit for unit, n_texts in currencies.most_common(1) if n_texts), "")
        odd: NDArray[np.bool_] = counted & self._per_text([unit not in ("", usual) for unit in units])
        return odd
