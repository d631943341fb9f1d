"""Weighs the evidence that a row's numbers are statistics of other rows.

Evidence is the common logarithm of a likelihood ratio: how much more often a summary row would look like this than a
row of data would. A number counts for as much as its agreement, to the precision shown, would be a coincidence.
"""

from copy import copy
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from betahat.data.layout.kinds import Mask
from betahat.data.texts import spread_sample

Floats = NDArray[np.float64]

STATISTICS = {
    "sum": 0.35,
    "mean": 0.25,
    "count": 0.04,
    "standard deviation": 0.08,
    "population standard deviation": 0.02,
    "variance": 0.02,
    "standard error": 0.02,
    "minimum": 0.04,
    "lower quartile": 0.01,
    "median": 0.04,
    "upper quartile": 0.01,
    "maximum": 0.04,
}
"""Each with a guess at its share of summary rows. The rest mix several in one row."""

PROOF, DOUBT = 5.5, 3.3
"""Of tables without a summary row, at most about one in 300,000 and one in 2,000 give this much evidence of one."""
SET_APART = 1.0
"""The evidence other than arithmetic from which a row is seen to be unlike the others."""

_SHARES = np.log10(list(STATISTICS.values()))[:, None]
_MIXED_SHARE = np.log10(0.3)
_QUANTILES = np.array([0, 0.25, 0.5, 0.75, 1])
_IS_SUM = (np.arange(len(STATISTICS)) == 0)[:, None]
_IS_QUANTILE = (np.arange(len(STATISTICS)) >= len(STATISTICS) - len(_QUANTILES))[:, None]
# A row of totals often has a ratio or two among its sums. Other summary rows seldom have an odd cell.
_MISS = np.where(_IS_SUM, -1.0, -1.7)
_UNKNOWN_STATISTIC = _AT_THE_CENTRE = -2.0
# Columns of a few levels vary together, by design or by habit, so all of them count for no more than this.
_MOST_FROM_LEVELS, _MOST_FROM_REPEATS = 4.0, 2.0
_FEWEST_STEPS = 6
_REFERENCE_ROWS = 2000
_MOST_DECIMALS = 10


class NumberGrid(NamedTuple):
    """Some rows' numbers, rows × columns, with what is known of each."""

    values: Floats
    precision: Floats
    """Half a unit of the last digit shown."""
    surprise: Floats
    """The evidence that it would give by agreeing with a statistic."""
    is_far: Mask
    """Whether it lies far outside the bulk of its column."""
    is_level: Mask
    """Whether it lies among the few levels of its column."""
    is_repeat: Mask
    """Whether it is itself such a level, or its whole row occurs twice."""


class Weighed(NamedTuple):
    """The best account of each row as a summary."""

    evidence: Floats
    is_match: Mask
    """Whether the account explains at least half of the row's numbers, or explains some beyond chance."""
    statistic: NDArray[np.intp]
    """A place in STATISTICS, or one past the end for a mixture."""
    is_exact: Mask
    """Whether it has several numbers, and all are sums, or means, or one other statistic that data seldom equal."""
    is_centre: Mask
    """Whether it lies at the centre of a design, where a real response is near the mean as well."""

    def with_signs(self, signs: Floats) -> Floats:
        """Add the evidence of each row's label, blanks and place, which counts only where arithmetic agrees."""
        is_apart = signs >= SET_APART
        evidence = self.evidence + signs + _AT_THE_CENTRE * (self.is_centre & ~is_apart)
        evidence = np.where(self.is_exact & is_apart, np.maximum(evidence, DOUBT), evidence)
        return np.where(self.is_match, evidence, np.minimum(self.evidence + np.minimum(signs, 2), 0))


class Scales:
    """How the numbers of each column are spread and rounded, which says how easily one agrees by chance."""

    def __init__(self, values: Floats) -> None:
        self.values = values
        sample = values[spread_sample(len(values), _REFERENCE_ROWS)]
        self._sorted = [column[~np.isnan(column)] for column in np.sort(sample, axis=0).T]
        self._counts = np.array([max(len(column), 1) for column in self._sorted])
        n_distinct = np.array([np.count_nonzero(np.diff(column)) + 1 for column in self._sorted])
        self.has_few_levels = n_distinct <= 0.6 * np.minimum(self._counts, 100)
        self.rounding = quantiles(np.sort(_precision(sample), axis=0))[1]
        _, self._low, _, self._high, _ = quantiles(np.sort(sample, axis=0))
        self._row_keys = np.sort(_row_keys(sample))
        self._freedom = _freedom(sample[~self._is_far(sample).any(axis=1)])

    def ordered(self, step: int, most: int | None = None) -> "Scales":
        """Take the first rows from the top if `step` is 1, or from the bottom if it is -1."""
        other = copy(self)
        other.values = self.values[::step][:most]
        return other

    def numbers(self, start: int, stop: int) -> NumberGrid:
        """Describe the numbers in a run of rows."""
        values = self.values[start:stop]
        precision = _precision(values)
        n_alike, distance = np.zeros((2, *values.shape))
        n_near = np.maximum(2, np.sqrt(self._counts)).astype(np.intp)
        for index, column in enumerate(self._sorted):
            if len(column):
                own, half, near = values[:, index], precision[:, index], n_near[index]
                first, last = column.searchsorted(own - half), column.searchsorted(own + half, "right")
                n_alike[:, index] = np.maximum(last - first - 1, 0)
                # The span of its nearest neighbours gives the density of the column there.
                above, below = column.take(last + near - 1, mode="clip"), column.take(first - near, mode="clip")
                distance[:, index] = np.maximum(above, own) - np.minimum(below, own)
        is_far = self._is_far(values)
        density = np.where(is_far, 0.2, 2 / self._freedom) * n_near / self._counts / np.maximum(distance, precision)
        chance = np.clip(
            np.maximum(n_alike / self._counts / np.where(is_far, 1, self._freedom), 2 * precision * density), 1e-9, 1
        )
        is_level = self.has_few_levels & ~is_far
        surprise = np.where(self._continues_a_series(start, stop), 0, np.nan_to_num(-np.log10(chance)))
        keys = _row_keys(values)
        is_twice = self._row_keys.searchsorted(keys, "right") - self._row_keys.searchsorted(keys) > 1
        is_repeat = (is_level & (n_alike > 0)) | (is_twice[:, None] & ~is_far)
        return NumberGrid(
            values, precision, np.where(is_level, np.minimum(surprise, 1), surprise), is_far, is_level, is_repeat
        )

    def weigh(self, numbers: NumberGrid, statistics: Floats, counts: Floats, low: Floats, high: Floats) -> Weighed:
        """Weigh rows against the first of STATISTICS, given as … × rows × statistics × columns.

        Each statistic was taken over `counts` numbers that run from `low` to `high`.
        """
        values, precision, surprise = numbers.values[:, None], numbers.precision[:, None], numbers.surprise[:, None]
        is_level, is_repeat = numbers.is_level[:, None], numbers.is_repeat[:, None]
        shown = slice(statistics.shape[-2])
        is_sum, is_quantile, shares = _IS_SUM[shown], _IS_QUANTILE[shown], _SHARES[shown]
        # The statistic may have been taken before the data were rounded.
        slack = 2 * self.rounding * np.where(is_sum, np.sqrt(counts), ~is_quantile / np.sqrt(np.maximum(counts, 1)))
        error = np.abs(values - statistics)
        agrees = error <= precision + np.minimum(slack, 0.01 * np.abs(statistics))
        worth = np.maximum(surprise - np.log10(np.maximum(error / precision, 1)), 0)
        worth = np.where(is_quantile, np.minimum(worth, 2 * np.log10(self._counts)), worth)
        # Replicates and smooth series lie close together, and so agree with their mean far more easily.
        n_steps = (high - low) / (2 * precision)
        is_amid = (low <= values) & (values <= high)
        worth = np.where(is_amid, np.minimum(worth, np.log10(1 + n_steps)), worth)
        is_repeat = is_repeat | (is_amid & (n_steps < _FEWEST_STEPS))
        # A column whose mean is its midpoint was laid out by design, and a centre point agrees as a matter of course.
        mean = statistics[..., 1:2, :]
        is_balanced = np.abs(2 * mean - low - high) <= 1e-9 * (np.abs(low) + np.abs(high))
        is_midpoint = is_balanced & (self.has_few_levels | (counts > 2)) & (np.abs(values - mean) <= precision)
        worth = np.where(agrees & ~is_midpoint, worth, 0)

        best = np.where(agrees, worth + shares, -np.inf).max(axis=-2, keepdims=True)
        agrees = np.concatenate((agrees, agrees.any(axis=-2, keepdims=True)), axis=-2)
        worth = np.concatenate((worth, np.where(np.isinf(best), 0, best)), axis=-2)
        is_filled = ~np.isnan(values)
        evidence = (
            np.minimum((worth * is_repeat).sum(axis=-1), _MOST_FROM_REPEATS)
            + np.minimum((worth * (is_level & ~is_repeat)).sum(axis=-1), _MOST_FROM_LEVELS)
            + (worth * ~(is_level | is_repeat)).sum(axis=-1)
            + (is_filled & ~agrees).sum(axis=-1) * np.append(_MISS[shown], _MISS[1])
            + np.append(shares, _MIXED_SHARE)
        )
        evidence = np.where(agrees.any(axis=-1), evidence, -np.inf)
        chosen = evidence.argmax(axis=-1)
        n_agreeing = np.take_along_axis(agrees.sum(axis=-1), chosen[..., None], -1)[..., 0]
        most = evidence.max(axis=-1)
        n_numbers = is_filled.sum(axis=-1)[:, 0]
        is_match = (n_agreeing > 0) & ((2 * n_agreeing >= n_numbers) | (most > 2))
        is_whole = agrees.sum(axis=-1)[..., :-1] == n_numbers[:, None]
        is_exact = (n_numbers > 1) & (is_whole[..., :2].any(axis=-1) | (is_whole.any(axis=-1) & (most > -0.5)))
        # The centre of a design for mixtures has equal parts of each.
        has_equal_parts = (numbers.is_level[:, 1:] & (np.diff(numbers.values) == 0)).sum(axis=-1) > 1
        is_centre = has_equal_parts | (is_midpoint & is_level)[..., 0, :].any(axis=-1)
        chosen[chosen == statistics.shape[-2]] = len(STATISTICS)
        return Weighed(np.maximum(most, _UNKNOWN_STATISTIC), is_match, chosen, is_exact, is_centre)

    def weigh_against(self, numbers: NumberGrid, data: Floats) -> Weighed:
        """Weigh rows against every statistic of `data`: rows × columns, or a stack of those, with NaN for no number."""
        ordered = np.sort(data, axis=-2)
        count = (~np.isnan(ordered)).sum(axis=-2).astype(np.float64)
        total = np.nansum(ordered, axis=-2)
        mean = total / count
        variance = np.nansum((ordered - mean[..., None, :]) ** 2, axis=-2) / (count - 1)
        spread = np.sqrt(variance)
        points = quantiles(ordered)
        # The sum of one number is that number again, which proves nothing.
        total[(np.abs(ordered) > 0).sum(axis=-2) == 1] = np.nan
        spreads = (spread, spread * np.sqrt(1 - 1 / count), variance, spread / np.sqrt(count))
        statistics = np.stack((total, mean, count, *spreads, *points), axis=-2)[..., None, :, :]
        return self.weigh(numbers, statistics, *(part[..., None, None, :] for part in (count, points[0], points[-1])))

    def may_agree(self, values: Floats, sums: Floats, counts: Floats) -> bool:
        """Tell cheaply whether any row could hold its sums or their means. It spares most rows the weighing."""
        is_whole = values == np.rint(values)
        shown = np.where(is_whole, 0.5 + 0.005 * np.abs(values) * (values % 10 == 0), 0.05) + 1e-6 * np.abs(values)
        slack = 2 * self.rounding * np.sqrt(counts)
        is_sum = np.abs(values - sums) <= shown + slack
        is_mean = np.abs(values * counts - sums) <= shown * counts + slack
        is_telling = (is_sum & (values != 0)) | (is_mean & ~(is_whole & self.has_few_levels))
        is_mostly = 2 * (is_sum | is_mean).sum(axis=1) >= np.isfinite(values).sum(axis=1)
        return bool((is_mostly & is_telling.any(axis=1)).any())

    def _is_far(self, values: Floats) -> Mask:
        outside = np.maximum(values - self._high, self._low - values)
        return np.asarray(outside > 3 * np.maximum(self._high - self._low, 2 * self.rounding))

    def _continues_a_series(self, start: int, stop: int) -> Mask:
        """In 1, 2, 3 or a series of dilutions, a term can equal the sum of those before it."""
        padded = np.full((stop - start + 4, self.values.shape[1]), np.nan)
        around = self.values[max(start - 3, 0) : stop + 1]
        padded[max(3 - start, 0) :][: len(around)] = around
        steps, ratios = np.diff(padded, axis=0), padded[1:] / padded[:-1]
        is_linear = (np.abs(steps[1:] - steps[:-1]) <= 1e-9 * np.abs(steps[1:])) & (steps[1:] != 0)
        is_geometric = (np.abs(ratios[1:] / ratios[:-1] - 1) < 0.06) & (np.abs(np.log(ratios[1:])) > 0.35)
        follows = is_linear | is_geometric
        continues: Mask = follows[1:-1] & (follows[:-2] | follows[2:])
        return continues[: len(self.values[start:stop])]


def quantiles(ordered: Floats) -> Floats:
    """Find the extremes and quartiles, as spreadsheets do, of sorted columns that end in any number of NaN."""
    last = np.maximum((~np.isnan(ordered)).sum(axis=-2, keepdims=True) - 1, 0)
    places = last * _QUANTILES[:, None]
    below, above = (np.take_along_axis(ordered, whole(places).astype(np.intp), -2) for whole in (np.floor, np.ceil))
    points: Floats = below + (above - below) * (places % 1)
    return np.moveaxis(points, -2, 0)


def _precision(values: Floats) -> Floats:
    units = 10.0 ** np.arange(_MOST_DECIMALS, -_MOST_DECIMALS - 1, -1)
    scaled = np.abs(values)[..., None] / units
    # Zeros before the decimal mark were rounded away only if they follow several digits, as in 1.23E+06.
    is_whole = (np.abs(scaled - np.rint(scaled)) <= 1e-13 * scaled) & ((units <= 1) | (scaled >= 100))
    unit = np.where(is_whole.any(axis=-1), units[is_whole.argmax(axis=-1)], 0)
    # The floor allows for single precision.
    return np.maximum(unit / 2, 1e-7 * np.abs(values)) * (1 + 1e-6)


def _freedom(values: Floats) -> Floats:
    """The share of each column's spread that is left once the likest column before it is known."""
    count = np.isfinite(values).sum(axis=0)
    centred = np.nan_to_num(values - np.nansum(values, axis=0) / count)
    centred = np.nan_to_num(centred / np.linalg.norm(centred, axis=0))
    likeness = np.triu(centred.T @ centred, 1) ** 2
    freedom: Floats = np.sqrt(np.clip(1 - likeness.max(axis=0), 1e-4, 1))
    return freedom


def _row_keys(values: Floats) -> Floats:
    keys: Floats = (np.nan_to_num(values) * np.sqrt(np.arange(values.shape[1]) + np.pi)).sum(axis=1)
    return keys
