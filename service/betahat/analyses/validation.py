"""Pydantic's errors as sentences that name the field and never repeat its value."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from betahat.errors import BetahatError, InvalidRequest, quote, suggest

_MOST_SHOWN = 3
_MOST_READ = 10_000
_LONGEST_PATH = 120
_UNKNOWN = ("extra_forbidden", "unexpected_keyword_argument")
_SCALAR_LABELS = ("str", "int", "float", "bool", "none")


def refuse_unknown(names: Iterable[str], known: Collection[str], noun: str = "field") -> None:
    """Refuse the first name that is not known, and suggest the one that was meant."""
    for name in names:
        if name not in known:
            raise InvalidRequest(f"This request has no {noun} {quote(name)}. {suggest(name, known)}")


def explain(error: ValidationError, request_type: type[BaseModel]) -> BetahatError:
    """Turn pydantic's complaints about a request into one error of a few sentences."""
    if error.error_count() > _MOST_READ:
        return InvalidRequest(f"Over {_MOST_READ:,} fields are unknown or wrong. /docs describes the request.")
    faults = error.errors(include_url=False, include_context=False, include_input=False)
    schema = request_type.model_json_schema() if any(f["type"] in _UNKNOWN for f in faults) else {}
    by_path: dict[tuple[str | int, ...], list[str]] = {}
    for fault in faults:
        path = _path_of(fault)
        by_path.setdefault(path, []).append(_complaint(fault, schema))
    # Each member of a union complains. The one that read furthest is the one that was meant.
    parents = {path[:length] for path in by_path for length in range(len(path))}
    sentences = [_sentence(path, complaints) for path, complaints in by_path.items() if path not in parents]
    more = len(sentences) - _MOST_SHOWN
    return InvalidRequest(" ".join(sentences[:_MOST_SHOWN]) + (f" And {more:,} more." if more > 0 else ""))


def _path_of(fault: ErrorDetails) -> tuple[str | int, ...]:
    """Its location, without the labels that pydantic gives to the members of a union."""
    steps = fault["loc"]
    named = fault["type"] == "missing" or fault["type"] in _UNKNOWN
    return tuple(
        step
        for index, step in enumerate(steps)
        if index == 0 or (named and index == len(steps) - 1) or not _is_label(step)
    )


def _is_label(step: str | int) -> bool:
    if isinstance(step, int):
        return False
    return step in _SCALAR_LABELS or step.endswith("]") or step.startswith("constrained-") or step.endswith("Summary")


def _complaint(fault: ErrorDetails, schema: Mapping[str, Any]) -> str:
    if fault["type"] == "missing":
        return "is required"
    if fault["type"] in _UNKNOWN:
        known = {name: None for each in schema.get("$defs", {}).values() for name in each.get("properties", ())}
        return f"is not a field. {suggest(str(fault['loc'][-1]), known)}"
    message = fault["msg"].removeprefix("Value error, ").replace(" after validation", "")
    _, should, expectation = message.partition(" should ")
    if should and fault["type"] != "value_error":
        return f"should {expectation}"
    return f"is not valid: {message[:1].lower()}{message[1:]}"


def _sentence(path: tuple[str | int, ...], complaints: list[str]) -> str:
    field = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).lstrip(".")
    subject = f"`{field[:_LONGEST_PATH]}`" if field else "The request"
    first, *others = dict.fromkeys(complaints)
    text = ", or ".join([first, *(other.removeprefix("should be ") for other in others)])
    return f"{subject} {text}" + ("" if text.endswith((".", "?")) else ".")
