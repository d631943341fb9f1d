"""Spreads per-column work that releases the GIL over the processor's cores."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

from betahat import limits

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_MOST_THREADS = 8
ROWS_WORTH_THREADS = 20_000


def map_columns(work: Callable[[_Item], _Result], columns: Sequence[_Item], is_large: bool) -> list[_Result]:
    def checked(column: _Item) -> _Result:
        limits.checkpoint()
        return work(column)

    if not is_large:
        return list(map(checked, columns))
    context = copy_context()
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
        return list(pool.map(lambda column: context.copy().run(checked, column), columns))
