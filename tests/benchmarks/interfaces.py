"""Times each feature on one CSV file, small and large, through HTTP, Python and the command."""

import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import betahat
from betahat.analyses.registry import ANALYSES
from betahat.cli.options import as_words
from tests.benchmarks.cases import FEATURES, Case, with_factor
from tests.benchmarks.services import encode, milliseconds

_BY_LEVEL = {"fields": {"formula": "y ~ g + {terms}", "variable": "g"}, "change": with_factor(4)}
_SLOPE = {"formula": "y ~ x1 * x2 + {terms}", "variable": "x1", "at": {"x2": [4, 6]}}
_LINE = {"formula": "y ~ x1", "variable": "x1", "observed": [30, 32]}
_PLAIN_PLOTS = ("residuals", "scale-location", "observed-fitted", "leverage", "cooks", "dffits", "coefficients")
CASES = [
    Case("fit"),
    *(Case(f"fit as {format}", format=format) for format in ("html", "latex")),
    *(case for case in FEATURES if case.n == Case.n),
    Case("absorbed effects", fields={"formula": "y ~ {terms} | g"}, change=with_factor(20)),
    Case("slopes", path="slopes", fields=_SLOPE),
    Case("means, Tukey", path="means", fields=_BY_LEVEL["fields"] | {"adjust": "tukey"}, change=with_factor(4)),
    Case("calibrate", path="calibrate", fields=_LINE),
    Case("fit-groups", path="fit-groups", fields={"by": "g"}, change=with_factor(4)),
    Case("summarize", path="summarize"),
    Case("report", path="report", format="html"),
    Case("plots/fit", path="plots/fit", fields={"term": "x1"}),
    Case("plots/fit as PNG", path="plots/fit", fields={"term": "x1"}, format="png"),
    Case("plots/added-variable", path="plots/added-variable", fields={"term": "x1"}),
    Case("plots/slopes", path="plots/slopes", fields=_SLOPE),
    Case("plots/means", path="plots/means", **_BY_LEVEL),
    *(Case(f"plots/{kind}", path=f"plots/{kind}") for kind in _PLAIN_PLOTS),
]
HEADINGS = [f"{way}, {size}" for size in ("100 × 5", "200,000 × 20") for way in ("HTTP", "Python", "command")]


def seconds_of(work, *arguments, **options):
    start = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - start


def run_quietly(*command):
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def three_ways(case, service, rounds, rng):
    """The median seconds through HTTP and in Python, after a round that warms up, and those of one command."""
    fields, served, called = case.request_fields(), [], []
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "data.csv")
        for _ in range(rounds + 1):
            file.write_bytes(content := encode(case.columns(rng), "csv"))
            served.append(service.timed(service.requests(case.target, "csv form", content, fields))[0])
            called.append(seconds_of(lambda: ANALYSES[case.path](file, **fields).render(case.format)))
        words = [*case.path.split("/"), file, "--format", case.format]
        words += [word for name, value in fields.items() for word in as_words(name, value)]
        command = seconds_of(run_quietly, sys.executable, "-m", betahat.__name__, *words)
    return statistics.median(served[1:]), statistics.median(called[1:]), command


def rows(service, options, rng):
    for case in (case for case in CASES if options.match in case.name):
        small = three_ways(case, service, options.rounds, rng)
        large = three_ways(replace(case, n=200_000, p=20), service, 1, rng)
        yield case.name, *map(milliseconds, (*small, *large))
