"""An erasure stays within one subject, and reports the tables that it skips."""

import polars as pl
import pytest

from hushlake.errors import HushlakeError
from tests.governance.support import ANN, BOB
from tests.project.projects import create_project, edit_config, write_source_file

PSEUDONYM = '{ type = "text", action = "pseudonym" }'
TYPES = {
    "row": '{ type = "text", action = "keep" }',
    "email": '{ type = "text", pii = "EMAIL", action = "pseudonym" }',
    "card": '{ type = "text", pii = "CARD", action = "pseudonym" }',
    "pan": '{ type = "text", pii = "CARD", action = "pseudonym" }',
}


def format_table(name, csv, person=None, subject=None):
    settings = {"source": f"in/{name}", "person": person, "subject": subject}
    lines = [f'{key} = "{value}"' for key, value in settings.items() if value]
    columns = [f"{column} = {TYPES.get(column, PSEUDONYM)}" for column in csv.split()[0].split(",")]
    return "\n".join([f"[tables.{name}]", *lines, f"[tables.{name}.columns]", *columns, ""])


def load_tables(directory, extra_settings="", **tables):
    """Each table is (whitespace-separated CSV lines, person, subject)."""
    settings = "".join(format_table(name, *table) for name, table in tables.items())
    files = {f"{name}/a.csv": "\n".join(table[0].split()) + "\n" for name, table in tables.items()}
    project = create_project(directory, settings + extra_settings, files)
    project.run()
    return project


def get_rows(project):
    tables = (project.open_table(name).scan().sort("_arrival").collect() for name in project.config.tables)
    return [row for table in tables for row in table["row"]]


CLIENTS = ("row,client c1,1 c2,2 c3,3", "client")
STAFF = ("row,worker w1,1 w2,2 w9,9", "worker")


def test_equal_id_of_another_subject_is_kept_and_reported(tmp_path):
    project = load_tables(tmp_path, clients=CLIENTS, staff=STAFF, visits=("row,CLIENT v1,1 v2,2", "CLIENT"))
    for values in (["2"], ["3", "9"]):
        with pytest.raises(HushlakeError, match=r"different subjects.*--column"):
            project.forget(values)
    receipt = project.forget("2", column="clients.client")
    assert get_rows(project) == ["c1", "c3", "w1", "w2", "w9", "v1"]
    assert any("Table staff was skipped" in note and "1 of its rows" in note for note in receipt.notes)


@pytest.mark.parametrize("column", ["id", "number"])
def test_equal_column_names_do_not_link_generic_keys_or_declared_subjects(tmp_path, column):
    subjects = ("client", "worker") if column == "number" else (None, None)
    project = load_tables(
        tmp_path,
        clients=(f"row,{column} c1,1 c2,2", column, subjects[0]),
        staff=(f"row,{column} w1,1 w2,2", column, subjects[1]),
    )
    for options in ({}, {"column": column}):
        with pytest.raises(HushlakeError, match="different subjects"):
            project.forget("2", **options)
    project.forget("2", column=f"staff.{column}")
    assert get_rows(project) == ["c1", "c2", "w1"]


def test_declared_subject_links_person_columns_and_not_row_keys(tmp_path):
    project = load_tables(
        tmp_path,
        clients=("row,id c1,1 c2,2", "id", "client"),
        orders=("row,id,buyer o1,1,2 o2,2,1", "buyer", "client"),
    )
    project.forget("2")
    assert get_rows(project) == ["c1", "o2"]


@pytest.mark.parametrize("person", ["client", None])
def test_foreign_key_does_not_lead_to_another_subject(tmp_path, person):
    sales = ("row,client,worker s1,1,2 s2,3,9", person)
    project = load_tables(tmp_path, clients=CLIENTS, staff=STAFF, sales=sales)
    project.forget("1", column="client")
    assert get_rows(project) == ["c2", "c3", "w1", "w2", "w9", "s2"]
    project.forget("9")
    assert get_rows(project) == ["c2", "c3", "w1", "w2", *(["s2"] if person else [])]


def test_email_of_another_subject_is_neither_erased_nor_blanked(tmp_path):
    project = load_tables(
        tmp_path,
        clients=("row,client,email c1,1,kim@example.org", "client", "client"),
        staff=("row,worker,email w5,5,kim@example.org", "worker", "worker"),
    )
    with pytest.raises(HushlakeError, match="different subjects"):
        project.forget("kim@example.org")
    receipt = project.forget("kim@example.org", column="clients.email")
    assert (get_rows(project), project.scan("staff").collect()["email"].null_count()) == (["w5"], 0)
    assert any("Table staff was skipped" in note for note in receipt.notes)


def test_card_is_followed_into_a_person_column_of_another_name(tmp_path):
    project = load_tables(
        tmp_path, paid=(f"row,card p1,{ANN} p2,{BOB}", "card"), refunds=(f"row,pan r1,{ANN} r2,{BOB}", "pan")
    )
    project.forget(ANN, column="paid.card")
    assert get_rows(project) == ["p2", "r2"]


@pytest.mark.parametrize("has_origin", [True, False])
def test_tombstones_apply_only_to_later_tables_of_the_subject(tmp_path, has_origin):
    project = load_tables(tmp_path, clients=CLIENTS)
    project.forget("2")
    if not has_origin:  # as version 0.1.0 stored it
        tombstones = project.open_table("_erasures")
        slots = [{k: v for k, v in slot.items() if k != "origin"} for slot in tombstones.state["slots"]]
        tombstones.commit(tombstones.state | {"slots": slots})
    later = {
        "staff": ("row,worker,client w2,2,2", "worker"),
        "visits": ("row,client v1,1 v2,2", "client"),
        "orders": ("row,buyer o1,1 o2,2", "buyer", "client"),
    }
    for name, table in later.items():
        write_source_file(tmp_path, f"{name}/a.csv", "\n".join(table[0].split()) + "\n")
    settings = "".join(format_table(name, *table) for name, table in later.items())
    project = edit_config(tmp_path, "[tables.clients]", settings + "[tables.clients]")
    project.run()
    assert get_rows(project) == ["w2", "v1", "o1", "c1", "c3"]


def test_unmatched_id_does_not_block_another_subjects_later_rows(tmp_path):
    project = load_tables(tmp_path, clients=CLIENTS, staff=STAFF)
    assert any("several subjects" in note for note in project.forget("7").notes)
    write_source_file(tmp_path, "staff/b.csv", "row,worker\nw7,7\n")
    project.run()
    assert "w7" in get_rows(project)


def test_group_has_the_subject_of_the_table_that_it_joins(tmp_path):
    joins = {"limits": "clients.client", "shifts": "staff.worker", "scores": "clients.client"}
    settings = "".join(
        f'[groups.{name}]\nid = "code"\njoins = "{target}"\ntime = "at"\ncolumns = {{ n = "int" }}\n'
        for name, target in joins.items()
    )
    project = load_tables(tmp_path, settings, clients=CLIENTS, staff=STAFF)
    records = pl.DataFrame({"code": ["1", "2"], "at": "2024-05-01T00:00:00Z", "n": [1, 2]})
    with project.groups() as groups:
        groups.put("limits", records)
        groups.put("shifts", records)
    project.forget("2", column="clients.client")
    with project.groups() as groups:
        groups.put("scores", records)
        assert [groups.history(name).collect()["n"].to_list() for name in joins] == [[1], [1, 2], [1]]


def test_person_with_two_emails_is_followed_only_if_both_are_named(tmp_path):
    rows = "row,client,email a,4,kim@example.org b,4,lee@example.org c,4, d,5,max@example.org"
    project = load_tables(tmp_path, clients=(rows, "client"))
    receipt = project.forget("kim@example.org", dry_run=True)
    assert (receipt.tables[0].rows, "stands for nobody or for many" in str(receipt.notes)) == (1, True)
    assert project.forget("kim@example.org", shared=True, dry_run=True).tables[0].rows == 3
    project.forget(["kim@example.org", "lee@example.org"])
    assert get_rows(project) == ["d"]


@pytest.mark.parametrize(("card_count", "remaining_count"), [(3, 0), (12, 12)])
def test_person_with_many_cards_is_not_linked_to_them(tmp_path, card_count, remaining_count):
    cards = [f"4000000000{number:06}" for number in range(card_count)]
    project = load_tables(
        tmp_path,
        sales=("row,cashier,card " + " ".join(f"s,7,{card}" for card in cards), "cashier"),
        paid=("row,card " + " ".join(f"p,{card}" for card in cards), "card"),
    )
    receipt = project.forget("7", column="cashier")
    assert get_rows(project) == ["p"] * remaining_count
    assert ("also have rows in paid" in str(receipt.notes)) == bool(remaining_count)


@pytest.mark.parametrize("column", ["client_id", "ClientsId"])
def test_reference_to_a_generic_key_is_reported(tmp_path, monkeypatch, column):
    for name in ("id", column):
        monkeypatch.setitem(TYPES, name, '{ type = "int", action = "keep" }')
    project = load_tables(
        tmp_path, clients=("row,id c1,1 c2,2", "id"), orders=(f"row,{column} o1,2 o2,2 o3,1",)
    )
    receipt = project.forget("2", dry_run=True)
    assert any(f"2 row(s) of orders have their id in {column}" in note for note in receipt.notes)
