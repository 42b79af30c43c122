import gc
import os
import subprocess
import sys
import tempfile

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from hushlake import HushlakeError, pii
from hushlake.engines import batching, memory, streamed, to_dataset
from hushlake.engines.files import buffer_batches, read_or_stream
from hushlake.engines.local import LocalDataset
from hushlake.engines.spill import Spill
from hushlake.tables import ReadOptions, concat_untyped, read
from tests.engines.jobs import WINDOWS, SpillingEngine, generate_payments
from tests.project import projects


@pytest.fixture(autouse=True)
def low_memory_limit(monkeypatch, tmp_path):
    monkeypatch.setenv("HUSHLAKE_MEMORY", "64KB")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


def count_rows_by_key(frame):
    return frame.group_by("key").len().with_columns(batch=pl.lit(frame.height, pl.Int64))


@pytest.mark.parametrize(
    "keys",
    [
        pl.Series([0.0, -0.0, float("nan"), -float("nan"), None, 1.5]),
        pl.Series(["a", "b", None, ""], dtype=pl.Categorical),
        pl.Series(range(500)),
    ],
)
def test_rows_with_equal_keys_share_a_batch(keys):
    frame = pl.concat([keys.to_frame("key")] * (6000 // len(keys)))
    rows = to_dataset(SpillingEngine().from_polars(frame)).map_by_key(["key"], count_rows_by_key)
    assert not isinstance(rows, LocalDataset)
    assert rows.collect().drop("batch").sort("key").equals(frame.group_by("key").len().sort("key"))


def test_oversized_bucket_is_split_recursively(monkeypatch):
    monkeypatch.setattr(streamed, "_BUCKETS", 4)
    frame = pl.DataFrame({"key": [*range(1, 20_000), *[0] * 3000]})
    batch_sizes = (
        to_dataset(SpillingEngine().from_polars(frame)).map_by_key(["key"], count_rows_by_key).collect()
    )
    assert (batch_sizes.height, batch_sizes["len"].max()) == (20_000, 3000)
    assert batch_sizes["batch"].max() < 3500 and batch_sizes["batch"].median() < 1300


def test_input_within_memory_limit_is_one_batch(monkeypatch):
    monkeypatch.setenv("HUSHLAKE_MEMORY", "1.5 GiB")
    batch_sizes = to_dataset(SpillingEngine().from_polars(generate_payments())).map(
        lambda frame: frame.select(pl.len())
    )
    assert batch_sizes.collect().item() == generate_payments().height


@pytest.mark.parametrize(
    "parts",
    [
        [[0.5], [1, 2**60 + 1]],
        [[1], [1, -(2**60) - 1], [0.5]],
        [[1], pl.Series([1, 2**63 + 5], dtype=pl.UInt64)],
        [[1], [0.5], ["a"], [None]],
        [[{"a": 1}], [{"^b$": None}, {"^b$": "x"}]],
        [[[1]], [[], None, ["x"]]],
        [[[{"a": 1}]], [[None], [{"b": []}, {"b": [0.5]}]], pl.Series([[]], dtype=pl.List(pl.Int64))],
    ],
)
def test_mixed_type_batches_spill_losslessly(parts):
    """The first cell of each batch is not enough to infer the batch's type."""
    frames = [pl.DataFrame({"^n$": pl.concat([pl.Series(part)] * 1100, rechunk=True)}) for part in parts]
    rows = buffer_batches(iter(frames))
    assert not isinstance(rows, LocalDataset)
    assert_frame_equal(
        rows.collect().rename({"^n$": "n"}), concat_untyped(frames).rename({"^n$": "n"}), check_exact=True
    )


def test_spill_file_is_unnamed_and_encrypted(tmp_path):
    spill = Spill([(0, batching.pack(generate_payments()))])
    assert not list(tmp_path.iterdir())
    stored, value = os.pread(spill._file.fileno(), 1 << 24, 0), generate_payments()["email"][0].encode()
    assert value in next(spill.read(0)) and len(stored) == spill.sizes[0] and value not in stored


LOW_MEMORY_SCRIPT = """
import os, polars as pl
os.environ["POLARS_OOC_MEMORY_BUDGET_FRACTION"] = "0.000001"
pl.Config.reload_env_vars()
del os.environ["POLARS_OOC_MEMORY_BUDGET_FRACTION"]
{}
pl.LazyFrame().select(n=pl.int_range(1_000_000)).select(pl.col("n").hash()).sort("n").collect()
os._exit(0)
"""


@pytest.mark.slow
@pytest.mark.parametrize(("line", "spills"), [("", True), ("import hushlake.tables", False)])
def test_polars_spilling_is_disabled(line, spills, tmp_path, monkeypatch):
    monkeypatch.setenv("POLARS_OOC_SPILL_DIR", str(tmp_path / "polars"))
    subprocess.run([sys.executable, "-c", LOW_MEMORY_SCRIPT.format(line)], check=True)
    assert any(tmp_path.glob("polars/*")) == spills


def test_failed_job_releases_spill():
    def fail(frame):
        if frame.height:
            raise HushlakeError("no")
        return frame

    with pytest.raises(HushlakeError):
        to_dataset(SpillingEngine().from_polars(generate_payments()[:600])).map_by_key(
            ["card"], fail
        ).collect()
    gc.collect()
    assert not any(isinstance(instance, Spill) for instance in gc.get_objects())


def test_lazy_result_supports_head_filter_and_sink(tmp_path):
    frame = pl.DataFrame({"^a$": range(4000), "b": 1})
    rows = to_dataset(SpillingEngine().from_polars(frame)).map(lambda batch: batch).to_native()
    odd = pl.selectors.by_name("^a$").as_expr() % 2 == 1
    for query in (lambda q: q.head(700).filter(odd), lambda q: q.filter(odd).head(9).select("b")):
        assert query(rows).collect().equals(query(frame.lazy()).collect())
    assert rows.select(pl.len()).collect().item() == 4000
    pii.mask(SpillingEngine().from_polars(frame)).sink_parquet(tmp_path / "out.parquet")
    assert pl.read_parquet(tmp_path / "out.parquet").equals(frame)


@pytest.mark.slow
def test_features_command_above_memory_limit(cli, tmp_path):
    generate_payments().write_csv(tmp_path / "in.csv")
    (tmp_path / "card.sql").write_text(WINDOWS.sql)
    process = cli("features", "in.csv", "--sql", "card.sql", "-o", "out.parquet")
    assert "3,000 rows" in process.stdout + process.stderr
    assert pl.read_parquet(tmp_path / "out.parquet").equals(WINDOWS.backfill(read(tmp_path / "in.csv")))


@pytest.mark.slow
def test_project_release_above_memory_limit(tmp_path, monkeypatch, sums_before_noise):
    events, spills = projects.generate_payments(600), []
    limits = "max_partitions_contributed = 1\nmax_contributions_per_partition = 600\n"
    settings = projects.PAYMENTS.format(id="") + f'[releases.all]\ntable = "payments"\nepsilon = 1\n{limits}'
    project = projects.create_project(tmp_path, settings, {"a.csv": events})
    project.run()
    monkeypatch.setattr(streamed, "Spill", lambda parts: spills.append(parts) or Spill(parts))
    assert project.release("all").table["count"].to_list() == [600] and spills


def test_late_type_mismatch_stops_stream(tmp_path):
    pl.DataFrame({"n": range(5000)}).write_csv(tmp_path / "a.csv")
    (tmp_path / "b.csv").write_text("N\n1\nsecret\n")
    rows = read_or_stream(str(tmp_path), ReadOptions(header=True), ["n"])
    assert rows.collect_schema() == {"n": pl.Int64}
    with pytest.raises(HushlakeError, match=r"row 2 of b\.csv") as raised:
        rows.collect()
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize("setting", ["lots", "4", "0GB"])
def test_invalid_memory_size_is_rejected(setting, monkeypatch):
    monkeypatch.setenv("HUSHLAKE_MEMORY", setting)
    with pytest.raises(HushlakeError, match="such as 4GB"):
        memory.get_memory_budget()


def test_worker_with_other_polars_version_is_rejected(monkeypatch):
    hashing = batching.HashPartitioner(["card"], 4)
    monkeypatch.setattr(pl, "__version__", "9.9")
    with pytest.raises(HushlakeError, match="one version"):
        hashing(generate_payments())
