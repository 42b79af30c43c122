"""What the Flink job cannot handle alone: large messages and state, erasures, imports and deleted offsets."""

import codecs
import json
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial

import polars as pl
import pytest
from confluent_kafka import Producer, TopicPartition

from hushlake import HushlakeError
from hushlake.sources.kafka.flink import job as flink_script
from tests.project.projects import MODEL, PAYMENTS, create_project
from tests.project.test_scoring import OLD_EVENTS, assert_decisions_match_backfill
from tests.stream.flink import run_flink_job
from tests.stream.test_stream import create_admin_client, create_project_without_model
from tests.stream.topics import PaymentFeed, drain, run_stream_thread, wait_until

pytestmark = [pytest.mark.server, pytest.mark.slow]
SQL = """
SELECT COUNT(*) OVER by_card AS card_count, SUM(amount) OVER by_shop AS shop_total
FROM payments
WINDOW by_card AS (PARTITION BY card ORDER BY paid_at RANGE INTERVAL '1' DAY PRECEDING),
       by_shop AS (PARTITION BY shop ORDER BY paid_at RANGE INTERVAL '1' HOUR PRECEDING)
"""
CARD, OTHER_CARD = OLD_EVENTS["card"][1999], "4111111111111111"


def create_history():
    """Return 2,000 payments, the last of which is 102 hours old."""
    history = OLD_EVENTS[:2000].with_columns(shop=pl.lit("kiosk"), note=pl.lit("paid"))
    shift = datetime.now(UTC).replace(microsecond=0) - timedelta(hours=102) - history["paid_at"].max()
    return history.with_columns(pl.col("paid_at") + shift)


def encode_event_after(last, payment_id, hours, **fields):
    paid_at = (last["paid_at"] + timedelta(seconds=round(hours * 3600))).isoformat()
    return json.dumps(last | {"payment_id": payment_id, "paid_at": paid_at} | fields).encode()


def wait_for_events(project, check_flink, *payment_ids):
    with run_stream_thread(project) as job:

        def are_stored():
            check_flink()
            time.sleep(0.5)  # Each poll scans the lake.
            return set(payment_ids) <= set(project.scan().collect()["payment_id"])

        wait_until(lambda: job.done() or are_stored(), 400)
    return job.result()[0]


def test_flink_pipeline_matches_the_lake(kafka, tmp_path, monkeypatch):
    history = create_history()
    encode_event = partial(encode_event_after, history.row(-1, named=True))
    (tmp_path / "card.sql").write_text(SQL)
    project = create_project(
        tmp_path, PAYMENTS.format(id='id = "payment_id"') + MODEL, {"history.csv": history}
    )
    project.run()
    project.train("fraud")
    feed = PaymentFeed(kafka)
    feed.producer = Producer({"bootstrap.servers": kafka.bootstrap, "message.max.bytes": 2_000_000})
    project = feed.attach(tmp_path, f'flink = "{kafka.topic()}"')
    checkpoints = tmp_path / "checkpoints"
    monkeypatch.setattr(flink_script, "DEFAULT_CHECKPOINT_DIRECTORY", checkpoints.as_uri())
    script = flink_script.build_flink_job(project, ["card"], timedelta(0), {"enable.metrics.push": "false"})
    (tmp_path / "job.sql").write_text(script.replace("interval' = '1 min'", "interval' = '2 s'"))

    quoted_note = 'say "a" \\ ' * 70_000
    padding = " " * 60_000  # 150 of these in a window are 9 MB of state.
    feed.send(
        [
            encode_event("after_import", 0.5),
            encode_event("large", 100, note=quoted_note),
            codecs.BOM_UTF8 + encode_event("with_bom", 100.1),
            encode_event("cp1252", 100.2, card="4242424242424242", shop="x").replace(b'paid"', b'pay\xe9"'),
            *(encode_event(f"state{n}", 101 + n / 1000) + padding.encode() for n in range(150)),
            encode_event("watermark", 101.9),
        ]
    )
    with run_flink_job(tmp_path / "job.sql") as check_flink:
        wait_for_events(project, check_flink, "state149")
        compared = pl.Series(["after_import", "large", "with_bom", "state149"])
        assert_decisions_match_backfill(project, compared, SQL)
        assert project.scan().filter(payment_id="large").collect()["note"].item() == quoted_note
        assert project.rejected()["reason"].to_list() == ["it is not valid JSON"]
        wait_until(lambda: check_flink() or measure_largest_checkpoint(checkpoints) > 5 << 20)

        project.forget(CARD)
        feed.send(
            [
                encode_event("same_shop", 102.4, card=OTHER_CARD),
                encode_event("same_card", 102.45, shop="other"),
                encode_event("end", 102.5, card=OTHER_CARD),
            ]
        )
        wait_for_events(project, check_flink, "same_card")
        assert_decisions_match_backfill(project, pl.Series(["same_shop", "same_card"]), SQL)


def test_offsets_deleted_before_flink_read_them_stop_the_job(kafka, tmp_path):
    """Simulate the output of a Flink job that was down while retention deleted five messages."""
    feed, flink_topic, client = PaymentFeed(kafka), kafka.topic(), create_admin_client(kafka)
    project = create_project_without_model(tmp_path, feed, f'flink = "{flink_topic}"')
    lines = OLD_EVENTS[:12].write_ndjson().splitlines()
    feed.send(lines)

    def forward_offsets(offsets):
        for offset in offsets:
            envelope = {"hushlake": 1, "message": lines[offset], "micros": 0, "fault": None, "inexact": False}
            envelope |= {"results": {}, "source_partition": 0, "source_offset": offset}
            feed.producer.produce(flink_topic, json.dumps(envelope))
        assert feed.producer.flush(60) == 0

    forward_offsets([0, 4])  # A gap that the source still holds is no loss: Flink drops exact duplicates.
    assert drain(project).rows == 2
    next(iter(client.delete_records([TopicPartition(feed.topic, 0, 10)]).values())).result(60)
    forward_offsets([10, 11])
    with pytest.raises(HushlakeError, match=r"offsets 5 to 9 deleted before Flink.*--accept-loss"):
        drain(project)
    assert drain(project, accept_loss=True).rows == 2
    assert "5 to 9" in project.rejected()["reason"].item()


def measure_largest_checkpoint(directory):
    """Return the largest checkpoint's size in bytes. Flink deletes old ones concurrently."""
    sizes = [0]
    for metadata in directory.glob("*/chk-*/_metadata"):
        with suppress(FileNotFoundError):
            sizes.append(sum(file.stat().st_size for file in metadata.parent.iterdir()))
    return max(sizes)
