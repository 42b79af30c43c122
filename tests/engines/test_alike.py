"""Run each test on every engine, and compare with the in-memory result."""

from datetime import timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from hushlake import dp, pii
from hushlake.engines import batching
from hushlake.features import RecordGroup, point_in_time
from tests.engines import jobs
from tests.engines.jobs import LIMITS, WINDOWS, InMemoryEngine, generate_payments

pytestmark = pytest.mark.slow
SPARK = pytest.param("spark", marks=pytest.mark.server)
every_engine = pytest.mark.parametrize("engine", ["spilling", SPARK, "beam"], indirect=True)
dataframe_engines = pytest.mark.parametrize("engine", ["spilling", SPARK], indirect=True)


@pytest.fixture
def engine(request, monkeypatch, tmp_path):
    if request.param == "spark":
        return jobs.SparkEngine(request.getfixturevalue("spark"), tmp_path)
    if request.param == "beam":
        pytest.importorskip("apache_beam")
        monkeypatch.setattr("hushlake.engines.beam.BATCH_ROWS", 500)
        monkeypatch.setattr(batching, "BATCH_BYTES", 1)
        return jobs.BeamEngine()
    monkeypatch.setenv("HUSHLAKE_MEMORY", "300KB")
    return jobs.SpillingEngine()


@every_engine
def test_masking(engine):
    expected = InMemoryEngine().mask(generate_payments())
    assert expected["note"].str.contains("**", literal=True).any()
    assert_frame_equal(
        engine.mask(generate_payments()), expected, check_row_order=isinstance(engine, InMemoryEngine)
    )


@every_engine
@pytest.mark.parametrize("public", [True, False])
def test_sums_before_noise(engine, public, sums_before_noise):
    shops = generate_payments()["merchant"].unique().sort().to_list()
    metrics = ["count", "mean:amount:0:200"]
    if public:
        metrics += ["people", dp.quantiles("amount", 0.5, (0, 200)), "sum:amount AS all:0:50"]
    options = {"public_partitions": [*shops[:-2], "nowhere"] if public else None, **LIMITS}
    expected = InMemoryEngine().release(generate_payments(), "merchant", metrics, **options)
    expected_sums = sums_before_noise.copy()
    sums_before_noise.clear()
    assert engine.release(generate_payments(), "merchant", metrics, **options) == expected
    assert sums_before_noise == expected_sums
    assert 0 < expected.table["count"].sum() <= 4 * generate_payments()["card"].n_unique()


@every_engine
def test_empty_input_adds_noise_to_each_public_partition(engine, sums_before_noise):
    release = engine.release(generate_payments().clear(), "country", public_partitions=["a", "b"], **LIMITS)
    assert release.table.select("country", "count").rows() == [("a", 0), ("b", 0)]
    assert [0, 0] in sums_before_noise


@dataframe_engines
def test_privately_chosen_bounds(engine, sums_before_noise):
    table = dp.PrivateTable(engine.from_polars(generate_payments()), "card", jobs.create_large_budget())
    in_memory_table = dp.PrivateTable(generate_payments(), "card", jobs.create_large_budget())
    query = {
        "metrics": ["count", "sum:amount", "mean:amount"],
        "public_partitions": range(24),
        "noise": "laplace",
    }
    release = table.aggregate("hour(paid_at)", **query)
    assert release == in_memory_table.aggregate("hour(paid_at)", **query)
    assert_frame_equal(table.true_values(release), in_memory_table.true_values(release))


@dataframe_engines
def test_scanning(engine):
    actual, expected = pii.scan(engine.from_polars(generate_payments())), pii.scan(generate_payments())
    assert_frame_equal(actual.drop("reason"), expected.drop("reason"))


@dataframe_engines
def test_backfill(engine):
    actual = engine.to_polars(WINDOWS.backfill(engine.from_polars(generate_payments())))
    assert_frame_equal(actual, WINDOWS.backfill(generate_payments()), check_exact=True)


@dataframe_engines
@pytest.mark.parametrize("local_labels", [False, True])
def test_point_in_time_join(engine, local_labels):
    history = generate_payments().select(pl.col("payment_id").alias("id") % 40, "paid_at", "amount")
    labels = generate_payments()[:300].select(
        id=pl.when(pl.col("card").is_not_null()).then(pl.col("payment_id") % 45).cast(pl.String), at="paid_at"
    )
    group = RecordGroup("spend", "id", "paid_at", history.schema, ttl=timedelta(hours=9))
    engine_labels = labels if local_labels else engine.from_polars(labels)
    actual = point_in_time(engine_labels, engine.from_polars(history), group, time="at")
    actual = actual if local_labels and isinstance(engine, jobs.SpillingEngine) else engine.to_polars(actual)
    expected = point_in_time(labels, history, group, time="at")
    assert 0 < expected["amount"].null_count() < 200
    assert_frame_equal(actual, expected, check_exact=True)
