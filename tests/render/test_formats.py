import csv
import io
import math
from dataclasses import dataclass
from html.parser import HTMLParser

import numpy as np
import pytest
from markdown_it import MarkdownIt
from wcwidth import wcswidth

from betahat.render.digits import show_cell, show_estimate
from betahat.render.document import Bullets, Document
from betahat.render.formats import WRITERS, as_csv, as_html, as_markdown, as_text
from betahat.render.tables import Shown, matrix_table, table
from tests.render.samples import MARKUP


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data)


def everywhere(text):
    shown = table("t", text, [{"name": text, "estimate": 1.5}], "name", Shown("estimate", text), notes=[text])
    return Document(text, [text], [shown, Bullets([text])], [text])


@pytest.mark.parametrize(
    ("value", "std_error", "text"),
    [
        (-19.174245, 8.36064, "-19.17"),
        (0.2223526, 0.3034389, "0.222"),
        (1234567.891, 2345.6, "1,234,568"),
        (1.00211681802, 0.00042979, "1.002117"),
        (-1e-9, 0.5, "0.000"),
        (1.23456e-9, 2.3456e-11, "1.2346e-09"),
        (3.21987e20, 1.1e19, "3.220e+20"),
        (2.0, 0.0, "2.0000"),
        (0.09996, 0.09996, "0.100"),
        (1 / 3, 1e-30, "0.333333333333333"),
    ],
)
def test_digits_suit_the_standard_error(value, std_error, text):
    assert show_estimate(value, std_error) == text


@pytest.mark.parametrize(
    ("value", "style", "text"),
    [
        (3e-200, "p_value", "<0.0001"),
        (0.04996, "p_value", "0.0500"),
        (0.9999937, "share", "0.9999937"),
        (17.0, "df", "17"),
        (7.26, "df", "7.3"),
        (12345, "value", "12345"),
        (math.nan, "number", "–"),
        (None, "number", ""),
    ],
)
def test_each_style(value, style, text):
    assert show_cell(value, style) == text


@pytest.mark.parametrize("text", MARKUP)
def test_a_browser_shows_markup_as_text(text):
    rendered = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render
    for write in (as_html, lambda document: rendered(as_markdown(document))):
        page = Page(write(everywhere(text)))
        assert page.tags == Page(write(everywhere("plain"))).tags
        assert page.texts.count(text) >= 8


@pytest.mark.parametrize("name", WRITERS)
def test_no_control_code_gets_through(name):
    written = WRITERS[name](everywhere("a\x1b[2J\x9b\x07\u202eb\r\nc\ud800"))
    assert not set(written) & set("\x1b\x9b\x07\u202e\r\ud800")


def test_text_lines_up_wide_characters_and_decimal_points():
    shown = table(
        "t", "", {"name": ["日本語", "abc", "é"], "estimate": [1.5, -1234.5, 0.25], "std_error": [1, 200, 0.01]}
    )
    lines = as_text(Document("", [], [shown])).splitlines()[3:6]
    assert (
        len(
            {
                wcswidth(line[: line.index(whole) + len(whole)])
                for line, whole in zip(lines, ["1", "234", "0"], strict=True)
            }
        )
        == 1
    )


def test_csv_has_every_field_and_digit_and_no_formula():
    @dataclass
    class Row:
        name: str
        estimate: float
        percent: dict | None
        given: list

    rows = [Row("=1+1", -1 / 3, None, []), Row("b", math.nan, {"estimate": 1e-300}, ["x", "y"])]
    read = list(csv.DictReader(io.StringIO(as_csv(table("t", "", rows, "name")))))
    assert read == [
        {"name": "'=1+1", "estimate": repr(-1 / 3), "percent.estimate": "", "given": ""},
        {"name": "b", "estimate": "", "percent.estimate": "1e-300", "given": "x, y"},
    ]


def test_a_long_table_says_that_it_is_cut_and_its_csv_is_whole():
    shown = table("t", "", {"row": np.arange(50_000), "fitted": np.arange(50_000) / 7})
    assert "first 2,000 of 50,000 rows" in as_text(Document("", [], [shown]))
    assert as_csv(shown).count("\n") == 50_001


def test_a_wide_table_is_split_and_loses_nothing():
    names = [f"column{index}" for index in range(29)] + ["name"]
    text = as_text(Document("", [], [matrix_table("m", "", ["r"], names, np.arange(1001.0, 1031)[None])]))
    assert max(map(len, text.splitlines())) <= 132
    assert all(f"1,0{index:02}" in text for index in range(1, 31))
