"""Admission by bytes in flight: a request that would not fit in memory is told to come back."""

from threading import RLock
from typing import Self

from betahat.errors import Busy

SMALL_BODY = 2**16
"""A body of up to this many bytes is always let in, so that large ones cannot crowd it out."""


class Admission:
    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.in_flight = 0
        self.lock = RLock()


class Ticket:
    """One request's share of the bytes in flight: the largest of its body, its unpacked table and its result."""

    def __init__(self, admission: Admission) -> None:
        self._admission = admission
        self._held = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.hold(0)

    def ask_for(self, nbytes: int) -> None:
        if nbytes <= SMALL_BODY:
            return
        with self._admission.lock:
            if nbytes <= self._held:
                return
            others = self._admission.in_flight - self._held
            # A request that is alone gets in, or one over the allowance could never be served.
            if others and others + nbytes > self._admission.max_bytes:
                raise Busy(
                    "The service holds as much data as it may at once. "
                    "Try again shortly, or raise BETAHAT_MAX_IN_FLIGHT_MB."
                )
            self.hold(nbytes)

    def hold(self, nbytes: int) -> None:
        """Count memory that is already taken."""
        with self._admission.lock:
            self._admission.in_flight += nbytes - self._held
            self._held = nbytes
