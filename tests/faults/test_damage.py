"""A damaged or missing lake file is reported by name, is never read as an empty table, and can be
repaired.
"""

import re
import shutil

import polars as pl
import pytest

from hushlake import Project
from hushlake.errors import HushlakeError, UnavailableError
from hushlake.ingest.streaming import StreamingIngestor
from hushlake.lake import DamagedFileError, Table, compact, stage_rewrite
from tests.governance.support import (
    ANN,
    BOB,
    HEADER,
    create_shop_project,
    get_stored_ids,
    ingest_frame,
    invoke_cli,
)
from tests.governance.test_audit import RELEASE
from tests.governance.test_forget import parse_csv_rows
from tests.project.projects import (
    MODEL,
    create_trained_project,
    edit_config,
    generate_payments,
    write_source_file,
)

IDS = ["e2", "e3", "e4", "e5"]


def format_row(id, amount="1"):
    return f"{id},{BOB},,,s1,,2024-02-01T10:00:00Z,{amount}\n"


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    project = create_shop_project(tmp_path_factory.mktemp("template"), sections=RELEASE)
    write_source_file(
        project.directory, "payments/b.csv", HEADER + format_row("e5") + format_row("e6", "many")
    )
    project.run()
    project.forget(ANN)
    project.release("all")
    return project.directory


@pytest.fixture
def project(template, tmp_path):
    return Project.open(shutil.copytree(template, tmp_path / "project"))


def delete(path):
    shutil.rmtree(path) if path.is_dir() else path.unlink()


def truncate(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def overwrite(path):
    content = path.read_bytes()
    path.write_bytes(content[:8] + bytes(len(content) - 8))


def find_path(project, pattern):
    return sorted((project.directory / "lake").glob(pattern))[-1]


def assert_reported(project, name):
    status = invoke_cli(project.directory, "status")
    assert (status.exit_code, type(status.exception)) == (1, HushlakeError)
    assert name in str(status.exception)
    verify = invoke_cli(project.directory, "verify", "--json")
    assert verify.exit_code == 1
    assert name in verify.stdout + str(verify.exception)


@pytest.mark.parametrize(
    ("pattern", "damage"),
    [
        *(
            (f"{table}/_delta_log", delete)
            for table in ("payments", "_rejected/payments", "_erasures", "_ledger", "_keys")
        ),
        ("_keys/_delta_log/*.json", delete),
        ("payments/_delta_log/*.json", delete),
        ("payments/_delta_log/*.json", truncate),
        ("payments/_delta_log/*01.json", delete),
        ("payments/_delta_log/*00.json", overwrite),
    ],
)
def test_damaged_log_is_rebuilt_without_loss(project, pattern, damage):
    damage(find_path(project, pattern))
    assert_reported(project, pattern.partition("/*")[0])
    assert len(project.repair()) == 1
    assert (project.run()[0].rows, get_stored_ids(project), project.rejected().height) == (0, IDS, 1)
    assert not project.release("all").fresh


@pytest.mark.parametrize("damage", [delete, truncate, overwrite])
def test_damaged_data_file_is_loaded_again_from_its_source(project, damage):
    path = project.directory / "lake" / "payments" / project.open_table("payments").files[0].name
    damage(path)
    assert_reported(project, path.name)
    for job in (project.search, lambda: project.forget(BOB), project.repair):
        with pytest.raises(HushlakeError, match=path.name):
            job()
    project.repair(accept_loss=True)
    project.run(retry=True)
    assert (sorted(get_stored_ids(project)), project.rejected().height) == (IDS, 1)
    assert project.verify().ok


@pytest.mark.parametrize(
    ("pattern", "damage"),
    [("payments", delete), ("payments/_hushlake/*", delete), ("payments/_hushlake/*", truncate)],
)
def test_lost_table_is_reset_only_with_accept_loss(project, pattern, damage):
    damage(path := find_path(project, pattern))
    assert_reported(project, str(path))
    with pytest.raises(DamagedFileError, match=re.escape(str(path))):
        project.run()
    if pattern != "payments":
        with pytest.raises(HushlakeError, match="move the table's directory"):
            project.repair(accept_loss=True)
        shutil.move(project.directory / "lake" / "payments", project.directory / "moved")
    project.repair(accept_loss=True)
    project.run()
    assert (get_stored_ids(project), project.rejected().height) == (IDS, 1)


@pytest.mark.parametrize("pattern", ["_rejected/payments", "_rejected/payments/*.parquet"])
def test_lost_side_table_is_discarded_on_request(project, pattern):
    delete(path := find_path(project, pattern))
    assert_reported(project, str(path))
    project.repair(accept_loss=True)
    project.run()
    assert (get_stored_ids(project), project.rejected().height) == (IDS, 0)


@pytest.mark.parametrize(
    ("pattern", "damage"),
    [
        ("_erasures", delete),
        ("_erasures/*.parquet", truncate),
        ("_ledger/*.parquet", delete),
        ("_ledger/_hushlake/*", overwrite),
        ("_keys", delete),
        ("_keys/_hushlake/*", truncate),
    ],
)
def test_irreplaceable_file_is_only_restored(project, template, pattern, damage):
    damage(path := find_path(project, pattern))
    assert_reported(project, str(path))
    with pytest.raises(HushlakeError, match=re.escape(str(path))):
        project.repair(accept_loss=True)
    table = pattern.partition("/")[0]
    shutil.copytree(template / "lake" / table, project.directory / "lake" / table, dirs_exist_ok=True)
    assert Project.open(project.directory).repair() == []


@pytest.mark.parametrize(("kept_ids", "damage"), [(["j0"], truncate), ([], delete)])
def test_journal_that_lost_acknowledged_events_is_detected(project, kept_ids, damage):
    live = StreamingIngestor(project, "payments", "serve", interval_seconds=999)
    live.open("test")
    for position in range(3):
        ingest_frame(live, parse_csv_rows(format_row(f"j{position}")), position)
    live.flush = lambda: None
    live.close()
    (path,) = project.local_directory.glob("journals/payments/test/*.log")
    path.write_bytes(path.read_bytes().rstrip(b"\0"))
    damage(path)
    assert_reported(project, path.name)
    with pytest.raises(DamagedFileError, match=path.name):
        project.run()
    project.repair(accept_loss=True)
    assert get_stored_ids(project) == IDS + kept_ids


@pytest.mark.parametrize("damage", [delete, truncate])
def test_damaged_key_file_fails_status_and_verify(project, damage):
    damage(project.directory / "key")
    assert_reported(project, "key")
    assert project.status()["tables"]["payments"]["rows"] == len(IDS)


@pytest.mark.slow
def test_reloaded_rows_are_scored_once_and_lost_model_is_reported(tmp_path):
    events = generate_payments(1500)
    project = create_trained_project(tmp_path, events[:1300])
    write_source_file(tmp_path, "more.csv", events[1300:])
    project.run()
    delete(tmp_path / "lake" / "payments" / project.open_table("payments").files[-1].name)
    project.repair(accept_loss=True)
    project.run(retry=True)
    assert (project.open_table("payments").rows, project.open_table("_decisions/fraud").rows) == (1500, 200)
    assert project.verify().failures == []
    truncate(path := find_path(project, "_models/fraud/*.parquet"))
    for job in (project.status, lambda: project.explain("fraud", events["payment_id"][-1])):
        with pytest.raises(HushlakeError, match=path.name):
            job()


def test_killed_first_commit_leaves_empty_table(tmp_path, monkeypatch):
    table, rows = Table(str(tmp_path / "t"), str(tmp_path / "marker")), pl.DataFrame({"n": [1]})
    monkeypatch.setattr("deltalake.DeltaTable.create_write_transaction", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        table.commit({"n": 1}, [table.stage(rows)], schema=rows.schema)
    assert Table(table.uri, str(tmp_path / "marker")).state == {}


def test_reader_during_a_first_commit_sees_a_new_table(tmp_path, monkeypatch):
    writer, rows = Table(str(tmp_path / "t")), pl.DataFrame({"n": [1]})
    find_lost_log = Table._find_lost_log

    def start_commit_first(reader):
        with pytest.raises(ZeroDivisionError):
            writer.commit({"n": 1}, [writer.stage(rows)], schema=rows.schema)
        return find_lost_log(reader)

    monkeypatch.setattr("deltalake.DeltaTable.create_write_transaction", lambda *_, **__: 1 / 0)
    monkeypatch.setattr(Table, "_find_lost_log", start_commit_first)
    assert Table(writer.uri).state == {}


@pytest.mark.parametrize("rewrite", [compact, lambda table: stage_rewrite(table, lambda rows: rows)])
def test_changed_value_is_not_rewritten_under_a_new_checksum(tmp_path, rewrite):
    table, rows = Table(str(tmp_path)), pl.DataFrame({"code": ["qzjxk"]})
    table.commit({"n": 1}, [table.stage(rows) for _ in range(16)], schema=rows.schema)
    path = tmp_path / table.files[3].name
    path.write_bytes(path.read_bytes().replace(b"qzjxk", b"qzjxw"))
    with pytest.raises(DamagedFileError, match=path.name):
        rewrite(table)


@pytest.fixture(scope="module")
def scored_template(tmp_path_factory):
    events = generate_payments(1500)
    project = create_trained_project(tmp_path_factory.mktemp("scored"), events[:1300])
    write_source_file(project.directory, "more.csv", events[1300:])
    project.run()
    return project.directory


@pytest.mark.slow
@pytest.mark.parametrize("table", ["payments", "_decisions/fraud"])
def test_readers_name_a_corrupt_file_of_unchanged_size(scored_template, tmp_path, table):
    project = Project.open(shutil.copytree(scored_template, tmp_path / "project"))
    event = project.decisions("fraud").collect()["event"][0]
    overwrite(path := find_path(project, f"{table}/*.parquet"))
    jobs = [lambda: project.decisions("fraud").collect(), lambda: project.explain("fraud", event)]
    for job in [*jobs, *([lambda: project.scan().collect()] if table == "payments" else [])]:
        with pytest.raises(HushlakeError, match=path.name):
            job()
    assert path.name in str(invoke_cli(project.directory, "decisions", "fraud").exception)


@pytest.mark.slow
@pytest.mark.parametrize("pattern", ["_decisions/fraud", "_decisions/fraud/_delta_log"])
def test_side_table_of_an_undeclared_model_is_repaired(scored_template, tmp_path, pattern):
    project = edit_config(shutil.copytree(scored_template, tmp_path / "project"), MODEL, "")
    delete(find_path(project, pattern))
    project.repair(accept_loss=True)
    assert (project.run()[0].rows, project.open_table("payments").rows) == (0, 1500)


@pytest.mark.server
def test_two_servers_on_one_s3_lake_lose_no_acknowledged_event(tmp_path, s3):
    create_shop_project(tmp_path / "one")
    path = tmp_path / "one" / "hushlake.toml"
    path.write_text(f'lake = "{s3.url}/lake"\n{path.read_text()}')
    Project.open(tmp_path / "one").run()
    projects = (
        Project.open(tmp_path / "one"),
        Project.open(shutil.copytree(tmp_path / "one", tmp_path / "two")),
    )
    with (
        StreamingIngestor(projects[0], "payments", "serve", interval_seconds=999) as first,
        StreamingIngestor(projects[1], "payments", "serve", interval_seconds=999) as second,
    ):
        for live, id in ((first, "a"), (second, "b")):
            live.open("http")
            ingest_frame(live, parse_csv_rows(format_row(id)), 0, "http")
        first.flush()
        second.flush()
        with pytest.raises(UnavailableError, match="another project directory"):
            ingest_frame(second, parse_csv_rows(format_row("refused")), 1, "http")
        ingest_frame(first, parse_csv_rows(format_row("c")), 1, "http")
    rows = projects[0].open_table("payments").scan().collect()
    assert (rows["id"].to_list()[4:], rows.select("_source", "_row").n_unique()) == (["a", "b", "c"], 7)
    table = projects[0].open_table("payments")
    table.directory.delete_directory("_delta_log")
    with pytest.raises(DamagedFileError, match="_delta_log"):
        projects[0].run()
    projects[0].repair()
    assert projects[0].open_table("payments").rows == 7
