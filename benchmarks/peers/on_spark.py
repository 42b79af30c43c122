"""Jobs in a warm local Spark, from Parquet to the result: on_spark.py DIRECTORY {JOB: [SMALL_FILE, FILE]}

Each tool first runs on the small file, so that starting Java, Python workers and models is not timed.
"""

import json
import os
import sys
import time
from functools import partial

import pyspark
from pipeline_dp_program import aggregate
from pyspark.sql import SparkSession


def release_with_hushlake(rows):
    from hushlake import dp

    table = dp.PrivateTable(rows, "person", dp.Budget(1, 1e-6))
    bounds = {"max_partitions_contributed": 4, "max_contributions_per_partition": 2}
    return table.aggregate(
        "merchant", ["count", "sum:amount:0:200", "mean:amount:0:200"], **bounds
    ).table.height


def release_from_rdd(module, rows):
    partitions = aggregate(module, lambda library: library.SparkRDDBackend(spark.sparkContext), rows.rdd)
    return len(partitions.collect())


def release_with_tumult(rows):
    """The cheapest way to the three figures: a count and a sum, whose ratio is the mean."""
    from tmlt import analytics as tumult

    session = tumult.Session.from_dataframe(
        tumult.ApproxDPBudget(1, 1e-6), "rows", rows, tumult.AddRowsWithID("person")
    )
    bounded = tumult.QueryBuilder("rows").enforce(tumult.MaxGroupsPerID("merchant", 4))
    bounded = bounded.enforce(tumult.MaxRowsPerGroupPerID("merchant", 2))
    # Merchants are given as public, which spares Tumult a third query to select them.
    groups = bounded.groupby(tumult.KeySet.from_dict({"merchant": list(range(1000))}))
    queries = [groups.count(), groups.sum("amount", low=0.0, high=200.0)]
    return min(len(session.evaluate(query, tumult.ApproxDPBudget(0.5, 0)).collect()) for query in queries)


def mask_with_hushlake(rows):
    from hushlake import pii

    return count_masked_cells(pii.mask(rows))


def mask_with_presidio(rows):
    from pyspark.sql.functions import udf

    def mask(text):
        import presidio_analyzer

        if not hasattr(presidio_analyzer, "cached_engine"):  # one engine for each Python worker
            presidio_analyzer.cached_engine = presidio_analyzer.AnalyzerEngine()
        for span in presidio_analyzer.cached_engine.analyze(text, language="en"):
            text = text[: span.start] + "*" * (span.end - span.start) + text[span.end :]
        return text

    return count_masked_cells(rows.select(udf(mask, "string", useArrow=False)("text").alias("text")))


def count_masked_cells(rows):
    return rows.selectExpr("count_if(contains(text, '**'))").first()[0]


JOBS = {
    "hushlake_release": release_with_hushlake,
    "tumult_release": release_with_tumult,
    "hushlake_mask": mask_with_hushlake,
    "presidio_mask": mask_with_presidio,
}
JOBS |= {module: partial(release_from_rdd, module) for module in ("pipeline_dp", "hushlake.pipeline_dp")}

os.environ["PYSPARK_PYTHON"] = sys.executable
settings = {
    "spark.driver.memory": "4g",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.host": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.log.level": "ERROR",
    "spark.sql.shuffle.partitions": str(2 * os.cpu_count()),
    "spark.sql.warehouse.dir": sys.argv[1],
}
spark = SparkSession.builder.master("local[*]").config(map=settings).getOrCreate()
results = {"spark": pyspark.__version__}
for name, (small, large) in json.loads(sys.argv[2]).items():
    JOBS[name](spark.read.parquet(small))
    start = time.perf_counter()
    count = JOBS[name](spark.read.parquet(large))
    results[name] = {"seconds": time.perf_counter() - start, "count": count}
spark.stop()
print(json.dumps(results))
