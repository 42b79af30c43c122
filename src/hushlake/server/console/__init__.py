"""The web console: static files that call the API with the user's token, and hold nothing of the project."""

from pathlib import Path

from hushlake.server.http.routes import PUBLIC, NotFoundError, Request, Response, Route
from hushlake.server.service import Service

_CONTENT_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_CONTENT_SECURITY_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # With no policy allowed, the browser refuses every way of turning text into markup.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_HEADERS = (
    (b"content-security-policy", "; ".join(_CONTENT_SECURITY_POLICY).encode()),
    (b"referrer-policy", b"no-referrer"),
)
_FILES = {
    path.name: Response(
        path.read_bytes(), f"{_CONTENT_TYPES[path.suffix]}; charset=utf-8".encode(), headers=_HEADERS
    )
    for path in Path(__file__).with_name("static").iterdir()
    if path.suffix in _CONTENT_TYPES
}
_INDEX_PAGE = _FILES.pop("index.html")


async def console(service: Service, request: Request) -> Response:
    """The web console."""
    return _INDEX_PAGE


async def console_file(service: Service, request: Request) -> Response:
    """One of the console's scripts, its stylesheet or its icon."""
    if request.path["name"] not in _FILES:
        raise NotFoundError("The console has no such file. It starts at /.")
    return _FILES[request.path["name"]]


ROUTES = [
    Route("GET", "/", PUBLIC, console, response_type="text/html"),
    Route("GET", "/console/{name}", PUBLIC, console_file, response_type="text/*"),
]
