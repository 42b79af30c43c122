"""Test data and helpers that the governance tests share."""

import hashlib
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import polars as pl
from typer.testing import CliRunner

from hushlake import pii
from hushlake.cli.main import app
from hushlake.tables import RawBatch
from tests.project.projects import create_project

ANN, ANN_SECOND_CARD, BOB, CAT = "4111111111111111", "4012888888881881", "5500000000000004", "378282246310005"
SHOP_CONFIG = """
[tables.payments]
source = "in/payments"
person = "card"
time = "at"
{more}
[tables.payments.columns]
id = {{ type = "text", action = "keep" }}
card = {{ type = "text", pii = "CARD" }}
email = {{ type = "text", pii = "EMAIL", action = "pseudonym" }}
payee = {{ type = "text", pii = "CARD", action = "pseudonym" }}
shop = {{ type = "text", action = "pseudonym" }}
name = {{ type = "text", pii = "PERSON", action = "encrypt" }}
at = {{ type = "timestamp" }}
amount = {{ type = "float" }}
"""
HEADER = "id,card,email,payee,shop,name,at,amount\n"
ROWS = (
    f"e1,{ANN},ann@example.com,{CAT},s1,Ann Lee,2024-01-01T10:00:00Z,4242.42\n"
    f"e2,{BOB},bob@example.com,{ANN},s1,Bob Ray,2024-01-02T10:00:00Z,2\n"
    f"e3,{ANN_SECOND_CARD},ann@example.com,,s2,Ann Lee,2024-01-03T10:00:00Z,3\n"
    f"e4,{CAT},cat@example.com,,s2,Cat Poe,2024-01-04T10:00:00Z,4\n"
)


def create_shop_project(directory, table_settings="", rows=ROWS, sections="", files=None):
    project = create_project(
        directory,
        SHOP_CONFIG.format(more=table_settings) + sections,
        {"payments/a.csv": HEADER + rows, **(files or {})},
    )
    project.run()
    return project


def get_stored_ids(project, table="payments"):
    return project.open_table(table).scan().sort("_arrival").collect()["id"].to_list()


def get_pseudonym(project, value, entity="CARD"):
    return pii.pseudonym(pl.Series([value]), project.key, entity).item()


def format_time_ago(**duration):
    return (datetime.now(UTC) - timedelta(**duration)).isoformat()


def ingest_frame(live, rows, first_row=0, source="test"):
    positions = pl.int_range(first_row, first_row + rows.height, eager=True)
    return live.ingest(source, RawBatch(rows, positions), first_row + rows.height)


def invoke_cli(directory, *arguments):
    return CliRunner().invoke(app, [*arguments, "-C", str(directory)])


def hash_files(directory):
    return {p: p.is_file() and hashlib.sha256(p.read_bytes()).digest() for p in Path(directory).rglob("*")}


def start_python(code, *arguments, **options):
    root = Path(__file__).parents[2]
    return subprocess.Popen(
        [sys.executable, "-c", code, *map(str, arguments)], cwd=root, text=True, **options
    )
