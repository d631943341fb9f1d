"""Times betahat beside its peers through HTTP, checks that their answers agree, and prints Markdown tables."""

import argparse
import math
import statistics
import sys
import time
from contextlib import ExitStack
from operator import itemgetter

import numpy as np

from tests.benchmarks.cases import FITS, SECTIONS
from tests.benchmarks.resources import MEASURES
from tests.benchmarks.services import R_PACKAGES, encode, has_r, running

ROUNDS = 5
BURST_SECONDS, LONGEST_BURST = 0.05, 30
# BLAS threads spin for a while after their work, on the cores that the next service needs.
SETTLE_SECONDS = 0.15
# A peer that takes this long is timed once: it is far from being the one to beat.
SLOW_SECONDS = 4
FILLING_TABLES = 24


def time_case(case, services, rng):
    """Each service's median seconds. In each round they take turns at the same new tables, in a rotating order."""
    times, fields, burst = {service.name: [] for service in services}, case.request_fields(), 1
    for turn in range(ROUNDS + 1):
        contents, checks = [encode(case.columns(rng), case.kind) for _ in range(burst)], {}
        for service in np.roll(services, turn):
            if service.name == "betahat" or not turn or times[service.name][0] < SLOW_SECONDS:
                prepared = [service.requests(case.path, case.kind, content, fields) for content in contents]
                time.sleep(SETTLE_SECONDS)
                seconds, answers = zip(*map(service.timed, prepared), strict=True)
                times[service.name] += seconds
                check = case.check if service.name == "betahat" else itemgetter("check")
                checks[service.name] = list(map(check, answers))
        if not all(np.allclose(each, checks["betahat"], rtol=case.tolerance, atol=0) for each in checks.values()):
            sys.exit(f"The answers to {case.label} differ: {checks}")
        burst = min(math.ceil(BURST_SECONDS / times["betahat"][-1]), LONGEST_BURST)
    # The first round warms up.
    return {name: statistics.median(each[1:] or each) for name, each in times.items()}


def fill_cache(ours, rng):
    """Brings betahat to the state in which it runs for good: each new table takes the memory of an old one."""
    content = encode(FITS[3].columns(rng), "csv")
    for index in range(FILLING_TABLES):
        ours.timed([("/v1/datasets", "text/csv", content.replace(b'"y"', b'"y%d"' % index, 1))])


def milliseconds(seconds):
    return "" if seconds is None else f"{seconds * 1e3:,.{2 if seconds < 0.01 else 0}f}"


def row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def main():
    parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}, resources; by default all")
    parser.add_argument("--match", default="", help="only the cases whose label has this text")
    options = parser.parse_args()
    names = ["betahat", "python", "r"]
    if not has_r():
        print(f"Skipping the R peer, which needs Rscript with {', '.join(R_PACKAGES)}.")
        names.remove("r")
    rng = np.random.default_rng()
    with ExitStack() as stack:
        services = [stack.enter_context(running(name)) for name in names]
        fill_cache(services[0], rng)
        for section in options.sections or [*SECTIONS, "resources"]:
            if section == "resources":
                print("\n| resources | Measured | Goal |\n|---|---|---|")
                for measure in MEASURES:
                    for cells in measure(services, rng) if options.match in measure.__name__ else ():
                        row(*cells)
                continue
            print(f"\n| {section} | betahat, ms | Python, ms | R, ms | Ratio | Goal |\n|---|--:|--:|--:|--:|--:|")
            for case in (case for case in SECTIONS[section] if options.match in case.label):
                medians = time_case(case, [each for each in services if each.name in ("betahat", *case.peers)], rng)
                ours = medians.pop("betahat")
                ratio = [f"{min(medians.values()) / ours:.1f}×", f"{case.required}×"] if medians else ["", ""]
                row(case.label, *map(milliseconds, (ours, medians.get("python"), medians.get("r"))), *ratio)


if __name__ == "__main__":
    main()
