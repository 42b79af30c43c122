"""Race conditions that random faults rarely trigger, each reproduced deterministically."""

import polars as pl
import pytest

from hushlake import Project, pii
from hushlake.errors import HushlakeError, UnavailableError
from hushlake.governance import key_rotation
from hushlake.ingest.streaming import StreamingIngestor
from hushlake.lake import CommitConflictError, Table
from hushlake.lake.directory import Directory
from hushlake.maintenance.completion import complete_maintenance
from hushlake.releases.ledger import Ledger
from hushlake.sources.kafka.checkpoints import PartitionCheckpoint, resume
from hushlake.workspace import keys as wrapping
from tests.governance.support import ANN, create_shop_project, get_pseudonym, get_stored_ids, ingest_frame
from tests.governance.test_audit import RELEASE
from tests.governance.test_forget import EARLIER_ROW, parse_csv_rows
from tests.project.projects import dump_directory

ROWS = pl.DataFrame({"n": [1]})


def run_before_next_call(monkeypatch, owner, name, action):
    """Call `action` once, immediately before the next call of the method `name` of `owner`."""
    original = getattr(owner, name)

    def call(*arguments):
        monkeypatch.setattr(owner, name, original)
        action()
        return original(*arguments)

    monkeypatch.setattr(owner, name, call)


@pytest.mark.server
@pytest.mark.parametrize("staged_in", ["table", "side"])
def test_s3_purge_conflicts_with_concurrent_commit(s3, monkeypatch, staged_in):
    local_tables = {name: Table(f"{s3.url}/{name}") for name in ("table", "side")}
    for table in local_tables.values():
        table.commit({}, [table.stage(ROWS)], schema=ROWS.schema)
    purged, owner = local_tables[staged_in], local_tables["table"] if staged_in == "side" else None

    remote_table, file = Table(local_tables["table"].uri), Table(purged.uri).stage(ROWS)
    purged.purge(owner)
    with pytest.raises(CommitConflictError):
        remote_table.commit({"names": file.name})

    remote_table.refresh()
    file = Table(purged.uri).stage(ROWS)
    run_before_next_call(monkeypatch, Directory, "list", lambda: remote_table.commit({"names": file.name}))
    with pytest.raises(CommitConflictError):
        purged.purge(owner)
    assert purged.scan([file]).collect().equals(ROWS)


@pytest.mark.slow
@pytest.mark.parametrize("on_s3", [False, pytest.param(True, marks=pytest.mark.server)])
def test_release_retries_after_concurrent_erasure(tmp_path, monkeypatch, request, on_s3):
    project = create_shop_project(tmp_path, sections=RELEASE)
    if on_s3:
        path = tmp_path / "hushlake.toml"
        path.write_text(f'lake = "{request.getfixturevalue("s3").url}/lake"\n{path.read_text()}')
        (project := Project.open(tmp_path)).run()
    run_before_next_call(monkeypatch, Ledger, "answer", lambda: Project.open(tmp_path).forget(ANN))
    assert project.release("all").fresh
    assert (project.open_table("_ledger").rows, get_stored_ids(project)) == (1, ["e2", "e3", "e4"])


@pytest.mark.slow
def test_erasure_waits_for_dead_worker_journal(tmp_path):
    project = create_shop_project(tmp_path)
    with StreamingIngestor(
        project, "payments", "stream", shared=True, interval_seconds=999
    ) as surviving_worker:
        failed_worker = StreamingIngestor(project, "payments", "stream", shared=True, interval_seconds=999)
        failed_worker.open("dying")
        ingest_frame(failed_worker, parse_csv_rows(EARLIER_ROW), source="dying")
        with pytest.raises(UnavailableError, match="stored but not complete"):
            project.forget(ANN, timeout_seconds=0)
        surviving_worker.writer.sweeper.sweep()
        failed_worker.flush = lambda: None
        failed_worker.close()
        with pytest.raises(UnavailableError):
            complete_maintenance(project, timeout_seconds=0)
        surviving_worker.open("dying")  # as a worker does on finding another dead
        surviving_worker.writer.sweeper.sweep()
        complete_maintenance(project, timeout_seconds=0)
    assert get_pseudonym(project, ANN) not in dump_directory(project.lake)


@pytest.mark.parametrize("key_file_replaced", [False, True])
def test_key_rotation_after_interrupted_rotation(tmp_path, monkeypatch, key_file_replaced):
    """The first rotation is interrupted with the data key wrapped twice, before or after replacing the key
    file.
    """
    project, secrets = (
        create_shop_project(tmp_path),
        ["the second key of the tests", "the third key of the tests"],
    )
    first, data_key = (tmp_path / "key").read_text(), project.key
    original = wrapping.begin_key_rotation

    def interrupt(*arguments):
        original(*arguments)
        if key_file_replaced:
            (tmp_path / ".key.new").replace(tmp_path / "key")
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(wrapping, "begin_key_rotation", interrupt)
        key_rotation.rotate(project, secrets[0])
    copies = project.open_table("_keys").state.values()
    assert len(copies) == 2
    key_rotation.rotate(project, secrets[1])
    assert Project.open(tmp_path).key == data_key
    assert not any(copy in dump_directory(tmp_path) for copy in copies)
    for old in (first, secrets[0]):
        with pytest.raises(HushlakeError, match="not the one"):
            wrapping.unwrap_data_key(pii.key_from_text(old), project.open_table("_keys"))


def test_first_topic_id_keeps_offset():
    mark, loss = resume(PartitionCheckpoint("t", 0, "A" * 22, 5, 5), "its id", 0, 9, accept_loss=False)
    assert (mark.topic_id, mark.offset, mark.life, loss.height) == ("its id", 5, 1, 0)
