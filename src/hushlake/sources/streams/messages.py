"""Convert the messages of a topic or stream to masked events. An invalid message is rejected alone."""

from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushlake.catalog.table_plan import TablePlan
from hushlake.errors import HushlakeError
from hushlake.sources.streams.decoding import parse
from hushlake.sources.streams.framing import decode_framed, has_registry_header
from hushlake.sources.streams.registry import SchemaRegistry
from hushlake.tables import BadRow, RawBatch
from hushlake.tables.batches import MAX_ROW_BYTES
from hushlake.tables.json.columns import decode_json
from hushlake.tables.json.connect import ENVELOPE_KEYS, Converter, decode_message
from hushlake.transform.extra_keys import build_event_batch, can_add_columns
from hushlake.transform.transformer import NO_REJECTS, BatchTransformer, MaskedBatch, SourceBatch

EMPTY_BATCH = MaskedBatch(pl.DataFrame(schema={"_source": pl.String, "_row": pl.Int64}), NO_REJECTS, {})
_MAX_UNDECLARED_COLUMNS = 1000
_NO_REGISTRY_REASON = "it is not JSON, and has a schema registry's header; set `registry.url`"
_PREFETCH_POOL = ThreadPoolExecutor(1)


@dataclass(frozen=True)
class Messages:
    """Raw values, and for each its `_source` and `_row`."""

    values: Sequence[bytes | None]
    position: pl.DataFrame
    prefetch: Future[SourceBatch | None] | None = None

    @classmethod
    def from_offsets(
        cls, values: Sequence[bytes | None], sources: pl.Series, offsets: NDArray[np.int64]
    ) -> Self:
        return cls(values, pl.DataFrame([sources.alias("_source"), pl.Series("_row", offsets)]))

    def begin(self, transformer: BatchTransformer | None, registry: SchemaRegistry | None = None) -> Self:
        """Start to read and mask them on another thread, while the batch before them is scored and synced."""
        return (
            replace(self, prefetch=_PREFETCH_POOL.submit(_transform_early, self, transformer, registry))
            if transformer
            else self
        )

    def take(self, indexes: Sequence[int]) -> Self:
        return type(self)([self.values[index] for index in indexes], self.position[list(indexes)])

    def reject(self, reason: str) -> MaskedBatch:
        return replace(EMPTY_BATCH, rejected=self.position.with_columns(reason=pl.lit(reason)))


def join(parts: Sequence[MaskedBatch]) -> MaskedBatch:
    if len(parts) == 1:
        return parts[0]
    events = [part.events for part in parts if part.events.height] or [EMPTY_BATCH.events]
    return MaskedBatch(
        pl.concat(events, how="diagonal", rechunk=True),
        pl.concat([NO_REJECTS, *(part.rejected for part in parts)]),
        sum((Counter(part.masked_counts) for part in parts), Counter()),
    )


class _TooManyNewKeysError(Exception):
    pass


def _parse_json(plan: TablePlan, values: Sequence[bytes], convert: Converter | None = None) -> RawBatch:
    def validate_keys(keys: list[str]) -> None:
        if not can_add_columns(keys, plan, _MAX_UNDECLARED_COLUMNS):
            raise _TooManyNewKeysError

    # A table that has the envelope's keys as its columns stores envelopes as they are.
    unwraps = not ENVELOPE_KEYS.issubset(plan.expected_sources)
    if not convert and not (unwraps and values and decode_message(values[0]) != decode_json(values[0])):
        with suppress(_TooManyNewKeysError, HushlakeError):  # The JSON reader also limits distinct keys.
            raw = parse(values, validate_keys)
            if not (unwraps and ENVELOPE_KEYS.issubset(raw.frame.columns)):
                return raw
    events = map(decode_message if unwraps else decode_json, values)
    return build_event_batch(
        list(map(convert, events) if convert else events), 0, plan, _MAX_UNDECLARED_COLUMNS
    )


def _parse_messages(
    values: Sequence[bytes], plan: TablePlan, registry: SchemaRegistry | None, rejects_unknown_schemas: bool
) -> RawBatch:
    if registry:
        parse_json = partial(_parse_json, plan)
        return decode_framed(values, registry, parse_json, plan.expected_sources, rejects_unknown_schemas)
    raw = _parse_json(plan, values)
    bad = [
        BadRow(bad.row, _NO_REGISTRY_REASON) if has_registry_header(values[bad.row]) else bad
        for bad in raw.bad
    ]
    return replace(raw, bad=bad)


def _decode_messages(
    values: Sequence[bytes | None], plan: TablePlan, parse_messages: Callable[[Sequence[bytes]], RawBatch]
) -> RawBatch:
    limit = MAX_ROW_BYTES if plan.config.kinesis_stream else plan.config.kafka.max_message_bytes
    if all(values) and max(map(len, values), default=0) <= limit:  # type: ignore[arg-type]
        return parse_messages(values)  # type: ignore[arg-type]
    reasons_by_index = {}
    for index, value in enumerate(values):
        if not value:
            reasons_by_index[index] = "it has no value; a tombstone deletes nothing here"
        elif len(value) > limit:
            reasons_by_index[index] = f"it has {len(value):,} bytes, over max_message_bytes"
    raw = parse_messages(
        [value if value and index not in reasons_by_index else b"" for index, value in enumerate(values)]
    )
    return replace(raw, bad=[BadRow(bad.row, reasons_by_index.get(bad.row, bad.reason)) for bad in raw.bad])


def _transform_early(
    messages: Messages, transformer: BatchTransformer, registry: SchemaRegistry | None
) -> SourceBatch | None:
    """Return None if the whole batch fails. The consumer thread then meets and handles the same error."""
    with suppress(Exception, pl.exceptions.PanicException):
        read = to_source_batch(messages, transformer.plan, registry)
        return replace(read, precomputed=(transformer, transformer(read)))
    return None


def to_source_batch(
    messages: Messages,
    plan: TablePlan,
    registry: SchemaRegistry | None = None,
    *,
    rejects_unknown_schemas: bool = False,
) -> SourceBatch:
    prefetched = messages.prefetch and messages.prefetch.result()
    if prefetched and prefetched.precomputed and prefetched.precomputed[0].plan is plan:
        return prefetched
    parse_messages = partial(
        _parse_messages, plan=plan, registry=registry, rejects_unknown_schemas=rejects_unknown_schemas
    )
    raw = _decode_messages(messages.values, plan, parse_messages)
    if plan.config.change_format == "debezium":  # A tombstone follows each delete.
        raw = replace(raw, bad=[bad for bad in raw.bad if messages.values[bad.row]])
    by_index = SourceBatch.from_raw_batch(raw, "", plan)
    if not (raw.bad or plan.config.change_format):
        return SourceBatch(by_index.frame, messages.position, NO_REJECTS)
    rejected = messages.position[by_index.rejected["_row"]].with_columns(by_index.rejected["reason"])
    return SourceBatch(by_index.frame, messages.position[by_index.position["_row"]], rejected)
