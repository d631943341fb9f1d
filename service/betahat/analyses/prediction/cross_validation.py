"""Predicts each fold from the other rows: from the one fit where that is the same thing, and else by a refit."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from betahat.analyses.prediction.folds import Fold, Folds
from betahat.analyses.prediction.metrics import Outcomes
from betahat.analyses.prediction.scoring import NOT_ESTIMABLE, OK, Names, score, with_faults
from betahat.engine.covariance.inference import t_multiplier
from betahat.engine.linalg.dense import Array, Indices
from betahat.engine.solvers.held_out import FoldSolver
from betahat.errors import InvalidValue, NotConverged, NotEstimable, TooFewRows, count_of
from betahat.formula.design import Design
from betahat.formula.evaluation import Evaluator
from betahat.formula.functions import transform_of
from betahat.formula.syntax import walk
from betahat.limits import checkpoint, require
from betahat.model.absorption import without_singletons
from betahat.model.estimate import Estimate
from betahat.model.estimators.least_squares import LeastSquares
from betahat.model.fitting import fit_sample
from betahat.model.prediction.new_rows import observe
from betahat.model.prediction.original_units import OriginalUnits
from betahat.model.report import Notice
from betahat.model.sample import Sample
from betahat.model.spec import ModelSpec

Refit = Callable[[Sample], Estimate]

_BYTES_PER_HELD_ROW = 150


@dataclass(frozen=True)
class HeldOut:
    """The held-out rows of all folds, pooled."""

    rows: Indices
    """Their numbers in the table. One with a frequency weight may be in several folds."""
    status: Indices
    column: Names
    modelled: Outcomes
    original: Outcomes | None
    notices: list[Notice]


class _Predicted(NamedTuple):
    status: Indices
    column: Names
    observed: Array
    error: Array
    margin: Array
    """Half the width of the prediction interval."""
    original_error: Array


def with_classical_errors(spec: ModelSpec) -> ModelSpec:
    """Give the same model without a sandwich, which changes no prediction and would take a pass for each fold."""
    return spec.model_copy(update={"covariance": "classical", "cluster": None, "lags": None})


def refit_linear(model: LeastSquares) -> Refit:
    """Give the function that fits the same linear model to other rows."""
    formula, spec = model.design.formula, with_classical_errors(model.spec)
    return lambda sample: fit_sample(without_singletons(sample, [formula]), formula, spec)


def held_out(model: Estimate, sample: Sample, folds: Folds, refit: Refit, confidence_level: float) -> HeldOut:
    """Predict every fold of the sample to which the model was fitted."""
    units = OriginalUnits.of(model.design, sample.frame)
    inner = Evaluator(sample.frame, learned=model.design.learned).numbers(units.inner).hi if units else None
    solver = _FromOneFit(model, sample, folds, confidence_level) if _follows_from_one_fit(model) else None
    observed = model.observed()
    # How much of each row is left to train on.
    all_copies = sample.weights if sample.counted and sample.weights is not None else np.ones(sample.frame.n)
    earlier = None if folds.lead_in is None else np.bincount(folds.lead_in, minlength=sample.frame.n).astype(float)
    parts, dealt, failures, size = [], [], [], 0
    for fold in folds.deal():
        checkpoint()
        members, size = fold.members, size + len(fold.members)
        require("max_unpacked_mb", size * _BYTES_PER_HELD_ROW / 2**20, "The size of the held-out rows in MB")
        if solver and (found := solver.predict(fold)):
            own, (error, margin) = observed[members], found
            original = inner[members] - units.undo(own - error) if units and inner is not None else error
            part = _Predicted(np.full(len(own), OK), np.full(len(own), None), own, error, margin, original)
        else:
            training = (all_copies if earlier is None else earlier).copy()
            training[members] = 0 if fold.copies is None else training[members] - fold.copies
            try:
                part = _refitted(refit(_subsample(sample, training)), sample, members, confidence_level)
            except (TooFewRows, NotEstimable, NotConverged, InvalidValue) as failure:
                failures.append(failure)
                nothing = np.full(len(members), np.nan)
                part = _Predicted(np.full(len(members), NOT_ESTIMABLE), np.full(len(members), None), *[nothing] * 4)
        if earlier is not None:
            earlier[members] = 1
        parts.append(part)
        dealt.append(fold)
    if len(failures) == len(parts):
        failures[0].args = (f"No fold could be predicted. In fitting to the rows for the first: {failures[0]}",)
        raise failures[0]

    pooled = _Predicted(*map(np.concatenate, zip(*parts, strict=True)))
    members, weights = np.concatenate([fold.members for fold in dealt]), sample.averaging_weights
    if weights is not None:
        weights = np.concatenate([weights[fold.members] if fold.copies is None else fold.copies for fold in dealt])
    modelled = Outcomes.of_errors(pooled.observed, pooled.error, pooled.margin, weights, sample.counted)
    in_units = None
    if units and inner is not None:
        in_units = replace(modelled, observed=inner[members], error=pooled.original_error, of=units.inverse.of)
    notices = [
        Notice(
            "fold_not_fitted",
            f"{count_of(len(failures), 'fold has', 'folds have')} no predictions. For the first: {failure}",
        )
        for failure in failures[:1]
    ]
    return HeldOut(sample.frame.row_numbers[members], pooled.status, pooled.column, modelled, in_units, notices)


def _follows_from_one_fit(model: Estimate) -> bool:
    """Whether a fit to fewer rows is least squares on the same columns, with the same weights."""
    is_plain = model.spec.errors == "independent" and model.variance is None and model.absorbed is None
    return isinstance(model, LeastSquares) and is_plain and _span_is_fixed(model.design)


def _span_is_fixed(design: Design) -> bool:
    """What poly() or scale() learns only recombines columns, if it stands alone and the model has each margin."""
    formula = design.formula
    margins = {frozenset(term) for term in (*formula.terms, *[()] * formula.intercept)}
    for position, node in enumerate(formula.expressions, -1):
        for part in walk(node):
            if not ((transform := transform_of(part)) and transform.state_size):
                continue
            if transform.span_depends_on_rows or part is not node or not 0 <= position < len(formula.variables):
                return False
            if any(frozenset(term) - {position} not in margins for term in formula.terms if position in term):
                return False
    return True


class _FromOneFit:
    """Gives the errors and margins of each fold in turn."""

    def __init__(self, model: Estimate, sample: Sample, folds: Folds, confidence_level: float) -> None:
        assert isinstance(model, LeastSquares)
        self._solver = solver = FoldSolver(model.rows_for("`folds`").rows, model.solution)
        self._sample, self._rank, self._level = sample, model.solution.rank, confidence_level
        self._looks_back = folds.lead_in is not None
        self._gram, self._size = solver.whole, np.full(2, float(sample.n))
        if folds.lead_in is not None:
            self._gram, self._size = self._measured(Fold(folds.lead_in), solver.mapped(folds.lead_in))

    def predict(self, fold: Fold) -> tuple[Array, Array] | None:
        block, sample = self._solver.mapped(fold.members), self._sample
        gram, size = self._measured(fold, block)
        if self._looks_back:
            training, (used, total) = self._gram, self._size
            self._gram, self._size = training + gram, self._size + size
        else:
            training, (used, total) = self._gram - gram, self._size - size
        if used <= self._rank or (found := self._solver.errors(training, block)) is None:
            return None
        own_variance: Array | float = 1.0
        if sample.sampled:
            # A refit would scale the training rows' weights to average 1.
            own_variance = used / total
        elif sample.weights is not None and not sample.counted:
            own_variance = 1 / sample.weights[fold.members]
        df = used - self._rank
        spread = found.residual_norm / np.sqrt(df) * t_multiplier(df, self._level)
        return found.residual, spread * np.sqrt(found.leverage + own_variance)

    def _measured(self, fold: Fold, block: Array) -> tuple[Array, Array]:
        """The fold's Gram matrix, and its number of observations with their total weight."""
        weights = fold.copies
        if weights is None and self._sample.weights is not None:
            weights = self._sample.weights[fold.members]
        total = len(block) if weights is None else weights.sum()
        return self._solver.gram(block, weights), np.array([total if self._sample.counted else len(block), total])


def _subsample(sample: Sample, copies: Array) -> Sample:
    kept = np.flatnonzero(copies)
    weights = None if sample.weights is None else (copies if sample.counted else sample.weights)[kept]
    if sample.sampled and weights is not None:
        weights = weights / weights.mean()
    counts = replace(sample.counts, total=len(kept), used=len(kept), missing=0, filtered=0, zero_weight=0)
    return replace(sample, frame=sample.frame.take(kept), weights=weights, counts=counts)


def _refitted(model: Estimate, sample: Sample, members: Indices, confidence_level: float) -> _Predicted:
    """Predicts the whole table, whose other rows the lags may need, and picks out the fold."""
    predictor, table, rows = model.predictor, sample.frame.table, sample.frame.row_numbers[members]
    horizons = None
    if (end := predictor.parts.series_end) and end.time is None:
        horizons = np.full(table.n_rows, np.inf)
        horizons[rows] = np.arange(1, len(rows) + 1)
    found, observed = score(predictor, table, confidence_level, horizons=horizons), observe(predictor, table)
    status, column = with_faults(found.status, found.column, observed.faults)
    estimate, units = found.estimate[rows], predictor.original_units
    error = observed.modelled[rows] - estimate
    original = observed.original[rows] - units.undo(estimate) if units and observed.original is not None else error
    # A held-out row is outside the others' range as a matter of course.
    status = np.where(status[rows] > NOT_ESTIMABLE, OK, status[rows])
    return _Predicted(status, column[rows], observed.modelled[rows], error, found.to_case[rows], original)
