"""Mask events about people into a lake, score them for fraud, and publish private statistics."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hushlake.errors import HushlakeError

if TYPE_CHECKING:
    from hushlake.project.facade import Project
    from hushlake.tables import read

__all__ = ["HushlakeError", "Project", "read"]

# Loaded on first use, so that `hushlake --help` does not wait for Polars.
_MODULES_BY_EXPORT = {"Project": "hushlake.project.facade", "read": "hushlake.tables"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES_BY_EXPORT:
        raise AttributeError(f"module 'hushlake' has no attribute {name!r}")
    return getattr(import_module(_MODULES_BY_EXPORT[name]), name)
