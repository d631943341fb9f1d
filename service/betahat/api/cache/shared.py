"""Tables kept in Redis, so that an id from one worker holds on all."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from math import ceil
from time import monotonic
from typing import cast

from pydantic import TypeAdapter
from redis import Redis, RedisError, ResponseError
from redis.backoff import NoBackoff
from redis.retry import Retry

from betahat.api.cache.memory import Dataset, MemoryCache
from betahat.data.arrow import table_from_bytes, table_to_bytes
from betahat.data.readers.files import Reading
from betahat.errors import Busy

_CONNECT_SECONDS = 0.5
_REPLY_SECONDS = 2
_REST_SECONDS = 2

log = logging.getLogger("betahat")


class SharedCache(MemoryCache):
    """Redis says which tables exist. This process keeps copies of them, and their models."""

    shared = True

    def __init__(self, max_bytes: int, ttl_seconds: float, url: str) -> None:
        super().__init__(max_bytes, ttl_seconds)
        self._ttl_milliseconds = ceil(ttl_seconds * 1000)
        self._redis = Redis.from_url(
            url,
            socket_connect_timeout=_CONNECT_SECONDS,
            socket_timeout=_REPLY_SECONDS,
            # One more try, on a new connection, outlives a restart of Redis.
            retry=Retry(NoBackoff(), 1),
        )
        self._resting_until = 0.0
        self._readings: TypeAdapter[Reading | None] = TypeAdapter(Reading | None)

    def find(self, scope: str, dataset_id: str) -> Dataset | None:
        key = _key(scope, dataset_id)
        if (reading := self._touch(key)) is None:
            super().forget(scope, dataset_id)
            return None
        if (dataset := super().find(scope, dataset_id)) is None:
            with self._connection() as redis:
                content = cast(bytes | None, redis.hget(key, "table"))
            if content is None:
                return None
            dataset = Dataset(table_from_bytes(content))
            super().keep(scope, dataset)
        return replace(dataset, reading=self._readings.validate_json(reading))

    def keep(self, scope: str, dataset: Dataset) -> bool:
        if not self.has_room_for(dataset.table):
            return False
        key = _key(scope, dataset.table.digest)
        reading = self._readings.dump_json(dataset.reading)
        try:
            known = self._touch(key)
            if known is None or (dataset.reading and known != reading):
                content = table_to_bytes(dataset.table)
                with self._connection() as redis:
                    transaction = redis.pipeline()
                    transaction.hset(key, mapping={"table": content, "reading": reading})
                    transaction.pexpire(key, self._ttl_milliseconds)
                    transaction.execute()
        except Busy:
            return False
        return super().keep(scope, dataset)

    def forget(self, scope: str, dataset_id: str) -> bool:
        super().forget(scope, dataset_id)
        with self._connection() as redis:
            return bool(redis.delete(_key(scope, dataset_id)))

    def close(self) -> None:
        super().close()
        self._redis.close()

    def _touch(self, key: str) -> bytes | None:
        """Restart a table's time to live, and get the JSON of its Reading: None if there is no such table."""
        with self._connection() as redis:
            pipeline = redis.pipeline(transaction=False)
            pipeline.pexpire(key, self._ttl_milliseconds)
            pipeline.hget(key, "reading")
            return cast(bytes | None, pipeline.execute()[1])

    @contextmanager
    def _connection(self) -> Iterator[Redis]:
        if monotonic() >= self._resting_until:
            try:
                yield self._redis
                return
            except RedisError as error:
                # Its message can quote the command, which holds an id.
                log.warning("Redis failed with %s.", type(error).__name__)
                if not isinstance(error, ResponseError):
                    # Or else every request would wait out a timeout of its own.
                    self._resting_until = monotonic() + _REST_SECONDS
        raise Busy("The store of data sets cannot be reached. Try again shortly, or send `data` itself.")


def _key(scope: str, dataset_id: str) -> str:
    return f"betahat:1:{scope}:{dataset_id}"
