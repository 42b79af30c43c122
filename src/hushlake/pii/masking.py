"""Scan a table and mask it in one step."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from hushlake.engines import to_dataset
from hushlake.errors import build_unknown_name_error
from hushlake.pii.classification import THRESHOLD
from hushlake.pii.detector import Detector
from hushlake.pii.evidence import EvidenceCounter
from hushlake.pii.masker import Masker, safe_names
from hushlake.pii.policy import COLUMN_TYPES, Policy, Rule
from hushlake.pii.scanning import scan_dataset


def mask(
    frame: Any,
    actions: Mapping[str, str] | None = None,
    *,
    key: bytes | str | None = None,
    threshold: float = THRESHOLD,
    detector: Detector | None = None,
) -> Any:
    """The same rows and columns, with PII columns replaced whole and PII spans masked in all others.

    `actions` is keyed by a column's name or by a type: {"card": "pseudonym", "EMAIL": "label"}.
    The result is a Polars DataFrame, but a LazyFrame or a Spark DataFrame gives another of its kind.

    >>> mask(pl.DataFrame({"note": ["late parcel, mail kim@example.com"]}))["note"][0]
    'late parcel, mail **********'
    """
    rows, detector = to_dataset(frame), detector or Detector()
    scan_report = scan_dataset(rows, EvidenceCounter(detector, threshold))
    policy = build_policy(scan_report, actions or {}, detector)
    return rows.map(FrameMasker(Masker(policy, key))).to_native()


@dataclass(frozen=True)
class FrameMasker:
    """A batch function that masks the cells and renames the columns whose names hold personal data."""

    masker: Masker

    def __call__(self, frame: pl.DataFrame) -> pl.DataFrame:
        masked = self.masker(frame)
        names = dict(zip(frame.columns, safe_names(frame.columns, self.masker.policy.detector), strict=True))
        return pl.DataFrame({names[name]: cells for name, cells in masked.to_dict().items()})


def build_policy(scan: pl.DataFrame, actions: Mapping[str, str], detector: Detector) -> Policy:
    """The policy for the scanned columns. An action for a column wins over one for its type."""
    column_names = scan["column"].to_list()
    known = (*detector.known_types, *COLUMN_TYPES)
    display_names = safe_names(column_names, detector)
    columns = dict(zip(display_names, column_names, strict=True)) | {name: name for name in column_names}
    column_actions, types = {}, {}
    for target, action in actions.items():
        if target in columns:
            column_actions[columns[target]] = action
        if target in known and not (target in columns and Rule(action).name == "spans"):
            types[target] = action
        elif target not in columns:
            raise build_unknown_name_error("column or type", str(target), [*display_names, *known])
    rules = {
        name: Rule(column_actions.get(name, types.get(entity, action)), entity)
        for name, entity, action in scan.select("column", "type", "action").rows()
    }
    return Policy(rules, types, detector)
