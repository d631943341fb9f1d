"""Times fits with absorbed effects beside fixest and pyfixest, checks that they agree, and prints a Markdown table.

betahat answers through HTTP from a `dataset_id`. The peers have their data in memory, and time only the fit.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import tracemalloc
from itertools import islice, permutations
from pathlib import Path

import numpy as np
import orjson
import pyarrow as pa

import betahat
from tests.benchmarks.services import FOLDER, Service, encode, succeeds
from tests.servers import running_service

YEARS, UNITS_PER_FIRM = 10, 23
PREDICTORS = ["x1", "x2", "x3", "x4", "x5"]
THREE_SETS = "unit + year + firm"
# The design, what is absorbed, and the form of the table.
CASES = [
    ("easy", "unit", ""),
    ("easy", "unit + year", ""),
    ("easy", THREE_SETS, ""),
    ("chain", THREE_SETS, ""),
    ("moves", THREE_SETS, ""),
    ("easy", "unit + year", "text ids"),
    ("easy", THREE_SETS, "shuffled"),
    ("moves", THREE_SETS, "shuffled"),
    ("small firms", THREE_SETS, ""),
]
ROOMY = {"cache_mb": 4096, "max_body_mb": 2048, "max_unpacked_mb": 4096, "max_compute_seconds": 600}


def employers(design, units, rng):
    """Each unit's firm in each year.

    `easy`: any firm. `chain`: the next ten of a ring of firms. `moves`: the same firm, but for one year in 200.
    `small firms`: two units to a firm and one move in 20 years, a large sparse graph on which a direct factor fills in.
    """
    firms = max(units // (2 if design == "small firms" else UNITS_PER_FIRM), 2)
    if design == "chain":
        return np.arange(units * YEARS) % firms
    firm = rng.integers(firms, size=(units, YEARS))
    if design != "easy":
        stays = rng.random((units, YEARS)) > (0.005 if design == "moves" else 0.05)
        for year in range(1, YEARS):
            firm[:, year] = np.where(stays[:, year], firm[:, year - 1], firm[:, year])
    return firm.ravel()


def made_up_panel(design, rows, shuffled, rng):
    units = rows // YEARS
    ids = dict(zip(("unit", "year"), np.divmod(np.arange(units * YEARS), YEARS), strict=True))
    ids["firm"] = employers(design, units, rng)
    effects = {name: rng.standard_normal(codes.max() + 1)[codes] for name, codes in ids.items()}
    columns = {name: rng.standard_normal(units * YEARS) + 0.3 * effects["firm"] for name in PREDICTORS}
    columns["y"] = sum([*columns.values(), *effects.values()], rng.standard_normal(units * YEARS))
    order = rng.permutation(units * YEARS) if shuffled else slice(None)
    return {name: values[order] for name, values in (columns | ids).items()}


def time_betahat(columns, sets, rounds):
    """The median seconds, then x1's estimate and standard error."""
    with running_service(**ROOMY) as server:
        service = Service("betahat", server.port, server.process.pid)
        _, stored = service.timed([("/v1/datasets", "application/octet-stream", encode(columns, "arrow"))])
        times = []
        # Each order of the terms is another model to the cache. The first round warms up.
        for terms in islice(permutations(PREDICTORS), rounds + 1):
            body = {"dataset_id": stored["dataset_id"], "formula": f"y ~ {' + '.join(terms)} | {sets}"}
            body |= {"covariance": "CR1", "cluster": "unit"}
            seconds, answer = service.timed([("/v1/fit", "application/json", orjson.dumps(body))])
            times.append(seconds)
    (first,) = (each for each in answer["coefficients"] if each["name"] == "x1")
    return statistics.median(times[1:]), first["estimate"], first["std_error"]


def time_peer(command, folder, formula, form, rounds, patience):
    """As `time_betahat`, or None if the peer takes too long. It prints its times, the estimate and the error."""
    try:
        arguments = [*command, folder, formula, form, str(rounds)]
        done = subprocess.run(arguments, stdout=subprocess.PIPE, check=True, timeout=patience)
    except subprocess.TimeoutExpired:
        return None
    *times, estimate, error = json.loads(done.stdout.splitlines()[-1])
    return statistics.median(times[1:]), estimate, error


def peak_memory(columns, formula):
    """The most memory that a fit takes beside its table, as a multiple of the table."""
    table = pa.table(columns)
    read = betahat.read(encode(columns, "arrow"))
    tracemalloc.start()
    betahat.fit(read, formula, covariance="CR1", cluster="unit")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / table.nbytes


def installed_peers(options):
    r, python = [options.rscript, FOLDER / "panels_fixest.R"], [options.python, FOLDER / "panels_pyfixest.py"]
    has_fixest = succeeds(options.rscript, "-e", "library(fixest)")
    has_pyfixest = succeeds(options.python, "-c", "import pyfixest")
    peers = {"fixest": r} if has_fixest else {}
    return peers | {f"pyfixest, {solver}": [*python, solver] for solver in ("map", "lsmr") if has_pyfixest}


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks.panels", description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--match", default="", help="only the cases whose label has this text")
    parser.add_argument("--rscript", default="Rscript", help="an Rscript that has fixest")
    parser.add_argument("--python", default=sys.executable, help="a Python that has pyfixest")
    parser.add_argument("--patience", type=float, default=60, help="the seconds after which a peer is given up")
    options = parser.parse_args()
    peers = installed_peers(options)
    headings = ["Design", "betahat, s", *(f"{name}, s" for name in peers), "Ratio", "Extra memory / table"]
    print(f"| {' | '.join(headings)} |\n|---|{'--:|' * (len(headings) - 1)}")
    for design, sets, form in CASES:
        if options.match not in (label := ", ".join(filter(None, (design, sets, form)))):
            continue
        columns = made_up_panel(design, options.rows, form == "shuffled", np.random.default_rng())
        formula = f"y ~ {' + '.join(PREDICTORS)} | {sets}"
        with tempfile.TemporaryDirectory() as folder:
            for name, values in columns.items() if peers else ():
                values.astype(float).tofile(Path(folder, name))
            theirs = [
                time_peer(each, folder, formula, form, options.rounds, options.patience) for each in peers.values()
            ]
        if form == "text ids":
            columns |= {name: pa.array(np.char.add("id", columns[name].astype(str))) for name in ("unit", "firm")}
        ours, estimate, error = time_betahat(columns, sets, options.rounds)
        for name, found in zip(peers, theirs, strict=True):
            # The peers stop iterating early, and do not look for every redundant effect.
            if found and not np.allclose(found[1:], (estimate, error), rtol=(1e-4, 2e-2), atol=0):
                sys.exit(f"{name} differs on {label}: {found[1:]} against {(estimate, error)}")
        times = [f"{found[0]:.3f}" if found else "too slow" for found in theirs]
        ratio = f"{min(found[0] for found in theirs if found) / ours:.1f}×" if any(theirs) else ""
        cells = [label, f"{ours:.3f}", *times, ratio, f"{peak_memory(columns, formula):.1f}"]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
