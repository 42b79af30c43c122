"""The same jobs on each engine, behind one interface: Polars tables in and out."""

import tempfile
from functools import cache
from pathlib import Path

import polars as pl

from hushlake import dp, pii, synthetic
from hushlake.features import FeatureSet

KEY = "a-key-that-no-log-may-show-5d1c"
ACTIONS = {"card": "pseudonym", "EMAIL": "encrypt"}
WINDOWS = FeatureSet.from_sql("""
SELECT payment_id, paid_at, COUNT(*) OVER day AS n, AVG(amount) OVER day AS mean,
       SUM(amount) OVER shop AS takings, amount / mean AS ratio
FROM payments
WINDOW day AS (PARTITION BY card ORDER BY paid_at RANGE INTERVAL '1' DAY PRECEDING),
       shop AS (PARTITION BY merchant, country ORDER BY paid_at RANGE INTERVAL '3' DAY PRECEDING)
""")
LIMITS = {"max_partitions_contributed": 2, "max_contributions_per_partition": 2}


@cache
def generate_payments(rows=3000):
    """Return payments out of time order, with tied timestamps and null keys."""
    events = synthetic.with_details(synthetic.payments(rows, cards=rows // 15, days=10))
    return events.sample(fraction=1, shuffle=True, seed=0).select(
        "payment_id",
        "email",
        "note",
        "merchant",
        "country",
        "amount",
        paid_at=pl.col("paid_at").dt.truncate("6h"),
        card=pl.when(pl.int_range(pl.len()) % 97 > 0).then("card"),
    )


def create_large_budget():
    return dp.Budget(50, 1e-3)


class InMemoryEngine:
    """The reference engine, whose results the other engines must match."""

    def from_polars(self, frame):
        return frame

    def to_polars(self, table):
        return table

    def mask(self, frame):
        return self.to_polars(pii.mask(self.from_polars(frame), ACTIONS, key=KEY))

    def release(self, frame, *args, **options):
        return dp.PrivateTable(self.from_polars(frame), "card", create_large_budget()).aggregate(
            *args, **options
        )


class SpillingEngine(InMemoryEngine):
    def from_polars(self, frame):
        return pl.concat(part.lazy() for part in frame.iter_slices(250)) if len(frame) else frame.lazy()

    def to_polars(self, table):
        assert isinstance(table, pl.LazyFrame)
        return table.collect()


class SparkEngine(InMemoryEngine):
    def __init__(self, session, directory):
        self.session, self.directory = session, directory

    def from_polars(self, frame, parts=3):
        """Spark reads the largest file first, so padding fixes the files' order."""
        directory = Path(tempfile.mkdtemp(dir=self.directory))
        for part, rows in enumerate(frame.iter_slices(len(frame) // parts + 1) if len(frame) else [frame]):
            rows.write_parquet(directory / f"{part}.parquet", metadata={"pad": " " * 40_000 * (parts - part)})
        self.session.conf.set("spark.sql.files.minPartitionNum", 2 * parts)
        return self.session.read.parquet(str(directory))

    def to_polars(self, table):
        zoned = pl.col(pl.Datetime("us", "*")).dt.convert_time_zone("UTC")
        return pl.DataFrame(table.toArrow()).with_columns(zoned)


class BeamEngine:
    def run(self, frame, transform):
        import apache_beam as beam

        tables = [part.to_arrow() for part in frame.iter_slices(1000)]
        return run_on_beam(lambda pipeline: pipeline | beam.Create(tables) | transform)

    def mask(self, frame):
        from hushlake.beam import Mask

        return pl.concat(self.run(frame, Mask(ACTIONS, key=lambda: KEY)))

    def release(self, frame, *args, **options):
        from hushlake.beam import Aggregate

        (release,) = self.run(
            frame, Aggregate(frame.schema, "card", create_large_budget(), *args, buckets=5, **options)
        )
        return release


ELEMENTS = []


def _collect_element(element):
    ELEMENTS.append(element)


def create_beam_pipeline(*flags, **options):
    import apache_beam as beam
    from apache_beam.runners.portability.fn_api_runner import FnApiRunner

    return beam.Pipeline(runner=FnApiRunner(**options), argv=list(flags))


def run_on_beam(build, **options):
    """Run `build(pipeline)` and return the elements of the resulting PCollection."""
    import apache_beam as beam

    ELEMENTS.clear()
    with create_beam_pipeline(**options) as pipeline:
        build(pipeline) | beam.Map(_collect_element)
    return list(ELEMENTS)
