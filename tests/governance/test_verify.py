"""`verify` detects each injected fault, and passes on a consistent project."""

import shutil
import uuid
from dataclasses import asdict

import polars as pl
import pytest

from hushlake import Project
from hushlake.indexing import opensearch_sync
from hushlake.ingest.streaming import StreamingIngestor
from hushlake.lake import stage_rewrite
from hushlake.verify.sources import compare_with_source, load_stored_plan
from tests.governance.support import ANN, BOB, create_shop_project, get_pseudonym, ingest_frame, invoke_cli
from tests.governance.test_audit import RELEASE
from tests.project.projects import create_project, create_trained_project, edit_config, generate_payments


def rewrite_columns(project, path, *columns):
    table = project.open_table(path)
    edited = stage_rewrite(table, lambda rows: rows.with_columns(*columns))
    table.commit(table.state, edited.add, edited.remove)


def inject_value(project, name, value, path="payments", arrival=0):
    cell = pl.when(_arrival=arrival).then(pl.lit(value)).otherwise(name)
    rewrite_columns(project, path, cell.alias(name))


def format_findings(project, status):
    return " | ".join(f"{f.check}: {f.detail}" for f in project.verify().findings if f.status == status)


@pytest.mark.parametrize(
    "inject_fault",
    [
        lambda p: inject_value(p, "card", ANN),
        lambda p: inject_value(p, "shop", "s1"),
        lambda p: inject_value(p, "id", "paid with 5500 0000 0000 0004 today"),
        lambda p: inject_value(p, "id", "ask BOB RAY"),
        lambda p: p.open_table("payments").stage(pl.DataFrame({"n": [int(BOB)]})),
        lambda p: (p.local_directory / "online.sqlite-wal").write_bytes(b"\0\x07kann@example.comx\xff"),
        lambda p: (p.local_directory / f"{BOB}.txt").write_text(""),
        lambda p: (shutil.rmtree(p.directory / "in"), inject_value(p, "email", "bob")),
    ],
)
def test_injected_value_is_detected_and_not_printed(tmp_path, inject_fault):
    inject_fault(create_shop_project(tmp_path))
    result = invoke_cli(tmp_path, "verify")
    assert result.exit_code == 1
    assert next(line for line in result.stdout.splitlines() if "failed" in line).startswith("leaks")
    assert not any(raw in result.output.lower() for raw in (ANN, BOB, "5500 0000", "bob", "ann@"))


def test_missing_source_is_reported_as_not_checked(tmp_path):
    project = create_shop_project(tmp_path)
    assert not format_findings(project, "not checked")
    (tmp_path / "in" / "payments" / "a.csv").unlink()
    assert "4 rows cannot be compared" in format_findings(project, "not checked")
    assert invoke_cli(tmp_path, "verify").exit_code == 0


@pytest.mark.slow
def test_surname_equal_to_city_is_not_leak(tmp_path, public_data):
    customers = pl.read_csv(public_data / "tables" / "chinook_customer.csv", infer_schema=False)
    customers.with_columns(
        LastName=pl.when(pl.int_range(pl.len()) == 3).then("City").otherwise("LastName")
    ).write_csv(tmp_path / "customers.csv")
    project = Project.init(tmp_path / "customers.csv", tmp_path)
    project.run()
    assert format_findings(project, "failed") == ""


@pytest.mark.slow
@pytest.mark.parametrize(
    "inject_fault",
    [
        lambda state: state | {"entries": []},
        lambda state: state | {"entries": [state["entries"][0] | {"epsilon": "1/2"}]},
        lambda state: state | {"entries": [state["entries"][0] | {"file": "none.parquet"}]},
    ],
)
def test_inconsistent_ledger_is_detected(tmp_path, inject_fault):
    project = create_shop_project(tmp_path, sections=RELEASE)
    project.release("all")
    assert project.verify().ok
    assert "ledger" in format_findings(edit_config(tmp_path, "epsilon = 3", "epsilon = 0.5"), "failed")
    ledger = project.open_table("_ledger")
    ledger.commit(inject_fault(ledger.state))
    assert "ledger" in format_findings(project, "failed")


def test_missing_audit_log_and_restored_person_are_detected(tmp_path):
    project = create_shop_project(tmp_path)
    project.forget(ANN)
    inject_value(project, "card", get_pseudonym(project, ANN), arrival=1)
    shutil.rmtree(project.local_directory / "audit")
    assert {failure.check for failure in project.verify().failures} == {"audit", "erasure"}


@pytest.mark.slow
def test_late_events_are_distinguished_from_skew(tmp_path):
    events = generate_payments(3000)
    project = edit_config(
        create_trained_project(tmp_path, events[:2600]).directory,
        'time = "paid_at"',
        'time = "paid_at"\nlateness = "30d"',
    )
    with StreamingIngestor(project, "payments", "serve") as live:
        live.open("test")
        for number, batch in enumerate(
            events[2600:].sample(fraction=1, shuffle=True, seed=1).iter_slices(25)
        ):
            ingest_frame(live, batch, number * 25)
    assert "before late events did" in format_findings(project, "ok")
    assert (format_findings(project, "failed"), "features" in format_findings(project, "not checked")) == (
        "",
        False,
    )
    project.forget(events["card"][2999])
    assert project.verify().ok
    rewrite_columns(project, "_decisions/fraud", pl.col("avg_1w") * 1.001)
    assert (
        f"Skew: {project.open_table('_decisions/fraud').rows} decisions saw other values of avg_1w"
        in format_findings(project, "failed")
    )


@pytest.mark.slow
def test_windows_affected_by_erasure_are_not_checked(tmp_path):
    events = generate_payments(3000)
    project = create_trained_project(tmp_path, events[:2600])
    sql = tmp_path / "card.sql"
    sql.write_text(sql.read_text().replace("w1w AS (PARTITION BY card", "w1w AS ("))
    project.promote("fraud", project.train("fraud").number)
    events[2600:].write_csv(tmp_path / "in" / "more.csv")
    project.run()
    project.forget(events["card"][2600])
    assert "an erasure has touched" in format_findings(project, "not checked")
    assert project.verify().ok


@pytest.mark.slow
@pytest.mark.server
def test_index_applies_erasure_and_index_faults_are_detected(tmp_path, opensearch):
    project = create_shop_project(
        tmp_path, sections=f'[search]\nurl = "{opensearch.url}"\nprefix = "g{uuid.uuid4().hex}"\n'
    )
    project.forget(ANN)
    search_index = opensearch_sync.open_index(project, project.config.search, "payments", 5)
    send_request = search_index.client.request
    hits = send_request("POST", f"/{search_index.name}/_search", {})["hits"]["hits"]
    assert (len(hits), get_pseudonym(project, ANN) in str(hits)) == (3, False)
    assert "All 3 documents" in format_findings(project, "ok")
    send_request("PUT", f"/{search_index.name}/_doc/{hits[0]['_id']}", hits[0]["_source"] | {"card": BOB})
    send_request("DELETE", f"/{search_index.name}/_doc/{hits[1]['_id']}")
    send_request("PUT", f"/{search_index.name}/_doc/stray", {"card": BOB})
    report = project.verify()
    assert [failure.detail.split(".")[0] for failure in report.failures] == [
        "1 documents are missing",
        "1 documents differ from their rows",
        "1 documents have no row in the lake",
    ]
    assert BOB not in str(asdict(report))
    search_index.delete()


def test_restored_mention_is_detected(tmp_path):
    project = create_shop_project(tmp_path)
    project.forget(ANN)
    inject_value(project, "payee", get_pseudonym(project, ANN), arrival=1)
    assert "still name an erased person" in format_findings(project, "failed")


@pytest.mark.slow
def test_expired_labels_and_dropped_column_are_not_skew(tmp_path):
    events = generate_payments(1500)
    extra_settings = (
        '[tables.reports]\nsource = "reports.csv"\nid = "payment_id"\ntime = "at"\n'
        '[features.bad]\nsql = "bad.sql"\n'
        '[models.later]\nfeatures = ["bad"]\nlabel = "reports"\nlabel_wait = "1d"\nrounds = 3\n'
    )
    (tmp_path / "bad.sql").write_text(
        "SELECT SUM(reports) OVER (PARTITION BY card ORDER BY paid_at RANGE INTERVAL '7' DAY PRECEDING) "
        "AS bad FROM payments"
    )
    events[:1300:5].select("payment_id", at="paid_at").write_csv(tmp_path / "reports.csv")
    project = create_trained_project(tmp_path, events[:1300], extra_settings=extra_settings)
    project.train("later")
    events[1300:].write_csv(tmp_path / "in" / "more.csv")
    project.run()
    sql = tmp_path / "card.sql"
    sql.write_text(sql.read_text().replace("amount, ", "").replace("AVG(amount)", "COUNT(*)"))
    project.promote("fraud", project.train("fraud").number)
    edit_config(tmp_path, 'time = "at"', 'time = "at"\nretention = "1d"')
    project = edit_config(tmp_path, '"float", action = "spans"', '"float", action = "drop"')
    project.rebuild("payments")
    project.expire()
    report = project.verify()
    assert report.failures == []
    assert all(reason in str(report) for reason in ("labels have expired", "A rebuild changed"))


def test_each_file_is_compared_with_its_locale(tmp_path):
    settings = '[tables.t]\nsource = "in"\n[tables.t.columns]\nnote = { type = "text" }\n'
    settings += 'born = { type = "date", format = "dmy", pii = "DOB", action = "pseudonym" }\n'
    settings += '[tables.t.files]\n"b.csv" = { date_order = "mdy" }\n'
    files = {"a.csv": "note,born\na,13/04/1990\n", "b.csv": "note,born\nb,04/03/1991\nc,04/13/1992\n"}
    project = create_project(tmp_path, settings, files)
    project.run()
    table = project.open_table("t")
    source_values = compare_with_source(project, load_stored_plan(project, "t", table), table)
    assert (table.rows, source_values.problem, source_values.unexplained) == (3, None, {})
    assert {"1991-04-03", "1992-04-13"} <= set(pl.concat(source_values.sensitive))
