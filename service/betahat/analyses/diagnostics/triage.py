"""Collects a model's findings, in the order in which to address them."""

from dataclasses import replace

import numpy as np
from scipy import special

from betahat.analyses.diagnostics import remedies, tails
from betahat.analyses.diagnostics.assumptions import STRICT_LEVEL, Assumptions
from betahat.analyses.diagnostics.findings import Finding
from betahat.analyses.diagnostics.independence import dependence_in, dependence_within
from betahat.analyses.diagnostics.linearity import missing_patterns
from betahat.analyses.diagnostics.variance import local_spread, unequal_spread, variance_finding, widens_without
from betahat.analyses.inference.collinearity import HIGH_VIF, variance_inflation
from betahat.errors import listing
from betahat.model.estimators.least_squares import LeastSquares
from betahat.model.spec import CovarianceKind

# Past this, CR2 costs far more than the rest of the diagnostics.
_MOST_CR2_ROWS = 20_000


def findings_of(checks: Assumptions) -> list[Finding]:
    """Return what is wrong with a fit. A fault that can cause another comes before it."""
    model, fit = checks.model, checks.fit
    if checks.obstacle or not fit.solution.rank:
        return []
    if model.absorbed:
        return list(filter(None, [dependence_within(checks, model.absorbed)]))
    unequal, dependence = unequal_spread(checks), dependence_in(checks)
    # Unequal variance alone makes tails look heavy, so those are judged against the spread of like rows.
    local = None if unequal is None else local_spread(fit, unequal.variances)
    is_survey = model.spec.weight_kind == "sampling"
    if is_survey and fit.rows.weights is not None:
        # Sampling weights are no inverse variances, so they spread the weighted residuals unevenly by design.
        local = np.fmax(1 if local is None else local, np.sqrt(fit.rows.weights / fit.rows.weights.mean()))
    outlying = tails.outlying_rows(fit, local)
    outliers = normality = None
    # A response of two values has no tails to speak of, and no method here that would suit it better.
    if not model.has_two_values:
        outliers = tails.outlier_finding(model, fit, outlying)
        if not is_survey:
            normality = tails.normality_finding(checks, local, outlying, dependence.moment_inflation)
    variance = variance_finding(model, unequal)
    safer: CovarianceKind | None = "HC3" if variance else None
    if dependence.finding:
        safer = "HAC" if dependence.cluster is None else "CR2" if fit.n <= _MOST_CR2_ROWS else "CR1"
    patterns = missing_patterns(
        checks,
        safer=safer,
        cluster=dependence.cluster,
        favours_power=unequal is not None and checks.shape.skewness > tails.LEAST_SKEWNESS,
    )
    # One wild row can pass for a pattern, and a pattern for anything else.
    is_wild = tails.share_of_sse(fit, outlying) > 0.5
    errors = [dependence.finding, None if is_wild else outliers, variance, normality]
    if variance and outliers and widens_without(checks, outlying):
        tail_findings = _after("Unequal variance", [outliers, normality])
        is_wild, errors = False, [dependence.finding, variance, *tail_findings]
    if patterns:
        errors = _after("The missing pattern", errors)
    found = [outliers if is_wild else None, *patterns, *errors, _collinearity(model)]
    return [_with_sentence(each, remedies.what_is_dropped(each.remedy)) for each in found if each]


def _after(cause: str, findings: list[Finding | None]) -> list[Finding | None]:
    return [each and _with_sentence(each, f"{cause} can cause this too, so address that first.") for each in findings]


def _with_sentence(finding: Finding, sentence: str) -> Finding:
    return replace(finding, message=f"{finding.message} {sentence}".rstrip())


def _collinearity(model: LeastSquares) -> Finding | None:
    design, rank = model.design, model.about_mean.solution.rank
    if len(design.terms) < 2 or rank < 3 or not (design.intercept or model.moments.spreads[1:-1].all()):
        return None
    # With few rows to spare, unrelated predictors reach any VIF by chance.
    df, df_residual = rank - 2, model.n - rank + 1
    by_chance = 1 + df / df_residual * special.fdtri(df, df_residual, 1 - STRICT_LEVEL / len(design.terms))
    inflation = np.array(variance_inflation(model)) ** [1 / len(term.columns) for term in design.terms]
    suspects = np.flatnonzero((inflation > max(HIGH_VIF, by_chance)) & np.isfinite(inflation))
    if not len(suspects):
        return None
    # A variable overlaps with its own powers and products by construction, which harms nothing.
    names = model.rows_for("Collinearity").sample.frame.names
    uses = [design.columns_read_by(term, names) for term in design.terms]
    high = [index for index in suspects if sum(not uses[index].isdisjoint(other) for other in uses) == 1]
    if not high:
        return None
    remedy = remedies.for_collinearity(model)
    message = (
        f"Other terms nearly repeat {listing(design.terms[index].name for index in high)}: standard errors are up to "
        f"{np.sqrt(inflation[high].max()):.3g} times what unrelated predictors would give (VIF "
        f"{inflation[high].max():.3g}), so their separate effects are hard to tell apart. "
        "Predictions within the data are not harmed. Drop or combine such terms"
        f"{', or steady them with ridge' * (remedy.path == remedies.RIDGE)}."
    )
    return Finding("collinearity", message, remedy)
