"""Numbers the periods of a series, so that Friday and Monday, or December and January, are one step apart."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from betahat.engine.linalg.dense import Array

Unit = Literal["number", "day", "weekday", "month"]

# A time within this share of a step from a period is in it: a week's figure may come a day early.
_SLACK = 0.2
_FEWEST_DAYS_BETWEEN_MONTHS = 20
_FARTHEST_DAY = 1e9
_ANCHORS = 7


@dataclass(frozen=True)
class Calendar:
    """The spacing of a series. A week is 7 days, a quarter 3 months and a year 12."""

    unit: Unit
    """What `step` counts. All but `number` apply to dates."""
    step: float
    last: float
    """The series' latest time, which is period 0. A date is in days since 1970."""

    def periods(self, times: Array) -> Array:
        """Return how many periods each time lies after the last: a whole number, unless it falls between two."""
        steps = (_in_units(times, self.unit) - _in_units(np.array([self.last]), self.unit)) / self.step
        whole = np.rint(steps)
        return np.where(np.abs(steps - whole) <= _SLACK, whole, steps)

    def through_most(self, times: Array) -> "Calendar":
        """Count from the latest time that is in step with most others: in days 0, 2, … 20, 21, from day 20."""
        if 2 * np.count_nonzero(self.periods(times) % 1 == 0) >= len(times):
            return self
        anchors = np.quantile(times, np.linspace(1, 0, _ANCHORS), method="nearest").tolist()
        in_step = max((replace(self, last=each).periods(times) % 1 == 0 for each in anchors), key=np.count_nonzero)
        return replace(self, last=float(times[in_step].max()))


def calendar_of(times: Array, is_date: bool) -> Calendar:
    """Find the calendar of one or more times, which may come in any order and repeat, as a panel's do."""
    distinct = times if (times[1:] > times[:-1]).all() else np.unique(times[~np.isnan(times)])
    unit = _unit_of(distinct) if is_date else "number"
    step = _usual_gap(np.diff(_in_units(distinct, unit)))
    return Calendar(unit, step, float(distinct[-1]) if len(distinct) else 0.0)


def _unit_of(days: Array) -> Unit:
    gaps = np.diff(days)
    if not len(gaps):
        return "day"
    if gaps.min() >= _FEWEST_DAYS_BETWEEN_MONTHS:
        is_four_weekly = len(gaps) > 2 and not (gaps % 28).any()
        return "month" if np.diff(_in_units(days, "month")).all() and not is_four_weekly else "day"
    is_daily = 1 - _SLACK <= _usual_gap(gaps) < 5 and np.diff(np.floor(days)).all()
    return "weekday" if is_daily and np.is_busday(_dates(days)).all() else "day"


def _usual_gap(gaps: Array) -> float:
    """The lower quartile, which missing periods leave alone, averaged with its like to even out rounded times."""
    if not len(gaps):
        return 1.0
    rank = (len(gaps) - 1) // 4
    quartile = np.partition(gaps, rank)[rank]
    return float(quartile + np.mean(gaps[np.abs(gaps - quartile) <= 2 * _SLACK * quartile] - quartile))


def _in_units(times: Array, unit: Unit) -> Array:
    if unit in ("number", "day"):
        return times
    dates = _dates(times)
    counts = dates.astype("datetime64[M]").astype(np.int64) if unit == "month" else np.busday_count("1970-01-01", dates)
    return np.where(np.isnan(times), np.nan, counts)


def _dates(days: Array) -> np.typing.NDArray[np.datetime64]:
    return (
        np.floor(np.clip(np.nan_to_num(days), -_FARTHEST_DAY, _FARTHEST_DAY)).astype(np.int64).astype("datetime64[D]")
    )
