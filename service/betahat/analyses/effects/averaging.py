"""The design's mean row, when every row in use is given chosen levels of some factors."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from betahat.data.values import Categories
from betahat.engine.linalg.dense import Array, Indices
from betahat.engine.linalg.double_double import DoubleDouble
from betahat.engine.linalg.factor import choose_shift
from betahat.engine.linalg.rows import Indicators, Rows
from betahat.formula.evaluation import Evaluator
from betahat.formula.frame import without_unused_levels
from betahat.model.estimators.least_squares import LeastSquares


def mean_rows(model: LeastSquares, settings: dict[int, Indices]) -> DoubleDouble:
    """One column for each cell, with minus the mean offset for a response.

    `settings` gives, for each variable that is set, its level in each cell.
    """
    design, sample = model.design, model.rows_for("Averaging predictions").sample
    evaluator, n = Evaluator(sample.frame, learned=design.learned), sample.frame.n
    # With ones for the variables that are set, each term is the product of its other variables.
    ones = DoubleDouble(np.broadcast_to(1.0, (1, n)))
    values = [ones if index in settings else _values(model, index) for index in range(len(design.variables))]
    response = DoubleDouble(np.zeros(n))
    for offset in design.formula.offsets:
        response -= evaluator.numbers(offset)
    rows = design.rows(values, response)
    means = _part_means(rows, sample.weights if sample.counted else None, model.estimator.basis.exact)

    cells = len(next(iter(settings.values())))
    blocks = [DoubleDouble(np.ones((1, cells)))]
    for term, own in zip(design.terms, means, strict=False):
        position, present = np.zeros(len(term.columns), dtype=np.intp), np.ones((len(term.columns), cells))
        remaining, stride = np.arange(len(term.columns)), 1
        for index in term.variables:
            skipped = index in term.categoricals and index not in term.full
            width = len(design.variables[index].suffixes(all_levels=not skipped))
            remaining, place = np.divmod(remaining, width)
            if index in settings:
                present *= place[:, None] + skipped == settings[index]
            else:
                position, stride = position + place * stride, stride * width
        blocks.append(own[position, None].scaled(present))
    return DoubleDouble.stack([*blocks, means[-1][:, None].scaled(np.ones(cells))])


def cell_counts(model: LeastSquares, factors: Sequence[int]) -> list[int]:
    """How many observations each combination of levels has. The last factor varies fastest."""
    sample = model.rows_for("Counting").sample
    cells, size = np.zeros(sample.frame.n, dtype=np.intp), 1
    for index in factors:
        found = _values(model, index)
        assert isinstance(found, Categories)
        cells, size = cells * len(found.levels) + found.codes, size * len(found.levels)
    counts: list[int] = np.bincount(cells, sample.weights if sample.counted else None, size).astype(int).tolist()
    return counts


def _values(model: LeastSquares, variable: int) -> DoubleDouble | Categories:
    evaluator = Evaluator(model.rows_for("Averaging predictions").sample.frame, learned=model.design.learned)
    values = evaluator.variable(model.design.variables[variable].node)
    return without_unused_levels(values) if isinstance(values, Categories) else values


def _part_means(rows: Rows, copies: Array | None, exact: bool) -> Sequence[DoubleDouble]:
    """In double-double, since the basis of an ill-conditioned fit would magnify a mean's rounding."""
    count = DoubleDouble.of(rows.n if copies is None else copies.sum())
    coded = {
        index: DoubleDouble(np.bincount(part[0].codes + 1, copies, part[0].width + 1)[1:].astype(float)) / count
        for index, part in enumerate(rows.parts)
        if len(part) == 1 and isinstance(part[0], Indicators)
    }
    rest = replace(rows, parts=tuple(part for index, part in enumerate(rows.parts) if index not in coded))
    shift, sums = choose_shift(rest), DoubleDouble(np.zeros(rest.width))
    for span in rest.spans():
        block = rest.block(span, shift, exact)
        weights = np.ones(block.hi.shape[1]) if copies is None else copies[span]
        sums += (block @ DoubleDouble(weights[:, None]))[:, 0] if exact else DoubleDouble(block.hi @ weights)
    means = DoubleDouble(shift) + sums / count
    others = (means[start:stop] for start, stop in zip(rest.starts, rest.starts[1:], strict=False))
    return [coded[index] if index in coded else next(others) for index in range(len(rows.parts))]
