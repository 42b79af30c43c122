import base64
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.request import ProxyHandler, build_opener

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from hushlake import HushlakeError, dp, pii, pipeline_dp
from hushlake.pipeline_dp import private_spark
from tests.engines.jobs import (
    ACTIONS,
    KEY,
    LIMITS,
    InMemoryEngine,
    SparkEngine,
    create_large_budget,
    generate_payments,
)
from tests.project import projects

pytestmark = [pytest.mark.slow, pytest.mark.server]
MASK = "*" * 10


def test_nested_cells_and_special_column_names(spark):
    mail = "'write to kim@example.com'"
    rows = spark.sql(f"""SELECT {mail} AS `a.b`, array({mail}, NULL) AS `^x$`, map('k', {mail}) AS `*`,
        named_struct('n', 1, 's', {mail}) AS `c``d`, 1.50 AS price, NULL AS nothing, DATE'2024-01-02' AS day,
        TIMESTAMP_NTZ'2024-01-02 03:04:05' AS naive, TIMESTAMP'2024-01-02 03:04:05Z' AS zoned""")
    masked, text = pii.mask(rows), f"write to {MASK}"
    assert masked.dtypes == rows.dtypes
    (masked_row,), (input_row,) = masked.collect(), rows.collect()
    assert tuple(masked_row) == (text, [text, None], {"k": text}, (1, text), *input_row[4:])


def test_unsupported_input_is_rejected_before_any_job(spark):
    opaque = spark.sql("SELECT 1 AS id, parse_json('{}') AS body")
    with pytest.raises(HushlakeError, match="Cast it to a string"):
        pii.mask(opaque)
    with pytest.raises(HushlakeError, match="one name"):
        pii.scan(spark.sql("SELECT 1 AS a, 2 AS a"))
    with pytest.raises(HushlakeError, match="Join on the person in Spark"):
        dp.PrivateTable(opaque, "id", create_large_budget()).lookup(opaque)
    spark.conf.set(setting := "spark.sql.execution.pyspark.udf.tracebackWithLocals.enabled", "true")
    try:
        with pytest.raises(HushlakeError, match="Turn it off"):
            pii.scan(opaque.select("id"))
    finally:
        spark.conf.unset(setting)


def test_project_switches_between_engines(spark, tmp_path, monkeypatch):
    monkeypatch.setattr("hushlake.sources.files.spark.TASK_BYTES", 1)
    events = projects.generate_payments(1200)
    wider = events[600:900].with_columns(contact=pl.format("kim{}@example.com", "payment_id"))
    settings = projects.PAYMENTS.format(id='id = "payment_id"')
    arrivals = [
        {"a.csv": events[:300], "b.csv": events[250:500].write_csv() + "x,y,not a time,1,0\n"},
        {"c.csv": events[500:550]},
        {"c.csv": events[500:600], "d.csv": wider, "e.csv": events[900:]},
        {},
    ]

    def load(directory, engines):
        reports = []
        for engine, files in zip(engines, arrivals, strict=True):
            project = projects.create_project(directory, f'engine = "{engine}"\n{settings}', files)
            with monkeypatch.context() as patch:
                if engine == "spark":  # The driver reads no row.
                    patch.setattr("hushlake.sources.files.reader.read_batches", None)
                reports += project.run()
        return reports, project.scan("payments").collect().drop("_source", strict=False)

    reports, lake = load(tmp_path / "mixed", ["spark", "local", "spark", "spark"])
    expected_reports, expected = load(tmp_path / "local", ["local"] * 4)
    assert reports == expected_reports
    counts = [(report.rows, report.repeats, report.rejected) for report in reports]
    assert counts == [(500, 50, 1), (50, 0, 0), (650, 0, 0), (0, 0, 0)]
    # Each project has a data key of its own, so cards are compared by the rows that share them.
    same_card = pl.col("payment_id").min().over("card").alias("card")
    assert_frame_equal(lake.with_columns(same_card), expected.with_columns(same_card))
    assert set(lake["contact"]) == {None, MASK} and not set(lake["card"]) & set(events["card"])

    project = projects.create_project(
        tmp_path / "mixed", f'engine = "spark"\n{settings}', {"f.csv": "x,y\n1,2\n"}
    )
    with pytest.raises(HushlakeError, match=r"f\.csv: It has none of the columns"):
        project.run()


def test_erasure_persists_after_policy_change(spark, tmp_path):
    events, settings = projects.generate_payments(300), projects.PAYMENTS.format(id="")
    is_erased = pl.col("card") == events["card"][0]
    project = projects.create_project(tmp_path, settings, {"a.csv": events[:200]})
    project.run()
    project.forget(events["card"][0])
    projects.edit_config(tmp_path, '"pseudonym"', '"encrypt"').rebuild("payments")
    projects.write_source_file(tmp_path, "b.csv", events[200:])
    (report,) = projects.edit_config(tmp_path, "version = 1", 'version = 1\nengine = "spark"').run()
    assert report.rows == events[200:].filter(~is_erased).height < 100


def test_erasure_applies_to_new_spark_table(spark, tmp_path):
    events, settings = projects.generate_payments(300), projects.PAYMENTS.format(id="")
    project = projects.create_project(tmp_path, settings, {"a.csv": events})
    project.run()
    project.forget(events["card"][0])
    copy = settings.replace("tables.payments", "tables.copy")
    project = projects.edit_config(tmp_path, settings, settings + copy)
    (report,) = projects.edit_config(tmp_path, "version = 1", 'version = 1\nengine = "spark"').run("copy")
    assert report.rows == project.open_table("payments").rows < 300


def test_recollected_rdd_reuses_noise(spark):
    rows = spark.sparkContext.parallelize([(n % 500, ("shop", n % 2), 1.0) for n in range(2000)], 2)
    accountant = pipeline_dp.NaiveBudgetAccountant(total_epsilon=10, total_delta=1e-4)
    private = private_spark.make_private(rows, accountant, lambda row: row[0]).map(lambda row: row[1:])
    shops = private.select_partitions(pipeline_dp.SelectPartitionsParams(1), lambda row: row[0])
    params = pipeline_dp.SumParams(1, 2, 0, 5, lambda row: row[0], lambda row: row[1])
    sums = private.sum(params, public_partitions=shops)
    with pytest.raises(HushlakeError, match="compute_budgets"):
        sums.collect()
    accountant.compute_budgets()
    offset = spark.sparkContext.broadcast(0)
    first_result = sums.mapValues(lambda total: total + offset.value).collect()
    assert first_result == sums.collect()
    assert dict(first_result) == pytest.approx({("shop", 0): 500, ("shop", 1): 500}, abs=60)  # 30 scales
    assert accountant.budget.remaining.epsilon == 0


def test_pipeline_dp_data_frames_and_private_bounds(spark):
    frame = spark.createDataFrame([(n % 500, n % 3) for n in range(1500)], "card long, shop long")
    builder = pipeline_dp.dataframes.QueryBuilder(frame, "card")
    query = builder.groupby("shop", max_groups_contributed=3, max_contributions_per_group=1).count()
    result = query.build_query().run_query(pipeline_dp.dataframes.Budget(1e4, 1e-6))
    assert result.columns == ["shop", "count"] and dict(result.collect()) == {0: 500, 1: 500, 2: 500}
    backend = pipeline_dp.SparkRDDBackend(spark.sparkContext)
    engine = pipeline_dp.DPEngine(pipeline_dp.NaiveBudgetAccountant(1, 0), backend)
    params = pipeline_dp.CalculatePrivateContributionBoundsParams(pipeline_dp.NoiseKind.LAPLACE, 1, 0, 9, 9)
    extractors = pipeline_dp.DataExtractors(lambda row: row[0], lambda row: row[1])
    bounds = engine.calculate_private_contribution_bounds(frame.rdd, params, extractors, range(3))
    assert bounds.collect() == [pipeline_dp.PrivateContributionBounds(3)]


def test_release_survives_killed_worker(cluster, tmp_path, sums_before_noise):
    from pyspark import TaskContext

    waiting, killed, events = tmp_path / "waiting", tmp_path / "killed", generate_payments()
    waiting.mkdir()

    def block_last_partitions(batches):
        """The last two partitions wait, one on each worker, while both hold the others' shuffle files."""
        task = TaskContext.get()
        if task.partitionId() >= 4:
            (waiting / f"{task.partitionId()} {task.taskAttemptId()}").touch()
            while not killed.exists():
                time.sleep(0.05)
        yield from batches

    def kill(ended):
        while len(list(waiting.iterdir())) < 2 and not ended.wait(0.05):
            pass
        executors = cluster.session.sparkContext.statusTracker()._jtracker.getExecutorInfos
        cluster.workers[0].stop(kill=True)
        while len(executors()) > 2 and not ended.wait(0.05):  # the driver counts as one
            pass
        killed.touch()

    rows = SparkEngine(cluster.session, tmp_path).from_polars(events, 6)
    query = {"by": "country", "metrics": ["count", "sum:amount:0:100"], **LIMITS}
    with ThreadPoolExecutor(1) as threads:
        killer = threads.submit(kill, ended := threading.Event())
        try:
            release = dp.PrivateTable(
                rows.mapInArrow(block_last_partitions, rows.schema), "card", create_large_budget()
            ).aggregate(**query)
        finally:
            ended.set()
        killer.result()
    assert len(list(waiting.iterdir())) > 2  # a task ran again
    spark_sums = sums_before_noise.copy()
    sums_before_noise.clear()
    assert release == InMemoryEngine().release(events, **query)
    assert spark_sums == sums_before_noise


def test_key_is_absent_from_plans_logs_and_ui(cluster, tmp_path, capsys):
    masked = pii.mask(
        SparkEngine(cluster.session, tmp_path).from_polars(generate_payments()[:300], 1), ACTIONS, key=KEY
    )
    assert masked.collect()
    masked.explain("extended")
    masked.explain("formatted")
    context = cluster.session.sparkContext
    context._jsc.sc().listenerBus().waitUntilEmpty()
    api = f"{context.uiWebUrl}/api/v1/applications/{context.applicationId}"
    get = build_opener(ProxyHandler({})).open
    pages = [json.load(get(f"{api}/{page}")) for page in ("environment", "jobs", "stages", "sql?length=999")]
    logs = [*cluster.directory.glob("driver.log"), *cluster.directory.rglob("events_*")]
    logs += [log for worker in cluster.workers for log in worker.directory.glob("work/*/*/std*")]
    outputs = [capsys.readouterr().out, str(pages), "".join(log.read_text(errors="replace") for log in logs)]
    assert len(logs) >= 4 and all("MapInArrow" in text for text in outputs)
    keys = [KEY.encode(), pii.key_from_text(KEY)]
    key_encodings = [
        form for key in keys for form in (repr(key)[2:-1], key.hex(), base64.b64encode(key).decode())
    ]
    for secret in (*key_encodings, "a key that only tests use", generate_payments()["email"][0]):
        assert not any(secret in text for text in outputs)
