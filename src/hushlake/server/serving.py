"""`serve`: listen, host the other jobs, and shut down in order."""

import gc
import ipaddress
import signal
import socket
import ssl
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp

from hushlake.errors import HushlakeError
from hushlake.governance.grants import validate_grants
from hushlake.project.facade import Project
from hushlake.server.api import ROUTES
from hushlake.server.hosted_jobs import run_hosted_jobs
from hushlake.server.http.app import create_app
from hushlake.server.http.connection import Connection
from hushlake.server.service import Service


@dataclass(frozen=True)
class ServerSettings:
    host: str = "127.0.0.1"
    port: int = 8080
    certificate: Path | None = None
    private_key: Path | None = None
    max_body_bytes: int = 6 << 20
    request_timeout: float = 30
    warm: bool = False
    watch: bool = False
    stream: bool = False


def serve(project: Project, settings: ServerSettings, on_listening: Callable[[str, bool], None]) -> None:
    """Serve until SIGINT or SIGTERM. `on_listening` receives the URL, and whether it is TLS or loopback."""
    validate_grants(project, project.config.roles)
    # Scoring releases the GIL many times per batch, and must reacquire it quickly.
    sys.setswitchinterval(0.0005)
    gc.set_threshold(20_000)  # Request objects are short-lived, so frequent collections are wasted.
    with _open_listener(settings) as listener, Service(project) as service:
        server = uvicorn.Server(
            _build_uvicorn_config(create_app(service, ROUTES, settings.max_body_bytes), settings)
        )

        def stop(*_: object) -> None:
            server.should_exit = True

        # uvicorn raises the signal again when it is done, which must not cut short the writers' closing.
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, stop)
        for table in sorted(service.writers.get_scored_tables()) if settings.warm else ():
            service.writers.warm(table)
        with run_hosted_jobs(service, stop, watch=settings.watch, stream=settings.stream):
            host, port = listener.getsockname()[:2]
            secure = settings.certificate is not None
            address = f"http{'s' * secure}://{f'[{host}]' if ':' in host else host}:{port}"
            on_listening(address, secure or ipaddress.ip_address(host).is_loopback)
            server.run([listener])


def _open_listener(settings: ServerSettings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, settings.port), family=family, backlog=2048)
    except OSError as error:
        raise HushlakeError(f"Cannot listen: {error.strerror}. Give another --host or --port.") from None


def _build_uvicorn_config(app: ASGIApp, settings: ServerSettings) -> uvicorn.Config:
    if settings.private_key and not settings.certificate:
        raise HushlakeError("--tls-key needs --tls-cert.")
    config = uvicorn.Config(
        app,
        http=type("Connection", (Connection,), {"request_timeout": settings.request_timeout}),
        interface="asgi3",
        ws="none",
        lifespan="off",
        access_log=False,  # SageMaker's paths hold records' ids.
        log_config=None,
        log_level="error",
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=75,  # Longer than a load balancer's, which would otherwise race the close.
        timeout_graceful_shutdown=20,
        ssl_certfile=settings.certificate,
        ssl_keyfile=settings.private_key,
    )
    try:
        config.load()
    except ssl.SSLError, FileNotFoundError:
        raise HushlakeError("--tls-cert and --tls-key must name a PEM certificate and its key.") from None
    return config
