"""Dates as people write them, in days since 1970-01-01 UTC."""

import re
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from betahat import limits
from betahat.data.cells import DateOrder
from betahat.data.typing.shapes import Shaped

MICROSECONDS_PER_DAY = 86_400_000_000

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


@dataclass(frozen=True)
class WrittenDates:
    """One entry per distinct text."""

    days: NDArray[np.float64]
    """NaN for what is not a date, or is ambiguous."""
    ambiguous: NDArray[np.bool_]
    """The order of day, month and year is open."""
    lacks_century: NDArray[np.bool_]


@dataclass(frozen=True)
class _Group:
    """The texts of one shape, as a matrix of their characters."""

    match: re.Match[str]
    places: NDArray[np.intp]
    characters: NDArray[np.uint8]

    def text(self, field: str) -> str:
        return self.match.groupdict().get(field) or ""

    def number(self, field: str) -> NDArray[np.int64]:
        start, end = self.match.span(field)
        return (self.characters[:, start:end] - ord("0")) @ 10 ** np.arange(end - start)[::-1]


def parse_dates(shaped: Shaped, order: DateOrder | None) -> WrittenDates | None:
    """Read a column's texts under one order of day, month and year. None when no text is a date."""
    groups = _groups(shaped)
    if not groups:
        return None
    orders: list[DateOrder] = [order or "dmy"]
    if order is None and any(group.text("first") for group in groups):
        orders.append("mdy")
        if any(group.text("last") == "99" and group.text("gap") == "-" for group in groups):
            orders.append("ymd")
    days = np.full((len(orders), len(shaped.texts)), np.nan)
    disputed = np.zeros(days.shape, np.bool_)
    for group in groups:
        limits.checkpoint()
        for index, candidate in enumerate(orders):
            days[index, group.places], disputed[index, group.places] = _days(group, candidate)
    n_valid = (~np.isnan(days)).sum(axis=1)
    best = n_valid == n_valid.max()
    days, disputed = days[best], disputed[best]
    is_date = ~np.isnan(days).all(axis=0)
    ambiguous = is_date & (days != days[0]).any(axis=0)
    lacks_century = is_date & ~ambiguous & disputed[0]
    return WrittenDates(np.where(ambiguous | lacks_century, np.nan, days[0]), ambiguous, lacks_century)


def are_dates(shaped: Shaped) -> NDArray[np.bool_]:
    """Whether each text is written like a date."""
    found = np.zeros(len(shaped.texts), np.bool_)
    for group in _groups(shaped):
        found[group.places] = True
    return found


def date_labels(days: NDArray[np.float64]) -> list[str]:
    """ISO 8601, with a time only where there is one."""
    moments = np.round(days * MICROSECONDS_PER_DAY).astype("datetime64[us]")
    labels: list[str] = np.datetime_as_string(moments).tolist()
    return [label.removesuffix(".000000").removesuffix("T00:00:00") for label in labels]


def _groups(shaped: Shaped) -> list[_Group]:
    by_outline: dict[str, list[int]] = defaultdict(list)
    for index, shape in shaped.with_digits():
        if _ANY_SPELLING.search(outline := shape.replace("0", "9")):
            by_outline[outline].append(index)
    matches: list[re.Match[str]] = []
    group_of_shape = np.full(len(shaped.shapes), -1)
    for outline, indices in by_outline.items():
        if match := next(filter(None, (spelling.fullmatch(outline) for spelling in _SPELLINGS)), None):
            group_of_shape[indices] = len(matches)
            matches.append(match)
    if not matches:
        return []
    group_of = group_of_shape[shaped.shape_of]
    members = np.split(np.argsort(group_of, kind="stable"), np.cumsum(np.bincount(group_of + 1))[:-1])[1:]
    groups = []
    for match, places in zip(matches, members, strict=True):
        joined = "".join(map(shaped.texts.__getitem__, places.tolist())).encode("ascii", "replace")
        groups.append(_Group(match, places, np.frombuffer(joined, np.uint8).reshape(len(places), -1)))
    return groups


def _days(group: _Group, order: DateOrder) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """NaN for an impossible date; and whether the century is in dispute."""
    year_field, month_field, day_field = _FIELDS[order] if group.text("first") else ("y", "m", "d")
    year, day = group.number(year_field), group.number(day_field)
    name = group.text("name").lower()
    month = np.full(len(day), _MONTH_NUMBERS[name]) if name else group.number(month_field)
    disputed = np.zeros(len(day), np.bool_)
    if len(group.text(year_field)) < 4:
        disputed = (year >= _DISPUTED_YEARS.start) & (year < _DISPUTED_YEARS.stop)
        year = year + np.where(year < _DISPUTED_YEARS.stop, 2000, 1900)
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    dates = months.astype("datetime64[D]") + (day - 1)
    valid = (month >= 1) & (month <= 12) & (dates.astype("datetime64[M]") == months)
    microseconds = dates.astype(np.int64) * MICROSECONDS_PER_DAY
    if group.text("hour"):
        time, is_time = _time_of_day(group)
        microseconds, valid = microseconds + time, valid & is_time
    return np.where(valid, microseconds / MICROSECONDS_PER_DAY, np.nan), disputed


def _time_of_day(group: _Group) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """Microseconds after midnight UTC, and whether the clock can show that time."""
    hour, minute, second = map(group.number, ("hour", "minute", "second"))
    half = group.text("half").lower()
    valid = (hour <= (12 if half else 24)) & (minute < 60) & (second <= 60)
    if half:
        hour = hour % 12 + (12 if half == "p" else 0)
    offset = (group.number("zone_hour") * 60 + group.number("zone_minute")) * (-1 if group.text("zone") == "-" else 1)
    fraction = group.number("fraction") * 10**6 // 10 ** len(group.text("fraction"))
    return ((hour * 60 + minute - offset) * 60 + second) * 10**6 + fraction, valid
