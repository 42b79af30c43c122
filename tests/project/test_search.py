"""Project search, and synchronization of the OpenSearch index with the lake."""

import json
import shutil
import uuid
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from threading import Event

import polars as pl
import pytest

from hushlake import Project
from hushlake.errors import HushlakeError, UnavailableError
from hushlake.indexing import opensearch_sync
from hushlake.ingest.streaming import StreamingIngestor
from hushlake.project.run import watch
from hushlake.project.search import search, summarise
from hushlake.search.opensearch import OpenSearchClient, OpenSearchIndex
from hushlake.storage.writer import TableWriter
from hushlake.tables import parse_json
from hushlake.workspace.keys import create_owner_key
from tests.search.proxy import run_proxy
from tests.stream.topics import wait_until

pytestmark = pytest.mark.slow

CARDS = ["4111 1111 1111 1111", "5500-0000-0000-0004", "4111111111111111"]
CONFIG = """version = 1
pii.actions = { EMAIL = "pseudonym" }
[tables.payments]
source = "in/"
person = "card"
time = "at"
[tables.payments.columns]
card = { pii = "CARD", type = "text" }
shop = { action = "keep" }
at = { type = "timestamp" }
"""


def write_payments_file(directory, first_number, row_count=6, **extra_fields):
    rows = [
        {
            "n": n,
            "card": CARDS[n % 3],
            "shop": ["Bakery", "Kiosk"][n % 2],
            "at": f"2024-01-0{n % 2 + 1}T10:00:00Z",
            "note": "please send the receipt to ann.lee@example.com today" if n == 1 else "paid at the till",
            "basket": {"items": [{"kind": "bread" if n == 2 else "milk"}]},
            **extra_fields,
        }
        for n in range(first_number, first_number + row_count)
    ]
    (directory / "in").mkdir(parents=True, exist_ok=True)
    (directory / "in" / f"{first_number}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def create_search_project(directory, url=None, prefix=None):
    write_payments_file(directory, 0)
    create_owner_key(directory / ".hushlake" / "key")
    section = f'[search]\nurl = "{url}"\nprefix = "{prefix or "p" + uuid.uuid4().hex}"\npatience = 0\n'
    (directory / "hushlake.toml").write_text(CONFIG + (section if url else ""))
    return Project.open(directory)


def edit_project_config(project, old, new):
    config = project.directory / "hushlake.toml"
    config.write_text(config.read_text().replace(old, new))
    return Project.open(project.directory)


def search_row_numbers(project, query, backend="opensearch", **options):
    result = search(project, query, sort=["n"], **options)
    assert result.backend == backend, result.note
    return result.rows["n"].to_list()


def open_payments_index(project):
    return opensearch_sync.open_index(project, project.config.search, "payments", 0)


def get_documents(project):
    return open_payments_index(project).client.request(
        "POST", f"/{open_payments_index(project).name}/_search", {"size": 100}
    )["hits"]["hits"]


def test_search_command(tmp_path, cli):
    create_search_project(tmp_path).run()
    result = json.loads(
        cli("search", "card:4111 1111 1111 1111", "--sort", "-n", "--limit", 2, "--json").stdout
    )
    assert (result["total"], [row["n"] for row in result["rows"]]) == (4, [5, 3])
    assert "_source" not in result["rows"][0]
    lines = cli("search", "--per-day", "--count-by", "shop", "--sum", "n").stdout.splitlines()
    assert [line.split() for line in lines[2:]] == [
        ["2024-01-01", "Bakery", "3", "6"],
        ["2024-01-02", "Kiosk", "3", "9"],
    ]
    assert "Did you mean 'shop'" in cli("search", "shp:kiosk", code=1).stderr


def test_id_containing_pii_is_searchable_by_raw_value(tmp_path):
    project = edit_project_config(create_search_project(tmp_path), 'time = "at"', 'time = "at"\nid = "ref"')
    project = edit_project_config(project, "shop = ", 'ref = { type = "text", action = "spans" }\nshop = ')
    for n, ref in enumerate(["order one", "order by bob@example.org"]):
        write_payments_file(tmp_path, n, 1, ref=ref)
    project.run()
    assert "bob" not in str(project.scan().collect()["ref"].to_list())
    assert search_row_numbers(project, 'ref:"order by bob@example.org"', "lake") == [1]
    assert search_row_numbers(project, "ref:one", "lake") == [0]


def test_hidden_time_column_is_not_used_or_named(tmp_path):
    (project := create_search_project(tmp_path)).run()
    with pytest.raises(HushlakeError, match="a column of dates"):
        summarise(project, "", per_day=True, visible=["n"])
    assert search_row_numbers(project, "kiosk OR 4111111111111111", "lake", visible=["n"]) == []


@pytest.mark.server
def test_raw_values_match_but_are_not_sent_to_opensearch(tmp_path, opensearch):
    with run_proxy(opensearch.url) as recording_proxy:
        (project := create_search_project(tmp_path, recording_proxy.url)).run()
        pseudonym = search(project, "n:0").rows["card"].item()
        for value in [CARDS[0], CARDS[2], "4111-1111-1111-1111", pseudonym]:
            for query in (value, f"card:{value}", f'"{value}"', f"NOT (NOT card:{value})"):
                assert search_row_numbers(project, query) == [0, 2, 3, 5], query
        assert search_row_numbers(project, f"kiosk {CARDS[0]} n:<4") == [3]
        assert search_row_numbers(project, f"note:{CARDS[0]} OR 4111 1111 1111 1112") == []
        assert (
            search_row_numbers(project, "Ann.Lee@example.com")
            == search_row_numbers(project, "note:ann.lee@example.com")
            == [1]
        )
        assert search_row_numbers(project, "basket.items.kind:bread") == [2]
    sent = b"".join(request.body for request in recording_proxy.requests).replace(pseudonym.encode(), b"")
    assert [
        raw for raw in (b"4111111", b'4111"', b"4111 ", b"4111-1111", b"example", b'lee"') if raw in sent
    ] == []


@pytest.mark.server
def test_index_syncs_new_rows_and_columns_and_is_recreated(tmp_path, opensearch):
    project = create_search_project(tmp_path, opensearch.url)
    assert [project.run()[0].indexed for _ in range(2)] == [6, 0]
    write_payments_file(tmp_path, 6, 2, channel="web")
    assert (project.run()[0].indexed, search_row_numbers(project, "channel:web")) == (2, [6, 7])
    open_payments_index(project).delete()
    assert search_row_numbers(project, "channel:web", "lake") == [6, 7]
    assert (project.run()[0].indexed, search_row_numbers(project, "channel:web")) == (8, [6, 7])


@pytest.mark.server
def test_stale_documents_are_deleted(tmp_path, opensearch):
    (project := create_search_project(tmp_path, opensearch.url)).run()
    assert "Bakery" in str(get_documents(project))
    (project := edit_project_config(project, 'action = "keep"', 'action = "drop"')).rebuild()
    assert len(get_documents(project)) == 6
    assert "bakery" not in str(get_documents(project)).lower()

    shutil.rmtree(tmp_path / "lake")
    (tmp_path / "in" / "0.jsonl").unlink()
    write_payments_file(tmp_path, 10)
    (project := Project.open(tmp_path)).run()
    assert search_row_numbers(project, "") == list(range(10, 16))

    edit_project_config(project, "patience = 0", "tables = []").run()
    assert open_payments_index(project).read_state() is None


@pytest.mark.server
def test_index_search_hides_expired_rows_before_the_sweep(tmp_path, opensearch):
    project = create_search_project(tmp_path, opensearch.url)
    project.run()
    hour_count = (datetime.now(UTC) - datetime(2024, 1, 2, tzinfo=UTC)) // timedelta(hours=1)
    project = edit_project_config(project, 'time = "at"', f'time = "at"\nretention = "{hour_count}h"')
    assert (search_row_numbers(project, ""), len(get_documents(project))) == ([1, 3, 5], 6)


@pytest.mark.server
def test_index_of_another_lake_is_not_modified(tmp_path, opensearch):
    (first := create_search_project(tmp_path / "a", opensearch.url, "shared")).run()
    with pytest.raises(HushlakeError, match="another lake"):
        create_search_project(tmp_path / "b", opensearch.url, "shared").run()
    assert len(search_row_numbers(first, "")) == 6


@pytest.mark.server
def test_unindexed_rows_are_recorded_once_and_searched_in_lake(tmp_path, opensearch):
    project = create_search_project(tmp_path, opensearch.url)
    project.run()
    client, name = OpenSearchClient(opensearch.url), open_payments_index(project).name
    rejecting_processor = {"script": {"source": "if (ctx.n == 7) { ctx.n = 'seven' }"}}
    client.request("PUT", f"/_ingest/pipeline/{name}", {"processors": [rejecting_processor]})
    client.request("PUT", f"/{name}/_settings", {"default_pipeline": name})
    write_payments_file(tmp_path, 6, 3)
    assert [(r.indexed, r.not_indexed) for r in (*project.run(), *project.run())] == [(2, 1), (0, 0)]
    reason = "OpenSearch rejected it: mapper_parsing_exception"
    assert opensearch_sync.list_unindexed_rows(project, "payments").rows() == [("6.jsonl", 2, reason)]
    assert project.status()["tables"]["payments"]["not_indexed"][0]["row"] == 2
    assert search_row_numbers(project, "n:7", "lake") == [7]
    open_payments_index(project).delete()
    project.run()
    assert opensearch_sync.list_unindexed_rows(project, "payments").is_empty()


@pytest.mark.server
def test_opensearch_crash_indexes_each_row_once(tmp_path, opensearch, monkeypatch):
    project, add, batches = create_search_project(tmp_path, opensearch.url), OpenSearchIndex.add, []

    def add_then_crash(self, rows, fields):
        failures = add(self, rows, fields)
        batches.append(rows["n"].to_list())
        if len(batches) == 2:  # These rows are indexed, but the checkpoint is not yet updated.
            opensearch.stop(kill=True)
        return failures

    monkeypatch.setattr(opensearch_sync, "BATCH_ROWS", 2)
    monkeypatch.setattr(OpenSearchIndex, "add", add_then_crash)
    stop = Event()
    reports = watch(project, every=0.05, stop=stop)
    try:
        while not isinstance(next(reports), UnavailableError):
            pass
        assert len(search_row_numbers(project, "", "lake")) == 6
    finally:
        opensearch.start()
    while isinstance(next(reports), Exception):
        pass
    reports.close()
    assert [len(batch) for batch in batches] == [2] * 4
    assert batches[1] == batches[2]
    assert search_row_numbers(project, "") == list(range(6))


@pytest.mark.server
def test_opaque_ids_and_redacted_values_are_searched_in_the_lake(tmp_path, opensearch):
    with run_proxy(opensearch.url) as recording_proxy:
        project = edit_project_config(
            create_search_project(tmp_path, recording_proxy.url),
            "shop = ",
            'visitor = { action = "pseudonym" }\nshop = ',
        )
        write_payments_file(tmp_path, 0, visitor="zq7lumo", note="call +44 20 7946 0958")
        project.run()
        assert search_row_numbers(project, "bakery zq7lumo", "lake") == [0, 2, 4]
        assert search_row_numbers(project, "bakery visitor:zq7lumo") == [0, 2, 4]
        assert search_row_numbers(project, 'note:"+44 20 7946 0958"', "lake") == []
    sent = b"".join(request.body for request in recording_proxy.requests)
    assert b"zq7lumo" not in sent and b"7946 " not in sent


@pytest.mark.server
def test_live_table_refreshes_and_updates_the_mapping_once_per_interval(tmp_path, opensearch, monkeypatch):
    def count_requests(method, suffix):
        return sum(
            request.method == method and request.path.endswith(suffix) for request in recording_proxy.requests
        )

    monkeypatch.setattr(opensearch_sync, "LIVE_SYNC_SECONDS", 3600)
    event = json.dumps({"n": 9, "card": CARDS[0], "at": "2024-01-03T10:00:00Z"}).encode()
    with run_proxy(opensearch.url) as recording_proxy:
        (project := create_search_project(tmp_path, recording_proxy.url)).run()
        recording_proxy.requests.clear()
        with StreamingIngestor(project, "payments", "test", interval_seconds=0.01) as live:
            live.open("events")
            for offset in range(10):
                batch = parse_json([event])
                live.ingest("events", replace(batch, rows=batch.rows + offset), offset + 1)
                live.flush()
                wait_until(lambda: count_requests("PUT", "_mapping"))
        assert search_row_numbers(project, "n:9") == [9] * 10
    assert (count_requests("PUT", "_mapping"), count_requests("POST", "_refresh")) == (
        2,
        2,
    )  # One of each is sent on close.


@pytest.mark.server
def test_follower_reset_empties_only_a_stale_index(tmp_path, opensearch):
    project = create_search_project(tmp_path, opensearch.url)
    project.run()
    follower = opensearch_sync.IndexFollower(project, "payments")
    follower.reset()
    assert follower.sync().indexed == 0
    with TableWriter(project, "payments", "test") as writer, writer.commit() as transaction:
        transaction.remove(pl.col("_row") == 1)
    follower.reset()
    assert open_payments_index(project).read_state()["arrivals"] == 0
    assert follower.sync().indexed == 5


@pytest.mark.server
def test_index_follows_updates_and_deletes_without_a_refill(tmp_path, opensearch):
    project = create_search_project(tmp_path, opensearch.url)
    project = edit_project_config(project, 'time = "at"', 'time = "at"\nid = "n"\nmode = "upsert"')
    assert project.run()[0].indexed == 6
    write_payments_file(tmp_path, 4, 3, channel="web")
    (tmp_path / "in" / "5.jsonl").write_text('{"n": 0, "_operation": "delete"}\n')
    assert (project.run()[0].indexed, len(get_documents(project))) == (3, 6)
    assert list(map(int, search_row_numbers(project, "channel:web"))) == [4, 5, 6]
    assert not project.verify().failures
