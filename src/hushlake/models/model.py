"""A trained model: scores, explanations, and its stored form."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from hushlake.errors import HushlakeError
from hushlake.models.inputs import Floats, to_matrix, to_xgboost_matrix
from hushlake.models.metrics import Metrics
from hushlake.tables import to_frame
from hushlake.tables.column_batch import ColumnBatch

if TYPE_CHECKING:
    import xgboost

    from hushlake.models.forest import Forest

FORMAT = 1
CHUNK_ROWS = 16_384
BASELINE = "_baseline"


@dataclass(frozen=True)
class TreeEnsemble:
    """Boosted trees over named inputs. Scoring is safe across threads, and does not load XGBoost."""

    features: tuple[str, ...]
    booster: dict[str, Any] = field(repr=False)
    """XGBoost's own JSON model, which any XGBoost can load."""

    def predict(self, frame: Any) -> Floats:
        """Each row's probability of being positive. Columns are found by name, and others are ignored."""
        rows, forest = (
            frame if isinstance(frame, ColumnBatch) else ColumnBatch.from_frame(to_frame(frame)),
            self._forest,
        )

        def score(part: pl.DataFrame | ColumnBatch) -> Floats:
            return forest.predict_probabilities(to_matrix(part, self.features))

        if rows.height <= CHUNK_ROWS:
            return score(rows)
        with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
            return np.concatenate(list(pool.map(score, rows.frame.iter_slices(CHUNK_ROWS))))

    def predict_matrix(self, values: ArrayLike) -> Floats:
        """Predict for numeric rows in `features` order, on the calling thread. NaN or None is a missing
        value.
        """
        try:
            rows = np.asarray(values, np.float64, order="C")
        except TypeError, ValueError, OverflowError:
            rows = np.empty(0)
        if rows.ndim != 2 or rows.shape[1] != len(self.features):
            raise HushlakeError(
                f"The model takes rows of {len(self.features)} numbers: {', '.join(self.features)}."
            )
        return self._forest.predict_probabilities(rows)

    def explain(self, frame: Any) -> pl.DataFrame:
        """What each feature adds to each row's log-odds (its SHAP value), in a column of the feature's name.

        With the last column, `_baseline`, a row adds up to the log-odds of its score.
        """
        import xgboost

        values = to_xgboost_matrix(to_frame(frame), self.features)
        schema = dict.fromkeys((*self.features, BASELINE), pl.Float64)
        if not len(values):
            return pl.DataFrame(schema=schema)
        contributions = self._xgboost.predict(xgboost.DMatrix(values), pred_contribs=True)
        return pl.DataFrame(contributions.astype(np.float64), schema, orient="row")

    def importance(self) -> dict[str, float]:
        """Each feature's share of the loss that the trees removed in training, greatest first."""
        gains = np.zeros(len(self.features))
        for tree in self.booster["learner"]["gradient_booster"]["model"]["trees"]:
            splits = np.array(tree["left_children"]) >= 0
            np.add.at(gains, np.array(tree["split_indices"])[splits], np.array(tree["loss_changes"])[splits])
        return {
            self.features[i]: float(gains[i] / (gains.sum() or 1)) for i in np.argsort(-gains, stable=True)
        }

    @cached_property
    def _forest(self) -> Forest:
        from hushlake.models.forest import Forest

        return Forest(self.booster, len(self.features))

    @cached_property
    def _xgboost(self) -> xgboost.Booster:
        import xgboost

        return xgboost.Booster(model_file=bytearray(json.dumps(self.booster), "ascii"))


@dataclass(frozen=True)
class Model(TreeEnsemble):
    """What `train` returns. A row is flagged when `model.predict(frame) >= model.threshold`."""

    threshold: float
    metrics: Metrics
    curve: tuple[tuple[float, float], ...] = field(repr=False)
    """Points of (recall, precision) on the test set."""

    def chart(self) -> bytes:
        """A PNG of the precision-recall curve and the most important features."""
        from hushlake.models.chart import draw_chart

        return draw_chart(self.curve, self.metrics, self.threshold, self.importance())

    def to_json(self) -> str:
        """The whole model as plain data: loading it runs no code."""
        stored = {
            "format": FORMAT,
            "features": self.features,
            "threshold": self.threshold,
            "metrics": asdict(self.metrics),
            "curve": self.curve,
            "booster": self.booster,
        }
        return json.dumps(stored, default=datetime.isoformat, separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str | bytes) -> Model:
        """Load the output of `to_json`. A corrupt model raises here, not at its first prediction."""
        try:
            stored = json.loads(text)
            if stored["format"] > FORMAT:
                raise HushlakeError(
                    f"This model is in format {stored['format']}, and this hushlake reads up to {FORMAT}. "
                    "Upgrade hushlake, or train the model again."
                )
            split_time = datetime.fromisoformat(stored["metrics"]["split_time"])
            metrics = Metrics(**stored["metrics"] | {"split_time": split_time})
            curve = tuple((recall, precision) for recall, precision in stored["curve"])
            model = cls(
                tuple(stored["features"]), stored["booster"], float(stored["threshold"]), metrics, curve
            )
            _ = model._forest
        except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError) as error:
            raise HushlakeError("This is not a hushlake model, or it is damaged. Train it again.") from error
        return model
