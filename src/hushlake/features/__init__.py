"""Window features that are identical in backfill and streaming, and stores for record groups."""

from typing import TYPE_CHECKING, Any

from hushlake.features.records import OnlineStore, RecordGroup, open_store, point_in_time

if TYPE_CHECKING:
    from hushlake.features.feature_set import FeatureSet

__all__ = ["FeatureSet", "OnlineStore", "RecordGroup", "open_store", "point_in_time"]


def __getattr__(name: str) -> Any:
    """Import `FeatureSet` on first use, so that a job without models does not wait for sqlglot."""
    if name != "FeatureSet":
        raise AttributeError(f"module 'hushlake.features' has no attribute {name!r}")
    from hushlake.features.feature_set import FeatureSet

    return FeatureSet
