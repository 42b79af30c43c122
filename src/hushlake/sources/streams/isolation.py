"""Mask a batch of messages so that a bad message is rejected alone, and a bug rejects no stream."""

import traceback
from collections.abc import Callable
from pathlib import Path

import polars as pl

from hushlake.catalog.table_plan import TablePlan
from hushlake.errors import HushlakeError, UnavailableError
from hushlake.sources.streams.messages import Messages, join, to_source_batch
from hushlake.sources.streams.registry import RegistryError, SchemaRegistry
from hushlake.transform.transformer import BatchTransformer, MaskedBatch, SourceBatch

_MAX_FAILURE_SURPLUS = 100  # Bisecting a batch in which every message fails would take minutes.


class MessageMasker:
    """A `HushlakeError` names bad data. Any other exception may come from a value or from a bug.

    Such an exception rejects its message only while at least as many other messages succeed. Otherwise the
    job stops before the batch is stored, so no offset advances. `reject_all_failures` lifts that limit,
    and also rejects a message with an unknown schema, which otherwise stops the job.
    """

    def __init__(
        self,
        get_plan: Callable[[], TablePlan],
        prepare: Callable[[SourceBatch], MaskedBatch],
        key: bytes,
        registry: SchemaRegistry | None = None,
        *,
        reject_all_failures: bool = False,
    ) -> None:
        self._get_plan, self._prepare, self._key = get_plan, prepare, key
        self._registry = registry
        self.reject_all_failures = reject_all_failures
        self._success_surplus = 0
        self._last_failure = ""

    def mask_batch(self, messages: Messages) -> MaskedBatch:
        # One success carries over, since on a quiet topic a bad message is a batch of its own.
        self._success_surplus = max(0, min(self._success_surplus, 1))
        prepared = self._bisect(messages)
        self._check_failures(0)
        return prepared

    def _bisect(self, messages: Messages) -> MaskedBatch:
        failure: BaseException
        try:
            prepared = self._prepare(
                to_source_batch(
                    messages,
                    self._get_plan(),
                    self._registry,
                    rejects_unknown_schemas=self.reject_all_failures,
                )
            )
        except UnavailableError, RegistryError, OSError, MemoryError:
            raise
        except (Exception, pl.exceptions.PanicException) as error:  # noqa: BLE001
            failure = error
        else:
            self._success_surplus += prepared.events.height
            return prepared
        if (plan := self._get_plan()).columns and isinstance(failure, HushlakeError):
            BatchTransformer(plan, self._key).get_schema()  # An error without any row comes from a setting.
        if (count := len(messages.values)) > 1:
            halves = (range(count // 2), range(count // 2, count))
            return join([self._bisect(messages.take(half)) for half in halves])
        if isinstance(failure, HushlakeError):
            return messages.reject(str(failure))
        # The exception's text may quote a value, so only its type and location are reported.
        frame, (source, offset) = traceback.extract_tb(failure.__traceback__)[-1], messages.position.row(0)
        location = f"{Path(frame.filename).name}:{frame.lineno}"
        self._last_failure = f"{type(failure).__name__} at {location}, on message {source}:{offset}"
        self._success_surplus -= 1
        self._check_failures(_MAX_FAILURE_SURPLUS)
        return messages.reject(f"reading it raised {type(failure).__name__}")

    def _check_failures(self, allowed_surplus: int) -> None:
        if -self._success_surplus > allowed_surplus and not self.reject_all_failures:
            raise HushlakeError(
                f"Masking failed unexpectedly for most messages of a batch ({self._last_failure}). This is "
                "probably a bug; please report it. No offset was advanced. To reject these messages and "
                "continue, run `hushlake stream --accept-loss`; `--retry` reads them again later."
            )
