"""`pii.mask` on a PCollection of tables."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import apache_beam as beam
import polars as pl

from hushlake.beam.rows import as_table
from hushlake.errors import HushlakeError
from hushlake.pii import Detector, Masker, Policy, Rule
from hushlake.pii.actions import build_action
from hushlake.pii.classification import THRESHOLD
from hushlake.pii.evidence import EvidenceCounter
from hushlake.pii.masking import FrameMasker, build_policy
from hushlake.pii.scanning import Totals, add_counts, build_report

Key = bytes | str | Callable[[], bytes | str] | None


class Mask(beam.PTransform):  # type: ignore[misc]
    """Polars, pandas or Arrow tables in, masked Polars tables out. The arguments are those of `pii.mask`.

    All tables are scanned first, so that a column gets the same action in each. If `actions` is a
    `pii.Policy`, that pass is skipped, as a stream requires. `key` may be a function that workers call, which
    keeps the key out of the job that the runner stores.
    """

    def __init__(
        self,
        actions: Mapping[str, str] | Policy | None = None,
        *,
        key: Key = None,
        threshold: float = THRESHOLD,
        detector: Detector | None = None,
    ) -> None:
        super().__init__()
        self._actions, self._key = actions or {}, key
        self._evidence = EvidenceCounter(detector or Detector(), threshold)
        if not callable(key) and not isinstance(self._actions, Policy):
            for action in self._actions.values():
                build_action(Rule(action), key)

    def expand(self, elements: Any) -> Any:
        tables = elements | beam.Map(as_table)
        if isinstance(self._actions, Policy):
            return tables | beam.ParDo(_MaskFn(self._key), self._actions)
        if not (tables.is_bounded and tables.windowing.is_default()):
            raise HushlakeError("A stream cannot be scanned to its end. Give Mask a pii.Policy.")
        counts = beam.pvalue.AsIter(tables | "Scan" >> beam.Map(_scan_table, self._evidence))
        start = tables.pipeline | beam.Impulse()
        policy = start | "Judge" >> beam.Map(_build_policy, counts, self._evidence, dict(self._actions))
        return tables | beam.ParDo(_MaskFn(self._key), beam.pvalue.AsSingleton(policy))


class _MaskFn(beam.DoFn):  # type: ignore[misc]
    def __init__(self, key: Key) -> None:
        self._key = key
        self._masking: FrameMasker | None = None

    def process(self, table: pl.DataFrame, policy: Policy) -> Iterator[pl.DataFrame]:
        if self._masking is None:
            self._masking = FrameMasker(Masker(policy, self._key() if callable(self._key) else self._key))
        yield self._masking(table)


def _scan_table(table: pl.DataFrame, evidence: EvidenceCounter) -> tuple[list[str], pl.DataFrame]:
    return table.columns, evidence(table)


def _build_policy(
    _: bytes,
    scans: Iterable[tuple[list[str], pl.DataFrame]],
    evidence: EvidenceCounter,
    actions: dict[str, str],
) -> Policy:
    totals: Totals = {}
    names: dict[str, None] = {}
    for columns, counts in scans:
        names |= dict.fromkeys(columns)
        add_counts(totals, counts)
    scan_report = build_report(list(names), totals, evidence)
    return build_policy(scan_report, actions if names else {}, evidence.detector)
