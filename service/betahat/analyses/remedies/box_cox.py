"""The power of the response that makes the errors most nearly normal with one variance."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from betahat.analyses.examples import SAMPLE
from betahat.analyses.request import Confidence, IndependentErrorsRequest
from betahat.analyses.result import Result
from betahat.engine.linalg.dense import Array
from betahat.engine.solvers.box_cox import PowerProfile, profile_power
from betahat.errors import InvalidRequest, InvalidValue, NotEstimable, TooFewRows, quote
from betahat.formula.grammar import parse
from betahat.formula.syntax import Call, Group, Name, show
from betahat.formula.terms import Formula
from betahat.model.estimators.least_squares import LeastSquares
from betahat.model.report import Figure, Figures, Notice
from betahat.model.source import Source
from betahat.render.tables import ResultTable, Shown, table

# Each round power's function, and its expression of the bare or bracketed response.
_LADDER = {
    -2.0: "I(1/{operand}^2)",
    -1.0: "I(1/{operand})",
    -0.5: "I(1/sqrt({bare}))",
    0.0: "log({bare})",
    0.5: "sqrt({bare})",
    1.0: "{bare}",
    2.0: "I({operand}^2)",
}


class BoxCoxRequest(Confidence, IndependentErrorsRequest):
    """A model for whose response a power is sought."""

    example = {"data": SAMPLE, "formula": "price ~ area + rooms + age"}
    needs_rows = True


@dataclass
class Suggestion:
    """A round power, and the formula that uses it."""

    power: float
    formula: str
    in_interval: bool


@dataclass
class PowerTest:
    """The likelihood-ratio test of one power, against chi-squared."""

    power: float
    statistic: Figure
    df: int
    p_value: Figure


@dataclass
class Profile:
    """The log-likelihood at each power tried."""

    power: Figures
    log_likelihood: Figures
    """Of the untransformed response, so that at power 1 it is the fit's own."""


@dataclass(frozen=True, kw_only=True)
class BoxCox(Result):
    """The best power of the response, with its interval and tests."""

    title = "Box–Cox transformation"

    power: Figure
    ci_low: Figure
    ci_high: Figure
    log_likelihood: Figure
    cutoff: Figure
    """The log-likelihood at the ends of the interval."""
    suggested: Suggestion | None
    tests: list[PowerTest]
    """Of the logarithm and of no transform."""
    profile: Profile

    def tables(self) -> list[ResultTable]:
        """Give the best power, the suggested one, the tests, and the profile."""
        best = self.figures("power", "ci_low", "ci_high", "log_likelihood")
        power = Shown("power", style="value")
        return [
            table("power", "Best power", best, Shown("power", style="estimate"), "ci_low", "ci_high", "log_likelihood"),
            table("suggested", "Suggestion", self.suggested, power, "in_interval", "formula"),
            table("tests", "Likelihood-ratio tests", self.tests, power, Shown("statistic", "χ²"), "df", "p_value"),
            table("profile", "Profile", self.profile, on_request=True),
        ]


def box_cox(source: Source, request: BoxCoxRequest) -> BoxCox:
    """Choose a power of the response."""
    model, confidence_level = source.model(request.spec()), request.confidence_level
    data = model.rows_for("Box–Cox")
    response = _response(model)
    critical = float(special.chdtri(1, 1 - confidence_level))
    found = profile_power(data.rows, model.solution, response, data.sample.counted, np.exp(critical / 2 / model.n))
    if not found.residual_norms.any():
        raise NotEstimable("The model fits every power of the response exactly, so the data favour none of them.")
    norms = np.where(found.residual_norms > 0, found.residual_norms, np.nan)
    likelihoods = model.likelihood(1, 0).log_likelihood - model.n * np.log(norms)
    by_power = dict(zip(found.powers.tolist(), norms, strict=True))
    least = by_power.get(found.power, np.nan)
    greatest = model.likelihood(least, 0).log_likelihood
    tests = []
    for power in (0.0, 1.0):
        statistic = float(np.maximum(2 * model.n * np.log(by_power.get(power, np.nan) / least), 0))
        tests.append(PowerTest(power, statistic, 1, float(special.chdtrc(1, statistic))))
    suggested = _suggestion(model.design.formula, found)
    report = replace(
        model.report,
        conventions=model.spec.scope() | {"confidence_level": confidence_level},
        notices=[each for each in model.report.notices if each.code not in ("exact_fit", "extreme_units")],
    )
    return BoxCox(
        **report.adding(
            *_notices(found, suggested, is_exact=bool(np.isnan(least))),
            transform="(y^power - 1) / power, and log(y) at 0",
            interval="profile likelihood, chi-squared with 1 df",
            suggestion="1 if the interval holds it, else the nearest of -2, -1, -0.5, 0, 0.5, 1 and 2",
        ),
        power=found.power,
        ci_low=found.low,
        ci_high=found.high,
        log_likelihood=greatest,
        cutoff=greatest - critical / 2,
        suggested=suggested,
        tests=tests,
        profile=Profile(found.powers, likelihoods),
    )


def _response(model: LeastSquares) -> Array:
    formula, values = model.design.formula, model.observed()
    name = quote(show(formula.response))
    if (values <= 0).any():
        row = int((values <= 0).argmax())
        raise InvalidValue(
            f"Box–Cox needs a positive response, but {name} is {values[row]:g} in row "
            f"{model.rows_for('Box–Cox').sample.frame.row_numbers[row]}. "
            "Add a constant, as in I(y + 1), or leave such rows out with `where`."
        )
    if formula.offsets:
        raise InvalidRequest("An offset is in the response's units, which Box–Cox changes. Make it a term or drop it.")
    if not model.spans_constant:
        raise InvalidRequest(
            "Box–Cox needs a model with an intercept: without one, the power would depend on the response's units."
        )
    if model.df_residual < 2:
        raise TooFewRows(f"Box–Cox needs at least {model.solution.rank + 2:,} rows for this model. Send more.")
    if model.has_constant_response or model.has_two_values:
        raise InvalidValue(f"{name} takes fewer than three values, so a power only changes its units.")
    return values


def _suggestion(formula: Formula, found: PowerProfile) -> Suggestion | None:
    if np.isnan(found.power):
        return None
    if found.residual_norms.all():
        inside = [power for power in _LADDER if not (power < found.low or power > found.high)]
    else:
        inside = [power for power in _LADDER if abs(power - found.power) < 1e-9]
    power = 1.0 if 1 in inside else min(inside or _LADDER, key=lambda each: abs(each - found.power))
    bare = show(formula.response)
    operand = bare if isinstance(formula.response, Name | Call | Group) else f"({bare})"
    response = parse(_LADDER[power].format(bare=bare, operand=operand))
    return Suggestion(power, replace(formula, response=response).text, bool(inside))


def _notices(found: PowerProfile, suggested: Suggestion | None, is_exact: bool) -> list[Notice]:
    searched = f"from {found.powers[0]:.4g} to {found.powers[-1]:.4g}"
    if suggested is None:
        return [Notice("no_maximum", f"The likelihood has no maximum among the powers {searched}.")]
    notices = []
    if is_exact:
        message = "At this power the model fits every row to within rounding, so there is no interval and no test."
        notices.append(Notice("exact_fit", message))
    elif np.isnan(found.low + found.high):
        notices.append(Notice("open_interval", f"The interval reaches past the powers searched, {searched}."))
    if not suggested.in_interval:
        message = "The interval holds no round power. `suggested` is the nearest; `power` itself fits clearly better."
        notices.append(Notice("no_round_power", message))
    return notices
