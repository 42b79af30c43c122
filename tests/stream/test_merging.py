import numpy as np
import polars as pl
import pytest

from hushlake.sources.streams.time_alignment import EventTimeAligner
from hushlake.transform.transformer import REJECTED_SCHEMA, MaskedBatch


@pytest.mark.parametrize("seed", range(8))
def test_partitions_merge_in_time_order_and_offsets_match_output(seed):
    rng, count = np.random.default_rng(seed), 300
    times = {source: np.arange(count) * 10 + rng.integers(0, 5, count) for source in "abc"}
    times["a"][::50], times["b"][7::50] = 10**12, -(10**12)
    merger, read_counts, emitted, newest = EventTimeAligner("abc", "t"), dict.fromkeys("abc", 0), [], 0
    while lagging := [source for source in "abc" if read_counts[source] < count]:
        source = rng.choice(lagging).item()
        rows = np.arange(read_counts[source], min(read_counts[source] + rng.choice([1, 5, 200]), count))
        read_counts[source] += len(rows)
        events = pl.DataFrame({"_source": source, "_row": rows, "t": times[source][rows]})
        bad = pl.col("_row") % 40 == 39
        rejected = events.filter(bad).with_columns(reason=pl.lit("bad")).select(REJECTED_SCHEMA.names())
        out, offsets = merger.advance(
            MaskedBatch(events.remove(bad), rejected, {}),
            read_counts,
            [s for s in "abc" if read_counts[s] < count],
        )
        emitted += [*out.events.select("_source", "_row").rows(), *out.rejected.drop("reason").rows()]
        assert sorted(emitted) == [(source, row) for source in "abc" for row in range(offsets[source])]
        if out.events.height and (typical_times := [t for t in out.events["t"] if abs(t) < 10**6]):
            assert min(typical_times) >= newest - 200
            newest = max(newest, *typical_times)
    assert len(emitted) == 3 * count
