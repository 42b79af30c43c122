"""`engine = "spark"`: workers read, type and mask a table's files, and the driver gets only masked rows.

The driver remains the table's one writer. It takes the batches in the files' order, so that duplicates,
arrival numbers, scores and the commit are as on the local engine.
"""

import os
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial

from pyspark import SparkConf, SparkContext
from pyspark.sql import SparkSession

from hushlake.catalog.table_plan import TablePlan
from hushlake.engines.spark import check_logging
from hushlake.engines.spark_tasks import get_parallelism, run_tasks_in_order
from hushlake.errors import HushlakeError, require_extra
from hushlake.ingest.pipeline import IngestPipeline
from hushlake.sources.files.checkpoints import FileCheckpoint, PendingFile
from hushlake.sources.files.reader import join_small_batches
from hushlake.transform.row_order import is_ordered_by_id
from hushlake.transform.stage import TransformStage
from hushlake.transform.transformer import MaskedBatch, SourceBatch

TASK_BYTES = 32 << 20
_TASKS_PER_CORE = 4

Checkpoints = dict[str, FileCheckpoint]
FileReader = Callable[[Sequence[PendingFile], Checkpoints], Iterator[SourceBatch]]
"""Yields the files' new rows, and records each file's checkpoint at its end."""


@dataclass(frozen=True)
class _TaskResult:
    """A task's final item: the plan, including newly inferred columns, and its files' checkpoints."""

    plan: TablePlan
    checkpoints: Checkpoints


def prepare_on_spark(
    pipeline: IngestPipeline, pending_files: Sequence[PendingFile], read: FileReader, checkpoints: Checkpoints
) -> Iterator[MaskedBatch]:
    """Yield `pipeline.prepare(batch)` for each batch of `read(pending_files, checkpoints)`, computed on
    Spark.
    """
    tasks = _group_into_tasks(pending_files)
    if not tasks:
        return
    session = _get_session()
    # A column's first values determine its plan. So tasks that ran alongside one that found a new column are
    # run again, and a first load, which always finds some, starts with one task.
    max_task_count = _TASKS_PER_CORE * get_parallelism(session)
    task_count = max_task_count if pipeline.plan.columns else 1
    while tasks:
        plan = pipeline.plan
        task = partial(_run_task, read, pipeline.create_detached_stage(), pipeline.has_scoring)
        for result in run_tasks_in_order(session, tasks[:task_count], task):
            if isinstance(result, HushlakeError):
                raise result
            if isinstance(result, tuple):
                # The plan goes first: erased people are looked for in its columns.
                masked_batch, pipeline.plan = result
                yield masked_batch
                continue
            checkpoints |= result.checkpoints
            del tasks[0]
            if result.plan.columns != plan.columns:
                pipeline.plan = result.plan
                break
        task_count = max_task_count


def _group_into_tasks(pending_files: Sequence[PendingFile]) -> list[list[PendingFile]]:
    """Group consecutive files into tasks of about `TASK_BYTES`. No file is split, since row positions count
    from its start.
    """
    tasks: list[list[PendingFile]] = []
    size = TASK_BYTES
    for pending_file in pending_files:
        if size >= TASK_BYTES:
            tasks.append([])
            size = 0
        tasks[-1].append(pending_file)
        size += pending_file.file.size
    return tasks


def _run_task(
    read: FileReader, detached_stage: TransformStage, has_scoring: bool, pending_files: list[PendingFile]
) -> Iterator[object]:
    stage = copy(detached_stage)  # Columns that this task infers must not reach another task.
    checkpoints: Checkpoints = {}
    try:
        for batch in join_small_batches(read(pending_files, checkpoints)):
            masked = stage.transform(batch, has_scoring=has_scoring)
            is_ordered = is_ordered_by_id(stage.plan, batch.frame, masked.events)
            yield replace(masked, is_ordered_by_id=is_ordered), stage.plan
    except HushlakeError as error:  # Trying again would not help, and it counts only if its turn comes.
        yield error
    except (FileNotFoundError, PermissionError) as error:  # The message would show a file's raw name.
        yield HushlakeError(
            f"A Spark worker cannot open a file of table {stage.plan.table!r}: {error.strerror}. "
            "Keep the source where every worker has it at the same path, or in S3."
        )
    else:
        yield _TaskResult(stage.plan, checkpoints)


def _get_session() -> SparkSession:
    """The active session, the Spark Connect server in SPARK_REMOTE, or a session with Spark's own settings.

    Without a cluster it keeps to loopback.
    """
    session = SparkSession.getActiveSession()
    if session is None and (remote := os.environ.get("SPARK_REMOTE")):
        require_extra("grpc", "spark")
        session = SparkSession.builder.remote(remote).getOrCreate()
    if session is None:
        if not (os.environ.get("JAVA_HOME") or shutil.which("java")):
            raise HushlakeError("Spark needs Java. Install it, or set JAVA_HOME.")
        SparkContext._ensure_initialized()  # Only Java knows the settings of spark-submit and spark-defaults.
        settings = SparkConf().set("spark.ui.showConsoleProgress", "false")
        if settings.get("spark.master", "local").startswith("local"):
            os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
            settings.setIfMissing("spark.driver.bindAddress", "127.0.0.1")
            settings.setIfMissing("spark.driver.host", "127.0.0.1")
            settings.setIfMissing("spark.ui.enabled", "false")
        session = SparkSession.builder.config(conf=settings).getOrCreate()
    check_logging(session)
    return session
