"""Vector values. Each coordinate is a column with its own bounded sum, so no new mechanism is involved."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np

from hushlake.pipeline_dp.data_extractors import Extractor
from hushlake.pipeline_dp.object_encoding import convert_numbers


class NormKind(Enum):
    Linf = "linf"
    L0 = "l0"
    L1 = "l1"
    L2 = "l2"


@dataclass(frozen=True)
class VectorExtractor:
    """Extracts a row's vector and clips it to `max_norm`."""

    extract: Extractor
    size: int
    max_norm: float
    norm_kind: NormKind

    def __call__(self, row: Any) -> Sequence[Any]:
        """A value that is not a sequence of `size` items is missing: one row must not fail the release."""
        value = self.extract(row)
        items = value.tolist() if isinstance(value, np.ndarray) else value
        return items if isinstance(items, list | tuple) and len(items) == self.size else [None] * self.size

    def extract_matrix(self, rows: Sequence[Any]) -> np.ndarray:
        """Return one clipped vector per row. A coordinate that is not a finite number is 0."""
        numbers = convert_numbers([item for row in rows for item in self(row)]).to_numpy()
        matrix = np.where(np.isfinite(numbers), numbers, 0).reshape(len(rows), self.size)
        if self.norm_kind == NormKind.Linf:
            return matrix  # Each coordinate's sum clamps it.
        with np.errstate(over="ignore"):
            norms = np.linalg.norm(matrix, 1 if self.norm_kind == NormKind.L1 else 2, axis=1, keepdims=True)
        clipped: np.ndarray = matrix * (self.max_norm / np.maximum(norms, self.max_norm))
        return clipped
