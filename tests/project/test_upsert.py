"""An upsert table holds the current row for each id."""

import random
import shutil

import polars as pl
import pytest

from hushlake import HushlakeError
from hushlake.ingest.bulk import RunReport, load_new_rows
from hushlake.ingest.pipeline import IngestPipeline
from hushlake.ingest.streaming import StreamingIngestor
from hushlake.lake import buckets
from hushlake.storage.upsert import buffer
from hushlake.storage.visibility import VisibleRows
from hushlake.storage.writer import TableWriter
from hushlake.tables import parse_json
from hushlake.tables.columns import ColumnNamer
from hushlake.tables.json.columns import build_json_batch
from hushlake.transform.transformer import SourceBatch
from tests.project.projects import create_project, edit_config, write_source_file
from tests.project.upserts import build_delete, build_order, create_orders_project, load_events, read_statuses


@pytest.fixture
def small_buckets(monkeypatch):
    monkeypatch.setattr(buckets, "MAX_BUCKET_ROWS", 8)
    monkeypatch.setattr(buckets, "_BUCKETS_PER_READ", 3)
    monkeypatch.setattr(buffer, "FILE_ROWS", 25)


def ingest_events(ingestor, events, offset):
    return ingestor.ingest("http", build_json_batch(events, offset, ColumnNamer()), offset + len(events))


class ReferenceTable:
    """The semantics of an upsert table, one change at a time."""

    def __init__(self):
        self.rows, self.sequences, self.version_count = {}, {}, 0

    def apply_change(self, change):
        """Return the count of the run report that `change` adds to."""
        order_id, sequence = change["order_id"], change.get("_sequence")
        if sequence is not None:
            if sequence < self.sequences.get(order_id, 0):
                return "repeats"
            self.sequences[order_id] = sequence
        previous = self.rows.get(order_id)
        if change.get("_operation") == "delete":
            return "deleted" if self.rows.pop(order_id, None) else "repeats"
        status = previous and previous[0] if "_unchanged" in change else change["status"]
        self.rows[order_id] = (status, change["total"])
        if self.rows[order_id] == previous:
            return "repeats"
        self.version_count += 1
        return "updated" if previous else "rows"


def generate_change(generator, has_sequence):
    order_id, draw = generator.randrange(60), generator.random()
    fields = {"_sequence": generator.randrange(1, 120)} if has_sequence and generator.random() < 0.8 else {}
    if draw < 0.25:
        return build_delete(order_id, **fields)
    if draw < 0.4:
        return build_order(order_id, None, total=generator.randrange(2), _unchanged=["status"], **fields)
    return build_order(
        order_id, generator.choice(["new", "paid", None]), total=generator.randrange(2), **fields
    )


@pytest.mark.parametrize(("seed", "has_sequence"), [(1, False), (2, True)])
def test_random_changes_match_dict_model(tmp_path, small_buckets, seed, has_sequence):
    generator, expected = random.Random(seed), ReferenceTable()
    project = create_orders_project(tmp_path, columns='total = { type = "int", action = "keep" }')
    for step in range(8):
        changes = [generate_change(generator, has_sequence) for _ in range(generator.choice([3, 40, 120]))]
        outcomes = [expected.apply_change(change) for change in changes]
        if step % 3 == 2:
            with StreamingIngestor(project, "orders", "test") as ingestor:
                ingestor.open("http")
                for start in range(0, len(changes), 30):
                    ingest_events(ingestor, changes[start : start + 30], 1000 * step + start)
        else:
            report = load_events(project, changes)
            for name in ("rows", "updated", "deleted", "repeats"):
                assert getattr(report, name) == outcomes.count(name), (step, name)
        stored = pl.read_delta(f"{project.lake}/orders")
        assert sorted(stored.select("order_id", "status", "total").rows()) == sorted(
            (order_id, *values) for order_id, values in expected.rows.items()
        )
    versions = VisibleRows(project, "orders").scan_versions().collect()
    assert versions.height == expected.version_count
    assert sorted(versions.filter(pl.col("_known_until").is_null())["order_id"]) == sorted(expected.rows)
    assert len(project.open_table("orders").files) > 4


def test_update_rewrites_only_its_bucket(tmp_path, small_buckets):
    project = create_orders_project(tmp_path)
    load_events(project, [build_order(order_id) for order_id in range(200)])
    before = set(project.open_table("orders").files)
    load_events(project, [build_order(7, "paid"), build_order(8)])
    after = set(project.open_table("orders").files)
    assert (len(before) > 20, len(before - after), len(after - before)) == (True, 1, 1)


def test_truncate_deletes_earlier_rows_only(tmp_path):
    project = create_orders_project(tmp_path)
    load_events(project, [build_order(1), build_order(2)])
    report = load_events(project, [build_order(3), {"_operation": "truncate"}, build_order(2, "paid")])
    assert (read_statuses(project), report.deleted, report.rejected) == ({2: "paid"}, 3, 0)
    load_events(project, [{"_operation": "truncate"}])
    assert project.open_table("orders").rows == 0
    load_events(project, [build_order(4)])
    assert read_statuses(project) == {4: "new"}


def test_sequence_column_ignores_older_rows(tmp_path):
    project = create_orders_project(tmp_path, 'sequence = "changed"', 'changed = { type = "timestamp" }')
    load_events(project, [build_order(1, "paid", changed="2024-03-02T10:00:00Z")])
    load_events(project, [build_order(1, "new", changed="1969-03-01T10:00:00Z")])
    assert read_statuses(project) == {1: "paid"}
    load_events(project, [build_delete(1, changed="2024-03-03T10:00:00Z")])
    load_events(project, [build_order(1, "sent", changed="2024-03-02T11:00:00Z")])
    assert project.open_table("orders").rows == 0


def test_copy_of_old_file_changes_nothing(tmp_path):
    project = create_orders_project(tmp_path)
    load_events(project, [build_order(1), build_order(2)])
    load_events(project, [build_order(1, "paid"), build_delete(2)])
    shutil.copy(tmp_path / "in" / "0000.jsonl", tmp_path / "in" / "resent.jsonl")
    (tmp_path / "in" / "0000.jsonl").rename(tmp_path / "in" / "0002.jsonl")
    project.run()
    assert read_statuses(project) == {1: "paid"}


@pytest.mark.parametrize("layout", ["one name", "numbered", "numbered and deleted", "in one run"])
def test_later_file_restores_earlier_values(tmp_path, layout):
    project = create_orders_project(tmp_path)
    for number, status in enumerate(["new", "paid", "new"], 8):
        name = "orders.csv" if layout == "one name" else f"orders-{number}.csv"
        write_source_file(tmp_path, name, f"order_id,email,status\n1,a@example.org,{status}\n")
        if layout != "in one run" or number == 10:
            project.run()
            assert read_statuses(project) == {1: status}
        if layout == "numbered and deleted":
            (tmp_path / "in" / name).unlink()


def test_change_columns_and_operations_are_read_in_any_case(tmp_path):
    project = create_orders_project(tmp_path)
    rows = "1,a@example.org,new,INSERT,5\n2,b@example.org,new,Insert,5\n2,,,DELETE,6\n1,,,delete,4\n"
    write_source_file(tmp_path, "1.csv", f"ORDER_ID,EMAIL,STATUS,_OPERATION,_Sequence\n{rows}")
    (report,) = project.run()
    assert (read_statuses(project), report.rejected, report.new_columns) == ({1: "new"}, 0, {})


def test_edited_sequence_needs_a_rebuild_and_orders_by_the_stored_values(tmp_path):
    columns = 'at = { type = "timestamp" }\nversion = { type = "int" }'
    project, time = create_orders_project(tmp_path, 'sequence = "at"', columns), "2024-01-01T00:00:00Z"
    load_events(project, [build_order(order_id, at=time, version=5) for order_id in (1, 2)])
    project = edit_config(tmp_path, 'sequence = "at"', 'sequence = "version"')
    with pytest.raises(HushlakeError, match="hushlake rebuild orders"):
        load_events(project, [build_order(n, "paid", at=time, version=2 + 2 * n) for n in (1, 2)])
    project.rebuild("orders")
    project.run()
    assert read_statuses(project) == {1: "new", 2: "paid"}


def test_person_may_change_and_redacted_column_is_no_update(tmp_path):
    project = create_orders_project(tmp_path, columns='phone = { type = "text", action = "redact" }')
    load_events(project, [build_order(1, phone="020 7946 0001"), build_order(2, phone="020 7946 0002")])
    changes = [build_order(1, phone="020 7946 0009"), build_order(2, phone="", email="heir@example.org")]
    report = load_events(project, changes)
    assert (report.rows, report.updated, report.repeats, len(read_statuses(project))) == (0, 1, 1, 2)


def test_invalid_changes_are_rejected(tmp_path):
    project = create_orders_project(tmp_path)
    events = [
        build_order(None),
        build_order(1, _operation="merge"),
        build_order(2, _sequence="x"),
        build_order(3),
    ]
    assert load_events(project, events).rejected == 3
    assert read_statuses(project) == {3: "new"}


def test_composite_id_distinguishes_parts(tmp_path):
    settings = '[tables.lines]\nsource = "in"\nid = ["a", "b"]\nmode = "{}"\n'
    files = {"1.csv": "a,b,n\n1,23,1\n12,3,2\n1,2,3\n1,2,3\n"}
    for mode, expected in (("upsert", [2, 3, 4]), ("append", [1, 2, 3])):
        project = create_project(tmp_path / mode, settings.format(mode), files)
        project.run()
        write_source_file(project.directory, "2.csv", "a,b,n\n1,23,4\n")
        project.run()
        assert sorted(pl.read_delta(f"{project.lake}/lines")["n"]) == expected


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('action = "keep"', 'action = "redact"', "must stay distinct"),
        ('id = "order_id"\n', "", "needs `id`"),
        ('mode = "upsert"', 'mode = "upsert"\nsequence = "status"', "integer or a time"),
    ],
)
def test_unusable_settings_are_refused(tmp_path, old, new, message):
    create_orders_project(tmp_path)
    with pytest.raises(HushlakeError, match=message):
        load_events(edit_config(tmp_path, old, new), [build_order(1)])


def test_delete_by_position_spares_upserted_ids(tmp_path):
    project = create_orders_project(tmp_path)
    load_events(project, [build_order(1), build_order(2), build_order(3)])
    raw = parse_json(
        [b'{"order_id": 2, "email": "buyer2@example.org", "status": "new", "_operation": "replace"}']
    )
    report = RunReport("orders")
    with TableWriter(project, "orders", "test") as writer, writer.commit() as transaction:
        plan = writer.load_plan()
        transaction.delete_rows(pl.col("_row") <= 2)
        batches = [SourceBatch.from_raw_batch(raw, "other", plan)]
        load_new_rows(IngestPipeline(writer, plan), transaction, batches, report)
    assert (read_statuses(project), report.updated, report.deleted) == ({2: "new", 3: "new"}, 1, 1)


def test_loaded_file_is_not_reloaded_in_another_format(tmp_path):
    project = create_orders_project(tmp_path)
    load_events(project, [build_order(1), build_order(2)])
    load_events(project, [build_order(1, "paid")])
    project = edit_config(tmp_path, '"upsert"', '"upsert"\nfiles = { "0000.jsonl" = { decimal = "," } }')
    with pytest.raises(HushlakeError, match="undo later updates"):
        project.run()
