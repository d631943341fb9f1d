"""Finds the columns that only count time, which every forecast takes past their fitted range."""

from collections.abc import Iterable

import numpy as np

from betahat.data.values import Numbers
from betahat.formula.frame import Frame
from betahat.model.spec import ModelSpec


def time_columns(frame: Frame, spec: ModelSpec, names: Iterable[str]) -> list[str]:
    """Give those of the columns that are `time` itself or, along a series, rise by equal steps as a trend does."""
    if spec.time is None and spec.errors != "ar1" and spec.covariance != "HAC":
        return []
    return [name for name in names if name == spec.time or _counts_periods(frame, name)]


def _counts_periods(frame: Frame, name: str) -> bool:
    if not isinstance(read := frame.read(name), Numbers):
        return False
    steps = np.diff(read.values)
    rises = steps[steps != 0]
    # A single rise is a switch, and a few longer ones are gaps in the series.
    return bool(len(rises) > 1 and (rises > 0).all() and np.isclose(rises, rises.min(), 1e-6, 0).mean() >= 0.8)
