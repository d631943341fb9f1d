"""The findings on patterns that the formula misses: curves, products and seasons."""

from betahat.analyses.diagnostics import remedies
from betahat.analyses.diagnostics.assumptions import STRICT_LEVEL, Assumptions, Departure
from betahat.analyses.diagnostics.curvature import missing_slopes, missing_spline, missing_term
from betahat.analyses.diagnostics.findings import Finding
from betahat.analyses.diagnostics.seasons import missing_season
from betahat.engine.linalg.dense import Array
from betahat.errors import listing
from betahat.model.spec import CovarianceKind
from betahat.render.digits import show_p_value

_LEAST_SHARE = 0.02
# A share of SSE so large that no other fault could fake it.
_PLAIN_SHARE = {"HC3": 0.25, "HAC": 0.5, "CR1": 0.5, "CR2": 0.5}
# About the critical chi-squared at the strict level, for the columns that a spline has beyond a power.
_CLEAR_GAIN = 12
_ADD_IT = "Add that to the formula."


def missing_patterns(
    checks: Assumptions, safer: CovarianceKind | None, cluster: str | None, favours_power: bool
) -> list[Finding]:
    """Report a missing curve and a missing season, the larger first.

    `safer` and `cluster` allow for another fault that was found, under which the classical tests see curvature too
    often. With `favours_power`, a power of the response is offered in place of a term.
    """
    found = filter(None, (_curvature(checks, safer, cluster, favours_power), _season(checks)))
    return [finding for _, finding in sorted(found, key=lambda each: -each[0])]


def _is_clear(departure: Departure) -> bool:
    return departure.cautious_p < STRICT_LEVEL / departure.candidates and departure.share >= _LEAST_SHARE


def _beats(spline: Departure, power: Departure, df: int) -> bool:
    """A power is easier to read, so a spline must explain clearly more of what the power would leave."""
    gain, rho = spline.share - power.share, max(power.regression.rows.rho if power.regression else 0, 0)
    # Serial correlation leaves fewer rows' worth of evidence on a slow pattern.
    effective_df = df * (1 - rho) / (1 + rho)
    return gain >= _LEAST_SHARE * (1 - power.share) and gain * effective_df > _CLEAR_GAIN * (1 - spline.share)


def _message(cause: str, share: float, p_value: float, advice: str) -> str:
    return (
        f"The residuals follow a pattern that the model misses: {cause} would explain {share:.0%} of "
        f"their variance ({show_p_value(p_value)}). Estimates and predictions are biased. {advice}"
    )


def _season(checks: Assumptions) -> tuple[float, Finding] | None:
    season = missing_season(checks, _LEAST_SHARE / 2)
    if not season or not _is_clear(departure := season.departure):
        return None
    message = _message(season.terms, departure.share, departure.cautious_p * departure.candidates, _ADD_IT)
    return departure.share, Finding("linearity", message, remedies.with_terms(checks.model, season.terms))


def _curvature(
    checks: Assumptions, safer: CovarianceKind | None, cluster: str | None, favours_power: bool
) -> tuple[float, Finding] | None:
    model = checks.model

    def test(columns: Array) -> Departure:
        is_series = model.rho or (checks.is_serial and cluster is None and model.spec.cluster is None)
        return checks.adding_to_series(columns, model.spec.covariance) if is_series else checks.adding(columns)

    def survives(departure: Departure) -> bool:
        wider, level = departure.regression, STRICT_LEVEL / departure.candidates
        if safer is None or wider is None:
            return safer is None
        # A regression on differenced rows allows for dependence already.
        if wider.rows.rho and safer != "HC3":
            return True
        return checks.covariance_of(wider, safer, cluster).f_test(wider.extra).p_value < level

    def matters(departure: Departure) -> bool:
        return _is_clear(departure) and (departure.share >= _PLAIN_SHARE.get(safer or "", 0) or survives(departure))

    # What falls short of the plain one-df test's critical value is not worth a regression of its own.
    term = missing_term(checks, test, max(_LEAST_SHARE / 2, 4 / (checks.fit.df + 4)))
    evidence = [("powers of the fitted values", checks.reset)]
    if model.spec.covariance == "classical":
        evidence.append(("a mean for each distinct row of predictors", checks.lack_of_fit))
    evidence = [(cause, departure) for cause, departure in evidence if matters(departure)]
    if term and not (matters(term.departure) or (evidence and term.departure.share > evidence[0][1].share / 2)):
        term = None
    # A spline bends to a few noisy rows so readily that no share of SSE excuses it from the safer test.
    spline = missing_spline(checks, test) if term or evidence else None
    if spline and _is_clear(spline.departure) and survives(spline.departure):
        term = spline if term is None or _beats(spline.departure, term.departure, checks.fit.df) else term
    # It is sought only once a fault is plain, so that sound models get no more findings.
    slopes = missing_slopes(checks, test) if term or evidence else None
    rival = term.departure.share if term else evidence[0][1].share / 2 if evidence else 0
    if slopes and matters(slopes.departure) and slopes.departure.share > rival:
        term = slopes
    if term:
        cause, departure = term.terms, term.departure
        p_value = min(each.cautious_p * each.candidates for each in (departure, *(each for _, each in evidence)))
        remedy = remedies.with_terms(model, term.terms, term.instead_of)
        replaced = listing(model.design.terms[index].name for index in term.instead_of)
        advice = f"Put that spline in place of {replaced}." if replaced else _ADD_IT
    elif evidence:
        cause, departure = evidence[0]
        p_value, remedy = departure.cautious_p, remedies.refit(model, "/v1/plots/residuals")
        advice = "No one power, product or spline accounts for it: look at the residuals for the shape to add."
    else:
        return None
    if (favours_power or not term) and (power := remedies.box_cox(model)):
        remedy, advice = power, "A power of the response, such as its logarithm, may straighten it."
    return departure.share, Finding("linearity", _message(cause, departure.share, p_value, advice), remedy)
