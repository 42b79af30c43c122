"""The state of all windows of one query, and type promotion between batches.

Types are inferred per batch upstream: an amount may be an integer in one batch and a float in the next, a
column may be all null, and a key may arrive as a number or as text.
"""

from dataclasses import dataclass, field

import polars as pl

from hushlake.errors import HushlakeError
from hushlake.features import labels
from hushlake.features.aggregates import EncodedBatch
from hushlake.features.codes import get_compute_type
from hushlake.features.formulas import Columns, Types
from hushlake.features.plan import FeaturePlan
from hushlake.features.query import FeatureQuery
from hushlake.features.windows import KeyedWindows
from hushlake.tables.types.times import TIMESTAMP

_MAX_CACHED_PLANS = 256
_PROMOTION_ORDERS: list[list[pl.DataType]] = [
    [pl.Boolean(), pl.Int64(), pl.Float64()],
    [pl.Date(), TIMESTAMP],
]


@dataclass
class WindowState:
    plan: FeaturePlan  # its types are the widest that each column has had
    windows: list[KeyedWindows]
    _plans: dict[tuple[object, ...], FeaturePlan] = field(default_factory=dict)

    @classmethod
    def from_schema(cls, query: FeatureQuery, schema: Types) -> WindowState:
        plan = FeaturePlan(query, query.pad_schema(schema))
        return cls(
            plan, [KeyedWindows(grouping, extra_lane_count=bool(plan.labels)) for grouping in plan.groupings]
        )

    def resolve_schema(self, schema: Types) -> tuple[FeaturePlan, WindowState]:
        """Return the plan for a batch with `schema`, and its state: `self`, or a copy if a type is
        promoted.
        """
        signature = tuple(schema.items())
        if plan := self._plans.get(signature):
            return plan, self
        query, types = self.plan.query, self.plan.types
        keys = {key for grouping in self.plan.groupings for key in grouping.keys}
        promoted_types = {
            name: _promote_type(name, old, schema.get(name, old), name in keys) for name, old in types.items()
        }
        plan = FeaturePlan(query, query.pad_schema({**schema, **types, **schema}), promoted_types)
        if new_columns := plan.types.keys() - types.keys():
            raise HushlakeError(
                f"The new column {min(new_columns)!r} would change what the SQL means. Drop it."
            )
        if plan.types != types:
            return plan, WindowState(
                plan, list(map(KeyedWindows.with_types, self.windows, plan.groupings, strict=True))
            )
        if len(self._plans) >= _MAX_CACHED_PLANS:
            self._plans.clear()
        self._plans[signature] = plan
        return plan, self

    def encode(self, columns: Columns, height: int) -> list[EncodedBatch]:
        batches = [windows.encode(columns, height) for windows in self.windows]
        if self.plan.labels:
            identities = labels.hash_identities(self.plan, columns, batches[0].lanes[0])
            for batch in batches:
                batch.lanes[-1] = identities
        return batches


def _promote_type(name: str, old: pl.DataType, new: pl.DataType, is_key: bool) -> pl.DataType:
    new = get_compute_type(new)
    if new in (old, pl.Null) or old == pl.Null:
        return new if old == pl.Null else old
    for promotion_order in _PROMOTION_ORDERS:
        if old in promotion_order and new in promotion_order and not is_key:
            return max(old, new, key=promotion_order.index)
    if is_key and all(dtype == pl.String or dtype.is_numeric() for dtype in (old, new)):
        return pl.String()
    raise HushlakeError(f"{name!r} held {old} in earlier events, and {new} in these. Convert it first.")
