"""Whether the groups have the same coefficients: Chow's test, for the whole model and for each term."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from scipy import special

from betahat.engine.covariance.inference import f_statistic
from betahat.engine.linalg.dense import Array, Indices, length, power_of_two, triangle, triangles_of
from betahat.engine.linalg.least_squares import least_squares
from betahat.engine.linalg.rows import Indicators, Rows
from betahat.engine.linalg.solution import Extra, solve
from betahat.errors import InvalidValue, NotEstimable, TooLarge, listing
from betahat.formula.design import Design, build
from betahat.formula.syntax import Name
from betahat.limits import checkpoint
from betahat.model.covariance import estimate_covariance
from betahat.model.estimators.least_squares import LeastSquares
from betahat.model.report import Figure, Notice
from betahat.model.sample import Sample, weighted_sample
from betahat.model.segments import Segments

ALL = "(all)"

# The joint model is a by-product, so it must stay small: in columns, and in rows times columns squared.
_MOST_JOINT_COLUMNS, _MOST_JOINT_PRODUCTS = 400, 2e10
_SINGULAR = 1e-12
# How far noise in the covariances lifts a Wald statistic, in its standard deviations under a true null.
_ROUGH_EXCESS, _USELESS_EXCESS = 0.25, 1.0
# The second is Bartlett's statistic per df for two equal groups whose sigmas are in the ratio 1.4.
_UNEQUAL_LEVEL, _UNEQUAL_PER_DF = 0.001, 0.055


@dataclass
class Difference:
    """The F test that a term's coefficients are the same in every group, while the others are free to differ."""

    term: str
    """`(all)` for every coefficient at once."""
    df: int
    df_residual: Figure
    f: Figure
    p_value: Figure


@dataclass(frozen=True)
class GroupEstimates:
    """The coefficients of some groups with one design, stacked along the first axis."""

    groups: Indices
    design: Design
    values: Array
    roots: Array
    """Group × coordinate × coefficient: a root of the covariance over sigma²."""
    residual_norm: Array
    df_residual: Array
    df: Array
    """The degrees of freedom of the covariance."""

    @classmethod
    def of(cls, group: int, model: LeastSquares) -> "GroupEstimates":
        """Take the estimates of one fitted group."""
        covariance, coordinates = model.covariance, model.coefficients.coordinates
        roots = np.zeros((len(model.design.columns),) * 2)
        roots[: len(coordinates)] = coordinates if covariance.root is None else covariance.root @ coordinates
        roots[:, covariance.is_unsupported(coordinates)] = np.nan
        figures = (model.coefficients.values, roots, model.solution.residual_norm, model.df_residual, covariance.df)
        return cls(np.array([group]), model.design, *(np.array([each], dtype=float) for each in figures))


def differences(segments: Segments, stacks: Sequence[GroupEstimates]) -> tuple[list[Difference], list[Notice]]:
    """Test the fitted groups against each other, from their own estimates if those can be compared."""
    groups = np.sort(np.concatenate([np.zeros(0, np.intp), *(stack.groups for stack in stacks)]))
    if len(groups) < 2:
        return [], []
    owners = np.repeat(np.arange(len(groups), dtype=np.int32), segments.used.sizes[groups])
    design, dfs = stacks[0].design, np.concatenate([stack.df for stack in stacks])
    try:
        are_alike = all(_is_coded_like(design, stack) for stack in stacks)
        if are_alike and not segments.spec.clusters:
            tests = list(_from_estimates(segments, stacks))
        else:
            sample = weighted_sample(segments.frame_of(groups), segments.spec, segments.all_counts)
            is_shared = any(_spans(sample.numbering.of(Name(name)).codes, owners) for name in segments.spec.clusters)
            tests = list(
                _from_estimates(segments, stacks) if are_alike and not is_shared else _jointly(segments, sample, owners)
            )
            dfs = np.array([tests[0].df_residual]) if is_shared else dfs
    except (NotEstimable, InvalidValue, TooLarge) as error:
        untested = [Difference(name, 0, np.nan, np.nan, np.nan) for name in (ALL, *dict.fromkeys(_terms(design)))]
        return untested, [Notice("differences_undefined", f"The groups are not tested against each other. {error}")]
    tests, notices = (tests, _spread_notices(stacks)) if _is_pooled(segments) else _checked(tests, dfs, len(groups))
    if undefined := [test.term for test in tests if np.isnan(test.f)]:
        message = (
            f"In `differences`, the test of {listing(undefined)} is null: the groups have too few rows or clusters "
            "to estimate its covariance, or cannot differ in it."
        )
        notices.append(Notice("differences_undefined", message))
    return tests, notices


def _terms(design: Design) -> list[str]:
    return design.term_names[design.columns[0] :]


def _is_pooled(segments: Segments) -> bool:
    """Whether sigma means the same in every group, so that they can share one."""
    spec = segments.spec
    return spec.covariance == "classical" and spec.errors == "independent" and spec.variance is None


def _is_coded_like(design: Design, stack: GroupEstimates) -> bool:
    other = stack.design
    is_same = other is design or (other.names, other.reference_levels) == (design.names, design.reference_levels)
    return is_same and not other.learned and not np.isnan(stack.values).any()


def _spans(clusters: np.typing.NDArray[np.int32], owners: np.typing.NDArray[np.int32]) -> bool:
    """Whether some cluster has rows in two groups."""
    owner_of = np.zeros(clusters.max() + 1, dtype=owners.dtype)
    owner_of[clusters] = owners
    return bool((owner_of[clusters] != owners).any())


def _from_estimates(segments: Segments, stacks: Sequence[GroupEstimates]) -> Iterator[Difference]:
    """Independent groups need no rows: the test is of their estimates about the best common value."""
    values, roots, norms, df_residual, dfs = (
        np.concatenate([getattr(stack, name) for stack in stacks])
        for name in ("values", "roots", "residual_norm", "df_residual", "df")
    )
    sigma = length(norms) / np.sqrt(df_residual.sum()) if _is_pooled(segments) else norms / np.sqrt(df_residual)
    roots *= np.reshape(sigma, (-1, 1, 1))
    terms = np.array(_terms(stacks[0].design))
    # Clusters within groups add up, and together lose one df.
    denominator = float(dfs.sum() + (len(dfs) - 1) * bool(segments.spec.clusters))
    for name in (ALL, *dict.fromkeys(terms.tolist())):
        checkpoint()
        chosen = np.flatnonzero((terms == name) | (name == ALL))
        df = (len(values) - 1) * len(chosen)
        f, p_value = f_statistic(_scatter(values[:, chosen], roots[:, :, chosen]), df, denominator)
        yield Difference(name, df, denominator, float(f), float(p_value))


def _scatter(values: Array, roots: Array) -> float:
    """The root of the least Σ(b − μ)′V⁻¹(b − μ) over the groups, or NaN if some V is singular."""
    errors = np.abs(roots).max(axis=1)
    unit = power_of_two(errors.min(axis=0))
    upper = triangles_of(roots / unit)
    if not (np.abs(upper.diagonal(0, 1, 2)) > _SINGULAR * errors / unit).all():
        return np.nan
    # From the most precise group, whose rounding would otherwise count the most.
    departures = (values - values[errors[:, 0].argmin()]) / unit
    whiteners = np.linalg.inv(upper).swapaxes(1, 2) if upper.shape[1] > 1 else 1 / upper
    whitened = np.concatenate([whiteners, whiteners @ departures[:, :, None]], axis=2)
    return float(triangle([np.asarray(whitened, float).reshape(-1, whitened.shape[2]).T])[-1, -1])


def _jointly(segments: Segments, sample: Sample, owners: np.typing.NDArray[np.int32]) -> Iterator[Difference]:
    """By one model in which every term interacts with the group."""
    spec, count = segments.spec, int(owners[-1]) + 1
    why = (
        "They share clusters, or their coefficients differ in meaning (see `poly`, `scale`, and levels that some lack),"
    )
    if spec.errors == "ar1" or spec.covariance == "HAC" or spec.variance is not None:
        raise NotEstimable(f"{why} and one model of all groups cannot have each one's series or `variance`.")
    design, common = build(segments.formula, sample.frame, sample.weights, sample.multiplicities)
    width = count * len(design.columns)
    if width > _MOST_JOINT_COLUMNS or common.n * width**2 > _MOST_JOINT_PRODUCTS:
        raise NotEstimable(f"{why} and one model of all groups is too large. Fit it with `anova`, or merge groups.")
    group = Indicators(owners - 1, count - 1)
    crossed = [(*part, group) for part in [()] * design.intercept + list(common.parts[:-1])]
    rows = Rows(common.n, (*common.parts[:-1], *crossed, common.parts[-1]), common.weights)
    fit, first = least_squares(rows, design.intercept), design.columns[0]
    solution, columns = fit.solution, range(first, rows.width - 1)
    covariance = estimate_covariance(spec, sample, rows, fit.factor, solution).covariance

    def added_by(start: int, stop: int) -> Extra:
        positions = list(range(start - first, stop - first))
        if not solution.involvement[:, positions].any():
            return solution.dropping(positions)
        last = solve(fit.factor, [*(each for each in columns if not start <= each < stop), *range(start, stop)])
        return solution.rebased(last.sequential(len(columns) - len(positions), len(columns)), last)

    starts = rows.starts[len(common.parts) - 1 : -1]
    spans = [(starts[0], starts[-1]), *pairwise(starts)]
    for name, span in zip((ALL, *dict.fromkeys(_terms(design))), spans, strict=True):
        checkpoint()
        test = covariance.f_test(extra := added_by(*span))
        yield Difference(name, extra.df, covariance.denominator_df(extra), test.f, test.p_value)


def _checked(tests: Sequence[Difference], dfs: Array, count: int) -> tuple[list[Difference], list[Notice]]:
    """Blank the tests that the groups are too small for. `dfs` are those of the covariances that were estimated."""
    checked, rough = [], []
    for test in tests:
        # An estimated covariance of order q on m df lifts the statistic's mean by q(q + 1)/(m - q - 1), as in T².
        order = test.df / (count - 1) if len(dfs) > 1 else test.df
        lifts = order * (order + 1) / np.maximum(dfs - order - 1, 0) * (1 - 1 / count)
        excess = lifts.sum() / np.sqrt(2 * test.df)
        checked.append(test if excess < _USELESS_EXCESS else replace(test, f=np.nan, p_value=np.nan))
        if excess > _ROUGH_EXCESS and not np.isnan(checked[-1].f):
            rough.append(test.term)
    message = (
        f"In `differences`, the p-value of {listing(rough)} is too small: few rows or clusters back its covariance."
    )
    return checked, [Notice("differences_rough", message)] if rough else []


def _spread_notices(stacks: Sequence[GroupEstimates]) -> list[Notice]:
    """Warn against the pooled sigma where the groups' own differ both surely, by Bartlett's test, and by much."""
    norms, dfs = (
        np.concatenate([getattr(stack, name) for stack in stacks]) for name in ("residual_norm", "df_residual")
    )
    norms, dfs = norms[norms > 0], dfs[norms > 0]
    if len(dfs) < 2:
        return []
    statistic = -dfs @ np.log((norms / length(norms)) ** 2 * dfs.sum() / dfs)
    statistic /= 1 + ((1 / dfs).sum() - 1 / dfs.sum()) / (3 * (len(dfs) - 1))
    if special.chdtrc(len(dfs) - 1, statistic) > _UNEQUAL_LEVEL or statistic < _UNEQUAL_PER_DF * dfs.sum():
        return []
    message = "`differences` takes sigma to be the same in every group, but it is not. Use `covariance` HC3."
    return [Notice("differences_rough", message)]
