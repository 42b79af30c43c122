"""Read what the Flink job writes: each event as it came, and its windows' results."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass

import msgspec
import polars as pl

from hushlake.catalog.table_plan import READABLE_ACTIONS, TablePlan
from hushlake.config.tables import POSITION
from hushlake.errors import HushlakeError
from hushlake.features import FeatureSet
from hushlake.features.flink import FlinkTranslation
from hushlake.scoring.scorer import Scorer
from hushlake.sources.kafka.flink.correction import WindowCorrector
from hushlake.sources.kafka.flink.source import Position
from hushlake.sources.streams.messages import EMPTY_BATCH, Messages, join
from hushlake.tables.column_batch import ColumnBatch
from hushlake.transform.transformer import MaskedBatch
from hushlake.workspace.workspace import Workspace

FORMAT = 1
_FAULTS = {
    "late": "it reached Flink too late for its windows",
    "time": "Flink could not read its time, or that lay over an hour ahead",
    "value": "Flink could not read it: a value does not fit its column, or a key is in another letter case",
    "id": "Flink has counted another event with its id",
}
_DELETED = "Flink forwarded only its position, and the source topic no longer holds it"
Fetch = Callable[[Collection[Position]], Mapping[Position, bytes | None]]


class _Versioned(msgspec.Struct):
    hushlake: int


class _Envelope(_Versioned):
    message: str | None
    micros: int | None
    fault: str | None
    inexact: bool
    results: dict[str, int | float | bool | None] | None
    source_partition: int | None = None
    source_offset: int | None = None

    @property
    def source_position(self) -> Position | None:
        """None from a job that does not forward positions."""
        partition, offset = self.source_partition, self.source_offset
        return None if partition is None or offset is None else (partition, offset)


_DECODER = msgspec.json.Decoder(_Envelope)


@dataclass(frozen=True)
class Unwrapped:
    messages: Messages
    results: pl.DataFrame
    """By position: the `message`, its time in `micros`, its windows' results, and if they are `inexact`.

    Where two versions of the job wrote the batch, also the results that each message `lacks`.
    """
    rejected: MaskedBatch
    source_positions: list[Position]
    """Where each message, rejected or not, lies in the source topic."""


def _check_version(envelope: _Versioned) -> None:
    if envelope.hushlake > FORMAT:
        raise HushlakeError("The Flink job was written by a newer hushlake. Upgrade to read its topic.")


def unwrap(wrapped: Messages, fetch: Fetch = lambda _: {}, *, need_features: bool = True) -> Unwrapped:
    """`fetch` reads the source topic, for the messages that the job forwards only by position."""
    source_positions = []
    envelopes: dict[int, _Envelope] = {}
    faults: dict[str, list[int]] = {}
    for message_index, value in enumerate(wrapped.values):
        try:
            envelope = _DECODER.decode(value or b"")
        except msgspec.DecodeError, ValueError, RecursionError:
            with suppress(msgspec.DecodeError, ValueError, RecursionError):  # A newer one has other fields.
                _check_version(msgspec.json.decode(value or b"", type=_Versioned))
            faults.setdefault("the Flink job did not write it", []).append(message_index)
            continue
        _check_version(envelope)
        if source_position := envelope.source_position:
            source_positions.append(source_position)
        if need_features and (envelope.fault or envelope.results is None):
            faults.setdefault(_FAULTS.get(envelope.fault or "", "Flink gave it no features"), []).append(
                message_index
            )
        else:
            envelopes[message_index] = envelope
    values = {index: item.message.encode() for index, item in envelopes.items() if item.message}
    references = {
        index: reference
        for index, item in envelopes.items()
        if item.message is None and (reference := item.source_position)
    }
    fetched = fetch(references.values()) if references else {}
    for index, reference in references.items():
        if reference not in fetched:
            del envelopes[index]
            faults.setdefault(_DELETED, []).append(index)
        elif value := fetched[reference]:
            values[index], envelopes[index].message = value, value.decode("utf-8-sig", "replace")
    good, position = envelopes.values(), wrapped.position[list(envelopes)]
    results = pl.DataFrame([item.results or {} for item in good], infer_schema_length=None)
    about = {name: [getattr(item, name) for item in good] for name in ("message", "micros", "inexact")}
    if any(len(item.results or ()) < results.width for item in good):
        about["lacks"] = [sorted({*results.columns}.difference(item.results or ())) for item in good]
    return Unwrapped(
        Messages(list(map(values.get, envelopes)), position),
        pl.DataFrame(position.to_dict() | about | (results.to_dict() if need_features else {})),
        join([EMPTY_BATCH, *(wrapped.take(indexes).reject(reason) for reason, indexes in faults.items())]),
        source_positions,
    )


class FlinkResults:
    """Flink's results for the batch in hand."""

    def __init__(self, corrector: WindowCorrector | None = None) -> None:
        self.corrector = corrector
        self.uncorrected: list[pl.DataFrame] = []
        """For each feature set, the positions of the events whose Flink results were used."""
        self.frame: pl.DataFrame | None = None
        self.used: set[str] = set()
        """The columns that the windows read."""

    @property
    def counted(self) -> int:
        """How many of the batch's events are in Flink's windows."""
        return 0 if self.frame is None else self.frame.height

    def get_rows(self, events: pl.DataFrame) -> pl.DataFrame:
        if self.frame is not None:
            result_rows = events.select(POSITION).join(self.frame, list(POSITION), maintain_order="left")
            if result_rows.height == events.height:
                return result_rows
        raise HushlakeError("This table's features come from Flink, so send its events to the Kafka topic.")

    def count_inexact(self, events: pl.DataFrame, plan: TablePlan) -> int:
        """How many events had a tie, a key beyond ASCII, or a time or text that was stored otherwise."""
        if not self.uncorrected:
            return 0
        result_rows = self.get_rows(events)
        is_inexact = result_rows["inexact"] | result_rows["micros"].ne_missing(
            events[str(plan.config.time)].to_physical()
        )
        for name, column in plan.columns.items():
            if name in self.used and column.type == "text" and column.action_name in READABLE_ACTIONS:
                # Flink had the raw text, and a backfill has it with any PII inside masked.
                raw = result_rows["message"].str.json_path_match(f'$["{column.source}"]').replace("", None)
                is_inexact |= raw.ne_missing(events[name])
        return events.filter(is_inexact).join(pl.concat(self.uncorrected), POSITION, "semi").height

    def create_scorer(self, workspace: Workspace, table: str) -> Scorer:
        return _FlinkScorer(workspace, table, self)


class _FlinkWindows:
    """The scorer's `Windows`, read from Flink's results. It keeps no events."""

    too_late_mask = None

    def __init__(self, features: FeatureSet, results: FlinkResults) -> None:
        self._features, self._results = features, results
        self._translated: tuple[pl.Schema, FlinkTranslation] | None = None

    def push_rows(self, rows: ColumnBatch, /) -> ColumnBatch:
        events = rows.frame
        if self._translated is None or self._translated[0] != events.schema:
            self._translated = events.schema, FlinkTranslation(self._features, events.schema)
            for call in self._translated[1].calls:
                self._results.used.update(call.keys, call.input_columns)
        result_rows = self._results.get_rows(events)
        if "lacks" in result_rows.columns:  # They would pass for nulls.
            result_rows = result_rows.drop(
                {name for names in result_rows["lacks"].unique().to_list() for name in names}
            )
        translation, corrector = self._translated[1], self._results.corrector
        outputs = translation.finish(events, result_rows.to_dict())
        if corrector:
            outputs, is_corrected = corrector.correct_features(
                self._features, translation.calls, events, outputs
            )
            events = events.filter(~is_corrected)
        self._results.uncorrected.append(events.select(POSITION))
        return ColumnBatch.from_frame(outputs)

    def reveal(self, events: pl.DataFrame) -> int:
        """No window has a label to update: `FlinkTranslation` refuses features that read one."""
        return 0


class _FlinkScorer(Scorer):
    def __init__(self, workspace: Workspace, table: str, results: FlinkResults) -> None:
        self._results = results
        super().__init__(workspace, table)

    def _choose_versions(self) -> None:
        super()._choose_versions()
        for windows in self._windows.values():
            if windows.features.labels:
                FlinkTranslation(windows.features, {})  # Refuses it by name.
            windows.live = _FlinkWindows(windows.features, self._results)
