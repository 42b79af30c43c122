"""Exceed each input limit under memory and CPU limits, and print each case's error message."""

import gzip
import json
import resource
import zipfile
from pathlib import Path

import polars as pl
import xlsxwriter

from hushlake import HushlakeError, dp, read, search
from hushlake.catalog.table_plan import TablePlan
from hushlake.config.masking import PiiConfig
from hushlake.config.tables import TableConfig
from hushlake.features import FeatureSet
from hushlake.search.parser import parse
from hushlake.sources.streams.messages import Messages, to_source_batch
from hushlake.tables import read_text, row_expression

TYPES = pl.Schema({"n": pl.Int64, "note": pl.String})
COUNT = "SELECT COUNT(*) OVER (ORDER BY n) AS a0"


def read_content(content, name="table"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read(Path(name).parts[0])


def create_sparse_file(start):
    with Path("endless").open("wb") as sparse:
        sparse.write(start)
        sparse.truncate(4 << 30)
    return Path("endless")


def read_workbook(last_cell, padding=0):
    with xlsxwriter.Workbook("book.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write("A1", 1)
        sheet.write(last_cell, 1)
    with zipfile.ZipFile("book.xlsx", "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("padding", b" " * padding)
    return read("book.xlsx")


def read_nested_parquet():
    column = pl.Series([1])
    for _ in range(120):
        column = column.to_frame("a").to_struct()
    column.to_frame("a").write_parquet("deep.parquet")
    return read("deep.parquet")


def get_kafka_rejection(value):
    position = pl.DataFrame({"_source": ["topic"], "_row": [0]})
    plan = TablePlan.from_config("t", TableConfig(), PiiConfig(), {}, {})
    return to_source_batch(Messages([value], position), plan).rejected["reason"][0]


def compile_sql(text):
    return row_expression(text, TYPES)


def parse_query(text):
    return parse(text, search.Fields.of(TYPES))


def create_sparse_objects(count):
    return [{f"key_{number}": 1} for number in range(count)]


CASES = {
    "longer than 64 MB": lambda: read(create_sparse_file(b"id,note\n" + b"1,a\n" * 999)),
    "JSON value of over 64 MB": lambda: read(create_sparse_file(b'{"note": "')),
    "has over 64 MB": lambda: read_text(create_sparse_file(b"")),
    "20,000 columns": lambda: read_content("id," * 30_000),
    "lack over 20,000,000 cells": lambda: read_content(("1," * 2000 + "\n") * 60 + "\n" * 1_000_000),
    "64 partition directories": lambda: read_content(
        "id\n1\n", "/".join(f"k{n}=1" for n in range(66)) + "/a.csv"
    ),
    "over 64 levels": lambda: read_content('{"a":' * 200 + "1" + "}" * 200),
    "2,000 keys": lambda: read_content(json.dumps(create_sparse_objects(100_000))),
    "over 100 levels": read_nested_parquet,
    "table: it expands to over 500 times": lambda: read_content(gzip.compress(b"1\n" * (4 << 20)) * 500),
    "xlsx: it expands to over 500 times": lambda: read_workbook("A2", padding=40 << 20),
    "unused cells": lambda: read_workbook("BZ1000000"),
    "500,000 characters": lambda: compile_sql("n + " * 1_000_000),
    "25 brackets": lambda: compile_sql("date(" * 24 + "n" + ")" * 24),
    "100 steps": lambda: FeatureSet.from_sql(COUNT + ", n" + " + 1" * 2000 + " FROM t"),
    "1,000 WHENs": lambda: compile_sql("CASE " * 20 + "n" + " WHEN 1 THEN 2 WHEN 2 THEN 1 END" * 20),
    "500 windows": lambda: FeatureSet.from_sql(
        f"{COUNT} FROM t WINDOW " + ", ".join(f"w{n} AS (w{n + 1})" for n in range(501))
    ),
    "5,000 parts": lambda: FeatureSet.from_sql(
        COUNT + "".join(f", a{n} + a{n} AS a{n + 1}" for n in range(40)) + " FROM t"
    ),
    "4,000 characters": lambda: parse_query("a " * 1_000_000),
    "16 deep": lambda: parse_query("(" * 3000),
    "too many parts": lambda: parse_query("a " * 1999),
    "10,000,000": lambda: dp.Query(by="n", public_partitions=range(10**12)),
    "1000 bins": lambda: dp.histogram("n", 10**9),
    "max_message_bytes": lambda: get_kafka_rejection(b" " * (2 << 20)),
    "10,000 distinct nested keys": lambda: get_kafka_rejection(
        json.dumps(dict.fromkeys(map("k{}".format, range(15_000)))).encode()
    ),
}


def get_error_message(case):
    try:
        return str(case())
    except HushlakeError as error:
        return str(error)


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
    print(json.dumps({limit: get_error_message(case) for limit, case in CASES.items()}))
