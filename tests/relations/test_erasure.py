"""Erasure and export follow references down to child rows."""

import json
import shutil

import polars as pl
import pytest
from typer.testing import CliRunner

from hushlake import HushlakeError, Project
from hushlake.cli.main import app
from hushlake.governance import erasure_request
from hushlake.ingest.streaming import StreamingIngestor
from hushlake.tables import parse_json
from tests.project.projects import create_project, edit_config, write_source_file
from tests.relations.shop import generate_shop, write_tables

SOURCE = generate_shop()
ORDERS = SOURCE["orders"].filter(customer_id=2)
LINES = SOURCE["order_lines"].join(ORDERS, "order_id", "semi")


@pytest.fixture(scope="module")
def loaded_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("shop")
    Project.init(write_tables(directory / "data", SOURCE), directory).run()
    return directory


@pytest.fixture
def project(loaded_directory, tmp_path):
    return Project.open(shutil.copytree(loaded_directory, tmp_path / "shop"))


@pytest.fixture(scope="module")
def erasure(loaded_directory, tmp_path_factory):
    """The directory of a copy from which customer 2 was erased, and the receipt."""
    directory = shutil.copytree(loaded_directory, tmp_path_factory.mktemp("erased") / "shop")
    return directory, Project.open(directory).forget(2, column="customers.id")


@pytest.fixture
def erased_project(erasure, tmp_path):
    return Project.open(shutil.copytree(erasure[0], tmp_path / "erased"))


def count_missing_rows(project):
    counts = {name: rows.height - project.scan(name).collect().height for name, rows in SOURCE.items()}
    return {name: count for name, count in counts.items() if count}


def append_rows(project, table, text):
    with (project.directory / "data" / f"{table}.csv").open("a") as file:
        file.write(text)


def test_erasure_reaches_lines_and_spares_other_subjects(project, erasure, erased_project):
    with pytest.raises(HushlakeError, match="--column"):
        project.forget(2)
    project, receipt = erased_project, erasure[1]
    expected = {"customers": 1, "orders": 2, "order_lines": LINES.height}
    assert {erased.table: erased.rows for erased in receipt.tables} == count_missing_rows(project) == expected
    assert set(project.scan("order_lines").collect()["price"]).isdisjoint(LINES["price"])
    assert project.verify().ok


def test_erasing_an_employee_only_blanks_references_to_them(project):
    project.forget(2, column="employees.employee_id")
    assert count_missing_rows(project) == {"employees": 1}
    blanked = project.scan("customers").filter(pl.col("support_rep_id").is_null()).collect()
    assert set(blanked["points"]) == set(SOURCE["customers"].filter(support_rep_id=2)["points"])
    assert project.verify().ok


def test_readers_hide_lines_after_a_kill(project, monkeypatch):
    monkeypatch.setattr(erasure_request, "complete_maintenance", lambda *_: None)
    project.forget(2, column="customers.id")
    assert count_missing_rows(project)["order_lines"] == LINES.height
    assert f"{LINES.height} rows of erased people" in str(project.verify().failures)
    project.run()
    assert project.open_table("order_lines").rows == SOURCE["order_lines"].height - LINES.height


@pytest.mark.parametrize("is_child_first", [False, True])
def test_lines_of_a_late_order_are_erased(erased_project, is_child_first):
    project = erased_project
    append_rows(project, "order_lines", f"901,{ORDERS['order_id'][0]},1,1\n902,900,1,2\n903,901,1,3\n")
    if is_child_first:
        project.run("order_lines")
    append_rows(project, "orders", "900,2,2024-02-01T00:00:00,1\n901,3,2024-02-01T00:00:00,1\n")
    project.run()
    assert project.open_table("order_lines").scan().filter(pl.col("price") < 9).collect()[
        "price"
    ].to_list() == [3]
    assert project.verify().ok


def test_erased_keys_stay_out_of_new_tables_and_after_a_rebuild(erased_project):
    project = erased_project
    (project.directory / "returns.csv").write_text(
        f"line,refund\n{LINES['order_line_id'][0]},1\n{min({*range(1, 99)} - {*LINES['order_line_id']})},2\n"
    )
    project = edit_config(
        project.directory,
        "[tables.products]",
        '[tables.returns]\nsource = "returns.csv"\ncolumns.line.references = "order_lines.order_line_id"\n'
        "[tables.products]",
    )
    project = edit_config(
        project.directory,
        'order_id = {type = "int", action = "spans"}',
        'order_id = {action = "pseudonym:o"}',
    )
    project.rebuild("orders")
    append_rows(project, "order_lines", f"901,{ORDERS['order_id'][0]},1,1\n")
    project.run()
    assert project.scan("returns").collect()["refund"].to_list() == [2]
    assert count_missing_rows(project)["order_lines"] == LINES.height


def test_composite_key_and_counterparty(tmp_path):
    project = create_project(
        tmp_path,
        """
        [tables.users]
        source = "in/users.csv"
        person = "user"
        [tables.bills]
        source = "in/bills.csv"
        person = "payer"
        id = ["shop", "number"]
        columns = { payer.references = "users.user", payee.references = "users.user" }
        [tables.items]
        source = "in/items.csv"
        columns = { shop.references = "bills.shop", bill.references = "bills.number" }
        """,
        {
            "users.csv": "user,n\n1,0\n2,0\n",
            "bills.csv": "shop,number,payer,payee\n1,1,1,2\n1,2,2,1\n2,1,2,1\n",
            "items.csv": "shop,bill,n\n1,1,10\n1,2,20\n2,1,30\n",
        },
    )
    project.run()
    assert [bill["payee"] for bill in project.export(1)["tables"]["bills"]] == [None]
    project.forget(1)
    assert sorted(project.scan("items").collect()["n"]) == [20, 30]
    assert project.scan("bills").collect()["payee"].to_list() == [None, None]
    assert project.scan("users").collect().height == 1
    write_source_file(tmp_path, "bills.csv", "3,1,1,2\n", mode="a")
    write_source_file(tmp_path, "items.csv", "3,1,40\n", mode="a")
    assert [report.dropped for report in project.run()] == [0, 1, 1]


def test_export_has_former_versions_and_spares_a_reassigned_order(tmp_path):
    project = create_project(
        tmp_path,
        """
        [tables.orders]
        source = "in/orders*"
        person = "buyer"
        id = "order"
        mode = "upsert"
        columns.email = { pii = "EMAIL", action = "encrypt" }
        [tables.lines]
        source = "in/lines.csv"
        columns.order.references = "orders.order"
        """,
        {
            "orders1.csv": "order,buyer,email\n1,7,old@example.org\n2,7,old@example.org\n",
            "lines.csv": "order,n\n1,10\n2,20\n",
        },
    )
    project.run()
    write_source_file(tmp_path, "orders2.csv", "order,buyer,email\n1,7,new@example.org\n2,8,b@example.org\n")
    project.run()
    document = project.export(7, column="buyer")
    assert [order["email"] for order in document["tables"]["orders"]] == ["new@example.org"]
    assert [order["email"] for order in document["superseded"]["orders"]] == ["old@example.org"] * 2
    assert [line["n"] for line in document["tables"]["lines"]] == [10]
    project.forget(7, column="buyer")
    assert project.scan("lines").collect()["n"].to_list() == [20]


def test_export_command_writes_only_the_persons_rows(project, tmp_path):
    output = tmp_path / "person.json"
    arguments = ["export", "2", "--column", "customers.id", "-o", str(output), "-C", str(project.directory)]
    assert CliRunner().invoke(app, arguments).exit_code == 0
    tables = json.loads(output.read_text())["tables"]
    assert output.stat().st_mode & 0o777 == 0o600
    assert list(tables) == ["customers", "order_lines", "orders"]
    assert [(row["points"], row["support_rep_id"]) for row in tables["customers"]] == [(1002, None)]
    assert sorted(row["price"] for row in tables["order_lines"]) == sorted(LINES["price"])
    with pytest.raises(HushlakeError, match="nothing to export"):
        project.export(999, column="customers.id")
    assert project.audit(action="export").height == 2


def test_export_has_labels_group_records_decisions_and_journal_rows(tmp_path):
    (tmp_path / "sums.sql").write_text(
        "SELECT SUM(amount) OVER (PARTITION BY payer ORDER BY at RANGE INTERVAL '9' DAY PRECEDING) AS total "
        "FROM payments"
    )
    payments = pl.DataFrame({"number": range(300)}).with_columns(
        payer=pl.col("number") % 7,
        amount=pl.col("number") + 1000,
        at=pl.datetime(2024, 1, 1) + pl.duration(hours="number"),
    )
    project = create_project(
        tmp_path,
        """
        [tables.payments]
        source = "in/payments.csv"
        person = "payer"
        time = "at"
        id = "number"
        [tables.disputes]
        source = "in/disputes.csv"
        id = "dispute"
        time = "at"
        columns.payment.references = "payments.number"
        [features.sums]
        sql = "sums.sql"
        [groups.totals]
        features = "sums"
        id = "payer"
        [models.fraud]
        features = ["sums"]
        label = "disputes"
        label_wait = "1h"
        rounds = 2
        """,
        {
            "payments.csv": payments,
            "disputes.csv": payments[::5].select("at", dispute=pl.col("number") + 9000, payment="number"),
        },
    )
    project.run()
    assert project.train("fraud").metrics["positives"] == 60
    live = [
        json.dumps({"number": 300 + payer, "payer": payer, "amount": 1, "at": "2024-03-01T00:00:00Z"})
        for payer in (3, 4)
    ]
    with StreamingIngestor(project, "payments", "test", interval_seconds=600) as ingestor:
        ingestor.open("feed")
        ingestor.ingest("feed", parse_json([line.encode() for line in live]), 2)
        document = project.export(3, column="payer")
    numbers = [*range(3, 300, 7)]
    assert [row["number"] for row in document["tables"]["payments"]] == [*map(str, numbers), "303"]
    assert [row["payment"] for row in document["tables"]["disputes"]] == [
        str(n) for n in numbers if n % 5 == 0
    ]
    assert [(row["total"], row["_event"]) for row in document["decisions"]["fraud"]] == [
        (1, document["tables"]["payments"][-1]["_event"])
    ]
    assert {row["payer"] for row in document["groups"]["totals"]} == {
        document["tables"]["payments"][0]["payer"]
    }
    assert len(document["groups"]["totals"]) == len(numbers) + 1
