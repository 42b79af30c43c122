"""Group commit: concurrent requests for one table share one batch, and so one fsync."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import msgspec

from hushlake.errors import HushlakeError, UnavailableError
from hushlake.ingest.streaming import IngestResult
from hushlake.scoring.missing_inputs import get_missing_inputs
from hushlake.server.event_shapes import BatchCompatibility, Shape, get_event_shapes
from hushlake.server.http.internal_errors import UNEXPECTED_ERRORS, report_internal_error
from hushlake.server.http.metrics import Metrics
from hushlake.server.http.routes import PayloadTooLargeError
from hushlake.server.writers import SOURCE, OpenTable, WriterPool
from hushlake.tables.batches import MAX_COLUMNS
from hushlake.transform.extra_keys import build_event_batch

log = logging.getLogger("hushlake")

_MAX_QUEUED_EVENTS = 500_000
_MAX_BATCH_EVENTS = 50_000
_MAX_INLINE_EVENTS = 1_000
_MAX_UNDECLARED_COLUMNS = 200
_MAX_LOOP_ITERATIONS = 12
_IDLE_SECONDS = 5.0


class Decision(msgspec.Struct, omit_defaults=True, gc=False):
    version: int
    score: float
    flagged: bool
    missing_inputs: list[str] | None = None
    """The required columns that were null or absent. The score is less reliable without them."""


class Answer(msgspec.Struct, omit_defaults=True, gc=False):
    """`decisions` is by model. A repeat of an event that came before the model has null there."""

    status: str
    """One of stored, repeat and rejected."""
    event: str | None = None
    """A stored event's position, by which its decision can be explained."""
    decisions: dict[str, Decision | None] | None = None
    error: str | None = None


class _QueuedRequest(msgspec.Struct):
    events: list[Any]
    shapes: frozenset[Shape]
    done: asyncio.Future[list[Answer]]


class Batcher:
    """One table's queue. Only the event loop's thread calls it."""

    def __init__(self, table: str, writers: WriterPool, metrics: Metrics) -> None:
        self._table, self._writers, self._metrics = table, writers, metrics
        self._queue: list[_QueuedRequest] = []
        self._queued_event_count = 0
        self._loop, self._wake = asyncio.get_running_loop(), asyncio.Event()
        self._thread = ThreadPoolExecutor(1)
        self._task = self._loop.create_task(self._serve())

    def submit(self, events: list[Any]) -> asyncio.Future[list[Answer]]:
        """Queue `events`. The future resolves to one `Answer` per event once all are durable."""
        if self._queued_event_count > _MAX_QUEUED_EVENTS:
            raise UnavailableError("Too many events are waiting. Try again shortly.")
        if len(events) > _MAX_BATCH_EVENTS:
            raise PayloadTooLargeError(f"A request holds at most {_MAX_BATCH_EVENTS:,} events. Split it.")
        request = _QueuedRequest(events, get_event_shapes(events), self._loop.create_future())
        self._queue.append(request)
        self._queued_event_count += len(events)
        self._wake.set()
        return request.done

    def close(self) -> None:
        self._thread.shutdown()

    async def _serve(self) -> None:
        while True:
            while self._queue:
                await self._collect_arrived_requests()
                await self._process_batch(self._take_next_batch())
            self._wake.clear()
            open_table = self._writers.open_tables.get(self._table)
            try:
                async with asyncio.timeout(
                    None if open_table is None or open_table.pinned else _IDLE_SECONDS
                ):
                    await self._wake.wait()
            except TimeoutError:
                await self._release()

    async def _collect_arrived_requests(self) -> None:
        """Yield to the event loop so that requests already received join this batch instead of the next."""
        sizes = [0, 0]
        # A request takes two loop iterations from its socket to the queue.
        while sizes[-2] < len(self._queue) and len(sizes) < _MAX_LOOP_ITERATIONS:
            sizes.append(len(self._queue))
            await asyncio.sleep(0)

    async def _release(self) -> None:
        try:
            await self._run_in_thread(self._writers.release, self._table)
        except (HushlakeError, OSError) as error:
            log.warning("Table %r: %s Its next writer moves the journal into the lake.", self._table, error)
        except UNEXPECTED_ERRORS as error:  # Later requests would otherwise wait forever.
            report_internal_error(error)

    def _take_next_batch(self) -> list[_QueuedRequest]:
        """Dequeue the first request, and those that cannot change how its events are parsed."""
        open_table = self._writers.open_tables.get(self._table)
        columns = open_table.ingestor.plan.columns.values() if open_table else ()
        typed_keys = {column.source for column in columns if column.source is not None}
        compatibility, size = BatchCompatibility(self._queue[0].shapes, typed_keys), 0
        batch, deferred = list[_QueuedRequest](), []
        for request in self._queue:
            if size < _MAX_BATCH_EVENTS and compatibility.is_compatible(request.shapes):
                batch.append(request)
                size += len(request.events)
            else:
                deferred.append(request)
        self._queued_event_count -= size
        self._queue = deferred
        return batch

    async def _process_batch(self, batch: list[_QueuedRequest]) -> None:
        events = [event for request in batch for event in request.events]
        keys = {
            key
            for shapes in {request.shapes for request in batch}
            for shape_keys, _ in shapes
            for key in shape_keys
        }
        try:
            result, first_offset = await self._ingest(events, keys)
        except (UnavailableError, OSError) as error:
            _fail_requests(batch, error)
        except UNEXPECTED_ERRORS as error:
            if len(batch) > 1:  # Nothing was stored. Halving finds the request at fault, and serves the rest.
                await self._process_batch(batch[: len(batch) // 2])
                await self._process_batch(batch[len(batch) // 2 :])
            else:
                _fail_requests(
                    batch, error if isinstance(error, HushlakeError) else report_internal_error(error)
                )
        else:
            self._send_results(batch, result, first_offset, len(events))

    def _send_results(
        self, batch: list[_QueuedRequest], result: IngestResult, first_offset: int, size: int
    ) -> None:
        try:
            self._update_metrics(result, size)
            answers, end = _build_answers(result, first_offset, size), 0
        except UNEXPECTED_ERRORS as error:  # The events are stored, so they must not be tried again.
            _fail_requests(batch, report_internal_error(error))
            return
        for request in batch:
            start, end = end, end + len(request.events)
            if not request.done.cancelled():
                request.done.set_result(answers[start:end])

    async def _ingest(self, events: list[Any], keys: set[str]) -> tuple[IngestResult, int]:
        open_table, stored = self._writers.open_tables.get(self._table), None
        # A small batch runs inline: handing the GIL to a thread would cost more than the batch.
        # A new column is committed to the lake first, which could keep the whole loop waiting.
        if open_table and len(events) <= _MAX_INLINE_EVENTS and keys <= open_table.ingestor.plan.sources:
            with open_table.ingestor.try_lock_pipeline() as is_locked:
                stored = _store_events(open_table, events) if is_locked else None
        return stored or await self._run_in_thread(lambda: _store_events(self._open_table(), events))

    def _open_table(self) -> OpenTable:
        try:
            return self._writers.warm(self._table)
        except UnavailableError:
            raise
        except HushlakeError as error:
            log.warning("Table %r: %s", self._table, error)
            # The cause can name columns and paths, which the role may not read.
            raise UnavailableError("The table cannot be written now. The server's log says why.") from None

    def _run_in_thread[T](self, function: Callable[..., T], *arguments: object) -> asyncio.Future[T]:
        return self._loop.run_in_executor(self._thread, function, *arguments)

    def _update_metrics(self, result: IngestResult, size: int) -> None:
        metrics, accepted_count = self._metrics, result.rows.height
        duplicate_count = result.duplicate_count
        metrics.batches[self._table,] += 1
        for name, count in (
            ("stored", accepted_count - duplicate_count),
            ("repeat", duplicate_count),
            ("rejected", size - accepted_count),
        ):
            metrics.events[self._table, name] += count
        for model, model_decisions in result.decision_rows.items():
            metrics.flagged[model,] += model_decisions["_flagged"].to_list().count(True)


def _store_events(open_table: OpenTable, events: list[Any]) -> tuple[IngestResult, int]:
    """Ingest `events`. Return the result and the offset of the first event."""
    first_offset = open_table.offset
    open_table.offset += len(events)  # Even if it fails: a gap does no harm, and a position used twice would.
    if result := open_table.ingestor.ingest_small_batch(SOURCE, events, first_offset):
        return result, first_offset
    if len(set().union(*(event for event in events if type(event) is dict))) > MAX_COLUMNS:
        raise HushlakeError(f"The events of a request have at most {MAX_COLUMNS:,} distinct keys. Split it.")
    raw = build_event_batch(events, first_offset, open_table.ingestor.plan, _MAX_UNDECLARED_COLUMNS)
    return open_table.ingestor.ingest(SOURCE, raw, open_table.offset), first_offset


def _build_answers(result: IngestResult, first_offset: int, size: int) -> list[Answer]:
    rows = result.rows["_row"].to_list() if result.rows.height else []
    decisions: list[dict[str, Decision | None]] = [{} for _ in rows]
    for model, model_decisions in result.decision_rows.items():
        columns = (model_decisions[name].to_list() for name in ("_version", "_score", "_flagged"))
        missing_inputs = get_missing_inputs(model_decisions)
        for event_decisions, version, score, flagged, missing in zip(
            decisions, *columns, missing_inputs, strict=True
        ):
            event_decisions[model] = version and Decision(version, score, flagged, missing)
    answers = [
        Answer("stored", f"{SOURCE}:{row}", event_decisions)
        for row, event_decisions in zip(rows, decisions, strict=True)
    ]
    for index in () if result.is_duplicate is None else result.is_duplicate.nonzero()[0]:
        answers[index].status, answers[index].event = "repeat", None
    if len(answers) == size and result.rejected.is_empty() and len(set(rows)) == size:
        return answers
    by_row = dict(zip(rows, answers, strict=True))
    for row, reason in result.rejected.select("_row", "reason").rows():
        by_row[row] = Answer("rejected", error=reason)
    # A change event that changes no row, such as a tombstone, is in neither.
    return [by_row.get(row) or Answer("repeat") for row in range(first_offset, first_offset + size)]


def _fail_requests(batch: list[_QueuedRequest], error: BaseException) -> None:
    for request in batch:
        if not request.done.cancelled():
            request.done.set_exception(error)
