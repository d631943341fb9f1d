"""The ridge trace, the lasso path and the Box–Cox profile."""

from collections.abc import Mapping

import numpy as np

from betahat.analyses.remedies.box_cox import BoxCoxRequest, box_cox
from betahat.analyses.remedies.lasso import LassoPathRequest, LassoRequest, lasso
from betahat.analyses.remedies.penalized import PenalizedFit
from betahat.analyses.remedies.ridge import RidgeRequest, RidgeTraceRequest, ridge
from betahat.engine.linalg.dense import Array
from betahat.errors import NotEstimable
from betahat.model.source import Source
from betahat.render.plots.vega_lite import (
    BLUE,
    MOST_COLOURS,
    RED,
    Plot,
    chart,
    layer,
    quantity,
    records,
    rule,
    series,
    thinning,
)


def ridge_trace(source: Source, request: RidgeTraceRequest) -> Plot:
    """Plot ridge coefficients against the penalty."""
    fit = ridge(source, request.as_a(RidgeRequest))
    return _paths(fit, "Ridge trace", fit.path.penalty, fit.path.standardized, {"vif": fit.path.vif}, {})


def lasso_path(source: Source, request: LassoPathRequest) -> Plot:
    """Plot lasso coefficients against the penalty."""
    fit = lasso(source, request.as_a(LassoRequest))
    title = "Lasso path" if fit.l1_ratio == 1 else f"Elastic net path, l1_ratio {fit.l1_ratio:.6g}"
    validation = fit.cross_validation
    others = {"the largest within one standard error": validation.penalty_1se} if validation else {}
    return _paths(fit, title, fit.path.penalty, fit.path.standardized, {}, others)


def box_cox_profile(source: Source, request: BoxCoxRequest) -> Plot:
    """Plot the profile likelihood of the Box–Cox power."""
    result, confidence_level = box_cox(source, request), request.confidence_level
    powers, likelihoods = result.profile.power, result.profile.log_likelihood
    axes = {"x": quantity("power", "Power of the response"), "y": quantity("log_likelihood", "Log-likelihood")}
    notes, marks = [], []
    if np.isfinite(result.cutoff):
        ends = " to ".join(f"{end:.4g}" if np.isfinite(end) else "no limit" for end in (result.ci_low, result.ci_high))
        notes.append(f"Power {result.power:.4g}; {100 * confidence_level:.6g}% interval {ends} (shaded)")
        # Far from the peak the profile falls so steeply that the interval would be a dot.
        reach = 2.001 * np.fmax(result.power - result.ci_low, result.ci_high - result.power)
        shown = ~(np.abs(powers - result.power) > reach)
        powers, likelihoods = powers[shown], likelihoods[shown]
        band = records(power=[np.fmax(result.ci_low, powers[0])], end=[np.fmin(result.ci_high, powers[-1])])
        marks = [layer("rect", {"x": axes["x"], "x2": {"field": "end"}}, values=band, color=BLUE, opacity=0.1)]
        marks.append(rule(y=result.cutoff))
    elif result.suggested:
        notes.append(f"The fit is exact at power {result.power:.4g}, where the likelihood is infinite.")
    else:
        notes.append("The likelihood has no maximum among these powers.")
    if result.suggested:
        notes.append(f"Suggested: {result.suggested.formula}")
        marks.append(rule(x=result.power, color=RED))
    curve = layer("line", axes, tooltip=["power", "log_likelihood"], interpolate="monotone")
    values = records(power=powers, log_likelihood=likelihoods)
    return chart(result.report.adding(), "Box–Cox profile", values, *marks, curve, notes=notes)


def _paths(
    fit: PenalizedFit,
    title: str,
    penalties: Array,
    slopes: Mapping[str, Array],
    tips: Mapping[str, Mapping[str, Array]],
    other_penalties: Mapping[str, float],
) -> Plot:
    """`tips` are further figures for each column and penalty; `other_penalties` get a grey line each."""
    if np.isnan(next(iter(slopes.values()))).all():
        raise NotEstimable("The response does not vary, so there are no standardized coefficients to draw.")
    label = "Red line: penalty" if fit.penalty else "Penalty"
    notes = [f"{label} {fit.penalty:.4g} ({fit.conventions['penalty_choice']})"]
    notes += [f"Grey line: {penalty:.4g}, {meaning}" for meaning, penalty in other_penalties.items()]
    names, notices = list(slopes), []
    if len(names) > MOST_COLOURS:
        notices.append(
            thinning(notes, f"The {MOST_COLOURS} of {len(names):,} coefficients that are largest in the fit are shown.")
        )
        at = int(np.argmax(penalties == fit.penalty))
        largest = set(sorted(names, key=lambda name: (-abs(slopes[name][at]), -abs(slopes[name]).max()))[:MOST_COLOURS])
        names = [name for name in names if name in largest]
    # A logarithmic axis has no place for 0.
    drawn = penalties > 0
    columns = {
        field: np.concatenate([figures[name][drawn] for name in names])
        for field, figures in {"standardized": slopes, **tips}.items()
    }
    values = records(
        name=[name for name in names for _ in penalties[drawn]],
        penalty=np.tile(penalties[drawn], len(names)),
        **columns,
    )
    encoding = {
        "x": quantity("penalty", "Penalty", log=True, nice=False),
        "y": quantity("standardized", "Standardized coefficient"),
        "color": series("name", "Coefficient"),
    }
    return chart(
        fit.report.adding(*notices),
        title,
        values,
        rule(y=0),
        layer("line", encoding, tooltip=list(values[0])),
        *(rule(x=penalty) for penalty in other_penalties.values()),
        *([rule(x=fit.penalty, color=RED)] if fit.penalty > 0 else []),
        notes=notes,
    )
