"""Written files round-trip, contain no formulas, and are replaced atomically."""

import csv
import datetime as dt
import zipfile
from typing import Annotated

import polars as pl
import pytest
import typer
from typer.testing import CliRunner

from hushlake import HushlakeError
from hushlake.cli.reading import with_read_flags
from hushlake.tables import ReadOptions, read, write

TEXTS = [
    "=1+1",
    "+1 (514) 721-4711",
    "+15551234567",
    "-5",
    "@cmd",
    "'=x",
    "-",
    'a,"b"\nc',
    "<r><f>1</f></r>",
    None,
]
FRAME = pl.DataFrame(
    {
        "=note": TEXTS,
        "^n$": range(-5, 5),
        "amount": [-0.25, 1e-9] * 5,
        "zip": ["007"] * 10,
        "ok": [True, None] * 5,
        "day": [dt.date(2024, 4, 3)] * 10,
        "clock": [dt.time(9, 30)] * 10,
        "at": [dt.datetime(2024, 4, 3, 9, 30, 1, 250000, dt.UTC)] * 10,
    }
)


@pytest.mark.parametrize("extension", ["csv", "tsv", "jsonl", "json", "parquet", "xlsx"])
@pytest.mark.parametrize("gzip_suffix", ["", ".gz"])
@pytest.mark.parametrize("batched", [False, True])
def test_round_trip(tmp_path, extension, gzip_suffix, batched):
    path = tmp_path / f"t.{extension}{gzip_suffix}"
    write(iter([FRAME.clear(), FRAME[:3], FRAME[3:]]) if batched else FRAME, path)
    assert read(path).to_dicts() == FRAME.to_dicts()
    assert list(tmp_path.iterdir()) == [path]


def test_text_is_never_a_formula(tmp_path):
    write(FRAME, tmp_path / "t.csv")
    with (tmp_path / "t.csv").open(newline="") as file:
        rows = list(csv.reader(file))
    assert [row[0] for row in rows[:7]] == [
        "'=note",
        "'=1+1",
        "'+1 (514) 721-4711",
        "+15551234567",
        "-5",
        "'@cmd",
        "''=x",
    ]
    assert rows[1][1:3] == ["-5", "-0.25"]
    write(FRAME, tmp_path / "t.xlsx")
    assert b"<f>" not in zipfile.ZipFile(tmp_path / "t.xlsx").read("xl/worksheets/sheet1.xml")


@pytest.mark.parametrize("name", ["t.csv", "t.xlsx"])
def test_nested_values_are_json_and_long_numbers_keep_their_digits(tmp_path, name):
    write(pl.DataFrame({"who": [{"tags": ["a"]}], "card": [4111111111111111113]}), tmp_path / name)
    assert read(tmp_path / name).rows() == [('{"tags":["a"]}', "4111111111111111113")]


@pytest.mark.parametrize("name", ["t.csv", "t.parquet", "t.xlsx"])
def test_failed_write_keeps_existing_file(tmp_path, name):
    (tmp_path / name).write_text("old")
    with pytest.raises(HushlakeError, match="'late'"):
        write(iter([FRAME, FRAME, FRAME.with_columns(late=1)]), tmp_path / name)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_unknown_extension_and_oversized_cell_are_rejected(tmp_path):
    with pytest.raises(HushlakeError, match=r"\.parquet"):
        write(FRAME, tmp_path / "t.doc")
    with pytest.raises(HushlakeError, match="32,767"):
        write(pl.DataFrame({"note": ["x" * 40_000]}), tmp_path / "t.xlsx")


def test_reading_flags_build_read_options():
    app, seen = typer.Typer(), []

    @app.command()
    @with_read_flags
    def show(file: str, rows: Annotated[int, typer.Option()] = 1, *, reading: ReadOptions):
        seen.append((file, rows, reading))

    CliRunner().invoke(
        app, ["a.csv", "--rows", "2", "--separator", "tab", "--no-header", "--date-order", "dmy"]
    )
    assert seen == [("a.csv", 2, ReadOptions(separator="\t", header=False, date_order="dmy"))]
