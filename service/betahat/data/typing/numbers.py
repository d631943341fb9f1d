"""Numbers as people write them: 1,234.5, 1.234,5, $12, 58%, (40)."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from operator import getitem
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from betahat import limits
from betahat.data.cells import Mark, Style
from betahat.data.texts import TERMINATOR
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
_ACCOUNTING_ZERO = re.compile(rf"({_CURRENCY}) *-|- *({_CURRENCY})")
_WITH_POINT = re.compile(r"(?:[09]*|9{1,3}(?P<gap>[, '])[09]99(?:(?P=gap)[09]99)*|99?(?:,[09]9)+,[09]99)(?:\.[09]*)?")
_SWAP_MARKS = str.maketrans(".,", ",.")
# A whole number of this many digits is exact in a double, so one division by a power of ten rounds correctly.
_EXACT_DIGITS = 15
_FEWEST_TEXTS_READ_TOGETHER = 100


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
    """The digits, marks and exponent. An accountant's zero, as in $ -, has none."""


@dataclass(frozen=True)
class WrittenNumbers:
    """What was read, with one entry for each text."""

    values: NDArray[np.float64]
    """NaN for what is not a number, or is ambiguous."""
    ambiguous: NDArray[np.bool_]
    units: list[str]
    """The currency or percent sign of each shape, if any."""
    mark: Mark | None


def parse_numbers(shaped: Shaped, style: Style) -> WrittenNumbers | None:
    """Read a column's texts under one decimal mark. None when no text is a number."""
    forms = _forms(shaped)
    if not any(form.with_point or form.with_comma for form in forms):
        return None
    counts = np.bincount(shaped.shape_of)
    mark = _column_mark(forms, counts, style)
    ambiguous = [mark is None and _reads_two_ways(form) for form in forms]
    values = np.full(len(shaped), np.nan)
    together, one_by_one = [], np.zeros(len(forms), np.bool_)
    for index, form in enumerate(forms):
        if _fits(form, mark) and not ambiguous[index]:
            if counts[index] >= _FEWEST_TEXTS_READ_TOGETHER and _is_exact(shaped.shapes[index][form.core]):
                together.append(index)
            else:
                one_by_one[index] = True
    for index, places in zip(together, shaped.members([[i] for i in together]) if together else (), strict=True):
        limits.checkpoint()
        form = forms[index]
        decimals = shaped.shapes[index][form.core].partition(mark or ".")[2]
        whole = shaped.integers(index, places, [(form.core.start or 0, form.core.stop)])[0]
        values[places] = whole / ((-1 if form.is_negative else 1) * 10 ** len(decimals))
    if one_by_one.any():
        rest = np.flatnonzero(one_by_one.take(shaped.shape_of))
        values[rest] = _one_by_one(shaped, rest, forms, mark)
    return WrittenNumbers(values, np.array(ambiguous).take(shaped.shape_of), [form.unit for form in forms], mark)


def _is_exact(core: str) -> bool:
    return "e" not in core.lower() and core.count("9") + core.count("0") <= _EXACT_DIGITS


def _one_by_one(shaped: Shaped, places: NDArray[np.intp], forms: list[_Form], mark: Mark | None) -> NDArray[np.float64]:
    shape_of = shaped.shape_of[places]
    spans = map([form.core for form in forms].__getitem__, shape_of.tolist())
    # The leading zero is all there is of an accountant's zero.
    cores = "0" + (TERMINATOR + "0").join(map(getitem, shaped.plain_texts(places), spans))
    plain = cores.encode().translate(bytes.maketrans(b",", b"."), b" '." if mark == "," else b" ',")
    values = np.fromiter(map(float, plain.split(TERMINATOR.encode())), np.float64)
    values[np.array([form.is_negative for form in forms])[shape_of]] *= -1
    values[np.isinf(values)] = np.nan
    return values


def are_numbers(shaped: Shaped) -> NDArray[np.bool_]:
    """Mark each text that is a number under either decimal mark."""
    return np.array([form.with_point or form.with_comma for form in _forms(shaped)], np.bool_)[shaped.shape_of]


def decimal_evidence(texts: Sequence[str]) -> tuple[set[Mark], bool]:
    """Find the decimal marks that a column of mostly numbers shows, and whether a cell reads two ways."""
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
    for index, shape in enumerate(shaped.shapes):
        if "-" in shape and (zero := _ACCOUNTING_ZERO.fullmatch(shape)):
            forms[index] = _Form(with_point=True, with_comma=True, unit=zero[1] or zero[2])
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
    if style.decimal:
        # The option settles what is open. It does not overrule a column that plainly uses the other mark.
        stated, other = (for_point, for_comma) if style.decimal == "." else (for_comma, for_point)
        n_open = counts[list(map(_reads_two_ways, forms))].sum()
        if stated or other < (max(2, n_open / 20) if n_open else 1):
            return style.decimal
        return "," if style.decimal == "." else "."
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
