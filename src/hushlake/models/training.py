"""Trains XGBoost on earlier rows and evaluates it on the latest ones."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushlake.errors import HushlakeError, build_unknown_name_error
from hushlake.models.inputs import to_matrix, to_xgboost_matrix
from hushlake.models.metrics import Metrics, PrecisionRecallCurve
from hushlake.models.model import BASELINE, Model, TreeEnsemble
from hushlake.tables import to_frame
from hushlake.tables.types.times import TIMESTAMP

MIN_ROWS_PER_CLASS = 5  # rows of each class to learn from, or to choose a threshold on
DEFAULT_THRESHOLD = 0.25
_MIN_ROWS_FOR_THREADS = 20_000  # With fewer rows, XGBoost's threads mostly spin-wait.


@dataclass(frozen=True)
class Settings:
    """How to train. The depth, rate and rounds are those of AWS's article."""

    depth: int = 5
    """Deeper trees learn finer combinations, need more positives, and score more slowly."""
    learning_rate: float = 0.2
    rounds: int = 100
    """The number of trees."""
    test_share: float = 0.1
    """The latest share of rows, held out to evaluate the model."""
    threshold: float | None = None
    """Scores from here up are flagged. Left out, it is the one with the best F1 on the last tenth of the rows
    before the test part, which the trees then do not see; or 0.25 if those hold too few of a class."""
    monotone: Mapping[str, int] = field(default_factory=dict)
    """By feature: 1 if a greater value may never lower the score, -1 if it may never raise it. This extends
    a trend beyond the training range: for example, an even shorter gap never gets a lower score."""

    def __post_init__(self) -> None:
        for is_valid, rule in (
            (1 <= self.depth <= 16, "depth must be from 1 to 16"),
            (0 < self.learning_rate <= 1, "learning_rate must be over 0 and at most 1"),
            (self.rounds >= 1, "rounds must be 1 or more"),
            (0 < self.test_share < 1, "test_share must be between 0 and 1"),
            (self.threshold is None or 0 <= self.threshold <= 1, "threshold must be from 0 to 1"),
            (set(self.monotone.values()) <= {-1, 0, 1}, "monotone takes 1 (rising) or -1 (falling)"),
        ):
            if not is_valid:
                raise HushlakeError(f"The model's {rule}.")


def train(inputs: Any, labels: pl.Series, times: pl.Series, settings: Settings | None = None) -> Model:
    """Learn `labels` (0 and 1, or booleans) from every column of `inputs` (numbers, booleans or durations).

    Rows may come in any order: `times` (dates or timestamps, UTC if without a zone) puts the latest in the
    test part, and rows with one time stay on one side. Rows with a null label are left out. Null and NaN
    inputs are missing values, for which each split learns a side; an infinity is a very large number.
    The same rows and settings give the same model.
    """
    settings, frame = settings or Settings(), to_frame(inputs)
    features = tuple(frame.columns)
    _validate_inputs(frame, labels, times, settings)
    labels, times = labels.alias(""), times.alias("")  # Series methods read a name like ^a$ as a pattern
    is_labelled = labels.is_not_null()
    if labels.has_nulls():
        frame, labels, times = (
            frame.filter(is_labelled),
            labels.filter(is_labelled),
            times.filter(is_labelled),
        )
    positive = labels.cast(pl.Boolean).to_numpy()
    _require_both_classes(positive, MIN_ROWS_PER_CLASS + 1, "The labelled rows")
    timestamps = times.cast(TIMESTAMP)
    ticks = timestamps.to_physical().to_numpy()

    is_test = _select_latest(ticks, np.ones(len(ticks), bool), settings.test_share)
    _require_both_classes(positive[~is_test], MIN_ROWS_PER_CLASS, "The rows before the test part")
    _require_both_classes(
        positive[is_test], 1, f"The latest {settings.test_share:.0%} of rows, which test the model,"
    )
    is_validation = _select_latest(ticks, ~is_test, 0.1)
    tune_threshold = (
        settings.threshold is None
        and min(
            _count_minority_class(positive[is_validation]),
            _count_minority_class(positive[~is_test & ~is_validation]),
        )
        >= MIN_ROWS_PER_CLASS
    )
    is_training = ~is_test & ~is_validation if tune_threshold else ~is_test
    training_rows = frame.filter(is_training)
    _validate_has_values(training_rows)
    trees = TreeEnsemble(features, _train_booster(training_rows, positive[is_training], settings))

    threshold = DEFAULT_THRESHOLD if settings.threshold is None else settings.threshold
    if tune_threshold:
        threshold = PrecisionRecallCurve.from_scores(
            trees.predict(frame.filter(is_validation)), positive[is_validation]
        ).find_best_threshold()
    curve = PrecisionRecallCurve.from_scores(trees.predict(frame.filter(is_test)), positive[is_test])
    split_time = timestamps.filter(is_test).min()
    assert isinstance(split_time, datetime)
    counts = len(positive), int(positive.sum()), int(is_test.sum()), int(positive[is_test].sum())
    metrics = Metrics(curve.compute_area(), *curve.get_precision_recall(threshold), *counts, split_time)
    return Model(features, trees.booster, threshold, metrics, curve.sample_points())


def _validate_inputs(frame: pl.DataFrame, labels: pl.Series, times: pl.Series, settings: Settings) -> None:
    if not frame.width:
        raise HushlakeError("The model has no input columns. Give it at least one feature.")
    if BASELINE in frame:
        raise HushlakeError(f"The name {BASELINE!r} is taken by explanations. Rename that feature.")
    to_matrix(frame.head(0), frame.columns)
    for name in settings.monotone:
        if name not in frame.columns:
            raise build_unknown_name_error("feature to constrain", name, frame.columns)
    if not frame.height == len(labels) == len(times):
        raise HushlakeError(
            f"There are {frame.height} rows of inputs, {len(labels)} labels and {len(times)} times. "
            "Give one label and one time for each row."
        )
    numeric = labels.dtype.is_numeric() or labels.dtype in (pl.Boolean, pl.Null)
    if not numeric or not labels.alias("").cast(pl.Float64).is_in([0.0, 1.0]).all():
        raise HushlakeError(
            f"The label {labels.name!r} holds values other than 0 and 1, or true and false. Compute such a "
            "column from it, as in status = 'fraud', and make that the label."
        )
    if (
        times.dtype not in (pl.Datetime, pl.Date)
        or times.alias("").filter(labels.alias("").is_not_null()).has_nulls()
    ):
        raise HushlakeError(
            f"The time {times.name!r} must be a date or timestamp in every labelled row, so that the model "
            "is tested on the latest ones. Set its type, or leave out the rows without one."
        )


def _validate_has_values(frame: pl.DataFrame) -> None:
    for name in frame.columns:
        if np.isnan(to_matrix(frame, [name])).all():
            raise HushlakeError(
                f"Input {name!r} is null in all {frame.height:,} training rows. Check the columns and join "
                "keys that it is computed from, or leave it out of the inputs."
            )


def _select_latest(ticks: NDArray[np.int64], mask: NDArray[np.bool_], share: float) -> NDArray[np.bool_]:
    """Return a mask of about the latest `share` of the rows in `mask`. Rows with equal times are
    not split.
    """
    times = ticks[mask]
    cutoff = np.quantile(times, 1 - share, method="higher")
    if cutoff == times.min():
        cutoff += 1
    latest: NDArray[np.bool_] = mask & (ticks >= cutoff)
    return latest


def _count_minority_class(positive: NDArray[np.bool_]) -> int:
    return int(min(positive.sum(), (~positive).sum()))


def _require_both_classes(positive: NDArray[np.bool_], min_count: int, subset: str) -> None:
    if _count_minority_class(positive) < min_count:
        raise HushlakeError(
            f"{subset} hold {positive.sum()} positive and {(~positive).sum()} negative labels, and need at "
            f"least {min_count} of each. Train on more rows over a longer time, or change test_share."
        )


def _train_booster(frame: pl.DataFrame, positive: NDArray[np.bool_], settings: Settings) -> dict[str, Any]:
    import xgboost

    threads = 1 if frame.height < _MIN_ROWS_FOR_THREADS else -1
    parameters: dict[str, Any] = {
        "nthread": threads,
        "objective": "binary:logistic",
        "max_depth": settings.depth,
        "eta": settings.learning_rate,
        # By default XGBoost starts from the share of positives. If that is tiny, so is the curvature: large
        # groups of rows overshoot permanently, and small ones never reach the minimum child weight.
        "base_score": 0.5,
    }
    if settings.monotone:
        parameters["monotone_constraints"] = tuple(settings.monotone.get(name, 0) for name in frame.columns)
    data = xgboost.QuantileDMatrix(to_xgboost_matrix(frame, frame.columns), positive, nthread=threads)
    booster: dict[str, Any] = json.loads(xgboost.train(parameters, data, settings.rounds).save_raw("json"))
    return booster
