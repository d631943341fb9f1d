"""Spreads work that releases the GIL over the processor's cores."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from itertools import pairwise
from typing import TypeVar

from betahat.limits import checkpoint

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_THREADS = min(os.cpu_count() or 1, 8)
_LEAST_SHARE = 150_000


def in_parallel(work: Callable[[_Item], _Result], items: Sequence[_Item], threaded: bool = True) -> list[_Result]:
    """Apply `work` to each item, on threads if `threaded`. They keep the request's limits."""

    def checked(item: _Item) -> _Result:
        checkpoint()
        return work(item)

    if not threaded or len(items) < 2:
        return list(map(checked, items))
    context = copy_context()
    with ThreadPoolExecutor(_THREADS) as pool:
        return list(pool.map(lambda item: context.copy().run(checked, item), items))


def is_large(n: int) -> bool:
    """Tell whether a pass over `n` rows is worth starting threads for."""
    return n >= 2 * _LEAST_SHARE


def shares(n: int) -> list[slice]:
    """Divide `n` rows among as many threads as they are worth."""
    count = max(1, min(_THREADS, n // _LEAST_SHARE))
    return [slice(*ends) for ends in pairwise(n * share // count for share in range(count + 1))]
