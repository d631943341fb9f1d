"""What a column holds once it has been read: numbers or categories."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Numbers:
    values: NDArray[np.float64]
    """Contiguous and finite, with NaN for a missing value. A date is in days since 1970-01-01."""
    has_missing: bool
    is_date: bool = False


@dataclass(frozen=True)
class Categories:
    codes: NDArray[np.int32]
    """Each row's index into `levels`, or -1 for a missing value."""
    levels: tuple[str, ...]
    """Sorted by number, else without regard to case. Booleans are "false" and "true"."""
    is_boolean: bool = False


def label_of(value: str | bool | float) -> str:
    """The name of a value as a level, so that 2, 2.0 and "2" are one."""
    if isinstance(value, bool):
        return "true" if value else "false"
    return repr(float(value) + 0.0).removesuffix(".0") if isinstance(value, float) else str(value)
