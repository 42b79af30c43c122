"""Data stored by an earlier version is fully readable. Data stored by a later one is rejected and not
modified.
"""

import json
import re
import shutil
import sqlite3
import tarfile
import uuid
from contextlib import closing
from importlib.metadata import version

import polars as pl
import pytest
import redis

from hushlake import HushlakeError, Project
from hushlake.catalog.model_registry import ModelRegistry
from hushlake.governance import tokens
from hushlake.ingest.streaming import StreamingIngestor
from hushlake.search.opensearch import OpenSearchClient
from hushlake.sources.kafka.assignment import WorkerMembership
from hushlake.sources.kafka.flink.results import unwrap
from hushlake.sources.streams.messages import Messages
from tests.formats.stored import (
    FORMATS_DIRECTORY,
    open_online_windows,
    patch_environment,
    read_answers,
    release_file_stats,
)
from tests.project.projects import edit_config

pytestmark = pytest.mark.slow
CURRENT_ARCHIVE = FORMATS_DIRECTORY / f"{version('hushlake')}.tar.xz"


def unpack_archive(archive, directory):
    with tarfile.open(archive) as files:
        files.extractall(directory, filter="data")
    return directory


@pytest.mark.parametrize(
    "archive", sorted({CURRENT_ARCHIVE, *FORMATS_DIRECTORY.glob("*.tar.xz")}), ids=lambda path: path.name
)
def test_archived_project_is_fully_readable(archive, tmp_path):
    with patch_environment(unpack_archive(archive, tmp_path)):
        actual = read_answers(tmp_path)
        assert actual == json.loads((tmp_path / "answers.json").read_text())
        assert (actual["offsets"], actual["release"][0], actual["stats"][0]) == ([7], False, False)
        project, erased_card = (
            Project.open(tmp_path),
            json.loads((tmp_path / "asked.json").read_text())["gone"],
        )
        rows = pl.read_csv(tmp_path / "in" / "history.csv", infer_schema=False).filter(card=erased_card)
        rows.write_csv(tmp_path / "in" / "again.csv")
        assert rows.height and project.run()[0].rows == 0
        assert project.verify().failures == []


@pytest.fixture(scope="module")
def committed_project(tmp_path_factory):
    """The project with its journal committed, so that opening it runs no recovery."""
    with patch_environment(directory := unpack_archive(CURRENT_ARCHIVE, tmp_path_factory.mktemp("settled"))):
        read_answers(directory)
    return directory


@pytest.fixture
def project_directory(committed_project, tmp_path):
    with patch_environment(shutil.copytree(committed_project, tmp_path / "project", symlinks=True)):
        yield tmp_path / "project"


def read_stored_files(directory):
    """Return the contents of the stored files by path, except locks and the audit log, which records the
    error.
    """
    excluded_paths = re.compile(r"/(leases|audit)/|-shm$|\.lock$")
    files = (path for path in directory.rglob("*") if path.is_file() and not excluded_paths.search(str(path)))
    return {path: content for path in files if (content := path.read_bytes())}


def assert_refused(directory, operation):
    before = read_stored_files(directory)
    with pytest.raises(HushlakeError, match="Upgrade"):
        operation(directory)
    after = read_stored_files(directory)
    assert [path for path in {*before, *after} if before.get(path) != after.get(path)] == []


def make_file_version_bump(pattern, prefix):
    """Return a function that sets the version after `prefix` to 99 in the files that match `pattern`."""

    def bump_version(directory):
        paths = {path.resolve() for path in directory.glob(pattern)}
        assert paths
        for path in paths:
            newer, count = re.subn(rb"(%b)\d+\b" % prefix.encode(), rb"\g<1>99", path.read_bytes(), count=1)
            assert count
            path.write_bytes(newer)

    return bump_version


def make_state_version_bump(table, key="format"):
    return make_file_version_bump(f"{table}/_hushlake/*.json", f'"{key}": ?')


def make_database_version_bump(name):
    def bump_version(directory):
        with closing(sqlite3.connect(directory / name)) as db:
            assert db.execute("PRAGMA user_version").fetchone() == (1,)
            db.execute("PRAGMA user_version = 2")

    return bump_version


def bump_model_version(directory):
    table = Project.open(directory).open_table("_models/fraud")
    rows = table.scan().with_columns(pl.col("model").str.replace(r'"format": ?1', '"format": 2')).collect()
    table.commit(table.state, [table.stage(rows)], table.files)


def run_project(directory):
    Project.open(directory).run()


def make_record_reader(group):
    def operation(directory):
        with Project.open(directory).groups() as groups:
            groups.get(group, "4111111111111111")

    return operation


def refresh_release(directory):
    Project.open(directory).release("spend", refresh=True)


def load_model(directory):
    ModelRegistry(Project.open(directory), "fraud").load_model(1)


def issue_token(directory):
    tokens.issue_token(Project.open(directory), "another", "owner")


TABLES = {
    "lake/payments": run_project,
    "lake/_keys": run_project,
    "lake/_erasures": run_project,
    "lake/_rejected/payments": lambda directory: Project.open(directory).rejected(),
    "lake/_decisions/fraud": lambda directory: Project.open(directory).decisions("fraud").collect(),
    "lake/_models/fraud": load_model,
    "lake/_ledger": refresh_release,
    "lake/cards": make_record_reader("cards"),
    "lake/_groups/recent": make_record_reader("recent"),
    "state/hushlake/stats/*": release_file_stats,
}
FORMATS = {
    **{table: (make_state_version_bump(table), operation) for table, operation in TABLES.items()},
    "hushlake.toml": (make_file_version_bump("hushlake.toml", "version = "), run_project),
    "ledger": (make_state_version_bump("lake/_ledger", "version"), refresh_release),
    "tombstones": (make_state_version_bump("lake/_erasures", "version"), run_project),
    "model": (bump_model_version, load_model),
    "tokens": (make_file_version_bump(".hushlake/tokens.json", '"version": '), issue_token),
    "online store": (make_database_version_bump("lake/_local/online.sqlite"), make_record_reader("cards")),
    "live windows": (make_database_version_bump("windows/windows.sqlite"), open_online_windows),
}


@pytest.mark.parametrize("name", FORMATS)
def test_newer_format_is_rejected_without_writes(project_directory, name):
    bump_version, operation = FORMATS[name]
    bump_version(project_directory)
    assert_refused(project_directory, operation)


def test_cases_cover_every_stored_file(project_directory):
    tables = {path for table in TABLES for path in project_directory.glob(table)}
    others = {
        path.relative_to(project_directory).as_posix()
        for path in read_stored_files(project_directory)
        if not tables & set(path.parents) and not {"in", "_spent", "spent"} & set(path.parts)
    }
    assert others - {"answers.json", "asked.json", "card.sql"} == {
        "hushlake.toml",
        ".hushlake/tokens.json",
        "lake/_local/online.sqlite",
        "windows/windows.sqlite",
    }


def test_newer_journal_is_rejected_and_kept(tmp_path):
    with patch_environment(unpack_archive(CURRENT_ARCHIVE, tmp_path)):
        make_file_version_bump("lake/_local/journals/payments/*/*.log", "hushlake journal ")(tmp_path)
        assert_refused(tmp_path, run_project)


def test_newer_audit_log_is_not_read_or_written(project_directory):
    log = project_directory / "lake" / "_local" / "audit" / "log.jsonl"
    log.write_bytes(newer := log.read_bytes().replace(b'{"v":1,', b'{"v":2,'))
    for operation in (lambda directory: Project.open(directory).audit(), issue_token):
        assert_refused(project_directory, operation)
    assert log.read_bytes() == newer


def test_newer_worker_roster_and_flink_message_are_rejected(project_directory):
    with StreamingIngestor(Project.open(project_directory), "payments", "stream", shared=True) as live:
        worker_group = WorkerMembership(live, None)
        make_file_version_bump(
            str(next(project_directory.rglob("roster.json")).relative_to(project_directory)), '"format": '
        )(project_directory)
        assert_refused(project_directory, lambda _: worker_group.get_target_partitions(1, None))
    with pytest.raises(HushlakeError, match="Upgrade"):
        unwrap(Messages([b'{"hushlake": 2}'], pl.DataFrame({"_source": ["t/0"], "_row": [0]})))


@pytest.mark.server
def test_newer_redis_store_is_rejected_and_kept(project_directory, valkey_url):
    edit_config(project_directory, "version = 1", f'version = 1\nonline_store = "{valkey_url[:-1]}9"')
    make_record_reader("cards")(project_directory)
    with redis.Redis.from_url(valkey_url[:-1] + "9") as client:
        (key,) = client.keys("*:format")
        assert client.incr(key) == 2
        before = {key: client.dump(key) for key in client.scan_iter()}
        assert_refused(project_directory, make_record_reader("cards"))
        assert {key: client.dump(key) for key in client.scan_iter()} == before


@pytest.mark.server
def test_newer_index_is_rejected_and_kept(project_directory, opensearch):
    client, prefix = OpenSearchClient(opensearch.url), f"t{uuid.uuid4().hex}"
    edit_config(
        project_directory,
        "[features.card]",
        f'[search]\nurl = "{opensearch.url}"\nprefix = "{prefix}"\n[features.card]',
    )
    run_project(project_directory)
    index = f"/{prefix}-payments"
    (mapping,) = client.request("GET", f"{index}/_mapping").values()
    assert mapping["mappings"]["_meta"]["hushlake"]["format"] == 1
    client.request("PUT", f"{index}/_mapping", {"_meta": {"hushlake": {"format": 2}}})
    before = client.request("GET", index), client.request("GET", f"{index}/_count")
    assert_refused(project_directory, run_project)
    assert (client.request("GET", index), client.request("GET", f"{index}/_count")) == before
