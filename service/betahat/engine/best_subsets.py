"""The best model of each size, by branch and bound.

The terms are decided in one fixed order, so that all nodes at a depth are triangles of one size and move together.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from betahat.engine.dense import Array, Indices, invert, lengths
from betahat.engine.stepwise import TIE, Score, first_best, forward_order
from betahat.engine.subsets import STACK_CELLS, Candidates, Triangles, leaving_cost
from betahat.errors import TooSlow
from betahat.limits import checkpoint, current_limits

MOST_TERMS = 62
"""A model is a bit mask in 64 bits."""

_BEAM = 8
# Below this many open terms, trying every subset is cheaper than the sharper bounds.
_FEWEST_BOUNDED = 5
_MOST_BOUNDED_COLUMNS = 200
_WORST_BOUNDED_CONDITION = 1e6
# A search that is not sure to end in time gets this share of the time limit to show that it will.
_TRIAL_SHARE = 1 / 20


def best_subsets(candidates: Candidates, score: Score, kept: Collection[int]) -> list[frozenset[int]]:
    """From `kept` alone up to all the terms. Raises TooSlow as soon as the search looks hopeless."""
    if candidates.count - len(kept) > MOST_TERMS:
        raise TooSlow
    order = forward_order(candidates, score, kept)
    start = candidates.in_order([*kept, *order]).taking(int(candidates.widths[list(kept)].sum()))
    search = _Search(candidates, score, order, start.root[:, :, 0])
    root = _Nodes(start, np.zeros(1, dtype=np.int64))
    # A narrow pass first: the better the models in hand, the more the bounds cut off.
    for is_trial in (True, False):
        search.descend(root, 0, is_trial)
    return [
        frozenset(kept).union(term for bit, term in enumerate(order) if mask >> bit & 1)
        for mask in search.masks.tolist()
    ]


@dataclass(frozen=True)
class _Nodes:
    triangles: Triangles
    masks: np.typing.NDArray[np.int64]

    def __getitem__(self, which: slice | Indices) -> _Nodes:
        return _Nodes(self.triangles[which], self.masks[which])

    @property
    def sizes(self) -> Indices:
        return np.bitwise_count(self.masks).astype(np.intp)


class _Search:
    def __init__(self, candidates: Candidates, score: Score, order: list[int], root: Array) -> None:
        self.score, self.count = score, len(order)
        self.widths = candidates.widths[order]
        bits = {term: 1 << bit for bit, term in enumerate(order)}
        self.margins = np.array([sum(bits.get(each, 0) for each in candidates.margins[term]) for term in order])
        self.sure_ranks = np.array([np.sum(candidates.floors[candidates.columns([term])] == 0) for term in order])
        self.curvatures = [self._curvature(root, depth) for depth in range(self.count)]
        # The padding is for sizes past the largest, which nothing improves.
        self.best = np.append(np.full(self.count + 1, np.inf), np.zeros(self.count))
        self.masks = np.zeros(self.count + 1, dtype=np.int64)
        limit = current_limits().max_compute_seconds * 1e9
        unbounded = sum(self._cost(depth, 2.0**depth) for depth in range(self.count))
        self.allowance = np.inf if unbounded < 2 * limit else limit * _TRIAL_SHARE

    def descend(self, nodes: _Nodes, depth: int, is_trial: bool) -> None:
        while depth < self.count and (count := len(nodes.masks)):
            if count > 1 and nodes.triangles.root.size > STACK_CELLS:
                self.descend(nodes[: count // 2], depth, is_trial)
                nodes = nodes[count // 2 :]
                continue
            nodes, depth = self._branch(nodes, depth), depth + 1
            if depth < self.count:
                nodes = nodes[self._likeliest(nodes) if is_trial else self._promising(nodes, depth)]

    def _branch(self, nodes: _Nodes, depth: int) -> _Nodes:
        cost = self._cost(depth, len(nodes.masks))
        self.allowance -= cost * (3 if self.curvatures[depth] is not None else 1.5)
        if self.allowance < 0:
            raise TooSlow
        checkpoint(cost)
        width, margins = int(self.widths[depth]), self.margins[depth]
        allowed = nodes[np.flatnonzero(nodes.masks & margins == margins)] if margins else nodes
        taken = _Nodes(allowed.triangles.taking(width), allowed.masks | 1 << depth)
        self._record(taken)
        if depth == self.count - 1:
            return taken
        return _Nodes(taken.triangles + nodes.triangles.leaving(width), np.append(taken.masks, nodes.masks))

    def _cost(self, depth: int, count: float) -> float:
        return leaving_cost(int(self.widths[depth:].sum()) + 1, int(self.widths[depth]), count)

    def _record(self, nodes: _Nodes) -> None:
        scores, sizes = self.score(nodes.triangles.sse, nodes.triangles.rank), nodes.sizes
        better = np.flatnonzero(scores < self.best[sizes] * (1 - TIE))
        for size in set(sizes[better].tolist()):
            rivals = better[sizes[better] == size]
            winner = rivals[first_best(scores[rivals])]
            self.best[size], self.masks[size] = scores[winner], nodes.masks[winner]

    def _likeliest(self, nodes: _Nodes) -> Indices:
        """A few of each size, judged by where they are and where they could get to."""
        triangles, sizes = nodes.triangles, nodes.sizes
        hope = self.score(triangles.sse + triangles.root[-1, -1] ** 2, triangles.rank)
        order = np.lexsort((hope, sizes))
        places = np.arange(len(order)) - np.searchsorted(sizes[order], sizes[order])
        return np.sort(order[places < _BEAM])

    def _promising(self, nodes: _Nodes, depth: int) -> Indices:
        """The nodes from which adding some number of the open terms might beat the best of that size."""
        triangles, open_count = nodes.triangles, self.count - depth
        added = np.arange(1, open_count + 1)[:, None]
        sizes = nodes.sizes + added
        if self.margins[depth:].any():
            refused = ~nodes.masks & (1 << depth) - 1
            sizes[added > ((self.margins[depth:, None] & refused) == 0).sum(axis=0)] = -1
        least_ranks = triangles.rank + np.cumsum(np.sort(self.sure_ranks[depth:]))[:, None]
        least = self.score(self._least_sse(triangles, depth), least_ranks)
        return np.flatnonzero((least < self.best[sizes] * (1 - TIE)).any(axis=0))

    def _least_sse(self, triangles: Triangles, depth: int) -> Array:
        """For each number of open terms added, a bound on the SSE.

        All of them together give the classical one. With a diagonal D below their Gram matrix, a set of them also
        gains at most the sum of its (x'e)²/D, and leaving a set out loses at least the sum of its b²·D.
        """
        root = triangles.root
        with_all: Array = root[-1, -1] ** 2
        if (curvature := self.curvatures[depth]) is None:
            return with_all
        slopes = root[:-1, -1].copy()
        for row in reversed(range(len(slopes))):
            slopes[row] /= root[row, row]
            slopes[:row] -= root[:row, row] * slopes[row]
        gains = np.einsum("ijn,in->jn", root[:, :-1], root[:, -1]) ** 2 / curvature[:, None]
        losses = slopes**2 * curvature[:, None]
        if len(slopes) > self.count - depth:
            starts = np.cumsum(self.widths[depth:]) - self.widths[depth:]
            gains, losses = np.add.reduceat(gains, starts), np.add.reduceat(losses, starts)
        least: Array = triangles.sse * (1 - 1e-8) - np.cumsum(np.sort(gains, axis=0)[::-1], axis=0)
        least[:-1] = np.maximum(least[:-1], with_all + np.cumsum(np.sort(losses, axis=0), axis=0)[-2::-1])
        least[-1] = with_all
        return least

    def _curvature(self, root: Array, depth: int) -> Array | None:
        """A diagonal below the open columns' Gram matrix given all the others, and so given any of them."""
        size = int(self.widths[depth:].sum())
        if self.count - depth < _FEWEST_BOUNDED or size > _MOST_BOUNDED_COLUMNS or self.sure_ranks[depth:].sum() < size:
            return None
        trailing = root[-size - 1 : -1, -size - 1 : -1]
        if np.abs(trailing.diagonal()).min() * _WORST_BOUNDED_CONDITION < 1:
            return None
        checkpoint(size**3)
        inverse = invert(trailing).T
        if (errors := lengths(inverse)).max() > _WORST_BOUNDED_CONDITION:
            return None
        curvature: Array = (1 - 1e-6) / (errors * np.linalg.norm(inverse / errors, 2)) ** 2
        return curvature
