"""The findings on outliers and on normality."""

import numpy as np
from scipy import special

from betahat.analyses.diagnostics import remedies
from betahat.analyses.diagnostics.assumptions import LEVEL, Assumptions
from betahat.analyses.diagnostics.findings import Finding
from betahat.analyses.diagnostics.observations import name_rows, outlier_cutoff, row_numbers
from betahat.engine.checks.influence import Influence, total
from betahat.engine.checks.normality import Shape, shape_of
from betahat.engine.linalg.dense import Array, Indices
from betahat.model.estimators.least_squares import LeastSquares
from betahat.render.digits import show_p_value

LEAST_SKEWNESS = 0.5
_LEAST_KURTOSIS = 1.5
_LEAST_OUTLIER_SHARE = 0.01
# Among a few whole numbers, ties and exact fits come by chance.
_FEWEST_TAIL_DF = 5
_NOTABLE_INFLATION = 1.1


def outlying_rows(fit: Influence, local: Array | None) -> Indices:
    """Return the positions of the significant outliers, largest first. `local` is each row's typical spread."""
    sizes = np.abs(fit.studentized) if local is None else np.abs(fit.studentized) / np.maximum(local, 1)
    found = np.flatnonzero(sizes > outlier_cutoff(fit, LEVEL))
    return found[np.argsort(-np.abs(fit.studentized[found]), kind="stable")]


def share_of_sse(fit: Influence, rows: Indices) -> float:
    """Return about the part of SSE that leaving these rows out would save."""
    return min(total(fit.standardized[rows] ** 2, None if fit.copies is None else fit.copies[rows]) / fit.df, 1)


def outlier_finding(model: LeastSquares, fit: Influence, rows: Indices) -> Finding | None:
    """Report the outlying rows, if together they matter to the fit."""
    if not len(rows) or (fit.df < _FEWEST_TAIL_DF and np.isinf(fit.studentized[rows[0]])):
        return None
    share, distance = share_of_sse(fit, rows), fit.cooks_distance[rows].max()
    if share < _LEAST_OUTLIER_SHARE and distance < 1:
        return None
    numbers = row_numbers(model)[rows]
    largest, several = abs(fit.studentized[rows[0]]), len(rows) > 1
    reach = f"{largest:,.1f}" if largest < 1e6 else "over a million"
    message = (
        f"{name_rows(numbers).capitalize()} {'lie up to' if several else 'lies'} {reach} standard "
        f"deviations from what the other rows predict, and {'make' if several else 'makes'} up {share:.0%} of the "
        f"residual sum of squares (Cook's distance {'up to ' * several}{distance:.2g}). Check the values."
    )
    if (remedy := remedies.for_tails(model, fit)).path == remedies.ROBUST_FIT:
        message += " A robust fit gives such rows less weight"
        is_remote = fit.leverage[rows].max() > 0.5
        message += ", though it cannot overrule one whose predictors are as remote as here." if is_remote else "."
    return Finding("outliers", message, remedy, rows=numbers.tolist())


def normality_finding(checks: Assumptions, local: Array | None, outliers: Indices, inflation: float) -> Finding | None:
    """Report skewed or heavy-tailed residuals, in the figures of the tests that the response lists.

    They must stay so when each is divided by its `local` spread, and when dependence between the rows multiplies the
    variance of their skewness and kurtosis by `inflation`.
    """
    model, fit, shape = checks.model, checks.fit, checks.shape
    if fit.df < _FEWEST_TAIL_DF or not _is_abnormal(shape):
        return None
    if inflation > _NOTABLE_INFLATION and special.chdtrc(2, shape.jarque_bera.statistic / inflation) > LEVEL:
        return None
    values = fit.scaled if local is None else fit.scaled / local
    if local is not None and not _is_abnormal(shape_of(values, fit.copies)):
        return None
    # A few stray rows among normal ones are a finding of their own.
    if 0 < len(outliers) <= max(2, fit.n / 1000) and fit.rows.n - len(outliers) >= 3:
        copies = None if fit.copies is None else np.delete(fit.copies, outliers)
        if not _is_abnormal(shape_of(np.delete(values, outliers), copies)):
            return None
    # Heavy tails give a sample some skewness by chance, but far less than a skewed law has for its kurtosis.
    is_skewed = abs(shape.skewness) >= LEAST_SKEWNESS and shape.skewness**2 > shape.excess_kurtosis / 4
    remedy = (remedies.box_cox(model) if is_skewed else None) or remedies.for_tails(model, fit)
    advice = {
        remedies.BOX_COX: "A power of the response may even them out.",
        remedies.ROBUST_FIT: "A robust fit is less swayed by the tails.",
    }.get(remedy.path, "Look at the rows in the tails.")
    fault = f"are skewed to the {'right' if shape.skewness > 0 else 'left'}" if is_skewed else "have heavy tails"
    message = (
        f"The residuals {fault}: their skewness is {shape.skewness:.2f} and their excess kurtosis "
        f"{shape.excess_kurtosis:.2f}, where normal errors have 0 ({show_p_value(shape.p_value)}). "
        "Prediction intervals are off"
        f"{', and with so few rows p-values may be too' if fit.df < 100 else ', tests much less so'}. "
        f"{advice}"
    )
    return Finding("normality", message, remedy)


def _is_abnormal(shape: Shape) -> bool:
    is_large = abs(shape.skewness) >= LEAST_SKEWNESS or shape.excess_kurtosis >= _LEAST_KURTOSIS
    return is_large and shape.p_value < LEVEL
