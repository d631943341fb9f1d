"""How many digits a figure is shown with."""

import math
from collections.abc import Sequence
from typing import Any, Literal

DisplayStyle = Literal[
    "text", "verbatim", "count", "df", "value", "number", "estimate", "statistic", "share", "p_value"
]
"""`verbatim` is a figure that is already text. `value` is one that the user gave, such as a row or a grid point."""

UNDEFINED = "–"
_SMALLEST_P_VALUE = 1e-4
_DOUBLE_DIGITS = 15
_LATEST_YEAR = 2200


def show_cell(value: Any, style: DisplayStyle, std_error: float | None = None) -> str:
    """Write one cell. None does not apply and is left blank; NaN is undefined and is a dash."""
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if not math.isfinite(value):
        return UNDEFINED if math.isnan(value) else "-∞" if value < 0 else "∞"
    match style:
        case "estimate":
            return show_estimate(value, std_error)
        case "p_value":
            return f"<{_SMALLEST_P_VALUE}" if value < _SMALLEST_P_VALUE else f"{value:.4f}"
        case "share":
            # A calibration's R² of 0.999993 must not read as 1.
            return _fixed(value, min(12, max(4, 1 - _exponent(1 - value))) if 0 < value < 1 else 4)
        case "statistic" if abs(value) < 1e9:
            return _fixed(value, 2)
        case "count" | "df" if abs(value) < 1e15:
            return _fixed(value, 0 if value == round(value) else 1)
        case "text" | "value":
            return str(value) if isinstance(value, int) else f"{value:.10g}"
    return show_number(value)


def show_number(value: float, digits: int = 4) -> str:
    """Write a number to that many significant digits, and never round its whole part."""
    return _to_place(value, _exponent(float(f"{value:.{digits - 1}e}")) - digits + 1) if value else "0"


def show_estimate(value: float, std_error: float | None, digits: int = 3) -> str:
    """Write a number down to the last of the first `digits` digits of its standard error."""
    if not std_error or not math.isfinite(std_error):
        return show_number(value, digits + 2)
    place = _exponent(float(f"{std_error:.{digits - 1}e}")) - digits + 1
    return _to_place(value, max(place, _exponent(value) - _DOUBLE_DIGITS + 1) if value else place)


def show_value(value: float | str) -> str:
    """Write a level or a value of a variable for a sentence: 2019 and 0.5, but 12,000."""
    if isinstance(value, str):
        return value
    rounded = round(value) if 1e5 <= abs(value) < 1e15 else float(f"{value:.5g}")
    return f"{rounded:,.15g}" if abs(rounded) >= _LATEST_YEAR else f"{rounded:zg}"


def in_words(items: Sequence[str]) -> str:
    """Join items as a sentence does: a, b and c."""
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def show_level(confidence_level: float) -> str:
    """Write a confidence level in percent."""
    return f"{100 * confidence_level:.10g}%"


def show_p_value(p_value: float) -> str:
    """Write a p-value for a sentence."""
    return f"p < {_SMALLEST_P_VALUE}" if p_value < _SMALLEST_P_VALUE else f"p = {p_value:.2g}"


def show_f_test(f: float, dfs: Sequence[float], p_value: float) -> str:
    """Write an F test for a sentence."""
    on = " and ".join(show_cell(df, "df") for df in dfs)
    return f"F = {show_cell(f, 'statistic')} on {on} df, {show_p_value(p_value)}"


def _to_place(value: float, place: int) -> str:
    """The last digit written is that of 10 to the power `place`."""
    if (abs(value) < 1e12 and place >= -7) or 1e-3 <= abs(value) < 1e12:
        return _fixed(value, max(0, -place))
    return f"{value:.{max(0, _exponent(value) - place)}e}" if value else "0"


def _fixed(value: float, decimals: int) -> str:
    return f"{value:z,.{decimals}f}"


def _exponent(value: float) -> int:
    return math.floor(math.log10(abs(value))) if value else 0
