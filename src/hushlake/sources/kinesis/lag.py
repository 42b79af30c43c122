"""How far behind each shard is, from its stored checkpoint alone, so that `status` needs no AWS login."""

import time
from collections.abc import Mapping
from typing import Any

from hushlake.config.stream import KinesisStream
from hushlake.sources.kinesis.checkpoints import get_stored_checkpoints


def describe_lag(
    partitions: Mapping[str, Mapping[str, Any]], stream: KinesisStream | None
) -> tuple[dict[str, int], list[str]]:
    """Return the lag in seconds by checkpoint name, and a warning if one exceeds half of the retention."""
    lags, late_count = {}, 0
    for checkpoint in get_stored_checkpoints(partitions, stream.name).values() if stream else ():
        if checkpoint.read_until and not checkpoint.is_finished:
            lags[checkpoint.name] = max(0, round(time.time() - checkpoint.read_until))
            late_count += lags[checkpoint.name] > checkpoint.retention_seconds / 2
    if not late_count:
        return lags, []
    return lags, [
        f"the stream is up to {max(lags.values()) // 3600} hours behind, over half of its retention; "
        "run `hushlake run` or `hushlake stream` before records expire"
    ]
