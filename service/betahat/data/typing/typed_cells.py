"""Decides what a column with text in it holds. Every format's text is typed here."""

import re
from collections.abc import Collection
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from propcache.api import cached_property

from betahat import limits
from betahat.data.cells import EXACT_INTEGERS, NESTED, NO_TEXT, Cells, Style, coded_cells
from betahat.data.texts import MANY_TEXTS, spread_sample
from betahat.data.typing.dates import date_labels
from betahat.data.typing.labels import categories_of, is_decimal, likenesses, tidy
from betahat.data.typing.written import MISSING_MARKERS as MISSING_MARKERS
from betahat.data.typing.written import WrittenCells
from betahat.data.values import Categories, Numbers, label_of
from betahat.errors import quote

MISSING_IN_TEXT = ("", "NA")
# A digit, the dash of an accountant's zero, or what may be another form of either.
_MAY_BE_A_VALUE = re.compile(rb"[-0-9\x80-\xff]")
_QUANTITY = re.compile(r"-?[09][09.,]* ?([^\W\d_]|[°µ])[^09]{0,11}")
# A few doses, such as 5 mg and 10 mg, make a sensible factor. Many are a measurement.
_MOST_LEVELS_WITH_A_UNIT = 12
_SAMPLE_SIZE = 256

Nature = Literal["number", "date", "boolean", "code", "text", "free text", "declared"]


class TypedCells(WrittenCells):
    """A column with text in it, as the type that most of its cells have."""

    def __init__(self, name: str, cells: Cells) -> None:
        super().__init__(cells)
        limits.checkpoint()
        self._name = name

    @cached_property
    def nature(self) -> Nature:
        """What most of the cells are. Free text has thousands of distinct words, as ids and emails do."""
        if self._cells.declared_order is not None:
            return "declared"
        if self.is_free_text():
            return "free text"
        may_have_values = self._cells.values is not None or _MAY_BE_A_VALUE.search(self._cells.texts.data)
        n_values = self._n_rows(self._is_number | self._is_date) + len(self._native) if may_have_values else 0
        if not n_values:
            words = {*(self._lowered if may_have_values else map(str.lower, tidy(self._cells.texts.tolist())))} - {
                "",
                "na",
            }
            return "number" if not words else "boolean" if words <= {"true", "false"} else "text"
        if n_values < self._n_rows(self._is_word):
            # Measurements are still measurements when most of them are "<0.5".
            n_distinct = self._n_distinct(self._is_number | self._is_date) + len(np.unique(self._native))
            if n_distinct <= 2 * self._n_distinct(self._is_word):
                return "text"
        if self._prefers_dates:
            return "date"
        shapes = self._shaped.shapes
        if any(shape.isdigit() and shape.startswith("09") for shape in shapes):
            are_digits = self._per_text([shape.isdigit() for shape in shapes])
            if not (self._is_number & ~are_digits).any() and (self._native == self._native.round()).all():
                return "code"
        return "number"

    def natural(self) -> Numbers | Categories | str:
        """Return the column as its own type, or the reason why it has none."""
        if self.nature in ("number", "date"):
            return self._value_fault or self.numbers[0]
        categories = self.categories(())
        if self.nature == "text":
            return self._unit_fault() or self._case_fault(categories) or categories
        return (self.nature == "free text" and self._case_fault(categories)) or categories

    @cached_property
    def numbers(self) -> tuple[Numbers, NDArray[np.bool_]]:
        """Whatever reads as a number, or as a date if there are more of those; and the rows that do not."""
        values = self._per_row(self._values, np.nan)
        unreadable = self._per_row(np.isnan(self._values) & ~self._is_marker, False) | (self._codes == NESTED)
        if (native := self._cells.values) is not None:
            unreadable |= ~np.isnan(native) if self._prefers_dates else np.isinf(native)
            values = np.where((self._codes < 0) & ~unreadable, native, values)
        offsets = self._dates.zone_offsets if self._prefers_dates and self._dates else None
        offsets = None if offsets is None else self._per_row(offsets, 0)
        return Numbers(values, bool(np.isnan(values).any()), self._prefers_dates, offsets), unreadable

    def categories(self, named: Collection[str]) -> Categories:
        """Return the column as categories. A text in `named` is a level as it is written, even if it is NA."""
        codes, kept = self._codes, None
        if len(self._cells.texts) >= MANY_TEXTS:
            distinct, places = self._cells.texts.distinct()
            kept = np.zeros(len(distinct), np.intp)
            kept[places] = np.arange(len(places))
            codes = self._per_row(places, NO_TEXT)
        labels = self._labels(named, codes, kept)
        if self._cells.values is not None:
            native_codes, native_labels = number_labels(self._cells.values, is_date=False)
            codes = np.where(native_codes < 0, codes, native_codes + np.int32(len(labels)))
            labels += native_labels
        found = categories_of(codes, labels, tidy(self._cells.declared_order or ()))
        is_boolean = self.nature in ("boolean", "declared") and set(found.levels) <= {"false", "true"}
        return Categories(found.codes, found.levels, is_boolean)

    def n_missing(self) -> int:
        """Count the rows that hold nothing, or a marker for it."""
        if self.nature in ("text", "free text"):
            missing = np.zeros(len(self._cells.texts), np.bool_)
            missing[self._cells.texts.equal_to("NA")] = True
        else:
            missing = self._is_marker
        return self._n_rows(missing) + self._cells.n_rows - int(np.count_nonzero(self._cells.filled()))

    def has_many_labels(self) -> bool:
        """Tell whether the column holds thousands of labels that are usable as they stand, as ids and emails do."""
        if len(self._cells.texts) < MANY_TEXTS:
            return False
        return self.nature in ("free text", "code") or (self.nature == "text" and not self._unit_fault())

    def has_values(self) -> bool:
        """Tell whether a column that is mostly words also holds a number or a date."""
        return self.nature == "text" and bool(len(self._native) or self._is_number.any() or self._is_date.any())

    def settled_style(self) -> Style:
        """Add to the style what these cells show of it, so that some of them alone are read in the same way."""
        style = self._cells.style
        if self.nature in ("free text", "declared"):
            return style
        if self._numbers and self._numbers.mark:
            style = style._replace(file_decimal=self._numbers.mark)
        return style._replace(date_order=self._dates.order) if self._dates else style

    def is_free_text(self) -> bool:
        """Tell whether there are thousands of distinct words. Samples of rows and of texts spare finding all shapes."""
        if (
            len(self._cells.texts) < MANY_TEXTS
            or self._cells.values is not None
            or self._cells.declared_order is not None
        ):
            return False
        used = self._codes if self._codes.min() >= 0 else self._codes[self._codes >= 0]
        in_rows = self._are_nearly_all_words(used[spread_sample(len(used), _SAMPLE_SIZE)])
        return in_rows and self._are_nearly_all_words(spread_sample(len(self._cells.texts), _SAMPLE_SIZE))

    def _are_nearly_all_words(self, chosen: NDArray[np.integer]) -> bool:
        sample = TypedCells(
            self._name, coded_cells(np.arange(len(chosen), dtype=np.int32), self._cells.texts.take(chosen))
        )
        n_values = sample._n_rows(sample._is_number | sample._is_date)
        return sample._n_rows(sample._is_word) > 10 * (n_values + 1) and not sample._unit_fault()

    @cached_property
    def _value_fault(self) -> str | None:
        unreadable = self.numbers[1] & (self._codes != NESTED)
        if not unreadable.any():
            return None
        row = int(unreadable.argmax())
        code = self._codes[row]
        if code >= 0:
            value = self._text(code)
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
            f"among {self.nature}s. Correct it, leave its row out with `where`, or send a file with the option "
            "`missing_values` naming it; or, to treat the column as categories, use C() or `levels`."
        )

    def _unit_fault(self) -> str | None:
        if len(self._cells.texts) <= _MOST_LEVELS_WITH_A_UNIT or self._is_word.sum() <= _MOST_LEVELS_WITH_A_UNIT:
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
            f"{quote(self._text(self._codes[row]))} in row {row}. Remove the unit; or, to treat the column "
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

    def _labels(
        self, named: Collection[str], codes: NDArray[np.int32], chosen: NDArray[np.intp] | None
    ) -> list[str | None]:
        """The level of each text, or of the `chosen` ones, to which the rows' `codes` then refer."""
        among = slice(None) if chosen is None else chosen
        texts = tidy((self._cells.texts if chosen is None else self._cells.texts.take(chosen)).tolist())
        if self.nature == "declared":
            return [text or None for text in texts]
        labels = texts
        if self.nature == "boolean":
            labels = [text.lower() for text in texts]
        elif self.nature == "date" and not self._value_fault:
            labels = date_labels(np.nan_to_num(self._values[among]))
        elif self.nature == "number" and not self._value_fault:
            labels = [_number_label(*pair) for pair in zip(texts, self._values[among].tolist(), strict=True)]
        elif self._cells.style.label_case == "merge":
            keys = likenesses(texts)
            counts = np.bincount(codes[codes >= 0], minlength=len(texts))
            by_count = np.argsort(-counts, kind="stable")[::-1].tolist()
            usual = {keys[code]: texts[code] for code in by_count if texts[code] != "NA"}
            labels = [usual.get(key, "NA") for key in keys]
        if self.nature in ("text", "free text", "boolean"):
            missing = [text in MISSING_IN_TEXT for text in texts]
        else:
            missing = self._is_marker[among].tolist()
        kept = set(tidy(list(named))) - {""}
        if self.nature in ("date", "boolean"):
            kept &= {"NA"}
        return [
            text if text in kept else None if is_missing else label
            for text, label, is_missing in zip(texts, labels, missing, strict=True)
        ]


def number_labels(values: NDArray[np.float64], is_date: bool) -> tuple[NDArray[np.int32], list[str]]:
    """Find each row's place among the distinct values, or -1; and their labels, in order."""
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
