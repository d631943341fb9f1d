"""The README and the manual, run as a reader would run them."""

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
from betahat.analyses.registry import ANALYSES
from tests.servers import running_service

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").rglob("*.md"))]
WORKED_EXAMPLES = [*(ROOT / "docs/guides").glob("*.md"), ROOT / "docs/panels.md"]
# These need a generated client, Spark, or a module's names. See tests/clients, test_large_data.py and the last test.
PYTHON_RUN_ELSEWHERE = {"clients.md", "large-data.md", "architecture.md"}
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
FIGURE = re.compile(r"\d[\d,]*\.\d+|\d+(?:,\d{3})+")


def is_run(page, language, block):
    if language == "sh":
        return bool(re.search(r"curl |^betahat (?!serve|openapi)", block, re.MULTILINE))
    return language == "python" and page.name not in PYTHON_RUN_ELSEWHERE


def has_examples(page):
    return any(is_run(page, *block) for block in BLOCK.findall(page.read_text()))


@pytest.fixture(scope="module")
def address():
    with running_service() as service:
        yield f"127.0.0.1:{service.port}"


def shell(block):
    """Runs a block, failing on any refusal, and gives what it prints."""
    strict = """set -eo pipefail; curl() { command curl -sS --fail-with-body --noproxy '*' -w '\\n' "$@"; }\n"""
    command = f'betahat() {{ {shlex.quote(sys.executable)} -m betahat "$@"; }}\n'
    done = subprocess.run(["bash", "-c", strict + command + block], capture_output=True, text=True, errors="replace")
    assert not done.returncode, f"{block}\n{done.stdout[-500:]}{done.stderr}"
    return done.stdout


def is_rounded_from(quoted, printed):
    """A share may be quoted in percent."""
    value, half_digit = float(quoted.replace(",", "")), 0.5001 * 10.0 ** -len(quoted.partition(".")[2])
    figures = [float(each.replace(",", "")) for each in FIGURE.findall(printed)]
    return any(abs(figure * scale - value) <= half_digit for figure in figures for scale in (1, 100))


@pytest.mark.skipif(not shutil.which("curl"), reason="The manual's requests are curl commands.")
@pytest.mark.parametrize("page", list(filter(has_examples, PAGES)), ids=lambda page: page.name)
def test_every_example_runs_and_prints_what_the_page_shows(page, address, tmp_path, monkeypatch, capsys):
    shutil.copytree(ROOT / "docs", tmp_path / "docs")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "*")
    printed, names = [], {}
    for language, block in BLOCK.findall(page.read_text()):
        if language == "text" and printed:
            # A page shows some of the lines, in their order.
            lines = iter(printed[-1].splitlines())
            for shown in filter(None, block.splitlines()):
                assert shown in lines, f"{shown}\nis not in\n{printed[-1]}"
        elif is_run(page, language, block):
            assert "localhost:8000" in block or "curl " not in block
            code = block.replace("localhost:8000", address)
            if language == "python":
                exec(code, names)
            printed.append(shell(code) if language == "sh" else capsys.readouterr().out)
            for name in re.findall(r'(?: -o |--output |\.save\(")([\w.-]+)', block):
                assert (tmp_path / name).stat().st_size, name
    if page in WORKED_EXAMPLES:
        for quoted in FIGURE.findall(BLOCK.sub("", page.read_text().partition("## Conventions")[0])):
            assert is_rounded_from(quoted, "\n".join(printed)), quoted


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", BLOCK.sub("", page.read_text())):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
    assert page == README or f"({page.relative_to(ROOT)}" in README.read_text()


def test_every_analysis_notice_and_error_is_in_the_manual():
    source = "".join(path.read_text() for path in (ROOT / "service").rglob("*.py"))
    manual = "".join(page.read_text() for page in PAGES)
    codes = set(re.findall(r'(?:Notice\(\s*|code = )"(\w+)"', source))
    assert len(codes) > 50
    assert not {code for code in codes if f"`{code}`" not in manual}
    assert not [name for name in ANALYSES if not re.search(rf"[`/]{name.removeprefix('plots/')}`", manual)]


def test_the_analysis_that_the_architecture_page_adds_works():
    defined = {"__name__": __name__, "Analysis": Analysis}
    blocks = BLOCK.findall((ROOT / "docs/architecture.md").read_text())
    exec("".join(block for language, block in blocks if language == "python"), defined)
    answer, sigma = defined["variation"](SAMPLE, "price ~ area"), betahat.fit(SAMPLE, "price ~ area").fit.sigma
    assert answer.coefficient_of_variation == pytest.approx(sigma * len(SAMPLE["price"]) / sum(SAMPLE["price"]))
    assert "Coefficient of variation" in str(answer)
