"""Reads months and quarters, such as 2023-12 or 2023Q4, as the dates on which they begin.

A column of these is typed as text or numbers, and stays so as a plain term. Only what asks for a time reads it here.
"""

import math
import re

import numpy as np

from betahat.data.values import Categories, Numbers
from betahat.engine.linalg.dense import Array

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_NAME = (
    r"(?P<name>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?"
    r"|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
_YEAR = r"(?P<year>[12]\d{3})"
_SPELLINGS = [
    re.compile(spelling, re.IGNORECASE | re.ASCII)
    for spelling in (
        rf"{_YEAR}(?:[-/.]|[- :]?m)(?P<month>\d\d?)",
        rf"{_YEAR}(?P<month>\d\d)",
        rf"(?P<month>\d\d?)[-/.]{_YEAR}",
        rf"{_NAME},?[-/ ]?{_YEAR}",
        rf"{_YEAR}[-/ ]?{_NAME}",
        rf"{_YEAR}[-/ :.]?q(?P<quarter>[1-4])",
        rf"q(?P<quarter>[1-4])[-/ ]?{_YEAR}",
    )
]
# Narrow, so that measurements and running numbers are not mistaken for periods.
_FIRST_YEAR, _LAST_YEAR = 1800, 2199
_ROWS_TRIED_FIRST = 64


def as_dates(read: Numbers | Categories) -> Numbers | None:
    """Return a column of dates or periods as dates, or None if some value in it is neither."""
    if isinstance(read, Categories):
        used = np.flatnonzero(np.bincount(read.codes + 1)[1:])
        if any(math.isnan(_text_to_days(read.levels[index])) for index in used):
            return None
        return Numbers(days_of(read), bool((read.codes < 0).any()), is_date=True)
    if read.is_date:
        return read
    for values in (read.values[:_ROWS_TRIED_FIRST], read.values):
        days = _numbers_to_days(values)
        if (np.isnan(days) != np.isnan(values)).any():
            return None
    return Numbers(days, read.has_missing, is_date=True)


def days_of(read: Numbers | Categories) -> Array:
    """Return each row's date, or its period's first day, in days since 1970. Any other value gives NaN."""
    if isinstance(read, Categories):
        return np.array([*map(_text_to_days, read.levels), np.nan])[read.codes]
    return read.values if read.is_date else _numbers_to_days(read.values)


def _text_to_days(text: str) -> float:
    match = next(filter(None, (spelling.fullmatch(text) for spelling in _SPELLINGS)), None)
    if match is None:
        return math.nan
    parts = match.groupdict()
    if "name" in parts:
        month = _MONTHS.index(parts["name"][:3].lower()) + 1
    else:
        month = 3 * int(parts["quarter"]) - 2 if "quarter" in parts else int(parts["month"])
    return float(np.datetime64(f"{parts['year']}-{month:02}-01").astype(np.int64)) if 1 <= month <= 12 else math.nan


def _numbers_to_days(values: Array) -> Array:
    """Read 12.2023, 2023.12, 202312 and 20231231. As a number, 10.2020 has lost its last zero."""
    values = np.where((values >= 1) & (values < 1e8), values, 0)
    scaled = values * np.select([values < 13, values < 1e4], [1e4, 1e2], 1)
    digits = np.rint(scaled).astype(np.int64)
    has_day = values >= 1e6
    day, rest = np.where(has_day, digits % 100, 1), np.where(has_day, digits // 100, digits)
    year, month = np.where(values < 13, np.divmod(rest, 10_000)[::-1], np.divmod(rest, 100))
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    dates = months.astype("datetime64[D]") + (day - 1)
    valid = (np.abs(scaled - digits) < 1e-6) & (year >= _FIRST_YEAR) & (year <= _LAST_YEAR)
    valid &= (month >= 1) & (month <= 12) & (dates.astype("datetime64[M]") == months)
    return np.where(valid, dates.astype(np.int64), np.nan)
