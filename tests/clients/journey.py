"""What each client is given, and what it must report back."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import statsmodels.formula.api as smf

from betahat.analyses.examples import SAMPLE


def run(folder, *command):
    # The Python generator looks for ruff on PATH.
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "NO_PROXY": "127.0.0.1"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def assert_right_answers(folder, service, *program):
    """Runs `program URL KEY COLUMNS CSV`, which fits price ~ area + age + district."""
    houses = pd.DataFrame(SAMPLE)
    report = json.loads(
        run(folder, *program, service.url, "client-key", json.dumps(SAMPLE), houses.to_csv(index=False))
    )
    full, reduced = (smf.ols(formula, houses).fit() for formula in ("price ~ area + age + district", "price ~ area"))
    new_data = pd.DataFrame([{"area": 100, "age": 20, "district": "Hills"}])
    new = full.get_prediction(new_data).summary_frame().iloc[0]
    predicted = [pytest.approx(new["mean"]), pytest.approx(new["obs_ci_upper"]), "ok"]
    assert report == {
        "area": pytest.approx(full.params["area"]),
        "r_squared": pytest.approx(full.rsquared),
        "robust_error": pytest.approx(full.HC3_se["area"]),
        "f": pytest.approx(full.compare_f_test(reduced)[0]),
        "from_id": predicted,
        "from_model": predicted,
        "plotted_rows": 24,
        "refusal": "unknown_column",
    }
