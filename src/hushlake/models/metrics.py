"""Evaluation metrics of a binary classifier."""

from dataclasses import dataclass
from datetime import datetime

import numpy as np
from numpy.typing import NDArray

from hushlake.models.inputs import Floats

CURVE_POINTS = 200


@dataclass(frozen=True)
class Metrics:
    """A model's quality on the test set: the latest rows, which influenced neither trees nor threshold."""

    pr_auc: float
    """Average precision. A random classifier scores the share of positives, and a perfect model 1."""
    precision: float
    """The share of flagged rows that are positive; 0 if none is flagged."""
    recall: float
    """The share of positive rows that are flagged."""
    rows: int
    """All labelled rows, including the test set."""
    positives: int
    test_rows: int
    test_positives: int
    split_time: datetime
    """The test set is the rows from this time on."""


@dataclass(frozen=True)
class PrecisionRecallCurve:
    """Precision and recall when rows are flagged from each distinct score up, highest score first."""

    thresholds: Floats
    precision: Floats
    recall: Floats

    @classmethod
    def from_scores(cls, scores: Floats, labels: NDArray[np.bool_]) -> PrecisionRecallCurve:
        order = np.argsort(-scores)
        ranked = scores[order]
        last_of_ties = np.flatnonzero(np.append(ranked[1:] != ranked[:-1], True))
        true_positives = np.cumsum(labels[order])[last_of_ties]
        return cls(
            ranked[last_of_ties], true_positives / (last_of_ties + 1), true_positives / true_positives[-1]
        )

    def compute_area(self) -> float:
        return float(np.diff(self.recall, prepend=0) @ self.precision)

    def get_precision_recall(self, threshold: float) -> tuple[float, float]:
        """Return (precision, recall) when scores at or above `threshold` are flagged."""
        last = np.count_nonzero(self.thresholds >= threshold) - 1
        return (float(self.precision[last]), float(self.recall[last])) if last >= 0 else (0.0, 0.0)

    def find_best_threshold(self) -> float:
        """Return the midpoint between the score with the best F1 and the next lower score, for a margin on
        both sides.
        """
        f1 = self.precision * self.recall / np.maximum(self.precision + self.recall, 1e-300)
        best = int(f1.argmax())
        return float(np.append(self.thresholds, 0)[best : best + 2].mean())

    def sample_points(self) -> tuple[tuple[float, float], ...]:
        """Return at most `CURVE_POINTS` (recall, precision) points for plotting."""
        points = np.unique(np.searchsorted(self.recall, np.linspace(1e-12, 1, CURVE_POINTS)))
        return tuple(zip(self.recall[points].tolist(), self.precision[points].tolist(), strict=True))
