"""Time window SQL in a warm local Spark, from a cached table to a no-op sink. Arguments: FILE SQL RUNS."""

import json
import os
import sys
import time

from pyspark.sql import SparkSession

path, sql, runs = sys.argv[1:]
settings = {
    "spark.driver.memory": "6g",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.host": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.log.level": "ERROR",
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.shuffle.partitions": str(4 * os.cpu_count()),
}
spark = SparkSession.builder.master("local[*]").config(map=settings).getOrCreate()
payments = spark.read.parquet(path).cache()
payments.count()
payments.createOrReplaceTempView("payments")
# Spark's aliases do not reach across window functions, so the ratios get a SELECT of their own.
windows, ratios = json.loads(sql)
features = spark.sql(f"SELECT *, {ratios} FROM ({windows})").drop("amount")
(total,) = features.selectExpr("sum(avg_amt_last_1w)").first()  # also warms the JVM
times = []
for _ in range(int(runs)):
    start = time.perf_counter()
    features.write.format("noop").mode("overwrite").save()
    times.append(time.perf_counter() - start)
spark.stop()
print(json.dumps({"seconds": min(times), "total": total}))
