"""Adds up figures of the rows within each level of some identifiers, in one pass and on several threads."""

from collections.abc import Callable, Sequence

import numpy as np

from betahat.engine.linalg.dense import Array, Codes
from betahat.engine.threads import in_parallel, shares
from betahat.limits import checkpoint

_BLOCK_CELLS = 262_144
_FEWEST_BLOCK_ROWS = 1024
_FEWEST_BLOCKS = 16


def level_sums(
    figures: Callable[[slice], Array], width: int, sets: Sequence[tuple[Codes, int]], weights: Array | None = None
) -> list[Array]:
    """Give weighted sums as level × figure, for each set of codes with its number of levels.

    `figures` gives `width` figures (the rows) for a range of rows (the columns).
    """
    from scipy import sparse  # Slow to import, and a plain fit does without it.

    n = len(sets[0][0])

    def add_up(share: slice) -> list[Array]:
        sums = [np.zeros((count, width)) for _, count in sets]
        start, step = share.start, max(_BLOCK_CELLS // width, _FEWEST_BLOCK_ROWS)
        while start < share.stop:
            checkpoint()
            span = slice(start, start := min(start + step, share.stop))
            by_row = np.ascontiguousarray(figures(span).T)
            entries = np.ones(len(by_row)) if weights is None else weights[span]
            ends = np.arange(len(by_row) + 1, dtype=np.int32)
            for (codes, _), total in zip(sets, sums, strict=True):
                low, high = int(codes[span].min()), int(codes[span].max()) + 1
                # One sparse product adds up all the figures at once.
                members = sparse.csc_array((entries, codes[span] - np.int32(low), ends), (high - low, len(by_row)))
                total[low:high] += np.asarray(members @ by_row)
                # Rows in no order touch every level, and blocks must then be long enough to pay for that.
                step = max(step, min(high - low, n // _FEWEST_BLOCKS))
        return sums

    sums, *others = in_parallel(add_up, shares(n))
    for other in others:
        for total, part in zip(sums, other, strict=True):
            total += part
    return sums
