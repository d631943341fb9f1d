"""Least squares with absorbed effects: sweep them out of every column, then fit what is left (Frisch and Waugh)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from betahat.engine.absorption.effects import Effects
from betahat.engine.absorption.ids import Ids
from betahat.engine.absorption.solver import Solver
from betahat.engine.absorption.within import Layer, WithinRows
from betahat.engine.linalg.basis import ROUNDING
from betahat.engine.linalg.dense import Array, lengths, power_of_two, semidefinite_root, triangle
from betahat.engine.linalg.double_double import DoubleDouble
from betahat.engine.linalg.factor import Factor, OutOfRange, choose_shift, fast_factor, shifted_gram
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
_SMALL_CORRECTION = 1e-9
# One sweep is enough where every combination of columns keeps this many times more than it might have left,
_SAFETY = 1e7
# and where subtracting the effects in doubles costs at most four digits.
_LEAST_SHARE = 1e-4
_LEAST_BLOCK_CELLS = 131_072


@dataclass(frozen=True)
class Swept:
    """A fit after absorbing effects."""

    rows: WithinRows
    fit: FactorAndSolution
    moments: Factor
    """The factor of the columns with their effects left in, good for their means, spreads and correlations."""
    explained_norm: np.float64
    """The length of what the effects alone explain of the centred response."""


def absorb(rows: Rows, effects: Effects) -> Swept:
    """Regress the last column on the others and on the effects."""
    levels = sum(each.count for each in effects.sets)
    require("max_unpacked_mb", 3 * levels * rows.width * 8 / 2**20, "The size of the absorbed effects in MB")
    solver = Solver(effects.sets, rows.weights)
    first = _sweep(rows, choose_shift(rows), solver, _GOAL)
    del solver  # Its equations are as large as the table, and seldom needed again.
    within = WithinRows(
        rows.n, rows.parts, rows.weights, absorbed_norms=first.norms, layers=first.layers, origin=first.means
    )
    shift = choose_shift(within)
    gram = shifted_gram(within, shift)
    if _is_enough(first, fast_factor(within, shift, gram)):
        fit = least_squares(within, intercept=True, known=(shift, gram))
    else:
        within = _swept_carefully(within, effects, first.norms)
        fit = least_squares(within, intercept=True)
    explained = lengths(first.between) * (lengths(first.between) > ROUNDING * first.norms)
    return Swept(within, fit, _with_effects(fit.factor, first.between, first.norms), explained[-1])


@dataclass(frozen=True)
class _Sweep:
    layers: tuple[Layer, ...]
    means: Array
    norms: Array
    """The length of each column less its shift."""
    between: Array
    """A root of the Gram matrix of what the effects take from the columns."""
    errors: Array
    """The length of what they should have taken from each column too."""


def _is_enough(sweep: _Sweep, factor: Factor | None) -> bool:
    """Whether every combination of the columns keeps far more than the sweep's error and rounding."""
    floors = np.maximum(sweep.norms * _LEAST_SHARE, sweep.errors * _SAFETY)[1:]
    if factor is None or not floors.all():
        return False
    return bool(np.linalg.svd(factor.root.hi[1:, 1:] * (factor.scale[1:] / floors), compute_uv=False)[-1] > 1)


def _swept_carefully(within: WithinRows, effects: Effects, norms: Array) -> WithinRows:
    """Sweep again down to rounding, which alone can tell a term that is wholly explained from one that nearly is."""
    solver, within = Solver(effects.sets, within.weights), replace(within, is_careful=True)
    for _ in range(_MOST_CAREFUL_SWEEPS):
        again = _sweep(within, within.origin, solver, _CAREFUL_GOAL)
        floors = np.maximum(norms, 10 * again.errors / ROUNDING)
        within = replace(within, layers=within.layers + again.layers, absorbed_norms=floors)
        # A correction is itself right to some digits, so a small one leaves nothing that matters.
        if (lengths(again.between) <= _SMALL_CORRECTION * norms).all():
            return within
    raise NotConverged("The absorbed effects did not settle to full accuracy. Absorb fewer sets, or coarser ones.")


def _with_effects(within: Factor, between: Array, norms: Array) -> Factor:
    """The sums of squares within and between the levels add up, which spares a pass over the rows."""
    scale = np.maximum(within.scale, power_of_two(norms) * (norms > 0))
    root = triangle([(within.root.hi * (within.scale / scale)).T, (between / scale).T])
    return Factor(DoubleDouble(root), within.shift, scale)


def _sweep(rows: Rows, shift: Array, solver: Solver, goal: float) -> _Sweep:
    """Find the effects on each column, centred so that the column keeps its mean."""
    sets, masses = solver.elimination.sets, solver.elimination.masses
    parts = in_parallel(lambda share: _level_sums(rows, shift, sets, share), shares(rows.n))
    sums, norms = parts[0][0], lengths(np.array([norm for _, norm in parts]))
    while len(parts) > 1:
        for total, other in zip(sums, parts.pop()[0], strict=True):
            total += other
    if not (usable := (norms < 1e304) & ((norms > 1e-290) | (norms == 0))).all():
        raise OutOfRange(int(usable.argmin()))
    means, scale = np.ones(len(sums[-1])) @ sums[-1] / masses[0].sum(), power_of_two(norms)
    for total, mass in zip(sums, masses, strict=True):
        total -= np.outer(mass, means)
        total[:, 0] = 0
    tables, errors = solver.effects(sums, scale, goal)
    gram = sum(table.T @ np.divide(total, scale, out=total) for table, total in zip(tables, sums, strict=True))
    gram = gram / scale[:, None]
    means[0] = norms[0] = 0
    layers = tuple((each.codes, table) for each, table in zip(sets, tables, strict=True))
    return _Sweep(layers, shift + means, norms, semidefinite_root((gram + gram.T) / 2) * scale, errors)


def _level_sums(rows: Rows, shift: Array, sets: Sequence[Ids], share: slice) -> tuple[list[Array], Array]:
    """For a range of rows: each level's weighted sum of each column less `shift`, and each column's length."""
    sums = [np.zeros((each.count, rows.width)) for each in sets]
    norms, start = [], share.start
    step = max(_LEAST_BLOCK_CELLS // rows.width, 1024)
    while start < share.stop:
        checkpoint()
        span = slice(start, min(start + step, share.stop))
        block = rows.block(span, shift, exact=False).hi
        count = block.shape[1]
        weights = np.ones(count) if rows.weights is None else rows.weights[span]
        norms.append(lengths((block if rows.weights is None else block * np.sqrt(weights)).T))
        by_row, starts, reach = np.ascontiguousarray(block.T), np.arange(count + 1, dtype=np.int32), 0
        for each, total in zip(sets, sums, strict=True):
            codes = each.codes[span]
            low, high = int(codes.min()), int(codes.max()) + 1
            # One sparse product adds up all the columns at once.
            members = sparse.csc_array((weights, codes - np.int32(low), starts), (high - low, count))
            total[low:high] += np.asarray(members @ by_row)
            reach = max(reach, high - low)
        # Rows in no order touch every level, and blocks must then be long enough to pay for that.
        start, step = span.stop, max(step, reach)
    return sums, lengths(np.array(norms))
