"""Turns the `covariance` field into the covariance of any solution on a model's rows."""

import math
from dataclasses import dataclass

import numpy as np

from betahat.engine.covariance import sandwich
from betahat.engine.covariance.inference import Covariance
from betahat.engine.linalg.dense import Array
from betahat.engine.linalg.factor import Factor
from betahat.engine.linalg.rows import Rows
from betahat.engine.linalg.solution import Solution
from betahat.errors import InvalidRequest, InvalidValue, quote
from betahat.limits import require
from betahat.model.report import Convention, Notice
from betahat.model.sample import Sample
from betahat.model.spec import ModelSpec

_ENOUGH_CLUSTERS = {"CR1": 40, "CR2": 10}


@dataclass(frozen=True)
class Estimated:
    covariance: Covariance
    conventions: dict[str, Convention]
    notices: tuple[Notice, ...] = ()


def classical(solution: Solution, n: int) -> Covariance:
    df = n - solution.rank
    return Covariance(solution.residual_norm / math.sqrt(df) if df > 0 else np.float64(np.nan), df)


def estimate_covariance(fields: ModelSpec, sample: Sample, rows: Rows, factor: Factor, solution: Solution) -> Estimated:
    kind, plain = fields.covariance, classical(solution, sample.n)
    conventions: dict[str, Convention] = {"covariance": kind}
    if kind == "classical" or not plain.sigma > 0 or not solution.rank:
        return Estimated(plain, conventions)
    if fields.cluster is not None:
        return _clustered(fields, fields.cluster, sample, rows, solution, plain)

    conventions |= {"df": "n - k", "small_sample_factor": "n / (n - k)" if kind == "HC1" else "none"}
    if kind != "HAC":
        covariance = sandwich.heteroscedastic(rows, solution, plain, kind, sample.counted)
        if covariance.unsupported is None:
            return Estimated(covariance, conventions)
        message = (
            f"{len(covariance.unsupported):,} row(s) have leverage 1, so their residuals say nothing of their "
            "variance. Estimates that rest on them have no standard error."
        )
        return Estimated(covariance, conventions, (Notice("leverage_one", message),))

    conventions |= {"kernel": "bartlett", "prewhitening": "none" if fields.lags is not None else "VAR(1)"}
    if fields.lags is None:
        covariance, lags = sandwich.prewhitened_newey_west(rows, solution, plain, _summed_slopes(factor, solution))
        return Estimated(covariance, conventions | {"lags": lags, "lag_selection": "automatic"})
    if fields.lags >= rows.n:
        raise InvalidRequest(f"`lags` must be below the number of rows, {rows.n:,}.")
    conventions |= {"lags": fields.lags, "lag_selection": "given", "small_sample_factor": "n / (n - k)"}
    return Estimated(sandwich.newey_west(rows, solution, plain, fields.lags), conventions)


def _summed_slopes(factor: Factor, solution: Solution) -> Array:
    """The coordinates of the sum of the model's columns but the constant, by which R's sandwich picks the lag."""
    in_use = np.count_nonzero(solution.estimator.basis.matrix.hi[:-1], axis=0) > 0
    in_use[0] = not in_use[1:].any()
    return np.asarray(solution.q.T @ (factor.unshifted @ (in_use * factor.scale)))


def _clustered(
    fields: ModelSpec, column: str, sample: Sample, rows: Rows, solution: Solution, plain: Covariance
) -> Estimated:
    clusters, adjust = sample.categories(column), fields.covariance == "CR2"
    if (count := len(clusters.levels)) < 2:
        raise InvalidValue(f"Column {quote(column)} puts every row in one cluster. `cluster` needs at least two.")
    conventions: dict[str, Convention] = {
        "covariance": fields.covariance,
        "clusters": count,
        "df": "Satterthwaite; G - 1 for joint tests" if adjust else "G - 1",
        "small_sample_factor": "none" if adjust else "G / (G - 1) * (n - 1) / (n - k)",
    }
    notices = []
    if count < _ENOUGH_CLUSTERS[fields.covariance]:
        advice = (
            "Intervals are wide and joint tests rough."
            if adjust
            else "CR1 then tends to overstate precision; prefer CR2."
        )
        notices.append(Notice("few_clusters", f"There are only {count} clusters. {advice}"))
    if adjust:
        # Each cluster keeps up to one row for each column, in up to three matrices.
        kept = min(rows.n, count * 2 * rows.width) * rows.width * (2 if sample.weights is None else 3)
        require("max_unpacked_mb", kept * 8 / 2**20, "The size of the CR2 adjustments in MB")
        covariance = sandwich.bias_reduced(rows, solution, plain, clusters.codes, sample.counted)
    else:
        covariance = sandwich.clustered(rows, solution, plain, clusters.codes)
    return Estimated(covariance, conventions, tuple(notices))
