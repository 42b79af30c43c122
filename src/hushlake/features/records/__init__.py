"""Record groups: an online store of the latest record per id, and point-in-time joins over their history."""

from hushlake.features.records.group import ARRIVAL, DELETED, WRITTEN_AT, RecordGroup
from hushlake.features.records.history import point_in_time
from hushlake.features.records.store import OnlineStore, open_store
from hushlake.features.records.values import to_record_keys

__all__ = [
    "ARRIVAL",
    "DELETED",
    "WRITTEN_AT",
    "OnlineStore",
    "RecordGroup",
    "open_store",
    "point_in_time",
    "to_record_keys",
]
