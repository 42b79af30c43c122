"""S3 as source and as lake, against a real MinIO."""

import io
import uuid
from threading import Event

import polars as pl
import pytest

from examples.glue import pipeline
from hushlake import Project
from hushlake.errors import HushlakeError
from hushlake.project.init import init
from hushlake.project.run import watch
from hushlake.project.search import search, summarise
from hushlake.search.opensearch import OpenSearchClient
from hushlake.tables import ReadOptions

pytestmark = [pytest.mark.server, pytest.mark.slow]

PAYMENTS = pipeline.generate_payments(400)
PII_COLUMNS = ["ssn", "address", "card", "phone", "email", "ip"]


def encode_headerless_csv(rows):
    return rows.write_csv(include_header=False).encode()


def dump_lake(bucket):
    files = bucket.contents("lake/")
    assert any(key.endswith(".parquet") for key in files)
    return "".join(
        key + (pl.read_parquet(io.BytesIO(data)).write_json() if key.endswith(".parquet") else data.decode())
        for key, data in files.items()
    )


def assert_masked(text, rows):
    assert [name for name in PII_COLUMNS if any(value in text for value in rows[name].unique())] == []


@pytest.fixture
def project(s3, tmp_path):
    s3.put("raw/ingestion_year=2024/first part+1", encode_headerless_csv(PAYMENTS[:200]))
    init(tmp_path, f"{s3.url}/raw/", name="payments", person="c7", time="c11", id=None, reading=ReadOptions())
    config = tmp_path / "hushlake.toml"
    config.write_text(config.read_text().replace('lake = "lake"', f'lake = "{s3.url}/lake"'))
    return Project.open(tmp_path)


def test_glue_example(s3, opensearch, tmp_path, capsys):
    pipeline.main(tmp_path, s3.name, opensearch.url)
    assert "indexed 5,000" in capsys.readouterr().out
    project, raw = Project.open(tmp_path), pipeline.generate_payments()

    daily = summarise(project, "", by=["provider"], sums=["amount"], per_day=True)
    expected = raw.group_by("paid_on", "provider").agg(pl.len(), pl.col("amount").sum().round(2))
    assert (daily.backend, sorted(daily.rows.rows())) == ("opensearch", sorted(expected.rows()))
    assert search(project, raw["card"][0]).total == (raw["card"] == raw["card"][0]).sum()

    documents = OpenSearchClient(opensearch.url).request("POST", "/glue-payments/_search", {"size": 5000})
    assert len(documents["hits"]["hits"]) == 5000
    assert_masked(str(documents) + dump_lake(s3), raw[:300])
    assert [(report.rows, report.indexed) for report in project.run()] == [(0, 0)]


def test_incremental_load_and_rebuild_purge(project, s3):
    assert project.run()[0].rows == 200
    s3.put("raw/ingestion_year=2025/second", encode_headerless_csv(PAYMENTS[200:]))
    s3.put("raw/ingestion_year=2025/", b"")  # The console's "create folder".
    assert [project.run()[0].rows for _ in range(2)] == [200, 0]
    assert search(project, "ingestion_year:2025").total == 200
    assert_masked(stored := dump_lake(s3), PAYMENTS)
    assert "Mastercard" in stored

    config = project.directory / "hushlake.toml"
    lines = config.read_text().splitlines()
    config.write_text("\n".join('c8 = { action = "redact" }' if x.startswith("c8 ") else x for x in lines))
    Project.open(project.directory).rebuild()
    assert "Mastercard" not in dump_lake(s3)


def test_forget_leaves_nothing_in_a_versioned_bucket(project, s3):
    def get_cards_in_all_versions():
        versions = s3.client.list_object_versions(Bucket=s3.name, Prefix="lake/payments/part-")["Versions"]
        files = (
            s3.client.get_object(Bucket=s3.name, Key=v["Key"], VersionId=v["VersionId"]) for v in versions
        )
        return {card for file in files for card in pl.read_parquet(file["Body"].read())["c7"]}

    s3.client.put_bucket_versioning(Bucket=s3.name, VersioningConfiguration={"Status": "Enabled"})
    project.run()
    before = get_cards_in_all_versions()
    project.forget(PAYMENTS["card"][0])
    assert len(before - get_cards_in_all_versions()) == 1


def test_watch_loads_files_as_they_arrive(project, s3):
    stop = Event()
    reports = watch(project, every=0.05, stop=stop)
    assert next(reports).rows == 200
    s3.put("raw/ingestion_year=2024/second", encode_headerless_csv(PAYMENTS[200:]))
    assert next(reports).rows == 200
    stop.set()
    assert list(reports) == []
    assert sorted(project.scan().collect()["c10"]) == sorted(PAYMENTS["amount"])


def test_missing_bucket_and_wrong_credentials_are_reported(project, cli):
    missing = f"s3://absent-{uuid.uuid4().hex}/raw/"
    with pytest.raises(HushlakeError, match="absent"):
        init(
            project.directory / "other",
            missing,
            name="a",
            person=None,
            time=None,
            id=None,
            reading=ReadOptions(),
        )
    result = cli("run", code=1, env={"AWS_SECRET_ACCESS_KEY": "wrong-secret"})
    assert "s3://" in result.stderr
    assert "wrong-secret" not in result.stderr
