"""Names and values stay text: in the page, in the plots and in the commands."""

import json
import unicodedata
from urllib.parse import unquote
from xml.etree import ElementTree

import numpy as np
import pytest

from tests.workbench.bench import OPEN
from tests.workbench.tables import as_csv

pytestmark = pytest.mark.integration

MARKUP = "<img src=x onerror=alert(1)>"
NAMES = [
    MARKUP,
    "@table.csv",
    "<table.csv",
    "a;type=text/html",
    'it\'s $(touch ran) `touch ran` "so" \\ !!',
    "two\nlines",
    "esc\x1b[0m\ttab\u202eturned",
    "größe 価格",
    "__proto__",
]
LEVELS = ["</text><script>alert(2)</script>", "&amp; '; touch ran; '"]


def odd_table():
    random = np.random.default_rng(0)
    return as_csv({name: random.normal(size=40).tolist() for name in NAMES} | {"group": LEVELS * 20})


def test_in_the_page_and_the_plots(bench, expect):
    bench.choose(odd_table(), name=f"{MARKUP}.csv")
    bench["#predictors"].get_by_label("group").check()
    bench.fit()
    assert bench["#source strong"].text_content() == f"{MARKUP}.csv"
    assert bench["#reading tbody th"].all_text_contents() == [*NAMES, "group"]
    assert f"group[{LEVELS[0]}]" in bench.column("#fit", "Estimate")
    bench.press("Data", "Predict", "Plots", "Estimates")
    expect(bench[".problem"]).to_have_count(0)
    expect(bench["main script, main svg, main img:not([src^='data:image/svg+xml,'])"]).to_have_count(0)
    svg = ElementTree.fromstring(unquote(bench[f"{OPEN} img"].first.get_attribute("src").partition(",")[2]))
    assert "</text><script>" in "".join(svg.itertext())
    assert not [each for each in svg.iter() if each.tag.endswith(("script", "img"))]


def test_any_name_can_be_the_response_in_the_page_and_in_its_commands(open_bench, serve):
    # With the cache off, the page sends forms too.
    bench = open_bench(serve(cache_mb=0).url)
    bench.choose(odd_table())
    for index in range(len(NAMES)):
        bench["#response"].select_option(index=index)
        bench.fit()
        shown = list(bench.column("#fit", "Estimate").values())
        # The first model has every other name among its predictors.
        for shell in ("sh", "bash", "Python")[: 3 if index < 2 else 1]:
            command = bench.command("#fit", "Python" if shell == "Python" else "curl")
            assert {each for each in command if unicodedata.category(each) in ("Cc", "Cf")} == {"\n"}
            assert [each["estimate"] for each in json.loads(bench.run(command, shell))["coefficients"]] == shown
    assert [path.name for path in bench.folder.iterdir()] == ["table.csv"]


@pytest.mark.parametrize("name", ["-", "a,b;type=x.csv", 'it\'s "$(touch ran)" \\.csv', " größe .csv"])
def test_a_command_finds_a_file_of_any_name(bench, name):
    bench.choose("y,x\n1,2\n3,5\n", name=name)
    for language, shell in (("curl", "sh"), ("Python", "Python")):
        assert json.loads(bench.run(bench.command("#reading", language), shell))["rows"] == {"total": 2}
    assert [path.name for path in bench.folder.iterdir()] == [name]


def test_copy_puts_the_command_on_the_clipboard(bench, expect):
    bench.page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    bench.press("Sample")
    bench["#fit .command summary"].click()
    bench.press("Copy")
    expect(bench["#fit .command"]).to_contain_text("Copied.")
    assert bench.page.evaluate("navigator.clipboard.readText()") == bench.command("#fit")
