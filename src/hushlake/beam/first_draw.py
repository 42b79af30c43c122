"""Store a release's first draw of noise outside the runner, which may repeat any step at any time."""

import atexit
import hmac
import json
import secrets
import shutil
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self
from uuid import uuid4

from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import GoogleCloudOptions

from hushlake.errors import HushlakeError

_MARKER_FILE = "mark"


@dataclass(frozen=True)
class FirstDrawStore:
    """A directory for one release. Its marker file proves that a worker sees the shared directory."""

    directory: str
    _secret: bytes = field(default_factory=secrets.token_bytes, repr=False)
    """The HMAC key. It is not stored in `directory`, where a reader could test guesses of the exact sums."""

    @classmethod
    def from_pipeline(cls, pipeline: Any) -> Self:
        if temp_location := pipeline.options.view_as(GoogleCloudOptions).temp_location:
            directory = FileSystems.join(temp_location, f"hushlake-{uuid4().hex}")
        else:
            directory = tempfile.mkdtemp(prefix="hushlake-")
            atexit.register(_remove_directory, directory)
        FileSystems.create(FileSystems.join(directory, _MARKER_FILE)).close()
        return cls(directory)

    def get_or_store(self, draw: str, digest: bytes) -> str:
        """Store `draw` unless one is stored, and return the stored draw. Raise if its `digest` differs.

        A draw is returned only if a listing made after it was stored shows no other draw. If two are stored,
        the later listing shows both. This needs neither a lock nor an atomic create, which Beam's file
        systems lack.
        """
        signature = hmac.digest(self._secret, digest, "sha256").hex()
        if not self.list_draws():
            path = FileSystems.join(self.directory, uuid4().hex)
            with FileSystems.create(path) as file:
                file.write(json.dumps([signature, draw]).encode())
            FileSystems.rename([path], [f"{path}.json"])  # A crash leaves no partial draw.
        first_path, *other_paths = self.list_draws()
        if other_paths:
            raise HushlakeError(
                "Two attempts drew this release's noise at the same moment, so the job stops before a second "
                f"draw shows. Delete {self.directory} unread, "
                "and turn off the runner's speculative execution."
            )
        with FileSystems.open(first_path) as file:
            stored_signature, draw = json.loads(file.read())
        if stored_signature != signature:
            raise HushlakeError(
                "This pipeline has already made its release, from other input. A second one would cost more "
                "budget, so build the pipeline or its template again."
            )
        return str(draw)

    def list_draws(self) -> list[str]:
        (listing,) = FileSystems.match([FileSystems.join(self.directory, "*.json")])
        if not FileSystems.exists(FileSystems.join(self.directory, _MARKER_FILE)):
            raise HushlakeError(
                f"A Beam worker cannot see {self.directory}, which keeps a retry from drawing new noise. "
                "Set the pipeline's --temp_location to a directory or bucket that every worker shares."
            )
        return [file.path for file in listing.metadata_list]


def _remove_directory(directory: str) -> None:
    Path(directory, _MARKER_FILE).unlink(missing_ok=True)  # First, so a late attempt fails and cannot redraw.
    shutil.rmtree(directory, ignore_errors=True)
