"""The size, memory and time that one request may take, and the calls that hold work to them."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from time import monotonic
from typing import TypeVar

from betahat.errors import TooLarge, TooSlow

_Step = TypeVar("_Step")

# Roughly the memory that one unit takes, for the limits on what can be far larger than the request.
_BYTES_PER_UNIT = {"max_unpacked_mb": 2**20, "max_table_cells": 8, "max_result_cells": 32, "max_field_values": 64}


@dataclass(frozen=True)
class Limits:
    """Each field is set by the variable of its name, such as BETAHAT_MAX_BODY_MB."""

    max_body_mb: float = 256
    max_unpacked_mb: float = 1024
    max_unpack_ratio: float = 500
    max_json_depth: int = 32
    max_field_values: int = 10_000_000
    max_table_columns: int = 20_000
    max_table_cells: int = 250_000_000
    max_design_columns: int = 2_000
    max_design_cells: int = 500_000_000
    max_result_cells: int = 50_000_000
    max_formula_length: int = 50_000
    max_groups: int = 10_000
    max_resamples: int = 10_000
    max_compute_seconds: float = 60


NO_LIMITS = Limits(**dict.fromkeys(vars(Limits()), 2**40))
"""For a Python program and the command. They are finite, because some readers pass a limit on as a size."""


@dataclass
class Budget:
    """What the work under way may spend."""

    limits: Limits = field(default_factory=Limits)
    deadline: float = math.inf
    """On the monotonic clock. Moving it into the past stops the work at its next checkpoint."""
    reserve: Callable[[float, str], None] | None = None
    """Is told of bytes about to be taken, and what for. It raises Busy or TooLarge if there is no room for them."""
    watch: Callable[[], None] | None = None
    """Is called at each checkpoint, and raises likewise if the process has run out of room all the same."""


_budget: ContextVar[Budget] = ContextVar("budget")
_UNTIMED = Budget()


@contextmanager
def within(budget: Budget) -> Iterator[None]:
    """Hold the work in this block to the budget."""
    token = _budget.set(budget)
    try:
        yield
    finally:
        _budget.reset(token)


def current_limits() -> Limits:
    """Give the limits that bind the work under way."""
    return _budget.get(_UNTIMED).limits


def require(limit: str, amount: float, what: str, reserved: float = 0) -> None:
    """Refuse `amount` of `what` when it is past the named field of Limits, and reserve its memory.

    `reserved` is how many of those bytes an earlier call has already covered.
    """
    _refuse_past(limit, amount, what)
    if limit in _BYTES_PER_UNIT:
        reserve(amount * _BYTES_PER_UNIT[limit] - reserved, what)


def require_answer(nbytes: int) -> None:
    """Refuse an answer that is longer than the limit on figures allows, be it in figures or in text."""
    _refuse_past("max_result_cells", nbytes // _BYTES_PER_UNIT["max_result_cells"], "The answer's length in figures")


def _refuse_past(limit: str, amount: float, what: str) -> None:
    allowed = getattr(current_limits(), limit)
    if amount > allowed:
        raise TooLarge(
            f"{what}: {_figure(amount)} is over the limit of {_figure(allowed)}. "
            f"Ask for less, or raise BETAHAT_{limit.upper()}."
        )


def reserve(nbytes: float, what: str) -> None:
    """Ask for memory before taking it. Amounts for different `what` add up; for the same, the largest counts."""
    if ask := _budget.get(_UNTIMED).reserve:
        ask(nbytes, what)


def checkpoint() -> None:
    """Stop the work if its time is up or its client has gone. Call it in every loop that can be long."""
    budget = _budget.get(_UNTIMED)
    if monotonic() > budget.deadline:
        raise _too_slow(budget)
    if budget.watch:
        budget.watch()


def paced(steps: Sequence[_Step]) -> Iterator[_Step]:
    """Yield steps of about equal cost, and refuse as soon as those so far show that the rest cannot finish in time."""
    budget, started = _budget.get(_UNTIMED), monotonic()
    for done, step in enumerate(steps):
        checkpoint()
        spent = monotonic() - started
        # Only after a second and by a wide margin, so that a passing stall refuses nothing.
        if spent > 1 and done and spent / done * len(steps) > 3 * (budget.deadline - started):
            raise _too_slow(budget)
        yield step


def _too_slow(budget: Budget) -> TooSlow:
    return TooSlow(
        f"The work takes longer than the limit of {_figure(budget.limits.max_compute_seconds)} seconds. "
        "Ask for less, or raise BETAHAT_MAX_COMPUTE_SECONDS."
    )


def _figure(amount: float) -> str:
    return "more than 1e15" if amount > 1e15 else f"{round(amount, 3):,}".removesuffix(".0")
