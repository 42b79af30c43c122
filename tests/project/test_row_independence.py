"""One person's row never changes another person's stored value."""

import json
import random

import polars as pl
import pytest

from hushlake import HushlakeError, Project
from tests.project.projects import create_project, edit_config, write_source_file

TABLE = '[tables.orders]\nsource = "in"\nperson = "buyer"\n'
COLUMNS = """
[tables.orders.columns]
buyer = { type = "text", action = "keep" }
day = { type = "date", format = "dmy" }
total = { type = "float" }
"""
HEADER = "buyer;day;total\n"
FIRST_FILE = HEADER + "a;28/02/2025;9.25\n"
US_ROWS = HEADER + "b;06/07/2025;1.5\nc;06/21/2025;2.5\nd;06/22/2025;3.5\n"
OUTLIERS = ["06/23/2025", "23/06/2025", "7,5", "1.234,5", "7.25", "oops", "007", "inf", "1e999", "3.50 CR"]
OUTLIERS += ["2025-06-07T09", "2025-06-07 09:00 CST", "true", "9" * 25, "pat@example.org", "[1]"]


def get_stored_values(project, column):
    return project.scan().collect()[column].to_list()


def generate_row(buyer, rng):
    return {
        "buyer": buyer,
        "day": f"{rng.randint(1, 12):02}/{rng.randint(1, 12):02}/2025",
        "total": f"{rng.randint(1, 99)}.{rng.randrange(1000):03}",
        "items": str(rng.randint(1, 9)),
        "due": f"{rng.randint(10, 28)}.{rng.randint(1, 12):02}.2025",
        "seen": f"2025-06-07T{rng.randrange(24):02}",
        "gift": rng.choice(["true", "false"]),
        "channel": rng.choice(["web", "store"]),
    }


def load_rows(directory, rows, suffix):
    project = create_project(directory, TABLE + COLUMNS, {"1.csv": FIRST_FILE})
    project.run()
    content = pl.DataFrame(rows) if suffix == "csv" else "\n".join(map(json.dumps, rows))
    write_source_file(directory, f"2.{suffix}", content)
    project.run()
    return project.scan().collect()


@pytest.mark.parametrize("seed", range(len(OUTLIERS)))
def test_adding_one_person_leaves_other_rows_unchanged(tmp_path, seed):
    """`day` and `total` are declared and ambiguous in every row. The other columns first appear here."""
    rng, suffix = random.Random(seed), ("csv", "jsonl")[seed % 2]
    rows = [generate_row(f"b{number % 30}", rng) for number in range(60)]
    names = [name for name in rows[0] if name != "buyer"]
    neighbour = list(rows)
    for index, name in enumerate(names):
        outlier_row = generate_row("outlier", rng) | {name: OUTLIERS[(seed + index) % len(OUTLIERS)]}
        neighbour.insert(rng.choice([0, rng.randrange(len(rows))]), outlier_row)
    expected = load_rows(tmp_path / "without", rows, suffix)
    actual = load_rows(tmp_path / "with", neighbour, suffix).filter(pl.col("buyer") != "outlier")
    assert expected.height == 61
    assert actual.select(expected.columns).rows() == expected.rows()


def test_file_in_another_format_is_refused_until_its_format_is_set(tmp_path):
    project = create_project(tmp_path, TABLE + COLUMNS, {"1.csv": FIRST_FILE, "us.csv": US_ROWS})
    with pytest.raises(HushlakeError, match=r'^us\.csv: 2 values of column .day.*date_order = "mdy"'):
        project.run()
    assert not project.open_table("orders").rows
    write_source_file(tmp_path, "x.csv", HEADER + "e;06/07/2025;1.250\nf;06/07/2025;2,5\ng;06/07/2025;3,5\n")
    project = edit_config(
        tmp_path, COLUMNS, COLUMNS + '[tables.orders.files]\n"us*" = { date_order = "mdy" }\n'
    )
    with pytest.raises(HushlakeError, match=r'^x\.csv: .*total.*decimal = ","'):
        project.run()
    project = edit_config(tmp_path, '"us*"', '"x.csv" = { decimal = "," }\n"us*"')
    project.run()
    assert [day.month for day in get_stored_values(project, "day")] == [2, 6, 6, 6, 7, 7, 7]
    assert get_stored_values(project, "total") == [9.25, 1.5, 2.5, 3.5, 1250, 2.5, 3.5]


def test_few_invalid_rows_do_not_fail_file(tmp_path):
    rows = "".join(f"b{number};28/02/2025;1.5\n" for number in range(400))
    project = create_project(
        tmp_path, TABLE + COLUMNS, {"1.csv": HEADER + rows + "x;02/28/2025;1\ny;02/27/2025;1\n"}
    )
    assert [(report.rows, report.rejected) for report in project.run()] == [(400, 2)]
    assert [(report.rows, report.rejected) for report in project.run(retry=True)] == [(0, 2)]


def test_edited_file_format_reloads_the_file_once(tmp_path):
    content = HEADER + "b;06/07/2025;1.5\nc;06/21/2025;2.5\n"
    project = create_project(tmp_path, TABLE + COLUMNS, {"1.csv": FIRST_FILE, "us.csv": content})
    assert project.run()[0].rejected == 1
    write_source_file(tmp_path, "us_copy.csv", content)
    project.run()
    project = edit_config(
        tmp_path, COLUMNS, COLUMNS + '[tables.orders.files]\n"us*" = { date_order = "mdy" }\n'
    )
    assert [project.run(retry=True)[0].rows, project.run()[0].rows] == [2, 0]
    write_source_file(tmp_path, "us.csv", "d;06/08/2025;1\n", "a").rename(tmp_path / "in" / "renamed.csv")
    project.run()
    assert [day.month for day in get_stored_values(project, "day")] == [2, 6, 6, 6]
    assert project.rejected().is_empty()


@pytest.mark.parametrize("cells", ["06/23/2025;1.5;", "06/07/2025;1.5;06/23/2025", "2025-06-07;7,5;"])
def test_one_person_cannot_select_the_format_of_a_first_load(tmp_path, cells):
    common = "06/07/2025;1.5;" if "06/23" in cells else "2025-06-07;1.250;"
    content = "buyer;day;total;due\n" + "".join(f"b{n};{common}\n" for n in range(30)) + f"x;{cells}\n"
    project = create_project(tmp_path, TABLE + COLUMNS.replace(', format = "dmy"', ""), {"1.csv": content})
    with pytest.raises(HushlakeError, match="ambiguous: except for one person"):
        project.run()
    with pytest.raises(HushlakeError, match="ambiguous: except for one person"):
        Project.init(str(tmp_path / "in"), folder=tmp_path / "new", person="buyer")


@pytest.mark.parametrize(("outlier", "expected_type"), [("inf", "float"), ("oops", "float"), ("007", "text")])
def test_init_ignores_one_outlier_unless_it_would_be_misread(tmp_path, outlier, expected_type):
    write_source_file(
        tmp_path, "1.csv", "buyer,total\n" + "".join(f"b{n},{n}.5\n" for n in range(30)) + f"x,{outlier}\n"
    )
    project = Project.init(str(tmp_path / "in"), folder=tmp_path, name="orders", person="buyer")
    assert project.config.tables["orders"].columns["total"].type == expected_type
