"""The stage that Spark workers receive survives pickling, and transforms as the driver's pipeline does."""

import pickle
import shutil

import polars as pl
from polars.testing import assert_frame_equal

from hushlake.ingest.streaming import StreamingIngestor
from hushlake.tables import RawBatch
from hushlake.transform.transformer import SourceBatch
from tests.project.projects import create_project, edit_config

VISITS = """
[tables.visits]
source = "in"
person = "guest"
time = "seen_at"

[tables.visits.columns]
guest = { type = "text", action = "keep" }
seen_at = { type = "timestamp" }
spend = { type = "float" }
"""
HISTORY = "guest,seen_at,spend\ng1,2025-01-01T00:00:00Z,1\ng2,2025-01-01T00:00:00Z,2\n"


def test_pickled_stage_gives_the_same_batch_and_plan(tmp_path):
    project = create_project(tmp_path, VISITS, {"1.csv": HISTORY})
    project.run()
    project.forget("g1")
    # The tombstone now predates the policy, so the stage itself must apply it to the raw values.
    project = edit_config(tmp_path, 'action = "keep"', 'action = "pseudonym"')
    project.rebuild("visits")
    frame = pl.DataFrame(
        {
            "guest": ["g1", "g2", "g3"],
            "seen_at": ["2025-01-01T00:00:00Z"] * 3,
            "spend": ["1", "2", "free"],
            "note": [None, "write to kim@example.org today", None],
        }
    )
    with StreamingIngestor(project, "visits", "test") as live:
        pipeline = live.get_pipeline()
        batch = SourceBatch.from_raw_batch(RawBatch(frame, pl.int_range(3, eager=True)), "feed", live.plan)
        pickled_stage = pickle.dumps(pipeline.create_detached_stage())
        expected = pipeline.prepare(batch)
    shutil.rmtree(tmp_path / "lake" / "_erasures")  # A worker does not read the tombstones from the lake.

    for _ in range(2):  # The second pickle is of a stage whose caches are filled.
        stage = pickle.loads(pickled_stage)
        actual = stage.transform(batch, has_scoring=False)
        assert [rows["_row"].to_list() for rows in (actual.dropped, actual.events, actual.rejected)] == [
            [0],
            [1],
            [2],
        ]
        assert "kim@" not in actual.events["note"].item() and actual.events["guest"].item() != "g2"
        for name in ("events", "rejected", "dropped"):
            assert_frame_equal(getattr(actual, name), getattr(expected, name))
        assert actual.masked_counts == expected.masked_counts
        assert stage.plan.columns == pipeline.plan.columns
        pickled_stage = pickle.dumps(stage)
