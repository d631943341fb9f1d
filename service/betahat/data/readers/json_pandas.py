"""The forms that pandas' to_json() writes, other than records."""

import re
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any, NamedTuple

import msgspec
import numpy as np

from betahat import limits
from betahat.data.cells import Cells, cells_of, require_few_absent, require_shape
from betahat.data.column import Column, as_declared
from betahat.data.table import Notice
from betahat.data.values import label_of

Named = list[tuple[str, Cells]]

_INDEX = "index"
_LIST_OF_LISTS = re.compile(rb"\[\s*\[")
# These forms are decoded whole, and a short row or key takes this many times its text as Python objects.
_OBJECT_BYTES_PER_BYTE = 20


class JsonColumns(NamedTuple):
    """The columns in a JSON text, and what became of its index."""

    columns: Named
    index_names: Sequence[str] = ()
    notices: Sequence[Notice] = ()


class _Split(msgspec.Struct, forbid_unknown_fields=True):
    columns: list[str | int]
    data: list[list[Any]]
    index: list[Any] = []


class _Constraints(msgspec.Struct):
    enum: list[str | bool | int | float] | None = None


class _Field(msgspec.Struct):
    name: str | int
    constraints: _Constraints | None = None
    ordered: bool = False
    tz: str | None = None


class _Schema(msgspec.Struct):
    fields: list[_Field]
    primary_key: list[str | int] | str = msgspec.field(default="", name="primaryKey")
    pandas_version: str | None = None


def pandas_columns(
    members: dict[str, msgspec.Raw], read_rows: Callable[[memoryview], dict[str, Cells]]
) -> JsonColumns | None:
    """Read the members of an object as the form `table`, `split`, `index` or `columns`. None if it is none of them."""
    starts = {bytes(memoryview(raw)[:1]) for raw in members.values()}
    try:
        if members.keys() == {"schema", "data"} and starts == {b"{", b"["}:
            schema = msgspec.json.decode(members["schema"], type=_Schema)
            return _from_table(schema, read_rows(memoryview(members["data"])))
        if {"columns", "data"} <= members.keys() <= {"columns", "data", _INDEX} and _LIST_OF_LISTS.match(
            memoryview(members["data"])
        ):
            _reserve(members)
            parts = {name: msgspec.json.decode(raw) for name, raw in members.items()}
            return _from_split(msgspec.convert(parts, _Split))
        if starts == {b"{"}:
            _reserve(members)
            return _from_objects({name: msgspec.json.decode(raw) for name, raw in limits.paced([*members.items()])})
    except msgspec.ValidationError:
        pass
    return None


def _reserve(members: dict[str, msgspec.Raw]) -> None:
    limits.reserve(_OBJECT_BYTES_PER_BYTE * sum(map(len, members.values())), "The decoded JSON")


def _from_objects(outer: dict[str, dict[str, Any]]) -> JsonColumns:
    inner = list(dict.fromkeys(chain.from_iterable(outer.values())))
    # pandas numbers the rows, so numbers outside and names inside mean that each object is a row.
    holds_rows = all(map(str.isdigit, outer)) and not any(map(str.isdigit, inner))
    names, index = (inner, list(outer)) if holds_rows else (list(outer), inner)
    require_shape(len(index), len(names))
    require_few_absent(len(outer) * len(inner) - sum(map(len, outer.values())))
    columns = []
    for name in limits.paced(names):
        items = [row.get(name) for row in outer.values()] if holds_rows else list(map(outer[name].get, index))
        columns.append((name, cells_of(items)))
    return _with_index(columns, cells_of(index))


def _from_split(split: _Split) -> JsonColumns | None:
    if set(map(len, split.data)) - {len(split.columns)} or len(split.index) not in (0, len(split.data)):
        return None
    require_shape(len(split.data), len(split.columns))
    columns = [
        (str(name), cells_of([row[position] for row in split.data]))
        for position, name in enumerate(limits.paced(split.columns))
    ]
    return _with_index(columns, cells_of(split.index))


def _from_table(schema: _Schema, rows: dict[str, Cells]) -> JsonColumns:
    for field in schema.fields:
        if (cells := rows.get(name := str(field.name))) is None:
            continue
        if field.constraints and field.constraints.enum is not None:
            rows[name] = as_declared(cells, tuple(map(label_of, field.constraints.enum)) if field.ordered else ())
        elif field.tz:
            rows[name] = _in_zone(name, cells, field.tz)
    if schema.primary_key == [_INDEX] and _INDEX in rows:
        index = rows.pop(_INDEX)
        return _with_index(list(rows.items()), index)
    return JsonColumns(list(rows.items()), list(map(str, schema.primary_key)) if schema.pandas_version else ())


def _in_zone(name: str, cells: Cells, zone: str) -> Cells:
    """The moments are written in UTC, and the schema names their zone."""
    from betahat.data.readers.arrow_cells import cells_in_zone

    column = Column(name, cells)
    return cells_in_zone(column.numbers_where_possible()[0].values, zone) if column.describe()[0] == "date" else cells


def _with_index(columns: Named, index: Cells) -> JsonColumns:
    """An index of dates becomes a column. Any other is left out, with a notice unless it just counts the rows."""
    column = Column(_INDEX, index)
    kind = column.describe()[0]
    if kind == "date" and _INDEX not in dict(columns):
        return JsonColumns([*columns, (_INDEX, index)], [_INDEX])
    if kind == "number" and (column.numbers_where_possible()[0].values == np.arange(index.n_rows)).all():
        return JsonColumns(columns)
    message = "The pandas index was left out. To use it, call reset_index() first."
    return JsonColumns(columns, notices=[Notice("row_names", message)])
