"""`Query`: an immutable description of one aggregation. Its field names are stored in ledgers."""

import json
import re
from collections.abc import Iterable, Sequence, Sized
from dataclasses import asdict, dataclass, fields
from fractions import Fraction
from itertools import islice
from numbers import Integral
from types import EllipsisType
from typing import Any

import numpy as np

from hushlake.dp.cost import Amount, Cost, to_fraction
from hushlake.dp.metrics import Metric, parse_metric
from hushlake.errors import HushlakeError, build_unknown_name_error
from hushlake.tables import select_column, to_frame

MAX_PUBLIC_PARTITIONS = 10_000_000
NOISE_KINDS = ("laplace", "gaussian")
MAX_LIMIT = 2**24
Key = str | int | float | bool | None


@dataclass(frozen=True, init=False)
class Query:
    """One aggregation, or with no metrics a selection of partitions. Frozen and hashable."""

    by: tuple[str, ...]
    """The keys: columns or row-wise SQL, optionally with `AS name`."""
    metrics: tuple[Metric, ...]
    where: str | None
    public_partitions: tuple[tuple[Key, ...], ...] | None
    """The keys to report, known without the data. None: selected privately, which drops small ones."""
    max_partitions_contributed: int | None
    """The maximum partitions per person, chosen at random. A higher value drops less and adds more noise."""
    max_contributions_per_partition: int | None
    """The maximum total weight of a person's rows in one partition, with the same trade-off."""
    max_contributions: int | None
    """The maximum total weight of a person's rows over all partitions, with the same trade-off."""
    sample_rows: bool
    """Enforce the per-partition limit by sampling rows, instead of scaling down the weight of every row."""
    min_people: int
    """Never select a partition with fewer people, whatever the noise."""
    noise: str | None
    """"laplace" or "gaussian". None: the more accurate."""
    bounds_share: Fraction | None
    """The maximum share of epsilon for choosing bounds, or for measuring how much explicit ones truncate."""
    epsilon: Fraction | None
    delta: Fraction | None
    weight: Fraction | None
    """An alternative to `epsilon`: this query's weight when `PrivateTable.run` divides its budget."""
    composition: str | None
    """"gaussian" if the whole release is calibrated to one Gaussian cost. The budget sets it."""
    joint_cost: Cost | None
    """The cost of this query together with the others that were known in advance. The budget sets it."""

    def __init__(
        self,
        by: str | Iterable[str] | None = None,
        metrics: Metric | str | Iterable[Metric | str] = (),
        *,
        where: str | None = None,
        public_partitions: Any = None,
        max_partitions_contributed: int | None = None,
        max_contributions_per_partition: int | None = None,
        max_contributions: int | None = None,
        sample_rows: bool = False,
        min_people: int | None = None,
        noise: str | None = None,
        bounds_share: Amount | None = None,
        epsilon: Amount | None = None,
        delta: Amount | None = None,
        weight: Amount | None = None,
        composition: str | None = None,
        joint_cost: Cost | None = None,
    ) -> None:
        keys = tuple(_to_list(by))
        if not all(isinstance(text, str) and text.strip() for text in (*keys, *_to_list(where))):
            raise HushlakeError("by and where take columns' names or row-wise SQL, as text.")
        bounds = {
            "max_partitions_contributed": max_partitions_contributed,
            "max_contributions_per_partition": max_contributions_per_partition,
            "max_contributions": max_contributions,
            "min_people": 1 if min_people is None else min_people,
        }
        amounts = {"bounds_share": bounds_share, "epsilon": epsilon, "delta": delta, "weight": weight}
        vars(self).update(
            {name: _validate_limit(value, name) for name, value in bounds.items()},
            **{name: None if value is None else to_fraction(value, name) for name, value in amounts.items()},
            by=keys,
            composition=composition,
            joint_cost=joint_cost,
            metrics=tuple(dict.fromkeys(map(_to_metric, _to_list(metrics)))),
            where=where,
            public_partitions=None
            if public_partitions is None
            else _normalize_partitions(public_partitions, keys),
            sample_rows=bool(sample_rows),
            noise=None if noise in (None, "auto") else str(noise).lower(),
        )
        self._validate_options()

    def _validate_options(self) -> None:
        if self.noise not in (None, *NOISE_KINDS):
            raise build_unknown_name_error("noise", str(self.noise), NOISE_KINDS)
        problems = {
            "Give at least one metric, such as dp.count().": not self.metrics and not self.selects,
            "min_people applies to private selection. Give by, and no public partitions.": self.min_people > 1
            and not self.selects,
            "sample_rows needs max_contributions_per_partition.": self.sample_rows
            and not self.max_contributions_per_partition,
            "epsilon must be at least 1e-6.": self.epsilon is not None and self.epsilon < Fraction(1, 10**6),
            "delta must be 0, or from 1e-100 to below 1. Try 1e-6.": self.delta
            and not 1e-100 <= float(self.delta) < 1,
            "bounds_share must be at most 0.9.": (self.bounds_share or 0) > Fraction(9, 10),
            'composition takes only "gaussian", which excludes Laplace noise.': self.composition
            and (self.composition != "gaussian" or self.noise == "laplace"),
            "weight must be above 0.": self.weight == 0,
            "Give epsilon or weight, not both.": self.weight and self.epsilon,
        }
        for message, is_violated in problems.items():
            if is_violated:
                raise HushlakeError(message)

    @property
    def selects(self) -> bool:
        """Whether the partitions must be selected privately."""
        return bool(self.by) and self.public_partitions is None

    @property
    def cost(self) -> Cost:
        if self.epsilon is None:
            raise HushlakeError("This query has no epsilon yet. Give one, such as epsilon=1.")
        return Cost(self.epsilon, self.delta or 0)

    def replace(
        self,
        *,
        by: str | Iterable[str] | EllipsisType | None = ...,
        metrics: Metric | str | Iterable[Metric | str] | EllipsisType = ...,
        where: str | EllipsisType | None = ...,
        public_partitions: Any = ...,
        max_partitions_contributed: int | EllipsisType | None = ...,
        max_contributions_per_partition: int | EllipsisType | None = ...,
        max_contributions: int | EllipsisType | None = ...,
        sample_rows: bool | EllipsisType = ...,
        min_people: int | EllipsisType | None = ...,
        noise: str | EllipsisType | None = ...,
        bounds_share: Amount | EllipsisType | None = ...,
        epsilon: Amount | EllipsisType | None = ...,
        delta: Amount | EllipsisType | None = ...,
        weight: Amount | EllipsisType | None = ...,
        composition: str | EllipsisType | None = ...,
        joint_cost: Cost | EllipsisType | None = ...,
    ) -> Query:
        """Return a copy with the given fields changed."""
        changes = {name: value for name, value in locals().items() if value is not ... and name != "self"}
        return Query(**(vars(self) | changes))

    def to_json(self) -> str:
        """Return the canonical JSON. Unset options are omitted, so adding an option does not change it."""
        options = {field.name: getattr(self, field.name) for field in fields(self)}
        options["metrics"] = [{k: v for k, v in asdict(metric).items() if v} for metric in self.metrics]
        options["joint_cost"] = self.joint_cost and asdict(self.joint_cost)
        options = {name: value for name, value in options.items() if value is not None and value is not False}
        return json.dumps(options, sort_keys=True, separators=(",", ":"), default=str)

    @classmethod
    def from_json(cls, text: str) -> Query:
        options = json.loads(text)
        options["joint_cost"] = options.get("joint_cost") and Cost(**options["joint_cost"])
        return cls(**options | {"metrics": [Metric(**metric) for metric in options["metrics"]]})


def _to_list(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _to_metric(metric: Any) -> Metric:
    if not isinstance(metric, Metric | str):
        raise HushlakeError('metrics takes calls such as dp.count(), or texts such as "sum:amount:0:500".')
    return parse_metric(metric) if isinstance(metric, str) else metric


def _validate_limit(value: int | None, name: str) -> int | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, Integral) or not 1 <= value <= MAX_LIMIT:
        raise HushlakeError(f"{name} must be a whole number from 1 to {MAX_LIMIT:,}, not {value!r}.")
    return int(value)


def _normalize_partitions(partitions: Any, by: tuple[str, ...]) -> tuple[tuple[Key, ...], ...]:
    width = len(by)
    if not width:
        raise HushlakeError("Public partitions need keys. Give by as well.")
    if isinstance(source_query := getattr(partitions, "query", None), Query):  # a release
        order = (
            [source_query.by.index(key) for key in by]
            if set(by) == set(source_query.by)
            else range(len(source_query.by))
        )
        partitions = partitions.table[:, order].rows()
    elif hasattr(
        type(partitions), "columns"
    ):  # a table: its columns are matched by name, or else by position
        table = to_frame(partitions)
        names, unnamed = match_key_columns(by, table.columns)
        if unnamed and table.width > width:
            raise _create_width_error(by)
        partitions = table.select(map(select_column, names)).rows()
    if isinstance(partitions, str) or not isinstance(partitions, Iterable):
        raise HushlakeError("public_partitions takes a list of keys, a table of them or a release.")
    if not isinstance(partitions, Sized):
        partitions = list(islice(partitions, MAX_PUBLIC_PARTITIONS + 1))
    if len(partitions) > MAX_PUBLIC_PARTITIONS:
        raise HushlakeError(
            f"There may be {MAX_PUBLIC_PARTITIONS:,} public partitions, which is the limit. Use coarser keys."
        )
    keys = [tuple(map(_to_key, row if isinstance(row, tuple | list) else (row,))) for row in partitions]
    if any(len(key) != width for key in keys):
        raise _create_width_error(by)
    return tuple(keys)


def match_key_columns(by: Sequence[str], columns: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Return the column for each key in `by`, and a map of the keys that were matched by position.

    Keys are matched by name first. Each remaining key takes the next unmatched column.
    """
    unmatched, matches = list(columns), list[str | None]()
    for key in by:
        spellings = key.casefold(), re.split(r"(?i)\sas\s", key)[-1].strip(' "').casefold()
        name = (
            key
            if key in unmatched
            else next((candidate for candidate in unmatched if candidate.casefold() in spellings), None)
        )
        matches.append(name)
        unmatched = [candidate for candidate in unmatched if candidate != name]
    if len(columns) < len(by):
        raise _create_width_error(by)
    chosen = [unmatched.pop(0) if name is None else name for name in matches]
    return chosen, {
        key: assigned for key, name, assigned in zip(by, matches, chosen, strict=True) if name is None
    }


def _create_width_error(by: Sequence[str]) -> HushlakeError:
    return HushlakeError(f"Each public partition needs {len(by)} value(s), one for each key in by.")


def _to_key(value: Any) -> Key:
    """Convert `value` to a JSON scalar. Dates and other types become text, which is parsed as the
    key's type.
    """
    if isinstance(value, np.number | np.bool_ | np.str_):
        value = value.item()
    return value if isinstance(value, Key) else str(value)
