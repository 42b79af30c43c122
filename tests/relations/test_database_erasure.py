"""Erasure and export in a database whose people reference each other, and which reuses its keys."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from hushlake import Project
from tests.database.support import read_rows

SCHEMA = """
CREATE TABLE customers (id INTEGER PRIMARY KEY, referred_by INT REFERENCES customers, n INT);
CREATE TABLE accounts (
    id INTEGER PRIMARY KEY, approved_by INT REFERENCES customers, customer_id INT REFERENCES customers, n INT
);
CREATE TABLE transfers (
    id INTEGER PRIMARY KEY, sender INT REFERENCES accounts, recipient INT REFERENCES accounts, n INT
);
INSERT INTO customers VALUES (1, NULL, 1), (2, 3, 2), (3, 1, 3);
INSERT INTO accounts VALUES (1, 3, 1, 10), (2, 1, 2, 20), (3, 2, 3, 30);
INSERT INTO transfers VALUES (1, 1, 2, 120), (2, 3, 1, 310), (3, 2, 3, 230);
"""


def execute_script(directory, script):
    with closing(sqlite3.connect(directory / "bank.db", autocommit=True)) as connection:
        connection.executescript(script)


def read_numbers(project):
    names = ("customers", "accounts", "transfers")
    return sorted(number for name in names for (number,) in read_rows(project, name, "n"))


@pytest.fixture(scope="module")
def erased_project(tmp_path_factory):
    """The directory of a project from which customer 3 was erased, and their export from before."""
    directory = tmp_path_factory.mktemp("bank")
    execute_script(directory, SCHEMA)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        project = Project.init("sqlite:///bank.db", directory)
    project.run()
    document = project.export(3)
    project.forget(3)
    return directory, document


@pytest.fixture
def project(erased_project, tmp_path):
    return Project.open(shutil.copytree(erased_project[0], tmp_path / "bank"))


def test_referrer_and_approver_are_neither_erased_nor_exported(erased_project, project):
    assert read_numbers(project) == [1, 2, 10, 20, 120]
    assert read_rows(project, "customers", "referred_by") == [(None,), (None,)]
    tables = erased_project[1]["tables"]
    assert [(row["n"], row["referred_by"]) for row in tables["customers"]] == [(3, None)]
    assert [(row["n"], row["approved_by"]) for row in tables["accounts"]] == [(30, None)]
    transfers = {(row["n"], row["sender"], row["recipient"]) for row in tables["transfers"]}
    assert transfers == {(310, 3, None), (230, None, 3)}


def test_reused_key_admits_new_children_but_no_erased_row(project):
    execute_script(
        project.directory,
        """
        DELETE FROM accounts WHERE id = 3;
        DELETE FROM transfers WHERE id = 3;
        INSERT INTO accounts (customer_id, n) VALUES (2, 21);
        INSERT INTO transfers (sender, recipient, n) VALUES (2, 3, 221);
        """,
    )
    project.run()
    assert read_numbers(project) == [1, 2, 10, 20, 21, 120, 221]
    assert project.verify().ok
    project.forget(2)
    execute_script(project.directory, "INSERT INTO transfers (sender, recipient, n) VALUES (3, 1, 211)")
    project.run("transfers")
    assert read_numbers(project) == [1, 10]


def test_erased_row_stays_out_after_its_person_is_set_to_null(project):
    execute_script(
        project.directory,
        """
        UPDATE accounts SET customer_id = NULL WHERE id = 3;
        INSERT INTO accounts (n) VALUES (40);
        UPDATE transfers SET sender = NULL, recipient = NULL WHERE id = 2;
        UPDATE transfers SET n = n + 1 WHERE id = 3;
        """,
    )
    project.run()
    assert read_numbers(project) == [1, 2, 10, 20, 40, 120]
