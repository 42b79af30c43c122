"""The PipelineDP program that every back end is timed on, with that library or with hushlake's import."""

from importlib import import_module
from operator import itemgetter


def aggregate(
    module,
    backend,
    data,
    partitions=4,
    rows=2,
    metrics=("count", "sum", "mean"),
    public=None,
    noise="laplace",
    high=200,
):
    """`data` holds (person, merchant, amount). `backend` makes one from the imported module."""
    pipeline_dp = import_module(module)
    metrics_by_name = {name: getattr(pipeline_dp.Metrics, name.upper()) for name in ("count", "sum", "mean")}
    metrics_by_name |= {"p50": pipeline_dp.Metrics.PERCENTILE(50), "p90": pipeline_dp.Metrics.PERCENTILE(90)}
    accountant = pipeline_dp.NaiveBudgetAccountant(total_epsilon=1, total_delta=1e-6)
    params = pipeline_dp.AggregateParams(
        metrics=[metrics_by_name[name] for name in metrics],
        noise_kind=getattr(pipeline_dp.NoiseKind, noise.upper()),
        max_partitions_contributed=partitions,
        max_contributions_per_partition=rows,
        **({} if metrics == ["count"] else {"min_value": 0, "max_value": high}),
    )
    extractors = pipeline_dp.DataExtractors(*map(itemgetter, range(3)))
    engine = pipeline_dp.DPEngine(accountant, backend(pipeline_dp))
    result = engine.aggregate(data, params, extractors, public_partitions=public)
    accountant.compute_budgets()
    return result


def iter_tuples(table):
    """An Arrow table's rows."""
    return zip(*(column.to_pylist() for column in table.columns), strict=True)
