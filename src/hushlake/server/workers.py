"""Run slow handlers in worker processes, so that their GIL and memory use do not stall scoring."""

import asyncio
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from functools import partial
from pathlib import Path

from hushlake.config.loading import Config
from hushlake.errors import HushlakeError, UnavailableError
from hushlake.project.facade import Project
from hushlake.server.http.internal_errors import UNEXPECTED_ERRORS, report_internal_error
from hushlake.server.http.routes import Request, Response, to_response
from hushlake.workspace import audit

_PROCESSES = 2
_MAX_PENDING_REQUESTS = 100

Handler = Callable[[Project, Request], object]


class WorkerPool:
    def __init__(self, project: Project) -> None:
        self._project, self._pending_count = project, 0
        self._pool: ProcessPoolExecutor | None = None

    async def run(self, handler: Handler, request: Request) -> Response:
        if self._pending_count >= _MAX_PENDING_REQUESTS:
            raise UnavailableError("Too many slow requests are waiting. Try again shortly.")
        self._pending_count += 1
        try:
            return await asyncio.wrap_future(self._submit(handler, request))
        except BrokenProcessPool:
            raise UnavailableError(
                "A worker died, perhaps for lack of memory. Try a smaller request."
            ) from None
        finally:
            self._pending_count -= 1

    def _submit(self, handler: Handler, request: Request) -> Future[Response]:
        """A worker's death fails only the requests that were waiting then."""
        task = partial(
            _run_handler, handler, self._project.directory, self._project.config, self._project.key, request
        )
        if self._pool is not None:
            with suppress(BrokenProcessPool):
                return self._pool.submit(task)
        self._pool = ProcessPoolExecutor(_PROCESSES, multiprocessing.get_context("spawn"), _initialize_worker)
        return self._pool.submit(task)

    def close(self) -> None:
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)


def _initialize_worker() -> None:
    def end_with_server() -> None:
        server = multiprocessing.parent_process()
        assert server is not None
        server.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the server too, which lets work finish.
    os.nice(10)
    threading.Thread(target=end_with_server, daemon=True).start()


def _run_handler(
    handler: Handler, directory: Path, settings: Config, key: bytes, request: Request
) -> Response:
    project = Project(directory, settings)
    project.key = key
    try:
        with audit.set_actor(request.caller.name):
            return to_response(handler(project, request))
    except HushlakeError, OSError:
        raise
    except UNEXPECTED_ERRORS as error:
        raise report_internal_error(error) from None
