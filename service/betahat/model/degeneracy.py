"""Says in words where a design or a fit is degenerate."""

from collections.abc import Mapping

import numpy as np

from betahat.engine.covariance.inference import FTest
from betahat.engine.linalg.dense import Array
from betahat.engine.linalg.factor import Factor
from betahat.engine.linalg.solution import Solution
from betahat.errors import listing
from betahat.formula.design import Design
from betahat.model.report import Notice

_MOST_SPELLED_OUT = 10
_MOST_ADDENDS = 12


def dependencies(design: Design, factor: Factor, solution: Solution) -> list[str]:
    """Give an equation for each aliased column, such as `x2 = 5 + 0.5*x1`."""
    if not len(solution.aliased):
        return []
    columns = np.array(design.columns)
    basis = solution.estimator.dependencies
    weights = np.where(solution.involvement, basis.matrix.hi[:, columns] / factor.scale[columns], 0)
    if design.intercept:
        # The constant that goes with the weights that are left: it makes the equation hold at the means.
        constants = -weights[:, 1:] @ factor.means[columns[1:]]
        slack = solution.estimator.allowances * np.linalg.norm(solution.coefficients([0]).coordinates)
        weights[:, 0] = np.where(np.abs(constants) > slack, constants, 0)
    names, equations = design.coefficient_names, []
    if design.formula.absorbed:
        weights[:, 0] = 0
    for aliased, row in zip(solution.aliased, weights, strict=True):
        others = linear_combination(-row[:aliased] / row[aliased], names, design.intercept)
        if design.formula.absorbed:
            others = "absorbed effects" if others == "0" else f"{others} + absorbed effects"
        equations.append(f"{names[aliased]} = {others}")
    return equations


def degeneracy_notices(design: Design, factor: Factor, solution: Solution, df_residual: int) -> list[Notice]:
    """Give the notices for aliased columns, an exact fit and the like."""
    notices = []
    if equations := dependencies(design, factor, solution):
        rest = len(equations) - _MOST_SPELLED_OUT
        involved = ~solution.estimator.are_estimable(design.columns, solution.aliased)
        involved[0] &= not design.formula.absorbed
        message = (
            f"Aliased columns have no estimate: {'; '.join(equations[:_MOST_SPELLED_OUT])}"
            f"{f'; and {rest} more' if rest > 0 else ''}. The coefficients involved "
            f"({listing(design.coefficient_names[index] for index in np.flatnonzero(involved))}) "
            "are not separately identified: those shown hold the aliased ones at 0."
        )
        notices.append(Notice("aliased", message))
    if not df_residual:
        message = "There are as many coefficients as rows, so nothing is left to estimate standard errors from."
        notices.append(Notice("no_residual_df", message))
    if solution.is_exact_fit:
        message = "The model fits every row to within rounding, so t, F, p-values and intervals are undefined."
        notices.append(Notice("exact_fit", message))
    if not factor.spreads[-1]:
        beyond = " beyond the absorbed effects" if design.formula.absorbed else ""
        message = f"The response does not vary{beyond}, so there is nothing to explain."
        notices.append(Notice("constant_response", message))
    if not 1e-150 < solution.estimator.unit < 1e150:
        message = "Sums of squares in these units may be out of a double's range. Those too large are null."
        notices.append(Notice("extreme_units", message))
    return notices


def undefined_test_notices(kind: str, tests: Mapping[str, FTest]) -> list[Notice]:
    """Say why some of the named tests are null under this kind of covariance, unless the fit's notices do."""
    notices = []
    if any(test.fault == "no_df" for test in tests.values()):
        notices.append(Notice("no_df", "What adds nothing to the span of the other columns has 0 df and no test."))
    if singular := [name for name, test in tests.items() if test.fault == "singular"]:
        notices.append(singular_covariance(kind, listing(singular)))
    return notices


def singular_covariance(kind: str, subject: str) -> Notice:
    """Say that a sandwich leaves the subject untested."""
    message = (
        f"There is no test of {subject}, because its {kind} covariance is singular: it has more degrees of freedom "
        "than the clusters or rows that bear on it. Other tests are not affected."
    )
    return Notice("singular_covariance", message)


def linear_combination(weights: Array, names: tuple[str, ...], first_is_one: bool = False) -> str:
    """Write a weighted sum of names, such as `5 + 0.5*x1`."""
    present = np.flatnonzero(weights)
    text = ""
    for index in present[:_MOST_ADDENDS]:
        magnitude = f"{abs(weights[index]):.6g}"
        addend = magnitude if first_is_one and index == 0 else f"{magnitude}*{names[index]}".removeprefix("1*")
        text += f" {'-' if weights[index] < 0 else '+'} {addend}"
    text += " + …" * (len(present) > _MOST_ADDENDS)
    return text[3:] if text.startswith(" +") else f"-{text[3:]}" if text else "0"
