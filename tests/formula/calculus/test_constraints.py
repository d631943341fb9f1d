import numpy as np
import pytest
import statsmodels.formula.api as smf
from scipy import stats

import betahat
from betahat.errors import BetahatError
from tests.made_up import notices, staff

TABLE, FORMULA = staff(n=60), "y ~ x + I(x**2) + z"


def hypothesis(*constraints, formula=FORMULA, **fields):
    return betahat.hypothesis(TABLE, formula, constraints=list(constraints), **fields).to_dict()


@pytest.mark.parametrize("covariance", ["classical", "HC3"])
def test_nonlinear_constraints_follow_the_delta_method(covariance):
    fit = smf.ols(FORMULA, TABLE).fit(cov_type=covariance.replace("classical", "nonrobust"))
    _, x, square, z = fit.params
    values = np.array([-x / (2 * square) - 10, np.exp(z) - x * z])
    jacobian = np.array([[0, -1 / (2 * square), x / (2 * square**2), 0], [0, -z, 0, np.exp(z) - x]])
    variance = jacobian @ fit.cov_params().to_numpy() @ jacobian.T
    found = hypothesis("-x / (2 * I(x^2)) = 10", "exp(z) = x * z", covariance=covariance)
    assert [each["estimate"] for each in found["constraints"]] == pytest.approx(values)
    assert [each["std_error"] for each in found["constraints"]] == pytest.approx(np.sqrt(variance.diagonal()))
    assert found["f"] == pytest.approx(values @ np.linalg.solve(variance, values) / 2)
    assert (found["ss"], found["restricted"], "delta_method" in notices(found)) == (None, None, True)


def test_a_term_of_the_model_is_a_coefficient_and_no_function():
    assert hypothesis("log(x) = 0", formula="y ~ x + log(x)")["ss"] > 0


@pytest.mark.parametrize("left", ["z", "z/x"])
def test_one_sided_tests_split_the_t_distribution(left):
    both, above, below = (hypothesis(f"{left} {symbol} 0.3") for symbol in "=><")
    t = both["constraints"][0]["t"]
    assert (above["p_value"], below["p_value"]) == pytest.approx((stats.t.sf(t, 56), stats.t.cdf(t, 56)))
    assert above["constraints"][0] == both["constraints"][0] | {
        "constraint": f"{left} > 0.3",
        "p_value": above["p_value"],
    }


def test_an_inequality_is_tested_alone():
    with pytest.raises(BetahatError, match="alone"):
        hypothesis("z > 0", "x = 0")


@pytest.mark.parametrize("constraint", ["x^2 = 1", "I(2*x)^2 + z = 0"])
def test_a_function_of_aliased_coefficients_is_refused(constraint):
    with pytest.raises(BetahatError, match="cannot test"):
        hypothesis(constraint, formula="y ~ x + I(2*x) + z")
