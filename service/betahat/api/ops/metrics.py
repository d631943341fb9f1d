"""Prometheus metrics, summed over the workers when there are several."""

import os
from functools import cache
from pathlib import Path

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest, multiprocess

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class ServiceMetrics:
    """One worker's counters and gauges."""

    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        # Finding the child for some labels costs more than counting on it, so each is found once.
        self.requests = cache(
            Counter("betahat_requests", "Requests answered.", ["method", "route", "status"], registry=registry).labels
        )
        self.latency = cache(
            Histogram(
                "betahat_request_duration_seconds",
                "Time from a request's headers to the end of its response.",
                ["route"],
                buckets=_SECONDS,
                registry=registry,
            ).labels
        )
        self.refusals = cache(Counter("betahat_refusals", "Problem responses.", ["code"], registry=registry).labels)
        self.cache_hits = cache(
            Counter("betahat_cache_hits", "Tables and models found.", ["kind"], registry=registry).labels
        )
        self.cache_misses = cache(
            Counter("betahat_cache_misses", "Tables and models not found.", ["kind"], registry=registry).labels
        )
        self.cache_bytes = Gauge(
            "betahat_cache_bytes", "Size of the cache.", registry=registry, multiprocess_mode="livesum"
        )
        self.in_flight_bytes = Gauge(
            "betahat_in_flight_bytes",
            "Memory that the large requests under way have reserved.",
            registry=registry,
            multiprocess_mode="livesum",
        )

    def count_lookup(self, kind: str, found: bool) -> None:
        """Count a hit or a miss in the cache."""
        (self.cache_hits if found else self.cache_misses)(kind).inc()

    def exposition(self) -> bytes:
        """Write all the metrics in Prometheus's text format."""
        if not (folder := os.environ.get("PROMETHEUS_MULTIPROC_DIR")):
            return generate_latest(self._registry)
        if os.name == "posix":
            _drop_gauges_of_dead_workers(folder)
        registry = CollectorRegistry()
        multiprocess.MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
        return generate_latest(registry)


def _drop_gauges_of_dead_workers(folder: str) -> None:
    # uvicorn replaces a dead worker without telling anyone.
    for gauges in Path(folder).glob("gauge_livesum_*.db"):
        try:
            os.kill(int(gauges.stem.rpartition("_")[2]), 0)
        except ProcessLookupError:
            gauges.unlink(missing_ok=True)
