"""The polling loop of `run --watch` and `serve --watch`."""

import time
from collections.abc import Callable, Iterator, Mapping
from threading import Event

from hushlake.errors import HushlakeError
from hushlake.ingest.bulk import RunReport
from hushlake.tables import SourceFile
from hushlake.workspace import audit
from hushlake.workspace.workspace import Workspace

_QUIET_SECONDS = 1.0
_MAX_WAIT_SECONDS = 30.0

Poller = Callable[[], RunReport | None]
"""Loads one table. It returns None if it made no attempt, so that the table's last error stands."""


def poll_tables(
    workspace: Workspace,
    pollers: Mapping[str, Poller],
    errors: dict[str, str],
    interval_seconds: float,
    stop: Event,
) -> Iterator[tuple[str, RunReport | HushlakeError | OSError]]:
    """Until `stop` is set, yield each table's name with each non-empty report and each new error.

    `errors` holds the message of each failing table.
    """
    while not stop.is_set():
        for table, poll in pollers.items():
            try:
                report = poll()
            except (HushlakeError, OSError) as error:
                if errors.get(table) != str(error):
                    errors[table] = str(error)
                    audit.record_error(workspace, "run", error, table=table)
                    yield table, error
                continue
            if report is not None:
                errors.pop(table, None)
                if report != RunReport(table):
                    yield table, report
        stop.wait(interval_seconds)


def create_readiness_check() -> Callable[[SourceFile], bool]:
    """Return a predicate that is false while a file is being written, for at most `_MAX_WAIT_SECONDS`."""
    waiting: dict[str, float] = {}

    def is_ready(file: SourceFile) -> bool:
        now = time.time()
        quiet = abs(now - file.mtime_ns / 1e9) >= _QUIET_SECONDS
        if quiet or now - waiting.setdefault(file.uri, now) >= _MAX_WAIT_SECONDS:
            waiting.pop(file.uri, None)
            return True
        return False

    return is_ready
