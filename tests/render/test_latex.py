import numpy as np
import pytest

from betahat.render.document import Bullets, Document
from betahat.render.formats import as_latex
from betahat.render.tables import matrix_table, table
from tests.render.samples import MARKUP, compile_latex

pytestmark = pytest.mark.integration


def test_markup_is_set_as_text(tmp_path):
    shown = table("t", MARKUP[5], {"name": MARKUP, "estimate": np.linspace(-1, 1, len(MARKUP))}, notes=MARKUP)
    text, _ = compile_latex(as_latex(Document(MARKUP[5], MARKUP, [shown, Bullets(MARKUP)], MARKUP)), tmp_path)
    assert "input{/no/such/file}" in text
    assert text.count("[1cm]") == 5
    assert "[U+65E5]" in text


def test_any_character_compiles(tmp_path):
    ranges = [*range(0x500), *range(0x1E00, 0x2300), 0xFEFF, 0xFFFD, 0x1F600]
    characters = ["".join(map(chr, ranges[start : start + 8])) for start in range(0, len(ranges), 8)]
    text, _ = compile_latex(as_latex(Document("Characters", characters, [])), tmp_path)
    assert "ABCDEFG" in text


def test_a_large_table_stays_on_the_pages(tmp_path):
    names = [f"variable{index}" for index in range(100)]
    matrix = matrix_table("m", "Matrix", names, names[:20], np.random.default_rng(0).normal(size=(100, 20)))
    text, log = compile_latex(as_latex(Document("Large", [], [matrix])), tmp_path)
    assert "Overfull" not in log
    assert "variable99" in text
