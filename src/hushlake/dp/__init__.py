"""Differentially private statistics. docs/statistics.md is the manual."""

from hushlake.dp.budget import Accountant, Budget, BudgetExceeded, Compute
from hushlake.dp.cost import Cost
from hushlake.dp.metrics import (
    Metric,
    count,
    count_distinct,
    count_people,
    histogram,
    mean,
    median,
    parse_metric,
    quantiles,
    std,
    sum,
    variance,
)
from hushlake.dp.query import Query
from hushlake.dp.release import Release
from hushlake.dp.table import PrivateTable

__all__ = [
    "Accountant",
    "Budget",
    "BudgetExceeded",
    "Compute",
    "Cost",
    "Metric",
    "PrivateTable",
    "Query",
    "Release",
    "count",
    "count_distinct",
    "count_people",
    "histogram",
    "mean",
    "median",
    "parse_metric",
    "quantiles",
    "std",
    "sum",
    "variance",
]
