"""Exact values for the data's owner to compare with a release. NOT PRIVATE."""

from functools import partial
from itertools import pairwise

import polars as pl

from hushlake.dp.metrics import Metric
from hushlake.dp.release import Release
from hushlake.dp.rows import PERSON, QueryBinding
from hushlake.engines import Dataset
from hushlake.tables import select_column


def compute_true_values(release: Release, binding: QueryBinding, rows: Dataset) -> pl.DataFrame:
    """The release's partitions and columns, with no bounds and no noise."""
    expressions: dict[str, tuple[pl.Expr, bool]] = {}
    for metric in release.query.metrics:
        candidate_bounds = [
            step.bounds for step in release.steps if step.bounds and step.columns and step.kind == metric.kind
        ]
        bounds = next(
            (
                candidate
                for candidate in candidate_bounds
                if binding.get_output_names(metric, candidate)[0] in release.columns
            ),
            metric.bounds,
        )
        edges = metric.edges(bounds) if metric.kind == "histogram" and bounds else ()
        expressions |= dict(
            zip(
                binding.get_output_names(metric, bounds),
                _build_expressions(metric, binding, edges),
                strict=True,
            )
        )
    aliased = [value.alias(f"m{index}") for index, (value, _) in enumerate(expressions.values())]
    grouped = rows.map_by_key(binding.keys, partial(_aggregate_by_key, binding.keys, aliased)).collect()
    if release.keys:
        keys = release.table.select(
            select_column(name).alias(key) for name, key in zip(release.keys, binding.keys, strict=True)
        )
    else:
        assert binding.partitions is not None
        keys = binding.partitions
    joined = keys.join(grouped, on=binding.keys, how="left", nulls_equal=True, maintain_order="left")
    columns = [joined[key].alias(name) for key, name in zip(binding.keys, release.keys, strict=False)]
    for index, (name, (_, defaults_to_zero)) in enumerate(expressions.items()):
        columns.append(
            (joined[f"m{index}"].fill_null(0) if defaults_to_zero else joined[f"m{index}"]).alias(name)
        )
    return pl.DataFrame(columns)


def _aggregate_by_key(keys: list[str], values: list[pl.Expr], rows: pl.DataFrame) -> pl.DataFrame:
    return rows.group_by(keys).agg(values)


def _build_expressions(
    metric: Metric, binding: QueryBinding, edges: tuple[float, ...]
) -> list[tuple[pl.Expr, bool]]:
    """Each column's expression, and whether it is 0 where there are no rows."""
    if not metric.column:
        return [(pl.len() if metric.kind == "count" else pl.col(PERSON).n_unique(), True)]
    values = pl.col(binding.get_value_column(metric) or "")
    if metric.kind == "distinct":
        return [(values.drop_nulls().n_unique(), True)]
    values = values.fill_nan(None)
    if metric.kind == "quantiles":
        return [(values.quantile(rank, "linear"), False) for rank in metric.ranks]
    if metric.kind == "histogram":
        bin_edges = [-float("inf"), *edges[1:-1], float("nan")]  # Polars orders NaN above infinity
        return [(((values >= low) & (values < high)).sum(), True) for low, high in pairwise(bin_edges)]
    expression_by_kind = {
        "sum": values.sum(),
        "mean": values.mean(),
        "variance": values.var(0),
        "std": values.std(0),
    }
    return [(expression_by_kind[metric.kind], metric.kind == "sum")]
