"""Many clients send small, large and bad requests to a server of their own, and check every answer."""

import argparse
import json
import random
import sys
import time
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection, HTTPException

import numpy as np
import psutil

from tests.servers import running_service
from tests.soak.traffic import by_id, mixture

MEBIBYTE = 2**20
SHORTEST_TREND_SECONDS = 120
LEVEL = 1.15
SLOWEST_HEALTH_SECONDS = 1


def run_client(seed, port, kinds, until):
    """A list of (kind, outcome, seconds)."""
    generator, log = random.Random(seed), []
    weights = [weight for weight, _ in kinds.values()]

    def send(kind, case, hang_up=False):
        pieces, started, answer = case.pieces(), time.monotonic(), {}
        headers = {**case.headers, "Content-Length": str(sum(map(len, pieces)))}
        try:
            connection.request("POST", case.path, pieces, headers)
            if hang_up:
                connection.close()
                return answer
            response = connection.getresponse()
            if case.least_bytes and response.status == 200:
                answer = {"bytes": sum(map(len, iter(lambda: response.read(MEBIBYTE), b"")))}
            else:
                answer = json.load(response)
            if response.status == 503 and answer["code"] == "busy":
                outcome = "busy"
            elif case.is_answered_by(response.status, answer):
                outcome = "right"
            else:
                outcome = f"wrong: {response.status} {answer.get('code', 'estimates')}"
        except (OSError, HTTPException, ValueError) as error:
            outcome = f"wrong: {type(error).__name__}"
            connection.close()
        log.append((kind, outcome, time.monotonic() - started))
        if outcome == "busy":
            time.sleep(int(response.headers["Retry-After"]))
        return answer

    with closing(HTTPConnection("127.0.0.1", port, timeout=150)) as connection:
        while time.monotonic() < until:
            (kind,) = generator.choices(list(kinds), weights)
            case = generator.choice(kinds[kind][1])
            answer = send(kind, case, hang_up=generator.random() < 0.02)
            if answer.get("dataset_id") and generator.random() < 0.2:
                send("by dataset_id", by_id(answer["dataset_id"], case))
    return log


def slowest_health(port, seconds):
    """Runs in a process of its own, so that it does not time the other clients' turns at the GIL."""
    until, slowest = time.monotonic() + seconds, 0
    with closing(HTTPConnection("127.0.0.1", port, timeout=150)) as connection:
        while (started := time.monotonic()) < until:
            connection.request("GET", "/healthz")
            assert json.load(connection.getresponse()) == {"status": "ok"}
            slowest = max(slowest, time.monotonic() - started)
            time.sleep(0.05)
    return slowest


def watch_memory(server, clients, cap):
    """Resident MiB, 50 times a second. Past the cap the server is killed, as a container's would be."""
    process, samples = psutil.Process(server.process.pid), []
    while server.process.poll() is None and not all(client.done() for client in clients):
        samples.append(process.memory_info().rss / MEBIBYTE)
        if samples[-1] > cap:
            server.process.kill()
            break
        time.sleep(0.02)
    return np.array(samples)


def print_table(log):
    by_kind = defaultdict(list)
    for kind, outcome, seconds in log:
        by_kind[kind].append((outcome, seconds))
    print("| Requests | Right | Busy | Wrong | Median ms | 99th percentile ms |\n|---|---|---|---|---|---|")
    for kind, entries in sorted(by_kind.items()):
        counts = Counter(outcome.partition(":")[0] for outcome, _ in entries)
        times = [1000 * seconds for outcome, seconds in entries if outcome == "right"] or [np.nan]
        figures = [counts["right"], counts["busy"], counts["wrong"], *np.percentile(times, [50, 99])]
        print(f"| {kind} |", " | ".join(f"{figure:,.0f}" for figure in figures), "|")


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.soak", description=__doc__)
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument("--cap-mib", type=float, default=2048)
    options = parser.parse_args()
    kinds = mixture()
    with running_service() as server, ThreadPoolExecutor(options.clients) as pool, ProcessPoolExecutor(1) as apart:
        probe = apart.submit(slowest_health, server.port, options.seconds)
        until = time.monotonic() + options.seconds
        clients = [pool.submit(run_client, seed, server.port, kinds, until) for seed in range(options.clients)]
        memory = watch_memory(server, clients, options.cap_mib)
        log = [entry for client in clients for entry in client.result()]
        crashed = server.process.poll() is not None
        health = np.inf if probe.exception() else probe.result()
        errors = [line for line in server.log().splitlines() if '"level":"error"' in line]

    print_table(log)
    # The first third fills the cache.
    _, middle, last = (np.median(third) for third in np.array_split(memory, 3))
    print(
        f"\nResident MiB: peak {memory.max():,.0f}; median {middle:,.0f} in the second third, {last:,.0f} in the last."
    )
    print(f"The slowest /healthz took {1000 * health:,.0f} ms.")
    wrong = Counter(f"{kind}, {outcome}" for kind, outcome, _ in log if outcome.startswith("wrong"))
    failures = [f"{count} × {what}" for what, count in wrong.items()] + errors[:5]
    if health > SLOWEST_HEALTH_SECONDS:
        failures.append("/healthz was too slow.")
    if crashed:
        failures.append("Memory passed the cap." if memory.max() > options.cap_mib else "The server stopped.")
    if options.seconds < SHORTEST_TREND_SECONDS:
        print(f"A run of under {SHORTEST_TREND_SECONDS} seconds cannot show whether memory is level.")
    elif last > LEVEL * middle:
        failures.append("Memory kept growing.")
    print(*failures or ["Passed."], sep="\n")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
