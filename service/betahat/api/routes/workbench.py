"""The workbench's static files. They hold no data, so they need no key."""

from pathlib import Path

from fastapi import APIRouter
from starlette.exceptions import HTTPException
from starlette.responses import FileResponse

router = APIRouter(include_in_schema=False)

_FOLDER = Path(__file__).parents[1] / "workbench"
# Named here because the system's own table may be wrong, and browsers refuse a module of another type.
_MEDIA_TYPES = {".css": "text/css", ".csv": "text/csv", ".js": "text/javascript", ".svg": "image/svg+xml"}
_ASSETS = {path.relative_to(_FOLDER).as_posix(): path for path in _FOLDER.rglob("*") if path.suffix in _MEDIA_TYPES}
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "connect-src 'self'",
    "img-src 'self' data:",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # With no policy allowed, the browser refuses every assignment of a string as HTML.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
# Never from a browser's cache unchecked, or an upgrade could mix old modules with new.
_HEADERS = {"Content-Security-Policy": "; ".join(_POLICY), "Cache-Control": "no-cache"}


@router.api_route("/", methods=["GET", "HEAD"])
async def page() -> FileResponse:
    """Give the workbench's page."""
    return FileResponse(_FOLDER / "index.html", headers=_HEADERS, media_type="text/html")


@router.api_route("/workbench/{name:path}", methods=["GET", "HEAD"])
async def asset(name: str) -> FileResponse:
    """Give one of the page's scripts, styles or samples."""
    if name not in _ASSETS:
        raise HTTPException(404)
    return FileResponse(_ASSETS[name], headers=_HEADERS, media_type=_MEDIA_TYPES[_ASSETS[name].suffix])
