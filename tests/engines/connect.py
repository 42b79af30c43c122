"""A Spark Connect server on loopback, with the delta-spark release that matches the installed pyspark."""

import socket
import sys
from pathlib import Path

from tests.engines.cluster import FAST_JVM_OPTIONS
from tests.servers.base import HOST, Server, download_jars, find_program, install_once

DELTA_ARTIFACT, DELTA_VERSION = "delta-spark_4.3_2.13", "4.5.0"
POM = f"""<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>hushlake</groupId><artifactId>test-delta</artifactId><version>1</version>
  <dependencies>
    <dependency>
      <groupId>io.delta</groupId><artifactId>{DELTA_ARTIFACT}</artifactId><version>{DELTA_VERSION}</version>
    </dependency>
  </dependencies>
</project>
"""


def install_delta():
    return install_once(f"{DELTA_ARTIFACT}-{DELTA_VERSION}", lambda directory: download_jars(directory, POM))


class ConnectServer(Server):
    @property
    def url(self):
        return f"sc://{HOST}:{self.port}"

    def prepare(self):
        import pyspark

        find_program("java", "run Spark")
        home = Path(pyspark.__file__).parent
        self.env = {"SPARK_HOME": str(home), "SPARK_LOCAL_IP": HOST, "PYSPARK_PYTHON": sys.executable}
        settings = {
            "spark.connect.grpc.binding.address": HOST,
            "spark.connect.grpc.binding.port": self.port,
            "spark.driver.bindAddress": HOST,
            "spark.driver.host": HOST,
            "spark.driver.extraJavaOptions": FAST_JVM_OPTIONS,
            "spark.ui.enabled": "false",
            "spark.eventLog.enabled": "true",
            "spark.eventLog.compress": "false",
            "spark.eventLog.dir": self.directory,
            "spark.sql.shuffle.partitions": 2,
            "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
            "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
            "spark.databricks.delta.snapshotPartitions": 1,
            "spark.jars": ",".join(map(str, sorted((install_delta() / "libs").glob("*.jar")))),
        }
        return [
            *("bash", home / "bin" / "spark-submit", "--master", "local[2]"),
            *(argument for name, value in settings.items() for argument in ("--conf", f"{name}={value}")),
            *("--class", "org.apache.spark.sql.connect.service.SparkConnectServer"),
        ]

    def is_ready(self):
        socket.create_connection((HOST, self.port), timeout=5).close()
        return True
