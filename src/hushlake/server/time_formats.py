"""Which of a group's timestamps the SageMaker routes return as numbers.

In SageMaker an event time is `String` or `Fractional` for the whole group. A column's declared `format`
decides. Without one, the first record that is put through those routes fixes the type.
"""

import threading
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from hushlake.catalog.group_spec import Group
from hushlake.lake.directory import Directory
from hushlake.project.facade import Project
from hushlake.tables.types.parsing import EPOCH_UNITS

_EPOCH = datetime.fromtimestamp(0, UTC)


class TimeFormats:
    """Each inferred type is stored as an empty file named `GROUP.TYPE`. The methods block."""

    def __init__(self, project: Project) -> None:
        self._directory = Directory(str(project.local_directory / "event_time_types"))
        self._types: dict[str, str] = {}
        self._lock = threading.Lock()

    def get_epoch_units(self, group: Group) -> dict[str, int]:
        """Return the microseconds per unit of each timestamp column that is exchanged as a number."""
        formats = {name: column.format for name, column in group.config.columns.items()}
        if not formats.get(group.time) and self._get_type(group) == "Fractional":
            formats[group.time] = "epoch_s"
        return {name: EPOCH_UNITS[unit] for name, unit in formats.items() if unit and unit in EPOCH_UNITS}

    def record_event_time(self, group: Group, event_time: object) -> None:
        """Fix the group's type from a stored record's `event_time`, unless it is already fixed."""
        with self._lock:
            if self._get_type(group) is None:
                feature_type = "String" if parse_number(event_time) is None else "Fractional"
                self._directory.write(f"{group.name}.{feature_type}", b"")

    def _get_type(self, group: Group) -> str | None:
        if group.name not in self._types and group.config.feed == "puts":
            self._types = dict(file.base_name.rpartition(".")[::2] for file in self._directory.list())
        return self._types.get(group.name)


def parse_number(value: object) -> float | None:
    try:
        return float(str(value))
    except ValueError:
        return None


def format_epoch(timestamp: datetime, microseconds_per_unit: int) -> str:
    return f"{Decimal((timestamp - _EPOCH) // timedelta(microseconds=1)) / microseconds_per_unit:f}"
