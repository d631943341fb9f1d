"""Figures other than the time of one answer: throughput, growth, memory, start-up and responsiveness."""

import asyncio
import re
import statistics
import threading
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import orjson

from tests.benchmarks.cases import FITS, ORDERS, Case
from tests.benchmarks.services import encode, running

SMALL_FIT, JSON_FIT, ARROW_FIT = FITS[0], FITS[2], FITS[4]
MEGABYTE = 1e6


def requests_for(service, case, rng):
    return service.requests(case.path, case.kind, encode(case.columns(rng), case.kind), case.request_fields())


def median_seconds(service, case, rng, count=3):
    prepared = [requests_for(service, case, rng) for _ in range(count + 1)]
    return statistics.median([service.timed(requests)[0] for requests in prepared][1:])


def requests_per_second(service, rng, connections=16, seconds=3):
    messages = []
    for _ in range(20_000):
        ((path, label, body),) = requests_for(service, SMALL_FIT, rng)
        head = (
            f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: {label}\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        messages.append(head.encode() + body)

    async def client(until):
        reader, writer = await asyncio.open_connection("127.0.0.1", service.port)
        while messages and time.perf_counter() < until:
            writer.write(messages.pop())
            head = await reader.readuntil(b"\r\n\r\n")
            assert head.startswith(b"HTTP/1.1 200"), head
            await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
        writer.close()

    async def clients():
        await asyncio.gather(*(client(time.perf_counter() + seconds) for _ in range(connections)))

    count, start = len(messages), time.perf_counter()
    asyncio.run(clients())
    return (count - len(messages)) / (time.perf_counter() - start)


def memory(service, key):
    """In bytes, from Linux's account of the process."""
    return int(re.search(rf"{key}:\s+(\d+)", Path(f"/proc/{service.pid}/status").read_text())[1]) * 1024


def throughput(services, rng):
    rates = {service.name: requests_per_second(service, rng) for service in services}
    ratio = rates["betahat"] / max(rates[service.name] for service in services if not service.is_betahat)
    shown = ", ".join(f"{name} {rate:,.0f}" for name, rate in rates.items())
    yield "Small fits a second, 16 connections", f"{shown}: {ratio:.1f}×", "3×"


def back_to_back(services, rng):
    times = {service.name: median_seconds(service, SMALL_FIT, rng, 300) for service in services}
    ratio = min(times[service.name] for service in services if not service.is_betahat) / times["betahat"]
    shown = ", ".join(f"{name} {seconds * 1e3:.2f} ms" for name, seconds in times.items())
    yield "JSON, 20 × 3, back to back", f"{shown}: {ratio:.1f}×", "5×"


def cached_test(services, rng):
    ours = services[0]
    dataset_id = ours.timed(requests_for(ours, ARROW_FIT, rng))[1]["dataset_id"]
    tests, fits = [], []
    for index in range(200):
        body = {"dataset_id": dataset_id, **ARROW_FIT.request_fields(), "test": [f"x{index % 19 + 1}", "x20"]}
        tests.append(ours.timed([("/v1/extra-ss", "application/json", orjson.dumps(body))])[0])
        fits.append(ours.timed(requests_for(ours, SMALL_FIT, rng))[0])
    test, fit = statistics.median(tests), statistics.median(fits)
    yield "extra-ss on a cached 1,000,000-row model", f"{test * 1e3:.2f} ms, {test / fit:.1f} of a 20-row fit", "2"


def growth(services, rng):
    for name, case in (
        *((case.name, case) for case in ORDERS[:4]),
        (ORDERS[0].name, replace(ORDERS[0], n=2_500_000)),
        ("JSON fit", JSON_FIT),
        ("Arrow fit", ARROW_FIT),
        ("Arrow diagnostics", replace(ARROW_FIT, path="diagnostics")),
    ):
        tenth, whole = (median_seconds(services[0], replace(case, n=n), rng) for n in (case.n // 10, case.n))
        figure = f"{tenth * 1e3:,.0f} to {whole * 1e3:,.0f} ms: {whole / tenth:.1f}×"
        yield f"{name}, {case.n // 10:,} to {case.n:,} rows", figure, "about 12×"


def peak_memory(services, rng):
    peaks = {}
    for name in ("betahat", "python"):
        with running(name) as service:
            answer = service.timed(requests_for(service, ARROW_FIT, rng))[1]
            peaks[name] = memory(service, "VmHWM")
            if name == "betahat":
                held = memory(service, "VmRSS")
                body = orjson.dumps({"dataset_id": answer["dataset_id"], **ARROW_FIT.request_fields()})
                service.timed([("/v1/diagnostics", "application/json", body)])
                extra = (memory(service, "VmHWM") - held) / (ARROW_FIT.n * (ARROW_FIT.p + 1) * 8)
    shown = ", ".join(f"{name} {peak / MEGABYTE:,.0f} MB" for name, peak in peaks.items())
    yield "Peak memory of one Arrow fit, new process", f"{shown}: {peaks['betahat'] / peaks['python']:.2f}", "0.5"
    yield "Extra memory of diagnostics on that table", f"{extra:.1f} of the table's size", "3"


def start_up(services, rng):
    times = []
    for _ in range(3):
        start = time.perf_counter()
        with running("betahat") as service:
            service.timed(requests_for(service, SMALL_FIT, rng))
            times.append(time.perf_counter() - start)
    yield "Start-up to the first fit", f"{statistics.median(times):.2f} s", "1.5 s"


def responsiveness(services, rng):
    ours = services[0]
    for kind, allowed in (("arrow", "250 ms"), ("json", "1,000 ms")):
        large = threading.Thread(target=ours.timed, args=[requests_for(ours, Case("", 1_000_000, 20, kind), rng)])
        small, waits = [requests_for(ours, SMALL_FIT, rng) for _ in range(2000)], []
        large.start()
        while large.is_alive() and small:
            waits.append(ours.timed(small.pop())[0])
            time.sleep(0.002)
        large.join()
        yield f"Slowest small fit during a 1,000,000 × 20 {kind} fit", f"{np.max(waits) * 1e3:.0f} ms", allowed


MEASURES = (back_to_back, throughput, cached_test, growth, peak_memory, start_up, responsiveness)
