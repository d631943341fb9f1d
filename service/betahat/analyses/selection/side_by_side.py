"""Compared models as a paper prints them: a column for each, with standard errors beneath the estimates."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from betahat.limits import checkpoint
from betahat.render.digits import show_cell
from betahat.render.footnotes import footnotes
from betahat.render.tables import USUAL, ResultTable, ShownColumn, Values

if TYPE_CHECKING:
    from betahat.analyses.prediction.metrics import Metrics
    from betahat.analyses.selection.compare import ComparedModel
    from betahat.analyses.selection.nesting import NestedTest

_FIGURES = ("n", "r_squared", "adj_r_squared", "within_r_squared", "sigma", "aic", "bic")
_HELD_OUT = ("rmse", "mae", "r_squared")
_TEST = {"f": "F against the previous", "df": "df", "df_residual": "Denominator df", "p_value": "p"}


def side_by_side(models: Sequence[ComparedModel], tests: Sequence[NestedTest | None]) -> ResultTable:
    """Lay out the estimates, then each model's figures and covariance, then its test against the one before."""
    names = list(dict.fromkeys(each.name for model in models for each in model.coefficients))
    tested = _TEST if any(tests) else {}
    effects = list(dict.fromkeys(each.name for model in models for each in model.absorbed))
    figures = [key for key in _FIGURES if effects or key != "within_r_squared"]
    errors, units = _held_out_errors(models)
    held_out = _HELD_OUT if errors else ()
    statistics = [*figures, *(f"cv_{key}" for key in held_out), *tested]
    data: dict[str, Values] = {
        "name": [*(name for name in names for _ in range(2)), *effects, *[""] * len(statistics)],
        "statistic": [*["estimate", "std_error"] * len(names), *["absorbed_levels"] * len(effects), *statistics],
    }
    labels = [*(label for name in names for label in (name, "")), *(f"{name} effects" for name in effects)]
    labels += [*(USUAL[key][0] for key in figures), *(f"Held-out {USUAL[key][0]}" for key in held_out), "Covariance"]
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
        levels = {each.name: each.levels for each in model.absorbed}
        values += map(levels.get, effects)
        cells += ["Yes" if name in levels else "No" for name in effects]
        own_figures = [(key, getattr(model, key)) for key in figures]
        own_figures += [(key, getattr(errors[number - 1], key)) for key in held_out]
        values += [*(value for _, value in own_figures), *(getattr(test, key, None) for key in tested)]
        cells += [show_cell(value, USUAL[key][1]) for key, value in own_figures]
        cells += [str(model.conventions["covariance"])]
        cells += [show_cell(getattr(test, key, None), USUAL[key][1]) for key in tested]
        data[f"model_{number}"] = values
        columns.append(ShownColumn(f"({number})", cells, "verbatim"))
    rules = sorted({2 * len(names), 2 * len(names) + len(effects), len(labels)})
    notes = ["Standard errors are in parentheses.", *units]
    # What the models have in common is in the result's own footnotes.
    shared = [
        each for each in models[0].conventions.items() if all(each in model.conventions.items() for model in models)
    ]
    for number, model in enumerate(models, 1):
        apart = dict(each for each in model.conventions.items() if each not in shared)
        notes += [f"({number}) {note}" for note in footnotes(apart, ())]
    return ResultTable("comparison", "", data, columns, notes, rules=rules)


def _held_out_errors(models: Sequence[ComparedModel]) -> tuple[list[Metrics], list[str]]:
    """Each model's cross-validated errors, with transforms undone where the responses differ, and a note of that."""
    errors = [model.cross_validation for model in models if model.cross_validation]
    if not errors or len({model.formula.partition(" ~ ")[0] for model in models}) == 1:
        return errors, []
    units = [model.original_scale.of if model.original_scale else model.formula.partition(" ~ ")[0] for model in models]
    undone = [model.original_scale or each for model, each in zip(models, errors, strict=True)]
    return undone, [f"Held-out errors are in the units of {', '.join(units) if len(set(units)) > 1 else units[0]}."]
