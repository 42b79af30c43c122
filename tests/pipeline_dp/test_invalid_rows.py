"""One row never changes how the others are read, and what is not implemented is refused by name."""

import importlib
from decimal import Decimal
from fractions import Fraction
from itertools import product

import numpy as np
import pytest

from hushlake import HushlakeError, pipeline_dp
from hushlake.pipeline_dp.portable_encoding import PortableEncoding

VALUES = [
    1,
    2.5,
    True,
    None,
    "3",
    "n/a",
    b"4",
    10**400,
    Decimal("1.5"),
    Fraction(1, 3),
    [5],
    {"a": 1},
    (6, [7]),
]
VALUES += [np.timedelta64(300, "s"), np.timedelta64("NaT", "s"), np.datetime64("2024-01-01"), np.float32(0.1)]
EXTRACTORS = pipeline_dp.DataExtractors(lambda row: row, lambda row: row, lambda row: row)


@pytest.mark.parametrize("public", [None, [1, "3"]])
def test_added_row_changes_no_other_row(public):
    def extract_locally(rows):
        return pipeline_dp.LocalBackend().extract(rows, EXTRACTORS, public).data

    for extract, (value, added) in product(
        [extract_locally, PortableEncoding(EXTRACTORS, public).encode_rows], product(VALUES, VALUES)
    ):
        assert extract([value, added])[:1].equals(extract([value])), (value, added)


def test_duration_is_converted_in_mixed_column():
    rows = [np.timedelta64(300, "s"), "n/a"]
    assert pipeline_dp.LocalBackend().extract(rows, EXTRACTORS, None).data.row(0)[-1] == 300


@pytest.mark.parametrize(
    "path",
    [
        "PreAggregateExtractors",
        "aggregate_params.AddDPNoiseParams",
        "data_extractors.PreAggregateExtractors",
        "dataframes.SparkConverter",
        "dataset_histograms.computing_histograms",
    ],
)
def test_unimplemented_name_is_refused(path):
    module, _, name = f"hushlake.pipeline_dp.{path}".rpartition(".")
    with pytest.raises(HushlakeError, match=f"{name} is not supported"):
        getattr(importlib.import_module(module), name)
    assert not hasattr(pipeline_dp, "misspelt")
