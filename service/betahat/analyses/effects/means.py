"""Adjusted means of a factor's levels, and the difference between each pair."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from betahat.analyses.effects.averaging import cell_counts, mean_rows
from betahat.analyses.inference.term_tests import undefined_test_notices
from betahat.analyses.request import Confidence, ModelRequest
from betahat.analyses.result import Result
from betahat.engine.linalg.dense import Array, Indices
from betahat.engine.linalg.double_double import DoubleDouble
from betahat.errors import InvalidFormula, InvalidRequest, UnknownColumn, UnknownTerm, listing, quote
from betahat.formula.functions import column_of
from betahat.formula.grammar import parse
from betahat.formula.inverse import Inverse, logarithm_of
from betahat.formula.syntax import Name, plain, show
from betahat.formula.terms import column_uses
from betahat.limits import checkpoint, require
from betahat.model.estimators.least_squares import LeastSquares
from betahat.model.report import Convention, Figure, Notice
from betahat.model.source import Source

_BLOCK_CELLS = 1 << 18
_FIGURES_PER_ROW = 16


class MeansRequest(Confidence, ModelRequest):
    example = {**ModelRequest.example, "variable": "district"}
    needs_rows = True

    variable: str
    """A factor of the model."""
    within: str | None = None
    """Another factor: the means and contrasts are given for each of its levels."""


@dataclass
class Interval:
    estimate: Figure
    ci_low: Figure
    ci_high: Figure


@dataclass
class GeometricMean(Interval):
    of: str
    """What it measures: the column, or the expression, inside the logarithm."""


@dataclass
class Mean:
    name: str
    within: str | None
    n: int
    """How many of the rows are observed at this level."""
    estimate: Figure
    std_error: Figure
    df: Figure
    ci_low: Figure
    ci_high: Figure
    original_scale: GeometricMean | None
    """For a log response: the geometric mean."""


@dataclass
class Contrast:
    name: str
    within: str | None
    estimate: Figure
    std_error: Figure
    t: Figure
    df: Figure
    p_value: Figure
    ci_low: Figure
    ci_high: Figure
    adjusted_p_value: Figure
    """Holm's, among the contrasts of one level of `within`."""
    percent_difference: Interval | None
    """For a log response: by how many percent the later level's geometric mean is above the earlier's."""


@dataclass(frozen=True, kw_only=True)
class Means(Result):
    variable: str
    within: str | None
    means: list[Mean]
    contrasts: list[Contrast]


def means(source: Source, request: MeansRequest) -> Means:
    """Adjusted means and pairwise contrasts."""
    source.table()
    return adjusted_means(source.model(request.spec()), request.variable, request.within, request.confidence_level)


def adjusted_means(
    model: LeastSquares, variable: str, within: str | None, confidence_level: float, *, with_contrasts: bool = True
) -> Means:
    model.rows_for("Averaging predictions")
    inner = _find_factor(model, variable, "variable")
    outer = None if within is None else _find_factor(model, within, "within")
    if inner == outer:
        raise InvalidRequest("`within` must be another factor than `variable`.")
    levels = model.design.variables[inner].levels or ()
    strata = (None,) if outer is None else model.design.variables[outer].levels or ()
    pairs = len(levels) * (len(levels) - 1) // 2 if with_contrasts else 0
    size = len(strata) * (len(levels) + pairs) * (model.factor.width + 10 * _FIGURES_PER_ROW)
    require("max_result_cells", size, "Means and contrasts × the figures behind each")

    stratum, level = np.divmod(np.arange(len(strata) * len(levels)), len(levels))
    settings = {inner: level} if outer is None else {outer: stratum, inner: level}
    vectors, counts = mean_rows(model, settings), cell_counts(model, list(settings))
    figures, estimable = _infer(model, vectors, np.arange(len(level)), None, confidence_level)
    logarithm = logarithm_of(model.design.formula.response, model.design.learned)
    original = _geometric_means(figures, logarithm)
    means = [
        Mean(levels[own], strata[other], count, estimate, error, df, low, high, interval)
        for own, other, count, (estimate, error, _, df, _, low, high), interval in zip(
            level, stratum, counts, figures.T.tolist(), original, strict=True
        )
    ]

    earlier, later = np.triu_indices(len(levels) if with_contrasts else 0, 1)
    names = [f"{levels[second]} - {levels[first]}" for first, second in zip(earlier, later, strict=True)]
    contrasts, unknown = [], np.count_nonzero(~estimable)
    untested = np.isnan(figures[1, estimable]).any()
    for start, name_of_stratum in zip(range(0, len(level), len(levels)), strata if pairs else (), strict=False):
        figures, estimable = _infer(model, vectors, start + later, start + earlier, confidence_level)
        unknown += np.count_nonzero(~estimable)
        untested |= np.isnan(figures[1, estimable]).any()
        rows, percents = np.vstack([figures, holm(figures[4])]).T.tolist(), _percents(figures, logarithm)
        for name, row, percent in zip(names, rows, percents, strict=True):
            contrasts.append(Contrast(name, name_of_stratum, *row, percent))  # type: ignore[call-arg]

    conventions: dict[str, Convention] = {
        "averaged_over": f"all rows used, with {'`variable`' if outer is None else '`variable` and `within`'} set",
        "adjustment": f"Holm{'' if outer is None else ', in each level of `within`'}; intervals are not adjusted",
    }
    notices = [
        *_notices(model, inner, outer, int(unknown)),
        *undefined_test_notices(model, [(1, np.nan)] * int(untested)),
    ]
    spelt = [None if index is None else plain(model.design.variables[index].node) for index in (inner, outer)]
    return Means(
        **model.report.adding(*notices, **conventions),
        variable=spelt[0] or variable,
        within=spelt[1],
        means=means,
        contrasts=contrasts,
    )


def holm(p_values: Array) -> Array:
    """Undefined p-values stay so, and do not count in the family."""
    order = np.argsort(p_values)[: np.count_nonzero(~np.isnan(p_values))]
    adjusted = np.full(len(p_values), np.nan)
    adjusted[order] = np.minimum(np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1)), 1)
    return adjusted


def _find_factor(model: LeastSquares, name: str, field: str) -> int:
    design, columns = model.design, model.rows_for("Averaging predictions").sample.frame.names
    try:
        written = Name(name) if name in columns else parse(name, field)
    except InvalidFormula:
        written = Name(name)
    column = column_of(written)
    factors = {index: each.node for index, each in enumerate(design.variables) if each.levels}
    found = [index for index, node in factors.items() if node == written or (column and column_of(node) == column)]
    users = [node for node in design.formula.expressions[1:] if column in dict(column_uses(node, columns))]
    if not found:
        if users:
            raise InvalidRequest(
                f"`{field}` must be a factor of the model, but {quote(column)} enters it as {listing(map(show, users))}"
                ". Make it one with C() or `levels`, name the factor made from it, or use `predict` for chosen values."
            )
        if isinstance(written, Name) and written.value not in columns:
            raise UnknownColumn(name, columns)
        raise UnknownTerm(name, map(plain, factors.values()), "factor")
    if len(users) > 1:
        raise InvalidRequest(
            f"{quote(column)} enters the model as {listing(map(show, users))}, which cannot be set apart. "
            "Write the model with the factor alone, or use `predict`."
        )
    return found[0]


def _infer(
    model: LeastSquares, vectors: DoubleDouble, cells: Indices, baselines: Indices | None, confidence_level: float
) -> tuple[Array, np.typing.NDArray[np.bool_]]:
    """The figures of each cell, less its baseline if any, as the rows of an Inference; and which are estimable."""
    estimator, step = model.estimator, max(1, _BLOCK_CELLS // model.factor.width)
    figures, estimable = np.empty((7, len(cells))), np.empty(len(cells), dtype=bool)
    for start in range(0, len(cells), step):
        some = slice(start, start + step)
        own = vectors[:, cells[some]]
        checkpoint()
        own -= DoubleDouble(estimator.basis.shift[:, None]) if baselines is None else vectors[:, baselines[some]]
        estimates = estimator.estimates(estimator.basis.of_shifted(own).hi)
        unshifted = vectors[:, cells[some]] if baselines is None else own
        estimable[some] = estimator.is_estimable(unshifted, estimates.coordinates)
        figures[:, some] = list(vars(model.covariance.infer(estimates, confidence_level)).values())
    figures[:, ~estimable] = np.nan
    return figures, estimable


def _geometric_means(figures: Array, logarithm: Inverse | None) -> list[GeometricMean | None]:
    if logarithm is None:
        return [None] * figures.shape[1]
    columns = np.array([logarithm.undo(figures[0]), *logarithm.interval(figures[5], figures[6])])
    return [GeometricMean(estimate, low, high, logarithm.of) for estimate, low, high in columns.T.tolist()]


def _percents(figures: Array, logarithm: Inverse | None) -> list[Interval | None]:
    if logarithm is None:
        return [None] * figures.shape[1]
    rate = logarithm.log_rate or np.nan
    percents = 100 * np.expm1(rate * figures[[0, 5, 6] if rate > 0 else [0, 6, 5]])
    return [Interval(*row) for row in percents.T.tolist()]


def _notices(model: LeastSquares, inner: int, outer: int | None, unknown: int) -> Iterator[Notice]:
    design = model.design
    if unknown:
        yield Notice(
            "not_estimable",
            f"{unknown:,} mean(s) and contrast(s) are null, because they rest on an empty cell or an aliased column. "
            "Merge levels, or drop the interaction or the aliased term.",
        )
    crossed = [term for term in design.terms if inner in term.variables and set(term.variables) - {inner, outer}]
    if crossed:
        yield Notice(
            "averaged_over_interaction",
            f"The differences vary with {listing(term.name for term in crossed)}. Those shown are their averages.",
        )
    if outer is not None and not any({inner, outer} <= set(term.variables) for term in design.terms):
        yield Notice(
            "no_interaction",
            "The model does not cross `variable` with `within`, so it makes the contrasts equal in every level.",
        )
    if (logarithm := logarithm_of(design.formula.response, design.learned)) and not logarithm.is_proportional:
        message = f"Percent differences are those of what the logarithm is taken of, and not of {quote(logarithm.of)}."
        yield Notice("percent_of_shifted", message)
