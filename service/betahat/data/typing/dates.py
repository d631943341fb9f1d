"""Dates as people write them, in days since 1970-01-01 UTC."""

import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from betahat import limits
from betahat.data.cells import DateOrder
from betahat.data.typing.shapes import Places, Shaped
from betahat.data.values import MICROSECONDS_PER_DAY

# Spelt out, since the calendar module's names follow the locale.
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    name[:length]: number for number, name in enumerate(_MONTHS.split(), 1) for length in (3, len(name))
} | {"sept": 9}
_NAME = rf"(?P<name>{'|'.join(_MONTH_NUMBERS)})\.?"
_DAY = r"(?P<d>99?)(?:st|nd|rd|th)?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_TIME = (
    r"(?:(?:t|,? +)(?P<hour>99?):(?P<minute>99)(?::(?P<second>99)(?:[.,](?P<fraction>9{1,9}))?)?"
    r"(?: ?(?P<half>[ap])m)?(?: ?(?:z|utc|gmt))?"
    r"(?: ?(?P<zone>[-+])(?P<zone_hour>99)(?::?(?P<zone_minute>99))?)?)?"
)
_SPELLINGS = [
    re.compile(_WEEKDAY + date + _TIME, re.IGNORECASE | re.ASCII)
    for date in (
        r"(?P<y>9999)(?P<gap>[-/.])(?P<m>99?)(?P=gap)(?P<d>99?)",
        r"(?P<y>9999)年(?P<m>99?)月(?P<d>99?)日",
        r"(?P<first>99?)(?P<gap>[-/]|\. ?)(?P<middle>99?)(?P=gap)(?P<last>9999)",
        # Stricter with a short year, or version 1.2.10 and a score of 3-1-10 would be dates.
        r"(?P<first>99?)(?P<gap>/)(?P<middle>99?)/(?P<last>99)",
        r"(?P<first>99)(?P<gap>[-.])(?P<middle>99)(?P=gap)(?P<last>99)",
        rf"{_DAY}\.?[-/ ]?{_NAME},?[-/ ]?(?P<y>9999|99)",
        rf"{_NAME}[-/ ]{_DAY}(?:, ?|[-/ ])(?P<y>9999|99)",
        rf"(?P<y>9999)[-/ ]{_NAME}[-/ ](?P<d>99?)",
    )
]
_ANY_SPELLING = re.compile(r"9[-/.年] ?9|9[-/. ]*(?:st|nd|rd|th)? ?[a-z]{3}|[a-z]{3}\.?[-/ ]9", re.IGNORECASE)
_FIELDS: dict[DateOrder, tuple[str, str, str]] = {
    "dmy": ("last", "middle", "first"),
    "mdy": ("last", "first", "middle"),
    "ymd": ("first", "middle", "last"),
}
# Spreadsheets put these short years in the 1900s, and POSIX in the 2000s.
_DISPUTED_YEARS = range(30, 69)
_NUMBERED = (
    "y",
    "m",
    "d",
    "first",
    "middle",
    "last",
    "hour",
    "minute",
    "second",
    "fraction",
    "zone_hour",
    "zone_minute",
)
_MINUTES_PER_DAY = 1440
_TEXTS_PER_BLOCK = 1 << 15


@dataclass(frozen=True)
class WrittenDates:
    """What was read, with one entry for each text."""

    days: NDArray[np.float64]
    """NaN for what is not a date, or is ambiguous."""
    ambiguous: NDArray[np.bool_]
    """The order of day, month and year is open."""
    lacks_century: NDArray[np.bool_]
    zone_offsets: NDArray[np.float64] | None
    """In days. None when no text is ahead of UTC or behind it."""
    order: DateOrder | None
    """The order of day, month and year, if only one fits best."""


@dataclass(frozen=True)
class _Spelling:
    """Shapes that differ only in their digits, and the parts of a date that they have."""

    match: re.Match[str]
    shapes: list[int]

    def text(self, field: str) -> str:
        return self.match.groupdict().get(field) or ""


_Fields = dict[str, NDArray[np.int32]]


def parse_dates(shaped: Shaped, order: DateOrder | None) -> WrittenDates | None:
    """Read a column's texts under one order of day, month and year. None when no text is a date."""
    spellings = _spellings(shaped)
    if not spellings:
        return None
    orders: list[DateOrder] = [order or "dmy"]
    if order is None and any(spelling.text("first") for spelling in spellings):
        orders.append("mdy")
        if any(spelling.text("last") == "99" and spelling.text("gap") == "-" for spelling in spellings):
            orders.append("ymd")
    days = np.full((len(orders), len(shaped)), np.nan)
    disputed = np.zeros(days.shape, np.bool_)
    offsets = np.zeros(len(shaped)) if any(spelling.text("zone") for spelling in spellings) else None
    for spelling, places in zip(spellings, shaped.members([each.shapes for each in spellings]), strict=True):
        names = list(filter(spelling.text, _NUMBERED))
        for block in _blocks(places, len(shaped)):
            limits.checkpoint()
            numbers = shaped.integers(spelling.shapes[0], block, list(map(spelling.match.span, names)))
            fields = dict(zip(names, numbers.astype(np.int32), strict=True))
            offset = _zone_minutes(spelling, fields)
            if offsets is not None:
                offsets[block] = offset / _MINUTES_PER_DAY
            time, is_time = _time_of_day(spelling, fields, offset) if "hour" in fields else (0, True)
            for index, candidate in enumerate(orders):
                day, is_day, disputed[index, block] = _day(spelling, fields, candidate)
                moments = (day * MICROSECONDS_PER_DAY + time) / MICROSECONDS_PER_DAY
                moments[~(is_day & is_time)] = np.nan
                days[index, block] = moments
    is_read = ~np.isnan(days)
    n_valid = np.array(list(map(np.count_nonzero, is_read)))
    first, *rivals = np.flatnonzero(n_valid == n_valid.max())
    ambiguous = np.zeros(len(shaped), np.bool_)
    for rival in rivals:
        ambiguous |= (is_read[first] | is_read[rival]) & (days[first] != days[rival])
    lacks_century = is_read[first] & ~ambiguous & disputed[first]
    chosen = days[first] if len(orders) == 1 else days[first].copy()
    chosen[ambiguous | lacks_century] = np.nan
    is_settled = len(orders) > 1 and not rivals
    offsets = offsets if offsets is not None and offsets.any() else None
    return WrittenDates(chosen, ambiguous, lacks_century, offsets, orders[first] if is_settled else order)


def are_dates(shaped: Shaped) -> NDArray[np.bool_]:
    """Mark each text that is written like a date."""
    found = np.zeros(len(shaped.shapes), np.bool_)
    for spelling in _spellings(shaped):
        found[spelling.shapes] = True
    return found[shaped.shape_of]


def date_labels(days: NDArray[np.float64]) -> list[str]:
    """Write dates in ISO 8601, with a time only where there is one."""
    moments = np.round(days * MICROSECONDS_PER_DAY).astype("datetime64[us]")
    labels: list[str] = np.datetime_as_string(moments).tolist()
    return [label.removesuffix(".000000").removesuffix("T00:00:00") for label in labels]


def _spellings(shaped: Shaped) -> list[_Spelling]:
    by_layout: dict[bytes, list[int]] = defaultdict(list)
    for index, shape in shaped.with_digits():
        if _ANY_SPELLING.search(shape.replace("0", "9")):
            by_layout[shaped.layout(index)].append(index)
    spellings = []
    for shapes in by_layout.values():
        outline = shaped.shapes[shapes[0]].replace("0", "9")
        if match := next(filter(None, (pattern.fullmatch(outline) for pattern in _SPELLINGS)), None):
            spellings.append(_Spelling(match, shapes))
    return spellings


def _blocks(places: Places, n_texts: int) -> list[Places]:
    """Runs of texts short enough for the arithmetic on them to stay in the processor's cache."""
    starts = range(0, n_texts if isinstance(places, slice) else len(places), _TEXTS_PER_BLOCK)
    runs = [slice(start, start + _TEXTS_PER_BLOCK) for start in starts]
    return [run if isinstance(places, slice) else places[run] for run in runs]


@cache
def _month_starts() -> NDArray[np.int64]:
    """The day on which each month begins, from January of the year 0 to past the year 9999."""
    # The calendar repeats every 400 years, and numpy is slow to convert months to days.
    cycle = np.arange("0000-01", "0400-02", dtype="datetime64[M]").astype("datetime64[D]").astype(np.int64)
    return np.ravel(cycle[:-1] + (cycle[-1] - cycle[0]) * np.arange(26)[:, None])


def _day(
    spelling: _Spelling, fields: _Fields, order: DateOrder
) -> tuple[NDArray[np.int64], NDArray[np.bool_], NDArray[np.bool_] | bool]:
    """Days since 1970, whether the calendar has that date, and whether its century is in dispute."""
    year_field, month_field, day_field = _FIELDS[order] if "first" in fields else ("y", "m", "d")
    year, day = fields[year_field], fields[day_field]
    name = spelling.text("name").lower()
    month = _MONTH_NUMBERS[name] if name else fields[month_field]
    disputed: NDArray[np.bool_] | bool = False
    if len(spelling.text(year_field)) < 4:
        disputed = (year >= _DISPUTED_YEARS.start) & (year < _DISPUTED_YEARS.stop)
        year = year + np.where(year < _DISPUTED_YEARS.stop, 2000, 1900)
    months = (year * 12 + month).astype(np.intp)
    days = _month_starts().take(months - 1) + (day - 1)
    return days, (month >= 1) & (month <= 12) & (day >= 1) & (days < _month_starts().take(months)), disputed


def _zone_minutes(spelling: _Spelling, fields: _Fields) -> NDArray[np.int32] | int:
    minutes = fields.get("zone_hour", 0) * 60 + fields.get("zone_minute", 0)
    return -minutes if spelling.text("zone") == "-" else minutes


def _time_of_day(
    spelling: _Spelling, fields: _Fields, zone_minutes: NDArray[np.int32] | int
) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """Microseconds after midnight UTC, and whether the clock can show that time."""
    hour, minute, second = fields["hour"], fields["minute"], fields.get("second", 0)
    half = spelling.text("half").lower()
    valid = (hour <= (12 if half else 24)) & (minute < 60) & (second <= 60)
    if half:
        hour = hour % 12 + (12 if half == "p" else 0)
    microseconds = ((hour * 60 + minute - zone_minutes) * 60 + second).astype(np.int64) * 10**6
    if "fraction" in fields:
        microseconds += fields["fraction"].astype(np.int64) * 10**6 // 10 ** len(spelling.text("fraction"))
    return microseconds, valid
