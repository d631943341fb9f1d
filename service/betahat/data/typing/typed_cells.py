"""Decides what a column with text in it holds. Every format's text is typed here."""

import re
from collections import Counter
from collections.abc import Collection
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from propcache.api import cached_property

from betahat import limits
from betahat.data.cells import EXACT_INTEGERS, NESTED, NO_TEXT, Cells
from betahat.data.typing.dates import date_labels, parse_dates
from betahat.data.typing.labels import categories_of, is_decimal, likenesses, tidy
from betahat.data.typing.numbers import parse_numbers
from betahat.data.typing.shapes import shape_texts
from betahat.data.values import Categories, Numbers, label_of
from betahat.errors import quote

MISSING_MARKERS = frozenset(
    {"", "na", "n/a", "n.a.", "n.a", "#n/a", "#na", "<na>", "nan", "-nan", "nat", "null", "(null)", "none"}
    | {"missing", "(blank)", "\\n", "?", ".", "..", "...", "…", "-", "--", "---", "—"}
)
_MISSING_IN_TEXT = ("", "NA")
_QUANTITY = re.compile(r"-?[09][09.,]* ?([^\W\d_]|[°µ])[^09]{0,11}")
# A few doses, such as 5 mg and 10 mg, make a sensible factor. Many are a measurement.
_MOST_LEVELS_WITH_A_UNIT = 12

Nature = Literal["number", "date", "boolean", "code", "text"]


class TypedCells:
    """The work is done once per distinct text, and spread to the rows by their codes."""

    def __init__(self, name: str, cells: Cells) -> None:
        assert cells.codes is not None
        limits.checkpoint()
        self._name, self._cells = name, cells
        self.nested = cells.codes == NESTED
        self._codes = np.maximum(cells.codes, NO_TEXT)
        self._texts = tidy(cells.distinct_texts())
        self._shaped = shape_texts(self._texts)
        self._lowered = [shape.lower() for shape in self._shaped.shapes]
        self._numbers = parse_numbers(self._shaped, cells.style)
        self._dates = parse_dates(self._shaped, cells.style.date_order)
        self._is_marker = self._per_text([shape in MISSING_MARKERS for shape in self._lowered])
        self._is_number = self._is_date = np.zeros(len(self._texts), np.bool_)
        if self._numbers:
            self._is_number = ~np.isnan(self._numbers.values) | self._numbers.ambiguous
        if self._dates:
            self._is_date = ~np.isnan(self._dates.days) | self._dates.ambiguous | self._dates.lacks_century
        self._is_word = ~(self._is_marker | self._is_number | self._is_date)
        self._native = np.empty(0) if cells.values is None else cells.values[~np.isnan(cells.values)]
        self.nature = self._nature()

    def natural(self) -> Numbers | Categories | str:
        """The column as its own type, or why it has none."""
        if self.nature in ("number", "date"):
            return self._value_fault or self.numbers()[0]
        categories = self.categories(())
        if self.nature != "text":
            return categories
        return self._unit_fault() or self._case_fault(categories) or categories

    def numbers(self) -> tuple[Numbers, NDArray[np.bool_]]:
        """Whatever reads as a number, or as a date if there are more of those; and the rows that do not."""
        values = self._per_row(self._values, np.nan)
        unreadable = self._per_row(np.isnan(self._values) & ~self._is_marker, False) | self.nested
        if (native := self._cells.values) is not None:
            unreadable |= ~np.isnan(native) if self._prefers_dates else np.isinf(native)
            values = np.where((self._codes < 0) & ~unreadable, native, values)
        return Numbers(values, bool(np.isnan(values).any()), self._prefers_dates), unreadable

    def categories(self, named: Collection[str]) -> Categories:
        labels = self._labels(named)
        codes = self._codes
        if self._cells.values is not None:
            native_codes, native_labels = number_labels(self._cells.values, is_date=False)
            codes = np.where(native_codes < 0, codes, native_codes + np.int32(len(labels)))
            labels += native_labels
        categories = categories_of(codes, labels)
        is_boolean = self.nature == "boolean" and set(categories.levels) <= {"false", "true"}
        return Categories(categories.codes, categories.levels, is_boolean)

    def n_missing(self) -> int:
        blank = np.array([text in _MISSING_IN_TEXT for text in self._texts], np.bool_)
        missing = blank if self.nature == "text" else self._is_marker
        return self._n_rows(missing) + int((~self._cells.filled()).sum())

    def _per_text(self, facts: list[bool]) -> NDArray[np.bool_]:
        return np.array(facts, np.bool_)[self._shaped.shape_of]

    def _per_row(self, facts: NDArray[np.generic], absent: float) -> NDArray[np.float64]:
        return np.concatenate((facts, [absent]))[self._codes]

    @cached_property
    def _counts(self) -> NDArray[np.intp]:
        return np.bincount(self._codes + 1, minlength=len(self._texts) + 1)[1:]

    def _n_rows(self, chosen: NDArray[np.bool_]) -> int:
        return int(self._counts[chosen].sum()) if chosen.any() else 0

    @cached_property
    def _prefers_dates(self) -> bool:
        return self._n_rows(self._is_date) > self._n_rows(self._is_number) + len(self._native)

    def _nature(self) -> Nature:
        n_values = self._n_rows(self._is_number | self._is_date) + len(self._native)
        if not n_values:
            words = set(self._lowered) - {"", "na"}
            return "number" if not words else "boolean" if words <= {"true", "false"} else "text"
        if n_values < self._n_rows(self._is_word):
            # Measurements are still measurements when most of them are "<0.5".
            n_distinct = (self._is_number | self._is_date).sum() + len(np.unique(self._native))
            if n_distinct <= 2 * self._is_word.sum():
                return "text"
        if self._prefers_dates:
            return "date"
        shapes = self._shaped.shapes
        if any(shape.isdigit() and shape.startswith("09") for shape in shapes):
            are_digits = self._per_text([shape.isdigit() for shape in shapes])
            if not (self._is_number & ~are_digits).any() and (self._native == self._native.round()).all():
                return "code"
        return "number"

    @cached_property
    def _values(self) -> NDArray[np.float64]:
        if self._prefers_dates and self._dates:
            return self._dates.days
        if not self._numbers:
            return np.full(len(self._texts), np.nan)
        return np.where(self._has_odd_unit, np.nan, self._numbers.values)

    @cached_property
    def _has_odd_unit(self) -> NDArray[np.bool_]:
        """Euros among dollars; and 5% beside a bare 0.05, which may or may not be the same."""
        if not self._numbers or not (self._numbers.units != "").any():
            return np.zeros(len(self._texts), np.bool_)
        units = self._numbers.units
        counted = self._is_number & (self._numbers.values != 0)
        is_percent = units == "%"
        n_others = self._n_rows(counted & ~is_percent) + np.count_nonzero(self._native)
        if self._n_rows(counted & is_percent) > n_others and not self._native.any():
            return np.asarray(counted & ~is_percent)
        currencies = Counter(units[counted & ~is_percent & (units != "")].tolist())
        usual = max(currencies, key=currencies.__getitem__, default="")
        odd: NDArray[np.bool_] = counted & (units != "") & (units != usual)
        return odd

    @cached_property
    def _value_fault(self) -> str | None:
        unreadable = self.numbers()[1] & ~self.nested
        if not unreadable.any():
            return None
        row = int(unreadable.argmax())
        code = self._codes[row]
        if code >= 0:
            value = self._texts[code]
        else:
            assert self._cells.values is not None
            value = label_of(float(self._cells.values[row]))
        return f"Column {quote(self._name)} has {quote(value)} in row {row}, {self._reason(code)}"

    def _reason(self, code: int) -> str:
        if code >= 0 and self.nature == "date" and self._dates:
            if self._dates.ambiguous[code]:
                return (
                    "and no cell shows the order of day, month and year. Write dates as 2020-04-03, "
                    "or send a file with the option `date_order` set to dmy, mdy or ymd."
                )
            if self._dates.lacks_century[code]:
                return "whose century is unclear. Write the year with four digits."
        if code >= 0 and self.nature == "number" and self._numbers:
            if self._numbers.ambiguous[code]:
                return (
                    "where the separator could mark thousands or decimals. Write plain numbers, "
                    "or send a file with the option `decimal` set to '.' or ','."
                )
            if self._has_odd_unit[code]:
                return "which is not in the unit of its other numbers. Write them all in one unit."
        return (
            f"among {self.nature}s. Correct it or leave it empty; or, to treat the column as categories, "
            "use C() or `levels`."
        )

    def _unit_fault(self) -> str | None:
        if self._is_word.sum() <= _MOST_LEVELS_WITH_A_UNIT:
            return None
        units = set()
        for shape in self._lowered:
            if shape not in MISSING_MARKERS:
                if not (match := _QUANTITY.fullmatch(shape)):
                    return None
                units.add(shape[match.start(1) :])
        if len(units) > 1:
            return None
        row = int(self._per_row(self._is_word, False).argmax())
        return (
            f"Column {quote(self._name)} has a unit beside each number, as in "
            f"{quote(self._texts[self._codes[row]])} in row {row}. Remove the unit; or, to treat the column "
            "as categories, use C() or `levels`."
        )

    def _case_fault(self, categories: Categories) -> str | None:
        keys = likenesses(categories.levels)
        if self._cells.style.label_case or len(set(keys)) == len(keys):
            return None
        seen: dict[str, int] = {}
        for index, level in enumerate(categories.levels):
            if (other := seen.setdefault(keys[index], index)) != index:
                rows = [int((categories.codes == code).argmax()) for code in (other, index)]
                return (
                    f"Column {quote(self._name)} has {quote(categories.levels[other])} in row {rows[0]} and "
                    f"{quote(level)} in row {rows[1]}, which differ only in case, letter width, kind of space "
                    "or a final stop. Spell them alike, or send a file with the option `label_case` set to merge or "
                    "keep. C() or `levels` also keeps them apart."
                )
        return None

    def _labels(self, named: Collection[str]) -> list[str | None]:
        texts = self._texts
        labels = list(texts)
        if self.nature == "boolean":
            labels = [text.lower() for text in texts]
        elif self.nature == "date" and not self._value_fault:
            labels = date_labels(np.nan_to_num(self._values))
        elif self.nature == "number" and not self._value_fault:
            labels = [_number_label(*pair) for pair in zip(texts, self._values.tolist(), strict=True)]
        elif self._cells.style.label_case == "merge":
            keys = likenesses(texts)
            by_count = np.argsort(-self._counts, kind="stable")[::-1].tolist()
            usual = {keys[code]: texts[code] for code in by_count if texts[code] != "NA"}
            labels = [usual.get(key, "NA") for key in keys]
        if self.nature in ("text", "boolean"):
            missing = [text in _MISSING_IN_TEXT for text in texts]
        else:
            missing = self._is_marker.tolist()
        kept = set(tidy(list(named))) - {""}
        if self.nature in ("date", "boolean"):
            kept &= {"NA"}
        return [
            text if text in kept else None if is_missing else label
            for text, label, is_missing in zip(texts, labels, missing, strict=True)
        ]


def number_labels(values: NDArray[np.float64], is_date: bool) -> tuple[NDArray[np.int32], list[str]]:
    """Each row's place among the distinct values, or -1; and their labels, in order."""
    limits.checkpoint()
    distinct = np.unique(values)
    distinct = distinct[~np.isnan(distinct)]
    limits.checkpoint()
    if len(distinct) and distinct[-1] < distinct[0] + len(values) and (distinct == np.rint(distinct)).all():
        # Ids and years: a table of places is several times faster than a search.
        places = np.full(int(distinct[-1] - distinct[0]) + 2, -1, np.int32)
        places[(distinct - distinct[0]).astype(np.intp)] = np.arange(len(distinct))
        codes = places.take(np.fmin(values - distinct[0], len(places) - 1).astype(np.intp))
    else:
        codes = np.searchsorted(distinct, values).astype(np.int32)
        codes[codes == len(distinct)] = -1
    return codes, date_labels(distinct) if is_date else list(map(label_of, distinct.tolist()))


def _number_label(text: str, value: float) -> str:
    is_long_id = abs(value) >= EXACT_INTEGERS and is_decimal(text) and text.lstrip("-").isdigit()
    return text if is_long_id else label_of(value)
