"""Mask the names of source files, which can contain personal data, before they are stored or shown."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from hushlake import pii
from hushlake.catalog.table_state import TableState
from hushlake.pii.policy import MASK
from hushlake.tables import SourceFile

_PARTITION = re.compile("([^/=]*)=[^/]*/")
_CALENDAR = re.compile(r"(?:ingestion_|event_|load_)?(?:year|month|day|hour|date|dt)=[0-9-]{1,10}/", re.I)


def mask_file_names(files: Sequence[SourceFile], detector: pii.Detector) -> list[str]:
    """Return the files' masked names. A partition value is a cell, so only date partitions are kept."""
    if not files:
        return []
    names = [file.name.encode(errors="replace").decode() for file in files]
    return _mask_names([_PARTITION.sub(_mask_partition, name) for name in names], detector)


def mask_checkpoint_names(stored: Mapping[str, Any], detector: pii.Detector) -> dict[str, Any]:
    """Return the `stored` checkpoints, with their file names masked under edited [pii] settings."""
    names = _mask_names([checkpoint["name"] for checkpoint in stored.values()], detector)
    return {
        source: checkpoint | {"name": name}
        for (source, checkpoint), name in zip(stored.items(), names, strict=True)
    }


def get_stored_names(state: TableState) -> dict[str, str]:
    """By `_source`, the masked name of each file in a table's state."""
    return {source: checkpoint["name"] for source, checkpoint in state.files.items()}


def _mask_partition(partition: re.Match[str]) -> str:
    return partition[0] if _CALENDAR.fullmatch(partition[0]) else f"{partition[1]}=…/"


def _mask_names(names: list[str], detector: pii.Detector) -> list[str]:
    frame = pl.DataFrame({"name": names}, {"name": pl.String})
    masked = pii.Masker(pii.Policy(detector=detector), None)(frame).to_series()
    masked_names: list[str] = masked.to_list()
    # Punctuation between the words of a file name hides a person's name from the detector.
    spaced = pii.find(masked.str.replace_all("[_./]", " "), detector).filter(type="PERSON")
    for row, start, end in reversed(spaced.select("row", "start", "end").rows()):
        masked_names[row] = masked_names[row][:start] + MASK + masked_names[row][end:]
    return masked_names
