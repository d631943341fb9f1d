"""Starts the service, in processes that are tuned to run nothing else."""

import gc
import logging.config
import os
import sys
from importlib.util import find_spec
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import uvicorn
from pydantic import ValidationError
from uvicorn.protocols.http import httptools_impl

from betahat.api.ops.allocator import share_one_heap
from betahat.api.ops.logs import LOG_CONFIG, log
from betahat.settings import MEGABYTE, PREFIX, Settings

if TYPE_CHECKING:
    from fastapi import FastAPI


def worker_app() -> "FastAPI":
    """The app, in a process that is tuned to run nothing else."""
    share_one_heap()
    # Imported late, since numpy and prometheus_client read on import the variables that serve sets.
    from betahat.api.app import create_app

    app = create_app(Settings())
    # The event loop waits this long for the GIL each time it wants it back from a busy thread.
    sys.setswitchinterval(0.001)
    # uvicorn stops reading a body at this size until the loop's next turn. At its 64 KiB, a busy loop starves uploads.
    vars(httptools_impl)["HIGH_WATER_LIMIT"] = 2 * MEGABYTE
    gc.freeze()
    return app


def serve(host: str, port: int, workers: int) -> None:
    """Listen until told to stop."""
    settings = _checked_settings()
    logging.config.dictConfig(LOG_CONFIG)
    known = {PREFIX + name.upper() for name in Settings.model_fields}
    for name in sorted(name for name in os.environ if name.startswith(PREFIX) and name not in known):
        log.warning("%s is not a setting and has no effect.", name)
    if host not in ("127.0.0.1", "::1", "localhost") and not settings.api_keys:
        log.warning("Anyone who can reach this address can use the service. Set BETAHAT_API_KEYS to limit it.")
    if workers > 1 and settings.cache_mb and not settings.redis_url:
        log.warning(
            "Several workers cannot share a cache without BETAHAT_REDIS_URL: "
            "the cache is off and no dataset_id is issued."
        )
        os.environ["BETAHAT_CACHE_MB"] = "0"
    # Spares BLAS the start of threads that the app would never let it use.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"

    def run() -> None:
        uvicorn.run(
            f"{__name__}:worker_app",
            factory=True,
            host=host,
            port=port,
            workers=workers,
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
        settings = Settings()
    except ValidationError as error:
        sys.exit("\n".join(f"{PREFIX}{str(each['loc'][0]).upper()}: {each['msg']}" for each in error.errors()))
    if settings.redis_url and not find_spec("redis"):
        sys.exit("BETAHAT_REDIS_URL needs the `redis` package: install betahat with its `redis` extra.")
    return settings
