"""A row with a known id is a duplicate only if its content is equal. Otherwise it is listed as rejected."""

import json
import random

import polars as pl
import pytest

from hushlake import HushlakeError
from hushlake.ingest.streaming import StreamingIngestor
from hushlake.tables import parse_json
from hushlake.tables.batches import RawBatch
from tests.project.projects import MODEL, PAYMENTS, SQL, create_project, write_source_file

ORDERS = """
[tables.orders]
source = "in"
person = "buyer"
id = "order_id"

[tables.orders.columns]
order_id = { type = "text", action = "keep" }
buyer = { type = "text" }
email = { type = "text", pii = "EMAIL", action = "encrypt" }
state = { type = "text", action = "keep" }
total = { type = "float" }
units = { type = "int" }
gift = { type = "bool" }
due = { type = "date" }
placed_at = { type = "timestamp" }
"""
CHOICES = {
    "email": ["kim@example.org", "lee@example.org", None],
    "state": ["open", "paid", None],
    "total": [0.0, 12.5, None],
    "units": [0, 1, None],
    "gift": [False, True, None],
    "due": ["1970-01-01", "2025-02-03", None],
    "placed_at": ["2025-01-01T00:00:00Z", "2025-01-01T00:00:01Z", None],
}


def send_events(live, events, offset, use_fast_path=False):
    """Return each event's status, as the server would report it."""
    outcome = live.ingest_small_batch("feed", events, offset) if use_fast_path else None
    if outcome is None:
        raw = parse_json([json.dumps(event).encode() for event in events])
        outcome = live.ingest("feed", RawBatch(raw.frame, raw.rows + offset, raw.bad), offset + len(events))
    statuses = dict.fromkeys(outcome.rejected["_row"], "rejected")
    for index, row in enumerate(outcome.events["_row"]):
        statuses[row] = (
            "repeat" if outcome.is_duplicate is not None and outcome.is_duplicate[index] else "stored"
        )
    return [statuses[offset + index] for index in range(len(events))]


def generate_orders(rng, count, first_versions):
    """Return orders and their expected statuses. A known order is resent with at most one changed value."""
    orders, statuses = [], []
    for _ in range(count):
        key = f"b{rng.randrange(2)}", f"o{rng.randrange(150)}"
        order = {"buyer": key[0], "order_id": key[1]} | {n: rng.choice(v) for n, v in CHOICES.items()}
        if (first := first_versions.setdefault(key, order)) is order:
            statuses.append("stored")
        else:
            name = rng.choice(list(CHOICES))
            order = first | {name: order[name]}
            statuses.append("repeat" if order == first else "rejected")
        orders.append(order)
    return orders, statuses


def test_statuses_match_a_dictionary_across_files_live_batches_and_restarts(tmp_path):
    project, rng, first_versions, rejected_count = create_project(tmp_path, ORDERS), random.Random(5), {}, 0
    for round_number in range(2):
        orders, expected = generate_orders(rng, 120, first_versions)
        write_source_file(tmp_path, f"{round_number}.csv", pl.DataFrame(orders))
        (report,) = project.run()
        assert [report.rows, report.repeats, report.rejected] == [
            expected.count(status) for status in ("stored", "repeat", "rejected")
        ]
        rejected_count += report.rejected
        with StreamingIngestor(project, "orders", "test") as live:
            offset = live.open("feed") or 0
            for _ in range(25):
                orders, expected = generate_orders(rng, rng.choice([1, 1, 2, 30]), first_versions)
                orders = [{n: v for n, v in order.items() if v is not None} for order in orders]
                assert send_events(live, orders, offset, rng.random() < 0.5) == expected
                offset, rejected_count = offset + len(orders), rejected_count + expected.count("rejected")
    assert project.open_table("orders").rows == len(first_versions)
    assert project.rejected("orders").height == rejected_count


def test_statuses_match_a_dictionary_across_the_batches_of_one_load(tmp_path, monkeypatch):
    monkeypatch.setattr("hushlake.sources.files.loader.join_small_batches", lambda batches: batches)
    project, rng, first_versions = create_project(tmp_path, ORDERS), random.Random(8), {}
    for run_number in range(2):
        statuses = []
        for file_number in range(4):
            orders, file_statuses = generate_orders(rng, 60, first_versions)
            statuses += file_statuses
            lines = "".join(json.dumps(order) + "\n" for order in orders)
            write_source_file(tmp_path, f"{run_number}-{file_number}.jsonl", lines)
        (report,) = project.run()
        expected = [statuses.count(status) for status in ("stored", "repeat", "rejected")]
        assert [report.rows, report.repeats, report.rejected] == expected


def test_added_column_changes_only_rows_with_a_value(tmp_path):
    project = create_project(tmp_path, ORDERS, {"1.csv": "order_id,buyer,total\na,u,1.5\nb,u,2.5\n"})
    project.run()
    write_source_file(
        tmp_path, "2.csv", "lane,total,buyer,order_id\n,1.5,u,a\nexpress,2.5,u,b\nexpress,3.5,u,c\n"
    )
    (report,) = project.run()
    assert (report.rows, report.repeats) == (1, 1)
    ((source, _, reason),) = project.rejected("orders").rows()
    assert source == "2.csv" and "other values" in reason
    assert project.run(retry=True)[0].rejected == project.rejected("orders").height == 1


def test_values_swapped_between_columns_are_a_change(tmp_path):
    header = "order_id,buyer,first,second\n"
    project = create_project(tmp_path, ORDERS, {"1.csv": header + "a,u,1,2\na,u,2,1\na,u,1,2\n"})
    (report,) = project.run()
    assert (report.rows, report.repeats, report.rejected) == (1, 1, 1)


def test_late_label_is_rejected_and_unlabelled_retry_is_duplicate(tmp_path):
    (tmp_path / "card.sql").write_text(SQL)
    project = create_project(tmp_path, PAYMENTS.format(id='id = "payment_id"') + MODEL)
    event = {"card": "4111111111111111", "paid_at": "2025-01-01T00:00:00Z", "amount": 3.0}
    labels = [("a", 0), ("a", None), ("b", None), ("b", 1), ("a", 1)]
    with StreamingIngestor(project, "payments", "test") as live:
        events = [event | {"payment_id": id, "fraud_label": label} for id, label in labels]
        statuses = send_events(live, events, live.open("feed") or 0)
    assert statuses == ["stored", "repeat", "stored", "rejected", "rejected"]
    assert project.rejected("payments")["reason"].str.contains("label table").all()


@pytest.mark.parametrize("first_report", [{"upheld": False}, {}])
def test_new_label_table_stores_each_distinct_report(tmp_path, first_report):
    (tmp_path / "card.sql").write_text(SQL)
    model = MODEL.replace('"fraud_label"', '"disputes.upheld"\nlabel_wait = "3d"')
    disputes = '[tables.disputes]\nid = "payment_id"\ntime = "filed_at"\n'
    project = create_project(tmp_path, PAYMENTS.format(id='id = "payment_id"') + model + disputes)
    first = {"payment_id": "p", "filed_at": "2025-01-01T00:00:00Z"} | first_report
    reports = [first, first | {"upheld": True}, first | {"filed_at": "2025-01-09T00:00:00Z"}, first]
    with StreamingIngestor(project, "disputes", "test") as live:
        live.open("feed")
        live.get_pipeline()
        statuses = [send_events(live, [report], index)[0] for index, report in enumerate(reports)]
    assert statuses == ["stored", "stored", "stored", "repeat"]


@pytest.mark.parametrize("use_fast_path", [False, True])
def test_nested_values_are_compared_as_json_not_as_text(tmp_path, use_fast_path):
    versions = [
        ({"a": 5, "b": [{"x": 1, "y": 2}, 3]}, "stored"),
        ({"b": [{"y": 2, "x": 1}, 3], "a": 5.0}, "repeat"),
        ({"a": 5, "b": [3, {"x": 1, "y": 2}]}, "rejected"),
        ({"a": 5.5, "b": [{"x": 1, "y": 2}, 3]}, "rejected"),
    ]
    order = {"buyer": "u", "order_id": "a", "state": "[not JSON"}
    project = create_project(tmp_path, ORDERS)
    for first_index in (0, 1):  # The second pass compares with the lake, after a restart.
        with StreamingIngestor(project, "orders", "test") as live:
            start = live.open("feed") or 0
            for offset, (cart, expected) in enumerate(versions[first_index:], start):
                assert send_events(live, [order | {"cart": cart}], offset, use_fast_path) == [expected]
    assert project.scan("orders").collect()["cart"].to_list() == ['{"a":5,"b":[{"x":1,"y":2},3]}']


def test_file_with_a_renamed_id_column_is_refused(tmp_path):
    project = create_project(tmp_path, ORDERS, {"1.csv": "order_id,buyer,total\na,u,1.5\n"})
    project.run()
    write_source_file(tmp_path, "2.csv", "reference,buyer,total\na,u,1.5\nb,u,2.5\n")
    with pytest.raises(HushlakeError, match=r"2\.csv.* lacks 'order_id', the id"):
        project.run()
    assert project.open_table("orders").rows == 1
