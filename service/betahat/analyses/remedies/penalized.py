"""Ridge regression, the lasso and the elastic net."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from betahat.engine.covariance.inference import Covariance
from betahat.engine.linalg.dense import Array
from betahat.engine.linalg.factor import Factor
from betahat.engine.solvers.folds import cross_validate
from betahat.engine.solvers.lasso import Lasso
from betahat.engine.solvers.ridge import Ridge
from betahat.engine.solvers.shrinkage import ScaledRegression, standardize
from betahat.errors import InvalidRequest, NotEstimable, TooFewRows, listing
from betahat.limits import require
from betahat.model.estimate import LeastSquares
from betahat.model.export import ExportedModel
from betahat.model.predictor import predictor_of
from betahat.model.report import Convention, Figure, Figures, Notice, Report, Result

DEFAULT_FOLDS = 10
_LEAST_SQUARES_NOTICES = ("aliased", "no_residual_df", "exact_fit")


@dataclass
class PenalizedCoefficient:
    name: str
    term: str
    estimate: Figure
    standardized: Figure
    """b·s_x/s_y for the design column."""
    aliased: bool
    """Whether the column is constant. Columns that only depend on each other all have estimates."""


@dataclass(frozen=True, kw_only=True)
class PenalizedFit(Result):
    penalty: Figure
    coefficients: list[PenalizedCoefficient]
    effective_df: Figure
    """Without the intercept."""
    r_squared: Figure
    model: ExportedModel | None
    """With `export`: what `predict` takes in place of the data and the model fields."""


@dataclass
class RidgePath:
    """One entry for each penalty, ascending."""

    penalty: Figures
    effective_df: Figures
    r_squared: Figures
    gcv: Figures
    standardized: dict[str, Figures]
    vif: dict[str, Figures]


@dataclass(frozen=True, kw_only=True)
class RidgeFit(PenalizedFit):
    gcv: Figure
    vif: dict[str, Figure]
    path: RidgePath


@dataclass
class LassoPath:
    """One entry for each penalty, descending."""

    penalty: Figures
    nonzero: list[int]
    r_squared: Figures
    standardized: dict[str, Figures]


@dataclass
class CrossValidation:
    penalty_min: Figure
    """The penalty of least error."""
    penalty_1se: Figure
    """The largest whose error is within one standard error of the least."""
    mse: Figures
    """On held-out rows, for each penalty of `path`."""
    std_error: Figures


@dataclass(frozen=True, kw_only=True)
class LassoFit(PenalizedFit):
    l1_ratio: float
    path: LassoPath
    cross_validation: CrossValidation | None


def ridge(model: LeastSquares, penalty: float | None, export: bool = False) -> RidgeFit:
    problem = _problem(model, "ridge", penalty)
    family, notices = Ridge(problem, model.df_residual), []
    chosen, is_minimum = family.least_gcv() if penalty is None else (penalty, True)
    if not is_minimum and problem.target.any():
        notices.append(_edge_notice("GCV", is_largest=chosen > family.spectrum.values[0] ** 2))
    penalties = family.trace(chosen)
    at, slopes = int(penalties.searchsorted(chosen)), family.slopes(penalties)
    slopes[at] = family.exact_slopes(chosen)
    path = RidgePath(
        penalties,
        family.spectrum.effective_df(penalties),
        _r_squared(model, problem, slopes),
        family.gcv(penalties) * model.n**2 * np.square(problem.response_unit),
        _standardized(model, problem, slopes),
        _by_name(model, problem, family.inflation(penalties)),
    )
    report = _report(
        model,
        problem,
        notices,
        penalty_scale="added to the diagonal of the correlation matrix",
        penalty_choice="least GCV" if penalty is None else "given",
        gcv="n * SSE / (n - effective_df - 1)^2" if problem.centred else "n * SSE / (n - effective_df)^2",
    )
    fitted = _fitted(model, problem, slopes[at], chosen, report)
    return RidgeFit(
        **report.adding(),
        penalty=_shown(problem, penalty, chosen),
        coefficients=_coefficients(fitted, problem),
        effective_df=path.effective_df[at],
        r_squared=path.r_squared[at],
        gcv=path.gcv[at],
        vif={name: values[at] for name, values in path.vif.items()},
        path=path,
        model=_exported(fitted, "ridge", export),
    )


def lasso(
    model: LeastSquares,
    penalty: float | None,
    l1_ratio: float = 1,
    folds: int | None = None,
    seed: int | None = None,
    export: bool = False,
) -> LassoFit:
    """With a penalty, `folds` or `seed` asks for the cross-validated errors all the same."""
    problem = _problem(model, "lasso", penalty)
    family, notices = Lasso(problem, l1_ratio), []
    penalties = family.grid(is_wide=model.n <= len(problem.columns))
    if penalty is not None:
        penalties = np.array(sorted({*penalties.tolist(), penalty}, reverse=True))
    conventions: dict[str, Convention] = {
        "penalty_scale": "SSE / 2n + penalty * (l1_ratio * sum|b| + (1 - l1_ratio) * sum(b^2) / 2)",
        "penalty_choice": "least cross-validated error" if penalty is None else "given",
        "l1_ratio": l1_ratio,
    }
    validation = None
    if penalty is None or folds is not None or seed is not None:
        folds, seed = folds or min(DEFAULT_FOLDS, model.n), seed or 0
        validation = _cross_validation(model, penalties, l1_ratio, folds, seed)
        conventions |= {"folds": folds, "seed": seed}
    chosen = validation.penalty_min if validation and penalty is None else penalty or 0.0
    at, slopes = int((penalties == chosen).argmax()), family.path(penalties)
    slopes[at], effective_df = family.polished(slopes[at], chosen)
    if penalty is None and at in (0, len(penalties) - 1) and problem.target.any():
        notices.append(_edge_notice("The cross-validated error", is_largest=at == 0))
    if len(model.solution.aliased) and not family.is_unique(slopes[at], chosen):
        message = (
            "Some columns in the fit repeat others exactly, so other coefficients give the same predictions at the "
            "same penalty. Drop the repeats, or set `l1_ratio` below 1."
        )
        notices.append(Notice("not_unique", message))
    path = LassoPath(
        penalties,
        np.count_nonzero(slopes, axis=1).tolist(),
        _r_squared(model, problem, slopes),
        _standardized(model, problem, slopes),
    )
    report = _report(model, problem, notices, **conventions)
    fitted = _fitted(model, problem, slopes[at], chosen, report)
    return LassoFit(
        **report.adding(),
        penalty=_shown(problem, penalty, chosen),
        l1_ratio=l1_ratio,
        coefficients=_coefficients(fitted, problem),
        effective_df=effective_df,
        r_squared=path.r_squared[at],
        path=path,
        cross_validation=validation,
        model=_exported(fitted, "lasso", export),
    )


def _problem(model: LeastSquares, method: str, penalty: float | None) -> ScaledRegression:
    design = model.design
    if not design.terms:
        raise InvalidRequest(f"The model has no predictors, so {method} has nothing to shrink. Add one, or use `fit`.")
    if model.n < (fewest := 3 if penalty is None else 2):
        raise TooFewRows(f"{method.capitalize()} needs 2 rows, and 3 to choose its penalty. Send {fewest} or more.")
    problem = standardize(model.moments, design.intercept, model.solution)
    if not design.intercept and (constants := [j for j in _constants(problem) if model.moments.norms[j]]):
        raise InvalidRequest(
            f"{listing(design.names[j] for j in constants)} cannot be scaled to unit variance, being constant. "
            "Drop it and give the model an intercept."
        )
    if not problem.design.size:
        raise NotEstimable(f"No predictor varies in these rows, so {method} has nothing to shrink.")
    if penalty == 0 and len(problem.design) < len(problem.columns):
        raise NotEstimable(
            "With `penalty` 0 this is least squares, which has no single solution here: some columns depend on "
            "others. Give a positive `penalty`, or leave it out."
        )
    return problem


def _constants(problem: ScaledRegression) -> list[int]:
    return sorted(set(range(1, problem.factor.width - 1)).difference(problem.columns.tolist()))


def _cross_validation(model: LeastSquares, penalties: Array, l1_ratio: float, folds: int, seed: int) -> CrossValidation:
    data = model.rows_for("Cross-validation, which chooses `penalty` when none is given,")
    require("max_resamples", folds, "The number of folds")
    if folds > model.n:
        raise TooFewRows(f"{folds:,} folds need as many rows, but there are {model.n:,}. Lower `folds`.")

    def fit(training: Factor) -> Array:
        problem = standardize(training, model.design.intercept)
        return problem.residual_maps(Lasso(problem, l1_ratio).path(penalties))

    error = cross_validate(data.rows, model.moments, data.sample.counted, folds, seed, fit)
    least = error.mean.min()
    # Among errors equal up to rounding, the simplest model.
    best = int((error.mean <= least * (1 + 1e-12)).argmax())
    simplest = int((error.mean <= error.mean[best] + error.std_error[best]).argmax())
    unit = model.moments.scale[-1]
    return CrossValidation(
        float(penalties[best]), float(penalties[simplest]), error.mean * unit * unit, error.std_error * unit * unit
    )


def _edge_notice(criterion: str, is_largest: bool) -> Notice:
    meaning = (
        "largest penalty tried: the predictors do not help to predict the response"
        if is_largest
        else "smallest penalty tried, so it finds no use for shrinking. Give `penalty` to shrink all the same"
    )
    return Notice("penalty_at_edge", f"{criterion} is least at the {meaning}.")


def _shown(problem: ScaledRegression, given: float | None, chosen: float) -> float:
    """With nothing to explain every penalty gives the same fit, so none was chosen."""
    return np.nan if given is None and not problem.target.any() and not problem.leftover else chosen


def _report(
    model: LeastSquares, problem: ScaledRegression, notices: Sequence[Notice], **conventions: Convention
) -> Report:
    notices = [*(each for each in model.report.notices if each.code not in _LEAST_SQUARES_NOTICES), *notices]
    if constants := _constants(problem):
        names = listing(model.design.names[column] for column in constants)
        notices.append(Notice("aliased", f"Columns that do not vary have no estimate and are held at 0: {names}."))
    inherited = {name: value for name, value in model.report.conventions.items() if name != "covariance"}
    inherited["standardization"] = "unit variance, divisor n" + ("" if problem.centred else ", not centered")
    return replace(model.report, conventions=inherited | conventions, notices=notices)


def _fitted(
    model: LeastSquares, problem: ScaledRegression, slopes: Array, penalty: float, report: Report
) -> LeastSquares:
    solution = model.solution
    if penalty:
        aliased = np.array(_constants(problem), dtype=np.intp) - (not problem.centred)
        solution = replace(solution, estimator=problem.estimator(slopes, solution), aliased=aliased)
    return replace(model, solution=solution, covariance=Covariance(np.nan, 0), report=report)


def _exported(fitted: LeastSquares, method: Literal["ridge", "lasso"], export: bool) -> ExportedModel | None:
    # Only prediction intervals need the new rows' weights.
    return ExportedModel.of(replace(predictor_of(fitted, method), weights=None)) if export else None


def _coefficients(fitted: LeastSquares, problem: ScaledRegression) -> list[PenalizedCoefficient]:
    design, constants = fitted.design, set(_constants(problem))
    return [
        PenalizedCoefficient(design.names[column], design.term_names[column], estimate, scaled, column in constants)
        for column, estimate, scaled in zip(
            design.columns, fitted.coefficients.values.tolist(), fitted.standardized.tolist(), strict=True
        )
    ]


def _response_spread(model: LeastSquares, problem: ScaledRegression) -> float:
    """The length of the centred response in units of the target; NaN if it does not vary."""
    return float(model.moments.spreads[-1] / model.moments.scale[-1] / problem.sizes[-1]) or np.nan


def _r_squared(model: LeastSquares, problem: ScaledRegression, slopes: Array) -> Array:
    total = _response_spread(model, problem) ** 2 if model.spans_constant else 1.0 if model.total_norm else np.nan
    return 1 - problem.unexplained(slopes) / total


def _standardized(model: LeastSquares, problem: ScaledRegression, slopes: Array) -> dict[str, Array]:
    return _by_name(model, problem, slopes / _response_spread(model, problem))


def _by_name(model: LeastSquares, problem: ScaledRegression, figures: Array) -> dict[str, Array]:
    names = (model.design.names[column] for column in problem.columns.tolist())
    return dict(zip(names, np.ascontiguousarray(figures.T), strict=True))
