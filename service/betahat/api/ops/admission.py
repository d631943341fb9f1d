"""Shares a worker's memory among its requests and its cache, so that the process stays within one setting."""

from threading import Condition
from time import monotonic

import psutil

from betahat.api.cache.memory import MemoryCache
from betahat.api.ops.allocator import release_free_pages
from betahat.errors import Busy, TooLarge
from betahat.settings import BODY_MULTIPLE, MEGABYTE, PROGRAM_MB, Settings

# Requests this small are always let in, so that large ones cannot crowd them out.
_SMALL_BODY = 2**16
_SMALL_WORK = MEGABYTE
WORTH_MEASURING = 32 * MEGABYTE
# Room is made before it is all gone, since work grows between one look and the next.
_CROWDED = 0.9
_REST_SECONDS = 1
_WAIT_SECONDS = 3
_WATCH_SECONDS = 0.02


class Admission:
    """The ledger of what the requests under way have reserved. Where it falls short, the real size is the backstop."""

    def __init__(self, settings: Settings, cache: MemoryCache) -> None:
        self.capacity = (settings.worker_mb - PROGRAM_MB) * MEGABYTE
        """What a request may have alone, with the cache emptied for it."""
        self.allowance = min(settings.max_in_flight_mb * BODY_MULTIPLE * MEGABYTE, self.capacity)
        """What several requests may have together."""
        self.tickets: set[Ticket] = set()
        self.changed = Condition()
        self._cache = cache
        self._resting_until = 0.0
        self._process = psutil.Process()
        self._resident_at_start = self._process.memory_info().rss

    @property
    def in_flight(self) -> float:
        """The bytes that the requests under way have named."""
        with self.changed:
            return sum(sum(ticket.parts.values()) for ticket in self.tickets)

    def make_room(self, coming: float = 0) -> bool:
        """Give back freed memory, then cached tables, until `coming` more bytes really fit. Say whether they do."""
        # What others have reserved may be yet to come too.
        with self.changed:
            promised = coming and max(coming, sum(ticket.held for ticket in self.tickets))
        # Every thread waits while pages are given back, so mere crowding does that only now and then.
        may_rest = not coming and monotonic() < self._resting_until
        if self._excess(promised, 1 if may_rest else _CROWDED) > 0:
            self._resting_until = monotonic() + _REST_SECONDS
            release_free_pages()
            if (excess := self._excess(coming, _CROWDED)) > 0:
                self._cache.sweep(max(self._cache.sweep() - excess, 0))
                release_free_pages()
        return self._excess(coming) <= 0

    def _excess(self, coming: float, share: float = 1) -> float:
        return self._process.memory_info().rss - self._resident_at_start + coming - share * self.capacity


class Ticket:
    """One request's share of the memory."""

    def __init__(self, admission: Admission) -> None:
        self.parts: dict[str, float] = {}
        """The bytes reserved, by what they are for."""
        self.held = 0.0
        self.awaited = 0.0
        self._admission = admission
        self._next_watch = monotonic() + _WATCH_SECONDS

    def admit(self, body_bytes: int) -> None:
        """Reserve a body and, until its readers say more, the usual cost of reading it. This never waits."""
        if body_bytes > max(self.parts.get("body", 0), _SMALL_BODY):
            needed = max(body_bytes, min(BODY_MULTIPLE * body_bytes, self._admission.capacity))
            with self._admission.changed:
                self._grow("The request's body", needed, seconds=0)
                self.parts["body"] = body_bytes

    def make_room(self, coming: float) -> None:
        """See that bytes already reserved can really be had. This can take too long for the event loop."""
        self._admission.make_room(coming)

    def reserve(self, nbytes: float, what: str, seconds: float = _WAIT_SECONDS) -> None:
        """Add to the share, after a short wait for other requests to end if need be."""
        with self._admission.changed:
            if (more := nbytes - self.parts.get(what, 0)) <= 0:
                return
            if (needed := sum(self.parts.values()) + more) > _SMALL_WORK:
                self._grow(what, needed, seconds)
            self.parts[what] = nbytes
        if more > WORTH_MEASURING:
            self.make_room(more)

    def settle(self, nbytes: float) -> None:
        """Replace all that was reserved by `nbytes` that are already taken. With 0, the share is given up."""
        self.parts = {"kept": nbytes}
        if self.held or nbytes > _SMALL_WORK:
            with self._admission.changed:
                self.held = nbytes
                (self._admission.tickets.add if nbytes else self._admission.tickets.discard)(self)
                self._admission.changed.notify_all()

    def watch(self) -> None:
        """Stop the work if the process has outgrown its memory, whatever the ledger says."""
        if monotonic() < self._next_watch:
            return
        self._next_watch = monotonic() + _WATCH_SECONDS
        if not self._admission.make_room():
            raise _busy() if self._admission.tickets - {self} else self._too_large("The work")

    def _grow(self, what: str, needed: float, seconds: float) -> None:
        admission = self._admission
        if needed <= self.held:
            return
        if needed > admission.capacity:
            raise self._too_large(what)

        def fits() -> bool:
            # A newcomer yields to those that wait, or a stream of smaller requests would starve a large one.
            others = sum(
                each.held if self.held else max(each.held, each.awaited) for each in admission.tickets - {self}
            )
            return not others or others + needed <= admission.allowance

        if not fits():
            # Only one waits at a time, since two could wait for each other.
            if not seconds or any(each.awaited for each in admission.tickets):
                raise _busy()
            admission.tickets.add(self)
            self.awaited = needed
            has_room = admission.changed.wait_for(fits, seconds)
            self.awaited = 0
            if not has_room:
                if not self.held:
                    admission.tickets.discard(self)
                raise _busy()
        self.held = needed
        admission.tickets.add(self)

    def _too_large(self, what: str) -> TooLarge:
        return TooLarge(
            f"{what}: the request needs more memory than the {self._admission.capacity / MEGABYTE:,.0f} MB "
            "that a worker has for one. Ask for less, or raise BETAHAT_MEMORY_MB."
        )


def _busy() -> Busy:
    return Busy("The service holds as much data as it may at once. Try again shortly, or raise BETAHAT_MEMORY_MB.")
