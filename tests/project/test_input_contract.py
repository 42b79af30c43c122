"""Training and scoring report every model input that is missing, redacted or all null."""

import shutil
from datetime import datetime
from pathlib import Path

import polars as pl
import pytest

from hushlake import HushlakeError, Project
from hushlake.catalog.model_registry import load_live_contracts
from hushlake.ingest.streaming import StreamingIngestor
from hushlake.scoring.missing_inputs import get_missing_inputs
from tests.project.projects import PAYMENTS, create_project, edit_config, generate_payments, write_source_file
from tests.project.test_live import ingest_as_json

pytestmark = pytest.mark.slow
EVENTS = (
    generate_payments(1300)
    .with_row_index("n")
    .with_columns(till=pl.format("t{}", pl.col("n") % 7), branch=pl.format("b{}", pl.col("n") % 3))
    .with_columns(fee=pl.col("n") % 5 / 10, rate=pl.col("n") % 4 + 1.5, unused=1.5)
    .drop("n")
)
HISTORY, LATER = EVENTS[:1200], EVENTS[1200:]
SQL = """
SELECT unused, AVG(amount) OVER w AS mean, COUNT(*) OVER w AS uses FROM payments
WINDOW w AS (PARTITION BY till ORDER BY paid_at RANGE INTERVAL '1' HOUR PRECEDING)
"""
SETTINGS = """
till = { type = "text", action = "keep" }
branch = { type = "text", action = "keep" }
fee = { type = "float" }
rate = { type = "float" }
unused = { type = "float" }
converted = { expr = "amount * rate", type = "float" }

[groups.branches]
source = "branches"
id = "branch"
time = "since"
columns = { staff = "float", pin = { type = "int", action = "redact" } }

[features.till]
sql = "till.sql"

[models.fraud]
features = ["till", "branches"]
label = "fraud_label"
rounds = 3
computed = { fee_share = "fee / mean" }
inputs = ["converted", "uses", "fee_share", "staff"]
"""
BRANCHES = pl.DataFrame(
    {"branch": ["b0", "b1", "b2"], "since": datetime(2001, 1, 1), "staff": [3.0, 8, 5], "pin": 7}
)


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    directory = tmp_path_factory.mktemp("contract")
    (directory / "till.sql").write_text(SQL)
    (directory / "branches").mkdir()
    BRANCHES.write_csv(directory / "branches" / "1.csv")
    project = create_project(
        directory, PAYMENTS.format(id='id = "payment_id"') + SETTINGS, {"history.csv": HISTORY}
    )
    project.run()
    project.train("fraud")
    return directory


@pytest.fixture
def project(template, tmp_path):
    return Project.open(shutil.copytree(template, tmp_path / "project"))


def test_contract_has_exactly_the_columns_that_inputs_depend_on(project):
    (contract,) = load_live_contracts(project)
    expected = {"converted", "amount", "rate", "till", "paid_at", "fee", "branch", "branches.staff"}
    assert {column.label for column in contract.columns} == expected


@pytest.mark.parametrize("name", ["amount", "rate", "till", "paid_at", "fee", "branch"])
def test_file_that_lacks_a_required_column_stops_the_run(project, name):
    write_source_file(project.directory, "a.csv", LATER[:50])
    write_source_file(project.directory, "b.csv", LATER[50:51].rename({name: "renamed"}))
    with pytest.raises(HushlakeError, match=f"b.csv lacks column '{name}', which model 'fraud' reads"):
        project.run()
    assert (
        project.open_table("payments").rows == HISTORY.height
        and not project.open_table("_decisions/fraud").rows
    )


def test_group_file_that_lacks_a_required_feature_stops_the_run(project):
    BRANCHES.drop("staff").write_csv(project.directory / "branches" / "2.csv")
    with pytest.raises(HushlakeError, match=r"lacks column 'staff'.*'branches\.staff'"):
        project.run()


def test_all_null_column_stops_the_run_unless_it_is_optional(project):
    write_source_file(project.directory, "a.csv", LATER.drop("unused", "fraud_label").with_columns(fee=None))
    with pytest.raises(HushlakeError, match=r"'fee'.* null in all 100 rows of a\.csv"):
        project.run()
    with pytest.raises(HushlakeError, match="Did you mean 'fee'"):
        edit_config(project.directory, "rounds = 3", 'rounds = 3\noptional_columns = ["fees"]').run()
    (report,) = edit_config(project.directory, '["fees"]', '["fee"]').run("payments")
    assert (report.scored, report.missing_inputs) == ({"fraud": 100}, {})


def test_training_rejects_history_with_missing_input(project):
    shutil.rmtree(project.directory / "lake" / "_models")
    Path(project.get_marker("_models/fraud")).unlink()
    write_source_file(project.directory, "a.csv", LATER.rename({"fee": "charge"}))
    project.run()
    with pytest.raises(HushlakeError, match=r"'fee'.* null in all 100 rows of a\.csv"):
        project.train("fraud")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"staff"]', '"pin"]', "'pin' of 'branches', whose action 'redact'"),
        ("fee / mean", "coalesce(pin, 0)", "'pin' of 'branches', whose action 'redact'"),
        ("fee / mean", "fee / 0", "Input 'fee_share' is null in all"),
        ('time = "since"', 'time = "since"\nttl = "1d"', "Input 'staff' is null in all"),
        ('fee / mean" }\ninputs', 'lower(till)" }\n# inputs', "Feature 'fee_share' is String"),
    ],
)
def test_training_refuses_an_unusable_input_by_name(project, old, new, message):
    with pytest.raises(HushlakeError, match=message):
        edit_config(project.directory, old, new).train("fraud")


def test_select_star_excludes_label_and_row_positions(project):
    (project.directory / "till.sql").write_text(SQL.replace("unused,", "*,"))
    edit_config(project.directory, "inputs =", "# inputs =")
    version = edit_config(project.directory, '"till", "branches"', '"till"').train("fraud")
    expected = {"amount", "fee", "rate", "unused", "converted", "mean", "uses", "fee_share"}
    assert set(version.spec.inputs) == expected


def test_incomplete_events_are_scored_marked_and_counted(project):
    events = pl.concat(
        [LATER[:1], LATER[1:2].drop("fee", "till"), LATER[2:3].with_columns(branch=pl.lit("unknown"))],
        how="diagonal",
    )
    expected = [None, ["till", "fee"], ["branches.staff"]]
    for new_count in (2, 0):  # The second time they are duplicates, after a restart.
        with StreamingIngestor(project, "payments", "test") as live:
            outcome = ingest_as_json(live, events, live.open("feed") or 0)
            assert get_missing_inputs(outcome.decision_rows["fraud"]) == expected
            assert live.incomplete_decisions["fraud"] == new_count
    write_source_file(project.directory, "a.csv", LATER[3:5].with_columns(fee=pl.Series([None, 1.0])))
    assert project.run("payments")[0].missing_inputs == {"fraud": {"fee": 1}}
    decisions = project.decisions("fraud").collect()
    assert decisions["missing_inputs"].to_list() == [None, "till, fee", "branches.staff", "fee", None]
    assert decisions["score"].null_count() == 0
    counts = project.status()["models"]["fraud"]["missing_inputs"]
    assert counts == {"till": 1, "fee": 2, "branches.staff": 1}


def test_decisions_stay_with_their_table_after_retraining_on_another(project):
    with StreamingIngestor(project, "payments", "test") as live:
        ingest_as_json(live, LATER[:5], live.open("feed") or 0)
    first = project.decisions("fraud").collect()
    refund_events = EVENTS.with_columns(
        pl.format("r{}", "payment_id").alias("payment_id"), card=pl.col("card") + "9"
    )
    (project.directory / "till.sql").write_text(SQL.replace("payments", "refunds"))
    refunds = (
        PAYMENTS.format(id='id = "payment_id"').replace("payments", "refunds").replace('source = "in"', "")
    )
    edit_config(project.directory, '"till", "branches"', '"till"')
    edit_config(project.directory, 'inputs = ["converted", "uses", "fee_share", "staff"]', refunds)
    project = Project.open(project.directory)
    with StreamingIngestor(project, "refunds", "test") as live:
        ingest_as_json(live, refund_events[:1250], (live.open("feed") or 0) + 100)
    project.promote("fraud", project.train("fraud").number)
    with StreamingIngestor(project, "refunds", "test") as live:
        live.open("feed")
        assert (
            ingest_as_json(live, refund_events[1200:1205], 5000).decisions["fraud"]["_score"].null_count()
            == 5
        )
        ingest_as_json(live, refund_events[1250:1255], 0)  # At the same positions as the payments.
    decisions = project.decisions("fraud").collect()
    assert decisions["payment_id"].to_list() == [
        *LATER["payment_id"][:5],
        *refund_events["payment_id"][1250:1255],
    ]
    assert decisions["card"][:5].equals(first["card"])
    assert "staff" in project.explain("fraud", LATER["payment_id"][0])["feature"]
    project.forget(refund_events["card"][1250], column="refunds.card")
    assert project.decisions("fraud").filter(version=1).collect()["score"].equals(first["score"])


@pytest.mark.parametrize(("name", "text"), [("till", ""), ("branch", "NULL")])
def test_all_empty_key_column_stops_run(project, name, text):
    LATER.with_columns(pl.lit(text).alias(name)).write_parquet(project.directory / "in" / "a.parquet")
    with pytest.raises(HushlakeError, match=f"'{name}'.* null in all 100 rows of a.parquet"):
        project.run()


def test_empty_key_and_late_event_are_reported_as_missing_inputs(project):
    too_late = LATER[2:3].with_columns(paid_at=HISTORY["paid_at"].min())
    events = pl.concat([LATER[:1], LATER[1:2].with_columns(till=pl.lit("")), too_late])
    with StreamingIngestor(project, "payments", "test") as live:
        outcome = ingest_as_json(live, events, live.open("feed") or 0)
    assert get_missing_inputs(outcome.decision_rows["fraud"]) == [None, ["till"], ["window history"]]


def test_all_empty_pseudonymised_key_column_stops_run(project):
    (project.directory / "till.sql").write_text(SQL.replace("BY till", "BY card"))
    project.promote("fraud", project.train("fraud").number)
    LATER.with_columns(card=pl.lit("")).write_ndjson(project.directory / "in" / "a.jsonl")
    with pytest.raises(HushlakeError, match=r"'card'.* null in all 100 rows of a\.jsonl"):
        project.run()
