"""Each row's residuals and influence, and the flags on those that stand out."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from scipy import special

from betahat.engine.checks.influence import Influence, influence_of
from betahat.engine.linalg.dense import Indices
from betahat.limits import checkpoint, require
from betahat.model.estimate import Estimate
from betahat.model.estimators.least_squares import LeastSquares
from betahat.model.estimators.nonlinear import Nonlinear
from betahat.model.report import Figure, Figures, Notice, RowNumbers

Flag = Literal["leverage", "studentized_residual", "cooks_distance", "dffits", "dfbetas", "covratio"]
Flags = NDArray[np.uint8]
"""One bit for each flag."""

MOST_FLAGGED = 100

_FLAGS: tuple[Flag, ...] = ("leverage", "studentized_residual", "cooks_distance", "dffits", "dfbetas", "covratio")
_FLAGS_BY_BITS = [tuple(flag for bit, flag in enumerate(_FLAGS) if bits >> bit & 1) for bits in range(2 ** len(_FLAGS))]
_MOST_LEADING_WITHOUT_DISTANCE = 20


@dataclass(frozen=True)
class Thresholds:
    """A row gets the flag of each figure whose absolute value is above its threshold."""

    leverage: Figure
    studentized_residual: Figure
    cooks_distance: Figure
    dffits: Figure
    dfbetas: Figure
    covratio: Figure
    """This one applies to the distance from 1."""


@dataclass(frozen=True)
class Observations:
    """The residuals and influence of the listed rows, as columns."""

    row: RowNumbers
    fitted: Figures
    residual: Figures
    leverage: Figures
    standardized_residual: Figures
    studentized_residual: Figures
    cooks_distance: Figures
    dffits: Figures
    covratio: Figures
    dfbetas: dict[str, Figures]
    flags: list[tuple[Flag, ...]]

    def as_table(self) -> dict[str, Any]:
        """Return flat columns, for CSV and Arrow."""
        columns = {name: column for name, column in vars(self).items() if isinstance(column, np.ndarray)}
        spelled = {flags: " ".join(flags) for flags in _FLAGS_BY_BITS}
        return {
            **columns,
            **{f"dfbetas_{name}": column for name, column in self.dfbetas.items()},
            "flags": [spelled[flags] for flags in self.flags],
        }


def influence_in(model: LeastSquares | Nonlinear, purpose: str, *, rough: bool = False) -> Influence:
    """Work out each row's influence. `purpose` names what needs the rows, should there be none."""
    data = model.rows_for(purpose)
    absorbed = model.absorbed.effects if model.absorbed else None
    return influence_of(data.rows, model.solution, model.design.intercept, data.sample.counted, absorbed, rough=rough)


def row_numbers(model: Estimate) -> Indices:
    """Return the number that each fitted row had in the data as sent."""
    return model.rows_for("Numbering the rows").sample.frame.row_numbers


def outlier_cutoff(fit: Influence, level: float) -> float:
    """Return the Bonferroni critical value for the largest |studentized residual|."""
    return float(-special.stdtrit(fit.df - 1, level / (2 * fit.n))) if fit.df > 1 else math.nan


def thresholds_for(fit: Influence, confidence_level: float) -> Thresholds:
    """Return the thresholds of R's influence.measures, which unlike 2/√n and its kin flag few rows of a sound model."""
    rank, df = fit.rank, fit.df or math.nan
    return Thresholds(
        leverage=3 * rank / fit.n,
        studentized_residual=outlier_cutoff(fit, 1 - confidence_level),
        cooks_distance=float(special.fdtri(rank, df, 0.5)),
        dffits=3 * math.sqrt(rank / df),
        dfbetas=1.0,
        covratio=3 * rank / df,
    )


def flags_of(model: LeastSquares, fit: Influence, thresholds: Thresholds) -> Flags:
    """Return, for each row, one bit for each figure that is past its threshold."""
    # No DFBETAS is larger than its row's DFFITS.
    suspects = np.flatnonzero(np.abs(fit.dffits) > thresholds.dfbetas)
    moves_estimate = np.zeros(fit.rows.n, dtype=bool)
    changes = np.abs(fit.dfbetas(model.coefficients.coordinates[:, model.reported], suspects))
    moves_estimate[suspects] = (changes > thresholds.dfbetas).any(axis=0)
    raised = (
        (fit.leverage > thresholds.leverage) | (fit.leverage == 1),
        np.abs(fit.studentized) > thresholds.studentized_residual,
        fit.cooks_distance > thresholds.cooks_distance,
        np.abs(fit.dffits) > thresholds.dffits,
        moves_estimate,
        np.abs(fit.covratio - 1) > thresholds.covratio,
    )
    flags = np.zeros(fit.rows.n, dtype=np.uint8)
    for bit, rows in enumerate(raised):
        flags |= rows.view(np.uint8) << bit
    return flags


def worst_first(fit: Influence, flags: Flags) -> Indices:
    """Order the flagged rows by Cook's distance. Rows of leverage 1 have none, and a limited number of them lead."""
    flagged = np.flatnonzero(flags)
    badness = np.nan_to_num(fit.cooks_distance[flagged], nan=-1)
    badness[np.flatnonzero(fit.leverage[flagged] == 1)[:_MOST_LEADING_WITHOUT_DISTANCE]] = np.inf
    return flagged[np.lexsort((-fit.leverage[flagged], -badness))[:MOST_FLAGGED]]


def as_sent(model: LeastSquares) -> Indices:
    """Return the fitted rows' positions in the order in which they were sent."""
    numbers = row_numbers(model)
    return np.arange(len(numbers)) if model.spec.time is None else np.argsort(numbers)


def observations_at(model: LeastSquares, fit: Influence, flags: Flags, which: Indices) -> Observations:
    """Collect the figures of the rows at these positions."""
    names = model.design.coefficient_names[model.reported]
    cells = len(which) * (10 + len(names))
    require("max_result_cells", cells, "The number of figures in `observations`")
    checkpoint()
    order = np.argsort(which, kind="stable")
    dfbetas = fit.dfbetas(model.coefficients.coordinates[:, model.reported], which[order])
    if (np.diff(which) < 0).any():
        for changes in dfbetas:
            changes[order] = changes.copy()
    return Observations(
        row=row_numbers(model)[which],
        fitted=model.observed()[which] - fit.residual[which],
        residual=fit.residual[which],
        leverage=fit.leverage[which],
        standardized_residual=fit.standardized[which],
        studentized_residual=fit.studentized[which],
        cooks_distance=fit.cooks_distance[which],
        dffits=fit.dffits[which],
        covratio=fit.covratio[which],
        dfbetas=dict(zip(names, dfbetas, strict=True)),
        flags=[_FLAGS_BY_BITS[bits] for bits in flags[which].tolist()],
    )


def name_rows(numbers: Indices, most: int = 5) -> str:
    """Name some rows for a message, as in `rows 3, 17 and 4 more`."""
    *first, last = [*map(str, numbers[:most]), *[f"{len(numbers) - most:,} more"] * (len(numbers) > most)]
    return f"rows {', '.join(first)} and {last}" if first else f"row {last}"


def undefined_figure_notices(model: Estimate, fit: Influence) -> list[Notice]:
    """Explain each kind of null among the figures of the rows."""
    notices, numbers = [], row_numbers(model)
    if fit.df and (alone := fit.leverage == 1).any():
        message = (
            f"The leverage of {name_rows(np.sort(numbers[alone]))} is 1: the fit passes through such a row whatever "
            "its response, so it has no standardized residual or influence, and PRESS is undefined. "
            "Look for a level with a single row, or a mistyped predictor."
        )
        notices.append(Notice("leverage_one", message))
    if fit.df == 1 and fit.sigma > 0:
        message = "Without any one row no residual df is left, so the figures that leave a row out are undefined."
        notices.append(Notice("one_residual_df", message))
    if (decisive := np.isinf(fit.studentized)).any():
        message = (
            f"Without {name_rows(np.sort(numbers[decisive]))} the model fits exactly, so the studentized residual, "
            "DFFITS and DFBETAS there are infinite, and given as null."
        )
        notices.append(Notice("exact_without_row", message))
    if not fit.solution.rank:
        notices.append(Notice("no_estimates", "The model estimates nothing, so Cook's distance is undefined."))
    return notices
