"""A real SIGKILL at each step of `forget` and of `key rotate`."""

import pytest

from hushlake import Project, pii
from hushlake.errors import HushlakeError
from hushlake.workspace import audit
from hushlake.workspace import keys as wrapping
from tests.governance.support import (
    ANN,
    HEADER,
    ROWS,
    create_shop_project,
    get_pseudonym,
    get_stored_ids,
    start_python,
)
from tests.governance.test_audit import RELEASE
from tests.project.projects import dump_directory, write_source_file

pytestmark = pytest.mark.slow


def run_with_kill_at_each_step(project, job):
    """Return one project copy for each step at which `job` was killed. In the last copy it completed."""
    assert (
        start_python("from tests.governance.kill_runner import main; main()", project.directory, job).wait()
        == 0
    )
    copies = [Project.open(directory) for directory in sorted(project.directory.parent.glob("[0-9]*"))]
    assert len(copies) > 6
    return copies


def test_interrupted_erasure_is_hidden_and_completed_by_next_run(tmp_path):
    for project in run_with_kill_at_each_step(create_shop_project(tmp_path / "start"), "forget"):
        is_request_stored = bool(project.open_table("_erasures").state)
        assert project.search().total == (3 if is_request_stored else 4)
        project.run()
        assert (get_pseudonym(project, ANN) not in dump_directory(project.lake)) == is_request_stored
        assert bool(project.audit(action="erase").height) == is_request_stored
        assert not audit.check(project).problems
    assert is_request_stored


def test_interrupted_rotation_keeps_lake_readable_and_purges_old_key(tmp_path):
    template = create_shop_project(tmp_path / "start", sections=RELEASE)
    released = template.release("all").table
    template.forget(ANN)
    old_key, wrapped = (template.directory / "key").read_text(), template.open_table("_keys").state["wrapped"]
    for project in run_with_kill_at_each_step(template, "rotate"):
        assert project.key == template.key
        if is_rotated := (project.directory / "key").read_text() != old_key:
            assert wrapped not in dump_directory(project.directory / "lake" / "_keys")
            with pytest.raises(HushlakeError, match="not the one"):
                wrapping.unwrap_data_key(pii.key_from_text(old_key), project.open_table("_keys"))
    assert is_rotated
    write_source_file(project.directory, "payments/b.csv", HEADER + ROWS.splitlines()[0])
    project.run()
    assert get_stored_ids(project) == ["e2", "e3", "e4"]
    assert project.release("all").table.equals(released)
    assert project.verify().ok
