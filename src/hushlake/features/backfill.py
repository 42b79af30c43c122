"""Features for stored events, as batch functions that any engine can run."""

from functools import partial

import polars as pl

from hushlake.engines import Dataset
from hushlake.engines.batching import sort_by_row_number
from hushlake.features.plan import FeaturePlan
from hushlake.features.query import FeatureQuery

ARRIVAL = "<arrival>"


def backfill_dataset(query: FeatureQuery, events: Dataset, arrival: str) -> Dataset:
    """Return the SELECT's columns plus `arrival`, a numeric column that increases in arrival order."""
    schema = {name: dtype for name, dtype in events.schema.items() if name != arrival}
    plan = FeaturePlan(query, schema)
    events = events.select([*plan.columns, arrival])
    for grouping_index, grouping in enumerate(plan.groupings):
        events = events.map_by_key(grouping.keys, partial(_add_windows, plan, grouping_index, arrival))
    return events.map(partial(_select_outputs, plan, arrival))


def _add_windows(plan: FeaturePlan, grouping_index: int, arrival: str, events: pl.DataFrame) -> pl.DataFrame:
    from hushlake.features.bulk import compute_aggregates

    events = sort_by_row_number(events, arrival)
    return events.hstack(
        compute_aggregates(plan.groupings[grouping_index], plan.conform(events), events.height)
    )


def _select_outputs(plan: FeaturePlan, arrival: str, events: pl.DataFrame) -> pl.DataFrame:
    results = {a.name: events.get_column(a.name) for grouping in plan.groupings for a in grouping.aggregates}
    return plan.finish(events, plan.conform(events) | results).hstack([events.get_column(arrival)])
