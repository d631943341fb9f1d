"""scipy's root finder and minimizers, which are too slow to import at start-up."""

from collections.abc import Callable
from functools import cache
from types import ModuleType


def optimize() -> ModuleType:
    """Import scipy.optimize on first use."""
    import scipy.optimize

    return scipy.optimize


def zero_between(function: Callable[[float], float], low: float, high: float, tolerance: float) -> float | None:
    """Find where the function changes sign, or give None if it has the same sign at both ends."""
    remembered = cache(function)
    if not remembered(low) * remembered(high) <= 0:
        return None
    return float(optimize().brentq(remembered, low, high, xtol=tolerance, rtol=1e-14, disp=False))
