"""What `fit` gives, for the many groups that are ordinary enough to be fitted together."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import repeat

import numpy as np

from betahat.analyses.effects.group_differences import GroupEstimates
from betahat.analyses.inference.coefficients import Coefficient
from betahat.analyses.inference.collinearity import HIGH_VIF, inflation_notices
from betahat.analyses.inference.fit import FitFigures, TermTest, describe_fit
from betahat.analyses.inference.term_tests import others
from betahat.data.values import Categories
from betahat.engine.covariance.inference import FTest, Inference
from betahat.engine.linalg.dense import Array, Indices
from betahat.engine.linalg.likelihood import likelihood
from betahat.engine.solvers.many_fits import COVARIANCES, MOST_CELLS, ManyFits, fit_runs
from betahat.errors import InvalidValue, TooLarge
from betahat.formula.design import Design, build, require_room
from betahat.formula.evaluation import Evaluator
from betahat.formula.submodels import span
from betahat.formula.syntax import Name
from betahat.limits import checkpoint, require
from betahat.model.covariance import few_clusters_notices, few_effective_notices
from betahat.model.estimators.least_squares import LeastSquares
from betahat.model.fitting import fit_sample
from betahat.model.ids import Numbering
from betahat.model.report import Convention, Notice
from betahat.model.sample import weights_of
from betahat.model.segments import Segments

FIGURES_PER_COLUMN = 100
"""What one group's coefficient and term count against the limit on results, for the objects and text that hold them."""

_FEWEST_GROUPS = 3


@dataclass
class Batched:
    """The parts of one group's result."""

    group: int
    conventions: dict[str, Convention]
    notices: list[Notice]
    coefficients: list[Coefficient]
    terms: list[TermTest]
    fit: FitFigures


def fit_ordinary_groups(segments: Segments, confidence_level: float) -> Iterator[tuple[list[Batched], GroupEstimates]]:
    """Fit stacks of groups, in no particular order. A group that is left out must be fitted alone."""
    spec = segments.spec
    is_plain = spec.errors == "independent" and spec.variance is None and spec.time is None
    if is_plain and spec.covariance in COVARIANCES and len(spec.clusters) < 2:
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


def _fit_alike(
    segments: Segments, groups: Indices, confidence_level: float
) -> Iterator[tuple[list[Batched], GroupEstimates]]:
    if len(groups) < _FEWEST_GROUPS:
        return
    spec = segments.spec
    try:
        frame = segments.frame_of(groups)
        design, rows = build(segments.formula, frame, weights_of(frame, spec))
        clusters = Numbering(frame).of(Name(spec.clusters[0])).codes if spec.clusters else None
    except (InvalidValue, TooLarge):
        # Some group holds a bad value, which must not slow the others.
        for half in np.array_split(groups, 2):
            yield from _fit_alike(segments, half, confidence_level)
        return
    sizes = segments.used.sizes[groups]
    require_figures(int(np.sum(sizes >= rows.width)) * len(design.columns))
    if sizes.max() < rows.width or (tests := _term_positions(design)) is None:
        return
    example: tuple[LeastSquares, dict[str, Convention], list[Notice]] | None = None
    for fits in fit_runs(rows, sizes, design.intercept, spec.covariance, spec.weight_kind, clusters):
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
        batch = []
        for index, (group, highest_vif, coefficients, terms, figures) in enumerate(tables):
            notices, used = segments.notices(segments.counts[group]), conventions
            if fits.effective_clusters is not None:
                used = conventions | {"clusters": (count := int(fits.df[index]) + 1)}
                notices += few_clusters_notices("CR1", count)
                notices += few_effective_notices("CR1", design.coefficient_names, fits.effective_clusters[index])
            if highest_vif > HIGH_VIF:
                notices += inflation_notices(model, [term.vif for term in terms])
            batch.append(Batched(group, used, notices + general, coefficients, terms, figures))
        stacked = (fits.estimates, fits.roots, fits.residual_norm, fits.n - len(design.columns), fits.df)
        yield batch, GroupEstimates(groups[fits.runs], design, *stacked)


def require_figures(columns: int) -> None:
    """Refuse a result with this many coefficients over all its groups if it would be too large."""
    require("max_result_cells", FIGURES_PER_COLUMN * columns, f"Groups × coefficients × {FIGURES_PER_COLUMN}")


def _example(
    segments: Segments, group: int, confidence_level: float
) -> tuple[LeastSquares, dict[str, Convention], list[Notice]]:
    """One group by the general path, for the conventions and notices that come from the design alone."""
    model = fit_sample(segments.sample(group), segments.formula, segments.spec)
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
    errors = np.linalg.norm(fits.roots, axis=1) * fits.sigma[:, None]
    found, count = Inference.of(fits.estimates, errors, fits.df[:, None], confidence_level), len(errors)
    ratios = np.column_stack([np.full(count, np.nan), fits.spreads[:, :-1] / fits.spreads[:, -1:]])
    figures = (*vars(found).values(), found.estimate * ratios[:, design.columns])
    names, terms = design.coefficient_names, design.term_names[design.columns[0] :]
    flat = list(map(Coefficient, names * count, terms * count, *_flattened(figures), repeat(False), repeat(True)))
    return (flat[start : start + len(names)] for start in range(0, len(flat), len(names)))


def _term_tests(
    design: Design, fits: ManyFits, positions: list[tuple[list[int], list[int]]], inflation: Array
) -> Iterator[list[TermTest]]:
    count, names, dfs = len(fits.n), [term.name for term in design.terms], [len(term.columns) for term in design.terms]
    squares, f, p_values = np.array([fits.test(*each) for each in positions]).reshape(-1, 3, count).transpose(1, 2, 0)
    figures = (squares, f, p_values, squares / (squares + fits.residual_norm[:, None] ** 2), inflation)
    flat = list(map(TermTest, names * count, dfs * count, *_flattened(figures)))
    return (flat[index * len(names) : (index + 1) * len(names)] for index in range(count))


def _figures(design: Design, fits: ManyFits) -> Iterator[FitFigures]:
    n, rank = fits.n.astype(int), len(design.columns)
    df_model = rank - design.intercept
    explained, f, p_value = fits.test(range(design.intercept, rank)) if df_model else (0 * fits.n, np.nan, np.nan)
    together = FitFigures.of(
        n,
        rank,
        df_model,
        np.sqrt(explained),
        fits.residual_norm,
        FTest(f, p_value),  # type: ignore[arg-type]
        likelihood(fits.residual_norm, fits.n, rank, fits.log_precision),
    )
    return map(FitFigures, *(np.broadcast_to(column, n.shape).tolist() for column in vars(together).values()))


def _flattened(figures: Sequence[np.ndarray]) -> Iterator[list[float]]:
    return (each.ravel().tolist() for each in figures)
