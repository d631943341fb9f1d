"""Builds the OpenAPI document from the operations' contracts."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic import ConfigDict, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode

from betahat.api.client_types import SCHEMAS, Schema, VegaLiteSpec, never_null, suit_generators
from betahat.api.decoding import RequestDecoder
from betahat.api.operation import Contract, Operation
from betahat.api.problems import PROBLEM_JSON, STATUS_OF, Problem
from betahat.api.responses import CSV, DATASET_ID_HEADER, JSON, NOTICES_HEADER, SVG
from betahat.data.readers.files import ReadOptions

_FILE = {"type": "string", "format": "binary"}
_FILE_DESCRIPTION = "Delimited text, xlsx, Parquet, Arrow IPC or JSON, gzipped or not."
_REFUSALS = {
    400: "Malformed",
    401: "Unauthorized",
    404: "NotFound",
    408: "Stalled",
    413: "TooLarge",
    422: "Unprocessable",
    503: "Busy",
}
_RESULT_HEADERS = {
    DATASET_ID_HEADER: {
        "description": "The `dataset_id`, if the table was kept.",
        "schema": {"type": "string"},
    },
    NOTICES_HEADER: {"description": "The codes of the notices, if any.", "schema": {"type": "string"}},
}


def build_openapi(app: FastAPI) -> Schema:
    if app.openapi_schema:
        return app.openapi_schema
    operations = [route for route in app.routes if isinstance(route, Operation)]
    schema_of, definitions = _schemas(list(_types_in(operations)))
    suit_generators(definitions)
    document = get_openapi(title=app.title, version=app.version, description=app.description, routes=app.routes)
    paths: dict[str, Schema] = {}
    for operation in operations:
        described = _operation(operation, schema_of, definitions)
        paths.setdefault(operation.path, {})[operation.method.lower()] = described
    options = definitions.pop(ReadOptions.__name__)["properties"]
    definitions |= document.get("components", {}).get("schemas", {})
    problem = schema_of[Problem, "serialization"]
    app.openapi_schema = document | {
        "paths": paths | document["paths"],
        "components": {
            "schemas": dict(sorted(definitions.items())),
            "parameters": {name: _query_parameter(name, schema) for name, schema in options.items()},
            "responses": {name: _refusal(status, problem) for status, name in _REFUSALS.items()},
            "securitySchemes": {
                "apiKey": {
                    "type": "http",
                    "scheme": "bearer",
                    "description": "Needed if the service has keys.",
                }
            },
        },
        "security": [{}, {"apiKey": []}],
    }
    return app.openapi_schema


class _ForClients(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        # Client generators name a class after each title, and fields of one name would collide.
        return False

    def field_is_required(self, field: Any, total: bool) -> bool:
        # A result has every one of its fields, those with a default too.
        is_in_result = self.mode == "serialization" and field["type"] == "dataclass-field"
        return is_in_result or super().field_is_required(field, total)


def _types_in(operations: Sequence[Operation]) -> Iterator[tuple[Any, JsonSchemaMode]]:
    yield Problem, "serialization"
    yield ReadOptions, "validation"
    for operation in operations:
        contract = operation.contract
        if contract.decoder:
            yield contract.decoder.request_type, "validation"
        yield from ((path_type, "validation") for path_type in contract.path_types.values())
        yield from ((reply, "serialization") for _, reply in _replies(contract).values() if reply)


def _replies(contract: Contract) -> Mapping[int, tuple[str, Any]]:
    # A spec is built as a plain dict, whose type would tell a client nothing.
    return {200: ("The plot.", VegaLiteSpec)} if SVG in contract.media_types else contract.replies


def _schemas(types: Sequence[tuple[Any, JsonSchemaMode]]) -> tuple[dict[Any, Schema], Schema]:
    """Each type's schema, and the definitions that they refer to."""
    config = ConfigDict(use_attribute_docstrings=True)
    # A plain dataclass takes its configuration from what holds it, so each type is put in a list.
    lists = [(each, mode, TypeAdapter(list[each], config=config)) for each, mode in dict.fromkeys(types)]  # type: ignore[valid-type]
    schemas, shared = TypeAdapter.json_schemas(lists, ref_template=SCHEMAS + "{model}", schema_generator=_ForClients)
    return {key: schema["items"] for key, schema in schemas.items()}, shared["$defs"]


def _operation(operation: Operation, schema_of: dict[Any, Schema], definitions: Schema) -> Schema:
    contract = operation.contract
    summary, description = contract.summary_and_description
    parameters: list[Schema] = [
        {"name": name, "in": "path", "required": True, "schema": schema_of[path_type, "validation"]}
        for name, path_type in contract.path_types.items()
    ]
    content = _request_content(contract, schema_of, definitions)
    if content:
        parameters += [{"$ref": f"#/components/parameters/{name}"} for name in ReadOptions.model_fields]
    responses: dict[int, Schema] = {
        status: {"$ref": f"#/components/responses/{name}"}
        for status, name in _REFUSALS.items()
        if content or status in (401, 404, 503)
    }
    for status, (meaning, reply) in _replies(contract).items():
        responses[status] = {"description": meaning}
        if reply:
            responses[status]["content"] = {
                media_type: {"schema": _reply_schema(media_type, schema_of[reply, "serialization"])}
                for media_type in contract.media_types
            }
        if len(contract.media_types) > 1:
            responses[status]["headers"] = _RESULT_HEADERS
    described = {
        "tags": [contract.topic] if contract.topic else operation.tags,
        "operationId": contract.name or operation.name,
        "summary": summary,
        "description": description,
        "parameters": parameters,
        "requestBody": content and {"required": True, "content": content},
        "responses": {str(status): responses[status] for status in sorted(responses)},
    }
    return {key: value for key, value in described.items() if value}


def _reply_schema(media_type: str, json_schema: Schema) -> Schema:
    if media_type.endswith("json"):
        return json_schema
    return {"type": "string"} if media_type == CSV or media_type.endswith("xml") else _FILE


def _request_content(contract: Contract, schema_of: dict[Any, Schema], definitions: Schema) -> Schema:
    if contract.takes_file:
        schema = _FILE | {"description": _FILE_DESCRIPTION}
        return {"application/octet-stream": {"schema": schema, "example": contract.example}}
    if not contract.decoder:
        return {}
    reference = schema_of[contract.decoder.request_type, "validation"]
    name = reference["$ref"].removeprefix(SCHEMAS)
    definitions[f"{name}Form"] = _form(contract.decoder, definitions[name])
    return {
        JSON: {"schema": reference, "example": contract.example},
        "multipart/form-data": {"schema": {"$ref": f"{SCHEMAS}{name}Form"}},
    }


def _form(decoder: RequestDecoder[Any], request: Schema) -> Schema:
    def part(name: str, schema: Schema) -> Schema:
        if name in decoder.table_fields:
            return _FILE | {"description": _FILE_DESCRIPTION}
        if name in decoder.text_fields:
            return never_null(schema)
        return {"type": "string", "description": f"Written as JSON. {schema.get('description', '')}".strip()}

    parts = {name: part(name, schema) for name, schema in request["properties"].items()}
    return request | {"title": f"{request['title']}Form", "properties": parts}


def _query_parameter(name: str, schema: Schema) -> Schema:
    schema = never_null(schema)
    description = schema.pop("description", "")
    return {
        "name": name,
        "in": "query",
        "description": f"For a file. {description}".strip(),
        "schema": schema,
    }


def _refusal(status: int, problem: Schema) -> Schema:
    codes = ", ".join(f"`{code}`" for code in STATUS_OF if STATUS_OF[code] == status)
    response: Schema = {"description": f"Refused: {codes}.", "content": {PROBLEM_JSON: {"schema": problem}}}
    if status == STATUS_OF["busy"]:
        response["headers"] = {"Retry-After": {"description": "Seconds to wait.", "schema": {"type": "integer"}}}
    return response
