"""Periodic background tasks of streaming ingest. Each runs on its own thread, which survives any error."""

import logging
import threading
import traceback
from collections.abc import Callable, Mapping

import polars as pl

from hushlake.errors import HushlakeError

log = logging.getLogger("hushlake")


class BackgroundTasks:
    def __init__(
        self, table: str, tasks: Mapping[str, Callable[[], object]], interval_seconds: float
    ) -> None:
        self._table, self._interval_seconds, self._stop = table, interval_seconds, threading.Event()
        self.errors: dict[str, str] = {}
        """The last error message of each failing task, by task name."""
        self._threads = [
            threading.Thread(target=self._run_periodically, args=named_task, daemon=True)
            for named_task in tasks.items()
        ]
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        self._stop.set()
        for thread in self._threads:
            thread.join()

    def _run_periodically(self, name: str, task: Callable[[], object]) -> None:
        while not self._stop.wait(self._interval_seconds):
            try:
                task()
                self.errors.pop(name, None)
            except (HushlakeError, OSError) as error:
                if self.errors.get(name) != str(error):
                    log.warning("Table %r: %s Trying again.", self._table, error)
                self.errors[name] = str(error)
            except (Exception, pl.exceptions.PanicException) as error:  # noqa: BLE001
                # Events are still acknowledged, so the thread must not end. The message may quote a value.
                message = f"The {name} job failed with {type(error).__name__}; please report this."
                if self.errors.get(name) != message:
                    frames = "".join(traceback.format_tb(error.__traceback__))
                    log.error("Table %r: %s Trying again.\n%s", self._table, message, frames)
                self.errors[name] = message
