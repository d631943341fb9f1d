"""What is wrong with a fit, in words. A departure must be both significant and large enough to matter."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from betahat.analyses.diagnostics import remedies
from betahat.analyses.diagnostics.assumptions import Assumption, Assumptions, Departure
from betahat.analyses.diagnostics.curvature import missing_term
from betahat.analyses.diagnostics.observations import name_rows, outlier_cutoff, row_numbers
from betahat.analyses.diagnostics.remedies import Remedy
from betahat.analyses.inference.collinearity import HIGH_VIF, variance_inflation
from betahat.engine.checks.influence import Influence, mean, total
from betahat.engine.checks.normality import Shape, shape_of
from betahat.engine.linalg.dense import Array, Indices, lengths
from betahat.errors import listing, quote
from betahat.formula.terms import column_uses
from betahat.model.estimators.least_squares import LeastSquares
from betahat.model.spec import CovarianceKind

# Five tests at the first level and four at the second: together, about 7% of sound models at most.
_LEVEL = 0.01
_STRICT_LEVEL = 0.005

_LEAST_CURVATURE = 0.02
_PLAIN_CURVATURE = {"HC3": 0.25, "HAC": 0.5}
_LEAST_SPREAD_RATIO = 1.3
_LEAST_CORRELATION = 0.15
_LEAST_SKEWNESS = 0.5
_LEAST_KURTOSIS = 1.5
_LEAST_OUTLIER_SHARE = 0.01
_FEWEST_BAND_ROWS = 12
# Among a few whole numbers, ties and exact fits come by chance.
_FEWEST_TAIL_DF = 5


@dataclass(frozen=True)
class Finding:
    assumption: Assumption
    message: str
    remedy: Remedy


@dataclass(frozen=True)
class _UnequalSpread:
    variances: Array
    """What the more significant test fits to the squared residuals."""
    ratio: float
    driver: str
    p_value: float


def findings_of(checks: Assumptions) -> list[Finding]:
    """In the order in which to address them."""
    model, fit = checks.model, checks.fit
    if checks.obstacle or not fit.solution.rank:
        return []
    unequal = _unequal_spread(checks)
    # Unequal variance alone makes tails look heavy, so those are judged against the spread of like rows.
    local = None if unequal is None else _local_spread(fit, unequal.variances)
    outliers = _outlying(fit, local)
    # A response of two values has no tails to speak of, and no method here that would suit it better.
    has_tails = not model.has_two_values
    variance, independence = _constant_variance(model, unequal), _independence(checks)
    others = [
        _outliers(model, fit, outliers) if has_tails else None,
        variance,
        independence,
        _normality(checks, local, outliers) if has_tails else None,
    ]
    found = [each for each in others if each]
    favours_power = unequal is not None and checks.shape.skewness > _LEAST_SKEWNESS
    if linearity := _linearity(checks, "HAC" if independence else "HC3" if variance else None, favours_power):
        # One wild row can pass for curvature, and curvature for anything else.
        position = int(bool(found) and found[0].assumption == "outliers" and _share(fit, outliers) > 0.5)
        found[position:] = [linearity, *(_second_to_curvature(each) for each in found[position:])]
    return [*found, *filter(None, [_collinearity(model)])]


def _second_to_curvature(finding: Finding) -> Finding:
    return replace(finding, message=f"{finding.message} Curvature can cause this too, so address that first.")


def _linearity(checks: Assumptions, safer: CovarianceKind | None, favours_power: bool) -> Finding | None:
    """`safer` allows for another fault that was found, under which the classical tests see curvature too often."""
    model = checks.model

    def matters(departure: Departure) -> bool:
        level, wider = _STRICT_LEVEL / departure.candidates, departure.regression
        if not (departure.cautious_p < level and departure.share >= _LEAST_CURVATURE):
            return False
        if safer is None or departure.share >= _PLAIN_CURVATURE[safer]:
            return True
        return wider is not None and checks.covariance_of(wider, safer).f_test(wider.extra).p_value < level

    # What falls short of the plain one-df test's critical value is not worth a regression of its own.
    term = missing_term(checks, max(_LEAST_CURVATURE / 2, 4 / (checks.fit.df + 4)))
    evidence = [("powers of the fitted values", checks.reset)]
    if model.spec.covariance == "classical":
        evidence.append(("a mean for each distinct row of predictors", checks.lack_of_fit))
    evidence = [(cause, departure) for cause, departure in evidence if matters(departure)]
    if term and (matters(term.departure) or (evidence and term.departure.share > evidence[0][1].share / 2)):
        cause, departure = term.terms, term.departure
        p_value = min(each.cautious_p * each.candidates for each in (departure, *(each for _, each in evidence)))
        remedy = remedies.with_terms(model, term.terms)
        advice = "Add that to the formula."
    elif evidence:
        term, (cause, departure) = None, evidence[0]
        p_value, remedy = departure.cautious_p, remedies.refit(model, "/v1/plots/residuals")
        advice = "No one square, cube or product accounts for it: look at the residuals for the shape to add."
    else:
        return None
    if (favours_power or not term) and (power := remedies.box_cox(model)):
        remedy, advice = power, "A power of the response, such as its logarithm, may straighten it."
    message = (
        f"The residuals follow a pattern that the model misses: {cause} would explain {departure.share:.0%} of "
        f"their variance ({_p(p_value)}). Estimates and predictions are biased. {advice}"
    )
    return Finding("linearity", message, remedy)


def _unequal_spread(checks: Assumptions) -> _UnequalSpread | None:
    fit, model = checks.fit, checks.model
    tests = [each for each in (checks.white, checks.breusch_pagan) if each.outcome.p_value < _LEVEL]
    if not tests:
        return None
    test = max(tests, key=lambda each: each.outcome.statistic - (each.outcome.df or 0))
    assert test.regression is not None
    variances, sizes = test.regression.fitted(), np.abs(fit.scaled)
    wide = variances > mean(variances, fit.copies)
    share = mean(wide.astype(float), fit.copies)
    ratio = np.divide(total(sizes * wide, fit.copies) * (1 - share), total(sizes * ~wide, fit.copies) * share)
    if not ratio >= _LEAST_SPREAD_RATIO:
        return None
    driver = "the fitted value"
    if test is checks.breusch_pagan:
        slopes = test.regression.solution.coefficients(range(1, len(model.design.names)))
        strongest = np.nan_to_num(np.abs(slopes.values) / lengths(slopes.coordinates)).argmax()
        driver = f"the predictors, most of all {quote(model.design.term_names[1 + strongest])}"
    return _UnequalSpread(variances, float(ratio), driver, test.outcome.p_value)


def _constant_variance(model: LeastSquares, unequal: _UnequalSpread | None) -> Finding | None:
    if unequal is None or model.spec.covariance != "classical":
        return None
    times = f"{unequal.ratio:,.1f}" if unequal.ratio < 1000 else "over 1,000"
    message = (
        f"The spread of the {'weighted ' * (model.spec.weights is not None and not _is_counted(model))}residuals "
        f"changes with {unequal.driver}: they average {times} times as large in the noisier rows as in the others "
        f"({_p(unequal.p_value)}). The estimates are unbiased, but their standard errors and p-values are off. "
        "HC3 standard errors allow for that."
    )
    return Finding("constant_variance", message, remedies.refit(model, covariance="HC3"))


def _independence(checks: Assumptions) -> Finding | None:
    model, serial = checks.model, checks.serial
    is_allowed_for = model.spec.covariance in ("HAC", "CR1", "CR2") or _is_counted(model)
    if is_allowed_for or not (serial.durbin_watson.p_value < _LEVEL and abs(serial.correlation) >= _LEAST_CORRELATION):
        return None
    remedy, time = remedies.for_serial_correlation(model), model.spec.time
    message = (
        f"In the order {f'of {quote(time)}' if time else 'sent'}, each residual has a correlation of "
        f"{serial.correlation:.2f} with the one before{', even after the AR(1) correction' * bool(model.rho)} "
        f"({_p(serial.durbin_watson.p_value)}), so standard errors are likely too "
        f"{'small' if serial.correlation > 0 else 'large'}. "
        f"{'HAC standard errors allow' if remedy.fields.get('covariance') == 'HAC' else 'AR(1) errors allow'} for that."
    )
    if time is None:
        message += " If the rows are sorted by group and not by time, use `cluster`; if by the response, ignore this."
    return Finding("independence", message, remedy)


def _local_spread(fit: Influence, variances: Array) -> Array:
    """The residuals' typical size in each row's band. Bands come from halving the rows at their mean variance."""
    copies = np.ones(fit.rows.n) if fit.copies is None else fit.copies
    bands = np.zeros(fit.rows.n, dtype=np.intp)

    def band_means(values: Array) -> Array:
        return np.asarray((np.bincount(bands, values * copies) / np.bincount(bands, copies))[bands])

    for _ in range(4):
        halves = 2 * bands + (variances > band_means(variances) + 1e-9)
        smaller = np.bincount(halves, copies, 2 * bands.max() + 2).reshape(-1, 2).min(axis=1)
        bands = np.where(smaller[bands] >= _FEWEST_BAND_ROWS, halves, 2 * bands)
    # For normal errors, the standard deviation is this multiple of the mean size.
    return np.asarray(np.maximum(band_means(np.abs(fit.scaled)) * np.sqrt(np.pi / 2), 1e-9))


def _outlying(fit: Influence, local: Array | None) -> Indices:
    """Largest first."""
    sizes = np.abs(fit.studentized) if local is None else np.abs(fit.studentized) / np.maximum(local, 1)
    found = np.flatnonzero(sizes > outlier_cutoff(fit, _LEVEL))
    return found[np.argsort(-np.abs(fit.studentized[found]), kind="stable")]


def _share(fit: Influence, rows: Indices) -> float:
    """About the part of SSE that leaving these rows out would save."""
    return min(total(fit.standardized[rows] ** 2, None if fit.copies is None else fit.copies[rows]) / fit.df, 1)


def _outliers(model: LeastSquares, fit: Influence, rows: Indices) -> Finding | None:
    if not len(rows) or (fit.df < _FEWEST_TAIL_DF and np.isinf(fit.studentized[rows[0]])):
        return None
    share, distance = _share(fit, rows), fit.cooks_distance[rows].max()
    if share < _LEAST_OUTLIER_SHARE and distance < 1:
        return None
    largest, several = abs(fit.studentized[rows[0]]), len(rows) > 1
    reach = f"{largest:,.1f}" if largest < 1e6 else "over a million"
    message = (
        f"{name_rows(row_numbers(model)[rows]).capitalize()} {'lie up to' if several else 'lies'} {reach} standard "
        f"deviations from what the other rows predict, and {'make' if several else 'makes'} up {share:.0%} of the "
        f"residual sum of squares (Cook's distance {'up to ' * several}{distance:.2g}). Check the values."
    )
    if (remedy := remedies.for_tails(model, fit)).path == remedies.ROBUST_FIT:
        message += " A robust fit gives such rows less weight"
        is_remote = fit.leverage[rows].max() > 0.5
        message += ", though it cannot overrule one whose predictors are as remote as here." if is_remote else "."
    return Finding("outliers", message, remedy)


def _normality(checks: Assumptions, local: Array | None, outliers: Indices) -> Finding | None:
    model, fit = checks.model, checks.fit
    values = fit.scaled if local is None else fit.scaled / local
    shape = checks.shape if local is None else shape_of(values, fit.copies)
    if fit.df < _FEWEST_TAIL_DF or not _is_abnormal(shape):
        return None
    # A few stray rows among normal ones are a finding of their own.
    if 0 < len(outliers) <= max(2, fit.n / 1000) and fit.rows.n - len(outliers) >= 3:
        copies = None if fit.copies is None else np.delete(fit.copies, outliers)
        if not _is_abnormal(shape_of(np.delete(values, outliers), copies)):
            return None
    # Heavy tails give a sample some skewness by chance, but far less than a skewed law has for its kurtosis.
    is_skewed = abs(shape.skewness) >= _LEAST_SKEWNESS and shape.skewness**2 > shape.excess_kurtosis / 4
    remedy = (remedies.box_cox(model) if is_skewed else None) or remedies.for_tails(model, fit)
    advice = {
        remedies.BOX_COX: "A power of the response may even them out.",
        remedies.ROBUST_FIT: "A robust fit is less swayed by the tails.",
    }.get(remedy.path, "Look at the rows in the tails.")
    fault = f"are skewed to the {'right' if shape.skewness > 0 else 'left'}" if is_skewed else "have heavy tails"
    message = (
        f"The residuals {fault}: their skewness is {shape.skewness:.2f} and their excess kurtosis "
        f"{shape.excess_kurtosis:.2f}, where normal errors have 0 ({_p(_normality_p(shape))}). Prediction intervals "
        f"are off{', and with so few rows p-values may be too' if fit.df < 100 else ', tests much less so'}. "
        f"{advice}"
    )
    return Finding("normality", message, remedy)


def _normality_p(shape: Shape) -> float:
    return (shape.jarque_bera if shape.shapiro_wilk.reason else shape.shapiro_wilk).p_value


def _is_abnormal(shape: Shape) -> bool:
    is_large = abs(shape.skewness) >= _LEAST_SKEWNESS or shape.excess_kurtosis >= _LEAST_KURTOSIS
    return is_large and _normality_p(shape) < _LEVEL


def _collinearity(model: LeastSquares) -> Finding | None:
    design, rank = model.design, model.about_mean.solution.rank
    if len(design.terms) < 2 or rank < 3 or not (design.intercept or model.moments.spreads[1:-1].all()):
        return None
    # With few rows to spare, unrelated predictors reach any VIF by chance.
    df, df_residual = rank - 2, model.n - rank + 1
    by_chance = 1 + df / df_residual * special.fdtri(df, df_residual, 1 - _STRICT_LEVEL / len(design.terms))
    inflation = np.array(variance_inflation(model)) ** [1 / len(term.columns) for term in design.terms]
    suspects = np.flatnonzero((inflation > max(HIGH_VIF, by_chance)) & np.isfinite(inflation))
    if not len(suspects):
        return None
    # A variable overlaps with its own powers and products by construction, which harms nothing.
    names = model.rows_for("Collinearity").sample.frame.names
    uses = [
        {name for index in term.variables for name, _ in column_uses(design.variables[index].node, names)}
        for term in design.terms
    ]
    high = [index for index in suspects if sum(not uses[index].isdisjoint(other) for other in uses) == 1]
    if not high:
        return None
    message = (
        f"Other terms nearly repeat {listing(design.terms[index].name for index in high)}: standard errors are up to "
        f"{np.sqrt(inflation[high].max()):.3g} times what unrelated predictors would give (VIF "
        f"{inflation[high].max():.3g}), so their separate effects are hard to tell apart. "
        "Predictions within the data are not harmed. Drop or combine such terms, or steady them with ridge."
    )
    return Finding("collinearity", message, remedies.other_method(model, "/v1/ridge"))


def _is_counted(model: LeastSquares) -> bool:
    return model.spec.weight_kind == "frequency"


def _p(value: float) -> str:
    return "p < 0.0001" if value < 1e-4 else f"p = {value:.2g}"
