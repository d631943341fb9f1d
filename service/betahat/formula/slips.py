"""Advice for what people write out of habit from other programs. It only words errors, and never repairs the text."""

import re
from collections.abc import Collection

from betahat.errors import InvalidFormula, UnknownColumn, quote, suggest
from betahat.formula.syntax import Call, Chain, Name, Node, Text, children, show

DECIMAL_POINT = "Write a number with a decimal point and no separators, as in 7.5 or 1000."
FORMULA_ALONE = "Send the formula alone, as in y ~ a + b, with no quotes, call or assignment around it."
FOREIGN_FUNCTIONS = {
    "ln": "log() is the natural logarithm.",
    "max": "pmax(x, 0) gives the larger value in each row.",
    "min": "pmin(x, 0) gives the smaller value in each row.",
    "if": "Write ifelse(x > 10, z, 0).",
    "not": "Write ! for 'not'.",
    "q": "Put the column's name in backticks, as in `net sales`.",
    "i": "I() takes arithmetic. For an event study, write treated:C(year, ref = 2020).",
    "s": "For a smooth curve, write ns(x, 4).",
}

_WORDS = {
    "and": "Write & for 'and'.",
    "or": "Write | for 'or'.",
    "not": "Write ! for 'not', as in !(x > 1).",
    "in": 'Write %in%, as in g %in% c("a", "b").',
    "is": "Write is.na(x) for a missing value, and == to compare.",
    "between": "Write two comparisons, as in x >= 1 & x <= 5.",
}
_SYMBOLS = {
    **{"≥": ">=", "≤": "<=", "≠": "!=", "<>": "!=", "=>": ">=", "=<": "<=", "===": "=="},
    **{"−": "-", "–": "-", "×": "*", "÷": "/", "∼": "~", "～": "~", "˜": "~"},
}
_CURLY_QUOTES = "“”„‘’‚«»´"
_BACKTICKS = "Put a column name with spaces or symbols in backticks, as in `net sales`."
_NO_VALUE = ("NA", "NaN", "NULL", "null", "None", "nan")


def syntax_advice(text: str, position: int, field: str) -> str:
    """Says what was probably meant by text that stops making sense at `position`."""
    before, rest = text[max(position - 200, 0) : position], text[position : position + 200]
    is_formula = field == "formula"
    if rest[0] in _CURLY_QUOTES:
        return 'Use straight quotes for text, as in "West", and backticks for a column, as in `net sales`.'
    for slip, symbol in _SYMBOLS.items():
        if text.startswith(slip, max(position - len(slip) + 1, 0)):
            return f"Write {symbol} for {slip}."
    if rest[0] == "~":
        if not is_formula:
            return "Only a formula has a ~. Write ! for 'not'."
        return "A formula has one ~." if "~" in text[:position] else FORMULA_ALONE
    if rest[0] == ",":
        if re.search(r"(?<![\w.])\d+$", before) and rest[1:2].isdigit():
            return DECIMAL_POINT
        if is_formula and re.match(r",\s*\w+\s*=", rest):
            return FORMULA_ALONE
        if is_formula:
            return "Join terms with +, as in y ~ a + b." if "~" in text[:position] else "A model has one response."
        return "Send each constraint on its own." if field == "constraints" else "Join conditions with & or |."
    if rest[0] == ":" and before.endswith(":"):
        return "Leave out the package's name."
    word, previous = re.split(r"\W", rest)[0].lower(), re.split(r"\W", before.rstrip())[-1].lower()
    if is_formula and before.count("(") == before.count(")"):
        # Outside a call there is no condition, so a word such as "in" is part of a name.
        return f"Join terms with +. {_BACKTICKS}"
    if advice := _WORDS.get(word) or (previous == "not" and _WORDS[previous]):
        return f"{advice} If the word is part of a column's name, put that in backticks."
    if field != "constraints" and re.search(r"=\s*[\w.]+\s*$", before):
        return f'Put text in quotes, as in region == "North East". {_BACKTICKS}'
    return _BACKTICKS


def misplaced_text(text: str) -> InvalidFormula:
    """Makes the error for quoted text where a column or a number belongs."""
    name = show(Name(text))
    how = "without them" if name == text else "in backticks"
    return InvalidFormula(f"Quotes make {quote(text)} a text. Name a column {how}: {quote(name)[1:-1]}.")


def unknown_column(name: str, within: Node, columns: Collection[str]) -> UnknownColumn:
    """Makes the error for a name that is no column, which in a comparison may be text without its quotes."""
    error = UnknownColumn(name, columns)
    if _is_compared(Name(name), within):
        near = hint if (hint := suggest(name, columns)).endswith("?") else ""
        advice = f"If it is a value, put it in quotes: {quote(show(Text(name)))[1:-1]}. {near}"
        advice = "Write is.na(x) for a missing value." if name in _NO_VALUE else advice.strip()
        error.args = (f"The data has no column {quote(name)}. {advice}",)
    return error


def _is_compared(name: Name, node: Node) -> bool:
    match node:
        case Chain((_, Call("c", values)), ("%in%",)) if name in values:
            return True
        case Chain((_, value), ("==" | "=" | "!=" | "%in%",)) if value == name:
            return True
    return any(_is_compared(name, child) for child in children(node))
