"""Answer the queries of benchmarks/sql.py with Qrlew or SmartNoise SQL. DuckDB runs their generated SQL.

Neither chooses bounds privately, so both get the true range of each number and the true maximum of rows per
person at no cost. Qrlew also runs with its default limits.
"""

import json
import re
import sys
from functools import partial

import duckdb

PERSON_COLUMNS = {
    "customer": "c_custkey",
    "orders": "o_custkey",
    "lineitem": "l_custkey",
    "events": "user_id",
}
PUBLIC_TABLES = ("region", "nation", "part", "supplier")
SMARTNOISE_TYPES = {"BIGINT": "int", "DOUBLE": "float", "VARCHAR": "string"}


def load_tables(directory):
    connection = duckdb.connect()
    for table in (*PERSON_COLUMNS, *PUBLIC_TABLES):
        connection.read_parquet(f"{directory}/{table}.parquet").create(table)
    # SmartNoise needs the person in every private table.
    connection.execute(
        "CREATE OR REPLACE TABLE lineitem AS SELECT lineitem.*, o_custkey AS l_custkey "
        "FROM lineitem JOIN orders ON l_orderkey = o_orderkey"
    )
    return connection


def describe_table(connection, table):
    """Return the row count, the maximum rows per person, and each column's type and numeric range."""
    columns = {}
    for name, sql_type, *_ in connection.execute(f"DESCRIBE {table}").fetchall():
        limits = connection.execute(f"SELECT min({name}), max({name}) FROM {table}").fetchone()
        columns[name] = sql_type, limits if sql_type in ("BIGINT", "DOUBLE") else None
    counts = f"SELECT count(*) AS n FROM {table} GROUP BY {PERSON_COLUMNS.get(table, 'rowid')}"
    return *connection.execute(f"SELECT sum(n), max(n) FROM ({counts})").fetchone(), columns


def prepare_qrlew(connection, tables, epsilon, delta):
    import pyqrlew
    import sqlalchemy as sa

    # Qrlew reads the schema and the sizes through SQLAlchemy, so SQLite gets tables of as many constant rows.
    engine = sa.create_engine("sqlite://")
    with engine.begin() as sqlite:
        for table, (row_count, _, columns) in tables.items():
            types = {"DOUBLE": "FLOAT", "VARCHAR": "TEXT"}
            fields = ", ".join(
                f"{name} {types.get(kind, kind)} NOT NULL DEFAULT 0" for name, (kind, _) in columns.items()
            )
            sqlite.exec_driver_sql(f"CREATE TABLE {table} ({fields})")
            sqlite.exec_driver_sql(
                f"INSERT INTO {table} ({next(iter(columns))}) VALUES (?)", [(0,)] * row_count
            )
    dataset = pyqrlew.Dataset.from_database("shop", engine)
    for table, (_, max_rows, columns) in tables.items():
        for name, (_, limits) in columns.items():
            if limits and not name.endswith(("key", "_id")) and name != "week_number":
                dataset = dataset.with_range(None, table, name, *limits)
        if max_rows == 1:
            dataset = dataset.with_constraint(None, table, next(iter(columns)), "_UNIQUE_")
    privacy_unit = [(table, [], person) for table, person in PERSON_COLUMNS.items()]

    def run_query(sql, **limits):
        relation = dataset.relation(sql).rewrite_with_differential_privacy(
            dataset, privacy_unit, {"epsilon": float(epsilon), "delta": delta}, **limits
        )
        cursor = connection.execute(relation.relation().to_query())
        return [[column[0] for column in cursor.description], *cursor.fetchall()]

    def list_settings(sql):
        max_rows = max(tables[table][1] for table in PERSON_COLUMNS if re.search(rf"\b{table}\b", sql))
        informed = {"max_multiplicity": max_rows, "max_multiplicity_share": 1}
        groups = min(max_rows, 25)
        return [
            partial(run_query, sql, **limits)
            for limits in ({}, informed, informed | {"max_privacy_unit_groups": groups})
        ]

    return list_settings


def prepare_smartnoise(connection, tables, epsilon, delta):
    import snsql
    from snsql.sql.reader.postgres import PostgresReader

    class DuckDbReader(PostgresReader):
        def execute(self, query, *_, **__):
            # DuckDB refuses this order, which cannot matter: `max_ids` is never exceeded.
            cursor = connection.execute(re.sub(r"(?i)ORDER BY RANDOM \( \)", "", str(query)))
            return [tuple(column[0] for column in cursor.description), *cursor.fetchall()]

    metadata = {}
    for table, (row_count, max_rows, columns) in tables.items():
        metadata[table] = {"rows": row_count, "max_ids": max_rows}
        for name, (sql_type, limits) in columns.items():
            column = metadata[table][name] = {"type": SMARTNOISE_TYPES.get(sql_type, "datetime")}
            if limits:
                column["lower"], column["upper"] = limits

    def create_reader(table_names, column_epsilon):
        # It refuses a join with two private ids, so only the table with most rows per person declares one.
        main_table = max(PERSON_COLUMNS.keys() & table_names, key=lambda name: tables[name][1])
        person = {PERSON_COLUMNS[main_table]: {"type": "int", "private_id": True}}
        schema = {
            "": {"": {name: metadata[name] | (person if name == main_table else {}) for name in table_names}}
        }
        privacy = snsql.Privacy(epsilon=column_epsilon, delta=delta)
        return snsql.sql.PrivateReader(DuckDbReader(conn=connection), schema, privacy)

    def run_query(sql):
        names = [table for table in tables if re.search(rf"\b{table}\b", sql)]
        # Its epsilon is for each column, so it is scaled until the query's total is `epsilon`.
        total_epsilon, _ = create_reader(names, epsilon).get_privacy_cost(sql)
        return create_reader(names, epsilon * epsilon / total_epsilon).execute(sql)

    return lambda sql: [partial(run_query, sql)]


def main(system, directory, request):
    connection, request = load_tables(directory), json.loads(request)
    tables = {table: describe_table(connection, table) for table in (*PERSON_COLUMNS, *PUBLIC_TABLES)}
    prepare = {"Qrlew": prepare_qrlew, "SmartNoise": prepare_smartnoise}[system]
    list_settings = prepare(connection, tables, request["epsilon"], request["delta"])
    results = {name: [] for name in request["queries"]}
    for name, sql in request["queries"].items():
        for run_query in list_settings(sql):
            try:
                answers = [run_query() for _ in range(request["trial_count"])]
            except KeyboardInterrupt:
                raise
            except BaseException as error:  # noqa: BLE001 - Qrlew refuses some queries with a Rust panic.
                print(f"{system} refused {name}: {str(error)[:150]!r}", file=sys.stderr)
                break
            results[name].append(
                [[dict(zip(header, row, strict=True)) for row in rows] for header, *rows in answers]
            )
    print(json.dumps(results, default=float))


if __name__ == "__main__":
    main(*sys.argv[1:])
