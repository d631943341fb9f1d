"""What pandas adds to an Arrow table: its index, its categories and its periods."""

import re
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from betahat.data.cells import EXACT_INTEGERS, Cells
from betahat.data.readers.arrow_cells import ONLY_ENCODED, cells_from_arrow, declared_cells, doubles

_UNNAMED_INDEX = re.compile(r"__index_level_\d+__")
_FREQUENCY = re.compile(rb'"freq": ?"\d*([A-Za-z]+)(?:-([A-Z]{3}))?"')
_MONTHS = (b"JAN", b"FEB", b"MAR", b"APR", b"MAY", b"JUN", b"JUL", b"AUG", b"SEP", b"OCT", b"NOV", b"DEC")
_WEEKDAYS = (b"SUN", b"MON", b"TUE", b"WED", b"THU", b"FRI", b"SAT")
_MONTHS_PER_PERIOD = {b"Y": 12, b"A": 12, b"Q": 3, b"M": 1}
_PERIODS_PER_DAY = {b"D": 1, b"h": 24, b"H": 24, b"min": 1440, b"T": 1440, b"s": 86_400, b"S": 86_400}
_FARTHEST_MONTH = 10**6


class _Range(msgspec.Struct):
    name: Any
    start: int
    stop: int
    step: int

    def has_length(self, n_rows: int) -> bool:
        is_sound = self.step != 0 and max(map(abs, (self.start, self.stop, self.step))) < EXACT_INTEGERS
        return is_sound and len(range(self.start, self.stop, self.step)) == n_rows


class _PandasColumn(msgspec.Struct):
    field_name: Any = None
    name: Any = None
    pandas_type: str | None = None
    metadata: dict[str, Any] | None = None


class _Metadata(msgspec.Struct):
    index_columns: list[str | _Range] = []
    columns: list[_PandasColumn] = []
    creator: dict[str, Any] = {}


class PandasNotes:
    """Reads a table's fields in the light of its pandas metadata, which may be absent."""

    def __init__(self, schema: pa.Schema) -> None:
        try:
            self._notes = msgspec.json.decode((schema.metadata or {}).get(b"pandas", b"{}"), type=_Metadata)
        except (ValueError, RecursionError):
            self._notes = _Metadata()
        self._is_ordered = {
            str(column.field_name or column.name): bool((column.metadata or {}).get("ordered"))
            for column in self._notes.columns
            if column.pandas_type == "categorical"
        }

    def holds_row_names(self, field: Any) -> bool:
        """Tell whether a field is an index that has no name and does not hold dates."""
        # fastparquet stores an index that has no name as "index".
        is_renamed = self._notes.creator.get("library") == "fastparquet" and self._notes.index_columns == ["index"]
        is_unnamed = _UNNAMED_INDEX.fullmatch(field.name) or (is_renamed and field.name == "index")
        return bool(is_unnamed) and not pa.types.is_temporal(field.type) and not _frequency(field)

    def is_index(self, name: str) -> bool:
        """Tell whether the field of this name holds the index, or a level of it."""
        return name in self._notes.index_columns

    def named_ranges(self, n_rows: int) -> dict[str, Cells]:
        """Make a column of each RangeIndex that has a name, since only its ends are stored."""
        return {
            str(index.name): Cells(index.start + index.step * np.arange(n_rows, dtype=np.float64))
            for index in self._notes.index_columns
            if isinstance(index, _Range) and index.name is not None and index.has_length(n_rows)
        }

    def cells(self, field: Any, column: Any) -> Cells:
        """Make the cells of one field."""
        is_dictionary = pa.types.is_dictionary(column.type)
        if field.name in self._is_ordered:
            return declared_cells(column, self._is_ordered[field.name])
        if is_dictionary and ONLY_ENCODED.keys().isdisjoint(field.metadata or ()):
            return declared_cells(column, column.type.ordered)
        frequency = _frequency(field)
        return (frequency and _period_starts(column, *frequency.groups())) or cells_from_arrow(column)


def _frequency(field: Any) -> re.Match[bytes] | None:
    """The type of a period is known to Arrow only once pandas has been imported, and is else left as metadata."""
    kind, metadata = field.type, field.metadata or {}
    if getattr(kind, "extension_name", "") == "pandas.period":
        return _FREQUENCY.search(kind.__arrow_ext_serialize__())
    if metadata.get(b"ARROW:extension:name") == b"pandas.period" and kind == pa.int64():
        return _FREQUENCY.search(metadata.get(b"ARROW:extension:metadata", b""))
    return None


def _period_starts(column: Any, unit: bytes, last: bytes | None) -> Cells | None:
    """Periods are counted from the one that holds 1970-01-01. `last` is the month or weekday that they end with."""
    counts = doubles(pa.chunked_array([getattr(chunk, "storage", chunk) for chunk in column.chunks], pa.int64()))
    if unit in _MONTHS_PER_PERIOD:
        months = counts * _MONTHS_PER_PERIOD[unit] + (_MONTHS.index(last) - 11 if last in _MONTHS else 0)
        starts = np.nan_to_num(months).clip(-_FARTHEST_MONTH, _FARTHEST_MONTH).astype("datetime64[M]")
        days = np.where(np.isnan(months), np.nan, starts.astype("datetime64[D]").astype(np.float64))
    elif unit == b"W" and last in _WEEKDAYS:
        days = 7 * counts - 10 + _WEEKDAYS.index(last)
    elif unit in _PERIODS_PER_DAY:
        days = counts / _PERIODS_PER_DAY[unit]
    else:
        return None
    return Cells(np.where(np.abs(days) >= 30 * _FARTHEST_MONTH, np.inf, days), is_date=True)
