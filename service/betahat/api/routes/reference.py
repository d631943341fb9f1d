"""The API reference. Its links are relative and its files are ours, so it works behind a path prefix and offline."""

from fastapi import APIRouter, Request
from fastapi.openapi.docs import get_swagger_ui_html
from starlette.responses import HTMLResponse, JSONResponse
from starlette.staticfiles import StaticFiles

router = APIRouter(include_in_schema=False)
swagger_files = StaticFiles(packages=[("fastapi_offline", "static")])
FOLDER = "static-offline-docs"


@router.get("/openapi.json")
def document(request: Request) -> JSONResponse:
    """Give the OpenAPI document. This runs on a thread, since making it takes a while."""
    return JSONResponse(request.app.openapi())


@router.get("/docs")
async def page() -> HTMLResponse:
    """Give the page that shows the document."""
    return get_swagger_ui_html(
        openapi_url="openapi.json",
        title="betahat API reference",
        swagger_js_url=f"{FOLDER}/swagger-ui-bundle.js",
        swagger_css_url=f"{FOLDER}/swagger-ui.css",
        swagger_favicon_url="workbench/icon.svg",
        # Or else the page would send the document's address to an outside validator.
        swagger_ui_parameters={"validatorUrl": None},
    )
