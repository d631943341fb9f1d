"""Chooses a response's media type, encodes it and sends it."""

import asyncio
from collections.abc import Mapping, Sequence
from functools import lru_cache
from time import monotonic

import numpy as np
import orjson
from pydantic import BaseModel
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import Send

from betahat.api.ops.admission import Ticket
from betahat.api.uploads import transfer_allowance
from betahat.settings import MEGABYTE, Settings

JSON = "application/json"
CSV = "text/csv"
ARROW = "application/vnd.apache.arrow.stream"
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
    options = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS
    return Response(orjson.dumps(content, _plainer, options), status, media_type=JSON)


def _plainer(value: object) -> object:
    if isinstance(value, np.ndarray):
        return value.tolist() if value.flags.c_contiguous else np.ascontiguousarray(value)
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, BaseModel):
        return value.model_dump(by_alias=True)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError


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
