"""Erasure, retention, rebuild, repair, releases, search and training follow updates and deletes."""

import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from hushlake import HushlakeError, Project
from hushlake.catalog.model_spec import ModelSpec
from hushlake.governance.key_rotation import rotate
from hushlake.governance.repair import repair_lake
from hushlake.ingest.streaming import StreamingIngestor
from hushlake.lake import buckets
from hushlake.releases.table_source import ReleaseInput
from hushlake.storage.visibility import VisibleRows
from hushlake.tables import parse_json
from hushlake.training.trainer import build_training_set
from tests.project.projects import (
    MODEL,
    PAYMENTS,
    SQL,
    create_project,
    dump_directory,
    edit_config,
    generate_payments,
    write_source_file,
)
from tests.project.upserts import build_delete, build_order, create_orders_project, load_events, read_statuses

TIMED = 'time = "at"', 'at = { type = "timestamp" }'


def format_time(days_from_now):
    return (datetime.now(UTC) + timedelta(days=days_from_now)).isoformat()


def list_versions(project):
    versions = VisibleRows(project, "orders").scan_versions().collect()
    return sorted(versions.select("order_id", "status").rows())


def test_versions_have_adjacent_known_periods(tmp_path):
    project, times = create_orders_project(tmp_path), []
    for events in ([build_order(1)], [build_order(1, "paid")], [build_delete(1)], [build_order(1, "sent")]):
        times.append(datetime.now(UTC))
        load_events(project, events)
    versions = VisibleRows(project, "orders").scan_versions().collect()
    known = [
        versions.filter(pl.col("_known_at") <= time, pl.col("_known_until").fill_null(time) >= time)
        for time in [*times, datetime.now(UTC)]
    ]
    assert [rows["status"].to_list() for rows in known] == [[], ["new"], ["paid"], [], ["sent"]]


def test_erasure_removes_every_version_and_blocks_later_updates(tmp_path):
    project, past = create_orders_project(tmp_path, *TIMED), format_time(-5)
    own = {"email": "buyer1@example.org", "at": past}
    load_events(
        project, [build_order(1, "kiwi", **own), build_order(2, "mango", **own), build_order(3, at=past)]
    )
    (pseudonym,) = set(pl.read_delta(f"{project.lake}/orders").filter(order_id=1)["email"])
    load_events(project, [build_order(1, "papaya", **own), build_delete(2), build_order(3, "paid", at=past)])
    project.forget("buyer1@example.org")
    stored = dump_directory(project.lake)
    assert not [text for text in (pseudonym, "kiwi", "mango", "papaya") if text in stored]
    own["at"] = format_time(1)
    report = load_events(project, [build_order(1, **own), build_order(2, **own), build_order(4, **own)])
    assert (report.dropped, list_versions(project)) == (2, [(3, "new"), (3, "paid"), (4, "new")])
    assert not project.verify().failures


def test_person_known_only_from_superseded_row_is_erased(tmp_path):
    project = create_orders_project(tmp_path)
    load_events(project, [build_order(1, "kiwi")])
    load_events(project, [build_order(1, "paid", email="heir@example.org")])
    with StreamingIngestor(project, "orders", "test", interval_seconds=0.05):
        project.forget("buyer1@example.org")
    assert list_versions(project) == [(1, "paid")]
    assert "kiwi" not in dump_directory(project.lake)


def test_retention_removes_superseded_rows_and_rows_updated_to_an_expired_time(tmp_path):
    project = create_orders_project(tmp_path, f'{TIMED[0]}\nretention = "90d"', TIMED[1])
    load_events(project, [build_order(1, "kiwi", at=format_time(-50)), build_order(2, at=format_time(-1))])
    load_events(project, [build_order(1, at=format_time(-1)), build_order(2, "paid", at=format_time(-99))])
    assert read_statuses(project) == {1: "new"}
    project = edit_config(tmp_path, '"90d"', '"30d"')
    assert list_versions(project) == [(1, "new"), (2, "new")]
    project.run()
    assert "kiwi" not in dump_directory(project.lake)


def test_rebuild_masks_superseded_rows_and_follows_a_remasked_id(tmp_path, monkeypatch):
    monkeypatch.setattr(buckets, "MAX_BUCKET_ROWS", 8)
    project = create_orders_project(tmp_path)
    load_events(project, [build_order(order_id, "kiwi") for order_id in range(40)])
    load_events(project, [build_order(order_id, "mango") for order_id in range(20)])
    edit_config(tmp_path, 'type = "int", action = "keep"', 'type = "int", action = "pseudonym"')
    project = edit_config(tmp_path, 'action = "spans"', 'action = "pseudonym"')
    project.rebuild("orders")
    assert "kiwi" not in dump_directory(project.lake)
    report = load_events(project, [build_order(order_id, "mango") for order_id in range(40)])
    assert (report.rows, report.updated, report.repeats) == (0, 20, 20)
    project = edit_config(tmp_path, 'type = "text", action = "pseudonym"', 'type = "text", action = "keep"')
    project.rebuild("orders")
    assert sorted(status for _, status in list_versions(project)) == ["kiwi"] * 40 + ["mango"] * 40


def test_edited_mode_needs_a_rebuild(tmp_path):
    create_orders_project(tmp_path)
    load_events(edit_config(tmp_path, '"upsert"', '"append"'), [build_order(1), build_order(2)])
    project = edit_config(tmp_path, '"append"', '"upsert"')
    with pytest.raises(HushlakeError, match="hushlake rebuild orders"):
        load_events(project, [build_order(1, "paid")])
    project.rebuild("orders")
    project.run()
    assert read_statuses(project) == {1: "paid", 2: "new"}
    with pytest.raises(HushlakeError, match="cannot be undone"):
        edit_config(tmp_path, '"upsert"', '"append"').rebuild("orders")


def test_repair_restores_only_current_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(buckets, "MAX_BUCKET_ROWS", 8)
    project = create_orders_project(tmp_path)
    load_events(project, [build_order(order_id) for order_id in range(60)])
    load_events(project, [build_order(n, "paid") if n % 2 else build_delete(n) for n in range(40)])
    expected, versions = read_statuses(project), list_versions(project)
    for file in project.open_table("orders").files[::2]:
        Path(project.lake, "orders", file.name).write_bytes(b"damaged")
    repair_lake(project, accept_loss=True)
    assert (read_statuses(project), list_versions(project)) == (expected, versions)
    assert pl.read_delta(f"{project.lake}/orders")["_row"].max() < 0  # The file positions stay hidden.


def test_retry_does_not_replace_a_later_version(tmp_path):
    project = create_orders_project(tmp_path, columns='total = { type = "int" }')
    load_events(project, [build_order(n, total=1.5) for n in (1, 2)] + [build_order(3, total=1)])
    load_events(project, [build_order(1, "paid", total=2)])
    project = edit_config(tmp_path, 'total = { type = "int" }', 'total = { type = "float" }')
    project.rebuild("orders")
    project.run(retry=True)
    assert read_statuses(project) == {1: "paid", 2: "new", 3: "new"}


def test_retry_does_not_replace_a_later_row_of_a_shuffled_file(tmp_path):
    project = create_orders_project(tmp_path, columns='total = { type = "int" }')
    orders = [build_order(n, total=1.5 if n == 0 else 1) for n in range(200)]
    load_events(project, [*orders, build_order(0, "paid", total=2)])
    assert project.open_table("orders").state["is_shuffled"]
    project = edit_config(tmp_path, 'total = { type = "int" }', 'total = { type = "float" }')
    project.rebuild("orders")
    project.run(retry=True)
    assert read_statuses(project)[0] == "paid"


def test_release_sees_uncommitted_changes(tmp_path):
    project = create_orders_project(tmp_path)
    load_events(project, [build_order(n, _sequence=5) for n in (1, 2, 3)])
    changes = [build_order(1, "paid"), build_delete(2), build_order(3, "old", _sequence=4), build_order(4)]
    with StreamingIngestor(project, "orders", "test", interval_seconds=3600) as ingestor:
        ingestor.open("http")
        ingestor.ingest("http", parse_json([json.dumps(change).encode() for change in changes]), 4)
        rows = ReleaseInput.from_project(project, "orders").frame.collect()
        assert ingestor.undrained_count == 4
    assert sorted(rows.select("order_id", "status").rows()) == [(1, "paid"), (3, "new"), (4, "new")]


def test_training_uses_original_inputs_and_latest_labels(tmp_path):
    history = generate_payments(300).select("payment_id", "card", "paid_at", "amount", "fraud_label")
    (tmp_path / "card.sql").write_text(SQL)
    settings = PAYMENTS.format(id='id = "payment_id"\nmode = "upsert"') + MODEL
    project = create_project(tmp_path, settings, {"1.csv": history})
    project.run()
    spec = ModelSpec.from_config(project, "fraud")
    inputs, _, _ = build_training_set(project, spec)
    write_source_file(tmp_path, "2.csv", history.head(100).with_columns(amount=0.0, fraud_label=1))
    project.run()
    later_inputs, labels, _ = build_training_set(project, spec)
    assert_frame_equal(later_inputs, inputs)
    assert labels.sum() == 100 + history["fraud_label"][100:].sum()


def test_rows_with_an_erased_part_of_their_id_survive_later_merges(tmp_path, monkeypatch):
    monkeypatch.setattr(buckets, "MAX_BUCKET_ROWS", 8)
    create_orders_project(tmp_path, columns='payee = { type = "text", pii = "EMAIL", action = "pseudonym" }')
    project = edit_config(tmp_path, 'id = "order_id"', 'id = ["order_id", "payee"]')
    orders = [build_order(n, payee=f"buyer{n % 2}@example.org") for n in range(20)]
    load_events(project, orders)
    project.forget("buyer1@example.org")
    later = [build_order(n, payee="shop@example.org") for n in range(20, 100)]
    load_events(project, orders + later)
    load_events(project, [order | {"status": "paid"} for order in later])
    expected = {n: "new" if n < 20 else "paid" for n in range(100) if n != 1}
    assert read_statuses(project) == expected
    assert project.scan("orders").collect()["payee"].null_count() == 9


def test_change_that_omits_the_person_does_not_restore_an_erased_row(tmp_path):
    project = create_orders_project(tmp_path)
    load_events(project, [build_order(order_id) for order_id in (1, 2, 3)])
    project.forget("buyer1@example.org")
    updates = [{"order_id": n, "status": "paid", "_unchanged": ["email"]} for n in (1, 1, 2, 3, 4, 5)]
    load_events(project, [build_delete(3), build_order(4), *updates])
    assert read_statuses(project) == {2: "paid", 4: "paid"}
    assert not project.scan("orders").collect()["email"].has_nulls()


def test_rows_that_name_an_erased_person_in_their_id_can_be_deleted(tmp_path):
    payee = 'payee = { type = "text", pii = "EMAIL", action = "pseudonym" }'
    create_orders_project(tmp_path, TIMED[0], f"{TIMED[1]}\n{payee}")
    project = edit_config(tmp_path, 'id = "order_id"', 'id = ["order_id", "payee"]')
    erased, past = {"payee": "buyer9@example.org"}, format_time(-5)
    load_events(project, [build_order(n, at=past, _sequence=5, **erased) for n in (1, 2, 3, 9)])
    project.forget("buyer9@example.org")
    load_events(project, [build_order(n, at=format_time(1), **erased) for n in (4, 5)])
    deletes = [build_delete(1, **erased), build_delete(4, **erased), build_delete(2, _sequence=4, **erased)]
    report = load_events(project, [*deletes, build_delete(3, payee="shop@example.org")])
    assert (report.deleted, sorted(read_statuses(project))) == (2, [2, 3, 5])
    report = load_events(project, [{"_operation": "truncate"}])
    assert (report.deleted, read_statuses(project)) == (3, {})
    assert [order_id for order_id, _ in list_versions(project)] == [1, 2, 3, 4, 5]


def test_rows_that_name_an_erased_person_in_their_id_can_be_updated(tmp_path):
    payee = 'payee = { type = "text", pii = "EMAIL", action = "pseudonym" }'
    create_orders_project(tmp_path, TIMED[0], f"{TIMED[1]}\n{payee}")
    project = edit_config(tmp_path, 'id = "order_id"', 'id = ["order_id", "payee"]')
    fields = {"payee": "buyer9@example.org", "at": format_time(-5)}
    other = fields | {"payee": "buyer8@example.org"}
    orders = [build_order(n, **fields) for n in (1, 2, 3, 4, 9)]
    load_events(project, [*orders, build_order(4, **other), build_order(8, **other)])
    project.forget("buyer9@example.org")
    project.forget("buyer8@example.org")
    changes = [build_order(n, "paid", **fields) for n in (1, 3, 4, 5)]
    changes += [build_delete(3, **fields), build_order(2, "sent", **fields | {"at": format_time(1)})]
    report = load_events(project, changes)
    rows = project.scan("orders").collect()
    expected = [(1, "paid"), (2, "sent"), (4, "new"), (4, "new"), (5, "paid")]
    assert (sorted(rows.select("order_id", "status").rows()), rows["payee"].count()) == (expected, 1)
    assert (report.rejected, project.rejected("orders")["row"].to_list()) == (1, [3])


def test_comparison_follows_rows_that_name_an_erased_person_in_their_id(tmp_path):
    def execute(sql):
        with closing(sqlite3.connect(tmp_path / "shop.db")) as connection:
            connection.executescript(sql)

    execute("""
        CREATE TABLE orders (order_id INT, payee TEXT, email TEXT, status TEXT,
          PRIMARY KEY (order_id, payee));
        INSERT INTO orders VALUES (1, 'a@x.org', 'c@x.org', 'new'), (2, 'a@x.org', 'c@x.org', 'new'),
          (3, 'a@x.org', 'c@x.org', 'new'), (3, 'b@x.org', 'c@x.org', 'held'),
          (4, 'c@x.org', 'a@x.org', 'new'), (5, 'c@x.org', 'b@x.org', 'new');
    """)
    create_orders_project(tmp_path, columns='payee = { type = "text", pii = "EMAIL", action = "pseudonym" }')
    edit_config(tmp_path, 'source = "in"', f'source = "sqlite:///{tmp_path}/shop.db"')
    project = edit_config(tmp_path, 'id = "order_id"', 'id = ["order_id", "payee"]')
    project.run()
    project.forget("a@x.org")
    project.forget("b@x.org")
    execute("""
        DELETE FROM orders WHERE order_id = 2;
        UPDATE orders SET status = 'paid' WHERE payee = 'a@x.org';
    """)
    for _ in range(2):
        project.run()
        rows = project.scan("orders").select("order_id", "payee", "status").collect().rows()
        assert sorted(rows) == [(1, None, "paid"), (3, None, "held"), (3, None, "paid")]


def test_updates_and_deletes_find_their_rows_after_a_key_rotation(tmp_path, monkeypatch):
    monkeypatch.setattr(buckets, "MAX_BUCKET_ROWS", 8)
    create_orders_project(tmp_path)
    project = edit_config(tmp_path, 'id = "order_id"', 'id = "email"')
    load_events(project, [build_order(n, _sequence=5) for n in range(40)])
    rotate(project)
    changes = [build_order(n, "paid", _sequence=4 + n % 3) for n in range(30)]
    changes += [build_order(n, _operation="delete", _sequence=4 + n % 2 * 3) for n in range(20, 40)]
    expected = dict.fromkeys(range(40), ("new", 5))
    for change in changes:
        if change["_sequence"] >= expected[change["order_id"]][1]:
            expected[change["order_id"]] = (change.get("_operation", change["status"]), change["_sequence"])
    load_events(project := Project.open(tmp_path), changes)
    assert read_statuses(project) == {n: status for n, (status, _) in expected.items() if status != "delete"}
    assert not project.verify().failures


def test_training_windows_match_a_model_of_first_versions(tmp_path):
    columns = "payment_id", "card", "paid_at", "amount", "fraud_label"
    history = generate_payments(300).select(columns).with_columns(pl.col("paid_at").dt.truncate("1d"))
    (tmp_path / "card.sql").write_text(SQL)
    project = create_project(tmp_path, PAYMENTS.format(id='id = "payment_id"\nmode = "upsert"') + MODEL)
    moved = history[50:250].with_columns(pl.col("card", "paid_at").reverse(), amount=1.0)
    deletes = history[:80].select("payment_id", _operation=pl.lit("delete"))
    first_versions = {}
    for index, changes in enumerate([history[:200], moved, deletes, history]):
        write_source_file(tmp_path, f"{index}.csv", changes)
        project.run()
        for row in changes.iter_rows(named=True):
            first_versions.setdefault(row["payment_id"], row)
    events, expected = list(first_versions.values()), []
    for index, event in enumerate(events):
        amounts = [
            other["amount"]
            for other_index, other in enumerate(events)
            if other["card"] == event["card"]
            and other["paid_at"] >= event["paid_at"] - timedelta(days=7)
            and (other["paid_at"], other_index) <= (event["paid_at"], index)
        ]
        expected.append((event["amount"], sum(amounts) / len(amounts)))
    inputs, _, _ = build_training_set(project, ModelSpec.from_config(project, "fraud"))
    actual = inputs.select("amount", "avg_1w").rows()
    assert sum(sorted(actual), ()) == pytest.approx(sum(sorted(expected), ()), rel=1e-5)
