"""Replays a design on new rows. A row that cannot be used gets a status, and harms no other."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from betahat.data.table import Table
from betahat.data.values import Categories, Numbers
from betahat.engine.linalg.double_double import DoubleDouble
from betahat.engine.linalg.rows import Rows
from betahat.errors import InvalidRequest, InvalidValue, UnknownColumn, quote
from betahat.formula.design import require_room
from betahat.formula.evaluation import Evaluator
from betahat.formula.frame import Frame, missing_in, relabel
from betahat.formula.functions import column_of
from betahat.formula.gaps import gaps_by_column
from betahat.formula.syntax import show
from betahat.formula.terms import column_uses
from betahat.limits import require
from betahat.model.predictor import InputColumn, Predictor

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class NewRows:
    rows: Rows
    """With minus the offset for a response, so that a row's residual is minus its prediction."""
    missing: Mask
    unknown_level: Mask
    out_of_domain: Mask
    out_of_range: Mask


@dataclass(frozen=True)
class _NewFrame(Frame):
    """Reads each column as the type it had when fitted, whatever these few rows look like."""

    is_new: ClassVar[bool] = True
    read_columns: dict[str, Numbers | Categories] = field(default_factory=dict)
    spellings: Mapping[str | None, tuple[str, ...]] = field(default_factory=dict)

    fitted_names: Collection[str] = ()

    @property
    def names(self) -> Collection[str]:
        # Otherwise a stray column called pi would stand in for the constant.
        return self.fitted_names

    def gaps(self, name: str, as_categories: bool = False) -> Mask | None:
        return missing_in(self.read(name, as_categories))

    def read(self, name: str, as_categories: bool = False) -> Numbers | Categories:
        if not as_categories and name in self.read_columns:
            return self.read_columns[name]
        return self.spelt(name)[0]

    def spelt(self, name: str) -> tuple[Categories, Mask]:
        return self.table.column(name).categories_where_possible(self.spellings.get(name, ()))


def read_numbers(table: Table, column: InputColumn) -> tuple[Numbers, Mask]:
    """The numbers of a column of `new_data`, and which of its cells held something else."""
    numbers, unreadable = table.column(column.name).numbers_where_possible()
    if numbers.is_date and column.type == "number":
        raise InvalidValue(f"Column {quote(column.name)} of `new_data` holds dates, but was fitted on numbers.")
    return replace(numbers, is_date=column.type == "date"), unreadable


def replay(predictor: Predictor, table: Table) -> NewRows:
    design, n = predictor.design, table.n_rows
    formula, fitted = design.formula, {column.name: column for column in predictor.columns}
    require("max_design_cells", n * len(design.columns), "Rows of `new_data` × design columns")
    require_room(formula, n)
    spellings = {column_of(each.node): each.levels for each in design.variables if each.levels}
    frame = _NewFrame(table, spellings=spellings, fitted_names=fitted)
    missing, unknown, undefined, outside = np.zeros((4, n), dtype=bool)
    empty: dict[str, Mask] = {}

    expressions = (*formula.variables, *formula.offsets)
    for name, as_categories in dict.fromkeys(use for node in expressions for use in column_uses(node, fitted)):
        if name not in table.columns:
            raise UnknownColumn(name, table.columns, "`new_data`")
        column = None if as_categories else fitted.get(name)
        if column is None or column.type in ("category", "boolean"):
            read, unreadable = frame.spelt(name)
            empty[name] = (read.codes < 0) & ~unreadable
            undefined |= unreadable
            if column is not None and column.type == "boolean":
                lowered = replace(read, levels=tuple(level.lower() for level in read.levels))
                read = Categories(relabel(lowered, ("false", "true")), ("false", "true"), is_boolean=True)
                unknown |= (read.codes < 0) & ~unreadable & ~empty[name]
                frame.read_columns[name] = read
            continue
        numbers, unreadable = read_numbers(table, column)
        frame.read_columns[name] = numbers
        empty[name] = np.isnan(numbers.values) & ~unreadable
        undefined |= unreadable
        if column.low is not None and column.high is not None:
            outside |= (numbers.values < column.low) | (numbers.values > column.high)

    evaluator = Evaluator(frame, strict=False, learned=design.learned)
    for name, rows in gaps_by_column(evaluator, expressions).items():
        missing |= rows & empty[name]
    values: list[DoubleDouble | Categories] = []
    for variable in design.variables:
        value = evaluator.variable(variable.node)
        if isinstance(value, Categories) != (variable.levels is not None):
            raise InvalidRequest(f"`model` is damaged: {quote(show(variable.node))} is not of the type that it says.")
        if isinstance(value, Categories) and variable.levels:
            codes = relabel(value, variable.levels)
            unknown |= (codes < 0) & (value.codes >= 0)
            undefined |= value.codes < 0
            value = Categories(np.maximum(codes, 0), variable.levels)
        values.append(value)
    response = DoubleDouble(np.zeros(n))
    for offset in formula.offsets:
        response -= evaluator.numbers(offset)
    return NewRows(design.rows(values, response), missing, unknown, undefined, outside)
