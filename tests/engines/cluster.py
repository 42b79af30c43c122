"""A standalone Spark cluster on loopback, with the master and each worker in a separate process."""

import os
import sys
from pathlib import Path

from tests.servers.base import HOST, Server, find_free_port, find_program

FAST_JVM_OPTIONS = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
LOGGING = """rootLogger.level = debug
rootLogger.appenderRef.out.ref = out
appender.out.type = {appender}
appender.out.name = out
logger.netty.name = io.netty
logger.netty.level = warn
logger.code.name = org.apache.spark.sql.catalyst.expressions.codegen
logger.code.level = warn
"""


class Daemon(Server):
    def build_command(self, name):
        import pyspark

        find_program("java", "Spark")
        self.env = {
            "SPARK_HOME": str(Path(pyspark.__file__).parent),
            "SPARK_SCALA_VERSION": "2.13",
            "SPARK_LOCAL_IP": HOST,
            "SPARK_LOCAL_DIRS": str(self.directory),
            "SPARK_DAEMON_MEMORY": "256m",
            "SPARK_DAEMON_JAVA_OPTS": f"{FAST_JVM_OPTIONS} -Dspark.master.rest.enabled=false",
            "PYSPARK_PYTHON": sys.executable,
        }
        launcher = Path(self.env["SPARK_HOME"], "bin", "spark-class")
        ports = ["--host", HOST, "--port", self.port, "--webui-port", find_free_port()]
        return ["bash", launcher, f"org.apache.spark.deploy.{name}", *ports]

    def is_ready(self):
        return True  # Workers and the driver wait for the master.


class Master(Daemon):
    @property
    def url(self):
        return f"spark://{HOST}:{self.port}"

    def prepare(self):
        return self.build_command("master.Master")

    def is_ready(self):
        return "I have been elected leader" in (self.directory / "server.log").read_text()


class Worker(Daemon):
    def __init__(self, master):
        super().__init__()
        self.master = master

    def prepare(self):
        sizes = ["--cores", 1, "--memory", "1g", "--work-dir", self.directory / "work"]
        return [*self.build_command("worker.Worker"), *sizes, self.master.url]


def create_session(master, directory):
    """Create a driver that writes debug and event logs to `directory`, so that tests can search them."""
    from pyspark.sql import SparkSession

    os.environ.update(SPARK_LOCAL_IP=HOST, PYSPARK_PYTHON=sys.executable)
    driver, executor = directory / "driver.properties", directory / "executor.properties"
    driver.write_text(LOGGING.format(appender="File") + f"appender.out.fileName = {directory}/driver.log\n")
    executor.write_text(LOGGING.format(appender="Console"))
    settings = {
        "spark.driver.bindAddress": HOST,
        "spark.driver.host": HOST,
        "spark.driver.extraJavaOptions": f"{FAST_JVM_OPTIONS} -Dlog4j2.configurationFile={driver}",
        "spark.executor.extraJavaOptions": f"{FAST_JVM_OPTIONS} -Dlog4j2.configurationFile={executor}",
        "spark.executor.memory": "600m",
        "spark.eventLog.enabled": "true",
        "spark.eventLog.compress": "false",
        "spark.eventLog.dir": str(directory),
        "spark.locality.wait": "0",
        "spark.ui.port": str(find_free_port()),
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.warehouse.dir": str(directory / "warehouse"),
        "spark.sql.session.timeZone": "Asia/Kathmandu",
        "spark.sql.shuffle.partitions": "5",
        "spark.sql.adaptive.coalescePartitions.minPartitionSize": "1",
        "spark.sql.execution.arrow.maxRecordsPerBatch": "100",
    }
    return SparkSession.builder.master(master.url).config(map=settings).getOrCreate()
