"""The single writer of a table, and the order in which its changes become durable."""

import json
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from itertools import groupby
from pathlib import Path
from typing import Any, Self

import polars as pl

from hushlake.catalog.plan_builder import load_plan
from hushlake.catalog.plan_diff import find_plan_edits, validate_table_formats
from hushlake.catalog.table_plan import TablePlan
from hushlake.catalog.table_state import TableState, get_table_state
from hushlake.errors import HushlakeError
from hushlake.lake import CommitConflictError, DataFile, FileLock, Journal, Table, compact
from hushlake.storage.journal_checkpoints import advance_checkpoint, get_checkpoint
from hushlake.storage.row_policy import RowPolicy
from hushlake.storage.transaction import Transaction
from hushlake.storage.upsert.merge import ChangeMerger, MergeCounts
from hushlake.storage.upsert.paths import get_superseded_path
from hushlake.transform.batch import Batch
from hushlake.workspace.keys import derive_key, get_key_id
from hushlake.workspace.workspace import Workspace


class PolicyEditedError(HushlakeError):
    """The mask policy differs from the stored one. The message names each edited column."""


def get_rejected_path(table: str) -> str:
    return f"_rejected/{table}"


class TableWriter:
    """Holds a table's writer lock. Opening it completes any commit that an earlier writer left unfinished.

    Shared writers (Kafka workers) exclude all other writers, and serialize their commits with the commit
    lock. It deletes no erased or expired row: for that, open a `maintenance.writer.SweepingTableWriter`.
    """

    def __init__(self, workspace: Workspace, name: str, job: str, *, shared: bool = False) -> None:
        self.workspace, self.name, self._job, self.shared = workspace, name, job, shared
        self.key = workspace.key
        self._resources = ExitStack()
        self._resources.callback(workspace.locks.lock_table(name, job, shared=shared).release)
        self._side_tables: dict[str, Table] = {}
        self._has_undelivered_outbox = True
        self.has_write_conflict = False
        """Another host committed the same Kafka messages first, so this writer's copies were dropped."""
        self.has_rival_writer = False
        """A process in another project directory has stored events from a source of the same name."""
        self.drained_counts = MergeCounts()
        """In an upsert table, the effect of the changes that this writer has committed from journals."""
        self.journal_directory = workspace.local_directory / "journals" / name
        self.scratch_directory = workspace.local_directory / "scratch" / name
        """Holds a commit's spill files. If it exists between commits, the last one was interrupted."""
        try:
            self.table = workspace.open_table(name)
            self.row_policy = RowPolicy(workspace, name, self.table)
            if self.state.key not in (None, get_key_id(self.key)):
                raise HushlakeError(
                    f"Table {name!r} was masked with another data key than {workspace.lake}/_keys."
                )
            with self.lock_for_commit():
                for table in (self.table, *map(self.get_side_table, self.state.sides)):
                    table.validate_files(table.files)
            if not shared and self.journal_directory.is_dir():
                for directory in sorted(self.journal_directory.iterdir()):
                    self.recover(directory)
        except BaseException:
            self.close()
            raise

    @property
    def state(self) -> TableState:
        return get_table_state(self.table)

    def load_plan(self) -> TablePlan:
        """Return the table's plan. Raise `PolicyEditedError` if the rows were stored under another one."""
        return load_unedited_plan(self.workspace, self.name, self.state)

    def get_audit_details(self) -> dict[str, Any]:
        """Return the table's name, mask policy and key id, for an audit entry."""
        columns = self.state.columns or self.load_plan().to_state()["columns"]
        policy = {name: column["action"] for name, column in columns.items()}
        serialized = json.dumps([columns, self.workspace.config.pii.model_dump(mode="json")], sort_keys=True)
        version = derive_key(self.key, f"policy {serialized}").hex()[:16]
        return {"table": self.name, "key_id": get_key_id(self.key), "policy_id": version, "policy": policy}

    def get_side_table(self, path: str) -> Table:
        if path not in self._side_tables:
            self._side_tables[path] = self.workspace.open_table(path)
        self._side_tables[path].refresh()
        return self._side_tables[path]

    @contextmanager
    def commit(self) -> Iterator[Transaction]:
        """Commit the transaction that the block fills, or nothing if the block raises.

        - Step 1: the block stages data files. After a crash, the next writer deletes them.
        - Step 2: one Delta commit adds the rows and the state, with checkpoints and outbox. This is atomic.
        - Step 3: each side table applies its outbox entry. After a crash, the next writer applies the rest.
        - Step 4: if `purge` is set, old versions are deleted. After a crash, the next writer deletes them.
        """
        with self.lock_for_commit(), self._create_scratch_directory():
            transaction = Transaction(
                self.name,
                self.table,
                self.get_side_table,
                self._create_merger(),
                get_rejected_path(self.name),
            )
            try:
                yield transaction
                transaction.merge_changes()
            except BaseException:
                self.table.discard(transaction.change.add)
                for path, change in transaction.side_changes.items():
                    self._side_tables[path].discard(change.add)
                raise
            side_changes = {
                path: change
                for path, change in transaction.side_changes.items()
                if change.add or change.remove
            }
            if transaction.state == self.state and not (
                side_changes or transaction.change.remove or transaction.replace
            ):
                return
            if transaction.state.arrivals > self.state.arrivals:
                self.row_policy.record_clock(transaction)
            state = replace(
                transaction.state,
                key=get_key_id(self.key),
                outbox={
                    path: asdict(change)
                    | {"token": uuid.uuid4().hex}
                    | (
                        {"replace": True}
                        if transaction.replace and path == get_superseded_path(self.name)
                        else {}
                    )
                    for path, change in side_changes.items()
                },
                sides=sorted({*transaction.state.sides, *side_changes}),
            )
            schema = transaction.schema or pl.Schema(
                {"_source": pl.String, "_row": pl.Int64, "_arrival": pl.Int64}
            )
            self._has_undelivered_outbox = True
            self.table.commit(
                state.to_json(),
                transaction.change.add,
                transaction.change.remove,
                schema=schema,
                replace=transaction.replace,
            )
            self._finish_commit()
            compact(self.table)

    def _create_merger(self) -> ChangeMerger | None:
        """The stored rows decide the mode, since a journal can be recovered under edited settings."""
        state, config = self.state, self.workspace.config.tables.get(self.name)
        id_columns = tuple(state.upsert_id or ())
        if not state.arrivals and config and config.is_upsert:
            id_columns = config.id_columns
        if not id_columns:
            return None
        return ChangeMerger(
            id_columns,
            self.key,
            self.scratch_directory,
            lambda ids: self.row_policy.get_row_filter().redact_mentions(ids),
        )

    @contextmanager
    def _create_scratch_directory(self) -> Iterator[None]:
        self.scratch_directory.mkdir(parents=True)
        try:
            yield
        except BaseException:
            shutil.rmtree(self.scratch_directory)
            self.scratch_directory.mkdir()  # A commit that failed half-way may have left staged files.
            raise
        shutil.rmtree(self.scratch_directory)

    def _delete_orphaned_files(self) -> None:
        """Delete the files that a killed writer staged: they may predate a stricter mask policy."""
        self._purge()
        shutil.rmtree(self.scratch_directory)

    def _purge(self) -> None:
        self.table.purge()
        for path in self.state.sides:
            self.get_side_table(path).purge(self.table)

    def _finish_commit(self) -> None:
        self.table.refresh()
        for path, outbox_entry in self.state.outbox.items():
            self._apply_outbox_entry(path, outbox_entry)
        if self.state.purge:
            self._purge()
            self.table.commit(replace(self.state, purge=False).to_json())
        self._has_undelivered_outbox = False

    def _apply_outbox_entry(self, path: str, outbox_entry: dict[str, Any]) -> None:
        add, remove = ([DataFile(**file) for file in outbox_entry[part]] for part in ("add", "remove"))
        token = outbox_entry["token"]
        while (delivered := (side_table := self.get_side_table(path)).state.get("delivered", {})).get(
            self.name
        ) != token:
            try:
                state = side_table.state | {"delivered": delivered | {self.name: token}}
                # A rebuild can change the types of the superseded rows' columns, or drop one.
                is_replaced = bool(add) and outbox_entry.get("replace", False)
                schema = side_table.get_merged_schema(add, pl.Schema() if is_replaced else None)
                side_table.commit(state, add, remove, schema=schema, replace=is_replaced)
                compact(side_table)
            except CommitConflictError:
                continue

    @contextmanager
    def lock_for_commit(self) -> Iterator[None]:
        """Hold the commit lock. Inside the block, the table and its side tables are complete and current."""
        with self.workspace.locks.lock_commit(self.name, self._job):
            if self.table.refresh() or self._has_undelivered_outbox:
                self._finish_commit()
            if self.scratch_directory.exists():
                self._delete_orphaned_files()
            yield

    def lock_source(self, journal: str) -> FileLock:
        return self.workspace.locks.lock_source(self.name, journal, self._job)

    def recover(self, directory: Path) -> Journal:
        """Open the journal in `directory`, and commit the segments that its last writer left."""
        self.table.refresh()
        checkpoint = get_checkpoint(self.state, directory.name)
        journal = Journal(directory, checkpoint["segment"], checkpoint["writers"])
        had_rival_writer = self.has_rival_writer
        for segment in journal.list_segment_numbers():
            self.drain(
                [(journal, segment, [Batch.from_bytes(record) for record in journal.read_segment(segment)])]
            )
        self.has_rival_writer = had_rival_writer  # The caller loads its windows after this.
        return journal

    def drain(self, sealed: Sequence[tuple[Journal, int, Sequence[Batch]]]) -> None:
        """Commit journals' batches, each journal's up to a segment, and then delete those segments."""
        with self.commit() as transaction:
            new_batches: list[Batch] = []
            for journal, segment, batches in sealed:
                admitted, has_conflict = advance_checkpoint(transaction.state, journal, segment, batches)
                self.has_rival_writer |= has_conflict
                new_batches += [batch for batch in admitted if self._advance_partitions(transaction, batch)]
            for _, group in groupby(new_batches, key=lambda batch: batch.shape):
                batch = Batch.join(list(group))
                row_filter = self.row_policy.get_row_filter()
                transaction.append(kept := row_filter.filter_journal_batch(batch))
                if kept.events.height < batch.events.height or row_filter.has_mentions(batch.events):
                    # Windows and the online store have seen those rows.
                    transaction.state.generation += 1
                    transaction.state.tidy = True
                    transaction.record_change("erased")
            counts = transaction.merge_changes()
        self.drained_counts += counts
        for journal, segment, _ in sealed:
            journal.delete_through(segment)

    def _advance_partitions(self, transaction: Transaction, batch: Batch) -> bool:
        """Advance the partition checkpoints, unless another host has moved them since `batch` was read."""
        stored = transaction.state.partitions
        if any(
            stored.get(name, {}).get("stamp") != checkpoint["follows"]
            for name, checkpoint in batch.partitions.items()
        ):
            self.has_write_conflict = True
            return False
        transaction.state.partitions = {**stored, **batch.partitions}
        return True

    def close(self) -> None:
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def has_edited_mode(plan: TablePlan, state: TableState) -> bool:
    upsert_id = list(plan.config.id_columns) if plan.config.is_upsert else None
    sequence_origin = plan.config.sequence or plan.config.change_format
    return bool(state.arrivals) and (upsert_id, sequence_origin) != (state.upsert_id, state.sequence_origin)


def load_unedited_plan(workspace: Workspace, name: str, state: TableState) -> TablePlan:
    plan = load_plan(workspace, name, state)
    if plan_edits := find_plan_edits(plan, state):
        listed = "".join(f"\n  {edit.column}: {edit.change}" for edit in plan_edits)
        raise PolicyEditedError(
            f"The policy of table {name!r} has changed since its rows were stored:{listed}\n"
            f"Apply it to those rows with `hushlake rebuild {name}`, or undo the edit."
        )
    if has_edited_mode(plan, state):
        raise PolicyEditedError(
            f"The `mode`, `id`, `sequence` or `change_format` of table {name!r} has changed since its rows "
            f"were stored. Apply it to those rows with `hushlake rebuild {name}`, or undo the edit."
        )
    validate_table_formats(plan)
    return plan
