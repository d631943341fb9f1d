"""Starts the service, in processes that are tuned to run nothing else."""

import gc
import logging.config
import os
import signal
import sys
from importlib.util import find_spec
from multiprocessing import parent_process
from multiprocessing.process import BaseProcess
from tempfile import TemporaryDirectory
from threading import Thread
from typing import TYPE_CHECKING

import uvicorn
from pydantic import ValidationError

from betahat.api.ops.allocator import share_one_heap
from betahat.api.ops.door import is_local
from betahat.api.ops.logs import LOG_CONFIG, log
from betahat.api.ops.protocol import Protocol
from betahat.settings import PREFIX, Settings

if TYPE_CHECKING:
    from fastapi import FastAPI


def worker_app() -> "FastAPI":
    """Make the app, in a process that is tuned to run nothing else."""
    share_one_heap()
    # Imported late, since numpy and prometheus_client read on import the variables that serve sets.
    from betahat.api.app import create_app

    app = create_app(Settings())
    # The event loop waits this long for the GIL each time it wants it back from a busy thread.
    sys.setswitchinterval(0.001)
    if supervisor := parent_process():
        Thread(target=_stop_after, args=(supervisor,), daemon=True).start()
    gc.freeze()
    return app


def _stop_after(supervisor: BaseProcess) -> None:
    """A supervisor that is killed cannot stop its workers, which would keep the port."""
    supervisor.join()
    signal.raise_signal(signal.SIGTERM)


def serve(host: str, port: int, workers: int) -> None:
    """Listen until told to stop."""
    settings = _checked_settings()
    logging.config.dictConfig(LOG_CONFIG)
    known = {PREFIX + name.upper() for name in Settings.model_fields}
    for name in sorted(name for name in os.environ if name.startswith(PREFIX) and name not in known):
        log.warning("%s is not a setting and has no effect.", name)
    if not settings.api_keys and is_local(host):
        # Any entry turns the check of `Host` on.
        os.environ["BETAHAT_ALLOWED_HOSTS"] = ",".join(["localhost", *settings.allowed_hosts])
    elif not settings.api_keys:
        log.warning("Anyone who can reach this address can use the service. Set BETAHAT_API_KEYS to limit it.")
    if workers > 1 and settings.cache_mb and not settings.redis_url:
        log.warning(
            "Several workers cannot share a cache without BETAHAT_REDIS_URL: "
            "the cache is off and no dataset_id is issued."
        )
        os.environ["BETAHAT_CACHE_MB"] = "0"
    # Spares BLAS the start of threads that the app would never let it use.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    if settings.redis_url and settings.cache_mb:
        _check_redis(settings.redis_url.get_secret_value())

    def run() -> None:
        uvicorn.run(
            f"{__name__}:worker_app",
            factory=True,
            host=host,
            port=port,
            workers=workers,
            http=Protocol,
            ws="none",
            lifespan="on",
            log_config=LOG_CONFIG,
            access_log=False,
            server_header=False,
            proxy_headers=False,
            # Longer than the 60 s for which load balancers commonly reuse an idle connection.
            timeout_keep_alive=75,
            timeout_worker_healthcheck=30,
            timeout_graceful_shutdown=round(settings.max_compute_seconds + settings.stall_seconds) + 1,
        )

    if workers == 1:
        run()
        return
    with TemporaryDirectory(prefix="betahat-metrics-") as counters:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = counters
        run()


def _checked_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        faults = [each for each in error.errors() if each["type"] != "default_factory_not_called"]
        sys.exit("\n".join(f"{PREFIX}{str(each['loc'][0]).upper()}: {each['msg']}" for each in faults))


def _check_redis(url: str) -> None:
    if not find_spec("redis"):
        sys.exit("BETAHAT_REDIS_URL needs the `redis` package: install betahat with its `redis` extra.")
    from betahat.api.cache.connection import is_cluster

    if is_cluster(url):
        sys.exit("BETAHAT_REDIS_URL names a node of Redis Cluster, which is not supported. Name a single Redis.")
