"""`verify` on one key whose events arrive out of order."""

import random

import polars as pl
import pytest

from hushlake.ingest.streaming import StreamingIngestor
from hushlake.verify import features, replay
from tests.governance.test_verify import rewrite_columns
from tests.project.projects import create_trained_project, edit_config, generate_payments
from tests.project.test_live import ingest_as_json

pytestmark = pytest.mark.slow


def test_logged_batches_explain_every_late_event_without_a_search(tmp_path, monkeypatch):
    events, rng = generate_payments(1800), random.Random(1)
    create_trained_project(tmp_path, events[:1200])
    project = edit_config(tmp_path, 'time = "paid_at"', 'time = "paid_at"\nlateness = "30d"')
    shuffled = (
        events[1200:].with_columns(card=pl.lit(events["card"][0])).sample(fraction=1, shuffle=True, seed=2)
    )
    with StreamingIngestor(project, "payments", "test") as live:
        offset = live.open("feed") or 0
        while offset < shuffled.height:
            ingest_as_json(live, batch := shuffled.slice(offset, rng.choice([1, 1, 3, 80])), offset)
            offset += batch.height
    with monkeypatch.context() as patch:
        patch.setattr(replay, "_MAX_REPLAYED_ROWS", 0)
        (finding,) = features.check(project, "fraud")
    assert finding.status == "ok" and "before late events did" in finding.detail

    is_tampered = pl.col("_row") == 5
    rewrite_columns(
        project, "_decisions/fraud", (pl.col("avg_1w") + is_tampered.cast(pl.Float64)).alias("avg_1w")
    )
    assert any("Skew: 1 decisions" in finding.detail for finding in features.check(project, "fraud"))
