"""Finds the rows that summarize others, in any language. Left in a fit, one total would outweigh all the data."""

from dataclasses import dataclass, field
from typing import get_args

import numpy as np

from betahat.data.cells import Cells, Mark
from betahat.data.column import Column
from betahat.data.layout.body import Body
from betahat.data.layout.evidence import DOUBT, PROOF, SET_APART, STATISTICS, Floats, Scales, Weighed, quantiles
from betahat.data.layout.kinds import Indices, Mask
from betahat.data.layout.signs import Signs, find_signs, find_total_labels
from betahat.data.layout.subtotals import MOST_ROWS, find_subtotals
from betahat.errors import quote

_EDGE_ROWS = 250
_MOST_COLUMNS = 10
_COLUMNS_TRIED = 40
_MOST_ROWS_APART = 40
_CELLS_AT_ONCE = 1 << 21
_ROWS_AT_TOP, _AT_TOP = 4, -1.0
_FROM_A_LABEL = 5.0
_NAMES = [*STATISTICS, "sums or other statistics"]


@dataclass
class Summaries:
    """Places among the rows that were given, each with a reason that can follow "Line 7"."""

    proven: dict[int, str] = field(default_factory=dict)
    doubtful: dict[int, str] = field(default_factory=dict)
    levels: dict[int, str] = field(default_factory=dict)
    """Several rows are labelled alike as totals and do not add up, so the label may be a level like any other."""


def find_summaries(body: Body, rows: Indices, may_end_early: bool) -> Summaries:
    """Judge the rows. With `may_end_early`, a last block that is unlike the table is in doubt too."""
    found = Summaries()
    if len(rows) < 3:
        return found
    labels = find_total_labels(body, rows)
    with np.errstate(all="ignore"):
        edges = np.arange(len(rows))
        if is_long := len(rows) > 2 * _EDGE_ROWS:
            edges = np.concatenate((edges[:_EDGE_ROWS], edges[-_EDGE_ROWS:]))
        columns, values, is_number = _judged_columns(body, rows[edges])
        signs = find_signs(body, rows[edges], is_number)
        if columns:
            scales = Scales(values)
            is_far = _is_mostly(scales.numbers(max(len(edges) - _MOST_ROWS_APART, 0), len(edges)).is_far, values)
            signs.is_odd[-len(is_far) :] |= is_far
            if not is_long:
                _judge(scales, signs, labels, found)
            elif labels or _deserves_a_pass(scales, signs.evidence):
                whole = np.column_stack([_numbers(body.columns[column])[rows] for column in columns])
                spread = Signs(np.zeros(len(rows)), np.zeros(len(rows), np.bool_))
                spread.evidence[edges], spread.is_odd[edges] = signs
                _judge(Scales(whole), spread, labels, found)
    _judge_labels(labels, found)
    if may_end_early:
        _judge_last_blocks(body, rows, signs.is_odd, found)
    return found


def _judged_columns(body: Body, rows: Indices) -> tuple[list[int], Floats, Mask]:
    """The columns whose arithmetic is checked, their numbers in these rows, and a mask of all that are not dates."""
    is_number = body.is_numeric.copy()
    candidates = [index for index in np.flatnonzero(is_number).tolist() if index not in body.uncalculated]
    # A row of totals may leave most columns blank.
    if len(candidates) > _MOST_COLUMNS:
        is_blank = ~body.kinds_at(rows[-1:])[0].astype(np.bool_)
        candidates.sort(key=is_blank.__getitem__)
    numbers: dict[int, Floats] = {}
    for index in candidates[:_COLUMNS_TRIED]:
        values = _numbers(body.columns[index].take(rows))
        if np.isnan(values).all():
            is_number[index] = False
        elif len(numbers) < _MOST_COLUMNS:
            numbers[index] = values
        else:
            break
    return list(numbers), np.array(list(numbers.values())).T, is_number


def _numbers(cells: Cells) -> Floats:
    """NaN for dates and words. A total such as 5,027 among smaller numbers is read as thousands."""
    typed, is_unread = Column("", cells).numbers_where_possible()
    if typed.is_date:
        return np.full(cells.n_rows, np.nan)
    if not is_unread.any() or cells.style.decimal:
        return typed.values
    unread = cells.take(is_unread)
    point, comma = (
        Column("", unread._replace(style=cells.style._replace(decimal=mark))).numbers_where_possible()[0].values
        for mark in get_args(Mark)
    )
    values = typed.values.copy()
    values[is_unread] = np.where(np.isnan(point) | (np.abs(comma) > np.abs(point)), comma, point)
    return values


def _is_mostly(has_trait: Mask, values: Floats) -> Mask:
    """For the last rows of `values`: whether at least half of their numbers have the trait."""
    n_numbers = (~np.isnan(values[-len(has_trait) :])).sum(axis=1)
    is_mostly: Mask = 2 * has_trait.sum(axis=1) >= np.maximum(n_numbers, 1)
    return is_mostly


def _deserves_a_pass(edges: Scales, signs: Floats) -> bool:
    """Whether the ends of a long table hint at a summary row, so that its whole columns must be read."""
    values = edges.values
    low, lower, median, upper, high = quantiles(np.sort(values[MOST_ROWS:-MOST_ROWS], axis=0))
    mean, spread = np.nanmean(values[MOST_ROWS:-MOST_ROWS], axis=0), np.nanstd(values[MOST_ROWS:-MOST_ROWS], axis=0)
    for row in (0, len(values) - 1):
        numbers = edges.numbers(row, row + 1)
        own, is_rare = numbers.values[0], ~numbers.is_repeat[0] & (numbers.surprise[0] > 0)
        near = np.abs(own - np.array([mean, median, spread])).min(axis=0) < 0.3 * spread
        is_like_one = is_rare & (near | (own <= low) | (own >= high))
        is_huge = is_rare & (np.abs(own - median) > 5 * (upper - lower)) & ((own < low) | (own > high))
        if signs[row] >= SET_APART or is_huge.any() or is_like_one.sum() >= max(2, np.isfinite(own).sum() - 1):
            return True
    return any(find_subtotals(Scales(values[::step][:_EDGE_ROWS]), signs[::step]).rows for step in (1, -1))


def _judge(scales: Scales, signs: Signs, labels: dict[int, str], found: Summaries) -> None:
    """Look for subtotals under or over their groups, then for summary rows at the bottom and at the top."""
    places = np.arange(len(scales.values))
    evidence = signs.evidence.copy()
    is_named = np.zeros(len(places), np.bool_)
    is_named[list(labels)] = True
    evidence[is_named] = np.maximum(evidence[is_named], 2)
    if len(labels) > 1 and _labelled_rows_add_up(scales.values, is_named):
        found.proven |= dict.fromkeys(labels, "is one of several totals that add up to the other rows")
        return
    if len(set(labels.values())) == len(labels):
        evidence[is_named] = _FROM_A_LABEL
    for step in (1, -1):
        chain = find_subtotals(scales.reversed() if step < 0 else scales, evidence[::step])
        if chain.rows and chain.evidence >= DOUBT - _AT_TOP * (step < 0):
            is_proven = chain.evidence >= PROOF - _AT_TOP * (step < 0) and chain.is_complete
            reason = f"holds the sum or mean of the rows just {'above' if step > 0 else 'below'} it"
            (found.proven if is_proven else found.doubtful).update(
                dict.fromkeys(places[::step][chain.rows].tolist(), reason)
            )
            break
    for step, most, prior in ((1, MOST_ROWS, 0.0), (-1, _ROWS_AT_TOP, _AT_TOP)):
        if found.proven or found.doubtful:
            places = np.setdiff1d(places, [*found.proven, *found.doubtful])
        if len(places) < 3:
            break
        rest = scales if len(places) == len(scales.values) else Scales(scales.values[places])
        ordered = places[::step]
        _judge_end(rest.reversed() if step < 0 else rest, evidence[ordered], ordered, most, prior, found)


def _labelled_rows_add_up(values: Floats, is_named: Mask) -> bool:
    """Whether they hold the sum of the others: once, or twice over as subtotals and a grand total."""
    totals, others = np.nansum(values[is_named], axis=0), np.nansum(values[~is_named], axis=0)
    agrees = np.minimum(np.abs(totals - others), np.abs(totals - 2 * others)) < 1e-7 * np.abs(totals)
    is_varied = np.nanstd(values[~is_named], axis=0) > 0
    return bool((agrees & is_varied & (np.abs(totals) > 100)).any()) and 2 * is_named.sum() < len(values)


def _judge_end(scales: Scales, signs: Floats, places: Indices, most: int, prior: float, found: Summaries) -> None:
    """Try each number of last rows as the summary of those before them, and take the one that explains most."""
    values, n_rows = scales.values, len(places)
    most = min(most, n_rows - 2)
    numbers, signs, places = scales.numbers(n_rows - most, n_rows), signs[-most:], places[-most:]
    sizes = np.arange(1, most + 1)
    parts = []
    for batch in np.array_split(sizes, min(most, most * values.size // _CELLS_AT_ONCE + 1)):
        is_data = np.arange(n_rows) < n_rows - batch[:, None]
        parts.append(scales.weigh_against(numbers, np.where(is_data[..., None], values, np.nan)))
    weighed = Weighed(*map(np.concatenate, zip(*parts, strict=True)))
    has_numbers = np.isfinite(numbers.values).sum(axis=1) > 0
    is_inside = (sizes[::-1] <= sizes[:, None]) & has_numbers
    scores = (weighed.with_signs(signs) * is_inside).sum(axis=1) + prior
    n_proven = n_doubtful = 0
    proven_score = best_score = 0.0
    for size, score in enumerate(scores.tolist(), 1):
        if score - proven_score >= PROOF and score - best_score >= DOUBT:
            n_proven, proven_score = size, score
        elif score - best_score >= DOUBT or (
            n_proven == size - 1 > 0 and signs[-size] >= SET_APART and score - best_score >= 2
        ):
            n_doubtful = size
        best_score = max(best_score, score)
    size = max(n_proven, n_doubtful)
    is_past_data = False
    for index in range(most - size, most):
        is_proven = most - index <= n_proven
        account = (n_proven if is_proven else size) - 1
        if weighed.is_match[account, index]:
            is_past_data = True
            name = _NAMES[weighed.statistic[account, index]]
            verdicts = found.proven if is_proven else found.doubtful
            verdicts[int(places[index])] = f"{'holds' if is_proven else 'seems to hold'} the {name} of the other rows"
        elif not has_numbers[index] and n_proven and (is_past_data or signs[index] > 0):
            found.proven[int(places[index])] = "is a caption among summary rows"
        elif is_past_data or signs[index] >= SET_APART:
            found.doubtful[int(places[index])] = "stands among summary rows, but its numbers could not be checked"
    if not size and _is_near_the_sum(values, numbers.is_far[-1], signs[-1]):
        found.doubtful[int(places[-1])] = "holds nearly the sum of the other rows"


def _is_near_the_sum(values: Floats, is_far: Mask, sign: float) -> bool:
    """A total is off by a little when it was typed before the last correction, or covers rows that are not shown."""
    total, largest = np.nansum(values[:-1], axis=0), np.nanmax(np.abs(values[:-1]), axis=0, initial=0)
    is_near = is_far & (np.abs(values[-1] / total - 1) < 0.1) & (np.abs(values[-1]) > 3 * largest)
    return bool(is_near.sum() >= (1 if sign >= SET_APART else 2))


def _judge_labels(labels: dict[int, str], found: Summaries) -> None:
    left = {place: label for place, label in labels.items() if place not in found.proven}
    is_repeated = len(set(left.values())) < len(left) and not found.proven
    for place, label in left.items():
        reason = f"is labelled {quote(label)}"
        if is_repeated and place not in found.doubtful:
            found.levels[place] = reason
        else:
            found.doubtful[place] = reason


def _judge_last_blocks(body: Body, rows: Indices, is_odd: Mask, found: Summaries) -> None:
    """A chart's cells or a side calculation stand apart after an empty line, and are unlike the rows of data."""
    end = len(rows)
    first = max(end - _MOST_ROWS_APART, (end + 1) // 2)
    for start in (first + np.flatnonzero(body.follows_gap[rows[first:]]))[::-1].tolist():
        places = [place for place in range(start, end) if place not in found.proven]
        if 2 * sum(is_odd[place - len(rows)] for place in places) < len(places):
            break
        for place in places:
            found.doubtful.setdefault(place, "stands apart from the table, and is unlike its rows")
        end = start
