"""Store the rows of a load in the order of a hash, if their order in the source would reveal their ids."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice

import polars as pl

from hushlake.config.tables import POSITION
from hushlake.ingest.external_sort import EventTimeSorter
from hushlake.ingest.pipeline import IngestPipeline
from hushlake.storage.transaction import Transaction
from hushlake.storage.writer import get_rejected_path
from hushlake.transform.batch import Batch
from hushlake.transform.row_order import RowPermutation, build_order_key, is_ordered_by_id
from hushlake.transform.transformer import NO_REJECTS, MaskedBatch, SourceBatch

_ORDER_KEY = "_order key"


class RowShuffler:
    """Decides by the first rows of a load. A table that was shuffled once stays so, however small a load."""

    def __init__(self, pipeline: IngestPipeline, transaction: Transaction) -> None:
        self._pipeline, self._state = pipeline, transaction.state
        self._merger = transaction.merger
        self._permutation = RowPermutation(pipeline.writer.key, pipeline.writer.name)
        # Other sources' positions are hashes already, or offsets that their checkpoints depend on.
        self._has_file_positions = pipeline.plan.config.has_files

    def transform_batches(self, batches: Iterable[SourceBatch | MaskedBatch]) -> Iterator[MaskedBatch]:
        """Type and mask `batches`, and permute their positions."""
        pipeline = self._pipeline
        is_decided = self._state.is_shuffled or pipeline.plan.config.topic is not None
        for batch in batches:
            masked = pipeline.prepare(batch) if isinstance(batch, SourceBatch) else batch
            if masked.events.height and not is_decided:
                is_decided = True
                if masked.is_ordered_by_id or (
                    isinstance(batch, SourceBatch)
                    and is_ordered_by_id(pipeline.plan, batch.frame, masked.events)
                ):
                    self._state.is_shuffled = True
            if self._state.is_shuffled and self._has_file_positions and masked.events.height:
                positions = self._permutation.hide_positions(masked.events["_row"])
                masked = replace(masked, events=masked.events.with_columns(positions))
            yield masked

    def shuffle_batches(self, batches: Iterator[MaskedBatch]) -> Iterator[MaskedBatch]:
        """Reorder the result of `transform_batches`."""
        for batch in batches:
            if not self._state.is_shuffled:
                yield batch
            elif self._merger:  # A merge sorts the rows by a keyed hash anyway.
                self._merger.renumbers_arrivals = True
                yield batch
            else:
                yield from self._sort_batches([batch, *islice(batches, 1)], batches)

    def _sort_batches(self, first: list[MaskedBatch], rest: Iterator[MaskedBatch]) -> Iterator[MaskedBatch]:
        pipeline = self._pipeline
        if len(first) == 1:
            events = first[0].events
            yield replace(
                first[0], events=events.sort(build_order_key(pipeline.plan, events), maintain_order=True)
            )
            return
        with EventTimeSorter(pipeline.writer.scratch_directory / "shuffling", _ORDER_KEY) as sorter:
            for batch in chain(first, rest):
                filtered = pipeline.row_filter.filter_masked_batch(batch)  # Erased rows are not spilled.
                events = filtered.events
                sorter.add(events.with_columns(build_order_key(pipeline.plan, events).alias(_ORDER_KEY)))
                yield replace(filtered, events=events.clear())
            for events in sorter:
                yield MaskedBatch(events.drop(_ORDER_KEY), NO_REJECTS, {})

    def restore_rejected_positions(self, batch: Batch) -> Batch:
        """A rejected row is listed by its position in the file, so that the owner can correct it."""
        path = get_rejected_path(self._pipeline.writer.name)
        if not (self._state.is_shuffled and self._has_file_positions and path in batch.side_rows):
            return batch
        rejected: pl.DataFrame = self._permutation.restore_rows(batch.side_rows[path].lazy()).collect()
        return replace(batch, side_rows={**batch.side_rows, path: rejected.sort(POSITION)})
