"""A stored upsert table keeps the files, sequences and versions of its ids."""

import tarfile

from hushlake import Project
from hushlake.storage.visibility import VisibleRows
from tests.formats.stored_upsert import ARCHIVE, build_changes
from tests.project.upserts import load_events


def test_stored_upsert_table_finds_each_id(tmp_path):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    project = Project.open(tmp_path)
    assert len(project.open_table("stock").files) > 2
    report = load_events(project, build_changes(range(40), 3, 15))
    assert (report.rows, report.updated, report.repeats) == (0, 29, 11)
    assert sorted(project.scan("stock").collect()["units"]) == [2] * 10 + [3] * 29
    versions = VisibleRows(project, "stock").scan_versions().collect()
    assert (versions["_known_at"].count(), versions["_known_until"].count()) == (79, 40)
