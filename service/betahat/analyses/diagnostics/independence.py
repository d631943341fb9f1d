"""The finding on dependent rows: the units of a panel call for clusters, and one series for AR(1) errors."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from betahat.analyses.diagnostics import remedies
from betahat.analyses.diagnostics.assumptions import STRICT_LEVEL, Assumptions
from betahat.analyses.diagnostics.blocks import (
    ENOUGH_CLUSTERS,
    MANY_BLOCKS,
    TIE,
    Grouping,
    Layout,
    is_one_series,
    layout_of,
)
from betahat.analyses.diagnostics.findings import Finding
from betahat.engine.checks.groups import GroupEffect, group_effect
from betahat.errors import quote
from betahat.formula.syntax import Call, Name, show
from betahat.model.absorption import Absorption
from betahat.model.covariance import estimate_covariance
from betahat.render.digits import show_p_value

# A log likelihood ratio of unrelated blocks against one series.
_CLEAR_EVIDENCE = 5.0
_LEAST_VARIANCE_RATIO = 1.5
# Past this many effects, CR2 costs far more than the fit, and there are mostly enough clusters for CR1.
_MOST_CR2_EFFECTS = 200


@dataclass(frozen=True)
class Dependence:
    """How the rows depend on each other, whether or not the request allows for it."""

    finding: Finding | None = None
    moment_inflation: float = 1.0
    """The factor by which it raises the variance of the residuals' skewness."""
    cluster: str | None = None
    """The column that the finding clusters by, if every row has a value in it."""


def dependence_in(checks: Assumptions) -> Dependence:
    """Look for units whose rows hang together, and then for serial correlation."""
    model, fit = checks.model, checks.fit
    if model.spec.weight_kind == "frequency":
        return Dependence()
    serial, is_serial = checks.serial, checks.is_serial
    # For normal errors, that variance goes with the sum of the cubes of the correlations between rows.
    inflation = (1 + abs(serial.correlation) ** 3) / (1 - abs(serial.correlation) ** 3) if is_serial else 1.0
    if model.spec.clusters:
        numbering = model.rows_for("Clusters").sample.numbering
        effects = (group_effect(fit.scaled, numbering.of(Name(name)).codes) for name in model.spec.clusters)
        return Dependence(None, max(inflation, *(_inflation(effect, fit.n) for effect in effects)))
    if units := _units(checks, layout_of(model, fit, STRICT_LEVEL), is_serial):
        inflation = max(inflation, _inflation(units.effect, fit.n))
        return Dependence(_cluster_finding(checks, units), inflation, None if units.has_missing else units.column)
    return Dependence(_series_finding(checks) if is_serial and model.spec.covariance != "HAC" else None, inflation)


def dependence_within(checks: Assumptions, absorbed: Absorption) -> Finding | None:
    """Report standard errors that grow clearly when clustered by the absorbed column with the most levels.

    Effects take out a unit's level, but not its runs of good and bad years (Bertrand, Duflo and Mullainathan 2004).
    """
    model = checks.model
    columns = {
        cells[0].value: each.levels
        for cells, each in zip(model.design.formula.absorbed, absorbed.sets, strict=True)
        if len(cells) == 1 and isinstance(cells[0], Name) and each.levels >= ENOUGH_CLUSTERS
    }
    estimates = model.solution.coefficients(range(1, len(model.design.names)))
    if model.spec.clusters or not columns or not estimates.coordinates.any():
        return None
    unit, data = max(columns, key=columns.__getitem__), model.rows_for("Clusters")
    fields = model.spec.model_copy(update={"covariance": "CR1", "cluster": unit})
    by_unit = estimate_covariance(fields, data.sample, data.rows, model.factor, model.solution, absorbed.effects)
    wide, own = (each.infer(estimates, 0.95).std_error for each in (by_unit.covariance, model.covariance))
    # Without dependence, the ratio of the variances is about a chi-squared over its df.
    ratios, df = (wide / own) ** 2, by_unit.ways[0].effective_counts(estimates.coordinates, np.inf) - 1
    p_values = np.where(ratios >= _LEAST_VARIANCE_RATIO, special.chdtrc(df, ratios * df) * len(ratios), 1)
    if not p_values[worst := int(np.nan_to_num(p_values, nan=1).argmin())] < STRICT_LEVEL:
        return None
    kind = "CR2" if absorbed.effects.parameters <= _MOST_CR2_EFFECTS else "CR1"
    message = (
        f"The errors of rows with the same {quote(unit)} hang together in ways that its effects do not absorb: "
        f"clustered by it, the standard error of {quote(model.design.names[1 + worst])} is "
        f"{np.sqrt(ratios[worst]):.2g} times as large ({show_p_value(p_values[worst])}). "
        f"Clustering with {kind} allows for that."
    )
    return Finding("independence", message, remedies.refit(model, covariance=kind, cluster=unit))


def _inflation(effect: GroupEffect, n: int) -> float:
    return float(1 + (n / len(effect.means) - 1) * np.fmax(effect.correlation, 0) ** 3)


def _units(checks: Assumptions, layout: Layout, is_serial: bool) -> Grouping | None:
    spec, blocks, is_timed = checks.model.spec, layout.blocks, is_one_series(checks.model)
    if layout.named:
        return layout.named if is_serial or layout.named.has_effect(STRICT_LEVEL) else None
    is_modelled = spec.errors == "ar1" or spec.covariance == "HAC"
    if blocks and (is_serial or checks.model.rho or blocks.has_effect(STRICT_LEVEL)):
        seems_series = is_modelled or is_timed or blocks.are_years or blocks.count < MANY_BLOCKS
        # On a tie, clusters are the safer mistake, if there are enough of them.
        doubt = TIE if blocks.count >= ENOUGH_CLUSTERS else 0
        is_panel = blocks.evidence > (_CLEAR_EVIDENCE if seems_series else -doubt)
        # Without serial correlation, a few blocks with levels of their own are a missing factor.
        if is_panel and (is_serial or is_modelled or blocks.count >= MANY_BLOCKS):
            return blocks
    if not (scattered := layout.scattered) or not (is_serial or is_modelled):
        return scattered
    # Rows sorted by date can look like one series though they are a panel, but then the units are the stronger tie.
    is_stronger = scattered.effect.correlation > abs(checks.model.rho or checks.serial.correlation)
    return scattered if is_stronger and not is_timed else None


def _cluster_finding(checks: Assumptions, units: Grouping) -> Finding:
    name, serial = quote(units.column), checks.serial
    if units.has_effect(STRICT_LEVEL) and not checks.model.rho:
        fault = (
            f"The residuals of rows with the same {name} have a correlation of {units.effect.correlation:.2f} "
            f"({show_p_value(units.effect.p_value)})"
        )
    else:
        correlation = checks.model.rho or serial.correlation
        fault = (
            f"The rows come in blocks by {name}, within which each residual has a correlation of {correlation:.2f} "
            "with the one before"
        )
    message = (
        f"{fault}. These are {units.count:,} separate units, neither independent rows nor one series, so the standard "
        f"errors are off, and most likely too small. Clustering by {name} with CR2 allows for that."
    )
    if units.has_missing:
        message += f" It leaves out the rows that have no {name}."
    alternatives = []
    if units.count < ENOUGH_CLUSTERS and units.has_effect(STRICT_LEVEL):
        factor = show(Call("C", (Name(units.column),)))
        alternatives = [remedies.with_terms(checks.model, factor)]
        message += f" So few clusters give wide intervals. If these units are all that matter, add {factor} instead."
    return Finding("independence", message, remedies.clustered(checks.model, units.column), alternatives)


def _series_finding(checks: Assumptions) -> Finding:
    model, serial = checks.model, checks.serial
    time = model.spec.time if is_one_series(model) else None
    remedy = remedies.for_serial_correlation(model, time)
    message = (
        f"In the order {f'of {quote(time)}' if time else 'sent'}, each residual has a correlation of "
        f"{serial.correlation:.2f} with the one before{', even after the AR(1) correction' * bool(model.rho)} "
        f"({show_p_value(serial.durbin_watson.p_value)}), so standard errors are likely too "
        f"{'small' if serial.correlation > 0 else 'large'}. "
        f"{'HAC standard errors allow' if remedy.fields.get('covariance') == 'HAC' else 'AR(1) errors allow'} for that."
    )
    if time is None:
        message += (
            " That takes the rows as one series. If they are sorted by group, name its column in `cluster`; "
            "if by the response, ignore this."
        )
    return Finding("independence", message, remedy)
