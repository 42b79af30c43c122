"""Compute the release for one query whose cost has already been charged."""

import math
from dataclasses import replace
from fractions import Fraction

import polars as pl

from hushlake.dp import findings
from hushlake.dp.bias import MetricFinding, widen_intervals
from hushlake.dp.blocks import Block
from hushlake.dp.bound_estimation import ONE_PER_PERSON
from hushlake.dp.checks import compare_heavy_contributors, count_outliers, measure_truncation
from hushlake.dp.cost import Cost
from hushlake.dp.keys import from_json_values, to_json_values
from hushlake.dp.measurement import Measurement, measure_blocks
from hushlake.dp.metrics import Metric
from hushlake.dp.plan import ReleasePlan, choose_plan, enable_outlier_counts, update_plan
from hushlake.dp.planner import ReleasePlanner
from hushlake.dp.query import Query
from hushlake.dp.release import Release
from hushlake.dp.release_data import BoundsFinding, BudgetStep
from hushlake.dp.rows import QueryBinding
from hushlake.dp.selection import select_partitions
from hushlake.dp.sums import SumReader
from hushlake.engines import Dataset

_COUNT_KINDS = ("count", "people", "distinct", "histogram")


def compute_release(query: Query, binding: QueryBinding, rows: Dataset, person: str) -> Release:
    """Estimate missing bounds, select partitions, measure the metrics and measure truncation.

    Each stage reads true sums only through `Noise.add`.
    """
    reader = SumReader(rows, binding.keys, query.sample_rows)
    planner = ReleasePlanner(query, binding)
    if not planner.choose_bounds(reader):
        return _build_stopped_release(planner, pl.DataFrame(schema=rows.schema).select(binding.keys), person)
    plan = choose_plan(planner)

    partitions, candidate_sums = binding.partitions, None
    if plan.selection_rounds:
        partitions, candidate_sums = select_partitions(reader, plan.selection_rounds)
    partition_count = None if partitions is None else len(partitions)
    if partition_count is not None:
        plan = update_plan(planner, plan, partition_count)
    plan = enable_outlier_counts(planner, plan)
    sums = reader.sum_blocks(plan.blocks, partitions)
    measurement = measure_blocks(plan, sums, partitions)
    if query.selects and query.metrics and planner.unbounded_sources:
        # One more pass gives a sensitivity of 1. With explicit limits, a release may have only one pass.
        (candidate_sums,) = reader.sum_blocks([Block("count", limit=ONE_PER_PERSON)], None)
    elif plan.threshold:
        candidate_sums = sums[0]

    reports: list[MetricFinding] = [
        *widen_intervals(planner, measurement),
        *(
            (findings.describe_missing_bounds(str(metric.column)), (metric,))
            for metric in query.metrics
            if metric not in measurement.estimates
        ),
        *compare_heavy_contributors(planner, reader, measurement),
        *count_outliers(sums, measurement, plan.noise_budget.power),
        *measure_truncation(planner, sums, measurement, partition_count, candidate_sums),
    ]
    if query.selects and measurement.partitions.is_empty():
        advice = "Give public partitions, coarser keys or a larger epsilon."
        reports.append((BoundsFinding(f"No partition had enough people to be released. {advice}", True), ()))
    table, steps = _build_table(planner, measurement), _build_steps(planner, plan)
    return Release(query, person, table, steps, _merge_findings(planner, measurement, reports))


def _build_stopped_release(planner: ReleasePlanner, no_partitions: pl.DataFrame, person: str) -> Release:
    """Return a release without numbers, which costs only the epsilon spent on estimating bounds."""
    query, partitions = planner.query, planner.binding.partitions
    measurement = Measurement(no_partitions if partitions is None else partitions)
    # The margin in the noise's calibration covers the floating-point error in this share.
    spent_share = Fraction(math.ceil(1000 * planner.budget.spent / planner.epsilon * (1 - 1e-12)), 1000)
    reports = [(findings.describe_early_stop(bool(query.joint_cost)), query.metrics)]
    return Release(
        query,
        person,
        _build_table(planner, measurement),
        (BudgetStep("bounds", float(spent_share)),),
        _merge_findings(planner, measurement, reports),
        reduced_cost=Cost(planner.laplace_epsilon * spent_share),
    )


def _get_output_names(planner: ReleasePlanner, metric: Metric, block: Block | None) -> list[str]:
    return planner.binding.get_output_names(metric, block.bounds if block else metric.bounds)


def _merge_findings(
    planner: ReleasePlanner, measurement: Measurement, reports: list[MetricFinding]
) -> tuple[BoundsFinding, ...]:
    """Return each distinct finding once, with the columns of all the metrics that it concerns."""
    metrics_by_finding: dict[BoundsFinding, set[Metric]] = {}
    for finding, metrics in reports:
        metrics_by_finding.setdefault(finding, set()).update(metrics)
    columns = [
        (metric, name)
        for metric in planner.query.metrics
        for name in _get_output_names(planner, metric, measurement.blocks.get(metric))
    ]
    return tuple(
        replace(finding, columns=tuple(name for metric, name in columns if metric in metrics))
        for finding, metrics in metrics_by_finding.items()
    )


def _build_steps(planner: ReleasePlanner, plan: ReleasePlan) -> tuple[BudgetStep, ...]:
    """Return the uses of the budget, each with its share."""
    bounds_share, check_share = planner.budget.spent_share, planner.budget.check_share
    remaining_share, kind = 1 - bounds_share - check_share, plan.noise_budget.kind
    steps = [BudgetStep("bounds", bounds_share), BudgetStep("check", check_share)]
    if plan.selection_rounds:
        block, last_threshold = plan.selection_rounds[-1]
        share = remaining_share * (1 - sum(plan.shares))
        steps.append(
            BudgetStep(
                "selection",
                share,
                kind,
                last_threshold.noise.scale,
                limit=block.limit,
                threshold=last_threshold.level,
            )
        )
    for block, share in zip(plan.blocks, plan.shares, strict=True):
        noise = plan.noise_budget.take_share(share).calibrate_noise(
            block.get_sensitivity(plan.noise_budget.power)
        )
        metrics = sorted(block.metrics, key=planner.query.metrics.index)
        names = tuple(name for metric in metrics for name in _get_output_names(planner, metric, block))
        threshold = plan.threshold.level if plan.threshold and block is plan.blocks[0] else None
        steps.append(
            BudgetStep(
                "values",
                remaining_share * share,
                kind,
                noise.scale,
                names,
                block.kind,
                block.limit,
                block.value_bounds,
                threshold,
                block.total_limit,
                block.centre if block.total_limit else 0.0,
            )
        )
    return tuple(step for step in steps if step.share)


def _build_table(planner: ReleasePlanner, measurement: Measurement) -> pl.DataFrame:
    partitions, estimates = measurement.partitions, measurement.estimates
    # Keys are copied value by value: a filtered Arrow column still holds the text of the rows it dropped.
    named_keys = zip(planner.binding.key_names, partitions, strict=False)
    columns = [from_json_values(name, to_json_values(keys), keys.dtype) for name, keys in named_keys]
    for metric in planner.query.metrics:
        dtype = pl.Int64 if metric.kind in _COUNT_KINDS else pl.Float64
        for column_index, name in enumerate(
            _get_output_names(planner, metric, measurement.blocks.get(metric))
        ):
            for component, suffix in enumerate(("", "_low", "_high")):
                values = (
                    estimates[metric][column_index][component]
                    if metric in estimates
                    else [None] * len(partitions)
                )
                columns.append(pl.Series(values).cast(dtype).alias(name + suffix))
    return pl.DataFrame(columns)
