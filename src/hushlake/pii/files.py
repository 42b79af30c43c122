"""Scan, mask and decrypt files a batch at a time, so that memory does not grow with their size."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import polars as pl

from hushlake.engines.files import SchemaUnifier
from hushlake.errors import HushlakeError
from hushlake.pii.actions import build_action
from hushlake.pii.detector import Detector
from hushlake.pii.encryption import decrypt
from hushlake.pii.evidence import EvidenceCounter
from hushlake.pii.masker import Masker, safe_names
from hushlake.pii.masking import FrameMasker, build_policy
from hushlake.pii.policy import Rule
from hushlake.pii.scanning import add_counts, build_report
from hushlake.tables import ReadOptions, check_output_path, list_files, read_files, write
from hushlake.tables.concatenation import concat_untyped, group_small_batches
from hushlake.tables.types.mixed import flatten_mixed_columns


@dataclass
class Source:
    """A file, directory or glob that is read twice: once to learn its columns, and once to rewrite it."""

    path: str
    options: ReadOptions
    skip_bad_rows: bool = False
    rows: int = 0
    skipped: int = 0
    _unifier: SchemaUnifier = field(default_factory=SchemaUnifier)

    @property
    def columns(self) -> list[str]:
        return self._unifier.schema.names()

    def scan_batches(self) -> Iterator[pl.DataFrame]:
        """The batches, with each column under the first spelling of its name."""
        yield from map(self._unifier.add_batch, self._iter_batches())
        if not self.columns:
            raise HushlakeError(f"{self.path!r} is empty: it has neither rows nor column names.")

    def iter_aligned_batches(self) -> Iterator[pl.DataFrame]:
        """Yield the batches with the schema from `scan_batches`, since JSON may add a key or a type late."""
        return map(flatten_mixed_columns, map(self._unifier.align_batch, self._iter_batches()))

    def _iter_batches(self) -> Iterator[pl.DataFrame]:
        return (
            flatten_mixed_columns(concat_untyped(frames))
            for frames in group_small_batches(self._read(), lambda frame: frame)
        )

    def _read(self) -> Iterator[pl.DataFrame]:
        if not (files := list_files(self.path)):
            raise HushlakeError(f"There are no data files in {self.path!r}.")
        self.rows = self.skipped = 0
        for file, batch in read_files(files, self.options):
            if batch.bad and not self.skip_bad_rows:
                raise HushlakeError(
                    f"Cannot read row {batch.bad[0].row:,} of {file.name}: {batch.bad[0].reason}. "
                    "Mend the row, or leave such rows out with --skip-bad-rows."
                )
            self.rows += batch.frame.height
            self.skipped += len(batch.bad)
            yield batch.frame


def scan_file(source: Source, evidence: EvidenceCounter) -> pl.DataFrame:
    """Return the report of `scan`, with each column name that holds personal data replaced."""
    return _sanitize_column_names(_scan(source, evidence), evidence.detector)


def mask_file(
    source: Source,
    output: str,
    actions: Mapping[str, str],
    key: bytes | None,
    threshold: float,
    detector: Detector,
) -> pl.DataFrame:
    """Write the masked rows, and return the scan with the action that each column got."""
    check_output_path(output, source.path)
    rules = [Rule(action) for action in actions.values()]
    for rule in rules:
        build_action(rule, key)  # A missing key is refused before the first pass, not after it.
    scan_report = _scan(
        source,
        EvidenceCounter(detector, threshold, search_spans=any(rule.name == "detect" for rule in rules)),
    )
    policy = build_policy(scan_report, actions, detector)
    if all(rule.name == "drop" for rule in policy.columns.values()):
        raise HushlakeError("Every column would be dropped. Give at least one another action.")
    write(map(FrameMasker(Masker(policy, key)), source.iter_aligned_batches()), output)
    applied_actions = pl.Series("action", [rule.action for rule in policy.columns.values()])
    return _sanitize_column_names(scan_report.with_columns(applied_actions), detector)


def decrypt_file(source: Source, output: str, key: bytes) -> None:
    check_output_path(output, source.path)
    for _ in source.scan_batches():
        pass
    write(
        (pl.DataFrame([decrypt(cells, key) for cells in frame]) for frame in source.iter_aligned_batches()),
        output,
    )


def _scan(source: Source, evidence: EvidenceCounter, may_skip: bool = True) -> pl.DataFrame:
    """Scan `source`. With `may_skip`, columns that are PII in the first batch are not searched for spans.

    The report omits the spans of such columns. If one turns out not to be PII, the scan is repeated.
    """
    totals: dict[str, Counter[str]] = {}
    for batch_index, frame in enumerate(source.scan_batches()):
        if batch_index == 1 and may_skip and evidence.search_spans:
            evidence = replace(
                evidence, skipped_columns=_get_personal_columns(build_report(list(totals), totals, evidence))
            )
        add_counts(totals, evidence(frame))
    scan_report = build_report(source.columns, totals, evidence)
    if evidence.skipped_columns <= _get_personal_columns(scan_report):
        return scan_report
    return _scan(source, replace(evidence, skipped_columns=frozenset()), may_skip=False)


def _get_personal_columns(scan_report: pl.DataFrame) -> frozenset[str]:
    return frozenset(scan_report.drop_nulls("type")["column"])


def _sanitize_column_names(scan_report: pl.DataFrame, detector: Detector) -> pl.DataFrame:
    return scan_report.with_columns(
        pl.Series("column", safe_names(scan_report["column"].to_list(), detector))
    )
