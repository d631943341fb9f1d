"""The table behind the test of lack of fit."""

from dataclasses import dataclass
from typing import Literal

from betahat.analyses.diagnostics.assumptions import Assumptions
from betahat.model.report import Figure


@dataclass(frozen=True)
class ErrorPart:
    """The residual sum of squares, or one of its two parts."""

    source: Literal["lack_of_fit", "pure_error", "residual"]
    df: int
    ss: Figure
    ms: Figure
    f: Figure | None = None
    p_value: Figure | None = None


def pure_error_table(checks: Assumptions) -> list[ErrorPart] | None:
    """Split SSE into the spread among rows with the same predictors, and the rest."""
    if checks.obstacle or (test := checks.lack_of_fit.outcome).df is None or test.df_residual is None:
        return None
    df, pure_df, total = int(test.df), int(test.df_residual), float(checks.model.solution.residual_norm**2)
    # F is the ratio of the two mean squares.
    pure = total / (test.statistic * df + pure_df)
    return [
        ErrorPart("lack_of_fit", df, test.statistic * pure * df, test.statistic * pure, test.statistic, test.p_value),
        ErrorPart("pure_error", pure_df, pure * pure_df, pure),
        ErrorPart("residual", df + pure_df, total, total / (df + pure_df)),
    ]
