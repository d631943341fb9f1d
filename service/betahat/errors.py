"""What can be wrong with a request. Each message names the cause and the way out."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import ClassVar

_LONGEST_QUOTE = 80


class BetahatError(Exception):
    code: ClassVar[str]


class MalformedBody(BetahatError):
    code = "malformed_body"


class Unauthorized(BetahatError):
    code = "unauthorized"


class DatasetNotCached(BetahatError):
    code = "dataset_not_cached"


class TooLarge(BetahatError):
    code = "too_large"


class InvalidRequest(BetahatError):
    code = "invalid_request"


class InvalidFormula(BetahatError):
    code = "invalid_formula"


class UnknownColumn(BetahatError):
    code = "unknown_column"

    def __init__(self, name: str, known: Iterable[str], source: str = "The data") -> None:
        super().__init__(f"{source} has no column {quote(name)}. {suggest(name, known)}")


class UnknownTerm(BetahatError):
    code = "unknown_term"

    def __init__(self, name: str, known: Iterable[str], noun: str = "term") -> None:
        super().__init__(f"The model has no {noun} {quote(name)}. {suggest(name, known)}")


class InvalidValue(BetahatError):
    code = "invalid_value"


class UnreadableFile(BetahatError):
    code = "unreadable_file"


class TooFewRows(BetahatError):
    code = "too_few_rows"


class NotEstimable(BetahatError):
    code = "not_estimable"


class NeedsRows(BetahatError):
    code = "needs_rows"


class NotConverged(BetahatError):
    code = "not_converged"


class TooSlow(BetahatError):
    code = "too_slow"


class Busy(BetahatError):
    code = "busy"


def quote(text: object) -> str:
    """A user's name or value for a message, cut short so that no error echoes the data."""
    shown = str(text)
    return f"'{shown}'" if len(shown) <= _LONGEST_QUOTE else f"'{shown[:_LONGEST_QUOTE]}…'"


def listing(names: Iterable[object], most: int = 8) -> str:
    quoted = [quote(name) for name in names]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def suggest(name: str, known: Iterable[str]) -> str:
    # Matching is quadratic in the length of a name.
    folded = {other[:_LONGEST_QUOTE].casefold(): other for other in known}
    if nearest := get_close_matches(name[:_LONGEST_QUOTE].casefold(), folded, n=1):
        return f"Did you mean {quote(folded[nearest[0]])}?"
    return f"It has {listing(folded.values()) or 'none'}."
