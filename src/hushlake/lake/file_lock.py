"""Advisory file locks, which the operating system releases when their process exits."""

import fcntl
import os
from contextlib import suppress
from pathlib import Path
from typing import Self

from hushlake.errors import UnavailableError


class LockHeldError(UnavailableError):
    """Another process holds the lock."""


class FileLock:
    """Held from creation until `release`, or the end of a `with` block."""

    def __init__(
        self, path: Path, resource_name: str, job: str, *, shared: bool = False, wait: bool = False
    ) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file = path.open("ab", buffering=0)
        try:
            mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
            fcntl.flock(self._file, mode if wait else mode | fcntl.LOCK_NB)
        except BlockingIOError:
            self._file.close()
            holder = path.read_text(encoding="utf-8") or "another process"
            raise LockHeldError(
                f"{resource_name} is being written by {holder}. Wait for it, or stop it."
            ) from None
        with suppress(OSError):  # On a full disk, the holder's name is not recorded.
            self._file.truncate(0)
            self._file.write(f"`hushlake {job}` (process {os.getpid()})".encode())

    def release(self) -> None:
        self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()
