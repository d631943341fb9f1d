"""Prints the correct digits that betahat gets on NIST's nonlinear regression sets, from both of their starts."""

import re

import numpy as np

import betahat
from betahat.errors import BetahatError

PARAMETER = re.compile(r"^\s*(b\d+)\s*=\s*(\S+)\s+(\S+)\s+(\S+)\s+(\S+)\s*$", re.MULTILINE)
MODEL = re.compile(r"^\s*(y|log\[y\])\s*=([^=]*?)\+\s+e\s*$", re.MULTILINE)
CERTIFIED_DIGITS = 11


def read(path):
    """The columns, the formula, the two starts, and the certified estimates and standard errors."""
    text = path.read_text()
    header, *lines = text[text.rindex("Data:") :].splitlines()
    columns = dict(zip(header.split()[1:], np.loadtxt(lines).T, strict=True))
    formula = " ~ ".join(MODEL.search(text, text.index("Model:")).groups())
    formula = formula.replace("[", "(").replace("]", ")").replace("arctan", "atan")
    names, *figures = zip(*PARAMETER.findall(text), strict=True)
    figures = np.array(figures, dtype=float)
    return columns, formula, [dict(zip(names, row, strict=True)) for row in figures[:2].tolist()], figures[2:]


def digits(columns, formula, start, certified):
    """The fewest correct digits among the estimates and among their errors; 0 for a fit that fails."""
    try:
        coefficients = betahat.nonlinear(columns, formula=formula, start=start).coefficients
    except BetahatError:
        return np.zeros(2)
    errors = np.abs(np.transpose([(each.estimate, each.std_error) for each in coefficients]) / certified - 1)
    return -np.log10(np.clip(np.nan_to_num(errors, nan=1), 10.0**-CERTIFIED_DIGITS, 1).max(axis=1)) + 0.0


def print_table(paths):
    print("| Set | Estimates, far start | Errors, far start | Estimates, near start | Errors, near start |")
    print("|---|" + "--:|" * 4)
    for path in paths:
        columns, formula, starts, certified = read(path)
        found = np.ravel([digits(columns, formula, start, certified) for start in starts])
        print(f"| {path.stem} | " + " | ".join(f"{each:.1f}" for each in found) + " |")
