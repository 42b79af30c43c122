"""Compute the noise that a query would receive, without reading rows or spending budget."""

import numpy as np
import polars as pl

from hushlake.dp.blocks import BRANCHES, Block
from hushlake.dp.estimates import get_sum_coefficients
from hushlake.dp.metrics import Metric
from hushlake.dp.plan import choose_plan
from hushlake.dp.planner import ReleasePlanner
from hushlake.dp.quantile_tree import LEVEL_SHARES
from hushlake.dp.query import Query
from hushlake.dp.rows import QueryBinding
from hushlake.errors import HushlakeError

_SCHEMA = {
    "column": pl.String,
    "noise": pl.String,
    "deviation": pl.Float64,
    "margin": pl.Float64,
    "unit": pl.String,
}


def preview_noise(query: Query, binding: QueryBinding) -> pl.DataFrame:
    planner = ReleasePlanner(query, binding)
    if planner.unbounded_sources or planner.unbounded_metrics:
        raise HushlakeError(
            "A dry run reads no rows, so it needs every bound: give max_partitions_contributed, "
            "max_contributions_per_partition and each metric's bounds."
        )
    plan = choose_plan(planner)
    rows_by_metric = {}
    for block, share in zip(plan.blocks, plan.shares, strict=True):
        noise_budget = plan.noise_budget.take_share(
            share * (LEVEL_SHARES[0] if block.kind == "quantiles" else 1)
        )
        noise = noise_budget.calibrate_noise(block.limit.get_sensitivity(noise_budget.power))
        for metric in block.metrics:
            factor, unit = _get_noise_factor(metric, block)
            names = binding.get_output_names(metric, block.bounds)
            rows_by_metric[metric] = [
                (name, noise.kind, noise.deviation * factor, noise.margin * factor, unit) for name in names
            ]
    output_rows = [row for metric in query.metrics for row in rows_by_metric[metric]]
    if threshold := plan.selection_rounds[-1][1] if plan.selection_rounds else plan.threshold:
        unit = f"needs about {threshold.level:,.0f} {'votes' if plan.selection_rounds else 'rows'}"
        output_rows.append(
            ("(selection)", threshold.noise.kind, threshold.noise.deviation, threshold.noise.margin, unit)
        )
    return pl.DataFrame(output_rows, schema=_SCHEMA, orient="row")


def _get_noise_factor(metric: Metric, block: Block) -> tuple[float, str]:
    """Return the metric's noise as a multiple of one slot's noise, and the text for the `unit` column."""
    if block.kind == "quantiles":
        return BRANCHES**0.5 / 2, "rows of rank, at least"
    if not block.bounds or block.kind == "histogram" or metric.kind == "count":
        return (block.degree + 1) ** 0.5, "absolute"
    if metric.kind == "sum":
        return float(np.linalg.norm(get_sum_coefficients(block))), "absolute"
    width, per_row = block.bounds[1] - block.bounds[0], "divide by the rows"
    if metric.kind == "mean":
        return width * 0.5**0.5, per_row
    return (width**2 * 0.4, per_row) if metric.kind == "variance" else (width * 0.8, per_row)
