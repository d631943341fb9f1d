"""One route for each analysis in the registry."""

from fastapi import APIRouter

from betahat.analyses.registry import ANALYSES
from betahat.api.endpoint import add_route
from betahat.api.plotting import UnknownKind

router = APIRouter()
router.routes.append(UnknownKind())
for analysis in ANALYSES.values():
    add_route(router, analysis)
