"""Times pyfixest for panels.py. Arguments: the solver, a folder of columns of doubles, formula, form and rounds."""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyfixest

solver, folder, formula, form, rounds = sys.argv[1:]
data = pd.DataFrame({file.name: np.fromfile(file) for file in Path(folder).iterdir()})
data = data.astype(dict.fromkeys(("unit", "year", "firm"), int))
if form == "text ids":
    data = data.assign(**{name: "id" + data[name].astype(str) for name in ("unit", "firm")})
demeaner = pyfixest.MapDemeaner(fixef_maxiter=1_000_000) if solver == "map" else pyfixest.LsmrDemeaner()

times = []
for _ in range(int(rounds) + 1):
    start = time.perf_counter()
    fit = pyfixest.feols(formula, data, vcov={"CRV1": "unit"}, demeaner=demeaner, copy_data=False, store_data=False)
    times.append(time.perf_counter() - start)
print([*times, float(fit.coef()["x1"]), float(fit.se()["x1"])])
