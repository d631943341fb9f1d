"""scipy's root finder and Levenberg–Marquardt, which are too slow to import at start-up."""

from collections.abc import Callable
from functools import cache
from types import ModuleType

from betahat.limits import checkpoint


@cache
def optimize() -> ModuleType:
    checkpoint()
    import scipy.optimize

    return scipy.optimize


def zero_between(function: Callable[[float], float], low: float, high: float, tolerance: float) -> float | None:
    """Where the function changes sign, or None if it has the same sign at both ends."""
    remembered = cache(function)
    if not remembered(low) * remembered(high) <= 0:
        return None
    return float(optimize().brentq(remembered, low, high, xtol=tolerance, rtol=1e-14, disp=False))
