"""Times betahat beside its peers through HTTP, checks that their answers agree, and prints Markdown tables."""

import argparse
import math
import statistics
import sys
from contextlib import ExitStack

import numpy as np

from tests.benchmarks.cases import SECTIONS
from tests.benchmarks.resources import MEASURES
from tests.benchmarks.services import R_PACKAGES, encode, has_r, running

FEWEST_ROUNDS, MOST_ROUNDS = 3, 200
SECONDS_A_CASE = 1.5
# A peer that takes this long is timed once: it is far from being the one to beat.
SLOW_SECONDS = 4


def time_case(case, services, rng):
    """Each service's median seconds. All get the same new table in each round, in a rotating order."""
    times, fields, rounds = {service.name: [] for service in services}, case.request_fields(), 0
    while rounds <= FEWEST_ROUNDS or (
        rounds <= MOST_ROUNDS and sum(sum(each[1:]) for each in times.values()) < SECONDS_A_CASE
    ):
        content, checks = encode(case.columns(rng), case.kind), {}
        for service in np.roll(services, rounds):
            if service.name == "betahat" or not rounds or times[service.name][0] < SLOW_SECONDS:
                seconds, answer = service.timed(service.requests(case.path, case.kind, content, fields))
                times[service.name].append(seconds)
                checks[service.name] = case.check(answer) if service.name == "betahat" else answer["check"]
        if not all(math.isclose(check, checks["betahat"], rel_tol=case.tolerance) for check in checks.values()):
            sys.exit(f"The answers to {case.label} differ: {checks}")
        rounds += 1
    # The first round warms up.
    return {name: statistics.median(each[1:] or each) for name, each in times.items()}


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
