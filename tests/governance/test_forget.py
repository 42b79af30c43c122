"""Erasure and retention."""

import io
import json
import shutil
import subprocess
from threading import Event, Thread

import polars as pl
import pytest

from hushlake import Project
from hushlake.errors import HushlakeError, UnavailableError
from hushlake.ingest.streaming import StreamingIngestor
from hushlake.maintenance import sweeper
from hushlake.maintenance.writer import SweepingTableWriter
from hushlake.project.run import watch
from hushlake.transform import row_filter
from tests.governance.support import (
    ANN,
    ANN_SECOND_CARD,
    BOB,
    CAT,
    HEADER,
    ROWS,
    create_shop_project,
    format_time_ago,
    get_pseudonym,
    get_stored_ids,
    ingest_frame,
    invoke_cli,
    start_python,
)
from tests.project.projects import (
    create_project,
    create_trained_project,
    dump_directory,
    edit_config,
    generate_payments,
    write_source_file,
)

EARLIER_ROW = f"e9,{ANN},ann@example.com,,s1,Ann Lee,2023-06-01T10:00:00Z,9\n"


def parse_csv_rows(rows):
    return pl.read_csv(io.StringIO(HEADER + rows), infer_schema=False)


def is_absent_from_lake(project, *values):
    lake_contents = dump_directory(project.lake)
    return not any(get_pseudonym(project, value) in lake_contents for value in values)


def test_forget_removes_all_bytes_and_keeps_other_rows(tmp_path):
    project = create_shop_project(tmp_path)
    spill = project.local_directory / "scratch" / "payments"
    spill.mkdir(parents=True)
    project.scan().collect().write_parquet(spill / "0.parquet")
    project.open_table("payments").stage(project.open_table("payments").scan().collect())
    assert not is_absent_from_lake(project, ANN)
    result = invoke_cli(tmp_path, "forget", "4111 1111 1111 1111", "--json")
    (table,) = json.loads(result.stdout)["tables"]
    assert (table["people"], table["rows"], table["mentions"]) == (1, 1, 1)
    assert get_stored_ids(project) == ["e2", "e3", "e4"]
    assert is_absent_from_lake(project, ANN)
    assert "4242.42" not in dump_directory(project.lake)
    assert ANN not in result.output + dump_directory(project.lake)
    assert project.audit()["action"].to_list() == ["run", "forget", "erase"]
    assert project.verify().ok


def test_email_identifies_person_but_shared_value_does_not(tmp_path):
    project = create_shop_project(tmp_path)
    with pytest.raises(HushlakeError, match="shared by 2"):
        project.forget("s1")
    assert project.forget("s1", shared=True, dry_run=True).tables[0].rows == 2
    assert project.forget(get_pseudonym(project, BOB), dry_run=True).tables[0].rows == 1
    assert "No stored row matches" in invoke_cli(tmp_path, "forget", "nobody", "--dry-run").stdout
    (tmp_path / "people.txt").write_text("\ufeffAnn@Example.com\r\n\r\n")
    assert invoke_cli(tmp_path, "forget", "--file", str(tmp_path / "people.txt")).exit_code == 0
    assert get_stored_ids(project) == ["e2", "e4"]


def test_forgetting_a_payee_keeps_the_payer(tmp_path):
    project = create_shop_project(tmp_path, rows=ROWS.splitlines()[0])
    assert project.forget(CAT).tables[0].mentions == 1
    assert (get_stored_ids(project), is_absent_from_lake(project, CAT)) == (["e1"], True)


def test_card_resolves_to_subject_and_linked_cards_only(tmp_path):
    tables = "".join(
        f'[tables.{name}]\nsource = "in/{name}"\nperson = "{person}"\nsubject = "customer"\n'
        f"[tables.{name}.columns]\n{columns}\n"
        for name, person, columns in (
            ("customers", "customer", 'card = { type = "text", pii = "CARD", action = "pseudonym" }'),
            ("accounts", "account", 'customer = { type = "text", action = "pseudonym" }'),
        )
    )
    files = {
        "customers/a.csv": f"id,customer,card\nc1,7,{ANN}\nc2,7,{ANN_SECOND_CARD}\nc3,8,{BOB}\n"
        f"c4,7,{CAT}\nc5,9,{CAT}\n",
        "accounts/a.csv": "id,account,customer\na1,1,7\na2,7,8\n",
    }
    project = create_shop_project(tmp_path, sections=tables, files=files)
    with pytest.raises(HushlakeError, match="--column"):
        project.forget("7")
    with pytest.raises(HushlakeError, match="shared by 2"):
        project.forget(CAT)
    receipt = project.forget(ANN)
    assert [get_stored_ids(project, name) for name in project.config.tables] == [
        ["e2", "e4"],
        ["c3", "c5"],
        ["a2"],
    ]
    assert "their card in customers" in receipt.tables[0].found_by
    assert any("shared" in note for note in receipt.notes)


@pytest.mark.parametrize("table_settings", ["", 'id = "id"'])
def test_earlier_events_stay_erased_and_later_events_load(tmp_path, table_settings):
    future = f"e5,{ANN},,,s1,,2999-01-01T00:00:00Z,5\ne6,{ANN},,,s1,,,6\n"
    project = create_shop_project(
        tmp_path, table_settings, ROWS + future + f"e7,{ANN},,,s1,,2024-01-01T00:00:00Z,much\n"
    )
    project.forget(ANN)
    write_source_file(tmp_path, "payments/a.csv", EARLIER_ROW, "a")
    write_source_file(tmp_path, "payments/late.csv", HEADER + future + ROWS.splitlines()[0])
    assert project.run()[0].dropped == 4
    project = edit_config(tmp_path, 'amount = { type = "float"', 'amount = { type = "text"')
    project.rebuild()
    assert project.run(retry=True)[0].dropped == 1
    assert get_stored_ids(project) == ["e2", "e3", "e4"]
    assert is_absent_from_lake(project, ANN)
    write_source_file(
        tmp_path, "payments/new.csv", f"{HEADER}e8,{ANN},,,s1,,{format_time_ago(seconds=0)},8\n"
    )
    project.run()
    assert get_stored_ids(project) == ["e2", "e3", "e4", "e8"]


def test_tombstones_apply_after_rebuild_and_to_new_tables(tmp_path):
    project = create_shop_project(tmp_path)
    project.forget(ANN)
    edit_config(tmp_path, 'pii = "CARD" }', 'pii = "CARD", action = "encrypt" }').rebuild()
    refunds = '[tables.refunds]\nsource = "in/refunds"\nperson = "card"\ntime = "at"\n\n[tables.payments]'
    project = edit_config(tmp_path, "[tables.payments]", refunds)
    for name in ("payments", "refunds"):
        write_source_file(
            tmp_path,
            f"{name}/late.csv",
            HEADER + EARLIER_ROW + EARLIER_ROW.replace(ANN, BOB).replace("e9", "b9"),
        )
    project.run()
    assert (get_stored_ids(project), get_stored_ids(project, "refunds")) == (["e2", "e3", "e4", "b9"], ["b9"])
    shutil.rmtree(tmp_path / "lake" / "_erasures")
    with pytest.raises(HushlakeError, match="_erasures is missing"):
        project.run()
    (tmp_path / project.get_marker("_erasures")).unlink()  # as version 0.1.0 stored it
    with pytest.raises(HushlakeError, match="could come back"):
        project.run()


def test_forget_completes_through_watcher_after_lock_timeout(tmp_path):
    project, stop, loaded = create_shop_project(tmp_path), Event(), Event()
    with (
        SweepingTableWriter(project, "payments", "run"),
        pytest.raises(UnavailableError, match="stored but not complete"),
    ):
        project.forget(CAT, timeout_seconds=0.2)
    assert "erasure" in project.status()["tables"]["payments"]["problems"][0]
    write_source_file(tmp_path, "payments/b.csv", HEADER + EARLIER_ROW)
    watcher = Thread(target=lambda: [loaded.set() for _ in watch(project, every=0.02, stop=stop)])
    watcher.start()
    try:
        assert loaded.wait(30)
        Project.open(tmp_path).forget(ANN, timeout_seconds=30)
        assert get_stored_ids(project) == ["e2", "e3"]
        assert is_absent_from_lake(project, ANN, CAT)
    finally:
        stop.set()
        watcher.join()


@pytest.mark.slow
def test_forget_purges_journals_of_running_and_killed_workers(tmp_path):
    project = create_shop_project(tmp_path)
    code = (
        "import sys, time; from hushlake import Project\n"
        "from hushlake.ingest.streaming import StreamingIngestor\n"
        "from tests.governance.test_forget import EARLIER_ROW, ingest_frame, parse_csv_rows\n"
        "project = Project.open(sys.argv[1])\n"
        "live = StreamingIngestor(project, 'payments', 'stream', shared=True, interval_seconds=999)\n"
        "live.open('dead');"
        "ingest_frame(live, parse_csv_rows(EARLIER_ROW), source='dead'); print(flush=True); time.sleep(99)"
    )
    with (
        StreamingIngestor(project, "payments", "stream", shared=True, interval_seconds=0.05) as fast_worker,
        StreamingIngestor(project, "payments", "stream", shared=True, interval_seconds=0.5) as slow_worker,
    ):
        with start_python(code, tmp_path, stdout=subprocess.PIPE) as killed_worker:
            killed_worker.stdout.readline()
            killed_worker.kill()
        for live, source in ((fast_worker, "one"), (slow_worker, "other")):
            live.open(source)
            ingest_frame(
                live,
                parse_csv_rows(EARLIER_ROW + EARLIER_ROW.replace(ANN, BOB).replace("e9", source)),
                source=source,
            )
        assert Project.open(tmp_path).forget(ANN, timeout_seconds=30).tables[0].rows == 4
        assert is_absent_from_lake(project, ANN)
        replayed = ingest_frame(slow_worker, parse_csv_rows(EARLIER_ROW), 5, "other")
        assert (replayed.events.height, replayed.rejected["_row"].to_list()) == (0, [5])
    assert sorted(get_stored_ids(project)) == ["e2", "e3", "e4", "one", "other"]
    assert project.rejected().is_empty()


@pytest.mark.slow
def test_forget_erases_windows_decisions_and_labels_but_not_releases(tmp_path):
    events = generate_payments(3000).with_columns(payment_id="pay-" + pl.col("payment_id") + "-x")
    extra_settings = (
        '[tables.reports]\nsource = "reports"\nid = "payment_id"\ntime = "at"\n'
        '[models.later]\nfeatures = ["card"]\nlabel = "reports"\nlabel_wait = "1d"\n'
        '[releases.all]\ntable = "payments"\nepsilon = 1\nmax_contributions = 1\n'
    )
    (tmp_path / "reports").mkdir()
    events[::5].select("payment_id", at="paid_at").write_csv(tmp_path / "reports" / "a.csv")
    project, card = (
        create_trained_project(tmp_path, events[:2500], extra_settings=extra_settings),
        events["card"][2999],
    )
    released, card_events = project.release("all"), events.filter(card=card)
    with StreamingIngestor(project, "payments", "serve", interval_seconds=0.05) as live:
        live.open("test")
        ingest_frame(live, events[2500:])
        receipt = Project.open(tmp_path).forget(card, timeout_seconds=30)
        lake_contents = dump_directory(project.lake)
        assert not any(
            value in lake_contents for value in (get_pseudonym(project, card), *card_events["payment_id"])
        )
        assert receipt.tables[0].decisions == events[2500:].filter(card=card).height
        assert project.open_table("_decisions/fraud").rows == 500 - receipt.tables[0].decisions
        assert any("model fraud" in location for location in receipt.not_reached)
        new = card_events.tail(1).with_columns(paid_at=pl.lit(format_time_ago(seconds=0)), amount=7.0)
        ingest_frame(live, new, 500)
    assert project.decisions("fraud").tail(1).collect().select("n_10m", "avg_1w").row(0) == (1, 7)
    repeated_release = project.release("all")
    assert (repeated_release.fresh, repeated_release.table.equals(released.table)) == (False, True)
    assert project.verify().ok


def test_rows_expire_automatically_and_are_not_reloaded(tmp_path, monkeypatch):
    ages = (("old", ANN, 40), ("mid", BOB, 20), ("new", CAT, 1))
    rows = "".join(f"{id},{card},,,s1,,{format_time_ago(days=days)},1\n" for id, card, days in ages)
    create_shop_project(tmp_path, rows=rows)
    project = edit_config(tmp_path, 'time = "at"', 'time = "at"\nretention = "30d"')
    assert project.search().total == 2
    assert project.expire() == {"payments": 1}
    later = row_filter.get_now_microseconds() + 15 * 86_400_000_000
    for module in (row_filter, sweeper):
        monkeypatch.setattr(module, "get_now_microseconds", lambda: later)
    project.run()
    assert get_stored_ids(project) == ["new"]
    assert is_absent_from_lake(project, ANN, BOB)
    project = edit_config(tmp_path, '"30d"', '"90d"')
    write_source_file(tmp_path, "payments/again.csv", HEADER + "".join(rows.splitlines(keepends=True)[:2]))
    assert (project.run()[0].dropped, get_stored_ids(project)) == (2, ["new"])
    assert project.audit(action="expire").height == 2
    with pytest.raises(HushlakeError, match="needs `time`"):
        create_project(tmp_path, '[tables.a]\nretention = "1d"\n')
