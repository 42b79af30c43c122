"""S3-specific behaviour, tested against MinIO."""

import json
import sys
from datetime import UTC, datetime, timedelta

import boto3
import polars as pl
import pytest

from hushlake import HushlakeError, read
from hushlake.lake import Table
from hushlake.tables import list_files, write
from hushlake.tables.s3 import drop_old_versions

pytestmark = pytest.mark.server


def limit_permissions(minio, monkeypatch, *statements):
    """Replace the environment's credentials with temporary ones that allow only `statements`."""
    policy = {
        "Version": "2012-10-17",
        "Statement": [{"Effect": "Allow", **statement} for statement in statements],
    }
    keys = (
        boto3.Session()
        .client("sts", endpoint_url=minio.url)
        .assume_role(
            RoleArn="arn:aws:iam::000000000000:role/test", RoleSessionName="test", Policy=json.dumps(policy)
        )["Credentials"]
    )
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", keys["AccessKeyId"])
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", keys["SecretAccessKey"])
    monkeypatch.setenv("AWS_SESSION_TOKEN", keys["SessionToken"])


def read_all_versions(s3):
    listed = s3.client.list_object_versions(Bucket=s3.name).get("Versions", [])
    return sorted(
        s3.client.get_object(Bucket=s3.name, Key=version["Key"], VersionId=version["VersionId"])[
            "Body"
        ].read()
        for version in listed
    )


def test_special_character_keys_and_multipart_upload(s3):
    names = ["a b+c", "a#b?c", "a%20b", "x[1]", "é&="]
    for number, name in enumerate(names):
        s3.put(f"in/{name}", b"n\n%d\n" % number)
    assert read(f"{s3.url}/in")["n"].to_list() == [0, 1, 2, 3, 4]
    assert [file.name for file in list_files(f"{s3.url}/in/x[1]")] == ["x[1]"]
    write(pl.DataFrame({"text": ["x" * 999] * 12_000}), f"{s3.url}/large.csv")
    assert s3.client.head_object(Bucket=s3.name, Key="large.csv")["ContentLength"] == 12_000_005
    assert "Uploads" not in s3.client.list_multipart_uploads(Bucket=s3.name)


@pytest.mark.parametrize("path", ["", "/in", "test-*/in", "{bucket}//in"])
def test_invalid_s3_uri_is_rejected(s3, path):
    with pytest.raises(HushlakeError, match="An S3"):
        list_files("s3://" + path.format(bucket=s3.name))


def test_replaced_object_is_detected(s3):
    s3.put("a.csv", b"n\n1\n")
    (file,) = list_files(s3.url)
    assert file.open().read() == b"n\n1\n"
    s3.put("a.csv", b"n\n2\n")
    with pytest.raises(OSError, match="replaced"):
        file.open()


def test_prefix_scoped_role_can_read(s3, minio, monkeypatch):
    s3.put("in/a.csv", b"n\n1\n")
    bucket, condition = f"arn:aws:s3:::{s3.name}", {"StringLike": {"s3:prefix": ["in/*"]}}
    listing = {"Action": ["s3:ListBucket"], "Resource": [bucket], "Condition": condition}
    limit_permissions(
        minio, monkeypatch, listing, {"Action": ["s3:GetObject"], "Resource": [f"{bucket}/in/*"]}
    )
    for source in ("in/", "in/*.csv", "in/a.csv"):
        assert read(f"{s3.url}/{source}")["n"].to_list() == [1]
    assert list_files(f"{s3.url}/in/later/") == []


def test_delta_source_skips_replaced_files(s3, monkeypatch):
    for ids in ([1], [2, 3]):
        pl.DataFrame({"id": ids, "day": 1}).write_delta(
            f"{s3.url}/t", mode="overwrite", delta_write_options={"partition_by": "day"}
        )
    monkeypatch.delenv("AWS_ALLOW_HTTP")
    for source in ("t", "t/day=1", "t/*/*.parquet"):
        assert read(f"{s3.url}/{source}")["id"].to_list() == [2, 3]


def test_lake_uses_source_settings_and_validates_path(s3, monkeypatch):
    monkeypatch.delenv("AWS_ALLOW_HTTP")
    table, rows = Table(f"{s3.url}/lake/env=prod/t"), pl.DataFrame({"n": [1]})
    table.commit({"at": 1}, [table.stage(rows)], schema=rows.schema)
    assert Table(table.uri).scan().collect().equals(rows)
    for invalid_name in ("a b", "a#b", "é"):
        with pytest.raises(HushlakeError, match="keep its path"):
            Table(f"{s3.url}/{invalid_name}/t")


def test_purge_deletes_old_versions_under_prefix_only(s3):
    s3.client.put_bucket_versioning(Bucket=s3.name, VersioningConfiguration={"Status": "Enabled"})
    s3.put("t2/other", b"first")
    s3.put("t2/other", b"second")
    table, rows = Table(f"{s3.url}/t"), pl.DataFrame({"n": ["secret"]})
    table.commit({"who": "secret"}, [table.stage(rows)], schema=rows.schema)
    table.commit({"who": None}, [table.stage(pl.DataFrame({"n": ["kept"]}))], table.files)
    assert sum(b"secret" in content for content in read_all_versions(s3)) == 2
    table.purge()
    remaining = read_all_versions(s3)
    assert not any(b"secret" in content for content in remaining) and b"first" in remaining
    assert Table(table.uri).scan().collect()["n"].to_list() == ["kept"]


def test_undeletable_versions_are_reported(s3, minio, monkeypatch, caplog):
    name = f"{s3.name}-locked"
    s3.client.create_bucket(Bucket=name, ObjectLockEnabledForBucket=True)
    lock = {"ObjectLockMode": "COMPLIANCE", "ObjectLockRetainUntilDate": datetime.now(UTC) + timedelta(1)}
    for _ in range(2):
        s3.client.put_object(Bucket=name, Key="t/a", Body=b"1", **lock)
    drop_old_versions(f"s3://{name}/t", "a")
    limit_permissions(
        minio, monkeypatch, {"Action": ["s3:GetObject"], "Resource": [f"arn:aws:s3:::{name}/*"]}
    )
    drop_old_versions(f"s3://{name}/t", "a")
    assert caplog.text.count("keeps old versions") == 2
    monkeypatch.setitem(sys.modules, "botocore", None)
    with pytest.raises(HushlakeError, match="'s3' extra"):
        drop_old_versions(f"s3://{name}/t", "a")
