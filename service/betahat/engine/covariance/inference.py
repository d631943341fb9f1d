"""Standard errors, t and F tests and intervals, under any covariance of the estimates."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from betahat.engine.covariance.clusters import ClusterLeverage
from betahat.engine.linalg.dense import Array, length, lengths
from betahat.engine.linalg.solution import Estimates, Extra

# In units of the classical standard error, where a sound sandwich is near 1.
_NEGLIGIBLE = 1e-9


@dataclass(frozen=True)
class FTest:
    f: float
    p_value: float


UNDEFINED = FTest(np.nan, np.nan)


@dataclass(frozen=True)
class Inference:
    """Estimates with their t tests against 0 and their intervals. What is undefined is NaN."""

    estimate: Array
    std_error: Array
    t: Array
    df: Array
    p_value: Array
    ci_low: Array
    ci_high: Array

    def rows(self) -> list[tuple[float, float, float, float, float, float, float]]:
        """The figures of each estimate, in the order of the fields."""
        return list(zip(*(figures.tolist() for figures in vars(self).values()), strict=True))


@dataclass(frozen=True)
class Covariance:
    """The covariance of a solution's effects: sigma² · root.T @ root."""

    sigma: float
    """NaN with no residual df, and 0 for an exact fit."""
    df: float
    root: Array | None = None
    """None for the identity, which is the classical covariance."""
    unsupported: Array | None = None
    """Directions, one a row, that rest on a single row and so have no estimate of their variance."""
    clusters: ClusterLeverage | None = None
    """For CR2, what gives each estimate its own df."""

    def std_errors(self, coordinates: Array) -> Array:
        sizes = lengths(coordinates)
        if self.root is None:
            return sizes * self.sigma
        errors = lengths(self.root @ coordinates)
        errors[errors < _NEGLIGIBLE * sizes] = np.nan
        if self.unsupported is not None:
            errors[lengths(self.unsupported @ coordinates) > 1e-7 * sizes] = np.nan
        return errors * self.sigma

    def dfs(self, coordinates: Array) -> Array:
        if self.clusters is None:
            return np.full(coordinates.shape[1], float(self.df))
        return self.clusters.satterthwaite(coordinates / lengths(coordinates))

    def infer(self, estimates: Estimates, confidence_level: float) -> Inference:
        values, errors = estimates.values, self.std_errors(estimates.coordinates)
        df = self.dfs(estimates.coordinates)
        usable = np.where(errors > 0, errors, np.nan)
        t = values / usable
        margin = usable * t_multiplier(self.df if self.clusters is None else df, confidence_level)
        return Inference(values, errors, t, df, 2 * special.stdtr(df, -np.abs(t)), values - margin, values + margin)

    def f_test(self, extra: Extra) -> FTest:
        """The F test that the effects are 0; a Wald test unless the covariance is classical."""
        if not extra.df or not self.sigma > 0:
            return UNDEFINED
        size, df = extra.norm, self.df
        if self.root is not None:
            if self.unsupported is not None and np.abs(self.unsupported @ extra.directions).max() > 1e-7:
                return UNDEFINED
            _, spreads, axes = np.linalg.svd(self.root @ extra.directions, full_matrices=False)
            if spreads[-1] < _NEGLIGIBLE:
                return UNDEFINED
            size = length(axes @ extra.effects / spreads)
            if extra.df == 1:
                df = self.dfs(extra.directions)[0]
        f = (size / self.sigma) ** 2 / extra.df
        return FTest(float(f), float(special.fdtrc(extra.df, df, f)))


def t_multiplier(df: Array | float, confidence_level: float) -> Array:
    return np.asarray(-special.stdtrit(df, (1 - confidence_level) / 2))


def share(part: np.float64, rest: np.float64) -> float:
    """part² / (part² + rest²), from the roots of two sums of squares."""
    return float((part / math.hypot(part, rest)) ** 2)
