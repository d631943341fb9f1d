"""Compared models as a paper prints them: a column for each, with standard errors beneath the estimates."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from betahat.limits import checkpoint
from betahat.render.digits import show_cell
from betahat.render.tables import USUAL, ResultTable, ShownColumn, Values

if TYPE_CHECKING:
    from betahat.analyses.selection.compare import ComparedModel, NestedTest

_FIGURES = ("n", "r_squared", "adj_r_squared", "sigma", "aic", "bic")
_TEST = {"f": "F against the previous", "df": "df", "df_residual": "Denominator df", "p_value": "p"}


def side_by_side(models: Sequence[ComparedModel], tests: Sequence[NestedTest | None]) -> ResultTable:
    """Lay out the estimates, then each model's figures and covariance, then its test against the one before."""
    names = list(dict.fromkeys(each.name for model in models for each in model.coefficients))
    tested = _TEST if any(tests) else {}
    data: dict[str, Values] = {
        "name": [*(name for name in names for _ in range(2)), *[""] * (len(_FIGURES) + len(tested))],
        "statistic": [*["estimate", "std_error"] * len(names), *_FIGURES, *tested],
    }
    labels = [*(label for name in names for label in (name, "")), *(USUAL[key][0] for key in _FIGURES), "Covariance"]
    columns = [ShownColumn("", [*labels, *tested.values()])]
    for number, (model, test) in enumerate(zip(models, [None, *tests], strict=True), 1):
        checkpoint()
        own = {each.name: each for each in model.coefficients}
        values: list[float | None] = []
        cells: list[str] = []
        for each in map(own.get, names):
            estimate, error = (each.estimate, each.std_error) if each else (None, None)
            values += [estimate, error]
            cells += [
                show_cell(estimate, "estimate", error),
                f"({show_cell(error, 'estimate', error)})" if each else "",
            ]
        values += [*(getattr(model, key) for key in _FIGURES), *(getattr(test, key, None) for key in tested)]
        cells += [show_cell(getattr(model, key), USUAL[key][1]) for key in _FIGURES]
        cells += [str(model.conventions["covariance"])]
        cells += [show_cell(getattr(test, key, None), USUAL[key][1]) for key in tested]
        data[f"model_{number}"] = values
        columns.append(ShownColumn(f"({number})", cells, "verbatim"))
    notes = ["Standard errors are in parentheses."]
    return ResultTable("comparison", "", data, columns, notes, rules=[2 * len(names), len(labels)])
