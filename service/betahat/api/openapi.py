"""The OpenAPI document: FastAPI's own, with the corrections that client generators and the /docs page need."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, is_dataclass
from typing import Annotated, Any, Literal

from fastapi import Body, FastAPI, Query
from fastapi.openapi.utils import get_openapi
from fastapi.responses import JSONResponse, Response
from fastapi.routing import APIRoute, iter_route_contexts
from pydantic import ConfigDict, Field, create_model, with_config
from pydantic.fields import FieldInfo
from typing_extensions import TypedDict

from betahat.analyses.analysis import Analysis
from betahat.analyses.request import COMMON_FIELDS
from betahat.api.decoding import BodyDecoder
from betahat.api.negotiation import MEDIA_TYPES, formats_of
from betahat.api.problems import PROBLEM_JSON, STATUS_OF, Problem
from betahat.api.responses import DATASET_ID_HEADER, NOTICES_HEADER
from betahat.api.route import TableRoute
from betahat.data.options import ReadOptions
from betahat.model.report import Convention, Notice, RowCounts
from betahat.render.plots.vega_lite import Plot

Schema = dict[str, Any]

FILE = {"type": "string", "format": "binary", "description": "A table's file, of any kind that the service reads."}
_SCHEMAS = "#/components/schemas/"
_REFUSALS = {
    **{400: "Malformed", 401: "Unauthorized", 403: "Forbidden", 404: "NotFound", 406: "NotAcceptable"},
    **{408: "Stalled", 413: "TooLarge", 415: "UnsupportedEncoding", 422: "Unprocessable", 503: "Busy"},
}
_RESULT_HEADERS = {
    DATASET_ID_HEADER: {"description": "The `dataset_id`, if the table was kept.", "schema": {"type": "string"}},
    NOTICES_HEADER: {"description": "The codes of the notices, if any.", "schema": {"type": "string"}},
}
# Written in place, each of these would be a class of its own in every operation of a generated client.
_TYPE_NAMES = {
    **{"covariance": "CovarianceKind", "decimal": "DecimalMark", "errors": "ErrorProcess", "missing": "MissingPolicy"},
    **{name: name.title().replace("_", "") for name in ("conventions", "levels", "weight_kind")},
    **{name: name.title().replace("_", "") for name in ReadOptions.model_fields if name != "decimal"},
}


@dataclass(frozen=True)
class PlotReport:
    """What every other analysis reports beside its figures."""

    formula: str
    rows: RowCounts
    conventions: dict[str, Convention]
    notices: list[Notice]


@with_config(ConfigDict(extra="allow", use_attribute_docstrings=True))
class VegaLiteSpec(TypedDict):
    """A whole Vega-Lite spec, with its data. Only what betahat adds to it is described here."""

    usermeta: PlotReport


def described(result_type: Any) -> Any:
    """Have pydantic describe a result's fields by their docstrings, and promise those that have defaults too."""
    config = ConfigDict(use_attribute_docstrings=True, json_schema_serialization_defaults_required=True)
    return with_config(config)(result_type) if is_dataclass(result_type) else result_type  # type: ignore[type-var]


def declare_analysis(analysis: Analysis[..., Any], fields: Mapping[str, FieldInfo], decoder: BodyDecoder) -> APIRoute:
    """Make the route that a plain FastAPI app would have for the analysis. It is described, and never run."""
    request_type, formats, is_plot = (
        analysis.request_type,
        formats_of(analysis.result_type),
        analysis.result_type is Plot,
    )
    wire: dict[str, Any] = {}
    for name in sorted(fields, key=lambda name: (name not in ("data", "formula"), name in COMMON_FIELDS)):
        field = fields[name]
        if name in decoder.table_fields and field.is_required():
            # Its id may come in its place.
            wire[name] = (field.rebuild_annotation() | None, Field(default=None, description=field.description))
        elif name != "summary" or name in request_type.model_fields or not request_type.needs_rows:
            wire[name] = (field.annotation, field)
    body_type = _WIRE_TYPES.setdefault(
        request_type, create_model(request_type.__name__, __config__=ConfigDict(extra="forbid"), **wire)
    )
    asked: dict[str, Any] = {"format": (Literal[formats] | None, Field(None, description="In place of `Accept`."))}
    if not is_plot:
        asked["table"] = (str | None, Field(None, description="Only the result's table of this name. Not for JSON."))
    query_type = create_model("Options", __base__=ReadOptions, **asked)

    def endpoint(
        body: Annotated[body_type, Body()],  # type: ignore[valid-type]
        query: Annotated[query_type, Query()],
    ) -> None: ...

    text, binary = {"type": "string"}, {"type": "string", "format": "binary"}
    others = {MEDIA_TYPES[each]: {"schema": binary if each in ("arrow", "png") else text} for each in formats}
    has_json = others.pop(MEDIA_TYPES["json"], None) is not None
    summary, _, description = (analysis.__doc__ or "").partition("\n")
    parts = {"files": decoder.table_fields, "texts": decoder.text_fields}
    return APIRoute(
        f"/v1/{analysis.name}",
        endpoint,
        methods=["POST"],
        operation_id=analysis.name.removeprefix("plots/").replace("-", "_") + "_plot" * is_plot,
        tags=[analysis.topic],
        summary=summary.rstrip("."),
        description=description.strip(),
        response_model=VegaLiteSpec if is_plot else described(analysis.result_type) if has_json else None,
        response_class=JSONResponse if has_json else Response,
        responses={200: {"description": "The result.", "content": others, "headers": _RESULT_HEADERS}},
        openapi_extra={
            "requestBody": {"content": {MEDIA_TYPES["json"]: {"example": request_type.example}}},
            "x-form": parts,
            "x-default": MEDIA_TYPES[formats[0]],
        },
    )


_WIRE_TYPES: dict[type, Any] = {}
"""Analyses that share a request share its schema."""


def build_openapi(app: FastAPI) -> Schema:
    """Give the app's document, which is made on first use."""
    if app.openapi_schema:
        return app.openapi_schema
    routes = [
        each.original_route.declare() if isinstance(each.original_route, TableRoute) else each
        for each in iter_route_contexts(app.routes)
    ]
    # This route only brings the problem's schema in.
    routes.append(APIRoute("/problem", lambda: None, response_model=described(Problem)))
    # A relative server is wherever the document was fetched from, a proxy's path prefix included.
    document = get_openapi(
        title=app.title, version=app.version, description=app.description, routes=routes, servers=[{"url": "."}]
    )
    del document["paths"]["/problem"]
    components = document["components"]
    schemas = components["schemas"]
    for unused in ("HTTPValidationError", "ValidationError"):
        del schemas[unused]
    for definition in list(schemas.values()):
        for name, field in definition.get("properties", {}).items():
            _suit_generators(name, field, schemas)
    components["parameters"] = {}
    for path, operations in document["paths"].items():
        for operation in operations.values() if path.startswith("/v1/") else ():
            _correct(operation, components)
    components["schemas"] = dict(sorted(schemas.items()))
    components["responses"] = {name: _refusal(status) for status, name in _REFUSALS.items()}
    key = {"type": "http", "scheme": "bearer", "description": "Needed if the service has keys."}
    components["securitySchemes"] = {"apiKey": key}
    app.openapi_schema = document | {"security": [{}, {"apiKey": []}]}
    return app.openapi_schema


def _correct(operation: Schema, components: Schema) -> None:
    """Add the form and the problems, and state each option for reading a file only once."""
    responses = operation["responses"]
    del responses["422"]
    for status, name in _REFUSALS.items():
        if "requestBody" in operation or status in (401, 403, 404, 503):
            responses[str(status)] = {"$ref": f"#/components/responses/{name}"}
    for index, parameter in enumerate(operation["parameters"]):
        name = parameter["name"]
        _suit_generators(name, parameter["schema"], components["schemas"])
        parameter["schema"] = _never_null(parameter["schema"])
        parameter["schema"].pop("description", None)
        if name in ReadOptions.model_fields:
            components["parameters"][name] = parameter | {"description": f"For a file. {parameter['description']}"}
            operation["parameters"][index] = {"$ref": f"#/components/parameters/{name}"}
    if default := operation.pop("x-default", None):
        # A generated client parses the first type listed, and FastAPI lists JSON first.
        responses["200"]["content"] = {default: None} | responses["200"]["content"]
    if parts := operation.pop("x-form", None):
        content = operation["requestBody"]["content"]
        name = content[MEDIA_TYPES["json"]]["schema"]["$ref"].removeprefix(_SCHEMAS)
        request = components["schemas"][name]
        fields = {name: _part(name, field, **parts) for name, field in request["properties"].items()}
        components["schemas"][f"{name}Form"] = request | {"title": f"{name}Form", "properties": fields}
        content["multipart/form-data"] = {"schema": {"$ref": f"{_SCHEMAS}{name}Form"}}


def _part(name: str, field: Schema, files: list[str], texts: list[str]) -> Schema:
    """Without an empty example, the /docs page would fill the part in with a made-up value."""
    if name in files:
        return FILE | {"example": ""}
    written = {"type": "string", "description": f"Written as JSON. {field.get('description', '')}".strip()}
    return (_never_null(field) if name in texts else written) | {"example": ""}


def _never_null(schema: Schema) -> Schema:
    """For a query option or a form's part, since text has no null."""
    plain = {key: value for key, value in schema.items() if key != "anyOf"}
    members = [member for member in schema.get("anyOf", ()) if member != {"type": "null"}]
    return plain | ({"anyOf": members} if len(members) > 1 else members[0] if members else {})


def _suit_generators(name: str, field: Schema, schemas: Schema) -> None:
    # Generators name a class after each title, and fields of one name would collide.
    field.pop("title", None)
    # openapi-typescript makes a field with a `default` required, and openapi-python-client always sends it.
    if (default := field.pop("default", None)) is not None:
        field["description"] = f"{field.get('description', '')} Default: `{json.dumps(default)}`.".lstrip()
    if name in _TYPE_NAMES:
        _share([field, *field.get("anyOf", ())], _TYPE_NAMES[name], schemas)


def _share(candidates: Iterable[Schema], name: str, schemas: Schema) -> None:
    for schema in candidates:
        shape = {key: value for key, value in schema.items() if key != "description"}
        # A field of the same name and another type keeps its own.
        if shape.keys() & {"enum", "const", "additionalProperties"} and schemas.setdefault(name, shape) == shape:
            for key in shape:
                del schema[key]
            schema["$ref"] = _SCHEMAS + name


def _refusal(status: int) -> Schema:
    codes = ", ".join(f"`{code}`" for code in STATUS_OF if STATUS_OF[code] == status)
    content = {PROBLEM_JSON: {"schema": {"$ref": f"{_SCHEMAS}Problem"}}}
    response: Schema = {"description": f"Refused: {codes}.", "content": content}
    if status == STATUS_OF["busy"]:
        response["headers"] = {"Retry-After": {"description": "Seconds to wait.", "schema": {"type": "integer"}}}
    return response
