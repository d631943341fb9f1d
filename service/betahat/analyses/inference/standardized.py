"""Standardized regression."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from betahat.analyses.inference.collinearity import correlations
from betahat.analyses.inference.term_tests import origin_notices
from betahat.analyses.request import Confidence, ModelRequest
from betahat.analyses.result import Result
from betahat.errors import InvalidRequest, quote
from betahat.formula.functions import basis_operand, transform_of
from betahat.formula.syntax import Call, Chain, Group, Node, Number, show
from betahat.model.estimators.least_squares import LeastSquares
from betahat.model.fitting import fit_sample
from betahat.model.report import Figure, FigureMatrix, Figures, Notice
from betahat.model.source import Source
from betahat.render.tables import ResultTable, Shown, matrix_table, table


class StandardizedRequest(Confidence, ModelRequest):
    """A model, and the way to standardize it."""

    absorbs = True
    workload = "one_fit"

    method: Literal["correlation", "refit"] = "correlation"
    """`correlation` scales each design column; `refit` standardizes numeric variables before forming products."""


@dataclass
class StandardizedCoefficient:
    """One coefficient in standard deviations, beside its original figures."""

    name: str
    standardized: Figure
    std_error: Figure
    """Of the standardized coefficient, taking the standard deviations as fixed."""
    ci_low: Figure
    ci_high: Figure
    estimate: Figure
    """In the original units."""
    mean: Figure
    std_dev: Figure


@dataclass
class Moments:
    """The mean and standard deviation of a column."""

    mean: Figure
    std_dev: Figure


@dataclass(frozen=True, kw_only=True)
class Standardized(Result):
    """The regression in standard deviations, with the correlations behind it."""

    title = "Standardized regression"

    coefficients: list[StandardizedCoefficient]
    intercept: Figure
    """In the original units."""
    response: Moments
    r_xx: FigureMatrix
    r_yx: Figures

    def tables(self) -> list[ResultTable]:
        """Give the coefficients, the response's moments, and the correlations."""
        names = [each.name for each in self.coefficients]
        scaled = ("name", Shown("standardized", style="estimate"), "std_error", "ci_low", "ci_high")
        original = (Shown("estimate", "In original units", "number"), "mean", "std_dev")
        correlations = np.column_stack([self.r_xx, self.r_yx])
        return [
            table("coefficients", "Standardized coefficients", self.coefficients, *scaled, *original),
            table("response", "Response", vars(self.response) | self.figures("intercept")),
            matrix_table("correlation", "Correlations", names, [*names, "(Response)"], correlations, "share"),
        ]


def standardized(source: Source, request: StandardizedRequest) -> Standardized:
    """Standardized coefficients."""
    method = by_refit if request.method == "refit" else by_correlation
    return method(source.model(request.spec()), request.confidence_level)


def by_correlation(model: LeastSquares, confidence_level: float) -> Standardized:
    """Scale each design column and the response to unit variance."""
    notices = origin_notices(model.design, model.design.terms, "the standardized coefficients describe effects")
    return _result(model, model, model.moments.spread_ratios, confidence_level, "correlation", notices)


def by_refit(model: LeastSquares, confidence_level: float) -> Standardized:
    """Standardize the numeric variables, and then form their products and powers. Dummies stay 0 and 1."""
    if not model.spans_constant:
        raise InvalidRequest("`method` refit centres the variables, so it needs a model with an intercept.")
    model.require_plain_without_rows("`method` refit")
    if model.data is None:
        return _result(model, model, model.std_devs / model.std_devs[-1], confidence_level, "refit", [])
    design = model.design
    variables = tuple(each.node if each.levels else _standardized(each.node) for each in design.variables)
    sample = replace(model.data.sample, scales_by_weight=True)
    refit = fit_sample(sample, replace(design.formula, variables=variables), model.spec)
    notices = []
    if not np.isclose(refit.solution.residual_norm, model.solution.residual_norm, rtol=1e-6, atol=0):
        message = "The model has a product or power without its lower terms, so centring made it another model."
        notices.append(Notice("origin_dependent", message))
    factors = np.full(refit.factor.width, 1 / model.std_devs[-1])
    for term in design.terms:
        # Orthogonal polynomials have unit length, not unit variance.
        orthogonal = sum(_is_orthogonal(design.variables[index].node) for index in term.variables)
        factors[term.columns] /= np.sqrt(model.n - 1) ** orthogonal
    return _result(model, refit, factors, confidence_level, "refit", notices)


def _is_orthogonal(node: Node) -> bool:
    return (transform := transform_of(node)) is not None and transform.has_unit_length


def _standardized(node: Node) -> Node:
    if isinstance(node, Call) and basis_operand(node) and (transform := transform_of(node)):
        if not transform.is_polynomial:
            raise InvalidRequest(
                f"`method` refit has no meaning for {quote(show(node))}, whose columns have no units to change. "
                "Use `method` correlation."
            )
        return replace(node, arguments=(Call("scale", node.arguments[:1]), *node.arguments[1:]))
    if isinstance(node, Call) and node.function == "I" and _is_product(node.arguments[0]):
        return Call("I", (_with_scaled_factors(node.arguments[0]),))
    return Call("scale", (node,))


def _is_product(node: Node) -> bool:
    match node:
        case Chain((_, Number(power)), ("^",)):
            return power > 1 and power.is_integer()
        case Chain(operands, operators):
            return set(operators) == {"*"} and not any(isinstance(each, Number) for each in operands)
        case Group(inner):
            return _is_product(inner)
    return False


def _with_scaled_factors(node: Node) -> Node:
    if isinstance(node, Group):
        return Group(_with_scaled_factors(node.inner))
    if not isinstance(node, Chain) or not _is_product(node):
        return node if isinstance(node, Number) else Call("scale", (node,))
    return replace(node, operands=tuple(map(_with_scaled_factors, node.operands)))


def _result(
    model: LeastSquares,
    scaled: LeastSquares,
    factors: np.typing.NDArray[np.float64],
    confidence_level: float,
    method: str,
    notices: list[Notice],
) -> Standardized:
    """The coefficients of `scaled` times `factors`, beside the original figures of `model`."""
    design, means, std_devs = model.design, model.moments.means, model.std_devs
    inference, first = scaled.covariance.infer(scaled.coefficients, confidence_level), int(design.intercept)
    factors = np.where(model.has_constant_response, np.nan, factors[1:-1])
    figures = (inference.estimate, inference.std_error, inference.ci_low, inference.ci_high)
    columns = [
        *(each[first:] * factors for each in figures),
        model.coefficients.values[first:],
        means[1:-1],
        std_devs[1:-1],
    ]
    matrix = correlations(scaled.moments.standardized)
    return Standardized(
        **model.report.adding(*notices, method=method, std_dev_divisor="n - 1", confidence_level=confidence_level),
        coefficients=list(map(StandardizedCoefficient, design.names[1:], *(each.tolist() for each in columns))),
        intercept=model.coefficients.values[0] if design.intercept and not model.absorbed else np.nan,
        response=Moments(means[-1], std_devs[-1]),
        r_xx=matrix[1:-1, 1:-1],
        r_yx=matrix[-1, 1:-1],
    )
