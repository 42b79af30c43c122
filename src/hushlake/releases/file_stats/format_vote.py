"""Choose a file's date order and decimal mark by a differentially private vote among its people."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import polars as pl

from hushlake.dp.blocks import UNIT
from hushlake.dp.noise import NoiseBudget
from hushlake.engines.files import BufferedDataset
from hushlake.tables import as_text
from hushlake.tables.types.mixed import MIXED, is_native_fraction

_MIN_MARGIN = 3  # people
_ERROR_PROBABILITY = 1e-4


def _score_dates(text: pl.Series) -> pl.Series:
    small, large, separator = r"(?:0?[1-9]|1[0-2])", r"(?:1[3-9]|2\d|3[01])", r"[-/. ]+"
    day_first = text.str.contains(rf"^\D*{large}{separator}{small}{separator}\d\d")
    month_first = text.str.contains(rf"^\D*{small}{separator}{large}{separator}\d\d")
    return day_first.cast(pl.Int64) - month_first.cast(pl.Int64)


def _score_numbers(text: pl.Series) -> pl.Series:
    def has_decimal_mark(mark: str, other: str) -> pl.Series:
        pattern = rf"\d[{mark}](?:\d\d?|\d{{4,}})\D*$|^\D*0[{mark}]\d|\d[{other}]\d{{3}}[.,]\d"
        return text.str.contains(pattern).cast(pl.Int64)

    return has_decimal_mark(".", ",") - has_decimal_mark(",", ".")


@dataclass(frozen=True)
class Convention:
    option: str
    """The field of `ReadOptions` that declares it."""
    column_types: tuple[str, ...]
    choices: tuple[str, str]
    score_cells: Callable[[pl.Series], pl.Series]
    """1 for a cell that fits only the first choice, -1 for one that fits only the second."""
    epsilon_share: Fraction


CONVENTIONS = (
    Convention("date_order", ("date", "timestamp"), ("dmy", "mdy"), _score_dates, Fraction(1, 10)),
    Convention("decimal", ("int", "float"), (".", ","), _score_numbers, Fraction(1, 50)),
)


def run_vote(
    convention: Convention, rows: BufferedDataset, person: str, columns: list[str], epsilon: float | None
) -> str | None:
    """The choice with a clear majority, if any. Without `epsilon` it is exact, and NOT PRIVATE."""
    margin, threshold = float(_count_margin(convention, rows, person, columns)), float(_MIN_MARGIN)
    if epsilon is not None:
        noise = NoiseBudget("laplace", epsilon).calibrate_noise(1)
        (margin,) = noise.add(np.array([int(margin) * UNIT]))
        threshold = max(threshold, noise.scale * math.log(0.5 / _ERROR_PROBABILITY))
    return convention.choices[int(margin < 0)] if abs(margin) > threshold else None


def _count_margin(convention: Convention, rows: BufferedDataset, person: str, columns: list[str]) -> int:
    """People for the first choice minus people for the second. One person changes it by at most 1."""
    totals = []
    for batch in rows.batches():
        for name in columns:
            cells = batch[name].alias("")
            scores = convention.score_cells(as_text(cells))
            if cells.dtype == MIXED:  # Native JSON numbers do not indicate the format of the text cells.
                scores = scores.set(is_native_fraction(cells), 0)
            votes = pl.DataFrame({"person": batch[person], "score": scores}).drop_nulls()
            totals.append(votes.filter(pl.col("score") != 0).group_by("person").sum())
    return int(pl.concat(totals).group_by("person").sum()["score"].sign().sum()) if totals else 0
