"""The validation of `references` and `public`, and the paths from a row to its person."""

import pytest

from hushlake import HushlakeError
from hushlake.catalog.relations import list_person_paths
from hushlake.config import loading
from hushlake.workspace.workspace import Workspace

SHOP = """
version = 1
[tables.staff]
person = "id"
columns = { manager = { references = "staff.id" } }
[tables.buyers]
person = "id"
subject = "buyer"
columns = { agent = { references = "staff.id" } }
[tables.orders]
person = "buyer"
id = "number"
columns = { buyer = { references = "buyers.id" } }
[tables.items]
public = true
id = "sku"
[tables.lines]
id = "line"
columns = { order = { references = "orders.number" }, sku = { references = "items.sku" } }
[tables.returns]
columns = { line = { references = "lines.line" } }
"""


def describe_paths(directory, settings, table):
    paths = list_person_paths(Workspace(directory, loading.parse(settings)), table)
    return [([step.target_table for step in path.references], path.person, path.subject) for path in paths]


def test_path_ends_at_first_table_with_person(tmp_path):
    assert describe_paths(tmp_path, SHOP, "returns") == [(["lines", "orders"], "buyer", "buyer")]
    assert describe_paths(tmp_path, SHOP, "buyers") == [([], "id", "buyer")]
    assert describe_paths(tmp_path, SHOP, "items") == []


def test_subject_selects_among_several_kinds_of_person(tmp_path):
    picks = '[tables.picks]\ncolumns = { line.references = "lines.line", picker.references = "staff.id" }\n'
    with pytest.raises(HushlakeError, match="several kinds of person: buyer, staff"):
        describe_paths(tmp_path, SHOP + picks, "picks")
    assert describe_paths(tmp_path, SHOP + picks + 'subject = "staff"', "picks") == [
        (["staff"], "id", "staff")
    ]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ('columns.a.references = "staff"', "table.column"),
        ('columns.a.references = "Staff.id"', "Did you mean 'staff'"),
        ('columns.a.references = "staff.ID"', "Did you mean 'id'"),
        ('columns.a.references = "extra.a"', "references itself"),
        ('columns.a = { references = "staff.id", action = "keep" }', "takes its `action` from staff.id"),
        ('person = "a"\nsubject = "x"\ncolumns.a.references = "buyers.id"', "the same `subject`"),
        ('public = true\nperson = "a"', "about people"),
        ('public = true\ncolumns.a.references = "lines.line"', "public only if"),
        ('person = "a"\ncolumns.a.references = "items.sku"', "'items' is about people"),
    ],
)
def test_invalid_setting_is_refused(table, message):
    with pytest.raises(HushlakeError, match=message):
        loading.parse(f"{SHOP}[tables.extra]\n{table}")
