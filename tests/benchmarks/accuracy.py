"""Prints the correct digits that betahat, statsmodels and R get on NIST's regression sets (.dat files)."""

import re
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import statsmodels.api as sm
from starlette.testclient import TestClient

from betahat.api.app import create_app
from betahat.settings import Settings
from tests.benchmarks import accuracy_of_curves

CERTIFIED = re.compile(r"^\s*B(\d+)\s+(\S+)\s+(\S+)\s*$", re.MULTILINE)
CERTIFIED_DIGITS = 15
R_FIT = """
fit <- lm(as.formula(commandArgs(TRUE)), read.csv(file("stdin")))
cat(sprintf("%.17g", c(coef(fit), sqrt(diag(vcov(fit))))))
"""


def read(path):
    """The columns, the terms, whether there is an intercept, and the certified estimates and standard errors."""
    text = path.read_text()
    certified = np.array(CERTIFIED.findall(text), dtype=float)
    y, *x = np.loadtxt(text[text.rindex("Data:") :].splitlines()[1:], ndmin=2).T
    slopes = certified[certified[:, 0] > 0, 0].astype(int)
    terms = {f"x{k}": x[k - 1] for k in slopes} if len(x) == len(slopes) else {f"I(x1^{k})": x[0] ** k for k in slopes}
    columns = {"y": y} | {f"x{index + 1}": values for index, values in enumerate(x)}
    return columns, terms, certified[0, 0] == 0, certified[:, 1:].T


def digits(found, certified):
    """The fewest correct digits: minus log10 of the relative error, or of the absolute one where 0 is certified."""
    errors = np.abs(np.asarray(found, dtype=float) - certified) / np.where(certified == 0, 1, np.abs(certified))
    return -np.log10(np.clip(np.nan_to_num(errors, nan=1), 10.0**-CERTIFIED_DIGITS, 1).max(axis=1)) + 0.0


def by_betahat(client, columns, formula):
    data = {name: values.tolist() for name, values in columns.items()}
    coefficients = client.post("/v1/fit", json={"data": data, "formula": formula}).json()["coefficients"]
    return [[each[key] for each in coefficients] for key in ("estimate", "std_error")]


def by_statsmodels(columns, terms, intercept):
    design = np.column_stack(list(terms.values()))
    with warnings.catch_warnings(action="ignore"):
        fit = sm.OLS(columns["y"], sm.add_constant(design) if intercept else design).fit()
        return [fit.params, fit.bse]


def by_r(columns, formula):
    lines = [",".join(columns), *(",".join(map(repr, row)) for row in np.transpose(list(columns.values())).tolist())]
    output = subprocess.run(
        ["Rscript", "-e", R_FIT, formula], input="\n".join(lines) + "\n", capture_output=True, text=True, check=True
    )
    return np.array(output.stdout.replace("NA", "nan").split(), dtype=float).reshape(2, -1)


def main(folder):
    if not (paths := sorted(Path(folder).glob("*.dat"))):
        sys.exit(f"{folder} holds no .dat file.")
    curves = [path for path in paths if "Nonlinear Least Squares" in path.read_text()]
    if linear := [path for path in paths if path not in curves]:
        print_table(linear)
    if curves:
        accuracy_of_curves.print_table(curves)


def print_table(paths):
    names = ["betahat", "statsmodels", *["R"] * bool(shutil.which("Rscript"))]
    print("| Set | " + " | ".join(f"{name}, {figure}" for figure in ("estimates", "errors") for name in names) + " |")
    print("|---|" + "--:|" * 2 * len(names))
    with TestClient(create_app(Settings(access_log=False))) as client:
        for path in paths:
            columns, terms, intercept, certified = read(path)
            formula = f"y ~ {int(intercept)} + {' + '.join(terms)}"
            fits = [by_betahat(client, columns, formula), by_statsmodels(columns, terms, intercept)]
            fits += [by_r(columns, formula)] if "R" in names else []
            table = np.transpose([digits(fit, certified) for fit in fits])
            print(f"| {path.stem} | " + " | ".join(f"{each:.1f}" for each in table.ravel()) + " |")


if __name__ == "__main__":
    main(sys.argv[1])
