"""Looks for the month, quarter or weekday that a series in dates lacks."""

from dataclasses import replace

import numpy as np

from betahat.analyses.diagnostics.assumptions import Assumptions
from betahat.analyses.diagnostics.curvature import MissingTerm
from betahat.data.calendar import calendar_of
from betahat.data.values import Categories
from betahat.engine.checks.groups import group_effect
from betahat.errors import InvalidValue
from betahat.formula.evaluation import Evaluator
from betahat.formula.frame import without_unused_levels
from betahat.formula.syntax import Call, Name, show
from betahat.model.series import times_of

# A season must come round again, or it is only a stretch of time.
_FEWEST_CYCLES = 1.5
_DAYS_IN = {"day": 1.0, "weekday": 1.0, "month": 365.25 / 12}
# For each season, the days of its cycle and the longest step in days that can show it.
_SEASONS = {"month": (365.25, 61), "quarter": (365.25, 184), "weekday": (7, 6)}


def missing_season(checks: Assumptions, least_share: float) -> MissingTerm | None:
    """Return the most significant season, or None unless one would explain `least_share` of SSE."""
    model, fit = checks.model, checks.fit
    if model.spec.time is None:
        return None
    frame = model.rows_for("Seasons").sample.frame
    if not (times := times_of(frame, model.spec.time)).is_date:
        return None
    calendar, span = calendar_of(times.values, is_date=True), np.ptp(times.values)
    step = calendar.step * _DAYS_IN[calendar.unit]
    calls = [
        Call(season, (Name(model.spec.time),))
        for season, (cycle, longest_step) in _SEASONS.items()
        if step < longest_step and span + step >= _FEWEST_CYCLES * cycle
    ]
    found = []
    for call in calls:
        try:
            seasons = Evaluator(frame).value(call)
        except InvalidValue:
            # A number such as 20231231 orders the rows, but has no weekday in a formula.
            continue
        assert isinstance(seasons, Categories)
        seasons = without_unused_levels(seasons)
        if any(
            group_effect(each, seasons.codes).share >= least_share for each in (fit.scaled, fit.residual / fit.sigma)
        ):
            indicators = (seasons.codes == np.arange(1, len(seasons.levels))[:, None]).astype(float)
            # A sandwich is far too eager in a test of so many columns.
            departure = checks.adding_to_series(indicators, "classical")
            if departure.cautious_p <= 1:
                found.append(MissingTerm(show(call), replace(departure, candidates=len(calls))))
    return min(found, key=lambda each: (each.departure.cautious_p, -each.departure.share), default=None)
