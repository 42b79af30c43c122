"""Group features have the same values in training, file scoring and streaming."""

import threading
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from hushlake import Project
from hushlake.catalog.group_spec import Group
from hushlake.catalog.model_spec import ModelSpec
from hushlake.errors import HushlakeError
from hushlake.groups.history import GroupHistory
from hushlake.groups.online_sync import OnlineSync
from hushlake.ingest.streaming import StreamingIngestor
from hushlake.scoring.group_lookup import GroupLookup
from hushlake.tables import RawBatch
from hushlake.training.trainer import build_training_set
from tests.project.projects import PAYMENTS, create_project, edit_config, generate_payments, write_source_file

pytestmark = pytest.mark.slow
CARD = "4111111111111111"
WEEK_SQL = """SELECT COUNT(*) OVER w AS n, SUM(amount) OVER w AS total FROM payments
WINDOW w AS (PARTITION BY card ORDER BY paid_at RANGE INTERVAL '7' DAY PRECEDING)"""
COMPUTED_GROUP = '[features.week]\nsql = "week.sql"\n[groups.g]\nfeatures = "week"\nid = "card"\n'
RECORD_GROUP = '[groups.g]\nid = "card"\ntime = "at"\ncolumns = { limit = "float" }\n'
MODEL = '\n[models.fraud]\nfeatures = ["g"]\nlabel = "fraud_label"\nrounds = 3\n'


def create_loaded_project(directory, settings, history):
    (directory / "week.sql").write_text(WEEK_SQL)
    project = create_project(
        directory, PAYMENTS.format(id='id = "payment_id"') + settings, {"a.csv": history}
    )
    project.run()
    return project


def ingest_in_batches(project, events, batch_size):
    with StreamingIngestor(project, "payments", "test") as live:
        start = live.open("http") or 0
        for batch in events.iter_slices(batch_size):
            rows = pl.int_range(start, start := start + batch.height, eager=True)
            live.ingest("http", RawBatch(batch, rows), start)


def assert_no_skew(project, count):
    inputs = (
        build_training_set(project, ModelSpec.from_config(project, "fraud"))[0].tail(count).cast(pl.Float64)
    )
    assert_frame_equal(project.decisions("fraud").collect().select(inputs.columns), inputs)
    return inputs


@pytest.mark.parametrize("ttl", ["", 'ttl = "12h"'])
def test_live_events_read_pending_snapshots(tmp_path, ttl):
    events = generate_payments(1500).sort("paid_at")
    project = create_loaded_project(tmp_path, COMPUTED_GROUP + f'every = "1d"\n{ttl}' + MODEL, events[:1000])
    project.train("fraud")
    write_source_file(tmp_path, "b.csv", events[1000:1200])
    project.run()
    card_with_new_id = (
        pl.when(pl.int_range(300) % 20 == 7).then(pl.lit(CARD)).otherwise(pl.col("card").cast(str))
    )
    ingest_in_batches(project, events[1200:].with_columns(card=card_with_new_id), 37)
    assert 0 < assert_no_skew(project, 500)["n"].null_count() < 400


def test_model_version_rejects_edited_group_sql(tmp_path):
    events = generate_payments(1100).sort("paid_at")
    project = create_loaded_project(tmp_path, COMPUTED_GROUP + 'every = "1d"' + MODEL, events[:1000])
    project.train("fraud")
    (tmp_path / "week.sql").write_text(WEEK_SQL.replace("'7'", "'2'"))
    write_source_file(tmp_path, "b.csv", events[1000:])
    with pytest.raises(HushlakeError, match="has changed since fraud@1"):
        project.run()
    project.promote("fraud", project.train("fraud").number)
    project.run()
    assert_no_skew(project, 100)
    with pytest.raises(HushlakeError, match="has changed"):
        project.promote("fraud", 1)


def test_rebuild_removes_dropped_group_feature_from_decisions(tmp_path):
    events = generate_payments(1200).sort("paid_at")
    project = create_loaded_project(tmp_path, RECORD_GROUP + MODEL, events[:1000])
    records = events.select("card", at="paid_at", limit="amount", _deleted=pl.col("amount") < 12)[::3]
    with project.groups() as groups:
        groups.put("g", records[:300])
        project.train("fraud")
        write_source_file(tmp_path, "b.csv", events[1000:1100])
        groups.put("g", records[300:])
        project.run("payments")
        ingest_in_batches(project, events[1100:], 7)
    assert 0 < assert_no_skew(project, 200)["limit"].null_count() < 100
    event = project.decisions("fraud").drop_nulls("limit").collect()["event"][0]
    assert project.explain("fraud", event)["feature"].to_list() == ["limit"]
    project = edit_config(
        tmp_path, '"float" }\n\n[models', '{ type = "float", action = "drop" } }\n\n[models'
    )
    project.rebuild("g")
    logs = (tmp_path / "lake" / "_decisions").rglob("*.parquet")
    assert not any(pl.read_parquet(log).get_column("limit", default=pl.Series()).count() for log in logs)
    with pytest.raises(HushlakeError, match="a rebuild hid"):
        project.explain("fraud", event)


@pytest.mark.parametrize(
    ("setting", "expected"), [("", [1, None, 3, 3]), ("as_written = true", [None] * 3 + [3])]
)
def test_lookup_returns_point_in_time_value_after_put(tmp_path, setting, expected):
    project, now = (
        create_loaded_project(tmp_path, RECORD_GROUP + setting, generate_payments(50)),
        datetime.now(UTC),
    )
    times = [now + timedelta(hours=hours) for hours in (-5, -3, -1, 1)]
    with project.groups() as groups, OnlineSync(project) as online:
        groups.put("g", {"card": "other", "at": now})
        lookup = GroupLookup(project, "g", "payments", "card", online)
        events = pl.DataFrame({"card": lookup.history.mask_ids([CARD] * 4), "paid_at": times})
        groups.put("g", {"card": CARD, "at": times[0], "limit": 1})
        groups.delete("g", CARD, times[1])
        assert lookup(events[:1])["limit"].to_list() == expected[:1]
        groups.put("g", {"card": CARD, "at": times[2], "limit": 3})
        assert lookup(events)["limit"].to_list() == expected
        assert groups.training_set(events, "g", time="paid_at")["limit"].to_list() == expected


def test_reader_waits_for_online_store_refill(tmp_path):
    project = create_loaded_project(tmp_path, RECORD_GROUP, generate_payments(50))
    with project.groups() as groups:
        groups.put("g", [{"card": CARD, "at": n, "limit": n} for n in (1, 2)])
    history, records = GroupHistory(Group.from_project(project, "g")), []
    with project.groups() as groups, OnlineSync(project) as online:
        assert groups.get("g", CARD)["limit"] == 2
        reader = threading.Thread(target=lambda: records.append(groups.get("g", CARD)))
        with online.lock_group("g"):
            online.clear("g")
            online.store.put(history.served, history.to_online_rows(history.scan().head(1).collect()))
            reader.start()
            reader.join(0.3)
        reader.join()
    assert records[0]["limit"] == 2


@pytest.mark.parametrize("store", ["embedded", pytest.param("valkey", marks=pytest.mark.server)])
@pytest.mark.parametrize("offline", ["true", "false"])
def test_equal_timestamps_serve_last_count(request, tmp_path, store, offline):
    burst = generate_payments(9).with_columns(card=pl.lit(CARD), paid_at=datetime(2024, 1, 1, tzinfo=UTC))
    create_loaded_project(tmp_path, COMPUTED_GROUP + f"offline = {offline}", burst[:0])
    if store == "valkey":
        edit_config(tmp_path, "budget", f'online_store = "{request.getfixturevalue("valkey_url")}"\nbudget')
    project = Project.open(tmp_path)
    for count in (3, 6, 9):
        ingest_in_batches(project, burst[count - 3 : count], 2)
        with project.groups() as groups:
            assert groups.get("g", CARD)["n"] == count
            if offline == "true":
                assert groups.training_set(burst[:1], "g")["n"].item() == count
    with OnlineSync(project) as online:
        online.clear("g")
    with project.groups() as groups:
        assert groups.get("g", CARD)["n"] == 9


def test_batch_group_is_materialized_on_request(tmp_path):
    events = generate_payments(300)
    project = create_loaded_project(tmp_path, COMPUTED_GROUP + 'publish = "batches"', events)
    card, last = events["card"][0], events["paid_at"].max()
    week = events.filter(pl.col("card") == card, pl.col("paid_at") >= last - timedelta(7))
    with project.groups() as groups:
        assert groups.get("g", card) is None
        assert [groups.materialize("g") for _ in range(2)] == [events["card"].n_unique(), 0]
        assert groups.get("g", card)["n"] == week.height
        with pytest.raises(HushlakeError, match="still to come"):
            groups.materialize("g", "2999-01-01")
    assert project.status()["groups"]["g"]["rows"] == events["card"].n_unique()


@pytest.mark.parametrize("sql", ["is fraud", '"IS FRAUD" + 1', '"_is fraud_known_at" IS NULL'])
def test_computed_feature_cannot_read_label(tmp_path, sql):
    model = MODEL.replace("fraud_label", "is fraud") + f"computed = {{ x = '{sql}' }}"
    with pytest.raises(HushlakeError, match="its own label"):
        ModelSpec.from_config(
            create_project(tmp_path, PAYMENTS.format(id="") + RECORD_GROUP + model), "fraud"
        )


def test_missing_label_column_is_reported_for_any_batch_size(tmp_path):
    events = generate_payments(1010).sort("paid_at")
    settings = '[features.g]\nsql = "week.sql"' + MODEL + 'label_wait = "1d"'
    create_loaded_project(tmp_path, settings, events[:1000])
    (tmp_path / "week.sql").write_text(WEEK_SQL.replace("SUM(amount)", "AVG(fraud_label)"))
    project = Project.open(tmp_path)
    project.train("fraud")
    ingest_in_batches(project, events[1000:1001].drop("fraud_label"), 1)
    ingest_in_batches(project, events[1001:1003].with_columns(fraud_label=pl.Series([0, None])), 2)
    assert project.decisions("fraud").collect()["missing_inputs"].to_list() == [
        "fraud_label",
        None,
        "fraud_label",
    ]


def test_training_set_joins_each_column_and_rejects_unknown_group(tmp_path):
    labels = pl.DataFrame({"payer": ["a", "b"], "payee": ["b", "c"], "at": datetime(2025, 6, 1)})
    with create_project(tmp_path, RECORD_GROUP).groups() as groups:
        groups.put("g", pl.DataFrame({"card": ["a", "b"], "at": datetime(2025, 1, 1), "limit": [1.0, 2.0]}))
        joined = groups.training_set(labels, ["g"], on={"g": ["payer", "payee"]})
        assert joined.select("payer__limit", "payee__limit").rows() == [(1, 2), (2, None)]
        with pytest.raises(HushlakeError, match="no requested group 'gg'"):
            groups.training_set(labels.with_columns(card="payer"), ["g"], on={"gg": "payee"})


def test_future_event_does_not_skip_snapshots(tmp_path):
    events = generate_payments(1500).sort("paid_at")
    future_event = events[:1].with_columns(
        pl.col("paid_at") + timedelta(days=400), payment_id=pl.lit("ahead")
    )
    assert future_event["paid_at"].item().date() < datetime.now(UTC).date()
    histories = []
    for name, first in (("plain", events[:1000]), ("misdated", pl.concat([events[:1000], future_event]))):
        (directory := tmp_path / name).mkdir()
        project = create_loaded_project(directory, COMPUTED_GROUP + 'every = "1d"', first)
        write_source_file(directory, "b.csv", events[1000:])
        project.run()
        with project.groups() as groups:
            histories.append(groups.history("g").select("paid_at", "n", "total").collect())
    assert_frame_equal(*histories, check_row_order=False)
