"""Long JSON arrays of numbers, parsed by Arrow: no Python object per cell, and the GIL is released."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from betahat.data.cells import EXACT_INTEGERS

_NULL = np.frombuffer(b"null", np.uint8)


def parse_number_run(run: memoryview) -> NDArray[np.float64] | None:
    """The items of `1.5, null, 2`. None when there is anything else, or more than one space between them."""
    text = np.frombuffer(run, np.uint8)
    commas = np.flatnonzero(text == ord(","))
    # Arrow wants strings end to end, so each separator is a string too, marked as null.
    offsets = np.empty(2 * len(commas) + 2, np.int32)
    starts, ends = offsets[::2], offsets[1::2]
    starts[0], starts[1:] = 0, commas + 1
    ends[:-1], ends[-1] = commas, len(text)
    if starts[-1] == len(text):
        return None
    if text[starts[-1]] == ord(" "):
        starts += text[starts] == ord(" ")
    valid = np.zeros(len(offsets) - 1, np.bool_)
    valid[::2] = True
    nulls = np.empty(0, np.intp)
    if (text == ord("n")).any():
        nulls = np.flatnonzero(ends - starts == len(_NULL))
        nulls = nulls[(text[starts[nulls, None] + np.arange(len(_NULL))] == _NULL).all(axis=1)]
        valid[2 * nulls] = False
    buffers: Any = [pa.py_buffer(part) for part in (np.packbits(valid, bitorder="little").data, offsets.data, run)]
    try:
        parsed: Any = pa.Array.from_buffers(pa.string(), len(valid), buffers).cast(pa.float64())
    except pa.ArrowInvalid:
        return None
    values = np.frombuffer(parsed.buffers()[1], np.float64, len(valid))[::2].copy()
    values[nulls] = 0
    if not -EXACT_INTEGERS < values.min() <= values.max() < EXACT_INTEGERS:
        return None
    values[nulls] = np.nan
    return values
