import json
from datetime import timedelta

import polars as pl
import pytest

from hushlake import HushlakeError
from hushlake.features.flink import FlinkTranslation
from hushlake.sources.kafka.flink.job import build_flink_job
from hushlake.sources.kafka.flink.results import FlinkResults, _FlinkWindows, unwrap
from hushlake.sources.streams.messages import Messages
from hushlake.tables.column_batch import ColumnBatch
from hushlake.workspace.feature_sets import load_feature_set
from tests.project.projects import MODEL, PAYMENTS, create_project, edit_config
from tests.project.test_scoring import NEW_EVENTS, OLD_EVENTS, assert_decisions_match_backfill
from tests.stream.flink import run_flink_job
from tests.stream.topics import (
    PaymentFeed,
    assert_each_decision_was_sent,
    drain,
    run_stream_thread,
    wait_until,
)

pytestmark = pytest.mark.slow
WINDOWS = """
FROM payments
WINDOW w AS (PARTITION BY card ORDER BY paid_at RANGE INTERVAL '10' MINUTE PRECEDING),
       week AS (PARTITION BY card ORDER BY paid_at RANGE INTERVAL '7' DAY PRECEDING),
       shop AS (PARTITION BY "shop name" ORDER BY paid_at ROWS 3 PRECEDING)
"""
SQL = f"""
SELECT COUNT(*) OVER w AS n, AVG(amount) OVER week AS mean, amount / mean AS ratio,
  MAX(amount) FILTER (WHERE "shop name" <> 'it''s') OVER week AS most,
  COUNT_IF(amount / 2 > 50) OVER w AS large,
  COUNT(DISTINCT card) OVER shop AS cards, SUM(amount) OVER shop AS total,
  epoch(paid_at - LAG(paid_at) OVER w) AS gap
{WINDOWS}"""


def add_shop_column(events):
    shop = pl.col("payment_id").cast(pl.Int64).mod(3).replace_strict({0: "a", 1: "it's", 2: None})
    return events.with_columns(shop.alias("shop name"))


@pytest.fixture
def project(tmp_path):
    (tmp_path / "card.sql").write_text(SQL)
    # Flink sees only the topic, so the history is of other cards and shops.
    # It ends over a week before the events, so that no feature is recomputed from the lake.
    history = OLD_EVENTS[:2000].with_columns(pl.col("card").str.reverse(), pl.lit("old").alias("shop name"))
    assert history["paid_at"].max() + timedelta(weeks=1) < NEW_EVENTS["paid_at"].min()
    project = create_project(
        tmp_path, PAYMENTS.format(id='id = "payment_id"') + MODEL, {"history.csv": history}
    )
    project.run()
    return project


@pytest.mark.server
def test_flink_features_match_backfill_and_exceptions_are_counted(kafka, project, tmp_path, cli):
    project.train("fraud")
    feed = PaymentFeed(kafka)
    project = feed.attach(tmp_path, f'flink = "{kafka.topic()}"')
    cli("flink", "card", "--wait", "60", "--kafka", "enable.metrics.push=false", "-o", "job.sql")
    events = add_shop_column(NEW_EVENTS.unique("paid_at", keep="first", maintain_order=True)[:600])
    last = events.row(-1, named=True)

    def encode_event(name, seconds, **fields):
        timestamp = (last["paid_at"] + timedelta(seconds=seconds)).isoformat()
        return json.dumps(last | {"payment_id": name, "paid_at": timestamp} | fields)

    spaced = " ".join(last["card"][n : n + 4] for n in range(0, 16, 4))
    offset_timestamp = (last["paid_at"] + timedelta(hours=5, minutes=30, seconds=40.25)).strftime(
        "%FT%T.%f+05:30"
    )
    exact = {
        "edge": encode_event("edge", 600),
        "swapped": encode_event("swapped", 570, card=spaced, amount=None),
        "zone": encode_event("zone", 0, paid_at=offset_timestamp, card=int(last["card"])),
        "no amount": encode_event("no amount", 580, amount="N/A", fraud_label=" 0 zł"),
        "named": encode_event("named", 590, **{"shop name": "CARD"}),
        "huge": encode_event("huge", 601, amount=1e15),
        **{f"after{n}": encode_event(f"after{n}", 602 + n, amount=0.01) for n in range(5)},
    }
    tied = [
        encode_event(name, 700, card="4111111111111111", **{"shop name": "tie"}) for name in ("tie1", "tie2")
    ]
    tied.append(encode_event("wide", 710, card="５５５５555555554444", **{"shop name": "wide"}))
    tied.append(encode_event("inside", 720, card="4012888888881881", **{"shop name": "ask kim@example.com"}))
    # Later events of the same card would show it if any of these were in a window.
    bad = [
        b"{",
        None,
        encode_event("far", 10**9),
        encode_event("text", 5, amount="much"),
        encode_event("java", 6, amount="12f"),
    ]
    bad += [
        encode_event("edge", 7 + n, fraud_label=cell) for n, cell in enumerate(["maybe", 0.5, "1x" * 50_000])
    ]
    # Only `stream` detects that the first is invalid. The second is its corrected version.
    separate_keys = {"card": "4000056655665556", "shop name": "apart"}
    bad += [
        encode_event("stray", 20, fraud_label="1.2.3", **separate_keys),
        encode_event("stray", 21, **separate_keys),
    ]
    bad.append(
        encode_event("case", 30, card="6011111111111117", **{"shop name": "card"}).replace(
            '"card":', '"Card":'
        )
    )
    feed.send(pl.concat([events[:300], events[299:]]))
    feed.send([exact["zone"], *bad, *(value for name, value in exact.items() if name != "zone"), *tied])
    feed.send([encode_event("watermark", 800)])
    with run_flink_job(tmp_path / "job.sql") as assert_running, run_stream_thread(project) as job:
        total = 2000 + 600 + len(exact) + len(tied)
        wait_until(
            lambda: assert_running() or job.done() or project.open_table("payments").rows == total, 180
        )
        wait_until(lambda: assert_running() or job.done() or project.rejected().height == len(bad))
        feed.send([encode_event("late", 100, card="4242424242424242", **{"shop name": "late"})])
        wait_until(lambda: assert_running() or job.done() or project.rejected().height == len(bad) + 1)
    (report,) = job.result()
    assert (report.rows, report.inexact, report.repeats, report.strays) == (total - 2000, 4, 0, 1)
    assert project.rejected()["reason"].str.contains("Flink").sum() == len(bad)
    assert "too late" in project.rejected()["reason"][-1]
    compared = pl.concat([events["payment_id"], pl.Series(list(exact))])
    assert_decisions_match_backfill(project, compared, SQL)
    assert drain(project, retry=True).rows == 4
    assert_decisions_match_backfill(project, pl.Series(["late", "stray", "case"]), SQL)
    assert_each_decision_was_sent(project, feed)
    assert last["card"] not in feed.read_decisions().write_ndjson()


def test_unsupported_flink_sql_is_rejected(project, tmp_path):
    with pytest.raises(HushlakeError, match="needs a kafka:// source"):
        build_flink_job(project, ["card"], timedelta(0))
    project = edit_config(tmp_path, 'source = "in"', 'source = "kafka://127.0.0.1:1/a"\nkafka.flink = "b"')
    frame = "OVER (ORDER BY paid_at RANGE"
    for function, reason in [
        ("STDDEV(amount) OVER w", "STDDEV.* cancellation"),
        (
            f"SUM(amount) {frame} BETWEEN INTERVAL '2' DAY PRECEDING AND INTERVAL '1' DAY PRECEDING)",
            "current row",
        ),
        (f"SUM(amount) {frame} INTERVAL '2' DAY PRECEDING EXCLUDE CURRENT ROW)", "current row"),
        ("SUM(ln(amount)) OVER w", "LN.* is not translated"),
        ("COUNT(*) FILTER (WHERE card = 'x') OVER w", "masked ones"),
        ("COUNT(*) FILTER (WHERE paid_at > '2024-01-01') OVER w", "with a time"),
        ("COUNT(card) OVER w AS n, LAG(card) OVER w", "only numbers and times"),
    ]:
        (tmp_path / "card.sql").write_text(f"SELECT {function} AS f {WINDOWS}")
        with pytest.raises(HushlakeError, match=reason):
            build_flink_job(project, ["card"], timedelta(0))
    (tmp_path / "card.sql").write_text(f"SELECT SUM(fraud_label) OVER w AS f {WINDOWS}")
    with pytest.raises(HushlakeError, match="label later"):
        build_flink_job(edit_config(tmp_path, "rounds = 10", 'label_wait = "7d"'), ["card"], timedelta(0))
    with pytest.raises(HushlakeError, match="Set the `id`"):
        build_flink_job(edit_config(tmp_path, 'id = "payment_id"\n', ""), ["card"], timedelta(0))


def test_missing_results_of_older_job_are_not_read_as_null(project):
    features, events = load_feature_set(project, "card"), project.scan().head(2).collect()
    fields = dict.fromkeys((call.field for call in FlinkTranslation(features, events.schema).calls), 1)
    envelope = {"hushlake": 1, "message": "{}", "micros": 0, "fault": None, "inexact": False}
    older, newer = (
        json.dumps(envelope | {"results": dict([*fields.items()][skip:])}).encode() for skip in (1, 0)
    )
    position, results = pl.DataFrame({"_source": "t/0", "_row": [0, 1]}), FlinkResults()
    results.frame = unwrap(Messages([older, newer], position)).results
    windows, events = _FlinkWindows(features, results), events.with_columns(position)
    assert windows.push_rows(ColumnBatch.from_frame(events[1:]))["n"].to_list() == [1]
    with pytest.raises(HushlakeError, match="does not compute <COUNT"):
        windows.push_rows(ColumnBatch.from_frame(events))
