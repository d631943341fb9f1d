"""The table of coefficients, as every kind of fit reports it."""

from dataclasses import dataclass

from betahat.model.estimate import Estimate
from betahat.model.report import Figure


@dataclass
class Coefficient:
    """One coefficient with its t test and interval."""

    name: str
    term: str
    estimate: Figure
    std_error: Figure
    t: Figure
    df: Figure
    p_value: Figure
    ci_low: Figure
    ci_high: Figure
    standardized: Figure
    """b·s_x/s_y for the design column."""
    aliased: bool
    estimable: bool
    """False if it is part of a dependency, so that its value hangs on which column was dropped."""


def coefficient_table(model: Estimate, confidence_level: float) -> list[Coefficient]:
    """List each coefficient with its t test and interval."""
    design, aliased = model.design, set(model.aliased.tolist())
    figures = model.covariance.infer(model.coefficients, confidence_level).rows()
    return [
        Coefficient(design.names[column], design.term_names[column], *row, standardized, position in aliased, estimable)
        for position, (column, row, standardized, estimable) in enumerate(
            zip(design.columns, figures, model.standardized.tolist(), model.estimable, strict=True)
        )
    ][model.reported]
