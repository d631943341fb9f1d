"""Least squares with absorbed effects: sweep them out of every column, then fit what is left (Frisch and Waugh)."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from betahat.engine.absorption.effects import Effects
from betahat.engine.absorption.ids import Ids
from betahat.engine.absorption.within import WithinRows
from betahat.engine.linalg.basis import ROUNDING
from betahat.engine.linalg.dense import Array, lengths, power_of_two
from betahat.engine.linalg.factor import Factor, OutOfRange, choose_shift
from betahat.engine.linalg.least_squares import FactorAndSolution, least_squares
from betahat.engine.linalg.rows import Rows
from betahat.engine.threads import in_parallel, shares
from betahat.errors import NotConverged
from betahat.limits import checkpoint, require

# What a sweep leaves of the effects, as a share of the column. It is orthogonal to the true residuals,
# so only its square reaches the estimates.
_GOAL = 1e-10
_CAREFUL_GOAL = 1e-15
_MOST_CAREFUL_SWEEPS = 4
# One sweep is enough where every combination of columns keeps a million times more than it might have left,
_SAFETY = 1e7
# and where subtracting the effects in doubles costs at most four digits.
_LEAST_SHARE = 1e-4
_LEAST_BLOCK_CELLS = 131_072


@dataclass(frozen=True)
class Swept:
    """A fit after absorbing effects."""

    rows: WithinRows
    fit: FactorAndSolution
    spreads: Array
    """The length of each centred column before its effects were taken out."""


def absorb(rows: Rows, effects: Effects) -> Swept:
    """Regress the last column on the others and on the effects."""
    levels = sum(each.count for each in effects.sets)
    require("max_unpacked_mb", 3 * levels * rows.width * 8 / 2**20, "The size of the absorbed effects in MB")
    origin = choose_shift(rows)
    first = _sweep(rows, origin, effects, _GOAL)
    within = WithinRows(
        rows.n, rows.parts, rows.weights, layers=first.layers, origin=origin, absorbed_norms=first.spreads
    )
    fit, last = least_squares(within, intercept=True), first
    if _kept_share(fit.factor, np.maximum(first.spreads * _LEAST_SHARE, first.errors * _SAFETY)) > 1:
        return Swept(within, fit, first.spreads)

    # Some column or combination is all but explained. Only at the level of rounding can that be told from wholly.
    within = replace(within, is_careful=True)
    for _ in range(_MOST_CAREFUL_SWEEPS):
        last = _sweep(within, origin, effects, _CAREFUL_GOAL)
        norms = np.maximum(first.spreads, 2 * last.errors / ROUNDING)
        within = replace(within, layers=within.layers + last.layers, absorbed_norms=norms)
        # A correction is itself right to some digits, so a small one leaves nothing that matters.
        if (last.removed <= 1e-9 * first.spreads).all():
            return Swept(within, least_squares(within, intercept=True), first.spreads)
    raise NotConverged("The absorbed effects did not settle to full accuracy. Absorb fewer sets, or coarser ones.")


def _kept_share(factor: Factor, scales: Array) -> float:
    """The least length of any unit combination of the centred columns, each in units of its scale."""
    if not scales[1:].all():
        return 0.0
    return float(np.linalg.svd(factor.root.hi[1:, 1:] * (factor.scale[1:] / scales[1:]), compute_uv=False)[-1])


@dataclass(frozen=True)
class _Sweep:
    layers: tuple[tuple[np.ndarray, Array], ...]
    spreads: Array
    removed: Array
    """About the length of what the effects take from each column."""
    errors: Array
    """The length of what they should have taken too."""


def _sweep(rows: Rows, origin: Array, effects: Effects, goal: float) -> _Sweep:
    """Find the effects on each column, centred so that the column keeps its mean."""
    parts = in_parallel(lambda share: _level_sums(rows, origin, effects.sets, share), shares(rows.n))
    sums, norms = parts[0][0], lengths(np.array([norm for _, norm in parts]))
    for others, _ in parts[1:]:
        for total, other in zip(sums, others, strict=True):
            total += other
    del parts
    if not (usable := (norms < 1e304) & ((norms > 1e-290) | (norms == 0))).all():
        raise OutOfRange(int(usable.argmin()))
    masses = effects.elimination.masses
    weight = masses[0].sum()
    means = np.ones(len(sums[-1])) @ sums[-1] / weight
    scale = power_of_two(norms)
    spreads = scale * np.sqrt(np.maximum((norms / scale) ** 2 - (means / scale) ** 2 * weight, 0))
    for total, mass in zip(sums, masses, strict=True):
        total -= np.outer(mass, means)
    tables, errors = effects.solve(sums, scale, goal)
    for table in tables:
        table[:, 0] = 0
    spreads[0] = 0
    explained = sum(
        np.einsum("ij,ij->j", table / scale, total / scale) for table, total in zip(tables, sums, strict=True)
    )
    layers = tuple((each.codes, table) for each, table in zip(effects.sets, tables, strict=True))
    return _Sweep(layers, spreads, scale * np.sqrt(np.abs(explained)), errors)


def _level_sums(rows: Rows, origin: Array, sets: list[Ids], share: slice) -> tuple[list[Array], Array]:
    """For a range of rows: each level's weighted sum of each column less `origin`, and each column's length."""
    sums = [np.zeros((each.count, rows.width)) for each in sets]
    norms, start = [], share.start
    step = max(_LEAST_BLOCK_CELLS // rows.width, 1024)
    while start < share.stop:
        checkpoint()
        span = slice(start, min(start + step, share.stop))
        block = rows.block(span, origin, exact=False).hi
        count = block.shape[1]
        weights = np.ones(count) if rows.weights is None else rows.weights[span]
        norms.append(lengths((block if rows.weights is None else block * np.sqrt(weights)).T))
        by_row, starts, reach = np.ascontiguousarray(block.T), np.arange(count + 1, dtype=np.int32), 0
        for each, total in zip(sets, sums, strict=True):
            codes = each.codes[span]
            low, high = int(codes.min()), int(codes.max()) + 1
            # One sparse product adds up all the columns at once.
            total[low:high] += sparse.csc_array((weights, codes - np.int32(low), starts), (high - low, count)) @ by_row
            reach = max(reach, high - low)
        # Rows in no order touch every level, and blocks must then be long enough to pay for that.
        start, step = span.stop, max(step, reach)
    return sums, lengths(np.array(norms))
