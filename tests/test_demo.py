import json

import polars as pl
import pytest

from tests.project.projects import dump_directory


@pytest.mark.slow
def test_demo_runs_all_steps_and_creates_working_project(cli, tmp_path):
    output = cli("demo", "d").stdout
    live = [
        line.split()[-1]
        for line in output.partition("4. ")[2].partition("5. Publish")[0].splitlines()
        if ":" in line
    ][1:]
    assert live == ["False"] * 4 + ["True"] * 9
    assert "nothing new" in output and "the stored one. Spent: epsilon 1 of 3" in output
    assert {path.name for path in (tmp_path / "d" / "charts").iterdir()} == {
        "fraud-1.png",
        "spend_by_provider.png",
    }

    status = json.loads(cli("status", "--json", "-C", "d").stdout)
    assert status["models"]["fraud"]["versions"][0]["pr_auc"] > 0.7
    (worst,) = json.loads(cli("decisions", "fraud", "--flagged", "--limit", 1, "--json", "-C", "d").stdout)
    assert "seconds_since_last" in cli("decisions", "fraud", "--explain", worst["event"], "-C", "d").stdout
    assert "is live" in cli("promote", "fraud@1", "-C", "d").stdout

    raw = (
        pl.read_csv(tmp_path / "d" / "incoming" / "recent.csv", infer_schema=False)
        .drop_nulls("note")
        .head(40)
    )
    stored = dump_directory(tmp_path / "d" / "lake")
    personal = raw.select(
        "card", "email", "phone", "ssn", "address", name=pl.format("{} {}", "first_name", "last_name")
    )
    assert not [value for row in personal.rows() for value in row if value in stored]
    assert "not an empty directory" in cli("demo", "d", code=1).stderr
