"""The mean of each column of a design, in each of some runs of rows."""

from dataclasses import replace

import numpy as np

from betahat.engine.linalg.dense import Array, Indices, power_of_two
from betahat.engine.linalg.double_double import DoubleDouble
from betahat.engine.linalg.factor import choose_shift
from betahat.engine.linalg.rows import Indicators, Rows


def part_means(rows: Rows, sizes: Indices, weights: Array | None, exact: bool) -> list[DoubleDouble]:
    """Give, for each part of the rows, the means of its columns in consecutive groups of these sizes.

    With `exact` nothing is rounded to doubles, since an ill-conditioned fit would magnify that.
    """
    groups = np.repeat(np.arange(len(sizes)), sizes)
    dense = [index for index, part in enumerate(rows.parts) if len(part) > 1 or not isinstance(part[0], Indicators)]
    rest = replace(rows, parts=tuple(rows.parts[index] for index in dense))
    shift, sums = (
        choose_shift(rest),
        DoubleDouble(np.zeros((rest.width, len(sizes))), np.zeros((rest.width, len(sizes)))),
    )
    for span in rest.spans():
        block = rest.block(span, shift, exact)
        if weights is not None:
            block = block * DoubleDouble(weights[None, span]) if exact else DoubleDouble(block.hi * weights[span])
        starts = np.flatnonzero(np.diff(groups[span], prepend=-1))
        present = groups[span][starts]
        total = sums[:, present] + _run_sums(block, starts, exact)
        assert sums.lo is not None
        sums.hi[:, present], sums.lo[:, present] = total.hi, 0 if total.lo is None else total.lo
    means = DoubleDouble(shift[:, None]) + sums / sums[:1]

    found = {index: means[start:stop] for index, start, stop in zip(dense, rest.starts, rest.starts[1:], strict=False)}
    for index, (dummies, *_) in enumerate(rows.parts):
        if index not in found and isinstance(dummies, Indicators):
            cells = (dummies.codes + 1).astype(np.intp) * len(sizes) + groups
            counts = np.bincount(cells, weights, (dummies.width + 1) * len(sizes)).reshape(-1, len(sizes))
            found[index] = DoubleDouble(counts[1:].astype(float)) / sums[:1]
    return [found[index] for index in range(len(rows.parts))]


def _run_sums(block: DoubleDouble, starts: Indices, exact: bool) -> DoubleDouble:
    if not exact:
        return DoubleDouble(np.add.reduceat(block.hi, starts, axis=1))
    # Rump, Ogita and Oishi's splitting: the coarse parts lie on one grid, so their sum has no rounding.
    bound = 4 * power_of_two(np.abs(block.hi).max(axis=1, keepdims=True) * block.hi.shape[1])
    coarse = (block.hi + bound) - bound
    fine = (block.hi - coarse) + (0 if block.lo is None else block.lo)
    return DoubleDouble(np.add.reduceat(coarse, starts, axis=1)) + DoubleDouble(np.add.reduceat(fine, starts, axis=1))
