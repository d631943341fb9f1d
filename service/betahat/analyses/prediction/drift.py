"""Says which columns of new rows have moved since the fit, and how far."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from betahat.data.table import Table
from betahat.data.values import Categories, Numbers
from betahat.engine.linalg.dense import Array
from betahat.model.prediction.profiles import ColumnProfile, profile
from betahat.model.report import Figure

# A column has moved if the change is both large enough to matter and too large for chance.
_LEAST_SHIFT, _LEAST_SPREAD_RATIO, _LEAST_DISTANCE = 0.25, 1.5, 0.1
_CHANCE = 0.003


@dataclass
class Drift:
    """One column in the new rows, against the fitted ones. Figures of the other kind of column are null."""

    column: str
    moved: bool
    outside: Figure = math.nan
    """The share of values that are beyond the fitted range, or of a level that was not fitted."""
    fitted_mean: Figure = math.nan
    """Dates are in days since 1970."""
    mean: Figure = math.nan
    shift: Figure = math.nan
    """The change in the mean, in the fitted rows' standard deviations."""
    spread_ratio: Figure = math.nan
    """The standard deviation, over that of the fitted rows."""
    distance: Figure = math.nan
    """The share of rows that would have to change level for the fitted shares to hold."""
    level: str | None = None
    """The level whose share has changed most."""
    level_change: Figure = math.nan


def drift_of(fitted: list[ColumnProfile], table: Table, weights: Array | None, counted: bool) -> list[Drift]:
    """Compare each column that both have values of. Those that moved come first, the farthest at the top."""
    found = []
    for before in fitted:
        if before.name not in table.columns or not before.n:
            continue
        column = table.column(before.name)
        values: Numbers | Categories
        if before.shares is None:
            values = column.numbers_where_possible()[0]
        else:
            values = column.categories_where_possible(list(before.shares))[0]
        if not (now := profile(before.name, values, weights, counted)).n:
            continue
        found.append(
            _of_numbers(before, now, values, weights) if isinstance(values, Numbers) else _of_levels(before, now)
        )
    return sorted(found, key=lambda each: (not each.moved, -np.nan_to_num(np.fmax(abs(each.shift), 2 * each.distance))))


def _of_numbers(before: ColumnProfile, now: ColumnProfile, column: Numbers, weights: Array | None) -> Drift:
    old_mean, old_spread, low, high, mean, spread = np.array(
        [before.mean, before.std_dev, before.low, before.high, now.mean, now.std_dev], dtype=float
    )
    shift, ratio = (mean - old_mean) / old_spread if mean != old_mean else 0.0, spread / old_spread
    noise = -special.ndtri(_CHANCE / 2) * math.sqrt(1 / before.n + 1 / now.n)
    # The noise of a spread allows for tails as heavy as an exponential law's, whose kurtosis is 9.
    has_spread = abs(np.log(ratio)) > max(math.log(_LEAST_SPREAD_RATIO), noise * math.sqrt(2))
    counts = np.where(np.isnan(column.values), 0, 1 if weights is None else np.nan_to_num(weights))
    outside = counts @ ((column.values < low) | (column.values > high)) / counts.sum()
    moved = bool(abs(shift) > max(_LEAST_SHIFT, noise) or (has_spread and ratio > 0))
    return Drift(before.name, moved, float(outside), float(old_mean), float(mean), float(shift), float(ratio))


def _of_levels(before: ColumnProfile, now: ColumnProfile) -> Drift:
    levels = list((before.shares or {}) | (now.shares or {}))
    old, new = (np.array([(each.shares or {}).get(level, 0) for level in levels], float) for each in (before, now))
    change, pooled = new - old, (old * before.n + new * now.n) / (before.n + now.n)
    distance, most = float(np.abs(change).sum() / 2), int(np.argmax(np.abs(change) + 1e-9 * change))
    chi_square = np.nansum(change**2 / pooled) / (1 / before.n + 1 / now.n)
    moved = bool(distance > _LEAST_DISTANCE and special.chdtrc(len(levels) - 1, chi_square) < _CHANCE)
    outside = float(new[old == 0].sum())
    return Drift(before.name, moved, outside, distance=distance, level=levels[most], level_change=float(change[most]))
