"""Whether a fit can be trusted."""

from fastapi import APIRouter

from betahat.analyses.diagnostics.diagnose import Diagnostics, Listing, diagnose
from betahat.analyses.examples import SAMPLE
from betahat.api.call import Call
from betahat.api.endpoint import analysis
from betahat.api.requests import AnalysisRequest
from betahat.api.responses import JSON
from betahat.errors import InvalidRequest

router = APIRouter(tags=["Diagnostics"])


class DiagnosticsRequest(AnalysisRequest):
    observations: Listing = "flagged"
    """`flagged`: at most 100 rows that stand out, worst first. `all`: every row used, in the order sent."""


@analysis(
    router,
    "/v1/diagnostics",
    example={"data": SAMPLE, "formula": "price ~ area + age + district"},
    per_row=Diagnostics.per_row,
)
def diagnostics(request: DiagnosticsRequest, call: Call) -> Diagnostics:
    """Influence, tests of the assumptions, and findings with their remedies"""
    if request.observations == "none" and call.media_type != JSON:
        raise InvalidRequest("CSV and Arrow hold only the observations. Set `observations` to all or flagged.")
    return diagnose(call.model(), request.observations, request.confidence_level)
