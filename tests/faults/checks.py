"""Check a project against the campaign's record of its inputs and acknowledgements.

Tables are read with the Delta library, windows are computed by brute force, and files are searched byte by
byte. Only the online store, the audit log and the ledger's encrypted results are read through hushlake.
"""

import io
import math
import re
from collections import Counter, defaultdict
from contextlib import suppress
from datetime import timedelta
from functools import lru_cache
from pathlib import Path

import httpx
import polars as pl
import redis
from deltalake import DeltaTable
from deltalake.exceptions import TableNotFoundError

from hushlake.releases.budget import open_ledger
from hushlake.workspace import audit
from tests.faults.database import MUTABLE_TABLES
from tests.faults.harness import RELEASE_EPSILON

_SENSITIVE_PATTERN = re.compile(rb"user\d+@example|4\d{15}|[0-9a-f]{32,}")


class Checker:
    def __init__(self, harness):
        self.harness, self._files = harness, {}
        rows = self.read_table("payments")
        self.pseudonyms = {harness.events[row["payment_id"]]["card"]: row["card"] for row in rows}
        assert len(set(self.pseudonyms.values())) == len(harness.cards)

    def read_table(self, path):
        harness = self.harness
        try:
            uris = DeltaTable(f"{harness.lake}/{path}", storage_options=harness.s3_env).file_uris()
        except TableNotFoundError:
            return []
        for uri in set(uris) - self._files.keys():
            options = harness.s3_env if harness.bucket else None
            self._files[uri] = pl.read_parquet(uri, storage_options=options).to_dicts()
        if not harness.bucket and not all(Path(uri).exists() for uri in uris):
            harness.violations.append(f"lake: {path} names a file that is gone")
        rows = [row for uri in uris for row in self._files[uri]]
        return sorted(rows, key=lambda row: row.get("_arrival", 0))

    def get_spent_epsilon(self):
        return len(self.read_table("_ledger")) * RELEASE_EPSILON

    def check_invariants(self):
        """Yield violations of the invariants that must hold even before recovery."""
        harness = self.harness
        yield from _check_exactly_once(
            "lake", [row["payment_id"] for row in self.read_table("payments")], (), harness.events
        )
        yield from _check_exactly_once(
            "records", [row["serial"] for row in self.read_table("limits")], (), harness.records
        )
        yield from self._check_file_contents()

    def check_recovered_state(self):
        harness, events = self.harness, self.read_table("payments")
        # An interrupted erasure must be atomic.
        remaining_cards = {row["card"] for row in events}
        harness.erased |= {
            card for card in harness.erasure_requested if self.pseudonyms[card] not in remaining_cards
        }
        harness.erasure_requested &= harness.erased
        allowed = {id for id, event in harness.events.items() if event["card"] not in harness.erased}
        yield from _check_exactly_once(
            "lake", [row["payment_id"] for row in events], harness.required_ids & allowed, allowed
        )
        for row in events:
            sent = harness.events[row["payment_id"]]
            if (row["card"], row["amount"]) != (self.pseudonyms[sent["card"]], sent["amount"]):
                yield f"lake: {row['payment_id']} is not as it was sent"
        harness.required_ids |= {row["payment_id"] for row in events}
        windows = _compute_valid_features(events)
        yield from self._check_decisions(events, windows)
        yield from self._check_groups(events, windows)
        yield from self._check_index(events)
        for table in MUTABLE_TABLES if harness.database else ():
            rows, expected = self.read_table(table), harness.database.versions.items()
            yield from _check_exactly_once(
                table, [(row["id"], row["version"]) for row in rows], expected, expected
            )
        if harness.orders:
            current, superseded = self.read_table("orders"), self.read_table("_superseded/orders")
            yield from harness.orders.check_rows(current, superseded, harness.erased)
            expected = harness.orders.list_kept_versions(harness.erased)
            versions = [row["version"] for row in (*current, *superseded)]
            yield from _check_exactly_once("order versions", versions, expected, expected)
        with harness.open_project() as project:
            yield from (f"audit: {problem}" for problem in audit.check(project).problems)
        yield from self._check_file_contents()

    def _check_decisions(self, events, windows):
        harness, logged = self.harness, self.read_table("_decisions/fraud")
        ids = {
            _get_position(row): row["payment_id"]
            for row in events
            if row["payment_id"] not in harness.unscored
        }
        yield from _check_exactly_once("decisions", map(_get_position, logged), ids, ids)
        for row in (row for row in logged if _get_position(row) in ids):
            id = ids[_get_position(row)]
            if _get_features(row) not in windows[id]:
                yield f"windows: {id} saw {_get_features(row)}, not {windows[id]}"
            if not math.isclose(harness.returned_scores.get(id, row["_score"]), row["_score"], abs_tol=1e-4):
                yield f"decisions: {id} was answered with another score than is logged"
        if harness.feed and harness.feed.sends_decisions:
            sent = harness.feed.read_decisions()
            scores = defaultdict(set)
            for event, score in sent.select("event", "score").rows() if sent.height else ():
                scores[event].add(round(score, 4))
            for row in (
                row
                for row in logged
                if row["_source"] != "http" and row["_arrival"] >= harness.first_kafka_arrival
            ):
                if (
                    not scores[_get_position(row)]
                    or max(abs(s - row["_score"]) for s in scores[_get_position(row)]) > 1e-4
                ):
                    yield f"topic: {_get_position(row)} was sent with the scores {scores[_get_position(row)]}"

    def _check_groups(self, events, windows):
        harness = self.harness
        with harness.open_project() as project, project.groups() as groups:
            online = groups.batch_get(dict.fromkeys(("limits", "recent"), harness.cards))
        records = self.read_table("limits")
        allowed = {
            serial for serial, record in harness.records.items() if record["card"] not in harness.erased
        }
        yield from _check_exactly_once(
            "records", [row["serial"] for row in records], harness.required_ids & allowed, allowed
        )
        harness.required_ids |= {row["serial"] for row in records}
        positions = set(map(_get_position, events))
        yield from _check_exactly_once(
            "records", map(_get_position, self.read_table("_groups/recent")), positions, positions
        )
        put = {row["card"]: row["serial"] for row in sorted(records, key=lambda row: row["at"])}
        last = {row["card"]: windows[row["payment_id"]] for row in sorted(events, key=lambda r: r["paid_at"])}
        for card, limit, recent in zip(harness.cards, online["limits"], online["recent"], strict=True):
            alias = self.pseudonyms[card]
            if (limit and limit["serial"]) != put.get(alias):
                yield f"online: a card has record {limit and limit['serial']}, not {put.get(alias)}"
            if (recent and _get_features(recent)) not in last.get(alias, {None}):
                yield f"online: a card has features {recent and _get_features(recent)}, not {last.get(alias)}"

    def _check_index(self, events):
        if server := self.harness.opensearch:
            url = f"{server.url}/{self.harness.prefix}-payments/_search?size=10000"
            hits = httpx.get(url, trust_env=False, timeout=60).json()["hits"]["hits"]
            positions = set(map(_get_position, events))
            yield from _check_exactly_once("index", [hit["_id"] for hit in hits], positions, positions)

    def check_ledger(self):
        harness = self.harness
        if (spent := self.get_spent_epsilon()) > harness.budget:
            yield f"ledger: {spent} of {harness.budget} is spent"
        if harness.released_values:
            with harness.open_project() as project:
                ledger = open_ledger(project, project.key)
                tables = [
                    ledger.read_answer(number).table
                    for number, entry in enumerate(ledger.entries)
                    if entry.file
                ]
            paid = {table.select("count", "sum_amount").row(0) for table in tables}
            if unpaid := set(harness.released_values) - paid:
                yield f"ledger: {len(unpaid)} answers were shown and not paid for"
            # A kill between charge and answer leaves one open charge, which the next release completes.
            if len(tables) * RELEASE_EPSILON != spent or len(ledger.entries) - len(tables) > 1:
                yield "ledger: its payments and answers differ in number"
            if (charged := len(ledger.entries) * RELEASE_EPSILON) > harness.budget:
                yield f"ledger: {charged} of {harness.budget} is charged"

    def _check_file_contents(self):
        harness = self.harness
        raw_cards, erased_pseudonyms = (
            {card.encode() for card in harness.cards},
            [self.pseudonyms[card].encode() for card in harness.erased],
        )
        for name, content in self._iter_contents():
            matches = _find_sensitive_bytes(name.encode() + b" " + content) | _find_sensitive_cells(content)
            if matches & raw_cards or any(b"@" in match for match in matches):
                yield f"raw value: in {name}"
            if (text := b" ".join(matches)) and any(alias in text for alias in erased_pseudonyms):
                yield f"erasure: a pseudonym is left in {name}"

    def _iter_contents(self):
        harness = self.harness
        for path in (*harness.disk.rglob("*"), *(harness.directory / "logs").iterdir()):
            if path.is_file():
                yield str(path.relative_to(harness.directory)), path.read_bytes()
        if harness.bucket:
            yield from harness.bucket.contents().items()
        if harness.valkey:
            with redis.from_url(harness.valkey.url) as client:
                client.config_set("rdbcompression", "no")
                yield (
                    "Valkey",
                    b" ".join(key + (client.dump(key) or b"") for key in client.scan_iter(count=999)),
                )


def _check_exactly_once(check, actual_ids, required_ids, allowed_ids):
    counts = Counter(actual_ids)
    for problem, items in {
        "lost": [id for id in required_ids if id not in counts],
        "duplicated": [id for id, count in counts.items() if count > 1],
        "unexpected": [id for id in counts if id not in allowed_ids],
    }.items():
        if items:
            yield f"{check}: {len(items)} {problem}, such as {items[0]}"


def _compute_valid_features(events):
    """Map each payment id to the set of feature values that are valid for it.

    An event sees all events that had arrived, including the rest of its batch, and the batch boundaries are
    unknown. Without late events each set has one element.
    """
    rows_by_card, valid_features = defaultdict(list), defaultdict(set)
    for row in events:
        rows_by_card[row["card"]].append(row)
    for rows in rows_by_card.values():
        for index, row in enumerate(rows):
            count = total = 0
            for end, other in enumerate(rows):
                if (age := row["paid_at"] - other["paid_at"]) >= timedelta(0):
                    count += age <= timedelta(minutes=10)
                    total += other["amount"] * (age <= timedelta(days=7))
                if end >= index:
                    valid_features[row["payment_id"]].add((count, total))
    return valid_features


def _get_features(row):
    return row["n_10m"], row["sum_1w"]


def _get_position(row):
    return f"{row['_source']}:{row['_row']}"


@lru_cache(4096)
def _find_sensitive_bytes(content):
    return frozenset(_SENSITIVE_PATTERN.findall(content))


@lru_cache(4096)
def _find_sensitive_cells(content):
    """Search decoded cells, since compression hides values. A truncated file yields no match here."""
    if reader := {b"PAR1": pl.read_parquet, b"ARRO": pl.read_ipc}.get(content[:4]):
        with suppress(pl.exceptions.PolarsError, OSError):
            return _find_sensitive_bytes(repr(reader(io.BytesIO(content)).rows()).encode())
    return frozenset()
