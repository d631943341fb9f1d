"""The rows of a regression less their absorbed effects: the within transformation."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from propcache.api import cached_property

from betahat.engine.absorption.ids import Codes
from betahat.engine.linalg.dense import Array
from betahat.engine.linalg.double_double import DoubleDouble
from betahat.engine.linalg.rows import RowIndex, Rows
from betahat.engine.threads import in_parallel, shares

Layer = tuple[Codes, Array]
"""Each row's level, and for each level its effect on each column."""


@dataclass(frozen=True, kw_only=True)
class WithinRows(Rows):
    """Each column keeps its mean, so the constant stays in the model and stands for the average effect.

    The effects are subtracted as each block is read, so a factor's dummies are still never held whole.
    """

    layers: tuple[Layer, ...]
    origin: Array
    """The means, which are taken off before the effects so that these round no more than they must."""
    is_careful: bool = False
    """Whether the effects cancel so much of a column that they are always subtracted in double-double."""

    @property
    def raw(self) -> Rows:
        """The rows with their effects left in."""
        return Rows(self.n, self.parts, self.weights)

    def block(self, which: RowIndex, shift: Array, exact: bool) -> DoubleDouble:
        """Give the columns less their effects and `shift`, before weighting."""
        if exact:
            block = self._assembled(which, shift, exact=True)
            for codes, effects in self.layers:
                block -= DoubleDouble(effects.take(codes[which], axis=0).T)
            return block
        within = self._within(which) if self._kept is None else self._kept[:, which]
        return DoubleDouble(np.add(within, (self.origin - shift)[:, None], order="C"))

    def _within(self, which: RowIndex, out: Array | None = None) -> Array:
        if self.is_careful:
            return np.positive(self.block(which, self.origin, exact=True).hi, out=out)
        (codes, effects), *others = self.layers
        total = effects.take(codes[which], axis=0)
        for codes, effects in others:
            total += effects.take(codes[which], axis=0)
        block = self._assembled(which, self.origin, exact=False).hi
        return np.subtract(block, total.T, out=block if out is None else out)

    @cached_property
    def _kept(self) -> Array | None:
        """The whole of a design with few dummies, which is little larger than its table and spares later passes."""
        if self.width > 2 * len(self.parts) + 1:
            return None
        kept = np.empty((self.width, self.n))

        def fill(share: slice) -> None:
            for span in self.spans_within(share):
                self._within(span, out=kept[:, span])

        in_parallel(fill, shares(self.n))
        return kept

    def spans_within(self, share: slice) -> Iterator[slice]:
        """Divide a range of rows into blocks."""
        for span in replace(self.raw, n=share.stop - share.start).spans():
            yield slice(share.start + span.start, share.start + span.stop)

    def arrays(self) -> Iterator[np.ndarray | None]:
        """List the arrays that these rows keep alive."""
        yield from (*self.raw.arrays(), self._kept)
        for layer in self.layers:
            yield from layer

    def take(self, which: RowIndex) -> Rows:
        """Keep some rows, with the effects that were found from all of them."""
        taken, layers = self.raw.take(which), tuple((codes[which], effects) for codes, effects in self.layers)
        return replace(self, n=taken.n, parts=taken.parts, weights=taken.weights, layers=layers)

    def with_response(self, values: Array) -> Rows:
        """Put in a response from which no effects are taken."""
        is_predictor = np.arange(self.width) < self.width - 1
        return replace(
            self,
            parts=self.raw.with_response(values).parts,
            layers=tuple((codes, effects * is_predictor) for codes, effects in self.layers),
            origin=self.origin * is_predictor,
            absorbed_norms=None if self.absorbed_norms is None else self.absorbed_norms * is_predictor,
        )
