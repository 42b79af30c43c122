"""Workers can share a topic only while all events of each window and each id reach one worker."""

import sqlite3
from contextlib import closing
from pathlib import Path

import polars as pl

from hushlake.catalog.table_plan import TablePlan
from hushlake.errors import UnavailableError
from hushlake.ingest.pipeline import IngestPipeline
from hushlake.scoring.scorer import Scorer


class CannotShareError(Exception):
    """The batch was not ingested, because only a worker with every partition can score it correctly."""


def _list_keyed_state(plan: TablePlan, scorer: Scorer | None) -> list[tuple[str, tuple[str, ...]]]:
    """List the state that is kept across events, each with its key columns."""
    state_keys = [("duplicates are detected", tuple(plan.event_key))] if plan.event_key else []
    if scorer is None or plan.config.kafka.flink:
        return state_keys
    sets = [
        feature_set
        for version, _ in scorer.models.values()
        for feature_set in version.spec.feature_sets.items()
    ]
    sets += [(group.name, group.feature_set) for group in scorer.computed_groups]
    return state_keys + [
        (f"{name!r} has a window", keys) for name, feature_set in sets for keys in feature_set.keys
    ]


def find_sharing_conflict(plan: TablePlan, scorer: Scorer | None) -> str | None:
    """Why a worker with only some partitions would give wrong answers, if it would."""
    key = plan.config.kafka.key
    for what, columns in _list_keyed_state(plan, scorer):
        if key is None or key.lower() not in map(str.lower, columns):
            by = f"by {' and '.join(columns)}" if columns else "over all events"
            if key is None:
                return (
                    f"{what} {by}, and the topic's key is not known. If producers key it by such a "
                    f"column, name that as `key` in [tables.{plan.table}.kafka]."
                )
            return f"{what} {by}, but the topic is keyed by {key}. Each worker would see only a part."
    return None


class KeyPartitionMap:
    """The partition of each key, as the workers have met it.

    A message's own key proves nothing: two producers may hash it differently, a topic may gain partitions,
    and one card has several spellings. So this goes by the masked value, which the windows use.
    """

    def __init__(self, directory: Path, key: str) -> None:
        self._path, self._key = directory / "keys.sqlite", key
        self._known: set[tuple[int, str]] = set()

    def record_keys(self, events: pl.DataFrame) -> bool:
        """Record the partition of each event's key. Return False if a key was seen on another partition."""
        name = next((name for name in events.columns if name.lower() == self._key.lower()), None)
        keys = (
            events[name].alias("").cast(pl.String)
            if name
            else pl.Series([None] * events.height, dtype=pl.String)
        )
        pairs = pl.DataFrame({"key": keys.hash(0).reinterpret(signed=True), "source": events["_source"]})
        if not (new := set(pairs.unique().rows()) - self._known):
            return True
        try:
            with closing(sqlite3.connect(self._path, timeout=60)) as connection, connection:
                connection.execute("PRAGMA synchronous = OFF")  # It matters only to living workers.
                connection.execute("CREATE TABLE IF NOT EXISTS homes (key INTEGER PRIMARY KEY, source TEXT)")
                claim = (
                    "INSERT INTO homes VALUES (?1, ?2) ON CONFLICT DO UPDATE SET key = key WHERE source = ?2"
                )
                agreed = connection.executemany(claim, new).rowcount == len(new)
        except sqlite3.Error as error:
            raise UnavailableError(f"Cannot use {self._path}: {error}.") from None
        if agreed:
            self._known |= new
        return agreed

    def clear(self, everywhere: bool) -> None:
        self._known = set()
        for path in self._path.parent.glob(f"{self._path.name}*") if everywhere else ():
            path.unlink(missing_ok=True)


def check_share(pipeline: IngestPipeline, key_partitions: KeyPartitionMap, events: pl.DataFrame) -> None:
    """Raise `CannotShareError` unless a worker with only some partitions can score these events."""
    if reason := find_sharing_conflict(pipeline.plan, pipeline.scorer):
        raise CannotShareError(reason)
    if _list_keyed_state(pipeline.plan, pipeline.scorer) and not key_partitions.record_keys(events):
        raise CannotShareError(
            f"one {pipeline.plan.config.kafka.key} came on two partitions. Key all messages by it, with one "
            "partitioner, and start the workers again."
        )
