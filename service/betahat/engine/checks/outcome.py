"""What a test of an assumption gives, also when it does not apply."""

import math
from dataclasses import dataclass

from scipy import special


@dataclass(frozen=True)
class Outcome:
    statistic: float = math.nan
    p_value: float = math.nan
    df: float | None = None
    df_residual: float | None = None
    reason: str | None = None
    """Why there is no statistic."""


def chi_squared(statistic: float, df: int) -> Outcome:
    return Outcome(statistic, float(special.chdtrc(df, statistic)), df)
