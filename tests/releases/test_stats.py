import json
import os
import shutil
from datetime import date

import polars as pl
import pytest
from typer.testing import CliRunner

from hushlake import tables
from hushlake.cli.main import app
from hushlake.engines import files
from hushlake.engines.spill import Spill
from hushlake.errors import HushlakeError
from tests.project.projects import dump_directory

HEADER = "who,shop,day,at,euros\n"
ROWS = "".join(f"p{n},{n % 3 + 9},{13 + n % 2}/01/2024,{n % 2 + 1}:30PM,{n % 4}\n" for n in range(120))
EXACT = ("--epsilon", 1e5, "--max-partitions-contributed", 1, "--max-contributions-per-partition", 1)


@pytest.fixture(autouse=True)
def csv_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "secret-name.csv").write_text(HEADER + ROWS)
    return tmp_path / "secret-name.csv"


def invoke_stats(*args, file="secret-name.csv", person="who"):
    arguments = ["stats", file, "--person", person, *args]
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def get_stats_json(*args, **options):
    return json.loads(invoke_stats(*args, "--json", **options).stdout)


def get_exact_rows(*args, **options):
    rows = get_stats_json(*args, *EXACT, **options)["rows"]
    return [
        tuple(
            round(v, 1) if isinstance(v, float) else v
            for k, v in row.items()
            if not k.endswith(("_low", "_high"))
        )
        for row in rows
    ]


SUM = ("--sum", "euros:0:5", "--epsilon", 1)


@pytest.mark.slow
def test_visits_per_hour_on_codelab_file(cli, public_data, tmp_path):
    arguments = [
        "stats",
        public_data / "visits" / "day_data.csv",
        "--person",
        "VisitorId",
        "--by",
        'hour("Time entered")',
    ]
    arguments += ["--count", "--mean", "Time spent (mins):0:60", "--epsilon", 1]
    assert (
        "Spent on this file in all: epsilon 1,"
        in cli(*arguments, "-o", "out.csv", "--chart", "out.png").stdout
    )
    repeated = json.loads(cli(*arguments, "--json", "--true-values").stdout)
    true_counts = {row["hour"]: row["true_count"] for row in repeated["rows"] if row["true_count"]}
    assert true_counts == dict(
        zip(range(9, 21), [13, 18, 19, 39, 61, 21, 14, 15, 48, 52, 78, 72], strict=True)
    )
    assert pl.read_csv(tmp_path / "out.csv")["count"].to_list() == [row["count"] for row in repeated["rows"]]
    assert not repeated["private"] and repeated["spent"]["epsilon"] == 1 and (tmp_path / "out.png").exists()


def test_equivalent_query_on_moved_file_is_not_charged(csv_path):
    first = get_stats_json(
        "--count", *SUM, "--by", "hour(at)", "--where", "shop > 9", "--public-partitions", "13,14"
    )
    shutil.copy(csv_path, "copy.csv")
    csv_path.rename("moved.csv")
    equivalent_arguments = [
        "--metric",
        'sum:"Euros":0.0:5',
        "--metric",
        "count",
        "--epsilon",
        "1.0",
        "--by",
        'HOUR( "at" )',
    ]
    equivalent_arguments += [
        "--where",
        "(SHOP>9)",
        "--public-partitions",
        "14, 13",
        "--separator",
        ",",
        "--decimal",
        ".",
    ]
    for file in ("copy.csv", "moved.csv"):
        repeated = get_stats_json(*equivalent_arguments, file=file, person="WHO")
        assert (
            repeated["rows"] == first["rows"] and not repeated["fresh"] and repeated["spent"]["epsilon"] == 1
        )
    assert get_stats_json(*SUM, file="copy.csv")["spent"]["epsilon"] == 2


def test_changed_file_requires_refresh_and_keeps_total(csv_path):
    first = get_stats_json(*SUM)
    csv_path.write_text(HEADER + ROWS + "new,9,13/01/2024,1:30PM,1\n")
    with pytest.raises(HushlakeError, match=r"changed.*--refresh"):
        get_stats_json(*SUM)
    second = get_stats_json(*SUM, "--refresh")
    assert second["spent"]["epsilon"] == 2 and get_stats_json(*SUM)["rows"] == second["rows"] != first["rows"]
    csv_path.write_text(HEADER + ROWS)
    assert get_stats_json(*SUM)["rows"] == first["rows"]
    with pytest.raises(HushlakeError, match=r"only epsilon 0\.5"):
        get_stats_json(*SUM, "--refresh", "--budget", 2.5)


def test_changed_read_options_require_refresh(csv_path):
    csv_path.write_text(HEADER + ROWS.replace("13/", "02/").replace("14/", "03/"))
    assert "with --date-order" in invoke_stats("--by", "month(day)", *EXACT, "--dry-run").stderr
    assert get_exact_rows("--by", "day", "--date-order", "dmy") == [("2024-01-02", 60), ("2024-01-03", 60)]
    with pytest.raises(HushlakeError, match="--refresh"):
        get_exact_rows("--by", "day", "--date-order", "mdy")


def test_ledger_contains_no_value_or_file_name():
    get_stats_json(*SUM, "--where", "who <> 'needle'", "--by", "who = 'haystack'")
    stored = dump_directory(os.environ["XDG_STATE_HOME"])
    assert "epsilon" in stored and not any(word in stored for word in ("needle", "haystack", "secret-name"))


@pytest.mark.parametrize("position", ["first", "last"])
@pytest.mark.parametrize(
    "outlier_rows",
    [
        "x,closed,never,soon,lots\n",
        "x,9.5,01/13/2024,25:00,1e999\n",
        'x,009,2024-01-13 10:00,,"1,234"\n',
        "x,9,13/01/2024,1:30PM,1,2,3\n",
        "x,?,,,NaN\n" * 200,
        "x,no,no,no,no\n" * 200,
    ],
)
def test_one_person_cannot_change_success_or_types(csv_path, outlier_rows, position):
    csv_path.write_text(HEADER + (outlier_rows + ROWS if position == "first" else ROWS + outlier_rows))
    arguments = (
        "--by",
        "shop",
        "--by",
        "day",
        "--by",
        "at",
        "--sum",
        "euros:0:5",
        "--where",
        "who <> 'x' AND euros < 9",
    )
    assert get_exact_rows(*arguments)[:2] == [
        (9, "2024-01-13", "13:30:00", 20),
        (9, "2024-01-14", "14:30:00", 40),
    ]


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])
def test_spilled_files_give_same_result(kind, tmp_path, monkeypatch):
    """The first file lacks a column. The last has a column name in another case, and float values."""
    rows = pl.read_csv((HEADER + ROWS).encode())
    last = rows[80:].with_columns(pl.col("euros") + 0.5).rename({"shop": "SHOP"})
    (tmp_path / "parts").mkdir()
    for number, part in enumerate([rows[:40].drop("day"), rows[40:80], last]):
        tables.write(part, f"parts/{number}.{kind}")
    rows.select("who", odd=pl.col("euros") % 2).write_parquet("people.parquet")
    arguments = ("--by", "shop", "--by", "day", "--sum", "euros:0:5", "--lookup", "people.parquet")
    arguments += ("--where", "odd = 1", "--true-values")
    expected, spills = get_exact_rows(*arguments, file="parts"), []
    monkeypatch.setenv("HUSHLAKE_MEMORY", "16KB")
    monkeypatch.setattr(files, "Spill", lambda pieces: spills.append(pieces) or Spill(pieces))
    assert get_exact_rows(*arguments, "--refresh", file="parts") == expected
    assert len(expected) == 6 and len(spills) > 2


def test_names_match_in_any_case(csv_path):
    csv_path.write_text("WHO,TIME SPENT (MINS)\n" + "".join(f"p{n},4\n" for n in range(50)))
    assert get_exact_rows("--by", "time spent (mins)", "--mean", "Time spent (mins):0:9") == [(4, 4)]


def test_ids_and_codes_stay_exact(csv_path):
    csv_path.write_text(
        "who,zip\n" + "".join(f"{zeros}{n},0{n % 2}\n" for n in range(50) for zeros in ("", "00"))
    )
    assert get_exact_rows("--by", "zip", "--people") == [("00", 50), ("01", 50)]
    assert get_exact_rows("--by", "zip", "--count", "--type", "ZIP=int") == [(0, 50), (1, 50)]


def test_row_level_notes_go_only_to_stderr(csv_path):
    csv_path.write_text(HEADER + ROWS + "x,9,13/01/2024,1:30PM,lots\n")
    result = invoke_stats(*SUM)
    assert "not private: In 1 row(s), column 'euros'" in result.stderr and "lots" not in result.output
    assert "row(s)" not in result.stdout


@pytest.mark.parametrize("name", ["f.parquet", "f.jsonl", "f.xlsx", "f.csv.gz", "parts/year=2024/f.parquet"])
def test_all_file_formats_give_same_result(csv_path, name):
    (csv_path.parent / name).parent.mkdir(parents=True, exist_ok=True)
    tables.write(tables.read(csv_path), name)
    arguments = ("--by", "shop", "--by", "day(day) AS d", "--mean", "euros:0:5", "--where", "hour(at) = 13")
    assert (
        get_exact_rows(*arguments, file=name.split("/")[0])
        == get_exact_rows(*arguments)
        == [(shop, 13, 1) for shop in (9, 10, 11)]
    )


def test_every_aggregation():
    arguments = ["--count", "--people", "--distinct", "shop", "--partition-sum", "euros:0:2"]
    arguments += [part for kind in ("mean", "variance", "std") for part in (f"--{kind}", "euros:0:3")]
    arguments += ["--quantiles", "euros:0:4", "--ranks", "0.6", "--histogram", "euros", "--bins", "0,1,4"]
    assert get_exact_rows(*arguments, "--noise", "gaussian")[0] == pytest.approx(
        (120, 120, 3, 150, 1.5, 1.25, 1.1, 2, 30, 90), abs=0.11
    )


def test_partitions_public_selected_and_from_a_file(csv_path):
    partition_arguments = (
        "--by",
        "shop",
        "--by",
        "hour(at)",
        "--public-partitions",
        "8..9",
        "--public-partitions",
        "13",
    )
    assert get_exact_rows(*partition_arguments) == [(8, 13, 0), (9, 13, 20)]
    assert get_exact_rows("--by", "shop = 9", "--min-people", 50) == [(False, 80)]
    assert get_exact_rows("--by", "shop", "--select-partitions", "-o", "shops.csv") == [(9,), (10,), (11,)]
    assert get_exact_rows("--by", "shop", "--public-partitions", "@shops.csv") == [
        (9, 40),
        (10, 40),
        (11, 40),
    ]


@pytest.mark.parametrize(
    "partitions_csv",
    ["shop,euros\n9,0\n", "euros,shop\n0,9\n", "Note,EUROS,Shop\nx,0,9\n", "cost,shop\n0,9\n", "a,b\n9,0\n"],
)
def test_partition_file_is_matched_by_name_then_position(partitions_csv, tmp_path):
    (tmp_path / "keys.csv").write_text(partitions_csv)
    assert get_exact_rows("--by", "shop", "--by", "euros", "--public-partitions", "@keys.csv") == [(9, 0, 10)]


def test_partition_file_without_header_or_rows_is_reported(tmp_path):
    arguments = ("--by", "shop", "--public-partitions", "@keys.csv", *EXACT)
    (tmp_path / "keys.csv").write_text("9\n10\n11\n")
    assert "taken as its header" in invoke_stats(*arguments).stderr
    (tmp_path / "keys.csv").write_text("shop\n")
    with pytest.raises(HushlakeError, match="lists no partitions"):
        invoke_stats(*arguments)


@pytest.mark.parametrize(("who", "warned"), [("p7", False), ("P7", True)])
def test_lookup_without_matches_warns(who, warned, tmp_path):
    (tmp_path / "people.csv").write_text(f"who,tier\n{who},gold\n")
    result = invoke_stats(
        "--by", "tier", "--public-partitions", "gold", "--lookup", "people.csv", *EXACT, "--dry-run"
    )
    assert ("No person is in people.csv" in result.stderr) == warned


def test_lookup_with_other_id_type_and_time_zone():
    noon = pl.datetime(2024, 1, 1, 12, time_zone="UTC")
    pl.DataFrame({"who": range(100)}).with_columns(at=noon).write_parquet("events.parquet")
    pl.DataFrame({"id": range(100), "born": [date(1990, 1, 1)] * 100}).write_csv("people.csv")
    arguments = ("--by", "year(born)", "--by", "hour(at)", "--lookup", "people.csv", "--lookup-on", "id")
    assert get_exact_rows(*arguments, "--timezone", "Asia/Tokyo", file="events.parquet") == [(1990, 21, 100)]


def test_question_is_also_charged_to_its_lookup_file(tmp_path):
    (tmp_path / "people.csv").write_text("who,tier\np7,gold\n")
    for _ in range(2):
        get_stats_json("--where", "tier = 'gold'", "--lookup", "people.csv", "--epsilon", 1)
    assert get_stats_json("--epsilon", 0.5, *EXACT[2:], file="people.csv")["spent"]["epsilon"] == 1.5


def test_stored_answer_repeats_excluded_people_note(csv_path):
    csv_path.write_text("who,euros\n" + "".join(f'p{n},0.5\np{n},"1,200"\n' for n in range(10)))
    arguments = ("--sum", "euros:0:2000", "--epsilon", 0.01)
    for options in ((), (), ("--decimal", ".")):
        assert "10 person(s) have a cell with two meanings" in invoke_stats(*arguments, *options).stderr
    assert not invoke_stats(*arguments, "--decimal", ".", "--refresh").stderr


def test_dry_run_spends_nothing():
    (noise,) = get_stats_json("--count", *EXACT[2:], "--epsilon", 1, "--dry-run")["secret-name.csv"]
    assert noise["deviation"] == pytest.approx(2**0.5, rel=0.02)
    assert get_stats_json(*SUM)["spent"]["epsilon"] == 1


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--by", "shopp"], "Did you mean 'shop'"),
        (["--mean", "at", "--type", "at=time"], "needs numbers"),
        (["--where", "shop < euros"], "does not determine the type of column"),
        (["--by", "(shop + 1) // 2"], "does not determine the type of column 'shop'"),
        (["--sum", "euros:5"], "both bounds"),
        (["--where", "euros > avg(euros)"], "other rows"),
        (["--by", "shop", "--delta", 0], "needs a delta"),
        (["--by", "shop", "--public-partitions", "nine", "--type", "shop=int"], "does not fit"),
        (["-o", "secret-name.csv"], "overwrite the input"),
        (["--public-partitions", "9\n10"], "line break"),
        (["-o", "out.docx"], "docx"),
        (["--chart", "out.txt"], r"\.png"),
        (["--by", "shop", "--select-partitions", "--chart", "out.png"], "no numbers"),
        (["--type", "zip=text"], "no column 'zip'"),
        (["--type", "shop=number", "--by", "shop"], "no type 'number'"),
    ],
)
def test_invalid_arguments_spend_nothing(args, message):
    with pytest.raises(HushlakeError, match=message):
        get_stats_json(*args, "--epsilon", 1)
    assert get_stats_json(*SUM)["spent"]["epsilon"] == 1
