"""The README and the manual, run as a reader would run them."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import betahat
from betahat.analyses.analysis import Analysis
from betahat.analyses.examples import SAMPLE
from tests.made_up import figures
from tests.servers import running_service

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
needs_curl = pytest.mark.skipif(not shutil.which("curl"), reason="The manual's requests are curl commands.")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def requests_in(page):
    return [
        block
        for block in blocks(page, "sh")
        if "curl " in block or re.search(r"^betahat (?!serve|openapi)", block, re.M)
    ]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Runs a block in a shell, failing on any refusal, and gives what it prints."""
    folder = tmp_path_factory.mktemp("reader")
    shutil.copytree(ROOT / "docs", folder / "docs")
    with running_service() as service:

        def run(block):
            strict = """set -eo pipefail; curl() { command curl -sS --fail-with-body --noproxy '*' -w '\\n' "$@"; }\n"""
            command = f'betahat() {{ {shlex.quote(sys.executable)} -m betahat "$@"; }}\n'
            script = strict + command + block.replace("localhost:8000", f"127.0.0.1:{service.port}")
            done = subprocess.run(["bash", "-c", script], cwd=folder, capture_output=True, text=True, errors="replace")
            assert not done.returncode, f"{block}\n{done.stdout[-500:]}{done.stderr}"
            return done.stdout

        yield run


@needs_curl
@pytest.mark.parametrize("page", [page for page in PAGES if requests_in(page)], ids=lambda page: page.name)
def test_every_request_succeeds(run, page):
    for block in requests_in(page):
        assert "localhost:8000" in block or "curl " not in block
        run(block)


@needs_curl
def test_the_readmes_first_request_returns_a_fit(run):
    answer = json.loads(run(requests_in(PAGES[0])[0]).splitlines()[0])
    assert [each["name"] for each in answer["coefficients"]] == ["(Intercept)", "x", "g[b]"]


@needs_curl
def test_the_tutorial_quotes_what_its_requests_answer(run):
    page = ROOT / "docs/tutorial.md"
    answers = [json.loads(line) for block in requests_in(page) for line in run(block).splitlines() if line]
    diagnosed = [answer["findings"] for answer in answers if "findings" in answer]
    assert [[finding["assumption"] for finding in each] for each in diagnosed] == [["constant_variance"], []]
    assert diagnosed[0][0]["remedy"]["fields"]["covariance"] == "HC3"
    answered = [abs(value) for value in figures(answers, skip=("observations",)).values()]
    for quoted in re.findall(r"\d+\.\d+", page.read_text()):
        assert any(f"{value:.{len(quoted.partition('.')[2])}f}" == quoted for value in answered), quoted


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\(([^)#:]+)[)#]", page.read_text()):
        assert (page.parent / target).exists(), target
    assert page == PAGES[0] or f"(docs/{page.name})" in PAGES[0].read_text()


@pytest.mark.parametrize("page", [PAGES[0].parent / "docs/python.md"], ids=lambda page: page.name)
def test_every_python_example_runs(page, monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    exec("".join(blocks(page, "python")), {})
    assert capsys.readouterr().out


def test_the_analysis_that_the_architecture_page_adds_works():
    defined = {"__name__": __name__, "Analysis": Analysis}
    exec("".join(blocks(ROOT / "docs/architecture.md", "python")), defined)
    answer, sigma = defined["variation"](SAMPLE, "price ~ area"), betahat.fit(SAMPLE, "price ~ area").fit.sigma
    assert answer.coefficient_of_variation == pytest.approx(sigma * len(SAMPLE["price"]) / sum(SAMPLE["price"]))
    assert "Coefficient of variation" in str(answer)
