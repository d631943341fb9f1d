"""Finds a large table in a JSON request without parsing it, since its reader will check every byte anyway."""

import re

import numpy as np

JSON_STRING = rb'"(?:[^"\\]++|\\.)*+"'
_PLAIN_MEMBER = rb"\s*+%b\s*+:\s*+(?:%b|[-+.\w]++|\[(?:[\s,]++|%b)*+\])\s*+," % (JSON_STRING, JSON_STRING, JSON_STRING)
_BEFORE_DATA = re.compile(rb'\s*+\{(?:%b)*+\s*+"data"\s*+:\s*+(?=\{)' % _PLAIN_MEMBER)
_BLOCK_BYTES = 1 << 17


def span_of_columns(body: memoryview) -> slice | None:
    """Find the object of columns in `data`. None if it is not surely there, or it takes a parser to find its end."""
    if not (before := _BEFORE_DATA.match(body, 0, _BLOCK_BYTES)):
        return None
    characters, n_quotes = np.frombuffer(body, np.uint8), 0
    for start in range(before.end() + 1, len(body), _BLOCK_BYTES):
        block = characters[start : start + _BLOCK_BYTES]
        # With no escape and no other brace before it, a brace after an even number of quotes closes the object.
        stops = (block - np.uint8(ord("{")) <= ord("}") - ord("{")) | (block == ord("\\"))
        first = int(stops.argmax())
        n_quotes += int(np.count_nonzero(block[: first if stops[first] else None] == ord('"')))
        if stops[first]:
            return slice(before.end(), start + first + 1) if block[first] == ord("}") and n_quotes % 2 == 0 else None
    return None
