import shutil
from collections import namedtuple
from uuid import uuid4

import polars as pl
import pytest

from examples.shop import conversions
from hushlake import HushlakeError, dp, pii, pipeline_dp
from hushlake.dp import noise
from tests.engines.jobs import (
    LIMITS,
    BeamEngine,
    InMemoryEngine,
    create_beam_pipeline,
    create_large_budget,
    generate_payments,
    run_on_beam,
)

beam = pytest.importorskip("apache_beam")

from apache_beam.io.filesystems import FileSystems  # noqa: E402

from examples.shop import on_beam as codelab  # noqa: E402
from hushlake.beam import Aggregate, Mask, Rows, Tables  # noqa: E402
from hushlake.beam.first_draw import FirstDrawStore  # noqa: E402
from hushlake.pipeline_dp import private_beam  # noqa: E402

pytestmark = pytest.mark.slow
SCHEMA = {"card": pl.Int64, "shop": pl.String}
Visit = namedtuple("Visit", "card shop")


def make_count_transform(budget=None, **options):
    return Aggregate(
        SCHEMA, "card", budget or create_large_budget(), "shop", public_partitions=["a"], **LIMITS, **options
    )


def test_codelab_revenue_example(sums_before_noise):
    rows = conversions.generate_journeys()
    revenue = dict(run_on_beam(lambda pipeline: codelab.sum_revenue(pipeline | beam.Create(rows))))
    clamped = {name: sum(min(r.spent, 100) for r in rows if r.first_view == name) for name in revenue}
    assert list(revenue) == conversions.PRODUCTS and revenue == pytest.approx(clamped, abs=0.1)


def test_selected_partitions_as_public_partitions(sums_before_noise):
    def build(pipeline):
        accountant = pipeline_dp.NaiveBudgetAccountant(total_epsilon=10, total_delta=1e-4)
        rows = pipeline | beam.Create([(f"u{n}", ("shop", n % 2)) for n in range(400)] + [("x", ("rare", 0))])
        private = rows | "Private" >> private_beam.MakePrivate(accountant, lambda row: row[0])
        private |= "Twice" >> private_beam.FlatMap(lambda row: [row[1]] * 2)
        with pytest.raises(HushlakeError, match="only the transforms"):
            private | beam.Map(print)
        shops = private | private_beam.SelectPartitions(pipeline_dp.SelectPartitionsParams(1), lambda s: s)
        params = pipeline_dp.CountParams(pipeline_dp.NoiseKind.LAPLACE, 1, 3, lambda shop: shop)
        counts = private | private_beam.Count(count_params=params, public_partitions=shops)
        accountant.compute_budgets()
        return counts

    assert sorted(run_on_beam(build)) == [(("shop", 0), 400), (("shop", 1), 400)]


def test_already_enforced_bounds_count_each_row(sums_before_noise, monkeypatch):
    monkeypatch.setattr("hushlake.engines.beam.BATCH_ROWS", 7)

    def build(pipeline):
        accountant = pipeline_dp.NaiveBudgetAccountant(total_epsilon=1, total_delta=0)
        params = pipeline_dp.AggregateParams(
            [pipeline_dp.Metrics.COUNT],
            max_partitions_contributed=1,
            max_contributions_per_partition=1,
            contribution_bounds_already_enforced=True,
        )
        engine = pipeline_dp.DPEngine(accountant, pipeline_dp.BeamBackend())
        extractors = pipeline_dp.DataExtractors(partition_extractor=str)
        counts = engine.aggregate(pipeline | beam.Create(["a"] * 50), params, extractors, ["a"])
        accountant.compute_budgets()
        return counts

    assert run_on_beam(build) == [("a", (50,))]


@pytest.mark.parametrize("kind", ["laplace", "gaussian"])
def test_single_pass_partition_selection(kind, sums_before_noise):
    """Each card has one country, so dropping unselected partitions does not change contribution bounding."""
    options = {
        "noise": kind,
        "min_people": 3,
        "max_partitions_contributed": 30,
        "max_contributions_per_partition": 9,
    }
    expected = InMemoryEngine().release(generate_payments(), "country", **options)
    assert any(step.threshold and not step.columns for step in expected.steps) and expected.table.height
    assert BeamEngine().release(generate_payments(), "country", **options).table.equals(expected.table)


def build_noisy_count(pipeline, budget=None):
    """Add a noisy count to `pipeline`. Two noise draws are equal with a probability below 1e-5."""
    rows = pipeline | beam.Create([Visit(card, "a") for card in range(50)]) | Tables(SCHEMA)
    return rows | make_count_transform(budget, epsilon=1e-5, bounds_share=0) | beam.Map(dp.Release.to_json)


def test_bundle_retry_reuses_noise(monkeypatch):
    draws, perturb = [], noise._add_noise
    monkeypatch.setattr(noise, "_add_noise", lambda *args: draws.append(args) or perturb(*args))
    outputs = run_on_beam(build_noisy_count, bundle_repeat=2)
    assert len(draws) == len(outputs) == 3 and len(set(outputs)) == 1


def test_full_recomputation_reuses_noise(tmp_path):
    """A second run simulates the worst case of a runner that recomputes every step after losing a shuffle."""
    pipeline, budget = create_beam_pipeline(f"--temp_location={tmp_path}"), create_large_budget()
    build_noisy_count(pipeline, budget) | beam.Map(
        lambda text: (tmp_path / f"{uuid4()}.out").write_text(text)
    )
    for _ in range(2):
        pipeline.run().wait_until_finish()
    first, second = (path.read_text() for path in tmp_path.glob("*.out"))
    assert first == second and float(budget.spent.epsilon) == 1e-5

    shutil.rmtree(*tmp_path.glob("hushlake-*"))  # as a worker on another machine would find it
    with pytest.raises(Exception, match="--temp_location"):
        pipeline.run().wait_until_finish()
    assert len(list(tmp_path.glob("*.out"))) == 2


def read_lines(pipeline, path):
    return (
        pipeline
        | path.name >> beam.Impulse()
        | f"Read {path.name}" >> beam.FlatMap(lambda _: path.read_text().split())
    )


def test_rerun_repeats_release_only_for_same_input(tmp_path, monkeypatch):
    """Simulate a template that runs nightly. Row order and batching must not affect the result."""
    rows, keys, visits = tmp_path / "rows", tmp_path / "keys", [f"{n // 3}{'aab'[n % 3]}" for n in range(60)]
    monkeypatch.setattr("hushlake.engines.beam.BATCH_ROWS", 7)
    pipeline, accountant = create_beam_pipeline(), pipeline_dp.NaiveBudgetAccountant(1, 0)
    private = read_lines(pipeline, rows) | private_beam.MakePrivate(accountant, lambda row: row[:-1])
    params = pipeline_dp.CountParams(pipeline_dp.NoiseKind.LAPLACE, 1, 1, lambda row: row[-1])
    counts = private | private_beam.Count(params, public_partitions=read_lines(pipeline, keys))
    counts | beam.Map(lambda pair: (tmp_path / f"{uuid4()}.out").write_text(repr(pair)))
    accountant.compute_budgets()

    def run_pipeline(visits, shops):
        rows.write_text(" ".join(visits))
        keys.write_text(shops)
        pipeline.run().wait_until_finish()
        return [path.read_text() for path in tmp_path.glob("*.out")]

    first = run_pipeline(visits, "a b")
    assert len(first) == 2 and sorted(run_pipeline(visits[::-1], "b a")) == sorted(first * 2)
    for changed in [([*visits, "99a"], "a b"), (visits, "a b c")]:
        with pytest.raises(Exception, match="from other input"):
            run_pipeline(*changed)
    assert len(list(tmp_path.glob("*.out"))) == 4


@pytest.mark.parametrize("step", ["create", "rename", "open"])
def test_concurrent_attempts_publish_one_draw(step, monkeypatch):
    first, outputs = FirstDrawStore.from_pipeline(create_beam_pipeline()), []

    def run_competing_attempt(*args):
        monkeypatch.undo()
        outputs.append(first.get_or_store("quick", b""))
        return getattr(FileSystems, step)(*args)

    monkeypatch.setattr(FileSystems, step, run_competing_attempt)
    if step == "open":
        assert first.get_or_store("slow", b"") == "slow" and outputs == ["slow"]
    else:
        with pytest.raises(HushlakeError, match="at the same moment"):
            first.get_or_store("slow", b"")
        assert outputs == ["quick"]


def test_missing_bounds_and_windows_are_rejected_without_charge():
    budget = create_large_budget()
    with pytest.raises(HushlakeError, match="bounds cannot be chosen"):
        Aggregate(SCHEMA, "card", budget, "shop")
    windowed = create_beam_pipeline() | beam.Create([]) | beam.WindowInto(beam.window.FixedWindows(60))
    with pytest.raises(HushlakeError, match="global window"):
        windowed | make_count_transform(budget)
    with pytest.raises(HushlakeError, match="scanned to its end"):
        windowed | Mask()
    assert budget.spent.epsilon == 0


def test_windowed_rows_are_masked_by_policy():
    def build(pipeline):
        rows = pipeline | beam.Create([{"card": "x", "shop": "mail kim@example.com", "more": "dropped"}])
        tables = rows | beam.WindowInto(beam.window.FixedWindows(60)) | Tables(SCHEMA)
        return tables | Mask(pii.Policy({"card": pii.Rule("keep")})) | Rows()

    assert run_on_beam(build) == [{"card": None, "shop": "mail **********"}]
