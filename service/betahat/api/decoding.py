"""From the bytes of a request to its validated fields. Tables go to their readers, the rest to pydantic."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from enum import Enum
from types import NoneType, UnionType
from typing import Annotated, Any, Generic, Literal, TypeVar, Union, get_args, get_origin
from urllib.parse import parse_qsl

import msgspec
import numpy as np
from pydantic import ValidationError

from betahat.analyses.request import COMMON_FIELDS, READ_AS_TABLE, field_names, parse_request
from betahat.analyses.validation import explain, refuse_unknown
from betahat.api.uploads import Body
from betahat.data.readers.files import Reading, ReadOptions, read_file
from betahat.data.readers.json_table import table_from_json
from betahat.data.table import Table
from betahat.errors import InvalidRequest, MalformedBody, TooLarge
from betahat.limits import current_limits, require
from betahat.model.spec import Fields

RequestT = TypeVar("RequestT", bound=Fields)

_FIELDS = msgspec.json.Decoder(dict[str, msgspec.Raw])
# `float` makes 1e999 infinite, which pydantic then refuses with the name of its field.
_VALUES = msgspec.json.Decoder(float_hook=float)
_NULL = msgspec.Raw(b"null")
_TABLE_PLACEHOLDER = msgspec.Raw(b"true")
_JSON_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"')
_ALL_BUT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))


class RequestDecoder(Generic[RequestT]):
    def __init__(self, request_type: type[RequestT]) -> None:
        self.request_type = request_type
        self._kinds = {
            name: {Table} if READ_AS_TABLE in field.metadata else set(_kinds_of(field.annotation))
            for name, field in (COMMON_FIELDS | request_type.model_fields).items()
        }
        self.table_fields = [name for name, kinds in self._kinds.items() if Table in kinds]
        self.text_fields = [name for name, kinds in self._kinds.items() if kinds == {str}]

    def decode(self, body: Body, query: bytes) -> tuple[RequestT, dict[str, Reading]]:
        """The request, and how each file in it was read."""
        tables: dict[str, Table] = {}
        readings: dict[str, Reading] = {}
        if isinstance(body, dict):
            self._refuse_unknown(body)
            options = read_options(query)
            fields = {name: self._part_as_json(name, body[name]) for name in body if name not in self.table_fields}
            for name in self.table_fields:
                if name in body:
                    tables[name], readings[name] = read_file(body[name], options)
        else:
            if query and read_options(query) != ReadOptions():
                raise InvalidRequest("Query options say how to read a file, and a JSON request has none.")
            fields = _split_object(body)
            self._refuse_unknown(fields)
            for name in self.table_fields:
                if fields.get(name, _NULL) != _NULL:
                    tables[name] = table_from_json(fields[name], name)
        rest = msgspec.json.encode(fields | dict.fromkeys(tables, _TABLE_PLACEHOLDER))
        _hold_to_limits(rest)
        try:
            plain = _VALUES.decode(rest)
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise MalformedBody(
                "A field's JSON cannot be read. Send text as UTF-8, and numbers that fit a double."
            ) from None
        return parse_request(self.request_type, plain | tables), readings

    def _refuse_unknown(self, names: Iterable[str]) -> None:
        if unknown := [name for name in names if name not in self._kinds]:
            refuse_unknown(unknown, field_names(self.request_type))

    def _part_as_json(self, name: str, part: memoryview) -> msgspec.Raw:
        if name not in self.text_fields:
            try:
                return msgspec.json.decode(part, type=msgspec.Raw)
            except RecursionError:
                raise _too_deep() from None
            except msgspec.DecodeError as error:
                if str not in self._kinds[name]:
                    raise InvalidRequest(
                        f'The part `{name}` must be written as JSON, such as ["a", "b"] or true ({error}).'
                    ) from None
        try:
            return msgspec.Raw(msgspec.json.encode(str(part, "utf-8-sig")))
        except UnicodeDecodeError:
            raise MalformedBody(f"The part `{name}` is not UTF-8 text. Send it as UTF-8.") from None


def read_options(query: bytes) -> ReadOptions:
    options = dict(parse_qsl(query.decode(errors="replace"), keep_blank_values=True))
    refuse_unknown(options, ReadOptions.model_fields, "query option")
    try:
        return ReadOptions.model_validate_strings(options)
    except ValidationError as error:
        raise explain(error, ReadOptions) from None


def _split_object(body: memoryview) -> dict[str, msgspec.Raw]:
    """Each field's JSON, as a view of the body."""
    try:
        return _FIELDS.decode(body[len(BOM_UTF8) :] if bytes(body[: len(BOM_UTF8)]) == BOM_UTF8 else body)
    except RecursionError:
        raise _too_deep() from None
    except msgspec.ValidationError:
        raise InvalidRequest('The body must be one JSON object, such as {"data": …, "formula": …}.') from None
    except UnicodeDecodeError:
        raise MalformedBody("The body is not UTF-8 text. Send JSON as UTF-8.") from None
    except msgspec.DecodeError as error:
        raise MalformedBody(
            f"The body is not valid JSON ({error}). Send one object in UTF-8, with null in place of NaN; "
            "send a file as multipart/form-data, or to /v1/datasets."
        ) from None


def _hold_to_limits(json: bytes) -> None:
    """Bound the Python objects that pydantic is about to make."""
    containers = json.count(b"[") + json.count(b"{")
    require("max_field_values", json.count(b",") + containers, "Values in the fields other than tables")
    if containers > current_limits().max_json_depth:
        brackets = np.frombuffer(_JSON_STRING.sub(b"", json).translate(None, _ALL_BUT_BRACKETS), np.uint8)
        steps = np.where(np.isin(brackets, list(b"[{")), np.int8(1), np.int8(-1))
        require("max_json_depth", int(steps.cumsum(dtype=np.int32).max()), "Depth of the JSON")


def _too_deep() -> TooLarge:
    return TooLarge(
        f"The JSON is nested far deeper than the limit of {current_limits().max_json_depth} "
        "(BETAHAT_MAX_JSON_DEPTH). No field needs more than a few levels."
    )


def _kinds_of(annotation: Any) -> Iterator[object]:
    """The types that a field takes, with every choice of words as `str`."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated and READ_AS_TABLE in arguments:
        yield Table
    elif origin in (Annotated, Union, UnionType):
        for member in arguments[:1] if origin is Annotated else arguments:
            yield from _kinds_of(member)
    elif origin is Literal:
        yield from (str if isinstance(choice, str) else type(choice) for choice in arguments)
    elif isinstance(annotation, type) and issubclass(annotation, Enum):
        yield from (type(choice.value) for choice in annotation)
    elif annotation is not NoneType:
        yield annotation
