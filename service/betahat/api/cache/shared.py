"""Tables kept in Redis, so that an id from one worker holds on all."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from math import ceil
from secrets import token_hex
from typing import cast

from blake3 import blake3
from pydantic import TypeAdapter
from redis import Redis, RedisError, ResponseError

from betahat.api.cache.connection import connect
from betahat.api.cache.memory import Dataset, MemoryCache
from betahat.data.arrow import table_from_bytes, table_to_bytes
from betahat.data.readers.files import Reading
from betahat.errors import Busy, TooLarge
from betahat.limits import checkpoint, reserve

_PROBE_SECONDS = 0.5
# A table travels in pieces, so that the timeout tells of an outage whatever the table's size. With its header, a
# piece is just within one of the sizes that Redis allocates, and under the least `proto-max-bulk-len`.
_PIECE_BYTES = 2**19 - 64
# A transfer that breaks off leaves its pieces for this long.
_DRAFT_MILLISECONDS = 10_000

log = logging.getLogger("betahat")


class SharedCache(MemoryCache):
    """Redis says which tables exist. This process keeps copies of them, and their models.

    A table is one hash: its `reading`, its `content` as "checksum:bytes", and each piece as "checksum:offset".
    """

    shared = True

    def __init__(self, max_bytes: int, ttl_seconds: float, url: str) -> None:
        super().__init__(max_bytes, ttl_seconds)
        self._ttl_milliseconds = ceil(ttl_seconds * 1000)
        self._redis = connect(url)
        self._outage = threading.Lock()
        self._closed = threading.Event()
        self._readings: TypeAdapter[Reading | None] = TypeAdapter(Reading | None)

    def find(self, scope: str, dataset_id: str) -> Dataset | None:
        """Give the table if Redis still has it, and fetch it unless this process has a copy."""
        key = _key(scope, dataset_id)
        reading, content = self._touch(key)
        if reading is None or content is None:
            super().forget(scope, dataset_id)
            return None
        if (dataset := super().find(scope, dataset_id)) is None:
            if (stored := self._fetch(key, *content.decode().split(":"))) is None:
                return None
            dataset = Dataset(table_from_bytes(stored))
            super().keep(scope, dataset)
        return replace(dataset, reading=self._readings.validate_json(reading))

    def keep(self, scope: str, dataset: Dataset) -> bool:
        """Store the table in Redis and here, and say whether its digest now finds it."""
        if not self.has_room_for(dataset.table):
            return False
        key = _key(scope, dataset.table.digest)
        reading = self._readings.dump_json(dataset.reading)
        try:
            known, _ = self._touch(key)
            if known is None or (dataset.reading and known != reading):
                reserve(2 * dataset.table.nbytes, "The copy of the table for Redis")
                if not self._store(key, table_to_bytes(dataset.table), reading):
                    return False
        except (Busy, TooLarge):
            return False
        return super().keep(scope, dataset)

    def forget(self, scope: str, dataset_id: str) -> bool:
        """Delete the table for every worker, and say whether there was one."""
        super().forget(scope, dataset_id)
        with self._connection() as redis:
            return bool(redis.unlink(_key(scope, dataset_id)))

    def close(self) -> None:
        """Free the copies and hang up."""
        super().close()
        self._closed.set()
        self._redis.close()

    def _touch(self, key: str) -> list[bytes | None]:
        """Restart a table's time to live, and get its `reading` and `content`."""
        with self._connection() as redis:
            pipeline = redis.pipeline(transaction=False)
            pipeline.pexpire(key, self._ttl_milliseconds)
            pipeline.hmget(key, ["reading", "content"])
            return cast(list[bytes | None], pipeline.execute()[1])

    def _fetch(self, key: str, checksum: str, size: str) -> bytes | None:
        reserve(2 * int(size), "The table from Redis")
        pieces = []
        with self._connection() as redis:
            for offset in range(0, int(size), _PIECE_BYTES):
                checkpoint()
                if (piece := redis.hget(key, f"{checksum}:{offset}")) is None:
                    return None
                pieces.append(cast(bytes, piece))
        return b"".join(pieces)

    def _store(self, key: str, stored: bytes, reading: bytes) -> bool:
        """Write the table under a name of its own, and give it its real name only once it is whole."""
        draft, checksum = f"{key}:{token_hex(8)}", blake3(stored).hexdigest(8)
        offsets = range(0, len(stored), _PIECE_BYTES)
        with self._connection() as redis:
            if len(offsets) > 1 and not _has_room(redis, len(stored)):
                return False
            try:
                for count, offset in enumerate(offsets, 1):
                    checkpoint()
                    step = redis.pipeline()
                    step.hset(draft, f"{checksum}:{offset}", memoryview(stored)[offset : offset + _PIECE_BYTES])
                    step.pexpire(draft, _DRAFT_MILLISECONDS)
                    step.hlen(draft)
                    # Fewer pieces than were sent means that Redis has evicted the draft.
                    if step.execute()[-1] != count:
                        raise ResponseError
                step = redis.pipeline()
                step.rename(draft, key)
                step.hset(key, mapping={"reading": reading, "content": f"{checksum}:{len(stored)}"})
                step.pexpire(key, self._ttl_milliseconds)
                step.execute()
            except ResponseError:
                redis.unlink(draft)
                raise
        return True

    @contextmanager
    def _connection(self) -> Iterator[Redis]:
        if not self._outage.locked():
            try:
                yield self._redis
                return
            except RedisError as error:
                # Its message can quote the command, which holds an id.
                log.warning("Redis failed with %s.", type(error).__name__)
                if not isinstance(error, ResponseError) and self._outage.acquire(blocking=False):
                    threading.Thread(target=self._wait_for_redis, daemon=True).start()
        raise Busy("The store of data sets cannot be reached. Try again shortly, or send `data` itself.")

    def _wait_for_redis(self) -> None:
        """Find the end of an outage in the background, so that no request waits out a timeout to look for it."""
        while not self._closed.wait(_PROBE_SECONDS):
            with suppress(RedisError):
                self._redis.exists(_key("", ""))
                self._outage.release()
                return


def _has_room(redis: Redis, nbytes: int) -> bool:
    """A table may take free memory. It may push older ones out only if it needs under a quarter of all."""
    try:
        memory = redis.info("memory")
    except ResponseError:
        # Some hosts forbid INFO.
        return True
    most = memory.get("maxmemory", 0)
    # The connection's buffers take some pieces' worth too.
    return bool(not most or nbytes <= most / 4 or nbytes + 4 * _PIECE_BYTES <= most - memory["used_memory"])


def _key(scope: str, dataset_id: str) -> str:
    return f"betahat:2:{scope}:{dataset_id}"
