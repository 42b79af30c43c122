"""Decode the formats of change data capture to plain rows with the reserved columns of `changes`."""

from hushlake.catalog.table_plan import TablePlan
from hushlake.tables import RawBatch, SourceFile
from hushlake.transform.change_formats.debezium import decode_debezium
from hushlake.transform.change_formats.dms import decode_dms


def decode_changes(batch: RawBatch, plan: TablePlan, file: SourceFile | None = None) -> RawBatch:
    """Decode by the table's `change_format`, if any. A row number may then be omitted, or occur twice."""
    if plan.config.change_format == "debezium":
        return decode_debezium(batch, plan)
    return decode_dms(batch, plan, file) if plan.config.change_format == "dms" else batch
