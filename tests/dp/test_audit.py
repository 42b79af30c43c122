"""Real releases, with real noise, pass the audit, and fail it when the noise is halved.

Set HUSHLAKE_AUDIT=all to run every one of Google's cases instead of a sample.
"""

import math
import os

import numpy as np
import polars as pl
import pytest
from scipy import stats

from hushlake import dp
from hushlake.dp import noise
from hushlake.dp.blocks import Block, TotalLimit
from hushlake.dp.measurement import measure_blocks
from hushlake.dp.noise import NoiseBudget, calibrate_gaussian_mu
from hushlake.dp.plan import ReleasePlan
from hushlake.dp.sums import SumReader
from hushlake.engines import to_dataset
from tests.dp.audit import is_distribution_rejected, is_guarantee_violated, read_cases
from tests.dp.support import build_limits, create_identical_partitions, create_private_table

pytestmark = pytest.mark.slow
RUN_ALL_CASES = os.environ.get("HUSHLAKE_AUDIT") == "all"
METRICS = {
    "count": lambda bounds: dp.count(),
    "bounded_sum": lambda bounds: dp.sum("amount", bounds),
    "long_bounded_sum": lambda bounds: dp.sum("amount", bounds),
    "bounded_mean": lambda bounds: dp.mean("amount", bounds),
    "bounded_stdv": lambda bounds: dp.std("amount", bounds),
    "bounded_quantiles": lambda bounds: dp.median("amount", bounds),
}


@pytest.fixture
def halve_noise(monkeypatch):
    add_noise = noise._add_noise
    return lambda: monkeypatch.setattr(
        noise, "_add_noise", lambda kind, scale, totals: add_noise(kind, scale / 2, totals)
    )


def is_case_violated(file, case, samples):
    """Audit one case. Its neighbour adds to one partition as much as a person may contribute to all."""
    kind, epsilon, delta = case["noise_type"].lower(), case["epsilon"], case.get("delta", 0)
    metric = METRICS[file]((case.get("lower_bound"), case.get("upper_bound")))
    bounds = build_limits(
        int(case["max_partitions_contributed"]), int(case.get("max_contributions_per_partition", 1))
    )
    outputs = []
    # This shortens three of Google's cases: Gaussian noise, stdv, "many partitions contributed".
    # They add 25 rows to one partition, but a person in 25 partitions has an L2 norm of 5, so their inputs
    # are not neighbours and a tight mechanism rightly fails. Google's own cases for means add 5.
    partitions, rows_per_partition = bounds.values()
    max_added_rows = rows_per_partition * (math.isqrt(partitions) if kind == "gaussian" else partitions)
    if len(case["neighbour_raw"]) > len(case["raw"]) + max_added_rows:
        assert (file, kind, partitions) == ("bounded_stdv", "gaussian", 25)
    for entries in (case["raw"], case["neighbour_raw"][: len(case["raw"]) + max_added_rows]):
        rows = [0] * int(sum(entries)) if file == "count" else entries
        release = create_private_table(create_identical_partitions(rows, samples), epsilon, delta).aggregate(
            "shop", metric, public_partitions=range(samples), noise=kind, **bounds
        )
        outputs.append(release.table[release.columns[0]].to_numpy())
    return is_guarantee_violated(
        *outputs, epsilon, delta, calibrate_gaussian_mu(epsilon, delta) if kind == "gaussian" else None
    )


@pytest.mark.parametrize("file", METRICS)
def test_google_privacy_cases_pass_audit(public_data, file):
    cases = read_cases(public_data / "dp-test-cases" / f"{file}_dp_test_cases.textproto")
    # Counts in the billions would need as many rows.
    cases = [case for case in cases if file != "count" or sum(case["raw"]) < 1000]
    assert len(cases) >= 20
    samples = 200 if file == "bounded_quantiles" else 2000
    assert [
        case["name"] for case in cases[:: 1 if RUN_ALL_CASES else 13] if is_case_violated(file, case, samples)
    ] == []


@pytest.mark.parametrize(
    ("file", "kind", "samples"), [("count", "LAPLACE", 6000), ("bounded_sum", "GAUSSIAN", 14000)]
)
def test_halved_noise_fails_the_audit(halve_noise, file, kind, samples):
    """At these sizes the median event alone refutes the claim by over six deviations."""
    case = {"noise_type": kind, "epsilon": math.log(3), "delta": 1e-5 * (kind == "GAUSSIAN")}
    case |= {"max_partitions_contributed": 1, "lower_bound": -1, "upper_bound": 1}
    case |= {"raw": [1] * 5, "neighbour_raw": [1] * 6}
    assert not is_case_violated(file, case, samples)
    halve_noise()
    assert is_case_violated(file, case, samples)


@pytest.mark.parametrize("kind", ["laplace", "gaussian"])
def test_noise_matches_google_distributions(public_data, halve_noise, kind):
    def is_rejected(case):
        noise_budget = NoiseBudget.from_cost(kind, case["epsilon"], case.get("delta", 0))
        calibrated = noise_budget.calibrate_noise(
            case["l0_sensitivity"] ** (1 / noise_budget.power) * case["linf_sensitivity"]
        )
        assert calibrated.deviation == pytest.approx(case["variance"] ** 0.5, rel=2e-3)
        family = stats.laplace if kind == "laplace" else stats.norm
        expected = family(0, case["variance"] ** 0.5 / family.std())
        return is_distribution_rejected(calibrated.add(np.zeros(4000, np.int64)), expected, slack=1e-3)

    cases = read_cases(public_data / "dp-test-cases" / f"{kind}_closeness_test_cases.textproto")
    assert len(cases) > 10
    assert not any(map(is_rejected, cases[:: 1 if RUN_ALL_CASES else 3]))
    halve_noise()
    assert is_rejected(cases[0])


@pytest.mark.parametrize("amounts", [[3.0] * 2, [-2.0, 9.0]], ids=["above the bound", "signed"])
def test_person_totals_fail_audit_only_with_halved_noise(halve_noise, amounts):
    """Each partition is one trial, in which the neighbour has a person whose total exceeds the bound."""
    samples, block = 6000, Block("totals", column="v0", total_limit=TotalLimit(1.0, 1, 2.0))
    people = np.repeat(np.arange(samples), len(amounts))
    rows = pl.DataFrame({"person": people, "k0": people, "v0": np.tile(amounts, samples)})
    partitions = pl.DataFrame({"k0": np.arange(samples)})
    plan = ReleasePlan(NoiseBudget("laplace", math.log(3)), [block], [1.0])

    def is_violated():
        sums = (
            SumReader(to_dataset(frame), ["k0"], False).sum_blocks([block], None)
            for frame in (rows.clear(), rows)
        )
        outputs = [measure_blocks(plan, block_sums, partitions).slots[block][:, 0] for block_sums in sums]
        return is_guarantee_violated(*outputs, math.log(3), 0)

    assert not is_violated()
    halve_noise()
    assert is_violated()


def test_selection_fails_audit_only_with_halved_noise(halve_noise):
    def is_violated(samples=9000):
        kept = [np.zeros(samples), np.zeros(samples)]
        for people, flags in zip((4, 5), kept, strict=True):  # the threshold is just above five
            table = create_private_table(
                create_identical_partitions([0] * people, samples), math.log(3), 0.006
            )
            flags[table.select_partitions("shop", max_partitions_contributed=1).table["shop"].to_numpy()] = 1
        return is_guarantee_violated(*kept, math.log(3), 0.006)

    assert not is_violated()
    halve_noise()
    assert is_violated()


@pytest.mark.parametrize("composition", ["basic", "gaussian"])
def test_composed_releases_fail_audit_only_with_halved_noise(halve_noise, composition):
    """The mean of the releases is the most powerful statistic. Each partition is one trial."""
    samples, epsilon, delta = 3000, 4, 0.01
    query = dp.Query(
        "shop", "count", public_partitions=range(samples), noise="gaussian", **build_limits(1, 1)
    )

    def is_violated():
        outputs = []
        for people in (20, 21):
            rows = create_identical_partitions([0] * people, samples)
            releases = dp.PrivateTable(rows, "person", dp.Budget(epsilon, delta, composition)).run(
                [query] * 3
            )
            outputs.append(np.mean([release.table["count"] for release in releases], axis=0))
        return is_guarantee_violated(*outputs, epsilon, delta, calibrate_gaussian_mu(epsilon, delta))

    assert not is_violated()
    halve_noise()
    assert is_violated()
