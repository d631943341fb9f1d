"""Writes columns as CSV, Arrow or a data frame, a whole column at a time."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from betahat import limits
from betahat.data.arrow import to_stream

ResultColumns = Mapping[str, NDArray[Any] | Sequence[Any]]

# A spreadsheet runs a cell that starts with one of these, even inside quotes, unless an apostrophe leads.
_FORMULA_START = r"^(\s*[-=+@＝＋－＠]|[\t\r\n])"


def write_csv(columns: ResultColumns) -> bytes:
    """Write UTF-8, with the shortest digits that read back to the same double, and nothing for NaN."""
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.csv

    limits.checkpoint()
    arrays = [
        pc.replace_substring_regex(array, _FORMULA_START, r"'\1") if pa.types.is_string(array.type) else array
        for array in map(_to_arrow, columns.values())
    ]
    names = [re.sub(_FORMULA_START, r"'\1", name) for name in columns]
    sink = pa.BufferOutputStream()
    pyarrow.csv.write_csv(pa.table(arrays, names=names), sink)
    return sink.getvalue().to_pybytes()


def write_arrow(columns: ResultColumns) -> bytes:
    """Write an Arrow IPC stream, with null for NaN."""
    limits.checkpoint()
    return to_stream(arrow_table(columns))


def arrow_table(columns: ResultColumns) -> Any:
    """Make a `pyarrow.Table`, with null for NaN."""
    import pyarrow as pa

    return pa.table(list(map(_to_arrow, columns.values())), names=list(columns))


def _to_arrow(column: NDArray[Any] | Sequence[Any]) -> Any:
    import pyarrow as pa
    import pyarrow.compute as pc

    if isinstance(column, np.ndarray) and column.dtype.kind not in "OUT":
        return pa.array(column, mask=~np.isfinite(column) if column.dtype.kind == "f" else None)
    array: Any = pa.array(column.tolist() if isinstance(column, np.ndarray) else column)
    if pa.types.is_list(array.type):
        return pc.binary_join(array.cast(pa.list_(pa.string())), pa.scalar(" "))
    if pa.types.is_floating(array.type):
        return pc.if_else(pc.is_finite(array), array, None)
    return array.cast(pa.string()) if pa.types.is_null(array.type) else array
