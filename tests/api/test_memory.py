"""One setting bounds a worker's memory."""

import gzip
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httpx
import numpy as np
import psutil
import pytest

from betahat.api.cache.memory import Dataset, MemoryCache
from betahat.api.ops.admission import Admission, Ticket
from betahat.data.sources import as_table
from betahat.errors import Busy, TooLarge
from betahat.settings import MEGABYTE as MB
from betahat.settings import Settings


@pytest.fixture
def cache():
    return MemoryCache(128 * MB, 60)


@pytest.fixture
def taken(monkeypatch, cache):
    """The sizes that make up a pretended process, beside its cache."""
    sizes = []
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: SimpleNamespace(rss=cache.sweep() + sum(sizes)))
    return sizes


@pytest.fixture
def tickets(cache, taken):
    """Three requests, which may have 128 MB together, or 256 MB alone."""
    admission = Admission(Settings(memory_mb=512), cache)
    return [Ticket(admission) for _ in range(3)]


def test_reservations_add_up_by_what_they_are_for(tickets):
    ticket = tickets[0]
    for nbytes, what in [(100, "table"), (150, "table"), (20, "table"), (100, "text")]:
        ticket.reserve(nbytes * MB, what)
    with pytest.raises(TooLarge, match=r"result: .* 256 MB .* BETAHAT_MEMORY_MB"):
        ticket.reserve(10 * MB, "result")


def test_what_fits_alone_waits_and_newcomers_yield_to_it(tickets):
    running, large, newcomer = tickets
    running.reserve(20 * MB, "table")
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(large.reserve, 200 * MB, "table", seconds=30)
        while not large.awaited:
            time.sleep(0.001)
        with pytest.raises(Busy):
            newcomer.admit(MB)
        newcomer.admit(50_000)
        running.settle(0)
        waiting.result()
    with pytest.raises(Busy):
        newcomer.reserve(10 * MB, "table", seconds=0.01)
    large.settle(0)
    newcomer.admit(MB)


def test_cached_tables_give_way_to_a_request_that_needs_their_memory(cache, tickets, taken):
    cache.keep("open", Dataset(as_table({"x": np.arange(8e6)})))
    tickets[0].reserve(100 * MB, "table")
    assert cache.sweep() > 60 * MB
    taken.append(100 * MB)
    tickets[0].reserve(250 * MB, "table")
    assert cache.sweep() == 0


def test_work_that_reserved_too_little_is_stopped(tickets, taken):
    taken.append(300 * MB)
    time.sleep(0.03)
    with pytest.raises(TooLarge):
        tickets[0].watch()


def test_a_tiny_request_for_a_huge_answer_takes_little_memory(serve):
    def means(levels):
        rows = [
            f"{level},{stratum},{(level + row) % 7}" for level in range(levels) for row, stratum in enumerate(strata)
        ]
        form = {"formula": "y ~ C(g) + h", "variable": "g", "within": "h"}
        files = {"data": gzip.compress("\n".join(["g,h,y", *rows]).encode())}
        with httpx.stream("POST", f"{service.url}/v1/means", files=files, data=form, **plain) as response:
            sizes = [(len(piece), process.memory_info().rss) for piece in response.iter_raw()]
        return response.status_code, sum(size for size, _ in sizes) / MB, max(rss for _, rss in sizes) / MB

    service, strata = serve(), ["a", "b", "w" * 120_000]
    process = psutil.Process(service.process.pid)
    plain = {"trust_env": False, "timeout": 60, "headers": {"Accept-Encoding": "identity"}}
    _, _, at_rest = means(3)
    status, sent, peak = means(60)
    assert (status, sent > 200, peak - at_rest < 100) == (200, True, True)
    assert means(200)[0] == 413
