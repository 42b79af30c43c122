"""`stats` rejects unparseable cells through a differentially private check, and accepts ordinary
small files.
"""

import math
from fractions import Fraction
from pathlib import Path

import pytest

from hushlake import dp
from hushlake.errors import HushlakeError
from hushlake.releases.file_stats import FileStats, Lookup
from hushlake.tables import ReadOptions

APRIL = {"where": "month(v) = 4"}
TOTAL = {"metrics": "sum:v:0:2000"}


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_values(values, person_count, name="rows.csv", separator=","):
    lines = [f'p{index}{separator}"{values[index % len(values)]}"\n' for index in range(person_count)]
    Path(name).write_text(f"who{separator}v\n" + "".join(lines))


def create_stats(options=None, lookups=(), types=None, epsilon=1, **question):
    query = dp.Query(**{"metrics": "count"} | question, max_contributions=1, epsilon=epsilon)
    return FileStats("rows.csv", "who", query, options, lookups=lookups, types=types)


@pytest.mark.parametrize(
    ("values", "separator", "question", "option", "expected"),
    [
        (["03/04/2024"], ",", APRIL, {"date_order": "dmy"}, 48),
        (["04/03/2024"] * 7 + ["04/25/2024"], ",", APRIL, {"date_order": "mdy"}, 48),
        (["1,200"], ",", TOTAL, {"decimal": "."}, 57_600),
        (["1.200"] * 7 + ["0,5"], ";", TOTAL, {"decimal": ","}, 50_403),
    ],
)
def test_ambiguous_format_requires_option(values, separator, question, option, expected):
    write_values(values, 48, separator=separator)
    with pytest.raises(HushlakeError, match=f"'v'.*--{next(iter(option)).replace('_', '-')}"):
        create_stats(**question).release()
    release, spent = create_stats(ReadOptions(**option), **question).release()
    assert release.table[0, 0] == pytest.approx(expected, rel=0.6) and 1 < spent.epsilon < 1.85


def test_ambiguous_lookup_column_is_refused():
    write_values(["03/04/2024"], 48, "people.csv")
    Path("rows.csv").write_text("who,shop\n" + "".join(f"p{index},a\n" for index in range(48)))
    with pytest.raises(HushlakeError, match="--date-order"):
        create_stats(lookups=[Lookup("people.csv")], **APRIL).release()


@pytest.mark.parametrize("question", [{"metrics": "mean:v:0:9"}, TOTAL, APRIL, {"by": "hour(v)"}])
def test_column_of_another_type_is_refused_at_a_small_cost(question):
    write_values(["north", "south"], 1500)
    with pytest.raises(HushlakeError, match=r"'v'.*--type"):
        create_stats(**question).release()
    assert 1 < create_stats().release()[1].epsilon < 1.15


@pytest.mark.parametrize(
    ("values", "question"),
    [
        (["2024-04-03"], APRIL),
        (["25/04/2024"], APRIL),
        (["12.50", "7", "1.459"], TOTAL),
        (["12,5"], TOTAL),
        (["1", "2", "unknown"], TOTAL),
    ],
)
@pytest.mark.parametrize("person_count", [3, 60])
def test_file_without_ambiguous_cells_needs_no_option(values, question, person_count):
    write_values(values, person_count)
    stats = create_stats(**question)
    assert stats.release()[1] == dp.Cost(1) and stats.true_values()[0, 0] > 0


def test_person_counted_by_ambiguity_check_is_excluded():
    """Parallel composition needs all of that person's rows to be left out."""
    write_values(["2024-04-03"], 20)
    with Path("rows.csv").open("a") as file:
        file.write("added,2024-04-03\nadded,03/04/2024\n")
    stats = create_stats(epsilon=1e6, **APRIL)
    assert stats.release()[0].table[0, 0] == pytest.approx(20, abs=0.01)
    assert "1 person(s)" in stats.list_notes()[0]


def test_passing_the_type_check_costs_only_pass_epsilon():
    """Ten more people at 0.1 each change the pass rate by at most e. False failure rate: under 1e-6."""
    from hushlake.releases.file_stats.checks import run_check

    def measure_pass_rate(person_count):
        return sum(run_check(person_count, Fraction(10), Fraction(1, 10)) is None for _ in range(300)) / 300

    assert measure_pass_rate(0) == 1
    assert measure_pass_rate(13) == pytest.approx(math.exp(-1), abs=0.15)
