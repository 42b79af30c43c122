"""Readers hide erased and expired rows without writing, and a sweep does not trust a clock that jumped."""

import polars as pl
import pytest

from hushlake.errors import HushlakeError, UnavailableError
from hushlake.ingest.streaming import StreamingIngestor
from hushlake.maintenance import sweeper
from hushlake.maintenance.writer import SweepingTableWriter
from hushlake.transform import row_filter
from tests.governance.support import (
    ANN,
    BOB,
    CAT,
    HEADER,
    create_shop_project,
    format_time_ago,
    get_stored_ids,
    hash_files,
    ingest_frame,
    invoke_cli,
)
from tests.governance.test_audit import RELEASE
from tests.governance.test_forget import parse_csv_rows
from tests.project.projects import create_trained_project, edit_config, generate_payments, write_source_file

DAY_MICROSECONDS = 86_400_000_000
RETENTION = 'retention = "90d"'
GROUP = f'[groups.limits]\nid = "card"\ntime = "at"\n{RETENTION}\ncolumns = {{ n = "int" }}\n'


@pytest.fixture
def shift_clock(monkeypatch):
    read_clock = row_filter.get_now_microseconds

    def shift(days):
        for module in (row_filter, sweeper):
            monkeypatch.setattr(
                module, "get_now_microseconds", lambda: read_clock() + days * DAY_MICROSECONDS
            )

    return shift


def format_rows(**ages_in_days):
    return "".join(f"{id},{BOB},,,s1,,{format_time_ago(days=days)},1\n" for id, days in ages_in_days.items())


def hash_tables(project):
    return {path: digest for path, digest in hash_files(project.lake).items() if "_local" not in path.parts}


@pytest.mark.parametrize("days", [40, 365, 3650])
def test_clock_jump_deletes_nothing_and_leaves_no_cutoff(tmp_path, shift_clock, days):
    project = create_shop_project(tmp_path, RETENTION, format_rows(a=80, b=1), RELEASE)
    shift_clock(days)
    write_source_file(tmp_path, "payments/b.csv", HEADER + format_rows(c=70))
    for job in (project.run, project.run, project.expire, lambda: project.release("all")):
        with pytest.raises(HushlakeError, match=f"{days:,} days.*expire --confirm"):
            job()
    assert "suspended" in project.status()["tables"]["payments"]["problems"][0]
    shift_clock(0)
    write_source_file(tmp_path, "payments/c.csv", HEADER + format_rows(d=60))
    project.run()
    assert get_stored_ids(project) == ["a", "b", "c", "d"]


def test_confirmed_pause_is_swept_by_a_running_writer(tmp_path, shift_clock, caplog):
    project = create_shop_project(tmp_path, RETENTION, format_rows(a=80, b=1))
    shift_clock(60)
    with StreamingIngestor(project, "payments", "serve", interval_seconds=0.05) as live:
        live.writer.sweeper.poll()
        assert "expire --confirm" in caplog.text
        assert get_stored_ids(project) == ["a", "b"]
        assert invoke_cli(tmp_path, "expire", "--confirm").exit_code == 0
    assert get_stored_ids(project) == ["b"]


def test_wrongly_confirmed_clock_leaves_no_cutoff(tmp_path, shift_clock):
    project = create_shop_project(tmp_path, RETENTION, format_rows(a=1))
    shift_clock(400)
    assert project.expire(confirm=True) == {"payments": 1}
    shift_clock(0)
    with StreamingIngestor(project, "payments", "serve") as live:
        live.open("test")
        assert ingest_frame(live, parse_csv_rows(format_rows(b=2, c=100))).dropped_count == 1
    assert get_stored_ids(project) == ["b"]


def test_clock_that_was_behind_needs_no_confirmation(tmp_path, shift_clock):
    project = create_shop_project(tmp_path, RETENTION, format_rows(a=85, b=1))
    for days in (-3650, 10):
        shift_clock(days)
        project.run()
    assert get_stored_ids(project) == ["b"]


@pytest.mark.parametrize("has_readings", [True, False])
def test_first_sweep_does_not_trust_a_jumped_clock(tmp_path, shift_clock, has_readings):
    table = create_shop_project(tmp_path, rows=format_rows(a=5, b=1, misdated=-9000)).open_table("payments")
    if not has_readings:  # as version 0.1.0 stored it
        table.commit({key: value for key, value in table.state.items() if key != "clock_readings"})
    project = edit_config(tmp_path, 'time = "at"', f'time = "at"\n{RETENTION}')
    shift_clock(3650)
    with pytest.raises(HushlakeError, match="suspended"):
        project.run()
    assert get_stored_ids(project) == ["a", "b", "misdated"]


def test_future_cutoff_stored_by_version_0_1_is_ignored(tmp_path):
    project = create_shop_project(tmp_path, RETENTION, format_rows(a=1))
    table = project.open_table("payments")
    table.commit(
        table.state
        | {
            "clock_readings": [],
            "expired_before": row_filter.get_now_microseconds() + 3000 * DAY_MICROSECONDS,
        }
    )
    write_source_file(tmp_path, "payments/b.csv", HEADER + format_rows(b=0))
    project.run()
    assert get_stored_ids(project) == ["a", "b"]


def test_first_load_under_a_wrong_clock_keeps_its_files_pending(tmp_path, shift_clock):
    shift_clock(3650)
    with pytest.raises(HushlakeError, match="Nothing was loaded"):
        create_shop_project(tmp_path, RETENTION, format_rows(a=1))
    shift_clock(0)
    project = edit_config(tmp_path, RETENTION, RETENTION)
    project.run()
    assert get_stored_ids(project) == ["a"]


def test_group_hides_expired_records_and_survives_a_clock_jump(tmp_path, shift_clock):
    project = create_shop_project(tmp_path, sections=GROUP)
    with project.groups() as groups:
        groups.put(
            "limits",
            [
                {"card": ANN, "at": format_time_ago(days=85), "n": 1},
                {"card": BOB, "at": format_time_ago(days=1), "n": 2},
            ],
        )
    shift_clock(10)
    with project.groups() as groups:
        assert groups.history("limits").collect()["n"].to_list() == [2]
        assert (groups.get("limits", ANN), groups.get("limits", BOB)["n"]) == (None, 2)
    shift_clock(3650)
    with project.groups() as groups:
        assert groups.put("limits", {"card": CAT, "at": format_time_ago(days=1), "n": 3}) == 1
    assert project.open_table("limits").rows == 3


def test_group_reads_hide_a_person_whose_erasure_is_pending(tmp_path):
    project = create_shop_project(tmp_path, sections=GROUP)
    with project.groups() as groups:
        groups.put(
            "limits",
            [{"card": card, "at": format_time_ago(days=1), "n": n} for n, card in enumerate((ANN, BOB))],
        )
    with SweepingTableWriter(project, "limits", "run"), pytest.raises(UnavailableError):
        project.forget(ANN, timeout_seconds=0)
    with project.groups() as groups:
        assert (groups.get("limits", ANN), groups.get("limits", BOB)["n"]) == (None, 1)
        assert groups.history("limits").collect()["n"].to_list() == [1]
    assert project.open_table("limits").rows == 2


def test_report_refuses_a_period_that_has_partly_expired(tmp_path):
    days = [format_time_ago(days=age)[:10] for age in (91, 88)]
    report = f'{RELEASE}\nevery = "day"\nstart = {days[0]}\nend = {days[1]}\n'
    project = create_shop_project(tmp_path, RETENTION, format_rows(a=1), report)
    with pytest.raises(HushlakeError, match=f"Period {days[0]} starts before the retention cutoff"):
        project.release("all")
    assert project.release("all", period=days[1]).fresh


def test_readers_hide_expired_and_erased_rows_and_write_nothing(tmp_path, shift_clock):
    rows = (
        format_rows(old=85)
        + f"hers,{ANN},,,s1,Ann,{format_time_ago(days=2)},1\n"
        + f"paid,{CAT},,{ANN},s1,Cat,{format_time_ago(days=1)},1\n"
    )
    project = create_shop_project(tmp_path, RETENTION, rows)
    with SweepingTableWriter(project, "payments", "run"), pytest.raises(UnavailableError):
        project.forget(ANN, timeout_seconds=0)
    shift_clock(10)
    before = hash_tables(project)
    for visible_rows in (project.search().rows, project.scan().collect(), project.decrypt()):
        assert visible_rows.select("id", "payee").rows() == [("paid", None)]
    assert project.summarise().total == 1
    assert not project.verify().ok
    assert hash_tables(project) == before


@pytest.mark.slow
def test_decisions_and_explain_hide_an_erased_person(tmp_path):
    events = generate_payments(1500)
    project, card = create_trained_project(tmp_path, events[:1300]), events["card"][-1]
    write_source_file(tmp_path, "more.csv", events[1300:])
    project.run()
    event = project.decisions("fraud").collect()["event"][-1]
    with SweepingTableWriter(project, "payments", "run"), pytest.raises(UnavailableError):
        project.forget(card, timeout_seconds=0)
    assert project.decisions("fraud").collect().height == events[1300:].filter(pl.col("card") != card).height
    with pytest.raises(HushlakeError, match="no decision"):
        project.explain("fraud", event)
    assert project.open_table("_decisions/fraud").rows == 200
