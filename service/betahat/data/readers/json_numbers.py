"""JSON arrays of numbers, parsed by simdjson with no Python object for each."""

import threading

import numpy as np
from numpy.typing import NDArray

from betahat.data.cells import EXACT_INTEGERS

# simdjson's arrays of numbers take no null, so a number stands in that is too large to be accepted otherwise.
_FOR_NULL = b"1e99"
_NULL, _STAND_IN = (np.frombuffer(word, np.uint8) for word in (b"null", _FOR_NULL))
_LONGEST_ARRAY = 1 << 19
_thread = threading.local()


def parse_number_array(array: bytes) -> NDArray[np.float64] | None:
    """Read an array such as `[1.5, null, 2]`. None when it holds anything else, or is not valid JSON."""
    # simdjson would flatten a nested array. A parser never gives back the memory that a long one took.
    if len(array) > _LONGEST_ARRAY or b'"' in array or array.find(b"[", 1) >= 0:
        return None
    array, n_nulls = _without_nulls(array) if b"n" in array else (array, 0)
    if not hasattr(_thread, "parser"):
        import simdjson

        _thread.parser = simdjson.Parser()
    try:
        values = np.frombuffer(_thread.parser.parse(array).as_buffer(of_type="d")).copy()
    except (ValueError, TypeError, RuntimeError):
        return None
    if n_nulls:
        is_null = values == float(_FOR_NULL)
        if np.count_nonzero(is_null) != n_nulls:
            return None
        values[is_null] = np.nan
    # Larger numbers may be ids that a double would merge.
    return values if np.fmax.reduce(np.abs(values), initial=0) < EXACT_INTEGERS else None


def _without_nulls(array: bytes) -> tuple[bytes, int]:
    """Put the stand-in for each null, and count them. `bytes.replace` would take longer than the parser."""
    characters = np.frombuffer(array, np.uint8).copy()
    starts = np.flatnonzero(characters[: 1 - len(_NULL)] == _NULL[0])
    places, before = starts[:, None] + np.arange(len(_NULL)), characters[starts - 1]
    # One that follows a digit stays, for the parser to refuse.
    places = places[(characters[places] == _NULL).all(axis=1) & ((before <= ord(",")) | (before == ord("[")))]
    characters[places] = _STAND_IN
    return characters.tobytes(), len(places)
