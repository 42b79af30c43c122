"""`init` on a directory of unlike files."""

import polars as pl
import pytest

from hushlake import Project
from tests.relations.shop import generate_shop, write_tables


def list_references(project):
    return {
        f"{name}.{column}": settings.references
        for name, table in project.config.tables.items()
        for column, settings in table.columns.items()
        if settings.references
    }


def test_every_source_join_holds_after_init_and_run(tmp_path):
    source = generate_shop()
    project = Project.init(write_tables(tmp_path / "data", source), tmp_path)
    assert list_references(project) == {
        "customers.support_rep_id": "employees.employee_id",
        "employees.reports_to": "employees.employee_id",
        "order_lines.order_id": "orders.order_id",
        "order_lines.product_id": "products.id",
        "orders.customer_id": "customers.id",
    }
    assert {name: (t.person, t.subject, t.public) for name, t in project.config.tables.items()} == {
        "customers": ("id", "customer", False),
        "employees": ("employee_id", "employee", False),
        "order_lines": (None, "customer", False),
        "orders": ("customer_id", "customer", False),
        "products": (None, None, False),
    }
    assert (tmp_path / "hushlake.toml").read_text().count("# public = true") == 1
    project.run()
    lake = {name: project.scan(name).collect() for name in source}

    def join_tables(tables):
        staff = tables["employees"].with_columns(pl.col("reports_to").cast(tables["employees"].dtypes[0]))
        return sorted(
            tables["order_lines"]
            .join(tables["orders"], "order_id")
            .join(tables["products"], left_on="product_id", right_on="id")
            .join(tables["customers"], left_on="customer_id", right_on="id")
            .join(staff, left_on="support_rep_id", right_on="employee_id")
            .join(staff, left_on="reports_to", right_on="employee_id")
            .select("price", "total", "name", "points", "grade", "grade_right")
            .rows()
        )

    assert join_tables(lake) == join_tables(source) != []
    assert set(lake["employees"]["employee_id"]).isdisjoint(lake["customers"]["id"])


def test_join_key_with_pii_is_pseudonymised_and_dated_files_share_a_table(tmp_path):
    emails = [f"user{number}@example.org" for number in range(12)]
    payments = pl.DataFrame({"txn_id": [f"T-{n:04}" for n in range(24)], "email": emails * 2, "amount": 3})
    tables = {
        "customers": pl.DataFrame({"email": emails, "tier": "gold"}),
        "payments_2024-01": payments[:12],
        "payments_2024-02": payments[12:],
        "chargebacks": pl.DataFrame({"original": ["T-0003", "T-0017"], "fee": 15}),
    }
    project = Project.init(write_tables(tmp_path / "data", tables), tmp_path)
    assert project.config.tables["payments"].source == "data/payments_*"
    assert list_references(project) == {
        "chargebacks.original": "payments.txn_id",
        "payments.email": "customers.email",
    }
    project.run()
    joined = project.scan("payments").join(project.scan("customers"), "email").collect()
    assert (joined.height, joined["email"].n_unique()) == (24, 12) and "@" not in joined.write_csv()


@pytest.mark.parametrize("second", ["b,a\n3,4\n", "a,b,c\n1,2,3\n"])
def test_like_files_make_one_table(tmp_path, second):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/north.csv").write_text("a,b\n1,2\n")
    (tmp_path / "data/south.csv").write_text(second)
    assert list(Project.init(tmp_path / "data", tmp_path).config.tables) == ["data"]


@pytest.mark.parametrize("parties", [("sender", "recipient"), ("from_account", "to_account")])
def test_parties_of_a_transfer_reference_accounts(tmp_path, parties):
    numbers = range(1, 41)
    tables = {
        "customers": pl.DataFrame({"id": numbers[:20], "points": 5}),
        "accounts": pl.DataFrame({"id": numbers, "customer_id": [*numbers[:20]] * 2}),
        "transfers": pl.DataFrame({"amount": 9.5, parties[0]: [*numbers] * 2, parties[1]: [40, 21] * 40}),
    }
    references = list_references(Project.init(write_tables(tmp_path / "data", tables), tmp_path))
    assert [references.get(f"transfers.{name}") for name in parties] == ["accounts.id"] * 2


def test_key_of_an_empty_table_is_referenced_by_its_name(tmp_path):
    source = generate_shop()
    directory = write_tables(tmp_path / "data", source | {"orders": source["orders"].clear()})
    assert list_references(Project.init(directory, tmp_path))["order_lines.order_id"] == "orders.order_id"
