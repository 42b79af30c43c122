"""In `stats`, one person's rows never change another's value, a column's type or a key's spelling."""

import csv
import json
import random
import re
from datetime import date
from pathlib import Path

import pytest

from hushlake import dp
from hushlake.errors import HushlakeError
from hushlake.releases.file_stats import FileStats
from hushlake.tables import ReadOptions

OUTLIER_CELLS = [
    "1.0",
    "1.5",
    "01",
    "1,5",
    "1,234",
    "1.234",
    "-0",
    "1e3",
    "n/a",
    "",
    "text",
    "true",
    "13/01/2024",
]
OUTLIER_CELLS += ["01/13/2024", "2024-03-01T12", "2024-03-01 12:00", "9:30AM", "9" * 30, " 2 "]
OUTLIER_JSON_VALUES = [1.0, 1.5, True, None, 10**25, [1], {"age": 1.5, "other": "x"}, {"age": "old"}]
COLUMN_VALUES = [
    ["1", "2"],
    ["1.50", "2.25"],
    ["1,50", "2,25"],
    ["1,234", "950"],
    ["01", "02"],
    ["true", "false"],
    ["03/04/2024", "25/04/2024"],
    ["03/04/2024", "05/06/2024"],
    ["2024-04-03", "2024-04-25"],
    ["9:30AM", "5:05 PM"],
]
QUESTIONS = [
    {"by": "v"},
    {"by": "month(v)"},
    {"by": "hour(v)"},
    {"by": "v + 1 AS k"},
    {"by": "v || '' AS k"},
    {"by": "v > '2024-04-01' AS k"},
    {"by": "v.age"},
    {"metrics": "sum:v:0:2000"},
    {"metrics": "distinct:v"},
]


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def create_stats(rows, suffix="csv", options=None, types=None, epsilon=1e9, **question):
    """With the default epsilon there is practically no noise."""
    with Path(f"rows.{suffix}").open("w", newline="") as file:
        if suffix == "csv":
            csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
        else:
            file.writelines(json.dumps(row) + "\n" for row in rows)
    query = dp.Query(**{"metrics": "count"} | question, max_contributions=1, epsilon=epsilon)
    return FileStats(f"rows.{suffix}", "who", query, options, types=types)


def release_table(rows, *arguments, **options):
    table = create_stats(rows, *arguments, **options).release(refresh=True)[0].table
    return table.select(name for name in table.columns if not name.endswith(("_low", "_high")))


def create_rows(values, person_count=40, copies=1):
    """Only the first `person_count` people have a value."""
    return [
        {"who": f"p{index}", "v": values[index % len(values)] if index < person_count else None}
        for index in range(40 * copies)
    ]


@pytest.mark.parametrize("seed", range(45))
def test_added_person_changes_nothing_about_the_others(seed):
    rng, suffix = random.Random(seed), ["csv", "jsonl"][seed % 2]
    native_values = [[1, 2], [1.0, 2.5], [True, False], [{"age": 1}, {"age": 2}]] if suffix == "jsonl" else []
    rows = create_rows(rng.choice(COLUMN_VALUES + native_values * 2), rng.choice([12, 40]))
    outlier_cells = rng.choices(
        OUTLIER_CELLS + (OUTLIER_JSON_VALUES * 2 if suffix == "jsonl" else []), k=rng.randint(1, 3)
    )
    added = [{"who": "added", "v": cell} for cell in outlier_cells] * rng.choice([1, 100])
    question = QUESTIONS[seed % len(QUESTIONS)] | {"where": "who <> 'added'"}
    neighbour = rng.choice([added + rows, rows + added])
    try:
        expected = release_table(rows, suffix, **question)
    except HushlakeError as error:
        assert "This check is private" in str(error)
        with pytest.raises(HushlakeError, match=re.escape(str(error))):
            release_table(neighbour, suffix, **question)
        return
    actual = release_table(neighbour, suffix, **question)
    assert actual.schema == expected.schema
    assert actual.rows() == [pytest.approx(row, abs=0.01) for row in expected.rows()]


@pytest.mark.parametrize("person_count", range(2, 8))
def test_key_format_is_independent_of_other_people(person_count):
    rows = create_rows(["1"]) + [{"who": f"q{index}", "v": f"{index + 2}.5"} for index in range(person_count)]
    assert repr(release_table([*rows, {"who": "r", "v": "1.0"}], by="v").rows()) == "[(1, 41)]"


@pytest.mark.parametrize(
    ("values", "question", "expected"),
    [
        (["03/04/2024", "25/04/2024"], {"where": "month(v) = 4"}, [(40,)]),
        (["04/03/2024", "04/25/2024"], {"where": "month(v) = 4"}, [(40,)]),
        (["04/03/2024", "04/25/2024"], {"where": "v >= '2024-04-10'"}, [(20,)]),
        (["04/03/2024", "04/25/2024"], {"by": "v"}, [(date(2024, 4, 3), 20), (date(2024, 4, 25), 20)]),
        (
            ["04/03/2024", "04/25/2024"],
            {"by": "v", "public_partitions": ["2024-04-03"]},
            [(date(2024, 4, 3), 20)],
        ),
        (["1.200", "0,5"], {"metrics": "sum:v:0:2000"}, [(24_010,)]),
        (["1,200", "0.5"], {"metrics": "sum:v:0:2000"}, [(24_010,)]),
        (["9", "10"], {"where": "v > '9'"}, [(20,)]),
        (["9", "10"], {"by": "v"}, [(9, 20), (10, 20)]),
        (["9", "10"], {"by": "v % 2 AS odd"}, [(0, 20), (1, 20)]),
        (["9", "NA"], {"metrics": "sum:coalesce(v, 1):0:9"}, [(200,)]),
        (["9", "10"], {"metrics": "sum:CASE WHEN v < 10 THEN v ELSE 0 END:0:9"}, [(180,)]),
        (["true", "false"], {"where": "v"}, [(20,)]),
        (["true", "false"], {"metrics": "mean:v:0:1"}, [(0.5,)]),
        (["2024-01-01 10:00"], {"metrics": "mean:epoch(v - TIMESTAMP '2024-01-01') / 3600:0:24"}, [(10,)]),
        (["1712000000", "1712000000000"], {"by": "year(v)"}, [(2024, 40)]),
        (["4111111111111111111", "4111111111111111112"], {"where": "v = 4111111111111111111"}, [(20,)]),
    ],
)
def test_question_determines_the_type(values, question, expected):
    actual = release_table(create_rows(values), **question).rows()
    assert actual == [pytest.approx(row, abs=0.01) for row in expected]


def test_json_field_is_typed_and_its_case_is_part_of_the_question():
    rows = create_rows([{"age": 30, "Age": 7}])
    for key, expected in (("age", 30), ("Age", 7)):
        release, _ = create_stats(rows, "jsonl", metrics=f"mean:v.{key}:0:100").release()
        assert release.table[0, 0] == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(("options", "expected_share"), [(None, 0.1), (ReadOptions(date_order="dmy"), 0)])
def test_format_vote_is_charged_to_release_epsilon(options, expected_share):
    stats = create_stats(create_rows(["25/04/2024"]), options=options, epsilon=1, where="month(v) = 4")
    release, spent = stats.release()
    shares = {step.purpose: step.share for step in release.steps}
    assert shares.get("formats", 0) == expected_share and sum(shares.values()) == pytest.approx(1)
    assert release.steps[-1].scale == pytest.approx(
        1 / shares["values"]
    ) and spent == release.cost == dp.Cost(1)
