"""Which worker reads which partition.

Workers share a table's journals and leases, so they agree through files and not through a consumer group.
A lease is released when its process exits: no timeout has to expire, and a worker that is slow to fill its
windows is never treated as failed.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field

from hushlake.errors import HushlakeError
from hushlake.ingest.streaming import StreamingIngestor
from hushlake.lake import LockHeldError
from hushlake.lake.formats import validate_format_version
from hushlake.sources.kafka.sharing import KeyPartitionMap

_FORMAT = 1


@dataclass
class _Roster:
    format: int = _FORMAT
    workers: list[int] = field(default_factory=list)
    owners: dict[str, int] = field(default_factory=dict)
    alone: str | None = None
    """Why the first worker reads every partition, while the others stand by."""


@dataclass(frozen=True)
class PartitionAssignment:
    partitions: frozenset[int]
    has_all_events: bool
    """There is no other worker, or none that reads, so this one sees every event."""
    is_complete: bool
    """It holds all of its target partitions."""
    single_reader_reason: str | None


class WorkerMembership:
    """One worker's entry in the roster. It has its own journal, which another worker drains if it dies."""

    def __init__(self, ingestor: StreamingIngestor, sharing_conflict: str | None) -> None:
        """`sharing_conflict` is the reason why this table cannot have a second worker, if any."""
        self._ingestor, self._table = ingestor, ingestor.writer.name
        self._locks = ingestor.writer.workspace.locks
        self.directory = self._locks.get_worker_directory(self._table)
        with self._lock_roster() as roster:
            if roster.workers and sharing_conflict:
                raise HushlakeError(
                    f"Table {self._table!r} has a worker, and cannot have two: {sharing_conflict}"
                )
            if not roster.workers:
                roster.alone = None
                self._recover_journals()
            self._number = min(set(range(len(roster.workers) + 1)) - set(roster.workers))
            self.journal = _get_journal_name(self._number)
            self._lock = self._locks.lock_worker(self._table, self._number)
            ingestor.open(self.journal)
            roster.workers = sorted([*roster.workers, self._number])

    def get_target_partitions(self, partitions: int, single_reader_reason: str | None) -> frozenset[int]:
        """Return the partitions that this worker should read. A `single_reader_reason` ends sharing
        permanently.
        """
        with self._lock_roster() as roster:
            roster.alone = roster.alone or single_reader_reason
            return self._compute_target_partitions(roster, partitions)

    def acquire_partitions(self, partitions: int, keep: frozenset[int]) -> PartitionAssignment:
        """Release all partitions but `keep`, and acquire the free target ones. Commit released partitions
        first.
        """
        with self._lock_roster() as roster:
            target, owners = self._compute_target_partitions(roster, partitions), roster.owners
            roster.owners = {p: w for p, w in owners.items() if w != self._number or int(p) in keep}
            roster.owners = dict.fromkeys(map(str, target), self._number) | roster.owners
            owned = frozenset(int(p) for p, worker in roster.owners.items() if worker == self._number)
            has_all_events = len(owned) >= partitions and (
                len(roster.workers) == 1 or roster.alone is not None
            )
            return PartitionAssignment(
                owned, has_all_events, owned == target, roster.alone if len(roster.workers) > 1 else None
            )

    def close(self) -> None:
        """Leave the roster. Other workers find this worker's lock free, and redistribute its partitions."""
        try:
            self._ingestor.release(self.journal)
        finally:
            self._lock.release()
        with self._lock_roster() as roster:
            if not roster.workers:
                KeyPartitionMap(self.directory, "").clear(everywhere=True)

    def _compute_target_partitions(self, roster: _Roster, partitions: int) -> frozenset[int]:
        readers = roster.workers[:1] if roster.alone else roster.workers
        return frozenset(p for p in range(partitions) if readers[p % len(readers)] == self._number)

    @contextmanager
    def _lock_roster(self) -> Iterator[_Roster]:
        """Lock and yield the roster of live workers, after committing the journals of dead ones."""
        path = self.directory / "roster.json"
        with self._locks.lock_roster(self._table):
            before = path.read_text() if path.exists() else ""
            fields = json.loads(before or "{}")  # A power cut may leave it empty, and then nobody is alive.
            validate_format_version(path, fields.get("format", _FORMAT), _FORMAT)
            roster = _Roster(**fields)
            for number in [number for number in roster.workers if self._is_dead(number)]:
                self._drain(_get_journal_name(number))
                roster.workers.remove(number)
                roster.owners = {p: worker for p, worker in roster.owners.items() if worker != number}
            yield roster
            if (after := json.dumps(asdict(roster))) != before:
                path.with_suffix(".new").write_text(after)
                path.with_suffix(".new").replace(path)

    def _is_dead(self, number: int) -> bool:
        try:
            self._locks.lock_worker(self._table, number).release()
        except LockHeldError:
            return False
        return True

    def _recover_journals(self) -> None:
        """A server that was killed may have left events that it acknowledged."""
        for directory in sorted(self._ingestor.writer.journal_directory.glob("*")):
            if self._ingestor.writer.shared:  # A sole writer has done this itself.
                self._drain(directory.name)

    def _drain(self, journal: str) -> None:
        if any((self._ingestor.writer.journal_directory / journal).glob("*")):
            self._ingestor.open(journal)
            self._ingestor.release(journal)


def _get_journal_name(number: int) -> str:
    return f"kafka-{number}"
