"""Variance inflation, correlations and Belsley's condition indices."""

from dataclasses import dataclass, replace

import numpy as np

from betahat.analyses.examples import SAMPLE
from betahat.analyses.request import ModelRequest
from betahat.analyses.result import Result
from betahat.engine.linalg.basis import orthonormalize
from betahat.engine.linalg.dense import Array, lengths, power_of_two
from betahat.engine.linalg.double_double import DoubleDouble
from betahat.errors import listing
from betahat.limits import checkpoint
from betahat.model.degeneracy import dependencies
from betahat.model.estimators.least_squares import LeastSquares
from betahat.model.report import Figure, FigureMatrix, Figures, Notice
from betahat.model.source import Source
from betahat.render.digits import show_cell
from betahat.render.tables import ResultTable, matrix_table, table

HIGH_VIF = 10
_MILD_CONDITION = 100


class CollinearityRequest(ModelRequest):
    """A model whose columns are to be checked for collinearity."""

    example = {"data": SAMPLE, "formula": "price ~ area + rooms + age"}
    absorbs = True
    workload = "one_fit"
    ignored = ("confidence_level",)


@dataclass
class TermInflation:
    """One term's variance inflation factor, and its reciprocal."""

    term: str
    df: int
    vif: Figure
    """Generalized; null where an exact dependency makes it infinite."""
    tolerance: Figure


@dataclass(frozen=True, kw_only=True)
class Collinearity(Result):
    """How far the model's columns repeat each other."""

    title = "Collinearity"

    terms: list[TermInflation]
    names: list[str]
    """The columns of `correlation`."""
    correlation: FigureMatrix
    determinant: Figure
    condition_indices: Figures
    variance_proportions: FigureMatrix
    """One row for each condition index, and one column for each of `variance_names`."""
    variance_names: list[str]
    dependencies: list[str]

    def tables(self) -> list[ResultTable]:
        """Give the variance inflation, the correlations, and the variance proportions at each condition index."""
        notes = [f"The determinant is {show_cell(self.determinant, 'number')}."]
        correlation = matrix_table("correlation", "Correlations", self.names, self.names, self.correlation, "share")
        title = "Variance proportions, by condition index"
        proportions = (self.condition_indices, self.variance_names, self.variance_proportions)
        return [
            table("terms", "Variance inflation", self.terms, notes=self.dependencies),
            replace(correlation, notes=notes),
            matrix_table("variance_proportions", title, *proportions, "share", label="condition_index"),
        ]


def collinearity(source: Source, request: CollinearityRequest) -> Collinearity:
    """Variance inflation, correlations and condition indices."""
    model = source.model(request.spec())
    design, inflation = model.design, variance_inflation(model)
    indices, proportions = _belsley(model)
    terms = [
        TermInflation(term.name, len(model.about_mean.span.positions(index)), vif, 1 / vif)
        for index, (term, vif) in enumerate(zip(design.terms, inflation, strict=True))
    ]
    centring = "less their absorbed effects" if model.absorbed else "not centered"
    return Collinearity(
        **model.report.adding(
            *inflation_notices(model, inflation),
            vif=f"generalized, about the {'absorbed effects' if model.absorbed else 'means'}",
            condition_indices=f"unit-length columns, {centring}, without aliased ones",
        ),
        terms=terms,
        names=list(design.names[1:]),
        correlation=correlations(model.factor.standardized)[1:-1, 1:-1],
        determinant=_determinant(model),
        condition_indices=indices,
        variance_proportions=proportions,
        variance_names=[design.coefficient_names[position] for position in model.solution.kept[model.reported]],
        dependencies=dependencies(design, model.factor, model.solution),
    )


def correlations(standardized: Array) -> Array:
    """Give the correlation matrix from a root of it, with NaN for a column that does not vary."""
    checkpoint()
    varies = np.where(standardized.any(axis=0), 1, np.nan)
    matrix: Array = np.clip(standardized.T @ standardized, -1, 1) * np.outer(varies, varies)
    np.fill_diagonal(matrix, varies)
    return matrix


def variance_inflation(model: LeastSquares) -> list[float]:
    """Give each term's generalized VIF (Fox and Monette): det(its Gram block) · det(that of the inverse)."""
    solution, coded = model.about_mean.solution, model.about_mean.span
    columns, inverse = solution.columns[1:, :-1], solution.column_basis[:-1, :-1]
    by_column = (lengths(columns.hi) * lengths(inverse.hi)) ** 2
    if len(solution.aliased):
        by_column[solution.involvement.any(axis=0)] = np.inf
    inflation, exact = [], solution.estimator.basis.exact
    for start, stop in zip(coded.ends, coded.ends[1:], strict=False):
        if stop - start == 1:
            inflation.append(max(by_column[start], 1))
        elif np.isinf(by_column[start:stop]).any():
            inflation.append(np.inf)
        else:
            log_volume = _log_volume(columns[:, start:stop], exact) + _log_volume(inverse[:, start:stop], exact)
            inflation.append(max(np.exp(2 * log_volume), 1))
    return inflation


def inflation_notices(model: LeastSquares, inflation: list[float]) -> list[Notice]:
    """Warn of the terms whose variance inflation is high for their degrees of freedom."""
    ends = model.about_mean.span.ends
    high = [
        term.name
        for term, vif, start, stop in zip(model.design.terms, inflation, ends, ends[1:], strict=False)
        if HIGH_VIF < vif < np.inf and vif ** (1 / (stop - start)) > HIGH_VIF
    ]
    if not high:
        return []
    message = (
        f"The variance inflation factor is above {HIGH_VIF} per df for {listing(high)}: other terms nearly repeat "
        "them, so their separate effects are imprecise. Predictions within the data are not harmed."
    )
    return [Notice("high_vif", message)]


def _log_volume(columns: DoubleDouble, exact: bool) -> float:
    scale = power_of_two(lengths(columns.hi))
    inverse = orthonormalize(columns.scaled(1 / scale), exact).inverse.hi
    return float(np.log(scale).sum() - np.log(inverse.diagonal()).sum())


def _determinant(model: LeastSquares) -> float:
    if len(model.solution.aliased) or (model.spans_constant and not model.design.intercept):
        return 0.0
    centred = model.factor.root.hi[1:-1, 1:-1]
    return float(np.prod((centred.diagonal() / lengths(centred)) ** 2))


def _belsley(model: LeastSquares) -> tuple[Array, Array]:
    kept = model.solution.kept[model.reported]
    columns = np.array(model.design.columns)[kept]
    if not len(columns):
        return np.zeros(0), np.zeros((0, 0))
    checkpoint()
    # Absorbed effects take the means with them.
    root = model.factor.unshifted[model.reported, columns]
    norms = lengths(root)
    _, values, axes = np.linalg.svd(root / norms, full_matrices=False)
    if not values[0] < _MILD_CONDITION * values[-1]:
        # A singular value is accurate only near the largest, so take the small ones from the inverse.
        inverse = model.coefficients.coordinates[:, kept] * (norms * model.factor.scale[columns])
        _, inverted, inverted_axes = np.linalg.svd(inverse)
        small = values < np.sqrt(values[0] / inverted[0])
        values, axes = np.where(small, 1 / inverted[::-1], values), np.where(small[:, None], inverted_axes[::-1], axes)
    variances = (axes / values[:, None]) ** 2
    return values[0] / values, variances / variances.sum(axis=0)
