"""The states of a streaming table's cached pipeline."""

import pytest

from hushlake.ingest.pipeline_cache import PipelineState
from hushlake.ingest.streaming import StreamingIngestor
from hushlake.lake import Journal
from tests.project.projects import create_project
from tests.project.test_changed_rows import ORDERS, send_events


def test_pipeline_is_reused_until_it_is_stale_or_a_batch_fails(tmp_path, monkeypatch):
    first, second = ({"buyer": "u", "order_id": order_id} for order_id in "ab")
    with StreamingIngestor(create_project(tmp_path, ORDERS), "orders", "test", interval_seconds=999) as live:
        cache, states_during_append = live.pipeline_cache, []
        assert cache.state is PipelineState.UNLOADED
        live.open("feed")
        pipeline = live.get_pipeline()
        assert send_events(live, [first], 0) == ["stored"]
        assert cache.state is PipelineState.READY and live.get_pipeline() is pipeline

        def fail_append(*_):
            states_during_append.append(cache.state)
            raise RuntimeError

        with monkeypatch.context() as patch, pytest.raises(RuntimeError):
            patch.setattr(Journal, "append", fail_append)
            send_events(live, [second], 1)
        assert states_during_append == [PipelineState.UPDATING] and cache.state is PipelineState.FAILED
        assert send_events(live, [first, second], 1) == ["repeat", "stored"]

        live.reload()
        assert cache.state is PipelineState.STALE
        with live.try_lock_pipeline() as is_ready:
            assert not is_ready
