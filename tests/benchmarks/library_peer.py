"""Times polars-ds for libraries.py. Arguments: a folder of columns of doubles, the formula and rounds."""

import sys
import time
from pathlib import Path

import numpy as np
import polars as pl
import polars_ds

folder, formula, rounds = sys.argv[1:4]
data = pl.DataFrame({file.name: np.fromfile(file) for file in Path(folder).iterdir()})
names = formula.split("~")[1].replace("+", " ").split()

times = []
for _ in range(int(rounds) + 1):
    start = time.perf_counter()
    report = data.select(polars_ds.lin_reg_report(*names, target="y", add_bias=True).alias("fit")).unnest("fit")
    times.append(time.perf_counter() - start)
print([*times, report["std_err"][len(names) - 1]])
