"""A model's terms as blocks of columns, any subset of which spans what its own formula would."""

import numpy as np

from betahat.engine.linalg.basis import ROUNDING
from betahat.engine.linalg.dense import Array, length
from betahat.engine.linalg.solution import solve
from betahat.engine.search.subsets import Candidates, rank_tolerances
from betahat.formula.design import Design, Term
from betahat.formula.submodels import recode, span
from betahat.limits import checkpoint, require
from betahat.model.estimators.least_squares import LeastSquares


def margins_of(design: Design) -> list[list[int]]:
    """List, for each term, the positions of the terms that it contains."""
    margins: dict[str, list[int]] = {term.name: [] for term in design.terms}
    for position, term in enumerate(design.terms):
        for container in design.containers[term.name]:
            margins[container.name].append(position)
    return list(margins.values())


def candidates_of(model: LeastSquares, centred: bool) -> Candidates:
    """Make a block of columns for each of the model's terms. With `centred`, every subset holds the constant."""
    design, factor, margins = model.design, model.factor, margins_of(model.design)
    root = factor.root.hi[1:] if centred else factor.unshifted
    blocks, noise, width = [], [], 0
    for term, needed in zip(design.terms, margins, strict=True):
        checkpoint()
        if needed or term.categoricals or len(term.columns) > 1:
            block, rounding = _beyond_margins(model, term, [design.terms[index] for index in needed], centred)
        else:
            block = root[:, term.columns]
            norm = length(block[:, 0]) if not centred or factor.spreads[term.columns[0]] else 0
            block, rounding = (block / norm, 2 * ROUNDING * factor.norms[term.columns] / norm) if norm else _none(root)
        blocks.append(block)
        noise.append(rounding)
        width += len(rounding)
        # Terms that lack their margins overlap, and each then holds the shared columns.
        require("max_design_columns", width // 2, "Half the columns that the terms span one by one")

    response = root[:, -1:] / length(root[:, -1]) if model.total_norm or not centred else 0 * root[:, -1:]
    matrix, rounding = np.hstack([*blocks, np.nan_to_num(response)]), np.concatenate([[], *noise])
    rank = (model.about_mean.solution.rank - 1) if centred else model.solution.rank
    tolerances = rank_tolerances(matrix[:, :-1], rounding) if width > rank else np.zeros(width)
    return Candidates(matrix, np.array(list(map(len, noise)), dtype=np.intp), margins, rounding, tolerances)


def _beyond_margins(model: LeastSquares, term: Term, margins: list[Term], centred: bool) -> tuple[Array, Array]:
    """An orthonormal basis of what a term adds to its margins. It is found exactly, so their origin drops out."""
    design, groups = model.design, [margins, [term]]
    columns = span(design, groups) if centred == design.intercept else recode(design, groups, centred)
    solution = solve(model.factor, columns.columns)
    first = int(np.searchsorted(solution.kept, columns.ends[1]))
    directions = solution.q[int(centred) :, first:]
    if first == solution.rank:
        return _none(directions)
    weights = solution.estimator.basis.matrix.hi[first:-1].T
    return directions, np.maximum(model.factor.tolerance(weights), ROUNDING)


def _none(like: Array) -> tuple[Array, Array]:
    return np.zeros((len(like), 1)), np.full(1, ROUNDING)
