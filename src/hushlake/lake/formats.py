"""The version check that applies to every stored format."""

from pathlib import Path

from hushlake.errors import HushlakeError


def validate_format_version(location: str | Path, stored_version: int, supported_version: int) -> None:
    if stored_version > supported_version:
        raise HushlakeError(f"{location} was written by a newer hushlake. Upgrade to open it.")
