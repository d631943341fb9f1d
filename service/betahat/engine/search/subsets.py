"""Regressions on many subsets of the terms at once, by rotating stacks of small triangles."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from propcache.api import cached_property

from betahat.engine.linalg.basis import triangulate
from betahat.engine.linalg.dense import Array, Indices, lengths, triangles_of
from betahat.limits import checkpoint

STACK_CELLS = 1 << 19
"""A stack larger than this is split, which bounds the memory and keeps the work in the cache."""

# Keeps a rotation of two zeros defined, and is lost beside any value that matters.
_TINY = 1e-150


@dataclass(frozen=True)
class Candidates:
    """Terms that a sub-model takes or leaves whole."""

    matrix: Array
    """Each term's columns and then the response, less what every sub-model holds. No column is much above length 1."""
    widths: Indices
    margins: Sequence[Sequence[int]]
    """For each term, those that must be in a model before it."""
    noise: Array
    """The rounding in each column."""
    tolerances: Array
    """The residual up to which each column adds nothing to others; 0 if it takes part in no dependency."""

    @property
    def count(self) -> int:
        return len(self.widths)

    @cached_property
    def starts(self) -> Indices:
        return np.cumsum(self.widths) - self.widths

    def columns(self, terms: Iterable[int] | Indices) -> Indices:
        chosen = np.fromiter(terms, np.intp)
        widths = self.widths[chosen]
        jumps = self.starts[chosen] - (np.cumsum(widths) - widths)
        return np.asarray(np.repeat(jumps, widths) + np.arange(widths.sum()))

    def in_order(self, terms: Iterable[int]) -> Triangles:
        columns = self.columns(terms)
        return Triangles.of(self.matrix[None][:, :, np.append(columns, -1)], self.tolerances[None, columns])


def rank_tolerances(columns: Array, noise: Array) -> Array:
    """Each dependency's rounding, as a residual of each column that takes part in it."""
    found = triangulate(columns, lambda weights: noise[: len(weights)] @ np.abs(weights))
    aliased = np.setdiff1d(np.arange(len(noise)), found.kept)
    weights = np.abs(found.inverse[:, aliased] * found.r[aliased, aliased])
    allowances = noise @ weights
    involved = weights > np.outer(lengths(found.inverse[:, found.kept].T), allowances)
    tolerances: Array = np.divide(allowances, weights, np.zeros_like(weights), where=involved).max(axis=1, initial=0)
    return tolerances


@dataclass(frozen=True)
class Triangles:
    """A stack of sub-models, along the last axis, that have the same number of columns still to decide on."""

    root: Array
    """The triangular factor of those columns and the response, given the columns taken."""
    tolerances: Array | None
    explained: Array
    """The sum of squares of the columns taken."""
    rank: Indices

    @staticmethod
    def of(matrices: Array, tolerances: Array) -> Triangles:
        """From matrices and their tolerances, both stacked along the first axis."""
        count = len(matrices)
        return Triangles(
            _factored(matrices), tolerances.T if tolerances.any() else None, np.zeros(count), np.zeros(count, int)
        )

    def __len__(self) -> int:
        return len(self.rank)

    def __getitem__(self, which: slice | Indices) -> Triangles:
        root = self.root[:, :, which] if isinstance(which, slice) else self.root.take(which, axis=2)
        tolerances = None if self.tolerances is None else self.tolerances[:, which]
        return Triangles(root, tolerances, self.explained[which], self.rank[which])

    def __add__(self, other: Triangles) -> Triangles:
        return Triangles(
            np.concatenate([self.root, other.root], axis=2),
            None
            if self.tolerances is None or other.tolerances is None
            else np.hstack([self.tolerances, other.tolerances]),
            np.concatenate([self.explained, other.explained]),
            np.concatenate([self.rank, other.rank]),
        )

    @property
    def sse(self) -> Array:
        sse: Array = np.einsum("ij,ij->j", self.root[:, -1], self.root[:, -1])
        return sse

    def leaving(self, width: int) -> Triangles:
        """Without the next `width` columns."""
        return Triangles(_without(self.root, width), self._floors_after(width), self.explained, self.rank)

    def taking(self, width: int) -> Triangles:
        """With the next `width` columns in each model."""
        effects, added, root = self.sequential(width)
        return Triangles(root, self._floors_after(width), self.explained + effects.sum(axis=0), self.rank + added)

    def sequential(self, width: int) -> tuple[Array, Indices | int, Array]:
        """The sum of squares of each of the next columns in turn, the rank that they add, and the root left."""
        root = self.root
        if self.tolerances is None or not self.tolerances[:width].any():
            return root[:width, -1] ** 2, width, root[width:, width:]
        root, squares, added = root.copy(), np.empty((width, len(self))), np.full(len(self), width)
        for column, floor in enumerate(self.tolerances[:width]):
            squares[column] = root[0, -1] ** 2
            if len(aliased := np.flatnonzero(np.abs(root[0, 0]) <= floor)):
                root[1:, 1:, aliased] = _without(root[:, :, aliased], 1)
                squares[column, aliased] = 0
                added[aliased] -= 1
            root = root[1:, 1:]
        return squares, added, root

    def _floors_after(self, width: int) -> Array | None:
        return None if self.tolerances is None else self.tolerances[width:]


def factoring_cost(size: int, count: float) -> float:
    """Of the QRs of `count` square matrices, in rough nanoseconds, as are all costs here."""
    return count * (300 + size**2 * (12 + size / 12))


def leaving_cost(size: int, width: int, count: float) -> float:
    return min(_rotating_cost(size, width, count), factoring_cost(size, count))


def _rotating_cost(size: int, width: int, count: float) -> float:
    return width * size * (10_000 + count * (5 + 2 * size))


def _factored(matrices: Array) -> Array:
    count, height, size = matrices.shape
    checkpoint()
    root = np.zeros((size, size, count))
    root[: min(height, size)] = triangles_of(matrices).transpose(1, 2, 0)
    return root


def _without(root: Array, width: int) -> Array:
    size, _, count = root.shape
    if factoring_cost(size, count) < _rotating_cost(size, width, count):
        return _factored(root[:, width:].transpose(2, 0, 1))
    for _ in range(width):
        checkpoint()
        root = _without_first(root)
    return root


def _without_first(root: Array) -> Array:
    """Givens rotations, which keep the small rows of an ill-conditioned triangle accurate."""
    result = np.zeros_like(root[1:, 1:], order="C")
    carried = root[0, 1:]
    for row in range(len(result)):
        below = root[row + 1, row + 1 :]
        pivot = carried[0] + _TINY
        result[row, row] = size = np.sqrt(pivot * pivot + below[0] * below[0])
        if len(below) > 1:
            cosine, sine = pivot / size, below[0] / size
            np.add(cosine * carried[1:], sine * below[1:], out=result[row, row + 1 :])
            carried = cosine * below[1:] - sine * carried[1:]
    return result
