"""The ledger charges before any row is read, stores one answer per charge, and never refunds."""

import json
import shutil
from fractions import Fraction

import polars as pl
import pytest

from hushlake import dp
from hushlake.config.roles import Role
from hushlake.errors import HushlakeError
from hushlake.ingest.streaming import StreamingIngestor
from hushlake.releases import runner
from hushlake.releases.budget import get_quota_status, open_ledger
from hushlake.releases.costs import BudgetLimits, Quota
from hushlake.releases.ledger import Ledger
from hushlake.releases.matching import ReleaseRequest
from hushlake.releases.personal_data import seal_questions
from hushlake.releases.private_table import LedgerTable
from hushlake.releases.table_source import ReleaseInput
from hushlake.server.auth.release_catalog import ReleaseCatalog
from hushlake.workspace import audit
from tests.governance.support import ingest_frame
from tests.project.projects import create_project, edit_config

CONFIG = """
[tables.orders]
source = "in/orders.csv"
person = "buyer"
[tables.orders.columns]
buyer = { type = "text", action = "pseudonym" }
shop = { type = "text", action = "keep" }
extra = { type = "text", action = "keep" }
phone = { type = "text", pii = "PHONE", action = "keep" }

[releases.total]
max_contributions = 1
epsilon = 2000
"""
EXACT = {"max_contributions": 1, "epsilon": 100}


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    directory = tmp_path_factory.mktemp("template")
    orders = pl.DataFrame({"buyer": [f"b{n}" for n in range(200)]}).with_columns(
        shop=pl.lit("north"), extra=pl.lit('{"tier": "low", "Tier": "high"}'), phone=pl.lit("0")
    )
    create_project(directory, CONFIG, {"orders.csv": orders}).run()
    return directory


@pytest.fixture
def project(template, tmp_path):
    shutil.copytree(template, tmp_path, dirs_exist_ok=True)
    return edit_config(tmp_path, "epsilon = 3,", "epsilon = 3000,")


def open_test_ledger(directory, epsilon=2):
    return Ledger(str(directory), BudgetLimits(dp.Cost(epsilon)), b"key")


def draw_release(_):
    table = dp.PrivateTable(pl.DataFrame({"id": range(50), "value": 1}), "id", dp.Budget(1))
    return table.aggregate(metrics="sum:value:0:50", max_contributions=1)


def create_failing_draw(error):
    def draw(_):
        raise error

    return draw


def get_spent_epsilon(project):
    return project.status()["budget"]["spent"]["epsilon"]


def list_stored_queries(project):
    return [stored.release.query for stored in ReleaseCatalog(project, Role(tables="*")).iter_releases()]


def downgrade_ledger_to_v1(project):
    table = project.open_table("_ledger")
    v1_fields = ("question", "data", "epsilon", "delta", "at", "name", "period", "per_period", "file")
    entries = [{name: entry[name] for name in v1_fields} for entry in table.state["entries"]]
    table.commit(table.state | {"version": 1, "entries": entries})


def test_charge_is_durable_before_rows_are_read(tmp_path):
    def draw(earlier):
        assert open_test_ledger(tmp_path).total == dp.Cost(1)
        return draw_release(earlier)

    assert open_test_ledger(tmp_path).answer([ReleaseRequest("q", dp.Cost(1), draw)])[0].fresh


@pytest.mark.parametrize("error", [ValueError("cell 9137"), pl.exceptions.PanicException("cell 9137")])
def test_failed_release_is_not_refunded_and_each_retry_is_charged(tmp_path, error, caplog):
    request = ReleaseRequest("q", dp.Cost(1), create_failing_draw(error))
    for expected_epsilon in (1, 2):
        with pytest.raises(HushlakeError, match="not refunded") as raised:
            open_test_ledger(tmp_path).answer([request])
        assert open_test_ledger(tmp_path).total.epsilon == expected_epsilon
        assert "cell 9137" not in str(raised.value) + caplog.text
    with pytest.raises(dp.BudgetExceeded):
        open_test_ledger(tmp_path).answer([request])


@pytest.mark.parametrize("error", [KeyboardInterrupt(), FileNotFoundError()])
@pytest.mark.parametrize("refresh", [False, True])
def test_interrupted_charge_is_completed_only_by_the_same_question(tmp_path, error, refresh):
    with pytest.raises(type(error)):
        open_test_ledger(tmp_path, 1).answer([ReleaseRequest("q", dp.Cost(1), create_failing_draw(error))])
    with pytest.raises(dp.BudgetExceeded):
        open_test_ledger(tmp_path, 1).answer([ReleaseRequest("other", dp.Cost(1), draw_release)])
    (first,) = open_test_ledger(tmp_path, 1).answer([ReleaseRequest("q", dp.Cost(1), draw_release, refresh)])
    (second,) = open_test_ledger(tmp_path, 1).answer([ReleaseRequest("q", dp.Cost(1), draw_release)])
    assert first == second and (first.fresh, second.fresh) == (True, False)


def test_failure_in_a_batch_keeps_the_other_answers_and_charges(tmp_path):
    draws = [draw_release, create_failing_draw(ValueError()), draw_release]
    requests = [ReleaseRequest(f"q{index}", dp.Cost(1), draw) for index, draw in enumerate(draws)]
    with pytest.raises(HushlakeError):
        open_test_ledger(tmp_path, 3).answer(requests)
    assert [release.fresh for release in open_test_ledger(tmp_path, 3).answer(requests[::2])] == [False, True]


@pytest.mark.parametrize("is_same_question", [True, False])
def test_concurrent_requests_share_one_charge_and_one_answer(tmp_path, is_same_question):
    competing = []

    def draw(earlier):
        request = ReleaseRequest("q" if is_same_question else "other", dp.Cost(1), draw_release)
        if is_same_question:
            competing.extend(open_test_ledger(tmp_path, 1).answer([request]))
        else:
            with pytest.raises(dp.BudgetExceeded):
                open_test_ledger(tmp_path, 1).answer([request])
        return draw_release(earlier)

    answers = open_test_ledger(tmp_path, 1).answer([ReleaseRequest("q", dp.Cost(1), draw)])
    assert open_test_ledger(tmp_path).total.epsilon == 1
    assert not is_same_question or answers == competing


def test_failures_and_their_charges_are_audited(project, monkeypatch):
    with pytest.raises(HushlakeError):
        project.private().aggregate(where="frobnicate(shop, 4111111111111111)", **EXACT)
    monkeypatch.setattr("hushlake.dp.table.compute_release", lambda *_: 1 / 0)
    with pytest.raises(HushlakeError):
        project.private().aggregate(**EXACT)
    log = audit.list_entries(project).tail(3)
    expected = [("release", "refused"), ("charge", "ok"), ("release", "refused")]
    assert log.select("action", "outcome").rows() == expected
    assert json.loads(log["details"][1])["epsilon"] == 100 and "41111" not in log.write_csv()
    assert get_spent_epsilon(project) == 100 and project.verify().failures == []


def test_quota_limits_new_charges_of_one_role(project):
    def run_query(role, epsilon, delta=0):
        table = LedgerTable(
            project, ReleaseInput.from_project(project, None), False, Quota(role, Fraction(1, 2), Fraction(1))
        )
        return table.aggregate(max_contributions=1, epsilon=epsilon, delta=delta)

    with pytest.raises(HushlakeError, match="min_epsilon"):
        run_query("analyst", 0.5)
    with pytest.raises(dp.BudgetExceeded, match="budget_share"):
        run_query("analyst", 1, delta=1e-5)
    assert run_query("analyst", 1500).fresh and not run_query("analyst", 1500).fresh
    with pytest.raises(dp.BudgetExceeded, match="budget_share"):
        run_query("analyst", 1)
    assert run_query("marketing", 1).fresh and get_spent_epsilon(project) == 1501
    status = get_quota_status(project, Quota("marketing", Fraction(1), Fraction(0)))
    assert (status["spent"]["epsilon"], status["remaining"]["epsilon"]) == (1, 1499)


def test_refresh_of_a_declared_release_is_charged_to_the_quota(project):
    quota = Quota("analyst", Fraction(1, 10), Fraction(0))
    assert runner.release(project, ["total"], quota=quota)[0].fresh
    project = edit_config(project.directory, "epsilon = 3000,", "epsilon = 5000,")
    with pytest.raises(dp.BudgetExceeded, match="budget_share"):
        runner.release(project, ["total"], refresh=True, quota=quota)


@pytest.mark.parametrize("is_v1", [False, True])
@pytest.mark.parametrize("keys", [("tier", "Tier"), ("Tier", "tier")])
def test_case_of_a_json_key_is_part_of_the_question(project, is_v1, keys):
    def run_query(key):
        return project.private().aggregate(f"extra.{key}", **EXACT)

    first = run_query(keys[0])
    if is_v1:
        downgrade_ledger_to_v1(project)
    assert run_query(keys[1]).table[0, 0] == {"tier": "low", "Tier": "high"}[keys[1]]
    assert run_query(keys[0]) == first and get_spent_epsilon(project) == 200


@pytest.mark.parametrize("is_v1", [False, True])
def test_lookup_table_is_part_of_the_question(project, is_v1):
    def run_query(lookup):
        return project.private().lookup(lookup).aggregate("city", **EXACT)

    oslo = project.scan("orders").select("buyer", city=pl.lit("Oslo")).collect()
    first = run_query(oslo)
    if is_v1:
        downgrade_ledger_to_v1(project)
    assert run_query(oslo.reverse().with_columns(unused=1)) == first and get_spent_epsilon(project) == 100
    assert run_query(oslo.with_columns(city=pl.lit("Lima"))).table["city"].to_list() == ["Lima"]


@pytest.mark.parametrize(
    "options",
    [
        {"where": "shop <> 'ines.moreau@example.org'"},
        {"where": "shop NOT LIKE '%ines.moreau@example.org%'"},
        {"where": "length(shop) <> 4111111111111111"},
        {"where": "shop <> 'x' /* ines.moreau@example.org */"},
        {"where": "phone <> '17'"},
        {"where": "NOT contains(buyer, 'b17')"},
        {"by": "shop", "public_partitions": ["north", "ines.moreau@example.org"]},
        {"by": "phone", "public_partitions": ["17"]},
        {"metrics": "sum:shop = 'ines.moreau@example.org':0:1"},
    ],
)
def test_query_with_pii_is_readable_only_by_requester(project, options):
    first = project.private().aggregate(**options, **EXACT)
    assert project.private().aggregate(**options, **EXACT) == first and get_spent_epsilon(project) == 100
    assert list_stored_queries(project) == []
    with pytest.raises(HushlakeError):
        open_ledger(project, project.key).read_answer(0)


def test_raw_partitions_of_a_pseudonymised_key_are_refused(project):
    with pytest.raises(HushlakeError, match="no raw value in public_partitions"):
        project.private().aggregate("buyer", public_partitions=["b17"], **EXACT)


def test_forget_seals_stored_questions_that_quote_the_person(project):
    queries = [dp.Query(metrics="count", where=f"shop <> '{text}'", **EXACT) for text in ("b17", "b170")]
    first = project.private().run(queries)
    assert len(list_stored_queries(project)) == 2
    project.forget("b17")
    assert [query.where for query in list_stored_queries(project)] == ["shop <> 'b170'"]
    assert project.private().run(queries) == first and get_spent_epsilon(project) == 200
    assert len(list((project.directory / "lake" / "_ledger").glob("*.parquet"))) == 1
    assert project.verify().failures == []


def test_forget_seals_a_declared_release_that_quotes_the_person(project):
    declaration = "[releases.total]\nwhere = \"shop <> 'b17'\""
    project = edit_config(project.directory, "[releases.total]", declaration)
    project = edit_config(project.directory, "epsilon = 2000", "epsilon = 100")
    first = project.release("total")
    project.forget("b17")
    assert not ReleaseCatalog(project, Role(tables="*"), "reader").can_read_declaration("total")
    with pytest.raises(HushlakeError):
        open_ledger(project, project.key).read_answer(0)
    assert project.release("total") == first and get_spent_epsilon(project) == 100
    assert project.verify().failures == []
    project = edit_config(project.directory, declaration, "[releases.total]")
    assert list_stored_queries(project) == []
    assert project.release("total").query.where is None and get_spent_epsilon(project) == 200


def test_declared_release_with_a_city_or_a_small_number_stays_readable(project):
    where = "where = \"shop <> 'Charlotte' AND length(shop) < 10\""
    project = edit_config(project.directory, "[releases.total]", f"[releases.total]\n{where}")
    project.release("total")
    seal_questions(project, ["10"])
    assert [stored.id for stored in ReleaseCatalog(project, Role(tables="*"), "reader").iter_releases()] == [
        0
    ]


def test_release_counts_uncommitted_journal_events(project):
    def count_rows():
        return project.private(refresh=True).aggregate(**EXACT).table["count"].item()

    with StreamingIngestor(project, "orders", "stream", shared=True, interval_seconds=999) as live:
        live.open("test")
        ingest_frame(
            live, pl.DataFrame({"buyer": ["n1", "n2"], "shop": "north", "extra": "{}", "phone": "0"})
        )
        assert (project.open_table("orders").rows, count_rows()) == (200, 202)
    assert (project.open_table("orders").rows, count_rows()) == (202, 202)
