"""Tumult Analytics' sums by region. Argument: a JSON list of jobs. Prints each job's sums per repetition.

Each row is a person's total in a region, and `get_bounds` chooses their bounds. It cannot choose the regions
per person, so it gets the true 95th percentile for free.
"""

import json
import os
import sys

from pyspark.sql import SparkSession
from tmlt.analytics import AddMaxRows, KeySet, PureDPBudget, QueryBuilder, Session

os.environ["PYSPARK_PYTHON"] = sys.executable
settings = {
    "spark.ui.enabled": "false",
    "spark.sql.shuffle.partitions": "1",
    "spark.driver.host": "127.0.0.1",
}
spark = SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()
spark.sparkContext.setLogLevel("ERROR")


def release_sums(totals, regions, epsilon, max_regions):
    session = Session.from_dataframe(PureDPBudget(epsilon), "totals", totals, AddMaxRows(max_regions))
    (bounds,) = session.evaluate(
        QueryBuilder("totals").get_bounds("amount"), PureDPBudget(0.2 * epsilon)
    ).collect()
    query = (
        QueryBuilder("totals").groupby(KeySet.from_dict({"region": regions})).sum("amount", *sorted(bounds))
    )
    return [total for _, total in sorted(session.evaluate(query, session.remaining_privacy_budget).collect())]


def run_job(path, regions, epsilon, repeat):
    rows = (
        spark.read.parquet(path).groupBy("person", "region").sum("amount").toDF("person", "region", "amount")
    )
    max_regions = int(rows.groupBy("person").count().approxQuantile("count", [0.95], 0.001)[0])
    rank = "row_number() OVER (PARTITION BY person ORDER BY hash(person, region)) AS rank"
    totals = rows.selectExpr("*", rank).where(f"rank <= {max_regions}").select("region", "amount").cache()
    return [release_sums(totals, regions, epsilon, max_regions) for _ in range(repeat)]


print(json.dumps({"jobs": [run_job(**job) for job in json.loads(sys.argv[1])]}))
