"""The tables of a result, said once for every format.

    def tables(self) -> list[ResultTable]:
        return [
            table("coefficients", "Coefficients", self.coefficients, "name", *INFERENCE),
            table("fit", "Fit", self.fit, "n", "r_squared", "sigma"),
        ]

CSV and data frames get every field of the source under its JSON name. People see the fields that are named.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from betahat.render.digits import DisplayStyle, show_cell, show_level

Values = NDArray[Any] | Sequence[Any]

INFERENCE = ("estimate", "std_error", "t", "df", "p_value", "ci_low", "ci_high")


class Shown(NamedTuple):
    """A field to show under a heading or in a style other than its usual one."""

    key: str
    heading: str | None = None
    style: DisplayStyle | None = None


USUAL: dict[str, tuple[str, DisplayStyle]] = {
    "name": ("", "text"),
    "row": ("Row", "value"),
    "label": ("", "text"),
    "statistic": ("Statistic", "number"),
    "cooks_distance": ("Cook's D", "share"),
    "dffits": ("DFFITS", "number"),
    "dfbetas": ("DFBETAS", "number"),
    "covratio": ("COVRATIO", "number"),
    "n": ("n", "count"),
    "estimate": ("Estimate", "estimate"),
    "std_error": ("Std. error", "estimate"),
    "ci_low": ("CI low", "estimate"),
    "ci_high": ("CI high", "estimate"),
    "pi_low": ("PI low", "estimate"),
    "pi_high": ("PI high", "estimate"),
    "original_pi_low": ("Original PI low", "number"),
    "original_pi_high": ("Original PI high", "number"),
    "t": ("t", "statistic"),
    "f": ("F", "statistic"),
    "df": ("df", "df"),
    "df_model": ("Model df", "df"),
    "df_residual": ("Residual df", "df"),
    "p_value": ("p", "p_value"),
    "adjusted_p_value": ("Adjusted p", "p_value"),
    "ss": ("Sum of squares", "number"),
    "ms": ("Mean square", "number"),
    "ss_error": ("SSE", "number"),
    "sigma": ("Residual SD", "number"),
    "std_dev": ("SD", "number"),
    "r_squared": ("R²", "share"),
    "adj_r_squared": ("Adjusted R²", "share"),
    "within_r_squared": ("Within R²", "share"),
    "partial_r_squared": ("Partial R²", "share"),
    "predicted_r_squared": ("Predicted R²", "share"),
    "log_likelihood": ("Log-likelihood", "statistic"),
    "aic": ("AIC", "statistic"),
    "bic": ("BIC", "statistic"),
    "vif": ("VIF", "statistic"),
    "press": ("PRESS", "number"),
    "rmse": ("RMSE", "number"),
    "mae": ("MAE", "number"),
    "mse": ("MSE", "number"),
    "gcv": ("GCV", "number"),
    "effective_df": ("Effective df", "statistic"),
    "rho": ("ρ", "share"),
}
_BOUNDS = ("ci_low", "ci_high", "pi_low", "pi_high")


@dataclass(frozen=True)
class ShownColumn:
    """One column as people see it."""

    heading: str
    values: Values
    style: DisplayStyle = "text"
    std_errors: Values | None = None
    """They set the digits of an estimate."""
    is_bound: bool = False
    """Whether it is one end of an interval, whose heading takes the confidence level."""

    def cells(self, rows: int) -> list[str]:
        """Write the first rows as text."""
        values = _listed(self.values[:rows])
        errors = [None] * len(values) if self.std_errors is None else _listed(self.std_errors[:rows])
        return [show_cell(value, self.style, error) for value, error in zip(values, errors, strict=True)]


@dataclass(frozen=True)
class ResultTable:
    """One table of a result: its data with every digit, and the columns that people see."""

    name: str
    title: str
    data: Mapping[str, Values]
    columns: Sequence[ShownColumn]
    notes: Sequence[str] = ()
    rules: Sequence[int] = field(default=(), kw_only=True)
    """The rows that have a line above them."""
    on_request: bool = field(default=False, kw_only=True)
    """Whether it is detail that is shown only to those who name it."""

    def __len__(self) -> int:
        return len(self.columns[0].values) if self.columns else 0

    def at_level(self, confidence_level: float) -> "ResultTable":
        """Put the confidence level in the headings of the intervals."""
        level = show_level(confidence_level)
        columns = [replace(each, heading=f"{level} {each.heading}") if each.is_bound else each for each in self.columns]
        return replace(self, columns=columns)


def table(
    name: str, title: str, source: Any, *shown: str | Shown, notes: Sequence[str] = (), on_request: bool = False
) -> ResultTable:
    """Make a table from a list of records, one record, or a record of equally long columns.

    A record is a dataclass or a mapping. One inside another is flattened, as `percent.estimate`. Without `shown`, every
    field is shown. A field with nothing in it is not, nor is a `df` beside `t` that is the same in every row.
    """
    data, notes = columns_of(source), list(notes)
    wanted = [Shown(each) if isinstance(each, str) else each for each in shown or data]
    wanted = [each for each in wanted if each.key in data and not _is_empty(data[each.key])]
    if {"t", "df"} <= {each.key for each in wanted} and len(dfs := {df for df in data["df"] if df and df == df}) == 1:
        wanted = [each for each in wanted if each.key != "df"]
        notes.insert(0, f"t has {show_cell(dfs.pop(), 'df')} degrees of freedom.")
    return ResultTable(name, title, data, [_column(data, each) for each in wanted], notes, on_request=on_request)


def matrix_table(
    name: str,
    title: str,
    rows: Values,
    columns: Sequence[str],
    matrix: NDArray[Any],
    style: DisplayStyle = "number",
    label: str = "name",
) -> ResultTable:
    """Make a table of a matrix whose rows and columns have names."""
    while label in columns:
        label += "_"
    data: dict[str, Values] = {label: rows, **dict(zip(columns, matrix.T, strict=True))}
    shown = [ShownColumn(heading, values, style) for heading, values in zip(columns, matrix.T, strict=True)]
    return ResultTable(
        name, title, data, [ShownColumn("", rows, "number" if isinstance(rows, np.ndarray) else "text"), *shown]
    )


def columns_of(source: Any) -> dict[str, Values]:
    """Turn what `table` takes into flat columns."""
    if isinstance(source, Sequence):
        records = [dict(_flattened(record)) for record in source]
        keys = dict.fromkeys(key for record in records for key in record)
        # A record that is absent from some rows is None there, and must not become a column of its own.
        nested = {key.rpartition(".")[0] for key in keys}
        return {key: [_joined(record.get(key)) for record in records] for key in keys if key not in nested}
    flat = dict(_flattened(source or {}))
    columns: dict[str, Values] = {key: value for key, value in flat.items() if isinstance(value, np.ndarray | list)}
    return columns or columns_of([flat] if flat else [])


def _flattened(record: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    items = (
        record.items() if isinstance(record, Mapping) else ((f.name, getattr(record, f.name)) for f in fields(record))
    )
    for key, value in items:
        if isinstance(value, Mapping) or is_dataclass(value):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value.item() if isinstance(value, np.generic) else value


def _column(data: Mapping[str, Values], shown: Shown) -> ShownColumn:
    values = data[shown.key]
    parent, dot, last = shown.key.rpartition(".")
    heading, style = USUAL.get(last) or (last.replace("_", " ").capitalize(), _style_of(values))
    style = shown.style or style
    if parent:
        heading = f"{parent.replace('_', ' ').capitalize()}: {last}"
    errors = _std_errors(data, parent + dot) if style == "estimate" else None
    is_bound = shown.key in _BOUNDS and shown.heading is None
    return ShownColumn(heading if shown.heading is None else shown.heading, values, style, errors, is_bound)


def _std_errors(data: Mapping[str, Values], prefix: str) -> Values | None:
    """The standard errors beside an estimate, or else a quarter of the width of its interval."""
    if f"{prefix}std_error" in data:
        return data[f"{prefix}std_error"]
    for interval in ("ci", "pi"):
        if (low := data.get(f"{prefix}{interval}_low")) is not None:
            with np.errstate(all="ignore"):
                width: NDArray[np.float64] = np.asarray(data[f"{prefix}{interval}_high"], float) - np.asarray(
                    low, float
                )
            return width / 4
    return None


def _style_of(values: Values) -> DisplayStyle:
    first = next(value for value in values if value is not None)
    if isinstance(first, float | np.floating):
        return "number"
    return "count" if isinstance(first, int | np.integer) and not isinstance(first, bool) else "text"


def _is_empty(values: Values) -> bool:
    if isinstance(values, np.ndarray) and values.dtype.kind == "f":
        return bool(np.isnan(values).all())
    return all(value is None or value != value or value == "" for value in values)


def _listed(values: Values) -> list[Any]:
    return values.tolist() if isinstance(values, np.ndarray) else [_joined(value) for value in values]


def _joined(value: Any) -> Any:
    return ", ".join(map(str, value)) if isinstance(value, list | tuple) else value
