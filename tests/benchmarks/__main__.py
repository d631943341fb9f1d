"""Times betahat beside its peers through HTTP, checks that their answers agree, and prints Markdown tables."""

import argparse
import math
import statistics
import sys
import time
from contextlib import ExitStack
from operator import itemgetter

import numpy as np

from tests.benchmarks import interfaces, libraries
from tests.benchmarks.cases import FITS, SECTIONS
from tests.benchmarks.resources import MEASURES
from tests.benchmarks.services import R_PACKAGES, encode, has_r, milliseconds, running

BURST_SECONDS, LONGEST_BURST = 0.05, 30
# BLAS threads spin for a while after their work, on the cores that the next service needs.
SETTLE_SECONDS = 0.15
# A peer that takes this long is timed once: it is far from being the one to beat.
SLOW_SECONDS = 2
FILLING_TABLES = 24


def time_case(case, services, rounds, rng):
    """Each service's median seconds. In each round they take turns at the same new tables, in a rotating order."""
    times, fields, burst = {service.name: [] for service in services}, case.request_fields(), 1
    for turn in range(rounds + 1):
        contents, checks = [encode(case.columns(rng), case.kind) for _ in range(burst)], {}
        for service in np.roll(services, turn):
            if service.is_betahat or not turn or times[service.name][0] < SLOW_SECONDS:
                prepared = [service.requests(case.target, case.kind, content, fields) for content in contents]
                time.sleep(SETTLE_SECONDS)
                seconds, answers = zip(*map(service.timed, prepared), strict=True)
                times[service.name] += seconds
                check = case.check if service.is_betahat else itemgetter("check")
                checks[service.name] = list(map(check, answers)) if case.format == "json" else []
        if not all(np.allclose(each, checks["betahat"], rtol=case.tolerance, atol=0) for each in checks.values()):
            sys.exit(f"The answers to {case.label} differ: {checks}")
        burst = min(math.ceil(BURST_SECONDS / times["betahat"][-1]), LONGEST_BURST)
    # The first round warms up.
    return {name: statistics.median(each[1:] or each) for name, each in times.items()}


def fill_cache(service, rng):
    """Brings betahat to the state in which it runs for good: each new table takes the memory of an old one."""
    content = encode(FITS[3].columns(rng), "csv")
    for index in range(FILLING_TABLES):
        service.timed([("/v1/datasets", "text/csv", content.replace(b'"y"', b'"y%d"' % index, 1))])


def case_rows(cases, services, options, rng):
    for case in (case for case in cases if options.match in case.label):
        medians = time_case(case, [s for s in services if s.is_betahat or s.name in case.peers], options.rounds, rng)
        ours, other = medians.pop("betahat"), medians.pop("other", None)
        ratio = [f"{min(medians.values()) / ours:.1f}×", f"{case.required}×"] if medians else ["", ""]
        change = [milliseconds(other), f"{ours / other - 1:+.0%}"] if other else []
        yield case.label, *map(milliseconds, (ours, medians.get("python"), medians.get("r"))), *ratio, *change


def resource_rows(services, options, rng):
    for measure in MEASURES:
        yield from measure(services, rng) if options.match in measure.__name__ else ()


def print_table(title, headings, rows):
    print(f"\n| {title} | {' | '.join(headings)} |\n|---|{'--:|' * len(headings)}")
    for cells in rows:
        print(f"| {' | '.join(cells)} |", flush=True)


def main():
    sections = [*SECTIONS, "interfaces", "libraries", "resources"]
    parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(sections)}; by default all")
    parser.add_argument("--match", default="", help="only the cases whose label has this text")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--peers", nargs="*", choices=["python", "r"], default=["python", "r"])
    parser.add_argument("--against", metavar="CHECKOUT", help="also time betahat as it is in this checkout")
    parser.add_argument("--rscript", default="Rscript", help="an Rscript that has fixest and marginaleffects")
    parser.add_argument("--python", default=sys.executable, help="a Python that has polars-ds")
    options = parser.parse_args()
    if "r" in options.peers and not has_r():
        print(f"Skipping the R peer, which needs Rscript with {', '.join(R_PACKAGES)}.")
        options.peers.remove("r")
    rng, headings = np.random.default_rng(), ["betahat, ms", "Python, ms", "R, ms", "Ratio", "Goal"]
    with ExitStack() as stack:
        services = [stack.enter_context(running(name)) for name in ("betahat", *options.peers)]
        if options.against:
            services.append(stack.enter_context(running("other", options.against)))
            headings += ["Other checkout, ms", "Change"]
        for service in (each for each in services if each.is_betahat):
            fill_cache(service, rng)
        others = {
            "interfaces": (interfaces.HEADINGS, interfaces.rows(services[0], options, rng)),
            "libraries": (libraries.HEADINGS, libraries.rows(services[0], options, rng)),
            "resources": (["Measured", "Goal"], resource_rows(services, options, rng)),
        }
        for section in options.sections or sections:
            print_table(
                section, *others.get(section) or (headings, case_rows(SECTIONS[section], services, options, rng))
            )


if __name__ == "__main__":
    main()
