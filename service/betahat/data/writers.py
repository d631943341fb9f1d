"""Per-row results as CSV or Arrow."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from betahat import limits
from betahat.data.arrow import to_stream

ResultColumns = Mapping[str, NDArray[Any] | Sequence[str]]

# A spreadsheet runs a cell that starts with one of these, even inside quotes, unless an apostrophe leads.
_FORMULA_START = r"^(\s*[-=+@＝＋－＠]|[\t\r\n])"


def write_csv(columns: ResultColumns) -> bytes:
    """UTF-8, with the shortest digits that read back to the same double, and nothing for NaN."""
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
    """An Arrow IPC stream, with null for NaN."""
    import pyarrow as pa

    limits.checkpoint()
    return to_stream(pa.table(list(map(_to_arrow, columns.values())), names=list(columns)))


def _to_arrow(column: NDArray[Any] | Sequence[str]) -> Any:
    import pyarrow as pa

    if not isinstance(column, np.ndarray) or column.dtype.kind in "OUT":
        return pa.array(column.tolist() if isinstance(column, np.ndarray) else column, pa.string())
    return pa.array(column, mask=~np.isfinite(column) if column.dtype.kind == "f" else None)
