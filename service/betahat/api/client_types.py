"""Rewrites pydantic's schemas where client generators would make wrong or needless types of them."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from pydantic import ConfigDict, with_config
from typing_extensions import TypedDict

from betahat.model.report import Convention, Notice, RowCounts

Schema = dict[str, Any]

SCHEMAS = "#/components/schemas/"

_NULL = {"type": "null"}
# Written in place, each of these would be a class of its own in every operation.
_TYPE_NAMES = {
    "conventions": "Conventions",
    "covariance": "CovarianceKind",
    "date_order": "DateOrder",
    "decimal": "DecimalMark",
    "errors": "ErrorProcess",
    "label_case": "LabelCase",
    "levels": "Levels",
    "missing": "MissingPolicy",
    "row_names": "RowNames",
    "short_rows": "ShortRows",
    "total_row": "TotalRow",
    "weight_kind": "WeightKind",
}


@dataclass(frozen=True)
class PlotReport:
    """What every other analysis reports beside its figures."""

    formula: str
    rows: RowCounts
    conventions: dict[str, Convention]
    notices: list[Notice]


@with_config(ConfigDict(extra="allow"))
class VegaLiteSpec(TypedDict):
    """A whole Vega-Lite spec, with its data. Only what betahat adds to it is described here."""

    usermeta: PlotReport


def suit_generators(definitions: Schema) -> None:
    """Changes `definitions` in place, and adds the types that they share."""
    for definition in list(definitions.values()):
        fields = definition.get("properties", {})
        for name, field in fields.items():
            _describe_default(field)
            if name in _TYPE_NAMES:
                _share([field, *field.get("anyOf", ())], _TYPE_NAMES[name], definitions)


def never_null(schema: Schema) -> Schema:
    """For a query option or a form's part, since text has no null."""
    plain = {key: value for key, value in schema.items() if key != "anyOf"}
    members = [member for member in schema.get("anyOf", ()) if member != _NULL]
    return plain | ({"anyOf": members} if len(members) > 1 else members[0] if members else {})


def _describe_default(field: Schema) -> None:
    """openapi-typescript makes a field with a `default` required, and openapi-python-client always sends it."""
    if (default := field.pop("default", None)) is not None:
        field["description"] = f"{field.get('description', '')} Default: `{json.dumps(default)}`.".lstrip()


def _share(schemas: Iterable[Schema], name: str, definitions: Schema) -> None:
    for schema in schemas:
        if not schema.keys() & {"enum", "const", "additionalProperties"}:
            continue
        shape = {key: value for key, value in schema.items() if key != "description"}
        # A field of the same name and another type keeps its own.
        if definitions.setdefault(name, shape) == shape:
            for key in shape:
                del schema[key]
            schema["$ref"] = SCHEMAS + name
