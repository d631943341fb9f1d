"""The one place where the model fields become a fitted model, so that every analysis gets them alike."""

from collections.abc import Sequence
from dataclasses import replace

from betahat.data.table import Table
from betahat.engine.linalg.factor import Factor, OutOfRange
from betahat.engine.linalg.least_squares import FactorAndSolution, least_squares
from betahat.engine.linalg.solution import solve
from betahat.engine.solvers.autoregression import estimate_rho
from betahat.errors import NeedsRows, TooFewRows, count_of, quote
from betahat.formula.design import Design, build, lay_out
from betahat.formula.syntax import Name, show
from betahat.formula.terms import Formula
from betahat.model.absorption import Absorption, fit_within, without_singletons
from betahat.model.covariance import EstimatedCovariance, classical, estimate_covariance
from betahat.model.degeneracy import degeneracy_notices
from betahat.model.estimate import Data
from betahat.model.estimators.least_squares import LeastSquares, with_intercept
from betahat.model.prediction.predictor import METHODS
from betahat.model.report import Convention, Notice, Report, RowCounts
from betahat.model.sample import Sample, account_for, formula_of, sample_of
from betahat.model.spec import ModelSpec
from betahat.model.summary import Summary, pool
from betahat.model.variance import VarianceModel, fit_variance

_FIELDS_THAT_NEED_ROWS = ("levels", "where", "weights", "covariance", "cluster", "time", "errors", "variance")


def fit_model(source: Table | Sequence[Summary], spec: ModelSpec, *, allow_wide: bool = False) -> LeastSquares:
    """Fit the model by least squares. With `allow_wide`, columns beyond the number of rows are aliased."""
    if not isinstance(source, Table):
        return _fit_summary(source, spec, allow_wide)
    formula = formula_of(spec, source.columns, source.index_names)
    sample = without_singletons(sample_of(source, spec, formula.expressions), [formula])
    return fit_sample(sample, formula, spec, allow_wide=allow_wide)


def fit_sample(sample: Sample, formula: Formula, spec: ModelSpec, *, allow_wide: bool = False) -> LeastSquares:
    """Fit a formula to rows that are already chosen, under the spec's assumptions about the errors."""
    design, rows = build(formula, sample.frame, sample.weights, sample.multiplicities)
    if not allow_wide:
        require_rows(design, sample.n, sample.counts)
    absorbed = None
    try:
        if formula.absorbed:
            absorbed, swept = fit_within(sample, formula, spec, rows)
            rows, fit, moments = swept.rows, swept.fit, swept.moments
        else:
            fit = least_squares(rows, design.intercept)
            moments = fit.factor
    except OutOfRange as fault:
        name = (spec.weights, *design.names[1:], show(formula.response))[fault.column]
        raise OutOfRange(fault.column, quote(name)) from None
    conventions = spec.scope() | (absorbed.conventions(spec) if absorbed else {})
    if spec.errors == "ar1":
        conventions |= {"errors": "ar1", "ar1_method": "iterated Prais-Winsten"}
        if not fit.solution.is_exact_fit:
            rho, conventions["iterations"] = estimate_rho(rows, fit.solution)
            rows = replace(rows, rho=rho)
            fit = least_squares(rows, design.intercept)
    variance = None
    if spec.variance is not None:
        variance, weights = fit_variance(spec.variance, sample, formula, rows, fit.solution)
        conventions |= {"variance_method": "REML", "sigma": "the geometric mean over the rows"}
        rows = replace(rows, weights=weights)
        fit = least_squares(rows, design.intercept)
    estimated = estimate_covariance(
        spec, sample, rows, fit.factor, fit.solution, absorbed.effects if absorbed else None
    )
    report = Report(
        formula.text, sample.counts, conventions, (*sample.notices, *(variance.notices if variance else ()))
    )
    return assemble(spec, design, fit, moments, estimated, sample.n, report, Data(sample, rows), absorbed, variance)


def _fit_summary(partitions: Sequence[Summary], spec: ModelSpec, allow_wide: bool) -> LeastSquares:
    for name in _FIELDS_THAT_NEED_ROWS:
        if (value := getattr(spec, name)) != ModelSpec.model_fields[name].default:
            setting = f" {value}" if name in ("covariance", "errors") else ""
            raise NeedsRows(f"`{name}`{setting} needs the rows, which a `summary` lacks. Send `data` or leave it out.")
    pooled = pool(partitions)
    formula = formula_of(spec, pooled.columns)
    if formula.absorbed:
        raise NeedsRows("Absorbing the effects after | needs the rows, which a `summary` lacks. Send `data`.")
    for text, is_plain in (
        *((show(node), isinstance(node, Name)) for node in (formula.response, *formula.variables)),
        *((":".join(show(formula.variables[index]) for index in term), len(term) == 1) for term in formula.terms),
        ("offset()", not formula.offsets),
    ):
        if not is_plain:
            raise NeedsRows(
                f"{quote(text)} needs the rows, which a `summary` lacks. "
                "Compute it as a column of its own before summarizing, or send `data`."
            )
    design = lay_out(formula, [None] * len(formula.variables), {})
    missing = sum(part.missing for part in partitions)
    counts = RowCounts(pooled.n + missing, pooled.n, missing, 0, 0, {})
    if not allow_wide:
        require_rows(design, pooled.n, counts)
    names = [node.value for node in (*formula.variables, formula.response) if isinstance(node, Name)]
    factor, notices = pooled.factor([*(names[term[0]] for term in formula.terms), names[-1]])
    if missing:
        notices.append(Notice("rows_dropped", f"{missing:,} rows were left out of the summary for missing values."))
    fit = FactorAndSolution(factor, solve(factor, design.columns))
    estimated = EstimatedCovariance(classical(fit.solution, pooled.n), {"covariance": "classical"})
    return assemble(spec, design, fit, factor, estimated, pooled.n, Report(formula.text, counts, {}, notices), None)


def require_rows(design: Design, n: int, counts: RowCounts) -> None:
    """Refuse a design with more columns than observations."""
    if n < len(design.columns):
        raise TooFewRows(
            f"The model has {len(design.columns):,} columns but only {count_of(n, 'row')}{account_for(counts)}. "
            "Send more rows, drop terms, or use `ridge` or `lasso`."
        )


def assemble(
    spec: ModelSpec,
    design: Design,
    fit: FactorAndSolution,
    moments: Factor,
    estimated: EstimatedCovariance,
    n: int,
    report: Report,
    data: Data | None,
    absorbed: Absorption | None = None,
    variance: VarianceModel | None = None,
) -> LeastSquares:
    """Put a fit together with its conventions and notices. `data` is None where the rows are not in memory."""
    # Counted pairwise, the absorbed parameters can seem to outnumber the rows.
    df_residual = max(n - fit.solution.rank - (absorbed.effects.parameters if absorbed else 0), 0)
    about_mean = with_intercept(design, fit.factor, fit.solution)
    conventions: dict[str, Convention] = {
        "r_squared": "centered" if about_mean.solution.rank == fit.solution.rank else "uncentered",
        **estimated.conventions,
        **report.conventions,
    }
    if references := design.reference_levels:
        conventions |= {"coding": "treatment", "reference_levels": references}
    notices: tuple[Notice, ...] = (
        *report.notices,
        *degeneracy_notices(design, fit.factor, fit.solution, df_residual),
        *estimated.notices,
        *estimated.coefficient_notices(design, fit.solution),
    )
    return LeastSquares(
        method=METHODS["least_squares"],
        spec=spec,
        estimator=fit.solution.estimator,
        aliased=fit.solution.aliased,
        df_residual=df_residual,
        design=design,
        factor=fit.factor,
        moments=moments,
        solution=fit.solution,
        covariance=estimated.covariance,
        n=n,
        report=Report(report.formula, report.rows, conventions, notices),
        data=data,
        absorbed=absorbed,
        variance=variance,
        about_mean=about_mean,
    )
