"""Each term's Shapley (LMG) share of R², and how firmly the rows establish it."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from betahat.analyses.selection.candidates import candidates_of
from betahat.engine.covariance.inference import share
from betahat.engine.linalg.dense import Array
from betahat.engine.search import shapley
from betahat.engine.search.resampling import resampled
from betahat.engine.search.subsets import Candidates
from betahat.errors import InvalidRequest, TooSlow, count_of
from betahat.limits import require
from betahat.model.estimators.least_squares import LeastSquares
from betahat.model.report import Convention, Figure, Notice

Direction = Literal["positive", "negative"]

# Counts of matrix entries, and no clock, choose between all orders and sampled ones, so that a seed gives one answer.
_MOST_EXACT_ENTRIES = 1.5e9
_SAMPLED_ENTRIES = 5e7
# A resample counts every order if that takes no more entries than this many sampled ones.
_MOST_ORDERS_WORTH = 1024
_FEWEST_ORDERS, _MOST_ORDERS = 32, 8192
_ORDERS_PER_RESAMPLE = 64
_FEWEST_IN_A_TAIL = 5


@dataclass
class TermImportance:
    """One term's part of R²."""

    term: str
    direction: Direction | None
    """The sign of the term's coefficient; null for a term of several columns, or part of a curve or an interaction."""
    shapley_r_squared: Figure
    share: Figure
    """Of the model's R²."""
    rank: int | None
    """1 for the largest."""
    sampling_error: Figure
    """The Monte Carlo standard error of `shapley_r_squared`; 0 when every order was counted."""
    ci_low: Figure
    """With `resamples`: the percentile interval of `shapley_r_squared`."""
    ci_high: Figure
    share_ci_low: Figure
    share_ci_high: Figure
    ranks_first: Figure
    """The share of resamples in which the term is the largest. Ties are split."""
    rank_low: Figure
    """The percentile interval of `rank`."""
    rank_high: Figure


@dataclass(frozen=True)
class Shares:
    """How one fit's R² is shared out, with what a result says of it."""

    terms: list[TermImportance]
    r_squared: float
    notices: list[Notice]
    conventions: dict[str, Convention]


def share_out(model: LeastSquares, resamples: int, seed: int, confidence_level: float) -> Shares:
    """Give each term's Shapley share of the fit's R², with intervals if there are resamples."""
    terms, count = model.design.terms, len(model.design.terms)
    require("max_resamples", resamples, "`resamples`")
    require("max_result_cells", resamples * count, "Resamples × terms")
    if resamples:
        model.rows_for("`resamples`")
    if not terms:
        raise InvalidRequest("The model has no terms to share R² among. Add some to the formula.")
    r_squared = share(model.regression.norm, model.solution.residual_norm)
    values, errors, stability = np.full(count, np.nan), np.full(count, np.nan), np.full((7, count), np.nan)
    notices: list[Notice] = []
    conventions: dict[str, Convention] = {"importance": "LMG; margins enter before their interactions"}
    if model.total_norm:
        candidates = candidates_of(model, model.spans_constant)
        for_orders, for_resamples = np.random.default_rng(seed).spawn(2)
        values, errors, conventions["orders"] = _shares(candidates, for_orders)
        if conventions["orders"] != "all":
            conventions["seed"] = seed
            message = (
                f"There are too many orders to count, so the shares average {conventions['orders']:,} random ones. "
                f"The largest `sampling_error` is {errors.max():.2g}."
            )
            notices.append(Notice("sampled_orders", message))
        if resamples:
            draws = _bootstrap(model, candidates, values, resamples, for_resamples)
            stability = _stability(draws, confidence_level) if len(draws) else stability
            notices += _bootstrap_notices(len(draws), resamples, confidence_level)
            resampled_unit = "rows" if model.spec.cluster is None else "clusters"
            conventions |= {"bootstrap": f"percentile, of {resampled_unit}", "resamples": len(draws), "seed": seed}
            conventions["confidence_level"] = confidence_level
        if r_squared < 1e-28:
            r_squared, values = 0, np.zeros(count)
            notices.append(Notice("nothing_explained", "R² is 0, so no term has a `share` of it."))
    ranks = _ranks(values[None])[0].tolist() if r_squared > 0 else [None] * count
    figures = zip(values.tolist(), (values / r_squared).tolist(), ranks, errors.tolist(), *stability, strict=True)
    shares = [
        TermImportance(term.name, direction, *row)
        for term, row, direction in zip(terms, figures, _directions(model), strict=True)
    ]
    return Shares(shares, r_squared, notices, conventions)


def _directions(model: LeastSquares) -> Iterator[Direction | None]:
    """A coefficient's sign is the direction of the effect only where no other column moves with its own."""
    design, estimable = model.design, model.estimable
    names = model.data.sample.frame.names if model.data else ()
    read = [design.columns_read_by(term, names) for term in design.terms]
    readers = Counter(name for columns in read for name in columns)
    for term, columns in zip(design.terms, read, strict=True):
        position = term.columns[0] - design.columns[0]
        is_alone = all(readers[name] == 1 for name in columns) or (
            len(term.variables) > 1 and not design.containers[term.name]
        )
        value = (
            model.coefficients.values[position] if is_alone and len(term.columns) == 1 and estimable[position] else 0
        )
        yield "positive" if value > 0 else "negative" if value < 0 else None


def _order_entries(candidates: Candidates) -> int:
    return int(candidates.matrix.shape[1] ** 2)


def _shares(candidates: Candidates, random: np.random.Generator) -> tuple[Array, Array, int | str]:
    if shapley.exact_entries(candidates) <= _MOST_EXACT_ENTRIES:
        values = shapley.over_all_orders(candidates)(candidates.matrix[None], candidates.tolerances[None])[0]
        return values, np.zeros_like(values), "all"
    count = 2 * int(np.clip(_SAMPLED_ENTRIES / _order_entries(candidates), _FEWEST_ORDERS, _MOST_ORDERS) // 2)
    return *shapley.sample_orders(candidates, count, random).estimate(), count


def _bootstrap(
    model: LeastSquares, candidates: Candidates, values: Array, resamples: int, random: np.random.Generator
) -> Array:
    """One row of shares for each resample that has an R²."""
    for_orders, for_rows = random.spawn(2)
    correction: Array | float = 0
    if shapley.exact_entries(candidates) <= _MOST_ORDERS_WORTH * _order_entries(candidates):
        averaging = shapley.over_all_orders(candidates)
    else:
        # The same few orders for every resample, less the error that they make on the rows themselves.
        orders = shapley.sample_orders(candidates, _ORDERS_PER_RESAMPLE, for_orders)
        averaging, correction = orders.shares, values - orders.estimate()[0]
    solution = model.about_mean.solution if model.spans_constant else model.solution
    rows, draw = model.rows_for("`resamples`").rows, _drawing(model, for_rows)
    stacks = resampled(candidates, rows, solution, model.spans_constant, draw, resamples)
    try:
        draws = np.vstack([np.zeros((0, len(values))), *(averaging(*each) for each in stacks)])
    except TooSlow:
        raise TooSlow(
            "Sharing out R² would take too long. Ask for fewer `resamples`, use fewer terms or rows, "
            "or raise BETAHAT_MAX_COMPUTE_SECONDS."
        ) from None
    return np.asarray(np.clip(draws + correction, 0, 1))


def _drawing(model: LeastSquares, random: np.random.Generator) -> Callable[[], Array]:
    sample = model.rows_for("`resamples`").sample

    def times_drawn(count: int) -> Array:
        return np.bincount(random.integers(count, size=count), minlength=count).astype(float)

    if model.spec.cluster is not None:
        clusters = sample.categories(model.spec.clusters[0])
        return lambda: times_drawn(len(clusters.levels))[clusters.codes]
    if sample.counted and (copies := sample.weights) is not None:
        return lambda: random.multinomial(model.n, copies / model.n) / copies
    return lambda: times_drawn(sample.frame.n)


def _ranks(draws: Array) -> np.typing.NDArray[np.intp]:
    """Within each row, from 1 for the largest. Values that differ by rounding share the better rank."""
    ordered = np.sort(-draws, axis=1)
    return np.array([np.searchsorted(row, -draw * (1 + 1e-9)) + 1 for row, draw in zip(ordered, draws, strict=True)])


def _stability(draws: Array, confidence_level: float) -> Array:
    tails, ranks = [(1 - confidence_level) / 2, (1 + confidence_level) / 2], _ranks(draws)
    totals, is_first = draws.sum(axis=1, keepdims=True), ranks == 1
    return np.vstack(
        [
            np.quantile(draws, tails, axis=0),
            np.quantile(draws / np.where(totals > 0, totals, np.inf), tails, axis=0),
            (is_first / is_first.sum(axis=1, keepdims=True)).mean(axis=0),
            np.quantile(ranks, tails, axis=0, method="inverted_cdf"),
        ]
    )


def _bootstrap_notices(used: int, resamples: int, confidence_level: float) -> list[Notice]:
    notices = [
        Notice(
            "interval_not_a_test",
            "Chance alone explains some R², more so in a resample and for a term of many columns. "
            "So even a term with no effect has an interval above 0.",
        )
    ]
    if used < resamples:
        message = f"In {count_of(resamples - used, 'resample')} the response did not vary. Such resamples are left out."
        notices.append(Notice("resamples_dropped", message))
    if used < (enough := round(2 * _FEWEST_IN_A_TAIL / (1 - confidence_level))):
        message = f"Intervals at this level are rough with fewer than {enough:,} `resamples`."
        notices.append(Notice("few_resamples", message))
    return notices
