"""Write denied requests to the audit log from a background thread, at a limited rate."""

import logging
import threading
import time
from collections import Counter

from hushlake.errors import HushlakeError
from hushlake.project.facade import Project
from hushlake.workspace import audit

log = logging.getLogger("hushlake")
_WRITE_INTERVAL_SECONDS = 60

Resources = tuple[tuple[str, str], ...]
"""Pairs of an audit detail, such as "table" or "model", and a name that hushlake.toml declares."""
DenialKey = tuple[str, str, str, Resources]


class DenialLog:
    """The first denial of each key is written immediately. Later ones are counted and written once
    a minute.
    """

    def __init__(self, project: Project) -> None:
        self._project = project
        self._counts: Counter[DenialKey] = Counter()
        self._last_write_times: dict[DenialKey, float] = {}
        self._lock, self._stop = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._write_periodically, daemon=True)
        self._thread.start()

    def record(self, who: str, action: str, reason: str, resources: Resources = ()) -> None:
        """Every argument must come from a small set, never unchecked from the request."""
        with self._lock:
            self._counts[who, action, reason, resources] += 1

    def close(self) -> None:
        self._stop.set()
        self._thread.join()
        self._write(0)

    def _write_periodically(self) -> None:
        while not self._stop.wait(0.2):
            self._write(_WRITE_INTERVAL_SECONDS)

    def _write(self, interval: float) -> None:
        now = time.monotonic()
        with self._lock:
            due_keys = [
                key
                for key in self._counts
                if now - self._last_write_times.get(key, now - interval - 1) >= interval
            ]
            counts = {key: self._counts.pop(key) for key in due_keys}
        for key, count in counts.items():
            who, action, reason, resources = key
            self._last_write_times[key] = now
            try:
                audit.record(
                    self._project, action, who, "refused", reason=reason, times=count, **dict(resources)
                )
            except (HushlakeError, OSError) as error:
                log.warning("The audit log cannot be written: %s Trying again.", error)
                with self._lock:
                    self._counts[key] += count
