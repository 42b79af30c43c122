"""Gaussian composition and joint costs on the durable ledger."""

import json
import math
from fractions import Fraction

import polars as pl
import pytest

from hushlake import HushlakeError, Project, dp
from hushlake.dp import noise
from hushlake.dp.composition import GaussianCost
from hushlake.releases.budget import get_ledger_status, get_quota_status
from hushlake.releases.costs import Quota
from hushlake.releases.file_stats import FileStats
from hushlake.releases.private_table import LedgerTable
from hushlake.releases.runner import compute_charge, release
from hushlake.releases.table_source import ReleaseInput
from hushlake.workspace import audit
from tests.project.projects import edit_config
from tests.releases.test_project import BOUNDS, declare_releases, template  # noqa: F401
from tests.releases.test_stats import csv_path, get_stats_json  # noqa: F401

BASIC, GAUSSIAN = "budget = { epsilon", 'budget = { composition = "gaussian", epsilon'
DAILY = '[releases.daily]\ntable = "visits"\nevery = "day"\nstart = 2024-01-01\nend = 2024-04-29\n'
DAILY += f"epsilon = 0.02\n{BOUNDS}"


@pytest.fixture
def declare(declare_releases):  # noqa: F811
    return declare_releases


def edit_project(directory, old, new):
    edit_config(directory, old, new)
    return Project.open(directory)


def release_count(table, epsilon):
    return table.aggregate(epsilon=epsilon, max_contributions=1)


def get_spent(project):
    return get_ledger_status(project)["budget"]["spent"]["epsilon"]


def get_audited_epsilons(project):
    entries = audit.list_entries(project).filter(pl.col("action").is_in(["charge", "release"]))
    return [json.loads(details)["epsilon"] for details in entries["details"]]


def test_changing_composition_never_restores_budget(declare, tmp_path):
    release_count(declare("").private("visits"), 2)
    project = edit_project(tmp_path, BASIC, GAUSSIAN)
    assert get_ledger_status(project)["budget"]["remaining"]["epsilon"] == 1
    for epsilon in (0.5, 0.51, 0.52):
        release_count(project.private("visits"), epsilon)
    assert not release_count(project.private("visits"), 0.5).fresh
    with pytest.raises(dp.BudgetExceeded, match="Gaussian composition"):
        release_count(project.private("visits"), 0.8)
    spent = get_spent(project)
    assert 2.7 < spent < 2.85
    project = edit_project(tmp_path, GAUSSIAN, BASIC)
    assert get_spent(project) == spent
    with pytest.raises(dp.BudgetExceeded, match='"gaussian" again'):
        release_count(project.private("visits"), 0.01)


def build_counts():
    return [dp.Query(metrics="count", max_contributions=limit) for limit in range(1, 13)]


def test_answers_stored_at_separate_costs_are_not_charged_again_at_a_joint_cost(declare):
    project = declare("")
    stored = project.private("visits").run([query.replace(epsilon=0.1) for query in build_counts()])
    repeated = project.private("visits").run(build_counts(), epsilon=1.2)
    assert [release.table.row(0) for release in repeated] == [release.table.row(0) for release in stored]
    assert get_spent(project) == 1.2


def test_queries_keep_separate_costs_if_no_delta_remains(declare):
    project = declare("")
    project.private("visits").aggregate(epsilon=0.5, delta=1e-5, noise="gaussian", max_contributions=1)
    for _ in range(2):
        assert len(project.private("visits").run(build_counts(), epsilon=1.2)) == 12
        assert get_spent(project) == 1.7


def test_role_quota_is_a_share_of_mu_squared(declare, tmp_path):
    declare("")
    project, quota = edit_project(tmp_path, BASIC, GAUSSIAN), Quota("analyst", Fraction(1, 4), Fraction(0))
    table = LedgerTable(project, ReleaseInput.from_project(project, "visits"), True, quota)
    epsilon = dp.Budget(3, 1e-5, "gaussian").divide(12).epsilon
    for _ in range(3):
        release_count(table, epsilon)
    with pytest.raises(dp.BudgetExceeded, match="quota"):
        release_count(table, epsilon)
    assert get_quota_status(project, quota)["remaining"]["epsilon"] < 0.02
    assert get_ledger_status(project)["budget"]["spent_share"] == pytest.approx(0.25, rel=1e-4)


def test_report_with_an_end_is_charged_once_in_advance(declare, tmp_path):
    project = declare(DAILY)
    assert compute_charge(project, "daily", "2024-01-01", False) == dp.Cost(2.4, 8e-6)
    (first,) = release(project, ["daily"], period="2024-01-01")
    assert first.steps[-1].scale < 20  # Laplace noise at epsilon 0.02 has a standard deviation of 71.
    assert get_spent(project) == 2.4
    project = edit_project(tmp_path, "end = 2024-04-29", "end = 2024-04-30")
    project = edit_project(tmp_path, "[releases.daily]", "[releases.renamed]")
    assert not release(project, ["renamed"], period="2024-01-01")[0].fresh
    assert release(project, ["renamed"], period="2024-04-29")[0].steps[-1].scale == first.steps[-1].scale
    assert get_spent(project) == 2.4
    release(project, ["renamed"], period="2024-04-30")
    release(project, ["renamed"], period="2024-01-01", refresh=True)
    assert get_spent(project) == 2.44


def test_report_that_exceeds_budget_is_charged_per_period(declare):
    project = declare(DAILY, budget=1)
    release(project, ["daily"], period="2024-01-01")
    assert get_spent(project) == 0.02


@pytest.mark.parametrize("setting", [BASIC, GAUSSIAN])
def test_weighted_releases_share_their_cost(declare, tmp_path, setting):
    limits = "max_partitions_contributed = 16\nmax_contributions_per_partition = 1\n"
    section = '[releases.r{0}]\ntable = "visits"\nby = "shop"\nwhere = "euros > {0}"\nweight = 1\n'
    declare("".join(section.format(index) + limits for index in range(4)))
    project = edit_project(tmp_path, BASIC, setting)
    releases = release(project, ["r0", "r1", "r2", "r3"], epsilon=2)
    assert all(part.cost.epsilon > 0.9 for part in releases)
    assert get_spent(project) == pytest.approx(2, rel=1e-4)
    assert get_audited_epsilons(project) == pytest.approx([2, 2], rel=1e-4)
    if setting == BASIC:
        statuses = get_ledger_status(project)["releases"].values()
        assert [status["spent"]["epsilon"] for status in statuses] == pytest.approx([0.5] * 4)


def test_report_stays_prepaid_after_changing_composition(declare, tmp_path):
    project = declare(DAILY)
    (first,) = release(project, ["daily"], period="2024-01-01")
    project = edit_project(tmp_path, BASIC, GAUSSIAN)
    release_count(project.private("visits"), 0.59)
    spent = get_spent(project)
    (second,) = release(project, ["daily"], period="2024-01-02")
    assert second.steps[-1].scale == first.steps[-1].scale
    assert get_spent(project) == spent
    assert get_audited_epsilons(project) == [2.4, 2.4, 0.59, 0.59, 0, 0]


def test_stats_composes_within_its_budget():
    options = ("--composition", "gaussian", "--budget", 1, "--count", "--max-contributions", 1)
    spent = [get_stats_json(*options, "--epsilon", value)["spent"]["epsilon"] for value in (0.6, 0.61)]
    assert spent == pytest.approx([0.6, 0.85], abs=0.02)
    with pytest.raises(dp.BudgetExceeded):
        get_stats_json(*options, "--epsilon", 0.62)


def test_stats_votes_and_checks_fit_in_the_gaussian_charge(tmp_path, monkeypatch):
    path = tmp_path / "amounts.csv"
    path.write_text("id,euros,note\n" + "".join(f"{index},4.5,paid\n" for index in range(3000)))
    budget, draws, add_noise = dp.Cost(3, 1e-5), [], noise.Noise.add
    monkeypatch.setattr(
        noise.Noise, "add", lambda self, totals: draws.append(self) or add_noise(self, totals)
    )

    def create_stats(column):
        query = dp.Query(metrics=f"sum:{column}:0:9", max_contributions=1, epsilon=1)
        return FileStats(path, "id", query, gaussian_budget=budget)

    published, spent = create_stats("euros").release()
    assert published.table.item(0, 0) == pytest.approx(13500, abs=300)
    assert float(spent.epsilon) == pytest.approx(1, rel=1e-4)
    # Every draw has a sensitivity of 1. The two checks have equal scales, and a person affects only one.
    epsilon = sum(1 / draw.scale for draw in set(draws) if draw.kind == "laplace")
    mu_squared = sum(draw.scale**-2 for draw in draws if draw.kind == "gaussian") + math.pi / 2 * epsilon**2
    assert 0.9 < mu_squared / GaussianCost.from_query(published.query).mu_squared <= 1
    with pytest.raises(HushlakeError, match="column 'note' does not fit"):
        create_stats("note").release()
