import json
import os
import resource
import subprocess
import sys
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pytest

from hushlake.features import FeatureSet
from hushlake.tables import ReadOptions, list_files, read, read_batches, row_expression
from tests.project.projects import create_project
from tests.server.server_process import Server


@pytest.mark.slow
def test_exceeded_limit_is_named_in_error(tmp_path):
    script = Path(__file__).with_name("oversized.py")
    environment = os.environ | {"POLARS_MAX_THREADS": "2", "OMP_NUM_THREADS": "2"}  # Stacks use memory too.
    process = subprocess.run([sys.executable, script], cwd=tmp_path, env=environment, capture_output=True)
    assert process.returncode == 0, process.stderr.decode()
    messages = json.loads(process.stdout)
    assert messages
    assert {limit: message for limit, message in messages.items() if limit not in message} == {}


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="only Linux can cap another process")
def test_memory_limited_server_rejects_oversized_requests(tmp_path):
    with Server(create_project(tmp_path / "project", "[tables.notes]\n")) as server:
        resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (2 << 30, 2 << 30))
        resource.prlimit(server.process.pid, resource.RLIMIT_CPU, (60, 60))
        bodies = {
            "6,291,456 bytes": b" " * (7 << 20),
            "50,000 events": json.dumps([{"n": 1}] * 50_001),
            "20,000 distinct keys": json.dumps([{f"key_{n}": 1} for n in range(50_000)]),
            "10,000 distinct nested keys": json.dumps([{"n": {f"key_{n}": 1 for n in range(300_000)}}]),
            "64 levels": "[" + '{"n":' * 70 + "1" + "}" * 70 + "]",
            "stored": json.dumps([{"n": 1}]),
        }
        for limit, body in bodies.items():
            assert limit in server.client().post("/v1/tables/notes/events", content=body).text


def test_sql_at_limits_is_accepted():
    frame = pl.DataFrame({"n": [-1]})
    for sql in (
        "abs(" * 25 + "n" + ")" * 25,
        "coalesce(" * 25 + "-n" + ", 0)" * 25,
        "n" + " + 0" * 97 + " + 2",
    ):
        assert frame.select(row_expression(sql, frame.schema)).item() == 1
    chain = "".join(f", a{n} + 1 AS a{n + 1}" for n in range(50))
    assert len(FeatureSet.from_sql(f"SELECT COUNT(*) OVER (ORDER BY n) AS a0{chain} FROM t").names) == 51


def test_sparse_json_yields_small_batches(tmp_path, monkeypatch):
    monkeypatch.setattr("hushlake.tables.json.reader._PART_ROWS", 50)
    monkeypatch.setattr("hushlake.tables.json.reader._BATCH_CELLS", 5000)
    (tmp_path / "t.json").write_text(json.dumps([{f"key_{n}": n} for n in range(300)]))
    batches = list(read_batches(list_files(tmp_path)[0], ReadOptions()))
    assert [batch.frame.shape for batch in batches] == [(50, 50)] * 6
    assert read(tmp_path).sum().row(0) == tuple(range(300))


def test_dictionary_encoded_parquet_yields_small_batches(tmp_path):
    notes = pa.DictionaryArray.from_arrays([0] * 100_000, ["x" * 100_000])
    pyarrow.parquet.write_table(pa.table({"note": notes}), tmp_path / "t.parquet", store_schema=False)
    assert next(read_batches(list_files(tmp_path)[0], ReadOptions())).frame.height < 1000
