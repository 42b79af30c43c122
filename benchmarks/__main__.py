"""Run every benchmark, or the named ones, each in a process of its own."""

import subprocess
import sys

ALL = [
    *(
        "run",
        "databases",
        "upserts",
        "shapes",
        "pii_text",
        "pii_tables",
        "indexing",
        "dp",
        "composition",
        "dp_accuracy",
        "releases",
        "sql",
    ),
    *("features", "models", "records", "stream", "http", "interfaces", "engines"),
]

flags = [argument for argument in sys.argv[1:] if argument.startswith("-")]
names = [argument for argument in sys.argv[1:] if argument not in flags] or ALL
if failed := [
    name for name in names if subprocess.call([sys.executable, "-m", f"benchmarks.{name}", *flags])
]:
    sys.exit(f"Failed: {', '.join(failed)}")
