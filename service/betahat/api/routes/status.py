"""What an orchestrator and a monitor ask. Neither needs a key."""

from dataclasses import dataclass
from typing import Literal

from fastapi import APIRouter, Request
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.responses import PlainTextResponse

from betahat.api.service import Service

router = APIRouter(tags=["Operations"])


@dataclass(frozen=True)
class Health:
    """The service is up."""

    status: Literal["ok"]


@router.get("/healthz", operation_id="health", summary="Say that the service is up")
async def health() -> Health:
    """Answer without touching any table, thread or store."""
    return Health("ok")


@router.get("/metrics", operation_id="metrics", summary="Prometheus metrics", response_class=PlainTextResponse)
async def metrics(request: Request) -> PlainTextResponse:
    """Give the counters and gauges, summed over the workers."""
    service: Service = request.app.state.service
    service.sweep()
    return PlainTextResponse(service.metrics.exposition(), media_type=CONTENT_TYPE_PLAIN_0_0_4)
