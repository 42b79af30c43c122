"""A generated shop with related tables, and helpers that run compiled SQL on chosen rows."""

import random
from datetime import UTC, datetime, timedelta

import duckdb
import polars as pl

from hushlake import Project
from hushlake.releases.sql.environment import Environment
from hushlake.releases.sql.operators import PERSON
from hushlake.releases.sql.select import compile_query
from hushlake.releases.sql.tables import TableCatalog
from hushlake.tables.sql.syntax import parse_statements

SETTINGS = {
    "regions": 'public = true\nid = "region_id"',
    "products": 'public = true\nid = "product_id"',
    "customers": 'person = "customer_id"\nid = "customer_id"\nsubject = "customer"',
    "orders": 'person = "customer_id"\nid = "order_id"',
    "lines": 'id = "line_id"',
    "returns": "",
    "events": 'person = "customer_id"',
    "tickets": 'person = "customer_id"',
    "gifts": "",
    "employees": 'person = "employee_id"\nsubject = "employee"',
    "notes": "",
}
REFERENCES = {
    "region_id": "regions.region_id",
    "product_id": "products.product_id",
    "customer_id": "customers.customer_id",
    "referrer_id": "customers.customer_id",
    "order_id": "orders.order_id",
    "other_order_id": "orders.order_id",
    "line_id": "lines.line_id",
    "employee_id": "employees.employee_id",
}
MASKED = {"email": 'pii = "EMAIL", action = "redact"', "badge": 'action = "pseudonym"'}
TYPES = {pl.Int64: "int", pl.Float64: "float", pl.String: "text", pl.Datetime: "timestamp"}
HEADER = """version = 1
key = "file:key"
budget = { epsilon = 1e9, delta = 0.5 }
[roles.analyst]
rights = ["read_releases", "spend_budget"]
tables = { lines = ["price", "product_id"], products = "*" }
budget_share = 2e-9
[roles.reader]
rights = ["read_releases"]
tables = "*"
"""


def generate_tables(seed, customer_count):
    """Return tables whose keys are unique and whose references hold. Other columns have nulls and ties."""
    generator = random.Random(seed)

    def choose(values, count):
        return generator.choices(values, k=count)

    def choose_times(count):
        start = datetime(2025, 1, 1, tzinfo=UTC)
        return [start + timedelta(hours=hours) for hours in generator.sample(range(24 * 900), count)]

    customer_ids = range(1, customer_count + 1)
    order_ids, line_ids = range(1, 3 * customer_count + 1), range(1, 7 * customer_count + 1)
    order_customers, event_count = choose(customer_ids, len(order_ids)), 6 * customer_count
    amounts = [None, 0.1, 0.2, 0.7, 3.3, 19.99, 42.0, -5.25]
    tables = {
        "regions": {"region_id": [1, 2, 3], "Region": ["north", "south", "nowhere"]},
        "products": {
            "product_id": [1, 2, 3, 4, 5],
            "category": ["tea", "tea", "pots", None, "unsold"],
            "cost": [1.5, 2.0, 9.0, 4.0, 3.0],
        },
        "customers": {
            "customer_id": customer_ids,
            "region_id": choose([1, 2], customer_count),
            "referrer_id": choose(customer_ids, customer_count),
            "employee_id": choose([1, 2], customer_count),
            "tier": choose(["gold", "basic"], customer_count),
            "email": [f"buyer{number}@example.org" for number in customer_ids],
            "badge": [f"b{number}" for number in customer_ids],
        },
        "orders": {
            "order_id": order_ids,
            "customer_id": order_customers,
            "placed_at": choose_times(len(order_ids)),
            "status": choose(["paid", "open"], len(order_ids)),
            "Total": choose(amounts, len(order_ids)),
        },
        "lines": {
            "line_id": line_ids,
            "order_id": choose(order_ids, len(line_ids)),
            "product_id": choose([1, 2, 3, 4], len(line_ids)),
            "quantity": choose([1, 2, 3, None], len(line_ids)),
            "price": choose(amounts, len(line_ids)),
        },
        "returns": {
            "line_id": choose(line_ids, customer_count),
            "refund": choose(amounts[1:], customer_count),
        },
        "events": {
            "customer_id": choose(customer_ids, event_count),
            "seen_at": choose_times(event_count),
            "step": choose(["view", "view", "cart", "buy"], event_count),
            "score": choose([None, 1, 2, 5], event_count),
        },
        "tickets": {"customer_id": order_customers[:5], "order_id": order_ids[:5]},
        "gifts": {"order_id": [1, 2], "other_order_id": [3, 4]},
        "employees": {"employee_id": [1, 2], "grade": [3, 4]},
        "notes": {"topic": ["tea"]},
    }
    return {name: pl.DataFrame(columns) for name, columns in tables.items()}


def create_shop_project(directory, tables):
    lines = [HEADER]
    for table, rows in tables.items():
        rows.write_parquet(directory / f"{table}.parquet")
        lines += [
            f'[tables.{table}]\nsource = "{table}.parquet"\n{SETTINGS[table]}\n[tables.{table}.columns]'
        ]
        for name, dtype in rows.schema.items():
            if REFERENCES.get(name, f"{table}.{name}") != f"{table}.{name}":
                lines.append(f'{name} = {{ references = "{REFERENCES[name]}" }}')
            else:
                masking = MASKED.get(name, 'action = "keep"')
                lines.append(f'{name} = {{ type = "{TYPES[dtype.base_type()]}", {masking} }}')
    (directory / "key").write_text("a key that only tests use")
    (directory / "hushlake.toml").write_text("\n".join(lines))
    project = Project.open(directory)
    project.run()
    return project


def compute_rows(project, tables, sql):
    """Return the rows of the subquery `sql` on `tables`, each followed by its person."""
    catalog = TableCatalog(project)
    read_stored = catalog._read_rows
    catalog._read_rows = lambda name: (tables[name].lazy(), read_stored(name)[1])
    relation, outputs = compile_query(parse_statements(sql)[0], Environment(catalog))
    names = [name for _, name in outputs]
    rows = relation.operator.execute(names, read_private=True).collect()
    return list(zip(*(rows[name] for name in [*names, PERSON]), strict=True))


def run_duckdb(tables, sql):
    with duckdb.connect(config={"threads": 1}) as connection:
        connection.execute("SET TimeZone = 'UTC'")
        for name, rows in tables.items():
            connection.register(name, rows.to_arrow())
        return connection.sql(sql).pl()
