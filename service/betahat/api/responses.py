"""Chooses a response's media type, encodes it and sends it."""

import asyncio
from collections.abc import Sequence
from functools import lru_cache
from time import monotonic

from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import Send

from betahat.api.ops.admission import Ticket
from betahat.api.uploads import transfer_allowance
from betahat.render.json_text import as_json
from betahat.settings import MEGABYTE, Settings

JSON = "application/json"
CSV = "text/csv"
ARROW = "application/vnd.apache.arrow.stream"
SVG = "image/svg+xml"
PNG = "image/png"
DATASET_ID_HEADER = "Betahat-Dataset-Id"
NOTICES_HEADER = "Betahat-Notices"


@lru_cache(maxsize=64)
def negotiate(accept: bytes, offered: Sequence[str]) -> str:
    """The offer that `Accept` likes best; the first one if it likes none."""
    qualities = {}
    for entry in accept.decode("latin-1").lower().replace(" ", "").split(","):
        name, *parameters = entry.split(";")
        try:
            qualities[name] = next((float(each[2:]) for each in parameters if each.startswith("q=")), 1.0)
        except ValueError:
            continue

    def liking(offer: str) -> tuple[float, int]:
        for vagueness, name in enumerate((offer, offer.partition("/")[0] + "/*", "*/*")):
            if name in qualities:
                return (qualities[name], -vagueness) if qualities[name] > 0 else (0, 0)
        return 0, 0

    return max(offered, key=liking)


def json_response(content: object, status: int = 200) -> Response:
    return Response(as_json(content), status, media_type=JSON)


async def send_response(response: Response, send: Send, ticket: Ticket, settings: Settings) -> None:
    await send({"type": "http.response.start", "status": response.status_code, "headers": response.raw_headers})
    body = response.body
    if len(body) <= MEGABYTE:
        await send({"type": "http.response.body", "body": body})
        return
    # In pieces, so that the memory a slow reader holds is counted, and taken back if it stalls.
    ticket.hold(len(body))
    started = monotonic()
    for start in range(0, len(body), MEGABYTE):
        piece, more = body[start : start + MEGABYTE], start + MEGABYTE < len(body)
        try:
            async with asyncio.timeout(transfer_allowance(settings, started, start)):
                await send({"type": "http.response.body", "body": piece, "more_body": more})
        except TimeoutError:
            raise ClientDisconnect from None
