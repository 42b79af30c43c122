"""Firehose files in S3, masked into an S3 lake and OpenSearch, then payments per day by provider."""

import gzip
import os
import sys
import tempfile
from pathlib import Path

import polars as pl

from hushlake import Project
from hushlake.cli.output import print_table
from hushlake.project.keys import create_owner_key
from hushlake.synthetic import payments, with_details
from hushlake.tables import filesystem

COLUMNS = [
    *("first_name", "last_name", "ssn", "address", "postcode", "country", "merchant", "card"),
    *("provider", "currency", "amount", "paid_on", "phone", "email", "ip"),
]


def generate_payments(rows=5000):
    frame = with_details(payments(rows, cards=rows // 20, days=5))
    return frame.with_columns(paid_on=pl.col("paid_at").dt.date()).select(COLUMNS)


def write_firehose_files(frame, bucket):
    """Write as Firehose does: JSON objects back to back, gzipped, with no extension, one prefix a day."""
    store, raw_prefix = filesystem(f"s3://{bucket}/raw")
    for (day,), rows in frame.group_by("paid_on"):
        rows.columns = [f"c{n}" for n in range(rows.width)]
        prefix = f"{raw_prefix}/ingestion_year={day:%Y}/ingestion_month={day:%m}/ingestion_day={day:%d}"
        with store.open_output_stream(f"{prefix}/payments-1-{day}") as file:
            file.write(gzip.compress(rows.write_ndjson().replace("\n", "").encode()))


def make_project(directory, bucket, opensearch_url):
    text = Path(__file__).with_name("hushlake.toml").read_text()
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "hushlake.toml").write_text(
        text.replace("BUCKET", bucket).replace("OPENSEARCH_URL", opensearch_url)
    )
    create_owner_key(directory / ".hushlake" / "key")
    return Project.open(directory)


def main(directory, bucket, opensearch_url):
    frame = generate_payments()
    project = make_project(Path(directory), bucket, opensearch_url)
    write_firehose_files(frame, bucket)
    (report,) = project.run()
    print(f"Masked {report.rows:,} payments from {report.files} files, and indexed {report.indexed:,}.\n")

    result = project.search(frame["card"][0], limit=3)
    displayed_rows = result.rows.select("first_name", "email", "card", "provider", "amount", "paid_on")
    print_table(displayed_rows, f"One card number finds {result.total} payments, by its pseudonym:")
    daily = project.summarise(by=["provider"], per_day=True)
    print_table(daily.rows, f"\nPayments per day by provider, from {daily.backend}:")


def main_on_local_servers():
    from tests.servers import MinIO, OpenSearch

    with MinIO() as minio, OpenSearch() as opensearch, tempfile.TemporaryDirectory() as directory:
        for name in [name for name in os.environ if name.startswith(("AWS_", "OPENSEARCH_"))]:
            del os.environ[name]
        os.environ.update(minio.client_env)
        main(directory, minio.bucket().name, opensearch.url)


if __name__ == "__main__":
    if len(sys.argv) == 1:
        main_on_local_servers()
    elif len(sys.argv) == 4:
        main(*sys.argv[1:])
    else:
        sys.exit("Usage: python -m examples.glue.pipeline [NEW_DIRECTORY BUCKET OPENSEARCH_URL]")
