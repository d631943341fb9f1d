"""The fit: coefficients, a test of each term, and the figures of the whole model."""

import math
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from betahat.analyses.inference.coefficients import Coefficient, coefficient_table
from betahat.analyses.inference.collinearity import inflation_notices, variance_inflation
from betahat.analyses.inference.term_tests import marginal, origin_notices
from betahat.analyses.request import Confidence, Exporting, ModelRequest
from betahat.analyses.result import Result
from betahat.engine.covariance.inference import FTest, share
from betahat.engine.linalg.dense import lengths
from betahat.engine.linalg.likelihood import Likelihood
from betahat.limits import require
from betahat.model.absorption import AbsorbedSet
from betahat.model.degeneracy import undefined_test_notices
from betahat.model.estimators.least_squares import LeastSquares
from betahat.model.prediction.export import ExportedModel
from betahat.model.report import Figure, FigureMatrix
from betahat.model.source import Source
from betahat.model.variance import VarianceCoefficient
from betahat.render.digits import show_f_test
from betahat.render.tables import INFERENCE, ResultTable, Shown, matrix_table, table


class FitRequest(Exporting, Confidence, ModelRequest):
    """A model to fit by least squares."""

    absorbs = True
    workload = "one_fit"

    vcov: bool = False
    """Also return the covariance matrix of the estimates."""


@dataclass
class TermTest:
    """A Type II test: the term given all others that do not contain it."""

    term: str
    df: int
    ss: Figure
    f: Figure
    p_value: Figure
    partial_r_squared: Figure
    vif: Figure
    """Generalized, for a term of several columns."""


@dataclass
class FitFigures:
    """The figures of the whole fit."""

    n: int
    rank: int
    df_model: int
    df_residual: int
    ss_regression: Figure
    ss_error: Figure
    ss_total: Figure
    mse: Figure
    sigma: Figure
    r_squared: Figure
    adj_r_squared: Figure
    within_r_squared: Figure
    """With absorbed effects: the share of what they leave that the terms explain."""
    f: Figure
    p_value: Figure
    log_likelihood: Figure
    aic: Figure
    bic: Figure
    rho: Figure
    """The lag-1 correlation of the errors, under `errors` ar1."""

    @classmethod
    def of(
        cls, n: Any, rank: int, df_model: int, explained: Any, residual: Any, test: FTest, criteria: Likelihood
    ) -> Self:
        """Work out the figures from the roots of the two sums of squares. Arrays for many fits give arrays."""
        df_residual, total = n - rank, np.hypot(explained, residual)
        sigma, r_squared = residual / np.sqrt(df_residual), (explained / total) ** 2
        return cls(
            n=n,
            rank=rank,
            df_model=df_model,
            df_residual=df_residual,
            ss_regression=explained**2,
            ss_error=residual**2,
            ss_total=total**2,
            mse=sigma**2,
            sigma=sigma,
            r_squared=r_squared,
            adj_r_squared=r_squared - df_model * (sigma / total) ** 2,
            within_r_squared=np.nan,
            f=test.f,
            p_value=test.p_value,
            log_likelihood=criteria.log_likelihood,
            aic=criteria.aic,
            bic=criteria.bic,
            rho=np.nan,
        )


@dataclass
class CovarianceMatrix:
    """The covariance of the estimates, with null for a coefficient that has no standard error."""

    names: list[str]
    matrix: FigureMatrix


@dataclass(frozen=True, kw_only=True)
class Fit(Result):
    """A least-squares fit: its coefficients, a test of each term, and the figures of the whole."""

    title = "Linear regression"

    coefficients: list[Coefficient]
    terms: list[TermTest]
    fit: FitFigures
    absorbed: list[AbsorbedSet] = field(default_factory=list)
    """The sets of effects after `|` in the formula."""
    variance: list[VarianceCoefficient] = field(default_factory=list)
    """Under `variance`, the slopes of log σ²."""
    model: ExportedModel | None
    """With `export`: what `predict` takes in place of the data and the model fields."""
    vcov: CovarianceMatrix | None = None
    """Only if it was asked for."""

    def tables(self) -> list[ResultTable]:
        """Give the coefficients, the test of each term, the figures of the whole fit, and any `vcov`."""
        fit, vcov = self.fit, self.vcov
        tests = ("term", "df", "ss", "f", "p_value", "partial_r_squared", "vif")
        figures = ("n", "r_squared", "adj_r_squared", "within_r_squared", "sigma", "df_residual", "rho", "aic", "bic")
        # Under clusters the denominator is not the residual df.
        dfs = [fit.df_model] if "clusters" in self.conventions else [fit.df_model, fit.df_residual]
        overall = [] if np.isnan(fit.f) else [f"All terms together: {show_f_test(fit.f, dfs, fit.p_value)}."]
        identified = () if all(each.estimable for each in self.coefficients) else ("estimable",)
        tables = [
            table("coefficients", "Coefficients", self.coefficients, "name", *INFERENCE, *identified),
            table("terms", "Terms (Type II tests)", self.terms, *tests),
            table("fit", "Fit", fit, *figures, notes=overall),
        ]
        if self.absorbed:
            tables.insert(1, table("absorbed", "Absorbed effects", self.absorbed))
        if self.variance:
            shown = ("name", "estimate", "std_error", Shown("sigma_ratio", "σ multiplied by"))
            tables.insert(1, table("variance", "Variance (log σ²)", self.variance, *shown))
        if vcov is not None:
            tables.append(matrix_table("vcov", "Covariance of the estimates", vcov.names, vcov.names, vcov.matrix))
        return tables


def fit(source: Source, request: FitRequest) -> Fit:
    """Fit a linear model."""
    return describe_fit(source.model(request.spec()), request.confidence_level, request.export, request.vcov)


def describe_fit(model: LeastSquares, confidence_level: float, export: bool = False, vcov: bool = False) -> Fit:
    """Report the coefficients of a fit, a test of each term, and the figures of the whole model."""
    coefficients, figures = coefficient_table(model, confidence_level), fit_figures(model)
    inflation = variance_inflation(model)
    terms, tests = _term_tests(model, coefficients, inflation)
    if figures.df_model and np.isnan(figures.f):
        tests["all terms together"] = model.covariance.f_test(model.regression)
    notices = [
        *inflation_notices(model, inflation),
        *origin_notices(model.design, model.design.terms, "the coefficients of its margins are effects"),
        *undefined_test_notices(model.spec.covariance, _null_t_tests(model, coefficients) | tests),
    ]
    return Fit(
        **model.report.adding(*notices, ss_type=2, confidence_level=confidence_level),
        coefficients=coefficients,
        terms=terms,
        fit=figures,
        absorbed=model.absorbed.sets if model.absorbed else [],
        variance=model.variance.coefficients if model.variance else [],
        model=ExportedModel.of(model.predictor) if export else None,
        vcov=_covariance_matrix(model) if vcov else None,
    )


def _covariance_matrix(model: LeastSquares) -> CovarianceMatrix:
    names, coordinates = (
        model.design.coefficient_names[model.reported],
        model.coefficients.coordinates[:, model.reported],
    )
    root = model.covariance.root
    require("max_result_cells", len(names) ** 2, "The number of entries in `vcov`")
    errors = model.covariance.std_errors(coordinates)
    # Through the correlations, since a product of raw coordinates could overflow where the covariance does not.
    directions = coordinates if root is None else root @ coordinates
    directions = directions / lengths(directions)
    correlations = directions.T @ directions
    np.fill_diagonal(correlations, 1)
    return CovarianceMatrix(list(names), correlations * np.outer(errors, errors))


def fit_figures(model: LeastSquares) -> FitFigures:
    """Work out the sums of squares, R², overall F test and information criteria of a fit."""
    regression, residual, rank = model.regression, model.solution.residual_norm, model.solution.rank
    test, criteria = model.covariance.f_test(regression), model.likelihood(residual, rank)
    # R² counts the absorbed effects, but F and its df do not.
    absorbed = min(model.absorbed_parameters, model.n - rank)
    explained = np.hypot(model.absorbed_norm, regression.norm)
    figures = FitFigures.of(model.n, rank + absorbed, regression.df + absorbed, explained, residual, test, criteria)
    figures.df_model = regression.df
    if model.absorbed:
        figures.within_r_squared = share(regression.norm, residual)
    figures.rho = model.rho or np.nan
    return figures


def _null_t_tests(model: LeastSquares, coefficients: list[Coefficient]) -> dict[str, FTest]:
    covariance = model.covariance
    if covariance.root is None:
        return {}
    unsupported = covariance.is_unsupported(model.coefficients.coordinates[:, model.reported]).tolist()
    return {
        each.name: FTest(np.nan, np.nan, "singular")
        for each, is_unsupported in zip(coefficients, unsupported, strict=True)
        if math.isnan(each.t) and not (each.aliased or is_unsupported)
    }


def _term_tests(
    model: LeastSquares, coefficients: list[Coefficient], inflation: list[float]
) -> tuple[list[TermTest], dict[str, FTest]]:
    """Each term's test, and by name those that are not simply a coefficient's."""
    design, solution, first = model.design, model.solution, model.design.columns[0]
    norms = np.abs(model.coefficients.values) / lengths(model.coefficients.coordinates)
    is_regular = not len(solution.aliased) and not solution.is_exact_fit
    # Such a term's test is its coefficient's t test, which is already at hand.
    lone = {
        term.name: term.columns[0] - first
        for term in design.terms
        if is_regular and len(term.columns) == 1 and not term.full and not design.containers[term.name]
    }
    additions = iter(marginal(model, [term for term in design.terms if term.name not in lone]))
    tests, joint = [], {}
    for term, vif in zip(design.terms, inflation, strict=True):
        if (position := lone.get(term.name)) is None:
            extra = next(additions).within(model)
            df, norm, test = extra.df, extra.norm, model.covariance.f_test(extra)
            joint[term.name] = test
        else:
            coefficient = coefficients[position - model.reported.start]
            df, norm, test = 1, norms[position], FTest(coefficient.t * coefficient.t, coefficient.p_value)
        tests.append(TermTest(term.name, df, norm**2, test.f, test.p_value, share(norm, solution.residual_norm), vif))
    return tests, joint
