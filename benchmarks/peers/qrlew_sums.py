"""Qrlew's sums by region. Argument: a JSON list of jobs. Prints each job's sums per repetition.

It uses its default limit on rows per person, and the true range of the amounts, which it reads for free.
"""

import json
import sys

import duckdb
import pyqrlew
import sqlalchemy


def run_job(path, regions, epsilon, repeat):
    connection = duckdb.connect()
    connection.sql(
        "SELECT person, region::VARCHAR AS region, amount FROM read_parquet(?)", params=[path]
    ).create("orders")
    engine = sqlalchemy.create_engine("sqlite://")  # Qrlew reads the schema and the size through SQLAlchemy.
    with engine.begin() as sqlite:
        sqlite.exec_driver_sql(
            "CREATE TABLE orders (person BIGINT NOT NULL, region TEXT NOT NULL, amount FLOAT NOT NULL)"
        )
        sqlite.exec_driver_sql("INSERT INTO orders VALUES (?, ?, ?)", connection.table("orders").fetchall())
    (amount_range,) = connection.sql("SELECT min(amount), max(amount) FROM orders").fetchall()
    dataset = pyqrlew.Dataset.from_database("shop", engine).with_range(
        None, "orders", "amount", *amount_range
    )
    dataset = dataset.with_possible_values(None, "orders", "region", list(map(str, regions)))
    relation = dataset.relation("SELECT region, SUM(amount) AS total FROM orders GROUP BY region")
    private = relation.rewrite_with_differential_privacy(
        dataset, [("orders", [], "person")], {"epsilon": float(epsilon), "delta": 1e-6}
    )
    results = [dict(connection.sql(private.relation().to_query()).fetchall()) for _ in range(repeat)]
    return [[totals[str(region)] for region in regions] for totals in results]


print(json.dumps({"jobs": [run_job(**job) for job in json.loads(sys.argv[1])]}))
