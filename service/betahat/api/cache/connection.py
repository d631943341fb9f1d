"""The client of Redis. It imports no numpy, so that the start-up check can use it before the process is tuned."""

from contextlib import suppress

from redis import ConnectionError, Redis, RedisError
from redis.backoff import NoBackoff
from redis.retry import Retry

_TIMEOUT_SECONDS = 1


def connect(url: str) -> Redis:
    """Make a client that outlives a restart of Redis, and never waits out a timeout twice."""
    return Redis.from_url(
        url,
        socket_connect_timeout=_TIMEOUT_SECONDS,
        socket_timeout=_TIMEOUT_SECONDS,
        retry=Retry(NoBackoff(), 1, supported_errors=(ConnectionError,)),
    )


def is_cluster(url: str) -> bool:
    """Say whether the server is known to be a node of Redis Cluster, which holds only some of the keys."""
    with suppress(RedisError), connect(url) as redis:
        return bool(redis.info("cluster").get("cluster_enabled"))
    return False
