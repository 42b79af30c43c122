import shutil

import pytest

from hushlake import HushlakeError
from hushlake.lake import Table
from tests.project.projects import create_project, dump_directory, edit_config, write_source_file

SETTINGS = """
[tables.t]
source = "in"
person = "who"

[tables.t.columns]
who = { type = "text", action = "pseudonym" }
badge = { type = "text", action = "spans" }
mail = { type = "text", pii = "EMAIL", action = "redact" }
note = { type = "text", action = "spans" }
size = { type = "int", action = "spans" }
"""
ROWS = """who,badge,mail,note,size
u1,QX-ZEBRA,a@example.com,see b@example.com QX-OTTER,1
u2,QX-HERON,c@example.com,ok,2
"""
BADGE, MAIL = 'badge = { type = "text", action = "spans" }', 'pii = "EMAIL", action = "redact"'
EDITS = {
    "redact": (BADGE, BADGE.replace("spans", "redact"), True),
    "pseudonym": (BADGE, BADGE.replace("spans", "pseudonym"), True),
    "drop": (BADGE, BADGE.replace("spans", "drop"), True),
    "rename": ("badge = {", 'tag = { from = "badge",', True),
    "label": (MAIL, MAIL.replace("redact", "label"), True),
    "pattern": (
        "[tables.t]\n",
        '[pii]\ncustom = [{ type = "BADGE", pattern = "QX-[A-Z]+" }]\n[tables.t]\n',
        True,
    ),
    "loosen": (MAIL, MAIL.replace("redact", "pseudonym"), False),
    "allow": ("[tables.t]\n", '[pii]\nallow = ["b@example.com"]\n[tables.t]\n', False),
    "type": ('"int"', '"text"', False),
    "compute": (BADGE, BADGE + '\ndouble = { expr = "size * 2" }', False),
}


@pytest.fixture
def project_directory(tmp_path):
    create_project(tmp_path / "edited", SETTINGS, {"a.csv": ROWS}).run()
    return tmp_path / "edited"


@pytest.mark.parametrize(("old", "new", "from_lake"), EDITS.values(), ids=EDITS)
def test_rebuild_equals_initial_load(project_directory, tmp_path, old, new, from_lake):
    reference_project = create_project(tmp_path / "fresh", SETTINGS.replace(old, new), {"a.csv": ROWS})
    without_markers = shutil.ignore_patterns("_tables")
    shutil.copytree(
        project_directory / "lake" / "_keys", tmp_path / "fresh" / "lake" / "_keys", ignore=without_markers
    )
    reference_project.run()

    project = edit_config(project_directory, old, new)
    with pytest.raises(HushlakeError, match="hushlake rebuild t"):
        project.run()
    if from_lake:
        (project_directory / "in" / "a.csv").unlink()
    assert project.rebuild().rows == 2
    assert project.scan().collect().to_dicts() == reference_project.scan().collect().to_dicts()
    assert (project.run()[0].rows, project.rebuild().edits) == (0, [])


@pytest.mark.parametrize("name", ["redact", "pseudonym", "drop", "pattern"])
def test_newly_masked_value_is_removed_from_disk(project_directory, name):
    assert "ZEBRA" in dump_directory(project_directory / "lake")
    edit_config(project_directory, *EDITS[name][:2]).rebuild()
    assert "ZEBRA" not in dump_directory(project_directory / "lake")


def test_next_writer_completes_interrupted_purge(project_directory, monkeypatch):
    project = edit_config(project_directory, *EDITS["redact"][:2])
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Table, "purge", lambda _: 1 / 0)
        project.rebuild()
    project.run()
    assert "ZEBRA" not in dump_directory(project_directory / "lake")


def test_unmasking_without_source_requires_partial(project_directory):
    write_source_file(project_directory, "b.csv", "who,mail\nu3,d@example.com\n")
    edit_config(project_directory, "[tables.t]", "[tables.t]").run()
    (project_directory / "in" / "a.csv").unlink()
    project = edit_config(project_directory, MAIL, MAIL.replace("redact", "keep"))
    with pytest.raises(HushlakeError, match="2 stored rows are no longer in the source"):
        project.rebuild()
    assert "d@example.com" not in dump_directory(project_directory / "lake")
    assert project.rebuild(partial=True).without_source == 2
    assert project.scan().collect()["mail"].to_list() == ["*" * 10, "*" * 10, "d@example.com"]


def test_unmasking_reads_renamed_file_and_skips_new_rows(project_directory):
    write_source_file(project_directory, "a.csv", "u3,x,d@example.com,ok,3\n", "a").rename(
        project_directory / "in" / "z.csv"
    )
    project = edit_config(project_directory, MAIL, MAIL.replace("redact", "keep"))
    assert project.rebuild().rows == 2
    project.run()
    assert project.scan().collect()["mail"].to_list() == ["a@example.com", "c@example.com", "d@example.com"]


def test_unmasking_matches_rewritten_file_by_id(project_directory):
    edit_config(project_directory, 'person = "who"', 'person = "who"\nid = "size"')
    header, *rows = ROWS.splitlines(keepends=True)
    write_source_file(project_directory, "a.csv", header + "".join(reversed(rows)))
    project = edit_config(project_directory, MAIL, MAIL.replace("redact", "keep"))
    project.rebuild()
    assert project.scan().collect()["mail"].to_list() == ["a@example.com", "c@example.com"]


def test_int_to_float_needs_no_source(project_directory):
    shutil.rmtree(project_directory / "in")
    project = edit_config(project_directory, '"int"', '"float"')
    project.rebuild()
    assert project.scan().collect()["size"].to_list() == [1.0, 2.0]


def test_partial_rebuild_needs_no_source_directory(project_directory):
    shutil.rmtree(project_directory / "in")
    assert edit_config(project_directory, *EDITS["loosen"][:2]).rebuild(partial=True).without_source == 2


def test_rebuild_reads_copy_of_source_file(project_directory):
    write_source_file(project_directory, "b.csv", ROWS)
    edit_config(project_directory, "[tables.t]", "[tables.t]").run()
    (project_directory / "in" / "a.csv").unlink()
    assert edit_config(project_directory, *EDITS["loosen"][:2]).rebuild().without_source == 0


def test_expression_is_recomputed_after_input_edit(tmp_path):
    settings = SETTINGS + 'day = { type = "date", format = "dmy", action = "drop" }\n'
    settings += 'm = { expr = "month(day)" }\ntwice = { expr = "m * 2" }\n'
    create_project(tmp_path, settings, {"a.csv": "who,day\nu,03/04/2024\n"}).run()
    project = edit_config(tmp_path, "dmy", "mdy")
    project.rebuild()
    assert project.scan().collect().select("m", "twice").row(0) == (3, 6)


def test_new_pattern_skips_pseudonyms_and_masks_file_names(tmp_path):
    settings = '[pii]\nactions = { EMAIL = "pseudonym" }\n' + SETTINGS
    project = create_project(tmp_path, settings, {"for QX-YAK.csv": "who,note\nu,b@example.com\n"})
    project.run()
    before = project.scan().collect()["note"]
    project = edit_config(
        tmp_path, "[pii]", '[pii]\ncustom = [{ type = "TAG", pattern = "QX-[A-Z]+|[0-9a-f]{32}" }]'
    )
    project.rebuild()
    assert project.scan().collect()["note"].equals(before)
    assert "QX-YAK" not in str(project.status())


def test_regex_like_column_names_are_literal(tmp_path):
    settings = '[tables.t]\nsource = "in"\nperson = "^p$"\nid = "*"\n'
    create_project(
        tmp_path,
        settings,
        {"a.jsonl": '{"^p$": 1, "*": 2, "^a$": "write to the desk at b@example.com today"}'},
    ).run()
    project = edit_config(tmp_path, 'id = "*"', 'id = "*"\ncolumns."^a$".action = "keep"')
    project.rebuild()
    assert "b@example.com" in project.scan().collect().row(0, named=True)["^a$"]


@pytest.mark.parametrize("action", ["drop", "redact", "pseudonym"])
def test_deleting_masked_column_declaration_changes_nothing(tmp_path, action):
    line = BADGE.replace("spans", action)
    create_project(tmp_path, SETTINGS.replace(BADGE, line), {"a.csv": ROWS}).run()
    assert edit_config(tmp_path, line, "").rebuild().edits == []


def test_rescan_masks_values_that_an_earlier_detector_missed(tmp_path, monkeypatch):
    project = create_project(tmp_path, '[tables.t]\nsource = "in"\ncolumns.note = { action = "spans" }\n')
    write_source_file(tmp_path, "a.csv", "id,note\n1,write to kim&#64;example.com today\n2,ok\n")
    with monkeypatch.context() as patch:
        patch.setattr("hushlake.pii.Masker.__call__", lambda _, frame: frame)
        project.run()
    assert not project.rebuild().edits
    assert "kim&#64;" in dump_directory(tmp_path / "lake")
    project.rebuild(rescan=True)
    assert project.scan().collect().rows(named=True) == [
        {"id": 1, "note": "write to ********** today"},
        {"id": 2, "note": "ok"},
    ]
    assert "kim&#64;" not in dump_directory(tmp_path / "lake")
