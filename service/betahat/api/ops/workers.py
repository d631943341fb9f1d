"""Where work runs: on one of a few threads."""

import asyncio
import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from time import monotonic
from typing import TypeVar

import numpy as np
from starlette.requests import ClientDisconnect
from starlette.types import Receive

from betahat.errors import Busy
from betahat.limits import Budget, within
from betahat.settings import Settings

T = TypeVar("T")


class Workers:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._pool = ThreadPoolExecutor(settings.threads, thread_name_prefix="betahat")
        self._free = asyncio.Semaphore(settings.threads)
        self._unfinished = 0

    async def on_thread(self, work: Callable[[], T], receive: Receive, claim: Callable[[int], None] | None = None) -> T:
        """The work stops at its next checkpoint once its time is up or its client has gone."""
        with self._waiting_place():
            return await self._watched(work, receive, claim)

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    @contextmanager
    def _waiting_place(self) -> Iterator[None]:
        if self._unfinished >= self._settings.threads + self._settings.max_waiting:
            raise Busy("Too many requests are waiting. Try again shortly, or raise BETAHAT_MAX_WAITING.")
        self._unfinished += 1
        try:
            yield
        finally:
            self._unfinished -= 1

    async def _watched(self, work: Callable[[], T], receive: Receive, claim: Callable[[int], None] | None) -> T:
        budget = Budget(self._settings, reserve=claim and (lambda nbytes, _: claim(int(nbytes))))
        waiting = asyncio.timeout(self._settings.max_compute_seconds)
        started = gone = False

        async def watch_client() -> None:
            nonlocal gone
            while (await receive())["type"] != "http.disconnect":
                pass
            gone = True
            budget.deadline = -math.inf
            if not started and not waiting.expired():
                waiting.reschedule(0)

        watcher = asyncio.create_task(watch_client())
        try:
            try:
                async with waiting:
                    await self._free.acquire()
            except TimeoutError:
                raise Busy("No thread came free in time. Try again shortly, or raise BETAHAT_THREADS.") from None
            started = True
            try:
                if not gone:
                    budget.deadline = monotonic() + self._settings.max_compute_seconds
                return await asyncio.get_running_loop().run_in_executor(self._pool, _under, budget, work)
            finally:
                self._free.release()
        finally:
            budget.deadline = -math.inf
            watcher.cancel()
            if gone:
                raise ClientDisconnect


def _under(budget: Budget, work: Callable[[], T]) -> T:
    # NaN is how the analyses say "undefined", so making one is no cause for a warning.
    with within(budget), np.errstate(all="ignore"):
        return work()
