"""Retention on a schedule, erasure under a wrong clock, and expired labels."""

import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import polars as pl
import pytest

from hushlake.catalog.model_spec import ModelSpec
from hushlake.errors import HushlakeError
from hushlake.ingest.streaming import StreamingIngestor
from hushlake.server import hosted_jobs
from hushlake.training.trainer import build_training_set
from hushlake.transform import row_filter
from tests.governance.support import (
    ANN,
    BOB,
    HEADER,
    create_shop_project,
    format_time_ago,
    get_stored_ids,
    ingest_frame,
)
from tests.governance.test_forget import parse_csv_rows
from tests.project.projects import write_source_file

DAY_NS = 86_400 * 10**9


@pytest.fixture
def shift_clock(monkeypatch):
    def shift(days):
        monkeypatch.setattr(
            row_filter, "time", SimpleNamespace(time_ns=lambda: time.time_ns() + days * DAY_NS)
        )

    return shift


def format_row(id, age_days, card=BOB):
    return f"{id},{card},,,s1,,{format_time_ago(days=age_days)},1\n"


@pytest.mark.parametrize(("retention_days", "interval_days"), [(30, 31), (7, 7), (90, 91)])
def test_scheduled_loads_sweep_without_confirmation(tmp_path, shift_clock, retention_days, interval_days):
    project = create_shop_project(tmp_path, f'retention = "{retention_days}d"', format_row("first", 1))
    for end in (interval_days, 2 * interval_days):
        shift_clock(end)
        days = range(end - interval_days + 1, end + 1)
        write_source_file(
            tmp_path, f"payments/{end}.csv", HEADER + "".join(format_row(day, 0.5 - day) for day in days)
        )
        project.run()
        assert get_stored_ids(project) == [str(day) for day in range(end - retention_days + 1, end + 1)]


def test_event_times_from_jumped_clock_do_not_confirm_it(tmp_path, shift_clock):
    project = create_shop_project(tmp_path, 'retention = "90d"', format_row("a", 1))
    shift_clock(400)
    write_source_file(tmp_path, "payments/b.csv", HEADER + format_row("b", -398) + format_row("c", -399))
    with pytest.raises(HushlakeError, match="suspended"):
        project.run()
    assert get_stored_ids(project) == ["a", "b", "c"]


def test_server_sweeps_a_table_that_no_job_writes(tmp_path, shift_clock, monkeypatch):
    project = create_shop_project(tmp_path, 'retention = "90d"', format_row("a", 85) + format_row("b", 1))
    shift_clock(10)
    monkeypatch.setattr(hosted_jobs, "_MAINTENANCE_SECONDS", 0.01)
    deadline = time.monotonic() + 60
    with hosted_jobs.run_hosted_jobs(
        SimpleNamespace(project=project), lambda: None, watch=False, stream=False
    ):
        while project.open_table("payments").rows == 2 and time.monotonic() < deadline:
            time.sleep(0.05)
    assert get_stored_ids(project) == ["b"]


@pytest.mark.parametrize("has_newest_event", [True, False])
def test_erasure_under_a_future_clock_ends_at_the_correction(tmp_path, shift_clock, has_newest_event):
    project = create_shop_project(tmp_path, rows=format_row("hers", 5, ANN) + format_row("his", 4))
    shift_clock(3650)
    project.forget(ANN)
    shift_clock(0)
    if not has_newest_event:  # as version 0.1.0 stored it
        table = project.open_table("_erasures")
        (request,) = table.state["requests"]
        table.commit(table.state | {"requests": [{key: request[key] for key in ("who", "at", "request")}]})
        project.expire(confirm=True)
    rows = format_row("hers", 5, ANN) + format_row("late", 1, ANN) + format_row("new", -1, ANN)
    write_source_file(tmp_path, "payments/b.csv", HEADER + rows)
    project.run()
    shift_clock(3651)
    assert (get_stored_ids(project), project.verify().failures) == (["his", "new"], [])


def test_running_writer_applies_corrected_erasure(tmp_path, shift_clock):
    project = create_shop_project(tmp_path, rows=format_row("hers", 5, ANN) + format_row("his", 4))
    shift_clock(3650)
    project.forget(ANN)
    with StreamingIngestor(project, "payments", "serve", interval_seconds=0.02) as live:
        live.open("test")
        shift_clock(0)
        position, deadline = 0, time.monotonic() + 20
        while (
            ingest_frame(live, parse_csv_rows(format_row("new", -1, ANN)), position).dropped_count
            and time.monotonic() < deadline
        ):
            position += 1
            time.sleep(0.05)
    assert get_stored_ids(project) == ["his", "new"]


def test_clock_that_is_behind_readmits_no_erased_row(tmp_path, shift_clock):
    project = create_shop_project(tmp_path, rows=format_row("hers", 5, ANN) + format_row("his", 400))
    project.forget(ANN)
    shift_clock(-30)
    write_source_file(tmp_path, "payments/b.csv", HEADER + format_row("hers", 5, ANN))
    project.run()
    project.expire(confirm=True)
    write_source_file(tmp_path, "payments/c.csv", HEADER + format_row("late", 2, ANN))
    project.run()
    assert get_stored_ids(project) == ["his"]


DISPUTES = """
[tables.disputes]
source = "in/disputes"
id = "id"
time = "at"
retention = "30d"
columns = { id = { type = "text", action = "keep" }, at = { type = "timestamp" } }

[features.card]
sql = "card.sql"

[models.fraud]
features = ["card"]
label = "disputes"
label_wait = "1d"
"""


def test_training_omits_events_whose_labels_may_have_expired(tmp_path, shift_clock):
    (tmp_path / "card.sql").write_text(
        "SELECT SUM(disputes) OVER (PARTITION BY card ORDER BY at RANGE INTERVAL '60' DAY PRECEDING) AS n "
        "FROM payments"
    )
    rows = "".join(format_row(id, age) for id, age in {"a": 28, "b": 10, "c": 9, "d": 0.1}.items())
    disputes = {"disputes/a.csv": f"id,at\na,{format_time_ago(days=27)}\nb,{format_time_ago(days=8)}\n"}
    project = create_shop_project(tmp_path, 'id = "id"', rows, DISPUTES, disputes)
    shift_clock(5)
    for _ in ("before the sweep", "after it"):
        inputs, labels, times = build_training_set(project, ModelSpec.from_config(project, "fraud"))
        assert (labels.to_list(), inputs.select(pl.col("n").sum()).item()) == ([1, 0], 0)
        assert times.min() > datetime.now(UTC) - timedelta(days=11)
        project.expire()
