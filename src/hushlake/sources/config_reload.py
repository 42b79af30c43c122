"""Edits of hushlake.toml while `serve`, `stream` or `run --watch` is running.

An edit that is safe between two batches is applied. Any other is reported by name until a restart.
"""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pydantic import BaseModel

from hushlake.config import loading
from hushlake.config.loading import Config
from hushlake.config.section import Section
from hushlake.errors import HushlakeError
from hushlake.tables import read_text
from hushlake.workspace.workspace import Workspace

log = logging.getLogger("hushlake")
KeyPath = tuple[str, ...]

_POLL_SECONDS = 1.0
_RELOADED_SECTIONS = ("roles", "budget", "period_budget", "releases")
_RELOADED_MODEL_SETTINGS = ("threshold", "optional_columns")


def diff_settings(old: Any, new: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any, Any]]:
    """Yield each differing setting with both values. An added or removed section counts as one setting."""
    if isinstance(old, BaseModel) and isinstance(new, BaseModel):
        for name, field in type(old).model_fields.items():
            key = field.serialization_alias or name
            yield from diff_settings(getattr(old, name), getattr(new, name), (*path, key))
    elif isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from diff_settings(old.get(key), new.get(key), (*path, key))
    elif old != new:
        yield path, old, new


def _is_reloadable(path: KeyPath, old: Any, new: Any) -> bool:
    match path:
        case ("models", _, setting, *_):
            return setting in _RELOADED_MODEL_SETTINGS
        case ("tables" | "groups", _, "retention"):
            # A shorter retention deletes rows, which a half-typed value must not do.
            return new is None or (old is not None and new > old)
        case ("tables", _, "lateness"):
            return True
    return False


def _is_training_setting(path: KeyPath) -> bool:
    """Whether a promoted version brings the setting along. `label` also decides a label table's key."""
    return path[0] == "models" and len(path) > 2 and path[2] != "label"


def _replace_setting(section: Any, path: KeyPath, value: Any) -> Any:
    if not path:
        return value
    key = path[0]
    if isinstance(section, Section):
        values = {name: getattr(section, name) for name in section.model_fields_set}
        # Unlike a copy, a new instance has no stale cached properties.
        values[key] = _replace_setting(getattr(section, key), path[1:], value)
        return type(section).model_construct(**values)
    return section | {key: _replace_setting(section.get(key), path[1:], value)}


class ConfigReloader:
    """Replaces `project.config` when the file changes."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._initial_sql: dict[str, str] = {}
        self._last_seen: object = None
        self.unapplied: list[str] = []
        """The edited settings that need a restart, or the file's name while it is invalid."""

    def reload(self) -> None:
        workspace = self._workspace
        try:
            text, sql = read_text(workspace.directory / loading.FILE), self._read_sql()
            if (text, sql) == self._last_seen:
                return
            declared = loading.parse(text)
        except (HushlakeError, OSError) as error:
            if self._last_seen != str(error):
                log.warning("%s\nThe previous settings remain in use.", error)
            self._last_seen, self.unapplied = str(error), [loading.FILE]
            return
        self._last_seen, self._initial_sql = (text, sql), sql | self._initial_sql
        unapplied = self._apply(declared)
        fed = {group.features for group in workspace.config.groups.values()}
        unapplied += [f"features.{n}.sql" for n in sql if n in fed and sql[n] != self._initial_sql[n]]
        self.unapplied = unapplied
        if unapplied:
            log.warning(
                "Not applied until a restart: the edit of %s in %s.", ", ".join(unapplied), loading.FILE
            )
        if workspace.config.models:
            from hushlake.scoring.model_edits import log_untrained_edits

            log_untrained_edits(Workspace(workspace.directory, declared))

    def _apply(self, declared: Config) -> list[str]:
        running, unapplied = self._workspace.config, []
        for path, old, new in diff_settings(running, declared):
            if path[0] in _RELOADED_SECTIONS:
                running = _replace_setting(running, path[:1], getattr(declared, path[0]))
            elif _is_reloadable(path, old, new):
                value = getattr(getattr(declared, path[0])[path[1]], path[2])
                running = _replace_setting(running, path[:3], value)
            elif not _is_training_setting(path):
                unapplied.append(".".join(path))
        self._workspace.config = running
        return unapplied

    def _read_sql(self) -> dict[str, str]:
        workspace = self._workspace
        return {
            name: read_text(workspace.directory / feature_config.sql)
            for name, feature_config in workspace.config.features.items()
        }

    @contextmanager
    def poll(self) -> Iterator[None]:
        """Reload once a second for the duration of the block."""
        stop = threading.Event()

        def reload_until_stopped() -> None:
            while not stop.wait(_POLL_SECONDS):
                self.reload()

        self.reload()
        thread = threading.Thread(target=reload_until_stopped, daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
