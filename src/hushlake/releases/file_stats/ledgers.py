"""Find a file's ledger in the user's state directory, even after the file was renamed or edited."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path

from platformdirs import user_state_path

from hushlake.tables import SourceFile


def compute_fingerprint(files: list[SourceFile]) -> str:
    """Hash the contents and partition directories of `files`, ignoring their names."""
    parts = []
    for file in files:
        with file.open() as stream:
            parts.append(json.dumps([hashlib.file_digest(stream, "sha256").hexdigest(), file.partitions]))  # type: ignore[call-overload]
    return _hash_text("".join(sorted(parts)))


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]


def resolve_ledger_directory(source: str, content: str) -> Path:
    """A file keeps its ledger by its content when renamed or copied, and by its path when edited.

    A ledger is named after the first content that it saw. Later contents, and paths, are links to it.
    """
    root = user_state_path("hushlake") / "stats"
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    location = source.rstrip("/") if "://" in source else str(Path(source).expanduser().resolve())
    by_content, by_path = root / content, root / f"at-{_hash_text(location)}"
    with suppress(FileExistsError):  # Another process may be making the same link.
        if by_path.exists():
            by_content.symlink_to(by_path.resolve().name)
        else:
            by_content.mkdir()
    ledger = by_content.resolve()
    if by_path.resolve() != ledger:
        by_path.unlink(missing_ok=True)
        with suppress(FileExistsError):
            by_path.symlink_to(ledger.name)
    return ledger
