"""Numbers as people write them: 1,234.5, 1.234,5, $12, 58%, (40)."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from operator import getitem
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from betahat.data.cells import SEPARATOR, Mark, Style
from betahat.data.typing.shapes import Shaped, shape_texts

_CURRENCY = (
    r"(?:US|R|A|AU|C|CA|NZ|HK|S|MX)?\$|[€£¥￥₹₩₽₺₪₫₱₦₴฿]|zł|Kč|kr\.?"
    r"|(?<![^ ])(?:USD|EUR|GBP|CHF|JPY|CAD|AUD|INR|BRL|CNY|SEK|NOK|DKK|PLN|Rs\.?)(?![^ ])"
)
_NUMBER = re.compile(
    rf"(?P<sign>[-+]?) ?(?:(?P<before>{_CURRENCY}) *)?(?P<inner_sign>[-+]?)"
    r"(?P<open>\( *)?"
    rf"(?:(?P<inside>{_CURRENCY}) *)?"
    r"(?P<core>(?P<digits>[.,]?[09](?:[09.,']| (?=[09]))*)(?:[eE][-+]?[09]+)?)"
    rf"(?P<minus>-?)(?: *(?P<after>%|{_CURRENCY}))?(?(open) *\))(?: *(?P<outside>%|{_CURRENCY}))?"
)
_WITH_POINT = re.compile(r"(?:[09]*|9{1,3}(?P<gap>[, '])[09]99(?:(?P=gap)[09]99)*|99?(?:,[09]9)+,[09]99)(?:\.[09]*)?")
_SWAP_MARKS = str.maketrans(".,", ",.")


class _Form(NamedTuple):
    """What a shape says. The default is a shape that is no number."""

    with_point: bool = False
    """Whether it is a number when the decimal mark is a point."""
    with_comma: bool = False
    has_point: bool = False
    has_comma: bool = False
    is_negative: bool = False
    unit: str = ""
    core: slice = slice(0)


@dataclass(frozen=True)
class WrittenNumbers:
    """One entry per distinct text."""

    values: NDArray[np.float64]
    """NaN for what is not a number, or is ambiguous."""
    ambiguous: NDArray[np.bool_]
    units: NDArray[np.str_]
    """The currency or percent sign, if any."""


def parse_numbers(shaped: Shaped, style: Style) -> WrittenNumbers | None:
    """Read a column's texts under one decimal mark. None when no text is a number."""
    forms = _forms(shaped)
    if not any(form.with_point or form.with_comma for form in forms):
        return None
    mark = style.decimal or _column_mark(forms, np.bincount(shaped.shape_of), style)

    def per_text(facts: Sequence[object]) -> NDArray[np.bool_]:
        return np.array(facts)[shaped.shape_of]

    ambiguous = per_text([mark is None and _reads_two_ways(form) for form in forms])
    readable = per_text([_fits(form, mark) for form in forms]) & ~ambiguous
    values = np.full(len(shaped.texts), np.nan)
    if readable.any():
        spans = map([form.core for form in forms].__getitem__, shaped.shape_of[readable].tolist())
        cores = SEPARATOR.join(map(getitem, compress(shaped.texts, readable.tolist()), spans)).encode()
        plain = cores.translate(bytes.maketrans(b",", b"."), b" '." if mark == "," else b" ',")
        values[readable] = np.fromiter(map(float, plain.split(SEPARATOR.encode())), np.float64)
        values[per_text([form.is_negative for form in forms])] *= -1
        values[np.isinf(values)] = np.nan
    return WrittenNumbers(values, ambiguous, np.array([form.unit for form in forms])[shaped.shape_of])


def are_numbers(shaped: Shaped) -> NDArray[np.bool_]:
    """Whether each text is a number under either decimal mark."""
    return np.array([form.with_point or form.with_comma for form in _forms(shaped)], np.bool_)[shaped.shape_of]


def decimal_evidence(texts: Sequence[str]) -> tuple[set[Mark], bool]:
    """The decimal marks that a column of mostly numbers shows, and whether a cell reads two ways."""
    shaped = shape_texts(texts)
    if 2 * are_numbers(shaped).sum() < len(texts):
        return set(), False
    forms = _forms(shaped)
    marks: set[Mark] = {"." if f.with_point else "," for f in forms if f.with_point != f.with_comma}
    return marks, any(map(_reads_two_ways, forms))


def _forms(shaped: Shaped) -> list[_Form]:
    forms = [_Form()] * len(shaped.shapes)
    for index, shape in shaped.with_digits():
        if match := _NUMBER.fullmatch(shape):
            forms[index] = _form(match)
    return forms


def _form(match: re.Match[str]) -> _Form:
    signs = "".join(filter(None, match.group("sign", "inner_sign", "open", "minus"))).strip()
    units = list(filter(None, match.group("before", "inside", "after", "outside")))
    if len(signs) > 1 or len(units) > 1:
        return _Form()
    digits = match["digits"]
    return _Form(
        with_point=bool(_WITH_POINT.fullmatch(digits)),
        with_comma=bool(_WITH_POINT.fullmatch(digits.translate(_SWAP_MARKS))) and not digits.endswith(","),
        has_point="." in digits,
        has_comma="," in digits,
        is_negative=signs in ("-", "("),
        unit="".join(units),
        core=slice(*match.span("core")),
    )


def _reads_two_ways(form: _Form) -> bool:
    return form.with_point and form.with_comma and (form.has_point or form.has_comma)


def _fits(form: _Form, mark: Mark | None) -> bool:
    if mark is None:
        return form.with_point and form.with_comma
    return form.with_comma if mark == "," else form.with_point


def _column_mark(forms: list[_Form], counts: NDArray[np.intp], style: Style) -> Mark | None:
    """The mark that the column's own cells show, else the file's. None when it could be either."""
    for_point = counts[[form.with_point and not form.with_comma for form in forms]].sum()
    for_comma = counts[[form.with_comma and not form.with_point for form in forms]].sum()
    open_forms = [form for form in forms if _reads_two_ways(form)]
    if for_point and for_point >= for_comma:
        return "."
    if for_comma:
        # One mistyped 1,5 must not turn a column of 1.234 into thousands.
        shows_thousands = any(form.has_point and form.with_comma and not form.with_point for form in forms)
        is_safe = shows_thousands or style.file_decimal == "," or not any(f.has_point for f in open_forms)
        return "," if is_safe else None
    if style.file_decimal in (".", ","):
        return style.file_decimal
    is_open = any(form.has_comma or style.file_decimal == "unsure" for form in open_forms)
    return None if is_open else "."
