import uuid
from dataclasses import dataclass
from typing import Any

from tests.servers.base import HOST, Server, install_conda_package

USER, PASSWORD, REGION = "hushlake-test", "hushlake-test-secret", "us-east-1"


def install():
    return install_conda_package("minio-server", "2025.01.20.14.49.07")


@dataclass(frozen=True)
class Bucket:
    name: str
    client: Any

    @property
    def url(self):
        return f"s3://{self.name}"

    def put(self, key, data):
        self.client.put_object(Bucket=self.name, Key=key, Body=data)

    def contents(self, prefix=""):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.name, Prefix=prefix)
        keys = [item["Key"] for page in pages for item in page.get("Contents", [])]
        return {key: self.client.get_object(Bucket=self.name, Key=key)["Body"].read() for key in keys}


class MinIO(Server):
    def __init__(self, settings=None):
        super().__init__()
        self.settings = settings or {}

    @property
    def url(self):
        return f"http://{HOST}:{self.port}"

    @property
    def client_env(self):
        """The variables that send every S3 client here, and nowhere else."""
        return {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_REGION": REGION,
            "AWS_DEFAULT_REGION": REGION,
            "AWS_ACCESS_KEY_ID": USER,
            "AWS_SECRET_ACCESS_KEY": PASSWORD,
            "AWS_ALLOW_HTTP": "true",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def bucket(self):
        """A new, empty bucket."""
        import boto3

        client = boto3.client(
            "s3",
            endpoint_url=self.url,
            region_name=self.settings.get("MINIO_SITE_REGION", REGION),
            aws_access_key_id=USER,
            aws_secret_access_key=PASSWORD,
        )
        name = f"test-{uuid.uuid4().hex[:12]}"
        client.create_bucket(Bucket=name)
        return Bucket(name, client)

    def prepare(self):
        self.env = {
            "MINIO_ROOT_USER": USER,
            "MINIO_ROOT_PASSWORD": PASSWORD,
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
            "MINIO_CALLHOME_ENABLE": "off",
        } | self.settings
        minio = install() / "bin" / "minio"
        options = ["--quiet", "--address", f"{HOST}:{self.port}", "--certs-dir", self.directory / "certs"]
        return [minio, "server", *options, self.directory / "data"]

    def is_ready(self):
        return self.is_http_ok("/minio/health/cluster")
