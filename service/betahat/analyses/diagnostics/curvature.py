"""Looks for the one power or product of the numeric predictors that the model most lacks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from betahat.analyses.diagnostics.assumptions import Assumptions, Departure
from betahat.engine.checks.auxiliary import screen
from betahat.engine.linalg.dense import Array
from betahat.engine.linalg.double_double import DoubleDouble
from betahat.engine.linalg.rows import RowIndex
from betahat.formula.syntax import Call, Node, show
from betahat.model.estimators.least_squares import LeastSquares

_MOST_CROSSED = 12
_MOST_RAISED = 200
# Beyond these a raw power overflows, or is all but lost in the origin.
_LARGEST_RAW = 1e50
_FARTHEST_ORIGIN = 1e3


@dataclass(frozen=True)
class _Predictor:
    node: Node
    values: Array
    mean: float
    std_dev: float

    def scores(self, which: RowIndex, centred: bool) -> Array:
        return np.asarray((self.values[which] - self.mean * centred) / self.std_dev)

    def spelled(self, centred: bool) -> str:
        name, in_range = show(self.node), 1 / _LARGEST_RAW < self.std_dev < _LARGEST_RAW
        if not centred:
            return name if in_range else f"I({name}/{self.std_dev:.0e})"
        return name if in_range and abs(self.mean) < _FARTHEST_ORIGIN * self.std_dev else f"scale({name})"


@dataclass(frozen=True)
class MissingTerm:
    terms: str
    """As in a formula, such as `I(x^2)` or `a:b`."""
    departure: Departure


def missing_term(checks: Assumptions, least_share: float) -> MissingTerm | None:
    """None unless some candidate would explain `least_share` of SSE."""
    model, fit = checks.model, checks.fit
    predictors, centred = _predictors(model), model.spans_constant
    candidates: list[tuple[int, ...]] = [(index,) * power for power in (2, 3) for index in range(len(predictors))]
    if len(predictors) <= _MOST_CROSSED:
        candidates += combinations(range(len(predictors)), 2)
    if not candidates:
        return None

    def columns(which: RowIndex, chosen: Sequence[tuple[int, ...]] = candidates) -> Array:
        scores = {index: predictors[index].scores(which, centred) for index in {i for each in chosen for i in each}}
        found = np.array([scores[each[0]] * scores[each[1]] for each in chosen])
        for column, each in zip(found, chosen, strict=True):
            if len(each) == 3:
                column *= scores[each[2]]
        return found

    shares = screen(fit, columns)
    # A cube stands in for a square on a skewed predictor, so it must do clearly better.
    best = int(np.nan_to_num(shares * [1 if len(each) == 2 else 0.8 for each in candidates]).argmax())
    if not shares[best] >= least_share:
        return None
    chosen = [candidates[best]]
    if len(candidates[best]) == 3 and not np.isnan(shares[best - len(predictors)]):
        chosen.insert(0, candidates[best][:2])
    departure = checks.adding(columns(slice(None), chosen))
    names = [[predictors[index].spelled(centred) for index in each] for each in chosen]
    return MissingTerm(
        " + ".join(f"I({each[0]}^{len(each)})" if each[0] == each[1] else ":".join(each) for each in names),
        replace(departure, candidates=int(np.count_nonzero(~np.isnan(shares)))),
    )


def _predictors(model: LeastSquares) -> list[_Predictor]:
    """The numeric variables that are terms of their own, with a polynomial's argument for the polynomial."""
    rows, means, std_devs = model.rows_for("Curvature").rows, model.moments.means, model.std_devs
    found = []
    for term, (component, *others) in zip(model.design.terms, rows.parts, strict=False):
        node, column = model.design.variables[term.variables[0]].node, term.columns.start
        if not others and isinstance(component, DoubleDouble) and std_devs[column] > 0:
            # The first column of poly() is its argument on another scale.
            node = Call("scale", node.arguments[:1]) if isinstance(node, Call) and node.function == "poly" else node
            found.append(_Predictor(node, component.hi[0], means[column], std_devs[column]))
    return found[:_MOST_RAISED]
