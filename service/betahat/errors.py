"""What can be wrong with a request. Each message names the cause and the way out."""

import re
from collections.abc import Iterable, Iterator
from string import ascii_lowercase
from typing import ClassVar, SupportsInt

_LONGEST_QUOTE = 80
_WORD = re.compile(r"[^\W\d_]+")


class BetahatError(Exception):
    """A refusal, with a stable `code` for programs and a message for people."""

    code: ClassVar[str]


class MalformedBody(BetahatError):
    """The bytes sent are not JSON, a form or gzip as they claim to be."""

    code = "malformed_body"


class Unauthorized(BetahatError):
    """The request has none of the service's API keys."""

    code = "unauthorized"


class DatasetNotCached(BetahatError):
    """No table is kept under the `dataset_id`."""

    code = "dataset_not_cached"


class TooLarge(BetahatError):
    """The request is past a limit on size or memory."""

    code = "too_large"


class InvalidRequest(BetahatError):
    """A field is unknown, has the wrong type or contradicts another."""

    code = "invalid_request"


class InvalidFormula(BetahatError):
    """A formula, filter or constraint cannot be read."""

    code = "invalid_formula"


class UnknownColumn(BetahatError):
    """The table has no column of this name."""

    code = "unknown_column"

    def __init__(self, name: str, known: Iterable[str], source: str = "The data") -> None:
        self.name = name
        super().__init__(f"{source} has no column {quote(name)}. {suggest(name, known)}")


class UnknownTerm(BetahatError):
    """The model has no term or coefficient of this name."""

    code = "unknown_term"

    def __init__(self, name: str, known: Iterable[str], noun: str = "term") -> None:
        super().__init__(f"The model has no {noun} {quote(name)}. {suggest(name, known)}")


class InvalidValue(BetahatError):
    """A value in the data cannot be used as the model asks."""

    code = "invalid_value"


class UnreadableFile(BetahatError):
    """A file is damaged, ambiguous or of an unknown kind."""

    code = "unreadable_file"


class TooFewRows(BetahatError):
    """There are fewer usable rows than the model needs."""

    code = "too_few_rows"


class NotEstimable(BetahatError):
    """The data cannot determine what was asked."""

    code = "not_estimable"


class NeedsRows(BetahatError):
    """The analysis reads rows, and was given a summary."""

    code = "needs_rows"


class NotConverged(BetahatError):
    """An iterative fit did not settle."""

    code = "not_converged"


class TooSlow(BetahatError):
    """The work ran past its time."""

    code = "too_slow"


class Busy(BetahatError):
    """The service has no room for the request now, but may have shortly."""

    code = "busy"


def quote(text: object) -> str:
    """Quote a user's name or value for a message, cut short so that no error echoes the data."""
    shown = str(text)
    return f"'{shown}'" if len(shown) <= _LONGEST_QUOTE else f"'{shown[:_LONGEST_QUOTE]}…'"


def count_of(count: SupportsInt, one: str, many: str = "") -> str:
    """A count with the words that agree with it, such as "1 row has" or "2 rows have". `many` by default adds an s."""
    return f"{int(count):,} {one if count == 1 else many or one + 's'}"


def listing(names: Iterable[object], most: int = 8) -> str:
    """Quote the first few names, and count the rest."""
    names = list(names)
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(quote, names[:most])) + rest


def suggest(name: str, known: Iterable[str]) -> str:
    """Offer the known name of which `name` is plainly a slip, or else list the first few."""
    known = list(known)
    if (meant := _meant_by(name, known)) is not None:
        return f"Did you mean {quote(meant)}?"
    return f"It has {listing(known) or 'none'}."


def _meant_by(name: str, known: list[str]) -> str | None:
    """Find the only name that differs in letter case and spacing alone, or else by one mistyped letter."""
    if len(name) > _LONGEST_QUOTE:
        return None
    # Beside a digit, a point or a dash is part of the value.
    spacing = " _" if any(map(str.isdigit, name)) else " _.-"

    def folded(names: Iterable[str]) -> list[str]:
        # As one text, since a column can have a million levels.
        text = "\0".join(names).casefold()
        for mark in spacing:
            text = text.replace(mark, "")
        return text.split("\0")

    known = [other for other in known if len(other) <= 2 * _LONGEST_QUOTE and "\0" not in other]
    keys = folded(known)
    for spellings in ([name], _respellings(name.casefold())):
        if matches := set(folded(spellings)).intersection(keys) - {""}:
            return known[keys.index(matches.pop())] if len(matches) == 1 else None
    return None


def _respellings(name: str) -> Iterator[str]:
    """Undo one slip in one word. Short words, first letters and digits tell names apart: lag, height, x2."""
    letters = {*ascii_lowercase, *filter(str.isalpha, name)}
    for match in _WORD.finditer(name):
        word, size = match[0], len(match[0])
        words = []
        if size >= 3:
            words += [word[:at] + word[at + 1] + word[at] + word[at + 2 :] for at in range(size - 1)]
            words += [word + "s", word.removesuffix("s") if size > 3 else word]
        if size >= 4:
            words += [word[:at] + letter + word[at:] for at in range(1, size + 1) for letter in letters]
        if size >= 5:
            words += [word[:at] + letter + word[at + 1 :] for at in range(1, size) for letter in ("", *letters)]
        yield from (name[: match.start()] + each + name[match.end() :] for each in words)
