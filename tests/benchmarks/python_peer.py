"""The service that a Python team would write: FastAPI and pydantic over pandas, statsmodels and scikit-learn.

A file is the raw body, with the other fields as JSON in the query. Each answer has a `check` to compare by.
"""

import functools
import io
import itertools
import json
import math

import numpy as np
import pandas as pd
import pyarrow as pa
import statsmodels.api as sm
import statsmodels.formula.api as smf
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ConfigDict

from tests.benchmarks.cases import terms, training_table
from tests.benchmarks.orders import read_european, read_us

app = FastAPI()
READERS = {
    "csv": lambda content: pd.read_csv(io.BytesIO(content)),
    "saved": read_us,
    "european": read_european,
    "arrow": lambda content: pa.ipc.open_stream(content).read_pandas(),
    "parquet": lambda content: pd.read_parquet(io.BytesIO(content)),
    "xlsx": lambda content: pd.read_excel(io.BytesIO(content), engine="calamine"),
}
ANALYSES = {}


class Posted(BaseModel):
    model_config = ConfigDict(extra="allow")
    data: dict[str, list[float | None] | list[str]] | list[dict[str, float | str | None]]


@app.post("/json/{name}")
async def from_json(name: str, posted: Posted):
    return JSONResponse(ANALYSES[name](pd.DataFrame(posted.data), **posted.model_extra))


@app.post("/{kind}/{name}")
async def from_file(kind: str, name: str, fields: str, request: Request):
    return JSONResponse(ANALYSES[name](READERS[kind](await request.body()), **json.loads(fields)))


def analysis(function):
    ANALYSES[function.__name__.replace("_", "-")] = function
    return function


def least_squares(frame, formula, weights=None, covariance=None, lags=None, cluster=None, time=None):
    if time:
        frame, formula = frame.sort_values(time), formula.replace("lag(x1)", "x1.shift()")
    names = formula.split("~")[1].replace("+", " ").split()
    if len(frame) > 1000 and all(name in frame and frame[name].dtype == float for name in names):
        # On a large table of plain numbers the formula interface is a waste of time.
        design = sm.add_constant(frame[names], has_constant="add")
        model = sm.WLS(frame.y, design, frame[weights], "drop") if weights else sm.OLS(frame.y, design, "drop")
    else:
        formula = formula.replace("^", "**")
        model = smf.wls(formula, frame, weights=frame[weights]) if weights else smf.ols(formula, frame)
    if cluster:
        return model.fit(cov_type="cluster", cov_kwds={"groups": frame[cluster].astype(int)}, use_t=True)
    options = {"maxlags": lags, "use_correction": True} if lags else None
    return model.fit(cov_type=covariance or "nonrobust", cov_kwds=options, use_t=True)


def arrays(frame, formula):
    return frame[formula.split("~")[1].replace("+", " ").split()].to_numpy(), frame["y"].to_numpy()


def table_of(fit):
    figures = (fit.params, fit.bse, fit.tvalues, fit.pvalues, fit.conf_int())
    return {"coefficients": [np.asarray(each).tolist() for each in figures], "check": np.asarray(fit.bse)[-1]}


@analysis
def fit(frame, formula, errors=None, **fields):
    if errors:
        x, y = arrays(frame, formula)
        result = sm.GLSAR(y, sm.add_constant(x), rho=1).iterative_fit(maxiter=50, rtol=1e-8)
    else:
        result = least_squares(frame, formula, **fields)
    return table_of(result) | {"fit": [result.rsquared, result.rsquared_adj, result.fvalue, result.aic, result.bic]}


@analysis
def fit_as_text(frame, formula):
    return {"text": least_squares(frame, formula).summary().as_text()}


@analysis
def extra_ss(frame, formula, test):
    return hypothesis(frame, formula, [f"{term} = 0" for term in test])


@analysis
def hypothesis(frame, formula, constraints):
    test = least_squares(frame, formula).f_test(constraints)
    return {"check": float(test.fvalue), "p_value": float(test.pvalue)}


@analysis
def anova(frame, formula):
    table = sm.stats.anova_lm(smf.ols(formula, frame).fit(), typ=2)[:-1]
    return {"terms": table.to_dict("list"), "check": table.sum_sq.iloc[-1]}


@analysis
def partial_r2(frame, formula):
    result = least_squares(frame, formula)
    partial = (result.tvalues**2 / (result.tvalues**2 + result.df_resid)).tolist()
    return {"terms": partial, "check": partial[-1]}


@analysis
def standardized(frame, formula):
    return table_of(least_squares((frame - frame.mean()) / frame.std(), formula))


@analysis
def collinearity(frame, formula):
    from statsmodels.stats.outliers_influence import variance_inflation_factor

    design = sm.add_constant(arrays(frame, formula)[0])
    values = np.linalg.svd(design / np.linalg.norm(design, axis=0), compute_uv=False)
    inflation = [variance_inflation_factor(design, column) for column in range(1, design.shape[1])]
    return {"vif": inflation, "indices": (values[0] / values).tolist(), "check": inflation[-1]}


@analysis
def diagnostics(frame, formula, observations="flagged"):
    from statsmodels.stats import diagnostic, stattools

    result = least_squares(frame, formula)
    influence, design = result.get_influence(), result.model.exog
    leverage, inner, df = influence.hat_matrix_diag, influence.resid_studentized_internal, result.df_resid
    # In closed form: statsmodels' own studentized residuals and DFBETAS refit once for each row.
    studentized = inner * np.sqrt((df - 1) / (df - inner**2))
    dfbetas = result.model.pinv_wexog * (studentized / np.sqrt(1 - leverage))
    cooks = influence.cooks_distance[0]
    shown = slice(None) if observations == "all" else np.argsort(-cooks)[:100]
    per_row = np.vstack([result.fittedvalues, result.resid, leverage, inner, studentized, cooks, dfbetas])
    tests = [
        diagnostic.het_breuschpagan(result.resid, design)[1],
        diagnostic.linear_reset(result, power=3, use_f=True).pvalue,
        diagnostic.acorr_breusch_godfrey(result, nlags=1)[1],
        stattools.durbin_watson(result.resid),
        stattools.jarque_bera(result.resid)[1],
    ]
    return {
        "observations": per_row[:, shown].tolist(),
        "tests": np.array(tests, float).tolist(),
        "check": influence.ess_press,
    }


@functools.cache
def stored_model(p):
    return smf.ols(f"y ~ {terms(p)}", training_table(p)).fit()


@analysis
def evaluate(frame, formula, folds):
    from sklearn.linear_model import LinearRegression
    from sklearn.model_selection import cross_validate

    measures = ("neg_mean_squared_error", "neg_mean_absolute_error", "r2")
    scores = cross_validate(LinearRegression(), *arrays(frame, formula), cv=folds, scoring=measures)
    metrics = {name: scores[f"test_{name}"].mean() for name in measures}
    return {"metrics": metrics, "check": math.sqrt(-metrics[measures[0]])}


@analysis
def predict(frame, formula=None, new_data=None):
    fit, new = (
        (smf.ols(formula, frame).fit(), pd.DataFrame(new_data)) if formula else (stored_model(frame.shape[1]), frame)
    )
    table = fit.get_prediction(new).summary_frame()
    return {"predictions": table.to_dict("list"), "check": table.obs_ci_upper.iloc[-1]}


@analysis
def compare(frame, formulas):
    fits = [least_squares(frame, formula) for formula in formulas]
    figures = [[each.rsquared, each.aic, each.bic, each.get_influence().ess_press] for each in fits]
    return {"models": figures, "check": fits[1].compare_f_test(fits[0])[0]}


@analysis
def importance(frame, formula):
    x, y = arrays(frame, formula)
    x, y, count = x - x.mean(axis=0), y - y.mean(), x.shape[1]
    explained = {(): 0.0}
    for size in range(1, count + 1):
        for subset in itertools.combinations(range(count), size):
            explained[subset] = 1 - np.linalg.lstsq(x[:, subset], y)[1][0] / (y @ y)
    shares = [0.0] * count
    for subset, value in explained.items():
        for term in subset:
            gain = value - explained[tuple(each for each in subset if each != term)]
            shares[term] += gain / count / math.comb(count - 1, len(subset) - 1)
    return {"terms": shares, "check": shares[-1]}


@analysis
def means(frame, formula, variable):
    result, levels = least_squares(frame, formula), sorted(frame[variable].unique())
    rows = np.tile(result.model.exog.mean(axis=0), (len(levels), 1))
    rows[:, 1 : len(levels)] = np.eye(len(levels))[:, 1:]
    test = result.t_test(rows)
    contrasts = result.t_test_pairwise(variable, method="holm").result_frame
    return {
        "means": test.conf_int().tolist(),
        "contrasts": contrasts.to_numpy(float).tolist(),
        "check": test.effect[-1],
    }


@analysis
def fit_groups(frame, formula, by, **fields):
    groups = [fit(group, formula, **fields) for _, group in frame.groupby(by)]
    return {"groups": groups, "check": groups[-1]["check"]}


@analysis
def ridge(frame, formula):
    from sklearn.linear_model import RidgeCV

    x, y = arrays(frame, formula)
    model = RidgeCV(alphas=len(y) * np.geomspace(1e-6, 1e2, 50)).fit((x - x.mean(axis=0)) / x.std(axis=0), y)
    return {"coefficients": model.coef_.tolist(), "check": model.coef_[0] / x[:, 0].std()}


@analysis
def lasso(frame, formula):
    from sklearn.linear_model import LassoCV

    x, y = arrays(frame, formula)
    model = LassoCV(cv=10).fit((x - x.mean(axis=0)) / x.std(axis=0), y)
    return {"coefficients": model.coef_.tolist(), "check": model.coef_[0] / x[:, 0].std()}


@analysis
def robust_fit(frame, formula):
    result = smf.rlm(formula, frame).fit()
    return table_of(result) | {"check": result.params.iloc[1]}


@analysis
def nonlinear(frame, formula, start):
    from scipy import optimize

    assert formula == "y ~ a + b * exp(k * x1)"
    estimates, covariance = optimize.curve_fit(
        lambda x, a, b, k: a + b * np.exp(k * x), frame.x1, frame.y, [*start.values()]
    )
    return {"std_errors": np.sqrt(covariance.diagonal()).tolist(), "check": estimates[-1]}
