"""The first stage of ingest: infer new columns, type and mask. Spark workers run it too."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

from hushlake.catalog.table_plan import ColumnPlan, TablePlan
from hushlake.tables.column_batch import ColumnBatch
from hushlake.transform.fast_path import SmallBatchTransformer
from hushlake.transform.record_validation import add_write_time
from hushlake.transform.row_filter import RowFilter
from hushlake.transform.schema_inference import infer_pending_columns
from hushlake.transform.transformer import BatchTransformer, MaskedBatch, SourceBatch

RowFilterFactory = Callable[[Mapping[str, ColumnPlan]], RowFilter]


class TransformStage:
    """Transforms raw rows to masked rows under `plan`, which grows as new columns arrive.

    It is picklable if `create_row_filter` is. `record_id` is the id column if the table is a record group.
    """

    def __init__(
        self, plan: TablePlan, key: bytes, record_id: str | None, create_row_filter: RowFilterFactory
    ) -> None:
        self.plan, self._key, self._record_id = plan, key, record_id
        self._create_row_filter = create_row_filter
        # Each of these caches is valid for one plan.
        self.transformer: BatchTransformer | None = None
        self._small_batch_transformer: SmallBatchTransformer | None = None
        self._cached_row_filter: tuple[TablePlan, RowFilter] | None = None

    def __reduce__(self) -> tuple[type[Self], tuple[TablePlan, bytes, str | None, RowFilterFactory]]:
        """Omit the caches from a pickle or a copy, since they hold native objects."""
        return type(self), (self.plan, self._key, self._record_id, self._create_row_filter)

    @property
    def row_filter(self) -> RowFilter:
        if self._cached_row_filter is None or self._cached_row_filter[0] is not self.plan:
            self._cached_row_filter = self.plan, self._create_row_filter(self.plan.columns)
        return self._cached_row_filter[1]

    def transform(self, source_batch: SourceBatch, *, has_scoring: bool) -> MaskedBatch:
        """Type and mask. With `has_scoring`, and in a record group, a row without a time is rejected."""
        if source_batch.position.is_empty():
            return MaskedBatch(source_batch.position, source_batch.rejected, {})
        if self._record_id is not None:
            source_batch = add_write_time(self.plan, source_batch, self._record_id)
        self.plan = infer_pending_columns(
            self.plan, source_batch.frame, source_batch.file_format, source_batch.conversions
        )
        needs_time = has_scoring or self._record_id is not None
        if (
            self.transformer is None
            or self.transformer.plan is not self.plan
            or self.transformer.needs_time != needs_time
        ):
            self.transformer = BatchTransformer(self.plan, self._key, needs_time=needs_time)
        precomputed = source_batch.precomputed
        masked_batch = (
            precomputed[1]
            if precomputed and precomputed[0] is self.transformer
            else self.transformer(source_batch)
        )
        return self.row_filter.filter_under_former_policy(source_batch, masked_batch, self.plan, self._key)

    def transform_small_batch(
        self, events: Sequence[Any], source: str, first_position: int
    ) -> tuple[ColumnBatch, dict[str, int]] | None:
        """Type and mask a few objects by the fast path.

        Return None if one is ineligible, erased or expired, or mentions an erased person.
        """
        if self.plan.config.is_upsert:
            return None
        if self._small_batch_transformer is None or self._small_batch_transformer.plan is not self.plan:
            self._small_batch_transformer = SmallBatchTransformer(
                self.plan, self._key, (self.plan.config.time, self._record_id)
            )
        row_filter = self.row_filter
        if row_filter.needs_raw_values:
            return None
        transformed = self._small_batch_transformer(events, source, first_position)
        if transformed and row_filter and row_filter.would_change(transformed[0].frame):
            return None
        return transformed
