"""How fast the response changes with one numeric column, through every term that uses it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise, product
from typing import Literal

import numpy as np

from betahat.analyses.effects.absorbed import refuse_changing_effects
from betahat.analyses.effects.averaging import Averaging
from betahat.analyses.effects.grid import (
    Axis,
    GridFields,
    Setting,
    axes_at,
    combinations,
    numeric_axis,
    require_predictor,
    users_of,
)
from betahat.analyses.effects.linear import (
    Interval,
    averaging_notices,
    differences,
    in_percent,
    infer,
    interval_table,
    shift_notices,
    undefined_notices,
)
from betahat.analyses.examples import SAMPLE
from betahat.analyses.request import Confidence, ModelRequest
from betahat.analyses.result import Result
from betahat.data.values import label_of
from betahat.engine.covariance.inference import Inference
from betahat.engine.linalg.dense import Array
from betahat.engine.solvers.optimizers import zero_between
from betahat.errors import InvalidRequest, InvalidValue, listing, quote
from betahat.formula.calculus.derivatives import jumps
from betahat.formula.calculus.inverse import logarithm_of
from betahat.formula.functions import lags_in
from betahat.formula.syntax import Name, show
from betahat.formula.terms import columns_in
from betahat.model.estimate import Estimate
from betahat.model.report import Figure, Notice
from betahat.model.source import Source
from betahat.render.tables import INFERENCE, ResultTable, Shown, table

CURVE_POINTS = 101


class SlopesRequest(GridFields, Confidence, ModelRequest):
    """A model, and the column by which to take its slope."""

    example = {"data": SAMPLE, "formula": "price ~ area * age + district", "variable": "area", "at": {"age": [10, 40]}}
    needs_rows = True
    absorbs = True

    variable: str
    """A numeric column that the model uses."""


@dataclass
class Slope:
    """The mean derivative of the modelled response, or the difference between two."""

    name: str
    at: dict[str, Setting] | None
    over: str | None
    estimate: Figure
    std_error: Figure
    t: Figure
    df: Figure
    p_value: Figure
    ci_low: Figure
    ci_high: Figure
    percent: Interval | None
    """For a log response: the percent change for one unit at this slope."""


@dataclass
class Region:
    """A range of the moderator over which the slope has one verdict."""

    low: float
    high: float
    slope: Literal["negative", "unclear", "positive"]
    """`unclear` where its confidence interval holds 0."""


@dataclass
class JohnsonNeyman:
    """Where in the moderator's observed range the slope differs from 0."""

    moderator: str
    bounds: list[float]
    """The values at which an end of the slope's confidence interval is 0."""
    regions: list[Region]


@dataclass(frozen=True, kw_only=True)
class Slopes(Result):
    """The average slopes by one column, and the differences between them."""

    title = "Slopes"

    variable: str
    over: str | None
    slopes: list[Slope]
    contrasts: list[Slope]
    """Each later slope less each earlier one."""
    johnson_neyman: JohnsonNeyman | None
    """If the slope varies with one numeric column, and nothing else is varied."""

    def tables(self) -> list[ResultTable]:
        """Give the slopes, their differences and the Johnson–Neyman regions."""
        figures = ("name", *INFERENCE)
        tables = [
            table("slopes", f"Average slope by {self.variable}", self.slopes, *figures),
            *interval_table("percent", "Slopes in percent", self.slopes, "percent", "name"),
            table("contrasts", "Contrasts", self.contrasts, *figures),
        ]
        if found := self.johnson_neyman:
            ends = (Shown("low", f"{found.moderator} from", "value"), Shown("high", "to", "value"))
            tables.append(table("johnson_neyman", "Johnson–Neyman regions", found.regions, *ends, "slope"))
        return tables


def slopes(source: Source, request: SlopesRequest) -> Slopes:
    """Average slopes through interactions, curves and transforms."""
    source.table()
    return average_slopes(source.model(request.spec()), request)


def average_slopes(model: Estimate, request: SlopesRequest, *, with_contrasts: bool = True) -> Slopes:
    """Average the exact derivative over the rows, at each setting and in each group."""
    variable, level = request.variable, request.confidence_level
    notices = list(_require_slope(model, variable))
    axes, averaging = axes_at(model, request.at), Averaging.over(model, request.over)
    vectors = averaging.mean_rows(axes, by=variable)
    keys = list(product(combinations(axes), averaging.levels))
    names = [_name(at, request.over, group) or variable for at, group in keys]
    found = infer(model, vectors, np.arange(len(keys)), None, level)
    later, earlier, pairs = differences([f"({name})" for name in names] if with_contrasts else [])
    compared = infer(model, vectors, later, earlier, level)

    logarithm = logarithm_of(model.design.formula.response, model.design.learned)
    notices += [
        *undefined_notices(model, [found, compared]),
        *averaging_notices(averaging, axes, "slope"),
        *shift_notices(logarithm),
    ]
    rows = "all rows used" if request.over is None else "the rows at each level of `over`"
    return Slopes(
        **model.report.adding(
            *notices,
            averaged_over=rows + ", with `at` set" * bool(axes),
            slope_unit="a day" if _is_date(model, variable) else "one unit of `variable`",
            confidence_level=level,
        ),
        variable=variable,
        over=request.over,
        slopes=[
            Slope(name, *key, *figures, percent)
            for name, key, figures, percent in zip(names, keys, found.rows(), in_percent(found, logarithm), strict=True)
        ],
        contrasts=[
            Slope(name, None, None, *figures, percent)
            for name, figures, percent in zip(pairs, compared.rows(), in_percent(compared, logarithm), strict=True)
        ],
        johnson_neyman=_johnson_neyman(averaging, axes, request),
    )


def moderator_of(model: Estimate, request: SlopesRequest) -> str | None:
    """Find the one numeric column with which the slope varies: another if any, or else the variable itself."""
    design, names = model.design, model.rows_for("A slope").sample.frame.names
    numeric = {column.name for column in model.predictor.columns if column.low is not None}
    reads = [
        set() if each.levels else numeric.intersection(columns_in([each.node], names)) for each in design.variables
    ]
    used = [[index for index in term.variables if reads[index]] for term in design.terms]
    used = [indices for indices in used if any(request.variable in reads[index] for index in indices)]
    others = {name for indices in used for index in indices for name in reads[index]} - {request.variable}
    if len(others) > 1:
        # Of several, `at` picks the one that it varies or, failing that, the one that it leaves free.
        varied = {name for name in others if len(request.at.get(name, ())) > 1}
        others = varied or others - request.at.keys()
        return others.pop() if len(others) == 1 else None
    is_curved = any(len(indices) > 1 or not isinstance(design.variables[indices[0]].node, Name) for indices in used)
    return others.pop() if others else request.variable if is_curved else None


def slopes_along(
    averaging: Averaging, axes: Sequence[Axis], request: SlopesRequest, moderator: str, values: Array
) -> Inference:
    """Estimate the slope at these values of a moderator, which vary slowest, for each other setting and group."""
    others = [axis for axis in axes if axis.name != moderator]
    along = numeric_axis(moderator, values, _is_date(averaging.model, moderator))
    vectors = averaging.mean_rows([along, *others], by=request.variable)
    return infer(averaging.model, vectors, np.arange(vectors.hi.shape[1]), None, request.confidence_level)


def observed_range(model: Estimate, column: str) -> Array:
    """Give evenly spaced values from a column's least to its greatest."""
    fitted = next(each for each in model.predictor.columns if each.name == column)
    assert fitted.low is not None
    assert fitted.high is not None
    return np.linspace(fitted.low, fitted.high, CURVE_POINTS)


def _johnson_neyman(averaging: Averaging, axes: Sequence[Axis], request: SlopesRequest) -> JohnsonNeyman | None:
    moderator = moderator_of(averaging.model, request)
    if moderator is None or request.over or any(len(axis) > 1 and axis.name != moderator for axis in axes):
        return None
    grid = observed_range(averaging.model, moderator)
    try:
        return _regions(moderator, grid, partial(slopes_along, averaging, axes, request, moderator))
    except InvalidValue:
        # Such as sqrt(x) at 0: the slope is not defined over the whole range.
        return None


def _regions(moderator: str, grid: Array, at: Callable[[Array], Inference]) -> JohnsonNeyman | None:
    if np.isnan((curve := at(grid)).ci_low).any():
        return None

    def end_at(end: str, value: float) -> float:
        # A slope that the model itself makes 0 has no interval, and is a bound.
        return float(np.nan_to_num(getattr(at(np.array([value])), end)[0]))

    crossings = (
        zero_between(partial(end_at, end), grid[index], grid[index + 1], 1e-12 * np.ptp(grid))
        for end in ("ci_low", "ci_high")
        for index in np.flatnonzero(np.diff(getattr(curve, end) > 0))
    )
    bounds = sorted(bound for bound in crossings if bound is not None)
    edges = [float(grid[0]), *bounds, float(grid[-1])]
    middles = at(np.convolve(edges, [0.5, 0.5], "valid"))
    regions = [
        Region(low, high, "positive" if least > 0 else "negative" if most < 0 else "unclear")
        for (low, high), least, most in zip(pairwise(edges), middles.ci_low, middles.ci_high, strict=True)
    ]
    return JohnsonNeyman(moderator, bounds, regions)


def _require_slope(model: Estimate, variable: str) -> Iterator[Notice]:
    require_predictor(model, variable, "variable")
    refuse_changing_effects(model, [variable])
    users, names = users_of(model, variable), model.rows_for("A slope").sample.frame.names
    factors = {each.node for each in model.design.variables if each.levels}
    is_numeric = any(column.name == variable and column.low is not None for column in model.predictor.columns)
    if not is_numeric or factors.issuperset(users):
        raise InvalidRequest(
            f"{quote(variable)} enters the model as a factor, which has no slope. Use `means` for its differences."
        )
    if lagged := lags_in(users):
        message = (
            f"The slopes are those of a lasting change in {quote(variable)}: it moves in the earlier periods that "
            f"{listing(map(show, lagged))} read as well. The coefficients give each period's part."
        )
        yield Notice("lags_included", message)
    if stepped := [show(node) for node in users if jumps(node, variable, names)]:
        message = f"The slopes leave out any jump in {listing(stepped)}. `means` with `at` gives the whole change."
        yield Notice("jumps_ignored", message)


def _is_date(model: Estimate, name: str) -> bool:
    return any(column.name == name and column.type == "date" for column in model.predictor.columns)


def _name(at: dict[str, Setting] | None, over: str | None, group: str | None) -> str:
    settings = [*(at or {}).items(), *([] if group is None else [(over, group)])]
    return ", ".join(f"{column} = {label_of(value)}" for column, value in settings)
