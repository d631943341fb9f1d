"""Keeps users' text from being read as markup or as a terminal's commands."""

import html
import re
from collections.abc import Callable
from functools import cache, lru_cache

# Control codes, the marks that reverse the direction of the text around them, and what UTF-8 or XML cannot hold.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_BREAKS = re.compile("[\t\n\r\u2028\u2029]+")
_MARKDOWN = re.compile(
    r"""[\\`*\[\]|$@{]
    | (?<![^\W_])_ | _(?![^\W_])  # An underscore inside a word is no emphasis,
    | (?<!\ )~ | ~(?!\ )          # nor does a tilde between spaces strike anything out.
    | :(?=//) | (?<=www)\.        # These would make a link.
    | ^[-+=](?![\d.]) | ^> | \#""",
    re.VERBOSE | re.IGNORECASE,
)
_TAG_OR_ENTITY = re.compile(r"<(?![ =]|0\.\d+$)|&(?! )")

LATEX_FALLBACK = (
    r"\providecommand{\unicodechar}[2]{\ifdefined\Umathchar#1\else"
    r"\ifcsname u8:\detokenize{#1}\endcsname#1\else[U+#2]\fi\fi}"
)
"""Sets a character if the engine or the document's packages know it, and else its code point."""
_LATEX_OWN = {
    # After the end of a row, a bracket or a star would be read as its argument.
    **{character: f"{{{character}}}" for character in "[]*"},
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\texttt{\char18}",
    "~": r"\ensuremath{\sim}",
    "²": r"\textsuperscript{2}",
    "×": r"\ensuremath{\times}",
}
# The characters for which pylatexenc's commands need no package, and those among them that need the T1 fonts.
_LATEX_KNOWS = re.compile(
    "[ -\u0125\u0128-\u0137\u0139-\u013e\u0141-\u0148\u014a-\u0165\u0168-\u017eΑ-Ωα-ω–—‘’“”…€−∞≤≥≈≠√]"
)
_NEEDS_T1 = "«»ÐÞðþĄąĐđĘęĮįŊŋŲųǪǫ˛‚„‹›"


def one_line(text: str) -> str:
    """Put text on one line, with a visible mark in place of each control code."""
    return _UNPRINTABLE.sub("\ufffd", _BREAKS.sub(" ", text))


def escape_html(text: str) -> str:
    """Escape text for an element or a quoted attribute."""
    return html.escape(one_line(text))


def escape_markdown(text: str) -> str:
    """Escape what CommonMark or GitHub would act on, and no more, so that the source stays readable."""
    escaped = _MARKDOWN.sub(r"\\\g<0>", one_line(text).strip())
    escaped = re.sub(r"^(\d+)([.)] )", r"\1\\\2", escaped)
    return _TAG_OR_ENTITY.sub(lambda found: html.escape(found[0]), escaped)


def escape_latex(text: str) -> str:
    """Escape text so that it compiles with no package but booktabs."""
    return "".join(map(_latex_character, one_line(text))).replace("--", "-{}-{}")


@cache
def _latex_encoder() -> Callable[[str], str]:
    from pylatexenc.latexencode import UnicodeToLatexEncoder

    encoder = UnicodeToLatexEncoder(replacement_latex_protection="braces-all", unknown_char_warning=False)
    return encoder.unicode_to_latex  # type: ignore[no-any-return]


@lru_cache(maxsize=4096)
def _latex_character(character: str) -> str:
    if character in _LATEX_OWN:
        return _LATEX_OWN[character]
    if character in _NEEDS_T1:
        return rf"{{\fontencoding{{T1}}\selectfont{{{character}}}}}"
    if _LATEX_KNOWS.match(character) and (command := _latex_encoder()(character)).isascii():
        return command
    return rf"\unicodechar{{{character}}}{{{ord(character):04X}}}"
