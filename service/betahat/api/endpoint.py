"""Makes a route of an analysis."""

from dataclasses import dataclass
from typing import Any

from fastapi import APIRouter
from starlette.responses import Response

from betahat.analyses.analysis import Analysis
from betahat.api.call import Call
from betahat.api.decoding import RequestDecoder
from betahat.api.operation import Contract, Operation, Visit
from betahat.api.requests import with_source
from betahat.api.responses import (
    ARROW,
    CSV,
    DATASET_ID_HEADER,
    JSON,
    NOTICES_HEADER,
    PNG,
    SVG,
    json_response,
    negotiate,
)
from betahat.api.uploads import Body
from betahat.render.plots.images import render
from betahat.render.plots.vega_lite import Plot


def add_route(router: APIRouter, analysis: Analysis[..., Any]) -> None:
    decoder = RequestDecoder(with_source(analysis.request_type))
    is_plot = analysis.result_type is Plot
    offered = (JSON, *((SVG, PNG) if is_plot else (CSV, ARROW) if hasattr(analysis.result_type, "per_row") else ()))
    contract = Contract(
        function=analysis.run,
        name=analysis.name.removeprefix("plots/").replace("-", "_") + "_plot" * is_plot,
        topic=analysis.topic,
        replies={200: ("The result.", analysis.result_type)},
        decoder=decoder,
        example=analysis.request_type.example,
        media_types=offered,
    )
    endpoint = _Endpoint(analysis, decoder, offered)
    router.routes.append(Operation(router, "POST", f"/v1/{analysis.name}", endpoint.answer, contract))


@dataclass(frozen=True)
class _Endpoint:
    analysis: Analysis[..., Any]
    decoder: RequestDecoder[Any]
    media_types: tuple[str, ...]

    async def answer(self, visit: Visit) -> Response:
        body = await visit.body()
        media_type = negotiate(visit.headers.get(b"accept", b""), self.media_types)
        return await visit.on_thread(lambda: self._respond(visit, body, media_type))

    def _respond(self, visit: Visit, body: Body, media_type: str) -> Response:
        request, readings = self.decoder.decode(body, visit.query)
        call = Call(visit, request, readings.get("data"), media_type)
        result = self.analysis.run(call, request)
        dataset_id = call.keep()
        if isinstance(result, Plot):
            response = json_response(result.spec)
            if media_type != JSON:
                response = Response(render(bytes(response.body), media_type == PNG), media_type=media_type)
        elif media_type in (CSV, ARROW):
            from betahat.data.writers import write_arrow, write_csv

            response = Response(
                (write_csv if media_type == CSV else write_arrow)(result.per_row()), media_type=media_type
            )
        else:
            response = json_response(vars(result) | {"dataset_id": dataset_id})
        if len(self.media_types) > 1:
            # These formats have no place for the id or the notices.
            response.headers["Vary"] = "Accept"
            if dataset_id:
                response.headers[DATASET_ID_HEADER] = dataset_id
            if result.notices:
                response.headers[NOTICES_HEADER] = ", ".join(dict.fromkeys(n.code for n in result.notices))
        return response
