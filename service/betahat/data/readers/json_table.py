"""Tables from JSON: an object of columns, a list of rows, or one of the forms that pandas writes."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import chain, repeat, starmap
from operator import attrgetter
from typing import Any, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from betahat import limits
from betahat.data.cells import (
    Cells,
    CellsBuilder,
    PlainNumber,
    require_equal_lengths,
    require_few_absent,
    require_shape,
    to_array,
)
from betahat.data.readers.json_numbers import parse_number_array
from betahat.data.readers.json_pandas import JsonColumns, Named, pandas_columns
from betahat.data.table import Column, Table
from betahat.data.values import Numbers
from betahat.errors import InvalidRequest, MalformedBody, quote

_Batch = TypeVar("_Batch")

# The decoders hold the GIL, and Python objects for one batch of this size stay in the processor's cache.
_BATCH_BYTES = 1 << 17
_BYTES_WORTH_SIMDJSON = 1 << 12
_MOST_STRUCT_FIELDS = 200
_MOST_INTEGER_DIGITS = 400

_START = re.compile(rb"\s*([\[{])")
_KEY = re.compile(rb'\s*("(?:[^"\\]|\\.)*+")\s*:\s*(?=\[)')
_AFTER_COLUMN = re.compile(rb"\s*(?:(,)|\}\s*\Z)")
_ROW_END = re.compile(rb"\}\s*,")
_NO_ITEM = re.compile(rb"\s*+[\],]")
_COMMA = re.compile(rb",")


class _Name:
    """A key that equals no other, so that a repeated one is seen."""

    def __init__(self, _: type, text: str) -> None:
        self.text = text


_decode_any = msgspec.json.Decoder().decode
_decode_raw_columns = msgspec.json.Decoder(dict[_Name, msgspec.Raw], dec_hook=_Name).decode
_decode_complete_columns = msgspec.json.Decoder(dict[str, list[PlainNumber]]).decode


def table_from_json(raw: msgspec.Raw | bytes | memoryview, field: str = "data") -> Table:
    """Read a table. `field` is what messages call it. `new_data` may also be one row, as in {"x": 5}."""
    text = memoryview(raw)
    try:
        if len(text) <= _BATCH_BYTES and (table := _small_numeric_table(bytes(text))):
            return table
        limits.checkpoint()
        if not (start := _START.match(text)):
            raise _wrong_shape(field)
        if start[1] == b"{":
            columns, index_names, notices = _from_object(text, start.end(), field)
        else:
            columns, index_names, notices = JsonColumns(list(_from_rows(text, start.end(), field).items()))
    except RecursionError:
        raise InvalidRequest(f"`{field}` is nested too deeply. A cell holds one plain value.") from None
    except ValueError as error:
        raise MalformedBody(
            f"`{field}` is not valid JSON: {_first_fault(text, error)}. JSON has no NaN, Infinity or "
            "comments; write null for a missing value."
        ) from None
    names = [name for name, _ in columns]
    _refuse_repeats(names, field)
    n_rows = require_equal_lengths(names, [cells.n_rows for _, cells in columns], f"`{field}`")
    return Table(starmap(Column, columns), n_rows, notices, index_names=index_names)


def _small_numeric_table(text: bytes) -> Table | None:
    """The commonest request, in one call of the decoder."""
    n_lists = text.count(b"[")
    if len(text) > n_lists * _BYTES_WORTH_SIMDJSON:
        return None
    try:
        lists = _decode_complete_columns(text)
    except ValueError:
        return None
    lengths = set(map(len, lists.values()))
    if len(lengths) != 1 or n_lists != len(lists):
        return None
    n_rows = lengths.pop()
    require_shape(n_rows, len(lists))
    matrix = to_array([*chain(*lists.values())]).reshape(len(lists), n_rows)
    lows, highs = (pick.reduce(matrix, axis=1, initial=np.nan).tolist() for pick in (np.fmin, np.fmax))
    found = zip(lists, matrix, zip(lows, highs, strict=True), strict=True)
    return Table([Column(name, Cells(values), Numbers(values, False), ends) for name, values, ends in found], n_rows)


def _from_object(text: memoryview, start: int, field: str) -> JsonColumns:
    if len(text) > _BATCH_BYTES:
        with suppress(ValueError):
            return JsonColumns(_decode_columns(list(_split_at_brackets(text, start)), field))
    members = [(name.text, raw) for name, raw in _decode_raw_columns(text).items()]
    _refuse_repeats((name for name, _ in members), field)
    found = pandas_columns(dict(members), lambda rows: _from_rows(rows, 1, field))
    return found or JsonColumns(_decode_columns([(name, memoryview(raw)) for name, raw in members], field))


def _split_at_brackets(text: memoryview, start: int) -> Iterator[tuple[str, memoryview]]:
    """Takes each column to end at its first "]", which saves a pass. A wrong guess leaves invalid JSON."""
    characters = np.frombuffer(text, np.uint8)
    n_columns = 0
    while key := _KEY.match(text, start):
        require_shape(0, n_columns := n_columns + 1)
        end, step = key.end(), 1 << 12
        while end < len(text) and not (found := characters[end : end + step] == ord("]")).any():
            end, step = end + step, min(2 * step, _BATCH_BYTES)
        if end >= len(text) or not (after := _AFTER_COLUMN.match(text, end + int(found.argmax()) + 1)):
            break
        yield _decode_any(key[1]), text[key.end() : after.start()]
        if not after[1]:
            return
        start = after.end()
    raise ValueError("not an object of flat lists")


def _decode_columns(arrays: list[tuple[str, memoryview]], field: str) -> Named:
    require_shape(0, len(arrays))
    columns = []
    for name, array in arrays:
        if field == "new_data" and array[0] not in b"[{":
            array = memoryview(b"[%b]" % bytes(array))
        if array[0] != ord("["):
            raise InvalidRequest(f"In `{field}`, column {quote(name)} must be a list, with one value per row.")
        builder, n_rows = CellsBuilder(), 0
        for items in _batches(array, 1, _COMMA, _decode_column_batch):
            if isinstance(items, list):
                builder.add(n_rows, items)
            else:
                builder.add_numbers(n_rows, items)
            n_rows += len(items)
            require_shape(n_rows, len(arrays))
        columns.append((name, builder.finish(n_rows)))
    return columns


def _decode_column_batch(batch: bytes) -> list[Any] | NDArray[np.float64]:
    values = parse_number_array(batch) if len(batch) >= _BYTES_WORTH_SIMDJSON else None
    return _decode(batch) if values is None else values


def _from_rows(text: memoryview, opening: int, field: str) -> dict[str, Cells]:
    builders: dict[str, CellsBuilder] = {}
    n_rows = n_given = 0
    usual_names: tuple[str, ...] = ()

    def decode(batch: bytes) -> tuple[int, int, Iterable[tuple[str, list[Any]]]]:
        """How many rows and cells there are, and each column's items."""
        nonlocal usual_names
        # Every key ends so; a surplus is a repeated key, or else harmless.
        n_keys = _count_keys(batch)
        if usual_names and (structs := _decode_structs(batch, usual_names)):
            getters = (attrgetter(f"f{index}") for index in range(len(usual_names)))
            n_found, n_cells = len(structs), len(structs) * len(usual_names)
            columns = zip(usual_names, (list(map(getter, structs)) for getter in getters), strict=True)
        else:
            rows = _decode(batch)
            if set(map(type, rows)) - {dict}:
                raise _wrong_shape(field)
            names = tuple(dict.fromkeys(chain.from_iterable(rows)))
            n_found, n_cells = len(rows), sum(map(len, rows))
            columns = zip(names, (list(map(dict.get, rows, repeat(name))) for name in names), strict=True)
            builders.update({name: CellsBuilder() for name in names if name not in builders})
            is_regular = n_cells == n_found * len(names) and len(names) <= _MOST_STRUCT_FIELDS
            usual_names = names if is_regular else ()
        if n_keys != n_cells:
            for pairs in json.loads(batch, object_pairs_hook=list, parse_int=len, parse_float=len):
                _refuse_repeats((name for name, _ in pairs), field)
        return n_found, n_cells, columns

    for n_found, n_cells, columns in _batches(text, opening, _ROW_END, decode):
        start, n_rows, n_given = n_rows, n_rows + n_found, n_given + n_cells
        require_shape(n_rows, len(builders))
        require_few_absent(n_rows * len(builders) - n_given)
        for name, items in columns:
            limits.checkpoint()
            builders[name].add(start, items)
    return {name: builders.pop(name).finish(n_rows) for name in list(builders)}


def _count_keys(batch: bytes) -> int:
    if len(batch) < 1 << 12:
        return batch.count(b'":')
    characters = np.frombuffer(batch, np.uint8)
    return int(np.count_nonzero((characters[:-1] == ord('"')) & (characters[1:] == ord(":"))))


def _decode_structs(batch: bytes, names: tuple[str, ...]) -> list[Any] | None:
    """Rows that all have just these keys, without a dict for each. None for any others."""
    try:
        rows: list[Any] = _struct_decoder(names).decode(batch)
    except ValueError:
        return None
    return rows


@lru_cache(maxsize=8)
def _struct_decoder(names: tuple[str, ...]) -> msgspec.json.Decoder[Any]:
    renamed = {f"f{index}": name for index, name in enumerate(names)}
    row: Any = msgspec.defstruct("Row", list(renamed), rename=renamed, forbid_unknown_fields=True, gc=False)
    return msgspec.json.Decoder(list[row])


def _batches(
    array: memoryview, start: int, boundary: re.Pattern[bytes], decode: Callable[[bytes], _Batch]
) -> Iterator[_Batch]:
    """The items of a JSON array from `start` on, a run at a time.

    A cut inside a string or a nested value leaves invalid JSON, so a run that decodes was cut between items.
    """
    size, opening = _BATCH_BYTES, start
    while True:
        limits.checkpoint()
        cut = boundary.search(array, start + size)
        run = (array[start : cut.end() - 1], b"]") if cut else (array[start:],)
        if start > opening and _NO_ITEM.match(array, start):
            raise ValueError("a comma with no item after it")
        try:
            batch = decode(b"".join((b"[", *run)))
        except ValueError:
            if not cut:
                raise
            size += size // 2
            continue
        yield batch
        if not cut:
            return
        start, size = cut.end(), _BATCH_BYTES


def _decode(batch: bytes) -> list[Any]:
    try:
        items: list[Any] = _decode_any(batch)
    except msgspec.ValidationError:
        # A number out of range, such as 1e999, must not stop a model that does not use its column.
        msgspec.json.decode(batch, type=msgspec.Raw)
        items = json.loads(batch, parse_int=lambda n: int(n) if len(n) < _MOST_INTEGER_DIGITS else float(n))
    return items


def _first_fault(text: memoryview, in_batch: ValueError) -> str:
    """With its position in the whole text."""
    try:
        msgspec.json.decode(text, type=msgspec.Raw)
    except (ValueError, RecursionError) as error:
        return str(error).removeprefix("JSON is malformed: ")
    return "it is not UTF-8" if isinstance(in_batch, UnicodeError) else "a value cannot be read"


def _refuse_repeats(names: Iterable[str], field: str) -> None:
    seen = set()
    for name in names:
        if name in seen:
            raise InvalidRequest(f"`{field}` has two columns named {quote(name)}. Rename or remove one.")
        seen.add(name)


def _wrong_shape(field: str) -> InvalidRequest:
    return InvalidRequest(
        f'`{field}` must be columns, as in {{"x": [1, 2], "y": [3, 4]}}, or rows, as in [{{"x": 1, "y": 3}}].'
    )
