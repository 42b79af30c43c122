"""Load one PostgreSQL table with dlt, unmasked. Arguments: URL, table, backend and table format."""

import os
import sys

os.environ |= {
    "RUNTIME__DLTHUB_TELEMETRY": "false",
    "RUNTIME__LOG_LEVEL": "ERROR",
    "DLT_DATA_DIR": f"{os.getcwd()}/dlt",  # noqa: PTH109
}

import dlt
from dlt.sources.sql_database import sql_table

url, table, backend, table_format = sys.argv[1:]
pipeline = dlt.pipeline("benchmark", destination=dlt.destinations.filesystem("output"), dataset_name="shop")
backend, _, mode = backend.partition("-")
pipeline.run(
    sql_table(
        url.replace("://", "+psycopg2://"),
        table,
        backend=backend,
        backend_kwargs={"return_type": "arrow_stream"} if mode == "stream" else None,
        chunk_size=100_000,
    ),
    loader_file_format="parquet",
    table_format="delta" if table_format == "delta" else None,
)
print(pipeline.last_trace.last_normalize_info.row_counts[table])
