"""Every S3 client gets the same endpoint, region and encryption, and a faulty object is named."""

import base64
import gzip
import threading
from contextlib import contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import polars as pl
import pytest

from hushlake import HushlakeError, read
from hushlake.lake import Table
from hushlake.tables import write
from tests.project.projects import PAYMENTS, create_project, generate_payments
from tests.servers import MinIO
from tests.servers.base import HOST
from tests.servers.fixtures import run_server

pytestmark = pytest.mark.server
ROWS = pl.DataFrame({"n": [1, 2]})


@contextmanager
def serve_proxy(minio, get_error_code):
    """Forward reads to MinIO, which cannot archive. `get_error_code(method, path)` may refuse one."""

    class Handler(BaseHTTPRequestHandler):
        def forward_request(self):
            if code := get_error_code(self.command, self.path):
                body = f"<Error><Code>{code}</Code><Message>Refused</Message></Error>".encode()
                status, headers = 403, [("Content-Length", len(body))]
            else:
                connection = HTTPConnection(HOST, minio.port)
                connection.request(self.command, self.path, headers=dict(self.headers))
                response = connection.getresponse()
                status, headers, body = response.status, response.getheaders(), response.read()
                connection.close()
            self.send_response_only(status)
            for name, value in headers:
                if name.lower() != "transfer-encoding":
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)

        do_GET = do_HEAD = do_PUT = forward_request

    with ThreadingHTTPServer((HOST, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://{HOST}:{server.server_port}"
        finally:
            server.shutdown()


def assert_table_round_trip(bucket):
    table = Table(f"{bucket.url}/lake/t")
    staged = [table.stage(ROWS)]
    table.commit({"at": 1}, staged, schema=table.get_merged_schema(staged))
    assert Table(table.uri).scan().collect().equals(ROWS)


@pytest.mark.parametrize("variable", ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT"])
def test_all_clients_use_one_endpoint(s3, minio, monkeypatch, variable):
    misdirected = []
    with serve_proxy(minio, lambda _, path: misdirected.append(path) or "AccessDenied") as other_endpoint:
        if variable == "AWS_ENDPOINT":  # The variable of lowest precedence.
            monkeypatch.setenv(variable, other_endpoint)
        else:
            monkeypatch.setenv("AWS_ENDPOINT_URL", other_endpoint)
            monkeypatch.setenv(variable, minio.url)
        assert_table_round_trip(s3)
    assert misdirected == []


def test_bucket_region_and_encryption_reach_every_object(s3, monkeypatch):
    key = "test-key:" + base64.b64encode(bytes(range(32))).decode()
    with run_server(MinIO({"MINIO_SITE_REGION": "eu-west-1", "MINIO_KMS_SECRET_KEY": key})) as server:
        bucket = server.bucket()
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)  # AWS_REGION stays us-east-1.
        monkeypatch.setenv("AWS_SERVER_SIDE_ENCRYPTION", "aws:kms")
        monkeypatch.setenv("AWS_SSE_KMS_KEY_ID", "test-key")
        assert_table_round_trip(bucket)
        write(ROWS, f"{bucket.url}/out.csv")
        assert read(f"{bucket.url}/out.csv").equals(ROWS)
        encryption = {
            name: bucket.client.head_object(Bucket=bucket.name, Key=name).get("ServerSideEncryption")
            for name in bucket.contents()
        }
        assert len(encryption) >= 4 and encryption == dict.fromkeys(encryption, "aws:kms")
        monkeypatch.setenv("AWS_SERVER_SIDE_ENCRYPTION", "sse-c")
        with pytest.raises(HushlakeError, match="AES256"):
            Table(f"{bucket.url}/lake/t")


@pytest.mark.parametrize(
    ("code", "cause"), [("InvalidObjectState", "archived"), ("AccessDenied", "s3:GetObject")]
)
def test_unreadable_object_is_named_and_loads_once_restored(s3, minio, monkeypatch, tmp_path, code, cause):
    events, refused = generate_payments(300), {"old.csv"}
    project = create_project(tmp_path, PAYMENTS.format(id="").replace('"in"', f'"{s3.url}/in/"'))
    s3.put("in/a.csv", events[:100].write_csv().encode())
    s3.put("in/empty.csv.gz", gzip.compress(b""))
    project.run()
    s3.put("in/old.csv", events[100:].write_csv().encode())

    def get_error_code(method, path):
        return code if method == "GET" and path.rpartition("/")[2] in refused else None

    with serve_proxy(minio, get_error_code) as endpoint:
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
        for load in (project.run, lambda: read(f"{s3.url}/in/")):
            with pytest.raises(HushlakeError, match=rf"old\.csv.*{cause}"):
                load()
        refused.clear()
        assert project.run()[0].rows == events.height - 100
