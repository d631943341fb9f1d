"""What means and slopes must allow for when a model has absorbed effects. Each row keeps its own."""

from collections.abc import Iterable

import numpy as np

from betahat.engine.absorption.within import WithinRows
from betahat.engine.linalg.dense import Array, Indices
from betahat.errors import InvalidRequest, listing
from betahat.formula.frame import Frame
from betahat.formula.syntax import Name
from betahat.formula.terms import columns_in
from betahat.model.estimate import Estimate


def mean_effects(model: Estimate, frame: Frame, sizes: Indices, weights: Array | None) -> Array:
    """Average the effects on each column (a row) over consecutive groups (the columns) of these fitted rows."""
    from scipy import sparse  # Slow to import, and other models do without it.

    data = model.rows_for("Averaging")
    assert isinstance(data.rows, WithinRows)
    places = np.empty(frame.table.n_rows, np.intp)
    places[data.sample.frame.row_numbers] = np.arange(data.rows.n)
    rows, ends = places[frame.row_numbers], np.concatenate([[0], np.cumsum(sizes)])
    weights = np.ones(frame.n) if weights is None else weights
    totals = np.zeros((len(sizes), data.rows.width))
    for codes, effects in data.rows.layers:
        totals[:, 1:] += np.asarray(
            sparse.csr_array((weights, codes[rows], ends), (len(sizes), len(effects))) @ effects
        )
    return np.asarray(totals.T / np.add.reduceat(weights, ends[:-1]))


def refuse_changing_effects(model: Estimate, columns: Iterable[str]) -> None:
    """Refuse to vary a column on which the absorbed effects depend, since they would have to vary with it."""
    names = model.rows_for("Averaging").sample.frame.names
    read = set(columns_in((node for cells in model.design.formula.absorbed for node in cells), names))
    if both := read.intersection(columns):
        raise InvalidRequest(
            f"{listing(sorted(both))} cannot be varied, because it decides the absorbed effects and each row keeps its "
            "own. Use `over` for an average at each of its levels, or write its effects as a term, with C()."
        )


def why_means_lack_errors(model: Estimate, over: str | None, weights: Array | None) -> str | None:
    """Say why the average of the absorbed effects, with these weights, has no known variance; or None if it has."""
    if model.absorbed is None:
        return None
    sample = model.rows_for("Averaging").sample
    if over is not None:
        return "only the average of the absorbed effects over all rows has a known variance"
    if sample.weights is not None and weights is None:
        return "only the weighted average of the absorbed effects has a known variance"
    for column in model.spec.clusters:
        clusters = sample.numbering.of(Name(column)).codes
        if any(each.has_level_within_one(clusters) for each in model.absorbed.effects.sets):
            return "some absorbed effects rest on one cluster, which says nothing of its own variance"
    return None
