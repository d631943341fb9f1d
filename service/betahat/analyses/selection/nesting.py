"""Whether one model is a restriction of another on the same rows, and what the restriction costs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from betahat.engine.covariance.inference import FTest, f_statistic
from betahat.engine.linalg.dense import Array, Indices, length, lengths, qr
from betahat.engine.linalg.factor import Factor
from betahat.engine.linalg.least_squares import least_squares
from betahat.engine.linalg.solution import Extra, Solution, solve
from betahat.formula.design import Design
from betahat.formula.submodels import span
from betahat.formula.syntax import Node, plain
from betahat.limits import checkpoint
from betahat.model.estimators.least_squares import LeastSquares
from betahat.model.report import Figure
from betahat.model.summary import Summary, pool

# How far from orthonormal a fit's basis may be on its rows, and how well a summary tells a dependency.
_ROW_SLACK = 1e-9
_SUMMARY_SLACK = 1e-6

_BlockPairs = Callable[[], Iterator[tuple[Array, Array]]]
"""The same rows in the bases of the smaller and the larger model, each with its residuals last."""


@dataclass
class NestedTest:
    """The F test of a model against a neighbour that it contains."""

    f: Figure
    df: int
    df_residual: Figure
    """The denominator df of F."""
    p_value: Figure
    ss: Figure
    larger: int
    """The position in `models` of the one that supplies the MSE or the sandwich."""


def nested_test(
    first: LeastSquares, second: LeastSquares, index: int, summary: Sequence[Summary] | None
) -> tuple[NestedTest, FTest] | str:
    """Test the larger of two models against the smaller, or say why not. `index` is the second's position."""
    if not (_absorbs_all_of(first, second) and _absorbs_all_of(second, first)):
        return _test_of_effects(first, second, index)
    smaller, larger = (second, first) if first.solution.rank > second.solution.rank else (first, second)
    if (extra := _restriction(smaller, larger, summary)) is None:
        return "neither model's columns span the other's"
    covariance = larger.covariance
    test, df = covariance.f_test(extra), covariance.denominator_df(extra)
    return NestedTest(test.f, extra.df, df, test.p_value, extra.norm**2, index - (larger is first)), test


def _test_of_effects(first: LeastSquares, second: LeastSquares, index: int) -> tuple[NestedTest, FTest] | str:
    """Absorbed effects have no covariance matrix to test them by, so this compares the two sums of squares."""
    smaller, larger = (second, first) if _absorbs_all_of(first, second) else (first, second)
    if not (_absorbs_all_of(larger, smaller) and _is_less_some_terms(smaller.design, larger.design)):
        return "the models absorb different effects, and neither has all the terms and effects of the other"
    if larger.spec.covariance != "classical":
        return "the models absorb different effects, which only the classical covariance can test"
    df, more, less = (
        smaller.df_residual - larger.df_residual,
        smaller.solution.residual_norm,
        larger.solution.residual_norm,
    )
    norm = np.sqrt(max(more - less, 0)) * np.sqrt(more + less) * (df > 0)
    f, p_value = map(float, f_statistic(norm / (larger.covariance.sigma or np.nan), df, larger.df_residual))
    test = FTest(f, p_value) if df > 0 else FTest(np.nan, np.nan, "no_df")
    return NestedTest(test.f, max(df, 0), larger.df_residual, test.p_value, norm**2, index - (larger is first)), test


def _restriction(smaller: LeastSquares, larger: LeastSquares, summary: Sequence[Summary] | None) -> Extra | None:
    """Find what the larger model adds, in its own basis, or None unless it spans the smaller."""
    if (extra := _by_terms(smaller.design, larger)) is not None:
        return extra
    factor, solution = smaller.factor, smaller.solution
    if summary is not None:
        return _by_spans(factor, solution, larger, _summary_blocks(smaller, larger, summary), _SUMMARY_SLACK)
    inner, outer = (
        model.absent.stand_ins if model.absent else model.rows_for("Comparing").rows for model in (smaller, larger)
    )
    if inner.rho != outer.rho or larger.variance:
        inner = replace(inner, rho=outer.rho, weights=outer.weights)
        refit = least_squares(inner, smaller.design.intercept)
        factor, solution = refit.factor, refit.solution

    def blocks() -> Iterator[tuple[Array, Array]]:
        for rows in (outer if outer.width > inner.width else inner).spans():
            yield (
                solution.estimator.basis.of_whitened(inner, rows),
                larger.solution.estimator.basis.of_whitened(outer, rows),
            )

    return _by_spans(factor, solution, larger, blocks, _ROW_SLACK)


def _absorbs_all_of(model: LeastSquares, other: LeastSquares) -> bool:
    """Tell whether each set of effects that the other absorbs only groups the levels of one that the model does."""
    own = model.absorbed.effects.sets if model.absorbed else []
    wanted = other.absorbed.effects.sets if other.absorbed else []
    return all(any(finer.is_nested_in(each.codes) for finer in own) for each in wanted)


def _is_less_some_terms(smaller: Design, larger: Design) -> bool:
    """Tell whether the larger formula has all the terms of the smaller, and the same offsets."""
    return set(smaller.formula.offsets) == set(larger.formula.offsets) and set(_spelt(smaller)) <= set(_spelt(larger))


def _spelt(design: Design) -> list[frozenset[Node]]:
    return [frozenset(design.variables[index].node for index in term.variables) for term in design.terms]


def _by_terms(smaller: Design, larger: LeastSquares) -> Extra | None:
    """The usual case, which needs no rows: the smaller formula is the larger less some terms."""
    design, inner = larger.design, set(_spelt(smaller))
    if smaller.intercept != design.intercept or not _is_less_some_terms(smaller, design):
        return None
    shared = [each in inner for each in _spelt(design)]
    groups = [[term for term, own in zip(design.terms, shared, strict=True) if own == side] for side in (True, False)]
    columns = span(design, groups)
    solution = solve(larger.factor, columns.columns)
    return larger.solution.rebased(solution.sequential(*columns.ends[1:]), solution)


def _by_spans(factor: Factor, inner: Solution, larger: LeastSquares, blocks: _BlockPairs, slack: float) -> Extra | None:
    outer = larger.solution

    def targets() -> Iterator[tuple[Array, Array]]:
        """The smaller basis, and the change in the fitted values, which holds any difference in the offsets."""
        for own, other in blocks():
            checkpoint()
            own[-1] = own[-1] * (inner.estimator.unit / outer.estimator.unit) - other[-1]
            yield own, other[:-1]

    along = sum((basis @ own.T for own, basis in targets()), np.zeros((outer.rank, inner.rank + 1)))
    allowed = slack + _rounding(factor, inner.estimator.basis.matrix.hi)
    allowed[-1] = (slack * (inner.residual_norm + outer.residual_norm) + inner.rounding) / outer.estimator.unit
    allowed += _rounding(larger.factor, along.T @ outer.estimator.basis.matrix.hi[:-1])
    allowed[-1] += outer.rounding / outer.estimator.unit
    outside = np.zeros(inner.rank + 1)
    for own, basis in targets():
        outside = np.hypot(outside, lengths((own - along.T @ basis).T))
        if not (outside <= allowed).all():
            return None
    directions = qr(np.hstack([along[:, :-1], np.eye(outer.rank)]))[0][:, inner.rank :]
    effects = along[:, -1] @ directions * outer.estimator.unit
    return Extra(effects * (not outer.is_exact_fit or length(effects) > outer.rounding), directions)


def _rounding(factor: Factor, combinations: Array) -> Array:
    return factor.tolerance(combinations.T)


def _summary_blocks(smaller: LeastSquares, larger: LeastSquares, summary: Sequence[Summary]) -> _BlockPairs:
    """The rows of a factor of both models' columns stand in for those of the data."""

    def names(design: Design) -> list[str]:
        variables = (design.variables[term.variables[0]].node for term in design.terms)
        return [plain(node) for node in (*variables, design.formula.response)]

    union = list(dict.fromkeys([*names(larger.design), *names(smaller.design)]))
    root = pool(summary).factor(union)[0].root.hi

    def mapped(model: LeastSquares) -> Array:
        columns: Indices = np.array([0, *(union.index(name) + 1 for name in names(model.design))])
        return np.asarray(model.estimator.basis.matrix.hi @ root[:, columns].T)

    return lambda: iter([(mapped(smaller), mapped(larger))])
