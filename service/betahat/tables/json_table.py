"""Tables from JSON: an object of columns, or a list of rows."""

import json
import re
from collections.abc import Iterator
from itertools import chain, repeat
from typing import Any, NoReturn

import msgspec

from betahat import limits
from betahat.errors import InvalidRequest, MalformedBody, quote
from betahat.tables.cells import Cells, CellsBuilder, PlainNumber, require_shape, require_unpacked, to_array
from betahat.tables.table import Column, Table
from betahat.tables.values import Numbers

# The decoders hold the GIL, and Python objects for one batch of this size stay in the processor's cache.
_BATCH_BYTES = 1 << 16
_OPERATIONS_PER_BYTE = 5


class _Name:
    """A key that equals no other, so that a repeated one is seen."""

    def __init__(self, _: type, text: str) -> None:
        self.text = text


_decode_any = msgspec.json.Decoder().decode
_decode_raw_columns = msgspec.json.Decoder(dict[_Name, msgspec.Raw], dec_hook=_Name).decode
_decode_complete_columns = msgspec.json.Decoder(dict[str, list[PlainNumber]]).decode
_START = re.compile(rb"\s*([\[{])")
_ROW_END = re.compile(rb"\}\s*,")
_COMMA = re.compile(rb",")


def table_from_json(raw: msgspec.Raw | bytes, field: str = "data") -> Table:
    """`field` is what messages call the table."""
    text = memoryview(raw)
    try:
        if len(text) <= _BATCH_BYTES and (table := _small_numeric_table(bytes(text))):
            return table
        limits.checkpoint(_OPERATIONS_PER_BYTE * len(text))
        if not (start := _START.match(text)):
            raise _wrong_shape(field)
        columns = _from_columns(text, field) if start[1] == b"{" else _from_rows(text, field)
    except RecursionError:
        raise InvalidRequest(f"`{field}` is nested too deeply. A cell holds one plain value.") from None
    except ValueError as error:
        raise MalformedBody(f"`{field}` is not valid JSON: {str(error)[:120]}.") from None
    if not columns:
        raise InvalidRequest(f"`{field}` has no columns. Send at least one, with a value for each row.")
    first, n_rows = next((name, cells.n_rows) for name, cells in columns.items())
    for name, cells in columns.items():
        if cells.n_rows != n_rows:
            raise InvalidRequest(
                f"In `{field}`, column {quote(name)} has {cells.n_rows} values but {quote(first)} has {n_rows}. "
                "Make them equally long, with null for a missing value."
            )
    return Table(map(Column, columns, columns.values()), n_rows)


def _small_numeric_table(text: bytes) -> Table | None:
    """The commonest request, in one call of the decoder."""
    try:
        lists = _decode_complete_columns(text)
    except ValueError:
        return None
    lengths = set(map(len, lists.values()))
    if len(lengths) != 1 or text.count(b"[") != len(lists):
        return None
    n_rows = lengths.pop()
    require_shape(n_rows, len(lists))
    columns = []
    for name, numbers in lists.items():
        values = to_array(numbers)
        columns.append(Column(name, Cells(values), Numbers(values, False)))
    return Table(columns, n_rows)


def _from_columns(text: memoryview, field: str) -> dict[str, Cells]:
    arrays = [(name.text, memoryview(raw)) for name, raw in _decode_raw_columns(text).items()]
    require_shape(0, len(arrays))
    columns: dict[str, Cells] = {}
    for name, array in arrays:
        if name in columns:
            _refuse_repeated(name, field)
        if array[:1] != b"[":
            raise InvalidRequest(
                f"In `{field}`, column {quote(name)} must be a list, with a value for each row."
            )
        builder, n_rows = CellsBuilder(), 0
        for _, items in _batches(array, _COMMA):
            builder.add(n_rows, items)
            n_rows += len(items)
            require_shape(n_rows, len(arrays))
        columns[name] = builder.finish(n_rows)
    return columns


def _from_rows(text: memoryview, field: str) -> dict[str, Cells]:
    builders: dict[str, CellsBuilder] = {}
    n_rows = n_given = 0
    for batch, rows in _batches(text, _ROW_END):
        if set(map(type, rows)) - {dict}:
            raise _wrong_shape(field)
        n_cells = sum(map(len, rows))
        if batch.count(b'":') != n_cells:
            _check_keys(batch, field)
        names = dict.fromkeys(chain.from_iterable(rows))
        builders.update({name: CellsBuilder() for name in names if name not in builders})
        n_given += n_cells
        require_shape(n_rows + len(rows), len(builders))
        require_unpacked(
            8 * ((n_rows + len(rows)) * len(builders) - n_given), "The cells that the rows leave out"
        )
        for name in names:
            limits.checkpoint()
            builders[name].add(n_rows, list(map(dict.get, rows, repeat(name))))
        n_rows += len(rows)
    for name in builders:
        name.encode()  # Refuses a lone surrogate.
    return {name: builders.pop(name).finish(n_rows) for name in list(builders)}


def _batches(array: memoryview, boundary: re.Pattern[bytes]) -> Iterator[tuple[bytes, list[Any]]]:
    """The items of a JSON array, a run at a time, each with its text.

    A cut inside a string or a nested value leaves invalid JSON, so a run that decodes was cut between items.
    """
    opening = _START.match(array)
    assert opening
    start, size = opening.end(), _BATCH_BYTES
    while True:
        limits.checkpoint()
        cut = boundary.search(array, start + size)
        batch = b"".join((b"[", array[start : cut.end() - 1], b"]") if cut else (b"[", array[start:]))
        try:
            items = _decode(batch)
        except ValueError:
            if not cut:
                raise
            size += size // 4
            continue
        yield batch, items
        if not cut:
            return
        start, size = cut.end(), _BATCH_BYTES


def _decode(batch: bytes) -> list[Any]:
    try:
        items: list[Any] = _decode_any(batch)
    except ValueError as error:
        if "range" not in str(error) and "surrogate" not in str(error) and "escape" not in str(error):
            raise
        # One odd cell, such as 1e999, must not stop a model that does not use its column.
        items = json.loads(
            batch, parse_int=lambda digits: int(digits) if len(digits) < 400 else float(digits)
        )
    return items


def _check_keys(batch: bytes, field: str) -> None:
    for pairs in json.loads(batch, object_pairs_hook=list, parse_int=len, parse_float=len):
        seen = set()
        for name, _ in pairs:
            if name in seen:
                _refuse_repeated(name, field)
            seen.add(name)


def _refuse_repeated(name: str, field: str) -> NoReturn:
    raise InvalidRequest(f"`{field}` has two columns named {quote(name)}. Rename or remove one.")


def _wrong_shape(field: str) -> InvalidRequest:
    return InvalidRequest(
        f'`{field}` must be columns, as in {{"x": [1, 2], "y": [3, 4]}}, or rows, as in [{{"x": 1, "y": 3}}].'
    )
