"""Stored related tables keep their permuted positions and their key tombstones."""

import json
import tarfile

import pytest

from hushlake import HushlakeError, Project
from hushlake.lake import state_files
from hushlake.transform.row_order import restore_file_positions
from tests.formats.stored_relations import ARCHIVE
from tests.project.projects import write_source_file


def test_stored_relations_load_on_and_only_plain_tables_open_in_format_1(tmp_path, monkeypatch):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    project = Project.open(tmp_path)
    write_source_file(tmp_path, "lines.csv", "7,71\n8,81\n", mode="a")
    write_source_file(tmp_path, "people.csv", "4,40\n", mode="a")
    project.run()
    assert sorted(project.scan("lines").collect()["price"]) == [70, 71]
    stored = project.open_table("people").scan()
    people = restore_file_positions(stored, project.key, "people", project.config.tables["people"])
    assert sorted(people.select("_row", "points").collect().rows()) == [(1, 10), (3, 30), (4, 40)]
    (path,) = (tmp_path / "lake/_erasures/_hushlake").iterdir()
    assert json.loads(path.read_text())["state"]["version"] == 2

    monkeypatch.setattr(state_files, "FORMAT", 1)
    assert project.open_table("lines").rows == 2
    for name in ("people", "orders"):
        with pytest.raises(HushlakeError, match=f"{name} was written by a newer hushlake"):
            project.open_table(name)
