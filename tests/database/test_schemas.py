"""`init` and the first run on the types, names and layouts of real databases."""

from datetime import UTC, date, datetime

import polars as pl
import pytest

from examples.music import store
from hushlake import HushlakeError, Project
from tests.database.support import read_rows, run_table
from tests.project.projects import dump_directory

STORE_JOINS = [
    ("Album", "ArtistId", "Artist", "ArtistId"),
    *(("Track", f"{parent}Id", parent, f"{parent}Id") for parent in ("Album", "MediaType", "Genre")),
    *(("PlaylistTrack", f"{parent}Id", parent, f"{parent}Id") for parent in ("Playlist", "Track")),
    *(("InvoiceLine", f"{parent}Id", parent, f"{parent}Id") for parent in ("Invoice", "Track")),
    ("Employee", "ReportsTo", "Employee", "EmployeeId"),
    ("Customer", "SupportRepId", "Employee", "EmployeeId"),
    ("Invoice", "CustomerId", "Customer", "CustomerId"),
]


def assert_store_is_masked_and_joined(database, project):
    for child, column, parent, key in STORE_JOINS:
        sql = f'SELECT count(*) FROM "{child}" c JOIN "{parent}" p ON c."{column}" = p."{key}"'
        sql += f' GROUP BY p."{key}"'
        keys = project.scan(parent.lower()).select(key=key)
        counts = project.scan(child.lower()).select(key=column).join(keys, "key").group_by("key").len()
        assert sorted(counts.select("len").collect().rows()) == sorted(database.query(sql)), (child, column)
    stored = dump_directory(project.lake)
    for row in database.query('SELECT "Email", "Phone", "Address" FROM "Customer"'):
        assert not [value for value in row if value and value in stored]
    assert project.scan("customer").collect()["CustomerId"].str.len_chars().min() == 32


def read_first_row(project, table, column="id"):
    return project.scan(table).sort(column).collect().row(0, named=True)


@pytest.mark.slow
@pytest.mark.server
def test_store_keeps_every_join_and_an_erased_customer_stays_erased(postgres):
    database = postgres
    database.execute(store.SCHEMA)
    for table, rows in store.generate_rows().items():
        database.insert_rows(table, rows)
    project = database.init_project(person="Customer.CustomerId")
    assert project.config.tables["playlisttrack"].id_columns == ("PlaylistId", "TrackId")
    project.run()
    assert_store_is_masked_and_joined(database, project)
    assert not project.verify().failures

    project.forget("7", column="customer.CustomerId")
    assert not any(report.rows or report.updated for report in project.run())
    kept_lines = (
        'SELECT count(*) FROM "InvoiceLine" JOIN "Invoice" USING ("InvoiceId") WHERE "CustomerId" <> 7'
    )
    assert project.scan("invoiceline").collect().height == database.query(kept_lines)[0][0]
    assert project.scan("customer").collect().height == 58


@pytest.mark.slow
def test_example_keeps_every_join_in_sqlite(sqlite, tmp_path, capsys):
    store.run_example(directory := tmp_path / "store")
    sqlite.execute(f"ATTACH '{directory / 'store.db'}' AS store")
    assert_store_is_masked_and_joined(sqlite, Project.open(directory))
    output = capsys.readouterr().out
    assert "customer: 3 updated, 0 deleted" in output and "playlisttrack: 0 updated, 30 deleted" in output


@pytest.mark.server
def test_postgresql_types(postgres):
    postgres.execute("""
        CREATE TYPE mood AS ENUM ('calm'); CREATE DOMAIN price AS numeric(8, 3);
        CREATE TYPE pair AS (a int, b text);
        CREATE TABLE things (
          id smallint PRIMARY KEY, cost price, balance numeric, fee money, whole numeric(9),
          ratio real, token uuid,
          doc jsonb, tags text[], state mood, photo bytea, span interval, seen timestamptz, wall timestamp,
          valid_to timestamptz, ends date, opens time, code char(5), sku text, flag bool, period int4range,
          couple pair, spot point
        );
        INSERT INTO things VALUES (
          1, 1.250, 12345678901234567890.123456789, 1234.56, 7, 0.1, '00000000-0000-0000-0000-0000000000ab',
          '{"to": "kim@example.org"}', '{a,"b c"}', 'calm', 'kim@example.org', '1 mon 2 hours',
          '2024-03-01 12:00:00.123456+05:30', '0001-01-01', 'infinity', '9999-12-31', '09:30', 'ab', '007',
            true,
          '[1,5)', (1, 'x'), '(52.52,13.405)'
        );
        INSERT INTO things (id, ends) VALUES (2, '-infinity');
        INSERT INTO things (id, seen) VALUES (3, '294276-01-01'), (4, '0044-03-15 BC');
    """)
    project = postgres.init_project()
    assert run_table(project, "things") == (2, 0, 0, 2)
    row = read_first_row(project, "things")
    expected = {
        "cost": 1.25,
        "balance": "12345678901234567890.123456789",
        "fee": 1234.56,
        "whole": 7,
        "ratio": 0.1,
        "tags": '["a","b c"]',
        "state": "calm",
        "span": "P1MT2H",
        "valid_to": None,
        "opens": "09:30:00",
        "seen": datetime(2024, 3, 1, 6, 30, 0, 123456, UTC),
        "wall": datetime(1, 1, 1, tzinfo=UTC),
        "ends": date(9999, 12, 31),
        "code": "ab",
        "sku": "007",
        "flag": True,
        "period": "[1,5)",
        "couple": '{"a":1,"b":"x"}',
    }
    assert {name: row[name] for name in expected} == expected
    stored = dump_directory(project.directory)
    assert not [raw for raw in ("kim@example.org", b"kim@example".hex(), "52.52") if raw in stored]

    postgres.execute(
        "UPDATE things SET cost = 2 WHERE id = 2; ALTER TABLE things ADD scan bytea DEFAULT 'kim@x'"
    )
    assert run_table(project, "things") == (0, 1, 0, 0)
    assert b"kim@x".hex() not in dump_directory(project.directory)


@pytest.mark.server
def test_postgresql_layouts(postgres):
    postgres.execute("""
        CREATE SCHEMA "Sales Dept";
        CREATE TABLE orders (id int PRIMARY KEY);
        CREATE TABLE "Sales Dept".orders (region text, number int, PRIMARY KEY (region, number));
        CREATE TABLE "2024 ""Größe"" %s" ("a.b ""c"" %" int PRIMARY KEY, "^.*$" text, "_row" int, "X" int,
          x int);
        CREATE TABLE visits (
          id int, day date, region text, number int, PRIMARY KEY (id, day),
          FOREIGN KEY (region, number) REFERENCES "Sales Dept".orders
        ) PARTITION BY RANGE (day);
        CREATE TABLE visits_old PARTITION OF visits FOR VALUES FROM (MINVALUE) TO ('2024-01-01');
        CREATE TABLE visits_new PARTITION OF visits DEFAULT;
        CREATE TABLE notes (body text); CREATE TABLE later_notes () INHERITS (notes);
        CREATE TABLE codes (code text NOT NULL, label text, UNIQUE (code) INCLUDE (label));
        CREATE VIEW recent AS SELECT * FROM visits; CREATE MATERIALIZED VIEW totals AS SELECT 1 AS n;
        INSERT INTO "Sales Dept".orders VALUES ('north', 1);
        INSERT INTO "2024 ""Größe"" %s" VALUES (1, 'one', 2, 3, 4);
        INSERT INTO visits VALUES (1, '2023-05-01', 'north', 1), (1, '2024-05-01', 'north', 1);
        INSERT INTO notes VALUES ('same'), ('same'); INSERT INTO later_notes VALUES ('other');
    """)
    project = postgres.init_project()
    expected = {"table_2024_grosse_s": 1, "codes": 0, "later_notes": 1, "notes": 2, "orders": 0, "visits": 2}
    assert {report.table: report.rows for report in project.run()} == expected | {"sales_dept_orders": 1}
    tables = project.config.tables
    assert (tables["codes"].id_columns, tables["orders"].columns["id"].type) == (("code",), "int")
    assert tables["visits"].columns["number"].references == "sales_dept_orders.number"
    assert project.scan("table_2024_grosse_s").collect().row(0)[:5] == (1, "one", 2, 3, 4)
    postgres.execute("INSERT INTO codes VALUES ('007', 'write to kim@example.org')")
    assert run_table(project, "codes") == (1, 0, 0, 0)
    assert read_rows(project, "codes", "code") == [("007",)]
    assert "kim@example.org" not in dump_directory(project.directory)


@pytest.mark.server
def test_mysql_types(mysql):
    mysql.execute("""
        CREATE TABLE `odd``name %s` (token BINARY(2) PRIMARY KEY);
        CREATE TABLE things (
          id INT(6) ZEROFILL PRIMARY KEY, big BIGINT UNSIGNED, small INT UNSIGNED, cost DECIMAL(8, 3),
          exact DECIMAL(30, 10), bits BIT(3),
          made YEAR, seen TIMESTAMP(6) NULL, wall DATETIME, ends DATE, lap TIME,
          state ENUM('calm'), doc JSON, photo BLOB, label VARCHAR(9) CHARACTER SET latin1, token BINARY(2),
          FOREIGN KEY (token) REFERENCES `odd``name %s` (token)
        );
        CREATE VIEW recent AS SELECT id FROM things;
        SET time_zone = '+05:30';
        INSERT INTO `odd``name %s` VALUES (x'00ff');
        INSERT INTO things VALUES (
          1, 18446744073709551615, 4294967295, 1.250, 1234567890123456789.0123456789, b'101', 2024,
          '2024-03-01 12:00:00.123456', '0000-00-00 00:00:00', '2024-00-00', '-100:00:00', 'calm',
          '{"to": "kim@example.org"}', 'kim@example.org', 'crème', x'00ff'
        );
    """)
    project = mysql.init_project()
    assert {report.table: report.rows for report in project.run()} == {"odd_name_s": 1, "things": 1}
    row = read_first_row(project, "things")
    expected = {
        "id": 1,
        "small": 4294967295,
        "cost": 1.25,
        "exact": "1234567890123456789.0123456789",
        "bits": 5,
        "made": 2024,
        "seen": datetime(2024, 3, 1, 6, 30, 0, 123456, UTC),
        "wall": None,
        "ends": None,
        "big": "18446744073709551615",
        "lap": "-100:00:00",
        "state": "calm",
        "label": "crème",
        "token": read_first_row(project, "odd_name_s", "token")["token"],
    }
    assert {name: row[name] for name in expected} == expected
    stored = dump_directory(project.directory)
    assert "kim@example.org" not in stored and b"kim@example".hex() not in stored


def test_sqlite_loose_types_and_relative_path(sqlite, tmp_path, monkeypatch):
    sqlite.execute("""
        CREATE TABLE Kinds (Code INTEGER PRIMARY KEY AUTOINCREMENT);
        CREATE TABLE things (
          id INTEGER PRIMARY KEY, mixed INTEGER, cost DECIMAL(9, 3),
          made TEXT, epoch DATETIME, untyped, note TEXT,
          sku TEXT, kind REFERENCES kinds, ghost REFERENCES gone (id), twice INTEGER AS (id * 2), ratio REAL
        );
        CREATE VIRTUAL TABLE fulltext USING fts5(body);
        INSERT INTO Kinds VALUES (1);
        INSERT INTO things VALUES
          (1, 'abc', 1.125, '2024-03-01 12:00:00', 1709294400, 5, CAST('to kim@example.org' AS BLOB),
            '007', 1, 1, 0.1 + 0.2),
          (2, 2.5, 2, '2024-03-02T12:00:00Z', 1709294401, 6, CAST(x'ff' AS TEXT), '12', 1, 1, 1e300);
    """)
    monkeypatch.chdir(tmp_path)
    project = Project.init("sqlite:///shop.db", "project")
    assert project.config.tables["things"].source == "sqlite:///../shop.db"
    monkeypatch.chdir("/")
    assert {report.table: report.rows for report in project.run()} == {"kinds": 1, "things": 2}
    row, noon = read_first_row(project, "things"), datetime(2024, 3, 1, 12, tzinfo=UTC)
    expected = {
        "mixed": "abc",
        "cost": 1.125,
        "made": noon,
        "epoch": noon,
        "untyped": 5,
        "sku": "007",
        "twice": 2,
    }
    assert {name: row[name] for name in expected} == expected and row["ratio"] == 0.1 + 0.2
    assert project.config.tables["things"].columns["kind"].references == "kinds.Code"
    assert "kim@example.org" not in dump_directory(project.directory)


def test_second_init_adds_new_tables_that_join_the_known_ones(sqlite):
    sqlite.execute("""
        CREATE TABLE customers (id INTEGER PRIMARY KEY); CREATE TABLE orders (id INTEGER PRIMARY KEY, buyer
          INTEGER REFERENCES customers);
        INSERT INTO customers VALUES (7); INSERT INTO orders VALUES (1, 7);
    """)
    assert list(sqlite.init_project(tables=["Customers"]).config.tables) == ["customers"]
    (project := sqlite.init_project()).run()
    assert read_rows(project, "orders", "buyer") == read_rows(project, "customers", "id") != [(7,)]
    with pytest.raises(HushlakeError, match="already has these tables"):
        sqlite.init_project()


def test_missing_sqlite_file_is_not_created(tmp_path):
    with pytest.raises(HushlakeError, match="There is no SQLite file"):
        Project.init(f"sqlite:///{tmp_path}/missing.db", tmp_path / "project")
    assert not list(tmp_path.iterdir())


@pytest.mark.server
def test_decimal_is_never_rounded(postgres, monkeypatch):
    monkeypatch.setattr("hushlake.sources.database.sample._SAMPLE_ROWS", 20)
    postgres.execute("""
        CREATE TABLE sums (id int PRIMARY KEY, short numeric, long numeric);
        INSERT INTO sums SELECT n, 0.5, CASE WHEN n = 50 THEN 1 / 3::numeric ELSE 1 END
          FROM generate_series(1, 50) n;
    """)
    project = postgres.init_project()
    postgres.execute("UPDATE sums SET short = 9007199254740993 WHERE id = 1")
    assert run_table(project, "sums") == (49, 0, 0, 1)
    assert "'short' has more digits" in project.rejected("sums")["reason"].item()
    assert (
        project.scan("sums").filter(pl.col("id") == 50).collect()["long"].item() == "0.33333333333333333333"
    )


def test_undeclared_foreign_keys_keep_their_joins(sqlite):
    sqlite.execute(
        """
        CREATE TABLE customers (id INTEGER PRIMARY KEY);
        CREATE TABLE accounts (id INTEGER PRIMARY KEY, customer_id INT, n INT);
        CREATE TABLE loans (id INTEGER PRIMARY KEY, account_id INT, customer TEXT, n INT);
        """
    )
    sqlite.insert_rows("customers", [(n,) for n in range(12)])
    sqlite.insert_rows("accounts", [(n + 50, n, n) for n in range(12)])
    sqlite.insert_rows("loans", [(n, n + 50, "new" if n else "1", n) for n in range(12)])
    project = sqlite.init_project()
    project.run()
    joined = project.scan("loans").join(project.scan("accounts"), left_on="account_id", right_on="id")
    assert sorted(joined.select("n", "n_right").collect().rows()) == [(n, n) for n in range(12)]
    assert project.config.tables["loans"].columns["customer"].references is None
