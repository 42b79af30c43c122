"""PipelineDP's interface on `hushlake.dp`: `import hushlake.pipeline_dp as pipeline_dp`.

Modules have PipelineDP's names, since programs import from them. docs/pipeline-dp.md lists the differences.
"""

from importlib import import_module
from typing import Any

from hushlake.pipeline_dp import dataframes
from hushlake.pipeline_dp.aggregate_params import (
    AggregateParams,
    CountParams,
    MeanParams,
    Metric,
    Metrics,
    NoiseKind,
    PartitionSelectionStrategy,
    PrivacyIdCountParams,
    SelectPartitionsParams,
    SelectPrivatePartitionsParams,
    SumParams,
    VarianceParams,
)
from hushlake.pipeline_dp.beam_backend import BeamBackend
from hushlake.pipeline_dp.budget_accounting import (
    BudgetAccountant,
    NaiveBudgetAccountant,
    PLDBudgetAccountant,
)
from hushlake.pipeline_dp.data_extractors import DataExtractors
from hushlake.pipeline_dp.dp_engine import DPEngine
from hushlake.pipeline_dp.errors import reject_attribute
from hushlake.pipeline_dp.pipeline_backend import LocalBackend, PipelineBackend
from hushlake.pipeline_dp.private_contribution_bounds import (
    CalculatePrivateContributionBoundsParams,
    PrivateContributionBounds,
)
from hushlake.pipeline_dp.report_generator import ExplainComputationReport
from hushlake.pipeline_dp.spark_rdd_backend import SparkRDDBackend
from hushlake.pipeline_dp.vectors import NormKind

__all__ = [
    "AggregateParams",
    "BeamBackend",
    "BudgetAccountant",
    "CalculatePrivateContributionBoundsParams",
    "CountParams",
    "DPEngine",
    "DataExtractors",
    "ExplainComputationReport",
    "LocalBackend",
    "MeanParams",
    "Metric",
    "Metrics",
    "NaiveBudgetAccountant",
    "NoiseKind",
    "NormKind",
    "PLDBudgetAccountant",
    "PartitionSelectionStrategy",
    "PipelineBackend",
    "PrivacyIdCountParams",
    "PrivateContributionBounds",
    "SelectPartitionsParams",
    "SelectPrivatePartitionsParams",
    "SparkRDDBackend",
    "SumParams",
    "VarianceParams",
    "dataframes",
]


def __getattr__(name: str) -> Any:
    if name not in ("MakePrivate", "PrivatePCollection"):  # Imported on first use, since they need Beam.
        reject_attribute(__name__, name)
    return getattr(import_module(f"{__name__}.private_beam"), name)
