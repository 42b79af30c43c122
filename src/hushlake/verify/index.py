"""The search index holds exactly the documents that the lake's rows make."""

from collections import Counter
from collections.abc import Iterator

import msgspec

from hushlake.catalog.table_state import get_table_state
from hushlake.errors import UnavailableError
from hushlake.indexing import opensearch_sync as indexing
from hushlake.verify.report import Finding, report_failed, report_passed, report_unchecked
from hushlake.workspace.workspace import Workspace

_PAGE_SIZE = 5000
_TIMEOUT_SECONDS = 5


def check(workspace: Workspace, name: str) -> Iterator[Finding]:
    settings = workspace.config.search
    if settings is None or not indexing.is_indexed(workspace, settings, name):
        return
    from hushlake.search.opensearch.documents import encode_bulk_request, escape_field_name

    with workspace.locks.lock_index(name, "verify"):
        table = workspace.open_table(name)
        if not table.state:
            return
        index = indexing.open_index(workspace, settings, name, min(settings.patience, _TIMEOUT_SECONDS))
        if (checkpoint := index.read_state()) is None or checkpoint["version"] != [
            table.id,
            get_table_state(table).generation,
        ]:
            yield report_failed(
                "index", name, "The index is missing or of older rows. `hushlake run` rebuilds it."
            )
            return
        if (unindexed_count := get_table_state(table).arrivals - checkpoint["arrivals"]) > 0:
            finding = report_unchecked if _is_table_locked(workspace, name) else report_failed
            yield finding("index", name, f"The last {unindexed_count:,} rows are not indexed yet.")
        index.refresh()
        fields, arrival = indexing.get_index_fields(workspace, name, table), escape_field_name("_arrival")
        mismatch_counts, matched_count, row_count = Counter[str](), 0, 0
        for first in range(0, checkpoint["arrivals"], _PAGE_SIZE):
            end = min(first + _PAGE_SIZE, checkpoint["arrivals"])
            stored = indexing.read_arrival_range(table, first, end)
            lines = (
                list(map(msgspec.json.decode, encode_bulk_request(stored, fields).splitlines()))
                if stored.height
                else []
            )
            expected = {
                action["index"]["_id"]: source for action, source in zip(lines[::2], lines[1::2], strict=True)
            }
            body = {"size": 2 * _PAGE_SIZE, "query": {"range": {arrival: {"gte": first, "lt": end}}}}
            path = f"/{index.name}/_search?allow_partial_search_results=false"
            actual = {
                hit["_id"]: hit["_source"] for hit in index.client.request("POST", path, body)["hits"]["hits"]
            }
            common_ids = expected.keys() & actual.keys()
            mismatch_counts["are missing"] += len(expected) - len(common_ids)
            mismatch_counts["differ from their rows"] += sum(
                _drop_empty_fields(expected[id]) != _drop_empty_fields(actual[id]) for id in common_ids
            )
            matched_count, row_count = matched_count + len(common_ids), row_count + stored.height
        # A kill can leave documents beyond the checkpoint, which the next run sends again.
        ahead = {"range": {arrival: {"gte": checkpoint["arrivals"], "lt": get_table_state(table).arrivals}}}
        counted = index.client.request(
            "POST", f"/{index.name}/_count", {"query": {"bool": {"must_not": ahead}}}
        )
        mismatch_counts["have no row in the lake"] = counted["count"] - matched_count
    for problem, count in (+mismatch_counts).items():
        yield report_failed(
            "index", name, f"{count:,} documents {problem}. Delete the index {index.name}.rows and run again."
        )
    if not +mismatch_counts:
        yield report_passed(
            "index", name, f"All {row_count:,} documents equal their rows, so they hold nothing else."
        )


def _drop_empty_fields(document: dict[str, object]) -> dict[str, object]:
    """A document lacks the columns that came after it, and the parts that no row of its batch needed."""
    parts = {
        name: _drop_empty_fields(value) if isinstance(value, dict) else value
        for name, value in document.items()
    }
    return {name: value for name, value in parts.items() if value not in (None, "", [], {})}


def _is_table_locked(workspace: Workspace, name: str) -> bool:
    try:
        workspace.locks.lock_table(name, "verify").release()
    except UnavailableError:
        return True
    return False
