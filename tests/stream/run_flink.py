"""Run a SQL script on a local Flink. Arguments: the connector's jar, the script."""

import os
import re
import sys
from pathlib import Path

os.environ.update(_python_worker_execution_mode="process")  # Otherwise a port opens on every interface.

from pyflink.common import Configuration
from pyflink.table import EnvironmentSettings, TableEnvironment

settings = Configuration()
for name in ("rest.bind-address", "rest.address", "jobmanager.bind-host", "taskmanager.bind-host"):
    settings.set_string(name, "127.0.0.1")
settings.set_string("parallelism.default", "1")
settings.set_string("restart-strategy.type", "none")
settings.set_string("pipeline.jars", Path(sys.argv[1]).as_uri())
flink = TableEnvironment.create(
    EnvironmentSettings.new_instance().in_streaming_mode().with_configuration(settings).build()
)
for statement in Path(sys.argv[2]).read_text().split(";\n")[:-1]:
    if setting := re.search("^SET '(.*)' = '(.*)'$", statement, re.MULTILINE):
        flink.get_config().set(*setting.groups())
    else:
        if "INSERT INTO" in statement:  # Two readers could disagree on which events are late, and lose one.
            plan = flink.explain_sql(statement).partition("Optimized Execution Plan")[2]
            assert plan.count("TableSourceScan") == 1, plan
        job = flink.execute_sql(statement)
job.wait()
