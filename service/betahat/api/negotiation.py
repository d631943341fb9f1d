"""Chooses the format of an answer, from `?format=` and `Accept`."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

from betahat.api.problems import NotAcceptable
from betahat.errors import InvalidRequest, listing, quote
from betahat.render.formats import MEDIA_TYPES as TABLE_MEDIA_TYPES

MEDIA_TYPES: dict[str, str] = {
    "json": "application/json",
    **TABLE_MEDIA_TYPES,
    "document": "application/json",
    "arrow": "application/vnd.apache.arrow.stream",
    "svg": "image/svg+xml",
    "png": "image/png",
}


def formats_of(result_type: type) -> tuple[str, ...]:
    """List the formats that a result type states, the default first. That is JSON, unless the result is a page."""
    stated: tuple[str, ...] = getattr(result_type, "formats", ("json",))
    default = "html" if stated[0] == "html" else "json"
    methods = {"document": "document", "arrow": "per_row"}
    return tuple(dict.fromkeys([default, *stated, *(each for each in methods if hasattr(result_type, methods[each]))]))


@lru_cache(maxsize=256)
def choose_format(asked: str | None, accept: bytes, offered: Sequence[str]) -> str:
    """Give the format that the query asks for, or else the one that `Accept` likes best."""
    if asked is not None:
        if asked not in offered:
            raise InvalidRequest(f"This result has no `format` {quote(asked)}. It has {listing(offered)}.")
        return asked
    wanted = {name: quality for name, quality in qualities(accept).items() if "/" in name} or {"*/*": 1}

    def liking(offer: str) -> tuple[float, int]:
        media_type = MEDIA_TYPES[offer]
        for vagueness, name in enumerate((media_type, media_type.partition("/")[0] + "/*", "*/*")):
            if name in wanted:
                return wanted[name], -vagueness
        return 0, 0

    # Some clients send `text/html, */*;q=0.2` unasked, so a table for people never outranks the default.
    outranked = {"text", "markdown", "html", "latex", *([] if "arrow" in offered else ["csv"])} - {offered[0]}
    for choices in ([each for each in offered if each not in outranked], offered):
        if liking(best := max(choices, key=liking))[0] > 0:
            return best
    raise NotAcceptable(f"`Accept` admits none of {', '.join(dict.fromkeys(MEDIA_TYPES[each] for each in offered))}.")


@lru_cache(maxsize=64)
def qualities(header: bytes) -> Mapping[str, float]:
    """Give each name in an `Accept` or `Accept-Encoding` header with its weight, where 0 means no."""
    found = {}
    for entry in header.decode("latin-1").lower().split(","):
        name, *parameters = "".join(entry.split()).split(";")
        try:
            found[name] = next((float(each[2:]) for each in parameters if each.startswith("q=")), 1.0)
        except ValueError:
            continue
    return found
