"""Creates and fills an index. Its checkpoint is stored in the index's metadata, so both are deleted
together.
"""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any
from urllib.parse import quote

import polars as pl

from hushlake.errors import HushlakeError
from hushlake.search.fields import ROW, SOURCE, Fields
from hushlake.search.opensearch import documents
from hushlake.search.opensearch.client import RETRYABLE_STATUSES, OpenSearchClient, RequestRejectedError

FORMAT = 1
_CHUNK_ROWS = 5000
_CHUNK_BYTES = 9 * 2**20  # The smallest AWS instances take 10 MiB a request.
_SENDER_THREADS = min(4, (os.cpu_count() or 1) + 1)
_SETTINGS = {"refresh_interval": "30s", "mapping.total_fields.limit": 10_000}


@dataclass(frozen=True)
class RejectedRow:
    source: str
    row: int
    reason: str


class OpenSearchIndex:
    """`name` is an alias. Writes require it, so they cannot recreate a deleted index with guessed types."""

    def __init__(self, client: OpenSearchClient, name: str) -> None:
        if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,200}", name):
            raise HushlakeError("An index name is lower-case letters, digits, _ and -.")
        self.client, self.name = client, name
        self._concrete_name = f"{name}.rows"
        self._mapped_fields: set[str] = set()
        """The fields that the index is known to have."""

    def read_state(self) -> dict[str, Any] | None:
        """Return the state that `create` or `save` last stored, or None if the index does not exist."""
        response = self.client.request("GET", f"/{self.name}/_mapping?ignore_unavailable=true")
        if not response:
            return None
        stored = response.get(self._concrete_name, {}).get("mappings", {}).get("_meta", {}).get("hushlake")
        if stored is None:
            raise HushlakeError(
                f"hushlake did not make the index {self.name!r}. Set another prefix in [search]."
            )
        if stored["format"] > FORMAT:
            raise HushlakeError(
                f"The index {self.name!r} was written by a newer hushlake. Upgrade to use it."
            )
        self._mapped_fields = set(response[self._concrete_name]["mappings"].get("properties", ()))
        return dict(stored["state"])

    def create(self, fields: Fields, state: dict[str, Any]) -> None:
        """Create an empty index, replacing any existing one."""
        self.delete()
        mappings = documents.build_mappings(fields) | _build_metadata(state)
        body = {"settings": _SETTINGS, "aliases": {self.name: {}}, "mappings": mappings}
        try:
            self.client.request("PUT", f"/{self._concrete_name}", body)
        except RequestRejectedError as error:  # An earlier attempt may have succeeded and lost its response.
            if error.kind != "resource_already_exists_exception":
                raise
        self._mapped_fields = set(mappings["properties"])

    def delete(self) -> None:
        self.client.request("DELETE", f"/{self._concrete_name}?ignore_unavailable=true")

    def save(self, fields: Fields, state: dict[str, Any]) -> None:
        """Store the state, and map any new columns."""
        self.client.request(
            "PUT", f"/{self.name}/_mapping", documents.build_mappings(fields) | _build_metadata(state)
        )

    def map_new_columns(self, fields: Fields) -> None:
        """A mapping update goes through the cluster manager, so it is sent only if a field is missing."""
        mappings = documents.build_mappings(fields)
        if not self._mapped_fields.issuperset(mappings["properties"]):
            self.client.request("PUT", f"/{self.name}/_mapping", mappings)
            self._mapped_fields.update(mappings["properties"])

    def refresh(self) -> None:
        """Make all that was added searchable now."""
        self.client.request("POST", f"/{self.name}/_refresh")

    def add(self, rows: pl.DataFrame, fields: Fields) -> list[RejectedRow]:
        """Index rows, durably, and return those that were rejected. Adding a row again changes nothing."""
        pool = ThreadPoolExecutor(_SENDER_THREADS)
        try:
            return list(chain(*pool.map(partial(self._add, fields=fields), rows.iter_slices(_CHUNK_ROWS))))
        finally:
            pool.shutdown(cancel_futures=True)

    def remove(self, positions: pl.DataFrame) -> None:
        """Delete the documents at `positions`. One that does not exist is no error."""
        for chunk in positions.iter_slices(_CHUNK_ROWS):
            self._remove(documents.encode_bulk_delete(chunk))

    def _remove(self, lines: bytes) -> None:
        path = f"/{self.name}/_bulk?filter_path={quote('errors,items.*.status,items.*.error.type')}"
        for _ in self.client.iter_attempts():
            response = self.client.request("POST", path, lines)
            if not response["errors"]:
                return
            for item in (item["delete"] for item in response["items"] if "error" in item["delete"]):
                if item["status"] not in (*RETRYABLE_STATUSES, 500):
                    raise RequestRejectedError(self.client.url, item["status"], item["error"]["type"])
        raise self.client.create_unavailable_error("deletes were refused")

    def _add(self, rows: pl.DataFrame, fields: Fields) -> list[RejectedRow]:
        failures: list[RejectedRow] = []
        filter_path = quote(
            "errors,items.*.status,items.*.error.type,items.*.error.reason"
        )  # AWS signs the encoded form.
        path = f"/{self.name}/_bulk?require_alias=true&filter_path={filter_path}"
        for _ in self.client.iter_attempts():
            lines = documents.encode_bulk_request(rows, fields)
            if len(lines) > _CHUNK_BYTES and rows.height > 1:
                return failures + self._add_halves(rows, fields)
            try:
                response = self.client.request("POST", path, lines)
            except RequestRejectedError as error:
                if error.status != 413:
                    raise
                if rows.height > 1:
                    return failures + self._add_halves(rows, fields)
                return [*failures, _create_rejected_row(rows, 0, "too large")]
            retry_indexes = []
            for row_index, item in enumerate(response["items"] if response["errors"] else ()):
                status, error_type = item["index"]["status"], item["index"].get("error", {}).get("type")
                if error_type == "cluster_block_exception":
                    self.client.check_disk_block(item["index"]["error"].get("reason", "").encode())
                if status == 400 and error_type != "index_closed_exception":
                    failures.append(_create_rejected_row(rows, row_index, error_type))
                elif status in RETRYABLE_STATUSES or status == 500:
                    retry_indexes.append(row_index)
                elif error_type:  # The row did not cause this error, so it must not be reported as rejected.
                    raise RequestRejectedError(self.client.url, status, error_type)
            if not retry_indexes:
                return failures
            rows = rows[retry_indexes]
        raise self.client.create_unavailable_error(f"{rows.height:,} rows were turned away")

    def _add_halves(self, rows: pl.DataFrame, fields: Fields) -> list[RejectedRow]:
        half = rows.height // 2
        return self._add(rows[:half], fields) + self._add(rows[half:], fields)


def _create_rejected_row(rows: pl.DataFrame, row_index: int, kind: str) -> RejectedRow:
    return RejectedRow(rows[SOURCE][row_index], rows[ROW][row_index], f"OpenSearch rejected it: {kind}")


def _build_metadata(state: dict[str, Any]) -> dict[str, Any]:
    return {"_meta": {"hushlake": {"format": FORMAT, "state": state}}}
