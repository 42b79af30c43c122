"""A `references` column is stored like its target."""

import polars as pl
import pytest

from hushlake import HushlakeError
from tests.project.projects import create_project, edit_config

SETTINGS = """
[tables.parents]
source = "in/parents.csv"
columns.code = {{ {settings} }}
[tables.children]
source = "in/children.parquet"
columns.passport_ref = {{ references = "parents.code" }}
"""
CODES = ["7", "12345678", "kim@example.org", "Kim@example.org"]


def create_family(directory, settings, codes=CODES):
    parents = pl.DataFrame({"code": codes, "number": range(len(codes))})
    project = create_project(directory, SETTINGS.format(settings=settings), {"parents.csv": parents})
    parents.rename({"code": "passport_ref"}).write_parquet(directory / "in/children.parquet")
    return project


def assert_joined(project):
    parents, children = (project.scan(name).sort("number").collect() for name in ("parents", "children"))
    assert parents["code"].dtype == children["passport_ref"].dtype
    assert parents["code"].to_list() == children["passport_ref"].to_list()
    assert "@" not in parents.write_csv() and parents["code"].n_unique() == parents.height


@pytest.mark.parametrize(
    ("settings", "codes"),
    [("", CODES), ('action = "encrypt"', CODES), ('action = "pseudonym:family"', [7.0, 8.0]), ("", [7, 8])],
)
def test_child_loaded_before_parent_joins(tmp_path, settings, codes):
    project = create_family(tmp_path, settings, codes)
    if isinstance(codes[0], float):
        (tmp_path / "in/parents.csv").write_text("code,number\n7,0\n8,1\n")
    project.run("children")
    project.run("parents")
    assert_joined(project)


def test_edited_key_is_refused_until_every_table_is_rebuilt(tmp_path):
    create_family(tmp_path, 'action = "spans"').run()
    project = edit_config(tmp_path, '"spans"', '"pseudonym"')
    with pytest.raises(HushlakeError, match="rebuild children"):
        project.run("children")
    project.rebuild("parents")
    project.run()
    assert_joined(project)
    assert project.scan("children").collect()["passport_ref"].str.len_chars().unique().to_list() == [32]


def test_redacted_key_is_refused(tmp_path):
    with pytest.raises(HushlakeError, match=r"parents\.code is referenced"):
        create_family(tmp_path, 'action = "redact"').run()
