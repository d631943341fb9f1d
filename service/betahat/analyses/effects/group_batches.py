"""What `fit` gives, for the many groups that are ordinary enough to be fitted together."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import repeat

import numpy as np
from scipy import special

from betahat.analyses.inference.coefficients import Coefficient
from betahat.analyses.inference.collinearity import HIGH_VIF, inflation_notices
from betahat.analyses.inference.fit import FitFigures, TermTest, describe_fit
from betahat.analyses.inference.term_tests import others
from betahat.data.values import Categories
from betahat.engine.covariance.inference import FTest, t_multiplier
from betahat.engine.covariance.sandwich import INFLATION
from betahat.engine.linalg.dense import Array, Indices
from betahat.engine.linalg.likelihood import likelihood
from betahat.engine.solvers.many_fits import MOST_CELLS, ManyFits, fit_runs
from betahat.errors import InvalidValue, TooLarge
from betahat.formula.design import Design, build, require_room
from betahat.formula.evaluation import Evaluator
from betahat.formula.submodels import span
from betahat.formula.syntax import Name
from betahat.limits import checkpoint, require
from betahat.model.estimators.least_squares import LeastSquares
from betahat.model.fitting import fit_sample
from betahat.model.report import Convention, Notice
from betahat.model.sample import weights_of
from betahat.model.segments import Segments

FIGURES_PER_COLUMN = 100
"""What one group's coefficient and term count against the limit on results, for the objects and text that hold them."""

_FEWEST_GROUPS = 3


@dataclass
class Batched:
    group: int
    conventions: dict[str, Convention]
    notices: list[Notice]
    coefficients: list[Coefficient]
    terms: list[TermTest]
    fit: FitFigures


def fit_ordinary_groups(segments: Segments, confidence_level: float) -> Iterator[Batched]:
    """In no particular order. A group that is left out needs the general path."""
    fields = segments.fields
    if (
        fields.covariance in ("classical", *INFLATION)
        and fields.errors == "independent"
        and fields.variance is None
        and fields.weight_kind != "sampling"
        and fields.time is None
    ):
        for groups in _with_the_same_levels(segments):
            yield from _fit_alike(segments, groups, confidence_level)


def _with_the_same_levels(segments: Segments) -> list[Indices]:
    """Sets of small groups in which the formula has the same columns."""
    sizes, formula = segments.used.sizes, segments.formula
    small = np.flatnonzero((sizes > 1) & (sizes * (len(formula.terms) + 2) <= MOST_CELLS))
    if len(small) < _FEWEST_GROUPS:
        return []
    frame = segments.frame.take(segments.used.of(small))
    evaluator, owners = Evaluator(frame, strict=False), np.repeat(np.arange(len(small)), sizes[small])
    # Sums of random tags tell sets of levels apart. A collision would only make a group singular, and so not ordinary.
    signatures, tags = np.zeros(len(small)), np.random.default_rng(0)
    is_identifier_like = np.zeros(len(small), dtype=bool)
    try:
        require_room(formula, frame.n)
        for node in formula.expressions:
            if isinstance(node, Name) and not isinstance(segments.frame.read(node.value), Categories):
                continue
            if isinstance(found := evaluator.variable(node), Categories):
                width = len(found.levels) + 1
                holders, levels = np.divmod(np.unique(owners * width + (found.codes + 1)), width)
                signatures += np.bincount(holders, tags.random(width)[levels])
                is_identifier_like |= 1.25 * np.bincount(holders) >= sizes[small]
    except (InvalidValue, TooLarge):
        return []
    if evaluator.learned:
        # poly(), scale() and center() give each group columns of its own.
        return []
    small, signatures = small[~is_identifier_like], signatures[~is_identifier_like]
    order = np.argsort(signatures, kind="stable")
    return np.split(small[order], np.flatnonzero(np.diff(signatures[order])) + 1)


def _fit_alike(segments: Segments, groups: Indices, confidence_level: float) -> Iterator[Batched]:
    if len(groups) < _FEWEST_GROUPS:
        return
    fields = segments.fields
    try:
        frame = segments.frame_of(groups)
        design, rows = build(segments.formula, frame, weights_of(frame, fields))
    except (InvalidValue, TooLarge):
        # Some group holds a bad value, which must not slow the others.
        for half in np.array_split(groups, 2):
            yield from _fit_alike(segments, half, confidence_level)
        return
    sizes, counted = segments.used.sizes[groups], fields.weight_kind == "frequency"
    require_figures(int(np.sum(sizes >= rows.width)) * len(design.columns))
    if sizes.max() < rows.width or (tests := _term_positions(design)) is None:
        return
    example: tuple[LeastSquares, dict[str, Convention], list[Notice]] | None = None
    for fits in fit_runs(rows, sizes, design.intercept, fields.covariance, counted):
        if not len(fits.runs):
            continue
        model, conventions, general = example = example or _example(
            segments, int(groups[fits.runs[0]]), confidence_level
        )
        checkpoint()
        inflation = np.array([fits.inflation(term.columns) for term in design.terms]).reshape(-1, len(fits.runs)).T
        tables = zip(
            groups[fits.runs].tolist(),
            inflation.max(axis=1, initial=1).tolist(),
            _coefficients(design, fits, confidence_level),
            _term_tests(design, fits, tests, inflation),
            _figures(design, fits),
            strict=True,
        )
        for group, highest_vif, coefficients, terms, figures in tables:
            notices = segments.notices(segments.counts[group])
            if highest_vif > HIGH_VIF:
                notices += inflation_notices(model, [term.vif for term in terms])
            yield Batched(group, conventions, notices + general, coefficients, terms, figures)


def require_figures(columns: int) -> None:
    require("max_result_cells", FIGURES_PER_COLUMN * columns, f"Groups × coefficients × {FIGURES_PER_COLUMN}")


def _example(
    segments: Segments, group: int, confidence_level: float
) -> tuple[LeastSquares, dict[str, Convention], list[Notice]]:
    """One group by the general path, for the conventions and notices that come from the design alone."""
    model = fit_sample(segments.sample(group), segments.formula, segments.fields)
    result = describe_fit(model, confidence_level)
    return model, result.conventions, [notice for notice in result.notices if notice.code == "origin_dependent"]


def _term_positions(design: Design) -> list[tuple[list[int], list[int]]] | None:
    """For each Type II test, the coefficients tested and those absent; None if one needs another coding."""
    first, positions = design.columns[0], []
    has_factors = any(term.categoricals for term in design.terms)
    for term in design.terms:
        checkpoint()
        if has_factors and isinstance(span(design, [others(design, [term]), [term]]).columns, np.ndarray):
            return None
        absent = [column - first for container in design.containers[term.name] for column in container.columns]
        positions.append(([column - first for column in term.columns], absent))
    return positions


def _coefficients(design: Design, fits: ManyFits, confidence_level: float) -> Iterator[list[Coefficient]]:
    estimates, errors = fits.estimates, fits.std_errors
    df, t = (fits.n - len(design.columns))[:, None], estimates / errors
    distinct, which = np.unique(df, return_inverse=True)
    margins = errors * t_multiplier(distinct, confidence_level)[which.reshape(df.shape)]
    ratios = np.column_stack([np.full(len(df), np.nan), fits.spreads[:, :-1] / fits.spreads[:, -1:]])
    p_values, standardized = 2 * special.stdtr(df, -np.abs(t)), estimates * ratios[:, design.columns]
    figures = (estimates, errors, t, df + 0 * t, p_values, estimates - margins, estimates + margins, standardized)
    names, terms = design.coefficient_names, design.term_names[design.columns[0] :]
    flat = list(map(Coefficient, names * len(df), terms * len(df), *_flattened(figures), repeat(False), repeat(True)))
    return (flat[start : start + len(names)] for start in range(0, len(flat), len(names)))


def _term_tests(
    design: Design, fits: ManyFits, positions: list[tuple[list[int], list[int]]], inflation: Array
) -> Iterator[list[TermTest]]:
    count, names, dfs = len(fits.n), [term.name for term in design.terms], [len(term.columns) for term in design.terms]
    squares, f = np.array([fits.test(*each) for each in positions]).reshape(-1, 2, count).transpose(1, 2, 0)
    p_values = special.fdtrc(np.array(dfs), (fits.n - len(design.columns))[:, None], f)
    figures = (squares, f, p_values, squares / (squares + fits.residual_norm[:, None] ** 2), inflation)
    flat = list(map(TermTest, names * count, dfs * count, *_flattened(figures)))
    return (flat[index * len(names) : (index + 1) * len(names)] for index in range(count))


def _figures(design: Design, fits: ManyFits) -> Iterator[FitFigures]:
    n, rank = fits.n.astype(int), len(design.columns)
    df_model = rank - design.intercept
    explained, f = fits.test(range(design.intercept, rank)) if df_model else (0 * fits.n, np.nan * fits.n)
    together = FitFigures.of(
        n,
        rank,
        df_model,
        np.sqrt(explained),
        fits.residual_norm,
        FTest(f, special.fdtrc(df_model, n - rank, f)),  # type: ignore[arg-type]
        likelihood(fits.residual_norm, fits.n, rank, fits.log_precision),
    )
    return map(FitFigures, *(np.broadcast_to(column, n.shape).tolist() for column in vars(together).values()))


def _flattened(figures: Sequence[np.ndarray]) -> Iterator[list[float]]:
    return (each.ravel().tolist() for each in figures)
