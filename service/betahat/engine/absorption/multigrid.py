"""Solves the system of the effects by conjugate gradients, with multigrid where the levels are weakly connected.

The multigrid merges each level with its closest neighbours and recurses by K-cycles, after Napov and Notay (2016).
Unlike a sparse Cholesky factor, merging never adds an entry, so no design can fill it in.
"""

from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from betahat.engine.absorption.system import FEW_LEVELS, Sparse, System
from betahat.engine.linalg.dense import Array, Indices
from betahat.errors import NotConverged
from betahat.limits import checkpoint

Preconditioner = Callable[[Array], Array]

_DENSE_LEVELS = 400
_CHEAP_SYSTEM = 100_000
# Two plain steps that do not shrink the error to this share are slower than multigrid.
_GOOD_PROGRESS = 0.2
_MOST_STEPS = 5000
_DAMPING = 0.7
_MATCHING_ROUNDS = 3


class Solver:
    """Starts with plain steps, which suit a well-connected design, and builds the multigrid once they stall."""

    def __init__(self, system: System, room: float) -> None:
        """`room` is the number of entries that a matrix may grow to."""
        self.system, self._room = system, room
        self.steps = 0
        self._multigrid: Preconditioner | None = None
        if system.size <= _DENSE_LEVELS and (not system.links or system.cost < _CHEAP_SYSTEM):
            self._build()

    def solve(self, sums: Array, goal: float) -> tuple[Array, Array]:
        """Solve for each column of `sums`, which come from data of length 1 or less.

        Also gives the length of the error that each solution leaves in the fitted values. That is below `goal`,
        unless rounding hides so small an error.
        """
        solution = np.zeros_like(sums)
        if self._multigrid is None:
            history, mass = [], self.system.mass[:, None]
            for errors in _conjugate_gradients(self.system, lambda left: left / mass, solution, sums.copy(), goal):
                self.steps += 1
                history.append(errors.max())
                if history[-1] <= goal:
                    return solution, errors
                if len(history) > 2 and not history[-1] < _GOOD_PROGRESS * history[-3]:
                    break
        multigrid = self._multigrid or self._build()
        goal = max(goal, self._noise(multigrid))
        left = sums - self.system.times(solution)
        for errors in islice(_conjugate_gradients(self.system, multigrid, solution, left, goal), _MOST_STEPS):
            self.steps += 1
            if errors.max() <= goal:
                return solution, errors
        raise NotConverged(
            "The absorbed effects could not be found to full accuracy, because their levels are too weakly connected "
            "or their weights too unequal. Absorb fewer sets, or coarser ones."
        )

    def _build(self) -> Preconditioner:
        self.system = self.system.tidied(self._room)
        self._multigrid = _cycle(self.system, self._room)
        return self._multigrid

    def _noise(self, multigrid: Preconditioner) -> float:
        """The error that the mere rounding of the sums would seem to leave."""
        probe = np.random.default_rng(0).normal(size=(self.system.size, 1)) * np.sqrt(self.system.mass[:, None])
        return 1e-15 * float(np.sqrt(abs(_dots(probe, multigrid(probe))[0]) / self.system.size))


def _conjugate_gradients(
    system: System, precondition: Preconditioner, solution: Array, left: Array, goal: float
) -> Iterator[Array]:
    """Give each column's estimated error, then improve `solution` and its residuals `left` in place, for ever.

    This is the flexible variant, which allows a preconditioner that itself iterates.
    """
    direction = image = np.zeros_like(left)
    curvature, is_open = np.zeros(left.shape[1]), np.ones(left.shape[1], dtype=bool)
    errors = np.zeros(left.shape[1])
    while True:
        checkpoint()
        guess = precondition(left)
        # A finished column rests, since further steps on a singular system would only chase rounding.
        errors = np.where(is_open, np.sqrt(np.abs(_dots(guess, left))), errors)
        is_open = errors > goal
        yield errors
        direction = guess - direction * _ratio(_dots(guess, image), curvature)
        image = system.times(direction)
        curvature = np.where(is_open, _dots(direction, image), 0)
        step = _ratio(_dots(direction, left), curvature)
        solution += direction * step
        left -= image * step


def _cycle(system: System, room: float) -> Preconditioner:
    """An approximate inverse: smooth, solve for the merged levels, and smooth again."""
    is_wide = (np.bincount(system.owner) > FEW_LEVELS)[system.owner]
    if system.size <= _DENSE_LEVELS or not is_wide.any():
        root = system.inverse_root()
        return lambda left: root @ (root.T @ left)

    merge, owner = _merge(system, is_wide)
    coarse = system.merging(merge, owner).tidied(room)
    gather, inner = Sparse(merge.T), _cycle(coarse, room)
    # Sets with few levels are never merged, so the coarse system solves them in full.
    damping = _DAMPING / len(np.unique(system.owner[is_wide]))
    smoothing = _ratio(damping * is_wide, system.diagonal)[:, None]
    # Two steps on each coarser system keep the number of outer steps flat, if they cost less than one here.
    iterates = coarse.size > _DENSE_LEVELS and 2.2 * coarse.cost < system.cost

    def precondition(left: Array) -> Array:
        guess = smoothing * left
        gathered = gather @ (left - system.times(guess))
        guess += merge @ (_two_steps(coarse, inner, gathered) if iterates else inner(gathered))
        guess += smoothing * (left - system.times(guess))
        return guess

    return precondition


def _two_steps(system: System, precondition: Preconditioner, left: Array) -> Array:
    """Two steps of conjugate gradients from 0, without the third preconditioning that would judge them."""
    first = precondition(left)
    image = system.times(first)
    curvature = _dots(first, image)
    step = _ratio(_dots(first, left), curvature)
    left = left - image * step
    second = precondition(left)
    second -= first * _ratio(_dots(second, image), curvature)
    return first * step + second * _ratio(_dots(second, left), _dots(second, system.times(second)))


def _merge(system: System, is_wide: NDArray[np.bool_]) -> tuple[Sparse, Indices]:
    """A matrix that sends each level to its group, and the set of each group. Explained levels go to none."""
    is_live = system.diagonal > 0
    first, second, strength = _ties(system)
    usable = (system.owner[first] == system.owner[second]) & (is_wide & is_live)[first] & is_live[second]
    first, second, strength = first[usable], second[usable], strength[usable]
    levels = np.flatnonzero(np.where(is_wide, np.bincount(first, minlength=system.size) > 0, is_live))
    # Pairs of pairs, so that each system is several times smaller than the last.
    groups, size = np.arange(system.size), system.size
    weight = system.diagonal
    for joins_leftovers in (False, True):
        paired = _pairs(first, second, strength, weight, joins_leftovers)
        groups, weight = paired[groups], np.bincount(paired, weight, size)
        ties = Sparse((strength, (paired[first], paired[second])), shape=(size, size)).tocoo()
        apart = ties.row != ties.col
        first, second, strength = ties.row[apart], ties.col[apart], ties.data[apart]
    leaders, group_of = np.unique(groups[levels], return_inverse=True)
    return Sparse((np.ones(len(levels)), (levels, group_of)), shape=(size, len(leaders))), system.owner[leaders]


def _ties(system: System) -> tuple[Indices, Indices, Array]:
    """Pairs of levels, both ways round, and how strongly each pair is tied."""
    entries = system.explicit.tocoo()
    tied = entries.data < 0
    found = [(entries.row[tied], entries.col[tied], -entries.data[tied])]
    for links, weights in system.links:
        # A path through the levels that share a level of the largest set stands for all their pairs.
        degrees = np.diff(links.indptr)
        shared = np.repeat(np.arange(len(degrees), dtype=np.int32), degrees)
        at = np.flatnonzero(shared[1:] == shared[:-1])
        strength = links.data[at] * links.data[at + 1] * (degrees / 2 / weights)[shared[at]]
        ends = links.indices[at], links.indices[at + 1]
        found += [(*ends, strength), (*ends[::-1], strength)]
    first, second, strength = map(np.concatenate, zip(*found, strict=True))
    return first, second, strength


def _pairs(first: Indices, second: Indices, strength: Array, weight: Array, joins_leftovers: bool) -> Indices:
    """Each level's leader, after pairing levels that are each other's closest neighbour."""
    size = len(weight)
    everyone = np.arange(size)
    # A little noise, the same from both ends, breaks ties. It is seeded so that a fit can be repeated exactly.
    noise = 1 + np.random.default_rng(size).random(size) / 20
    closeness = strength * (1 / weight[first] + 1 / weight[second]) * (noise[first] * noise[second])

    def closest(among: NDArray[np.bool_] | slice) -> tuple[Indices, Array]:
        checkpoint()
        starts, ends, values = first[among], second[among], closeness[among]
        best, partner = np.zeros(size), everyone.copy()
        np.maximum.at(best, starts, values)
        chosen = values == best[starts]
        partner[starts[chosen]] = ends[chosen]
        return partner, best

    leader, is_free = everyone.copy(), np.ones(size, dtype=bool)
    favourite, best = closest(slice(None))
    # A weak tie would merge levels whose effects may well differ.
    is_strong = 4 * closeness >= np.maximum(best[first], best[second])
    for turn in range(_MATCHING_ROUNDS):
        partner = closest(is_strong & is_free[first] & is_free[second])[0] if turn else favourite
        mutual = (partner[partner] == everyone) & (partner != everyone)
        leader[mutual], is_free[mutual] = np.minimum(everyone, partner)[mutual], False
    if joins_leftovers:
        # A favourite may be left over too, so follow favourites for some steps.
        leader[is_free] = favourite[is_free]
        for _ in range(4):
            leader = leader[leader]
    return leader


def _dots(left: Array, right: Array) -> Array:
    return np.asarray(np.einsum("ij,ij->j", left, right))


def _ratio(top: Array, bottom: Array) -> Array:
    return np.asarray(np.divide(top, bottom, out=np.zeros(len(top)), where=bottom > 0))
