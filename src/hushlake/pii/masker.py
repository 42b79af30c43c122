"""Apply a policy to batches of rows."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

import polars as pl

from hushlake.pii.actions import build_action
from hushlake.pii.cells import strip_name
from hushlake.pii.detector import Detector
from hushlake.pii.headers import is_cell_label
from hushlake.pii.key_columns import find_key_columns, read_labels
from hushlake.pii.policy import Policy
from hushlake.pii.pseudonyms import Pseudonymiser
from hushlake.pii.spans import SpanMasker

_SAMPLE_SIZE = 512  # cells
_CARD_LOWER_BOUND = 10**10
# A second thread overlaps one column's serial steps, such as deduplication, with another's parallel search.
_COLUMN_THREAD_COUNT, _MIN_PARALLEL_ROWS = 2, 20_000


class Masker:
    """A picklable batch function. Its output's types depend only on the policy and the input's types.

    A column that the policy does not name gets `spans`. Column names stay: see `safe_names`.
    """

    def __init__(self, policy: Policy, key: bytes | str | None = None) -> None:
        self.policy, self._key = policy, key
        self._spans = SpanMasker(policy, key)
        rules = policy.columns.items()
        self._hinted_maskers = {
            name: SpanMasker(policy, key, rule.argument)
            for name, rule in rules
            if rule.name == "spans" and rule.argument
        }
        self._dropped = {name for name, rule in rules if rule.name == "drop"}
        self._cell_actions = {name: build_action(rule, key) for name, rule in rules if rule.name != "spans"}

    def __reduce__(self) -> tuple[Any, ...]:
        return Masker, (self.policy, self._key)

    def __call__(self, frame: pl.DataFrame) -> pl.DataFrame:
        source = frame.to_dict()
        columns = {name: cells for name, cells in source.items() if name not in self._dropped}
        clean, key_columns = self._find_clean_columns(columns), find_key_columns(tuple(source))

        def mask_column(name: str) -> pl.Series:
            cells = columns[name]
            if name in self._cell_actions:
                return self._cell_actions[name](strip_name(cells))
            mask_spans = self._hinted_maskers.get(name, self._spans)
            masked = cells if name in clean else mask_spans(cells)
            labels = (
                read_labels([source[key] for key in key_columns[name]], cells)
                if name in key_columns
                else None
            )
            return masked if labels is None else mask_spans.mask_labelled(cells, labels, masked)

        if frame.height < _MIN_PARALLEL_ROWS:
            return pl.DataFrame({name: mask_column(name) for name in columns})
        with ThreadPoolExecutor(_COLUMN_THREAD_COUNT) as pool:
            return pl.DataFrame(dict(zip(columns, pool.map(mask_column, columns), strict=True)))

    def mask_values(self, name: str, values: list[Any], kind: str) -> list[Any] | None:
        """Mask `values` of column `name` without Polars. Return None if a DataFrame is needed. Times are
        integers.
        """
        non_null, action = [value for value in values if value is not None], self._cell_actions.get(name)
        if not non_null:
            return values
        if action is None:
            if is_cell_label(name):
                return None
            if kind == "text":
                return None if self._spans.find_suspects(set(non_null)) else values
            return (
                None if kind in ("int", "float") and max(map(abs, non_null)) >= _CARD_LOWER_BOUND else values
            )
        if isinstance(action, Pseudonymiser) and kind in ("text", "int"):
            return [None if value is None else action.hash_text(str(value)) for value in values]
        if kind == "text" and name in self._replacement_texts:
            return [None if value is None else self._replacement_texts[name] for value in values]
        return values if self.policy.columns[name].name in ("keep", "detect") else None

    @cached_property
    def _replacement_texts(self) -> dict[str, str]:
        """The constant replacement text of each `redact` or `label` column."""
        fixed = (name for name, rule in self.policy.columns.items() if rule.name in ("redact", "label"))
        return {name: self._cell_actions[name](pl.Series([""])).item() for name in fixed}

    def _find_clean_columns(self, columns: dict[str, pl.Series]) -> set[str]:
        """Return the low-cardinality text columns that need no masking, using at most one search."""
        texts = {
            name: values
            for name, cells in columns.items()
            if name not in self._cell_actions
            and not is_cell_label(name)
            and isinstance(cells.dtype, pl.String)
            and (values := _get_distinct_if_few(cells))
        }
        suspects = self._spans.find_suspects(set().union(*texts.values()))
        return {name for name, values in texts.items() if suspects.isdisjoint(values)}


def _get_distinct_if_few(cells: pl.Series) -> set[str | None] | None:
    if cells.estimated_size() > 256 * len(cells) + 4096:
        return None  # Long texts are rarely clean, and would be searched twice.
    values = set((cells if len(cells) <= _SAMPLE_SIZE else cells.head(_SAMPLE_SIZE)).to_list())
    if len(values) > _SAMPLE_SIZE / 2:
        return None
    if len(cells) <= _SAMPLE_SIZE:
        return values
    distinct = strip_name(cells).unique()
    return set(distinct.to_list()) if len(distinct) <= _SAMPLE_SIZE else None


def safe_names(names: Sequence[str], detector: Detector | None = None) -> list[str]:
    """Replace each name that holds personal data, as when a row was taken for the header, by `c0`, `c1`, …

    >>> safe_names(["amount", "kim@example.com"])
    ['amount', 'c1']
    """
    return SpanMasker(Policy(detector=detector or Detector()), None).mask_names(names)
