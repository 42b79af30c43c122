"""Helpers for tests of upsert tables."""

import json

import polars as pl

from tests.project.projects import create_project, write_source_file

ORDERS = """
[tables.orders]
source = "in"
person = "email"
id = "order_id"
mode = "upsert"
{settings}

[tables.orders.columns]
order_id = {{ type = "int", action = "keep" }}
email = {{ type = "text", pii = "EMAIL", action = "pseudonym" }}
status = {{ type = "text", action = "spans" }}
{columns}
"""


def create_orders_project(directory, settings="", columns=""):
    return create_project(directory, ORDERS.format(settings=settings, columns=columns))


def build_order(order_id, status="new", **fields):
    return {"order_id": order_id, "email": f"buyer{order_id}@example.org", "status": status, **fields}


def build_delete(order_id, **fields):
    return {"order_id": order_id, "_operation": "delete", **fields}


def load_events(project, events):
    """Write `events` to a new file, run, and return the report."""
    name = f"{len(list((project.directory / 'in').iterdir())):04}.jsonl"
    write_source_file(project.directory, name, "".join(json.dumps(event) + "\n" for event in events))
    return project.run()[0]


def read_statuses(project):
    """Return each order's status, as any Delta reader sees it."""
    rows = pl.read_delta(f"{project.lake}/orders")
    assert rows["order_id"].is_unique().all()
    return dict(rows.select("order_id", "status").rows())
