from datetime import timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from hushlake import HushlakeError
from hushlake.catalog.model_spec import ModelSpec
from hushlake.features import FeatureSet
from hushlake.training.trainer import build_training_set
from tests.project.projects import (
    MODEL,
    PAYMENTS,
    SQL,
    create_project,
    create_trained_project,
    edit_config,
    generate_payments,
    write_source_file,
)

pytestmark = pytest.mark.slow
EVENTS = generate_payments()
OLD_EVENTS, NEW_EVENTS = EVENTS[:5000], EVENTS[5000:]
LABELLED_SQL = SQL.replace("SELECT amount,", "SELECT amount, SUM(chargebacks) OVER w1w AS known_frauds,")
CHARGEBACKS = """
[tables.chargebacks]
source = "labels"
id = "payment_id"
time = "reported_at"
columns = { payment_id = { type = "text" }, reported_at = { type = "timestamp" } }
"""


def assert_decisions_match_backfill(project, ids, sql=SQL):
    lake = project.scan("payments").collect()
    expected = FeatureSet.from_sql(sql).backfill(lake).with_columns(lake["payment_id"])
    expected = expected.filter(pl.col("payment_id").is_in(ids.implode())).sort("payment_id")
    actual = project.decisions("fraud").collect().filter(pl.col("payment_id").is_in(ids.implode()))
    assert_frame_equal(actual.select(expected.columns).sort("payment_id"), expected, check_dtypes=False)


def test_unsorted_files_are_scored_in_time_order(tmp_path):
    project = create_trained_project(tmp_path, OLD_EVENTS)
    shuffled = NEW_EVENTS.sample(fraction=1, shuffle=True, seed=0)
    write_source_file(tmp_path, "a.csv", shuffled[:400])
    write_source_file(tmp_path, "b.csv", shuffled[300:])
    (report,) = project.run()
    assert (report.rows, report.repeats, report.scored) == (1000, 100, {"fraud": 1000})
    assert_decisions_match_backfill(project, NEW_EVENTS["payment_id"])
    decisions = (
        project.decisions("fraud")
        .collect()
        .join(NEW_EVENTS.select("payment_id", "fraud_label"), "payment_id")
    )
    assert decisions["paid_at"].sort().equals(project.decisions("fraud").collect()["paid_at"])
    by_label = dict(decisions.group_by("fraud_label").agg(pl.col("score").mean()).rows())
    assert by_label[1] > 5 * by_label[0]


def test_backdated_file_uses_historical_windows(tmp_path):
    late = OLD_EVENTS[1000:1100]
    project = create_trained_project(tmp_path, OLD_EVENTS.join(late, "payment_id", "anti"))
    write_source_file(tmp_path, "late.csv", late)
    project.run()
    assert_decisions_match_backfill(project, late["payment_id"])


def test_version_keeps_its_sql_and_only_first_is_auto_promoted(tmp_path):
    project = create_trained_project(tmp_path, OLD_EVENTS)
    (tmp_path / "card.sql").write_text(shorter_sql := SQL.replace("'7' DAY", "'1' DAY"))
    assert project.train("fraud").number == 2
    for number, (version, rows, sql) in enumerate(
        [(1, NEW_EVENTS[:300], SQL), (2, NEW_EVENTS[300:600], shorter_sql), (1, NEW_EVENTS[600:], SQL)]
    ):
        if number:
            project.promote("fraud", version)
        write_source_file(tmp_path, f"{number}.csv", rows)
        project.run()
        assert project.decisions("fraud").collect()["version"][-1] == version
        assert_decisions_match_backfill(project, rows["payment_id"], sql)
    with pytest.raises(HushlakeError, match="Known: 1, 2"):
        project.promote("fraud", 3)


def test_decision_is_explained_by_feature(tmp_path):
    project = create_trained_project(tmp_path, OLD_EVENTS)
    write_source_file(tmp_path, "new.csv", NEW_EVENTS)
    project.run()
    top_decision = project.decisions("fraud").sort("score").last().collect().row(0, named=True)
    explanation = project.explain("fraud", top_decision["payment_id"])
    assert explanation.equals(project.explain("fraud", top_decision["event"]))
    assert explanation.row(0)[:2] == ("n_10m", top_decision["n_10m"]) and explanation["contribution"][0] > 0


def create_chargeback_project(directory, delay=timedelta(days=2)):
    (directory / "labels").mkdir()
    reports = EVENTS.filter(fraud_label=1).select("payment_id", reported_at=pl.col("paid_at") + delay)
    (directory / "card.sql").write_text(LABELLED_SQL)
    model = MODEL.replace('"fraud_label"', '"chargebacks"\nlabel_wait = "3d"')
    return create_project(directory, PAYMENTS.format(id='id = "payment_id"') + model + CHARGEBACKS), reports


def count_known_frauds(events, delay=timedelta(days=2)):
    """Count by brute force, for each of `events`, its card's frauds aged between `delay` and 7 days."""
    frauds = EVENTS.filter(fraud_label=1).select("card", then="paid_at")
    age = pl.col("paid_at") - pl.col("then")
    grouped = events.join(frauds, "card", "left", maintain_order="left").group_by(
        "payment_id", maintain_order=True
    )
    return grouped.agg(age.is_between(delay, timedelta(days=7)).sum())["paid_at"].to_list()


def test_delayed_labels_are_used_only_after_report_time(tmp_path):
    project, reports = create_chargeback_project(tmp_path)
    now = OLD_EVENTS["paid_at"].max()
    reports.filter(pl.col("reported_at") <= now).write_csv(tmp_path / "labels" / "old.csv")
    write_source_file(tmp_path, "old.csv", OLD_EVENTS)
    project.run()
    inputs, labels, _ = build_training_set(project, ModelSpec.from_config(project, "fraud"))
    mature_events = OLD_EVENTS.filter(pl.col("paid_at") <= now - timedelta(days=3))
    assert labels.to_list() == mature_events["fraud_label"].to_list()
    assert inputs["known_frauds"].to_list() == count_known_frauds(mature_events)

    project.train("fraud")
    reports.filter(pl.col("reported_at") > now).write_csv(tmp_path / "labels" / "new.csv")
    write_source_file(tmp_path, "new.csv", NEW_EVENTS)
    project.run()
    assert project.decisions("fraud").collect()["known_frauds"].to_list() == count_known_frauds(NEW_EVENTS)


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        (SQL.replace("SELECT amount,", "SELECT SUM(fraud_label) OVER w1w AS frauds,"), "label_wait"),
        (SQL.replace("SELECT amount,", "SELECT fraud_label,"), "fraud_label"),
        (SQL.replace("FROM payments", "FROM payment"), "Did you mean 'payments'"),
        (SQL.replace("ORDER BY paid_at", "ORDER BY amount"), "orders by 'amount'"),
    ],
)
def test_leaking_or_invalid_features_fail_before_load(tmp_path, sql, message):
    (tmp_path / "card.sql").write_text(sql)
    project = create_project(tmp_path, PAYMENTS.format(id="") + MODEL, {"a.csv": OLD_EVENTS})
    with pytest.raises(HushlakeError, match=message):
        project.run()
    assert not project.open_table("payments").rows


def test_feature_cannot_read_redacted_column(tmp_path):
    create_trained_project(tmp_path, OLD_EVENTS)
    project = edit_config(tmp_path, '"float", action = "spans"', '"float", action = "redact"')
    with pytest.raises(HushlakeError, match="reads column 'amount'"):
        project.rebuild()


def test_updated_label_report_is_not_duplicate(tmp_path):
    _, reports = create_chargeback_project(tmp_path)
    (tmp_path / "card.sql").write_text(SQL)
    project = edit_config(tmp_path, 'label = "chargebacks"', 'label = "chargebacks.upheld"')
    write_source_file(tmp_path, "old.csv", OLD_EVENTS)
    for upheld in (False, True, True):
        reports.with_columns(upheld=upheld).write_csv(tmp_path / "labels" / "all.csv")
        project.run()
    assert project.open_table("chargebacks").rows == 2 * reports.height
    assert build_training_set(project, ModelSpec.from_config(project, "fraud"))[1].sum() > 0

    write_source_file(
        tmp_path, "twin.csv", OLD_EVENTS.filter(fraud_label=1)[:1].with_columns(card=pl.lit("1"))
    )
    project.run()
    with pytest.raises(HushlakeError, match="share a labelled one"):
        project.train("fraud")
