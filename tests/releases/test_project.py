import shutil
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest

from hushlake import Project, dp
from hushlake.errors import HushlakeError
from hushlake.releases.periods import Period, iter_closed_periods
from hushlake.releases.runner import compute_true_values, estimate_noise, release
from tests.project.projects import create_project, dump_directory, edit_config, write_source_file

TABLES = """
[tables.visits]
source = "in/visits*.csv"
person = "guest"
time = "at"
id = "id"
timezone = "Asia/Tokyo"
[tables.visits.columns]
id = { type = "text", action = "keep" }
guest = { type = "text", action = "pseudonym" }
at = { type = "timestamp", action = "keep" }
shop = { type = "text", action = "spans" }
euros = { type = "float", action = "keep" }
name = { type = "text", pii = "PERSON", action = "redact" }

[tables.guests]
source = "in/guests.csv"
person = "who"
[tables.guests.columns]
who = { type = "text", action = "pseudonym" }
state = { type = "text", action = "keep" }
"""
BOUNDS = "max_partitions_contributed = 1\nmax_contributions_per_partition = 1\n"
SUMS = f'[releases.sums]\ntable = "visits"\nmetrics = "sum:euros:0:50"\nepsilon = 1\n{BOUNDS}'
MONTHLY = (
    f'[releases.monthly]\ntable = "visits"\nevery = "month"\nstart = 2024-01-01\nend = 2024-03-31\n{BOUNDS}'
)


def generate_visits(first_number=0, row_count=300):
    """Return visits that alternate between 30 minutes before and after 1 February 00:00, Tokyo time."""
    times = ["2024-01-31 23:30:00", "2024-02-01 00:30:00"]
    return pl.DataFrame(
        [
            (f"v{n}", f"g{n}", times[n % 2], "abc"[n % 3], 10.0, "Ann Lee")
            for n in range(first_number, first_number + row_count)
        ],
        ["id", "guest", "at", "shop", "euros", "name"],
        orient="row",
    )


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    directory = tmp_path_factory.mktemp("loaded")
    guests = pl.DataFrame({"who": [f"g{n}" for n in range(300)], "state": ["NY"] * 100 + ["TX"] * 200})
    create_project(directory, TABLES, {"visits.csv": generate_visits(), "guests.csv": guests}).run()
    return directory


@pytest.fixture
def declare_releases(template, tmp_path):
    """Return a function that adds `releases` to a copy of the template. A large `budget` allows negligible
    noise.
    """
    shutil.copytree(template, tmp_path, dirs_exist_ok=True)

    def declare(releases, budget=3, top_level_settings=""):
        edit_config(
            tmp_path, "budget = { epsilon = 3,", f"{top_level_settings}\nbudget = {{ epsilon = {budget},"
        )
        return edit_config(tmp_path, TABLES, TABLES + releases)

    return declare


def get_spent_epsilon(project):
    return project.status()["budget"]["spent"]["epsilon"]


def test_only_refresh_spends_again(declare_releases, tmp_path):
    first = declare_releases(SUMS).release("sums")
    assert first.fresh and datetime.now(UTC) - first.released_at < timedelta(minutes=1)
    write_source_file(tmp_path, "visits2.csv", generate_visits(300))
    Project.open(tmp_path).run()
    repeated = Project.open(tmp_path).release("sums")
    assert (
        repeated == first
        and not repeated.fresh
        and not repeated.outdated
        and repeated.released_at == first.released_at
    )

    edited = edit_config(tmp_path, "sum:euros:0:50", "sum:euros:0:20")
    assert (
        edited.release("sums") == first and edited.release("sums").outdated and get_spent_epsilon(edited) == 1
    )
    renewed = edited.release("sums", refresh=True)
    assert renewed.table["sum_euros"][0] == pytest.approx(6000, abs=500) and get_spent_epsilon(edited) == 2
    assert edited.release("sums") == renewed and not edited.release("sums").outdated

    edited.release("sums", refresh=True)
    with pytest.raises(dp.BudgetExceeded):
        edited.release("sums", refresh=True)
    assert not edit_config(tmp_path, "epsilon = 3,", "epsilon = 1,").release("sums").fresh


def test_rebuild_neither_refreshes_nor_refunds(declare_releases, tmp_path):
    first = declare_releases(SUMS).release("sums")
    tightened = edit_config(tmp_path, '"float", action = "keep"', '"float", action = "redact"')
    tightened.rebuild("visits")
    assert tightened.release("sums") == first and get_spent_epsilon(tightened) == 1
    with pytest.raises(HushlakeError, match="leaves nothing"):
        tightened.release("sums", refresh=True)


@pytest.mark.server
def test_ledger_on_s3(tmp_path, s3):
    project = create_project(
        tmp_path, f'lake = "{s3.url}/lake"\n' + TABLES + SUMS, {"visits.csv": generate_visits()}
    )
    project.run("visits")
    first = project.release("sums")
    assert Project.open(tmp_path).release("sums") == first and get_spent_epsilon(project) == 1


def test_renamed_and_edited_release_keeps_answer(declare_releases, tmp_path):
    first = declare_releases(SUMS).release("sums")
    assert edit_config(tmp_path, "releases.sums", "releases.totals").release("totals") == first
    assert edit_config(tmp_path, "0:50", "0:40").release("totals") == first
    assert get_spent_epsilon(Project.open(tmp_path)) == 1


def test_equivalent_python_and_declared_queries_share_charge(declare_releases):
    project = declare_releases(SUMS + "where = \"euros > 1 AND shop <> 'needle'\"\n")
    limits = {"max_partitions_contributed": 1, "max_contributions_per_partition": 1, "epsilon": "1.0"}
    query_options = {
        "metrics": dp.sum('"EUROS"', (0, 50.0)),
        "where": "(Euros>1) and shop != 'needle'",
        **limits,
    }
    first = project.private("visits").aggregate(**query_options)
    assert project.release("sums") == first and get_spent_epsilon(project) == 1
    assert (
        project.private("visits").aggregate(**query_options | {"where": "euros > 1 AND shop <> 'NEEDLE'"})
        != first
    )
    assert (
        project.private("visits", refresh=True).aggregate(**query_options) != first
        and get_spent_epsilon(project) == 3
    )
    assert "needle" not in dump_directory(project.lake).lower()


def test_ten_charges_of_one_tenth_fit_budget_of_one(declare_releases):
    table = declare_releases("", budget=1).private("visits")
    table.run(
        [dp.Query(metrics="count", where=f"euros > {n}", max_contributions=1, epsilon=0.1) for n in range(10)]
    )
    with pytest.raises(dp.BudgetExceeded):
        table.aggregate(epsilon=1e-6)


def test_releases_over_budget_are_rejected_atomically(declare_releases):
    project = declare_releases(SUMS + SUMS.replace("sums", "more").replace("epsilon = 1", "epsilon = 2.5"))
    with pytest.raises(dp.BudgetExceeded):
        release(project, ["sums", "more"])
    assert get_spent_epsilon(project) == 0 and estimate_noise(project, ["sums"])["sums"]["deviation"][
        0
    ] == pytest.approx(71, abs=1)


def test_weights_split_remaining_epsilon(declare_releases):
    weighted_releases = (
        SUMS.replace("sums", name).replace("epsilon = 1", f"weight = {w}") for name, w in (("a", 1), ("b", 3))
    )
    project = declare_releases(SUMS + "".join(weighted_releases))
    with pytest.raises(HushlakeError, match="--epsilon"):
        project.release("a")
    assert [result.cost.epsilon for result in release(project, ["sums", "a", "b"], epsilon=3)] == [
        1,
        0.5,
        1.5,
    ]
    assert not project.release("a").fresh


def test_partition_selection_is_shared_between_releases(declare_releases):
    shops = f'[releases.shops]\ntable = "visits"\nby = "shop"\nmetrics = []\nepsilon = 1\n{BOUNDS}'
    dependent_release = SUMS + 'by = "shop"\npartitions_from = "shops"\n'
    project = declare_releases(
        shops + dependent_release + dependent_release.replace("sums", "means").replace("sum:", "mean:")
    )
    assert (
        project.release("sums").table["shop"].to_list() == ["a", "b", "c"] and get_spent_epsilon(project) == 2
    )
    assert (
        project.release("means").table["shop"].to_list() == ["a", "b", "c"]
        and get_spent_epsilon(project) == 3
    )
    assert not project.release("shops").fresh


def test_mismatched_partition_types_fail_before_release(declare_releases):
    shops = '[releases.shops]\ntable = "visits"\nby = "shop"\nmetrics = []\nepsilon = 1\n'
    with pytest.raises(HushlakeError, match="must have the types"):
        declare_releases(shops + SUMS + 'by = "euros"\npartitions_from = "shops"\n').release("sums")


def test_lookups_local_hours_and_every_metric(declare_releases):
    metrics = (
        '["count", "people", "distinct:shop", "partition_sum:euros:0:50", "std:euros:0:20", "p50:euros:0:20"]'
    )
    declared = '[releases.r]\ntable = "visits"\nlookup = "guests"\nby = ["state", "hour(at)"]\n'
    declared += f"metrics = {metrics}\n"
    project = declare_releases(declared + BOUNDS + "epsilon = 1e5\nmin_people = 60\n", budget=1e5)
    result = project.release("r")
    assert result.table.select("state", "hour", "count", "people").rows() == [
        ("TX", h, 100, 100) for h in (0, 23)
    ]
    assert result.table["sum_euros"].to_list() == pytest.approx([1000, 1000], abs=1)
    assert compute_true_values(project, result)["distinct_shop"].to_list() == [3, 3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "name"}, "'name'.*leaves nothing.*rebuild visits"),
        ({"metrics": "mean:length(NAME):0:9"}, "leaves nothing"),
        ({"where": "name IS NULL"}, "leaves nothing"),
        ({"where": "guest = 'g1'"}, "no value that you write"),
        ({"by": "_source"}, "no column '_source'"),
        ({"metrics": "mean:_arrival:0:9"}, "no column '_arrival'"),
        ({"where": "_row < 5"}, "no column '_row'"),
        ({"where": "euros > avg(euros)"}, "other rows"),
    ],
)
def test_disallowed_column_or_expression_is_rejected(declare_releases, options, message):
    project = declare_releases("")
    with pytest.raises(HushlakeError, match=message):
        project.private("visits").aggregate(epsilon=1, **options)
    assert get_spent_epsilon(project) == 0


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('person = "guest"', "", 'set person = "COLUMN"'),
        ("budget = { epsilon = 3, delta = 1e-5 }", "", "no privacy budget"),
        ('"float", action = "keep"', '"float", action = "redact"', "rebuild visits"),
        ("epsilon = 1\n", "", "what it costs"),
        ("epsilon = 1\n", 'epsilon = 1\nevery = "day"\n', "needs the first day"),
        ("epsilon = 1\n", 'epsilon = 1\npartitions_from = "sums"\n', "from itself"),
        ("releases.sums", "releases.summs", "Did you mean 'summs'"),
    ],
)
def test_config_errors_suggest_fix(declare_releases, tmp_path, old, new, message):
    declare_releases(SUMS)
    with pytest.raises(HushlakeError, match=message):
        edit_config(tmp_path, old, new).release("sums")


def test_one_person_cannot_change_the_stored_rows_of_another(tmp_path):
    """The added person reuses every event id, and writes text that could be PII context for other rows."""
    others = generate_visits(row_count=40).with_columns(
        shop=pl.Series(["Bill", "123456789", "call 555-0199", "May"] * 10)
    )
    intruder = others.with_columns(guest=pl.lit("intruder"), shop=pl.lit("Dear Mr Bill, my SSN is"))
    stored = []
    for name, rows in {"without": others, "with": pl.concat([intruder, others]).sort("id")}.items():
        project = create_project(
            tmp_path / name, TABLES, {"visits.csv": rows, "guests.csv": "who,state\ng1,NY\n"}
        )
        project.run()
        alone = project.scan("visits").filter(pl.len().over("guest") == 1)
        stored.append(alone.drop("guest").sort("id").collect())
    assert stored[0].height == 40 and stored[0].equals(stored[1])


@pytest.mark.parametrize("deleted_paths", ["lake/_ledger", "lake/_ledger .hushlake", "lake"])
def test_deleted_ledger_does_not_reset_budget(declare_releases, tmp_path, deleted_paths):
    declare_releases(SUMS).release("sums")
    for path in deleted_paths.split():
        shutil.rmtree(tmp_path / path)
    project = Project.open(tmp_path)
    project.run()
    with pytest.raises(HushlakeError, match="lost 1 of its 1 entries"):
        project.release("sums")
    assert "lost" in project.status()["budget"]["problem"]


def test_report_stores_closed_periods_in_table_time_zone(declare_releases, tmp_path):
    project = declare_releases(MONTHLY + "epsilon = 1000\n", budget=5000)
    releases = release(project, ["monthly"])
    assert [(result.period, result.table["count"][0]) for result in releases] == [
        ("2024-01", 150),
        ("2024-02", 150),
        ("2024-03", 0),
    ]
    project = edit_config(tmp_path, "2024-03-31", "2024-04-30")
    assert [result.fresh for result in release(project, ["monthly"])] == [False, False, False, True]
    with pytest.raises(HushlakeError, match="--period"):
        project.release("monthly", refresh=True)
    assert (
        project.release("monthly", refresh=True, period="2024-02").fresh
        and get_spent_epsilon(project) == 5000
    )
    with pytest.raises(dp.BudgetExceeded):
        edit_config(tmp_path, "2024-04-30", "2024-05-31").release("monthly")


def test_period_release_requires_loaded_files(declare_releases, tmp_path):
    project = declare_releases(MONTHLY + "epsilon = 1000\n", budget=5000)
    project.release("monthly", period="2024-01")
    write_source_file(tmp_path, "visits2.csv", generate_visits(300, 100))
    with pytest.raises(HushlakeError, match=r"^\D*hushlake run\D*$"):  # no count of files
        project.release("monthly")
    assert not project.release("monthly", period="2024-01").fresh and get_spent_epsilon(project) == 1000
    project.run()
    assert project.release("monthly", period="2024-02").table["count"][0] == 200


def test_period_budget_reports_privacy_unit(declare_releases):
    monthly = MONTHLY + 'epsilon = 0.5\nbudget = "period"\n'
    weekly = monthly.replace("month", "week").replace("0.5", "0.1").replace("03-31", "02-04")
    project = declare_releases(
        monthly + weekly, budget=0.1, top_level_settings='period_budget = { every = "month", epsilon = 1 }'
    )
    text = project.release("monthly").explain()
    assert "person-month" in text and "add up to epsilon 1.5" in text and "all rows of any one" not in text
    project.release("weekly")  # Five weeks touch January, and the last touches February too.
    budget = project.status()["budget"]
    assert [period_cost["epsilon"] for period_cost in budget["per_period"]["spent"].values()] == [1, 0.6, 0.5]
    assert (budget["spent"]["epsilon"], budget["lifetime_total"]["epsilon"]) == (0, 2)
    with pytest.raises(dp.BudgetExceeded, match="2024-01"):
        project.release("weekly", refresh=True, period="2024-W05")


def test_periods_close_on_wall_clock_time():
    today = datetime.now(UTC).date()
    first = Period.from_date(today - timedelta(3), "day")
    assert [len(list(iter_closed_periods(first, None, "UTC", timedelta(days)))) for days in (0, 1, 9)] == [
        3,
        2,
        0,
    ]
    for label, following in {
        "2024-12": "2025-01",
        "2020-W53": "2021-W01",
        "2024-02-28": "2024-02-29",
    }.items():
        assert Period.parse(label).next.label == following


@pytest.mark.slow
def test_concurrent_processes_cannot_exceed_budget(declare_releases, tmp_path):
    project = declare_releases(
        "".join(SUMS.replace("sums", f"r{n}").replace(":50", f":5{n}") for n in range(3)), budget=2
    )
    command = [sys.executable, "-m", "hushlake", "release"]
    processes = [
        subprocess.Popen([*command, f"r{n}"], cwd=tmp_path, stdout=subprocess.PIPE) for n in range(3)
    ]
    has_output = [b"sum_euros" in process.communicate()[0] for process in processes]
    assert sorted(has_output) == [False, True, True] and get_spent_epsilon(project) == 2


@pytest.mark.slow
def test_release_and_status_commands(declare_releases, cli, tmp_path):
    declare_releases(
        MONTHLY + 'epsilon = 1\nbudget = "period"\n',
        top_level_settings='period_budget = { every = "month", epsilon = 1 }',
    )
    output = cli(
        "release", "monthly", "-o", "out.csv", "--chart", "out.png", "--explain", "--true-values"
    ).stdout
    assert "NOT PRIVATE" in output and "3 new periods" in output and (tmp_path / "out.png").stat().st_size
    assert pl.read_csv(tmp_path / "out.csv").columns == ["period", "count", "count_low", "count_high"]
    status = cli("status").stdout
    assert "person-month" in status and "2024-01 to 2024-03" in status and "budgets: epsilon 3" in status
