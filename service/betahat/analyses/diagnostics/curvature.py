"""Looks for the one power, product, spline or set of slopes that the model most lacks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, product

import numpy as np

from betahat.analyses.diagnostics.assumptions import Assumptions, Departure
from betahat.data.values import Categories
from betahat.engine.checks.auxiliary import screen
from betahat.engine.linalg.dense import Array
from betahat.engine.linalg.double_double import DoubleDouble
from betahat.engine.linalg.rows import RowIndex
from betahat.errors import InvalidValue
from betahat.formula.evaluation import Evaluator
from betahat.formula.frame import without_unused_levels
from betahat.formula.functions import basis_operand
from betahat.formula.syntax import Call, Chain, Node, Number, show
from betahat.formula.terms import column_uses
from betahat.formula.transforms.polynomials import Centring
from betahat.model.estimators.least_squares import LeastSquares

_MOST_CROSSED = 12
_MOST_RAISED = 200
# Beyond these a raw power overflows, or is all but lost in the origin.
_LARGEST_RAW = 1e50
_FARTHEST_ORIGIN = 1e3
_MOST_SPLINES = 3
_MOST_LEVELS = 12
_MOST_PAIRS = 40
_FEWEST_SPLINE_DF, _MOST_SPLINE_DF = 6, 12

Test = Callable[[Array], Departure]
"""Tests further columns in the model."""


@dataclass(frozen=True)
class _Predictor:
    """A numeric variable of the model, in the rows used."""

    term: int
    node: Node
    values: Array
    mean: float
    std_dev: float

    def scores(self, which: RowIndex, centred: bool) -> Array:
        """Give these rows' values in standard deviations."""
        return np.asarray((self.values[which] - self.mean * centred) / self.std_dev)

    def spelled(self, centred: bool) -> str:
        """Write the variable as a formula can safely raise it to a power."""
        name, in_range = show(self.node), 1 / _LARGEST_RAW < self.std_dev < _LARGEST_RAW
        if not centred:
            return name if in_range else f"I({name}/{self.std_dev:.0e})"
        return name if in_range and abs(self.mean) < _FARTHEST_ORIGIN * self.std_dev else f"scale({name})"


@dataclass(frozen=True)
class MissingTerm:
    """Terms that a model may lack, and their test."""

    terms: str
    """They are written as in a formula, such as `I(x^2)` or `a:b`."""
    departure: Departure
    instead_of: Sequence[int] = ()
    """The positions of the model's terms that these replace."""


def missing_term(checks: Assumptions, test: Test, least_share: float) -> MissingTerm | None:
    """Return the best power or product, or None unless one would explain `least_share` of SSE."""
    model = checks.model
    predictors, centred = _predictors(model), model.spans_constant
    # A power in the model is a step on its base's ladder, and no predictor to be raised again.
    raised = {_base_of(each.node) for each in predictors} & {each.node for each in predictors}
    predictors = [each for each in predictors if _base_of(each.node) not in raised]
    candidates: list[tuple[int, ...]] = [(index,) * power for power in (2, 3) for index in range(len(predictors))]
    candidates += [(index,) * 4 for index, each in enumerate(predictors) if each.node in raised]
    if len(predictors) <= _MOST_CROSSED:
        candidates += combinations(range(len(predictors)), 2)
    if not candidates:
        return None

    def columns(which: RowIndex, chosen: Sequence[tuple[int, ...]] = candidates) -> Array:
        scores = {index: predictors[index].scores(which, centred) for index in {i for each in chosen for i in each}}
        found = np.array([scores[each[0]] * scores[each[1]] for each in chosen])
        for column, each in zip(found, chosen, strict=True):
            for index in each[2:]:
                column *= scores[index]
        return found

    shares = _screened(checks, columns)
    # A cube stands in for a square on a skewed predictor, so it must do clearly better.
    best = int(np.nan_to_num(shares * [1 if len(each) == 2 else 0.8 for each in candidates]).argmax())
    if not shares[best] >= least_share:
        return None
    ladder = [candidates[best][:length] for length in range(2, len(candidates[best]) + 1)]
    chosen = [each for each in ladder if not np.isnan(shares[candidates.index(each)])]
    departure = test(columns(slice(None), chosen))
    names = [[predictors[index].spelled(centred) for index in each] for each in chosen]
    return MissingTerm(
        " + ".join(f"I({each[0]}^{len(each)})" if each[0] == each[1] else ":".join(each) for each in names),
        replace(departure, candidates=int(np.count_nonzero(~np.isnan(shares)))),
    )


def _base_of(node: Node) -> Node | None:
    """The x of I(x^2), or of another whole power."""
    match node:
        case Call("I", (Chain((base, Number(power)), ("^",)),)) if power > 1 and power.is_integer():
            return base
    return None


def missing_spline(checks: Assumptions, test: Test) -> MissingTerm | None:
    """Return a natural spline in the most curved predictor, to replace the terms that hold that predictor alone."""
    model = checks.model
    if not model.spans_constant or not (predictors := _predictors(model)):
        return None

    def powers(which: RowIndex) -> Array:
        scores = np.array([each.scores(which, centred=True) for each in predictors])
        return np.concatenate([scores**power for power in (2, 3, 4, 5)])

    bends = np.nan_to_num(_screened(checks, powers)).reshape(-1, len(predictors)).max(axis=0)
    splines = (_spline(model, test, predictors[index], predictors) for index in np.argsort(-bends)[:_MOST_SPLINES])
    return max(
        (each for each in splines if each and each.departure.share > 0),
        key=lambda each: each.departure.share,
        default=None,
    )


def missing_slopes(checks: Assumptions, test: Test) -> MissingTerm | None:
    """Return the product of a predictor and a factor that the residuals favour most, if the model has any such pair."""
    model, design = checks.model, checks.model.design
    variables = (design.variables[term.variables[0]] for term in design.terms if len(term.variables) == 1)
    factors = [each.node for each in variables if each.levels and len(each.levels) <= _MOST_LEVELS]
    predictors = _predictors(model)
    if not 0 < len(factors) * len(predictors) <= _MOST_PAIRS:
        return None
    evaluator, screened = Evaluator(model.rows_for("Slopes").sample.frame, learned=design.learned), []
    for node, predictor in product(factors, predictors):
        levels = evaluator.variable(node)
        assert isinstance(levels, Categories)
        codes, scores = without_unused_levels(levels).codes, predictor.scores(slice(None), centred=True)
        scores = scores - (np.bincount(codes, scores) / np.bincount(codes))[codes]
        # What a slope for each level would take from the residuals, for each df.
        gain = np.nansum(np.bincount(codes, scores * checks.fit.scaled) ** 2 / np.bincount(codes, scores**2))
        screened.append((gain / codes.max(), node, predictor, codes))
    _, node, predictor, codes = max(screened, key=lambda each: each[0])
    departure = test(predictor.scores(slice(None), centred=True) * (codes == np.arange(1, codes.max() + 1)[:, None]))
    return MissingTerm(f"{show(predictor.node)}:{show(node)}", replace(departure, candidates=len(screened)))


def _spline(model: LeastSquares, test: Test, curved: _Predictor, predictors: list[_Predictor]) -> MissingTerm | None:
    design, sample = model.design, model.rows_for("A spline").sample
    uses = [{*column_uses(each.node, sample.frame.names)} for each in (curved, *predictors)]
    alike = [each for each, own in zip(predictors, uses[1:], strict=True) if own == uses[0]]
    terms = [design.terms[each.term] for each in alike]
    df = max(2 * max(len(term.columns) for term in terms), _FEWEST_SPLINE_DF)
    if df > _MOST_SPLINE_DF or any(design.containers[term.name] for term in terms):
        return None
    spline = Call("ns", (alike[0].node, Number(float(df))))
    try:
        basis = Evaluator(sample.frame, counts=sample.multiplicities).variable(spline)
    except InvalidValue:
        # The predictor has too few distinct values.
        return None
    assert isinstance(basis, DoubleDouble)
    departure = replace(test(basis.hi), candidates=len(predictors))
    return MissingTerm(show(spline), departure, [each.term for each in alike])


def _screened(checks: Assumptions, columns: Callable[[RowIndex], Array]) -> Array:
    fit = checks.fit
    shares = screen(fit, columns)
    # Differencing all but removes a smooth curve in time.
    return np.fmax(shares, screen(replace(fit, rows=replace(fit.rows, rho=0.0)), columns)) if fit.rows.rho else shares


def _predictors(model: LeastSquares) -> list[_Predictor]:
    """List the numeric variables that are terms of their own, with its argument in place of a polynomial or spline."""
    data, means, std_devs = model.rows_for("Curvature"), model.moments.means, model.std_devs
    found = []
    for index, (term, (component, *others)) in enumerate(zip(model.design.terms, data.rows.parts, strict=False)):
        node, column = model.design.variables[term.variables[0]].node, term.columns.start
        if others or not isinstance(component, DoubleDouble) or not std_devs[column] > 0:
            continue
        if (operand := basis_operand(node)) is None:
            found.append(_Predictor(index, node, component.hi[0], means[column], std_devs[column]))
        else:
            values = Evaluator(data.sample.frame, learned=model.design.learned).numbers(operand).hi
            found.append(_Predictor(index, operand, values, *Centring(scales=True).learn(values, None)))
    return found[:_MOST_RAISED]
