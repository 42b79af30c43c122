"""Projects and DataFrames on Spark Connect, and the lake as delta-spark reads it."""

import os
from datetime import date
from decimal import Decimal
from unittest.mock import patch

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from hushlake import pii
from hushlake.features import FeatureSet
from tests.engines.connect import ConnectServer
from tests.engines.jobs import KEY
from tests.project import projects
from tests.servers.fixtures import run_server

pytestmark = [pytest.mark.slow, pytest.mark.server]
SETTINGS = projects.PAYMENTS.format(id='id = "payment_id"')


@pytest.fixture(scope="module")
def server():
    pytest.importorskip("pyspark")
    with run_server(ConnectServer()) as server:
        yield server


@pytest.fixture
def session(server):
    """An active Connect session. pyspark records the mode in the environment, which is restored."""
    from pyspark.sql.connect.session import SparkSession

    with patch.dict(os.environ, SPARK_CONNECT_MODE_ENABLED="1"):
        session = SparkSession.builder.remote(server.url).create()
        yield session
        session.stop()


def test_project_on_connect_equals_the_local_engine(session, tmp_path, monkeypatch):
    monkeypatch.setattr("hushlake.sources.files.spark.TASK_BYTES", 1)
    monkeypatch.setattr("hushlake.engines.spark_tasks.CHUNK_BYTES", 10_000)
    events = projects.generate_payments(900)
    files = {"a.csv": events[:300], "b.csv": events[250:600], "c.csv": events[600:]}
    local = projects.create_project(tmp_path / "local", SETTINGS, files)
    expected_reports = local.run()
    monkeypatch.setattr("hushlake.sources.files.reader.read_batches", None)  # The client reads no row.
    remote = projects.create_project(tmp_path / "remote", f'engine = "spark"\n{SETTINGS}', files)
    assert remote.run() == expected_reports
    first_id_of_card = pl.col("payment_id").min().over("card").alias("card")
    assert_frame_equal(
        *(project.scan().collect().with_columns(first_id_of_card) for project in (remote, local))
    )


def test_connect_dataframe_is_masked_and_backfilled_without_logging_the_key(server, session):
    events = projects.generate_payments(200)
    frame = session.createDataFrame(events.to_arrow(compat_level=pl.CompatLevel.oldest()))
    actions, features = {"card": "pseudonym"}, FeatureSet.from_sql(projects.SQL)
    masked = pl.DataFrame(pii.mask(frame, actions, key=KEY).toArrow())
    assert masked["card"].equals(pii.mask(events, actions, key=KEY)["card"])
    assert_frame_equal(pl.DataFrame(features.backfill(frame).toArrow()), features.backfill(events))
    logs = [server.directory / "server.log", *server.directory.rglob("events_*")]
    text = "".join(log.read_text(errors="replace") for log in logs)
    key = pii.key_from_text(KEY)
    assert "MapInArrow" in text
    assert not any(secret in text for secret in (KEY, key.hex(), repr(key)[2:-1]))


def test_delta_spark_reads_the_lake_after_a_new_column_and_an_erasure(session, tmp_path):
    events = projects.generate_payments(300)
    project = projects.create_project(tmp_path, SETTINGS, {"a.csv": events[:200]})
    project.run()
    new_columns = {"ship date": date(1500, 1, 2), "fee": Decimal("1.25"), "gift": True}
    projects.write_source_file(
        tmp_path, "b.csv", events[200:].with_columns(**{k: pl.lit(v) for k, v in new_columns.items()})
    )
    project.run()
    project.forget(events["card"][0])
    table = session.read.format("delta").load(str(tmp_path / "lake" / "payments"))
    expected = project.open_table("payments").scan().sort("_arrival").collect()
    assert expected.height == (events["card"] != events["card"][0]).sum()
    actual = pl.DataFrame(table.orderBy("_arrival").toArrow())
    assert_frame_equal(actual.with_columns(pl.col("paid_at").dt.convert_time_zone("UTC")), expected)
