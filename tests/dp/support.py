"""Helpers for the tests of `hushlake.dp`."""

import numpy as np
import polars as pl

from hushlake import dp

HUGE_EPSILON = 10**12
"""An epsilon at which the noise is far below one grid step."""


def create_private_table(rows, epsilon=HUGE_EPSILON, delta=1e-6, **options):
    frame = pl.DataFrame(rows) if isinstance(rows, dict) else rows
    return dp.PrivateTable(frame, "person", dp.Budget(epsilon, delta), **options)


def build_limits(partitions, rows):
    return {"max_partitions_contributed": partitions, "max_contributions_per_partition": rows}


def get_rows(release):
    """Return the release's rows as tuples of keys and metrics, without intervals."""
    return list(
        zip(*(release.table.get_column(name) for name in release.keys + release.columns), strict=True)
    )


def generate_purchases(people=300, shops=5, rows=3000, seed=0):
    random = np.random.default_rng(seed)
    activity = random.lognormal(0, 1, people)
    return pl.DataFrame(
        {
            "person": random.choice(people, rows, p=activity / activity.sum()),
            "shop": random.integers(0, shops, rows),
            "amount": random.uniform(0, 100, rows).round(2),
        }
    )


def create_identical_partitions(amounts, partition_count):
    """Repeat `amounts` in each partition, with one person per row, so that one release yields many
    samples.
    """
    row_count = len(amounts) * partition_count
    shops = np.repeat(np.arange(partition_count), len(amounts))
    return pl.DataFrame(
        {
            "person": np.arange(row_count),
            "shop": shops,
            "amount": np.tile(np.array(amounts, float), partition_count),
        }
    )


def make_unreadable(frame):
    """Return `frame` as a LazyFrame that fails the test if a row is read."""

    def read(batch):
        raise AssertionError("rows were read")

    return frame.lazy().map_batches(read, schema=frame.schema)
