"""`@analysis`, which makes a route of a function from a request to a result."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from types import UnionType
from typing import Any, TypeVar, Union, get_args, get_origin, get_type_hints

from fastapi import APIRouter
from starlette.responses import Response

from betahat.api.call import Call
from betahat.api.decoding import RequestDecoder
from betahat.api.operation import Contract, Operation, Visit
from betahat.api.responses import (
    ARROW,
    CSV,
    DATASET_ID_HEADER,
    JSON,
    NOTICES_HEADER,
    json_response,
    negotiate,
)
from betahat.api.uploads import Body
from betahat.model.report import Result

FunctionT = TypeVar("FunctionT", bound=Callable[..., object])
PerRow = Callable[[Any], Mapping[str, Any]]


def analysis(
    router: APIRouter,
    path: str,
    *,
    example: Mapping[str, object],
    media_types: Sequence[str] = (),
    per_row: PerRow | None = None,
) -> Callable[[FunctionT], FunctionT]:
    """Serve `function(request: AnAnalysisRequest, call: Call) -> AResult` at POST `path`.

    The function's name is the operation's id, its docstring the summary, and its annotations the schemas.

    media_types: what it answers besides JSON, by returning a Response for `call.media_type`.
    per_row: takes columns from the result, to answer CSV and Arrow with.
    """

    def register(function: FunctionT) -> FunctionT:
        hints = get_type_hints(function, include_extras=True)
        decoder = RequestDecoder(next(iter(hints.values())))
        offered = tuple(dict.fromkeys((JSON, *media_types, *((CSV, ARROW) if per_row else ()))))
        contract = Contract(
            function=function,
            replies={200: ("The result.", _json_type(hints["return"]))},
            decoder=decoder,
            example=example,
            media_types=offered,
        )
        endpoint = _Endpoint(function, decoder, offered, per_row)
        router.routes.append(Operation(router, "POST", path, endpoint.answer, contract))
        return function

    return register


@dataclass(frozen=True)
class _Endpoint:
    function: Callable[..., object]
    decoder: RequestDecoder[Any]
    media_types: tuple[str, ...]
    per_row: PerRow | None

    async def answer(self, visit: Visit) -> Response:
        body = await visit.body()
        media_type = negotiate(visit.headers.get(b"accept", b""), self.media_types)
        compute = partial(self._compute, visit, body, media_type)
        return await visit.on_thread(lambda: self._respond(*compute()))

    def _compute(self, visit: Visit, body: Body, media_type: str) -> tuple[Call, object]:
        request, readings = self.decoder.decode(body, visit.query)
        call = Call(visit, request, readings.get("data"), media_type)
        return call, self.function(request, call)

    def _respond(self, call: Call, result: object) -> Response:
        dataset_id = call.keep()
        if isinstance(result, Response):
            response = result
        elif self.per_row and call.media_type in (CSV, ARROW):
            response = _table_response(self.per_row(result), call.media_type)
        elif hasattr(result, "dataset_id"):
            response = json_response(vars(result) | {"dataset_id": dataset_id})
        else:
            response = json_response(result)
        if len(self.media_types) > 1:
            # These formats have no place for the id or the notices.
            response.headers["Vary"] = "Accept"
            if dataset_id:
                response.headers[DATASET_ID_HEADER] = dataset_id
            if isinstance(result, Result) and result.notices:
                response.headers[NOTICES_HEADER] = ", ".join(dict.fromkeys(n.code for n in result.notices))
        return response


def _table_response(columns: Mapping[str, Any], media_type: str) -> Response:
    from betahat.data.writers import write_arrow, write_csv

    return Response((write_csv if media_type == CSV else write_arrow)(columns), media_type=media_type)


def _json_type(returned: Any) -> Any:
    """A function's return type, less the Responses that it makes for other media types."""
    members = get_args(returned) if get_origin(returned) in (Union, UnionType) else (returned,)
    described = tuple(member for member in members if member is not Response)
    return Union[described] if described else dict[str, Any]  # noqa: UP007
