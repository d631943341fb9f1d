"""year(), yearmon(), quarter(), month() and weekday(): the parts of a date."""

import numpy as np

from betahat.engine.linalg.dense import Array

SEASONS = {
    "quarter": ("Q1", "Q2", "Q3", "Q4"),
    "month": ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"),
    "weekday": ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"),
}
IN_YEARS = ("year", "yearmon")


def calendar(function: str, days: Array) -> Array:
    """Gives the year of each date, with a twelfth for each month under yearmon, or its season's place in the levels."""
    known = np.abs(days) < 1e9
    whole = np.floor(np.where(known, days, 0)).astype(np.int64)
    part: np.ndarray
    if function == "weekday":
        # 1970-01-01 was a Thursday.
        part = (whole + 3) % 7
    else:
        months = whole.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)
        if function in IN_YEARS:
            part = 1970 + (months // 12 if function == "year" else months / 12)
        else:
            part = months % 12 // (3 if function == "quarter" else 1)
    return np.where(known, part, np.nan)
