import base64
import hashlib
import hmac
import json
import re
from urllib.parse import parse_qsl, quote

import polars as pl
import pytest

from hushlake.errors import HushlakeError, UnavailableError
from hushlake.search import Fields, parse
from hushlake.search.opensearch import OpenSearch, OpenSearchClient, OpenSearchIndex, RejectedRow
from tests.search.proxy import run_proxy, write_self_signed_certificate
from tests.search.tables import add_position_columns, create_index

pytestmark = [pytest.mark.server, pytest.mark.slow]

ROWS = add_position_columns({"note": [f"row {n}" for n in range(10)]})
FIELDS = Fields.of(ROWS.schema)


@pytest.fixture(autouse=True)
def no_login(monkeypatch):
    monkeypatch.delenv("OPENSEARCH_USER", raising=False)
    monkeypatch.delenv("OPENSEARCH_PASSWORD", raising=False)


def count_hits(index, text="", fields=FIELDS):
    index.refresh()
    return OpenSearch(index).search(parse(text, fields)).total


def test_ids_are_stable_even_for_a_very_long_source(opensearch):
    index = create_index(opensearch.url, FIELDS)
    for rows in [ROWS, ROWS.with_columns(_source=pl.lit('é"\n' * 400))] * 2:
        assert index.add(rows, FIELDS) == []
    assert count_hits(index) == 20
    assert index.client.request("GET", f"/{index.name}/_doc/a.csv:3")["_source"]["note"] == "row 2"


def test_new_column_is_mapped_without_date_detection(opensearch):
    index, wider = create_index(opensearch.url, FIELDS), ROWS.with_columns(code=pl.lit("20240102"))
    index.add(ROWS, FIELDS)
    index.save(fields := Fields.of(wider.schema), {"at": 1})
    assert index.add(wider[:4], fields) == []
    assert (count_hits(index, "code:=20240102", fields), index.read_state()) == (4, {"at": 1})


def test_rejected_row_error_omits_value(opensearch):
    index = create_index(opensearch.url, Fields.of(pl.Schema({**ROWS.schema, "note": pl.Int64})))
    failures = index.add(add_position_columns({"note": ["1", "secret", "3"]}), FIELDS)
    assert failures == [RejectedRow("a.csv", 2, "OpenSearch rejected it: mapper_parsing_exception")]
    assert count_hits(index) == 2


def test_blocked_or_deleted_index_raises(opensearch):
    index = create_index(opensearch.url, FIELDS)
    index.client.request("PUT", f"/{index.name}/_settings", {"blocks.write": True})
    with pytest.raises(HushlakeError, match="cluster_block_exception"):
        index.add(ROWS, FIELDS)
    index.delete()
    with pytest.raises(HushlakeError, match="index_not_found"):
        index.add(ROWS, FIELDS)
    assert index.read_state() is None


def test_flood_stage_block_is_reported_as_a_full_disk(opensearch):
    index = create_index(opensearch.url, FIELDS)
    # The block that OpenSearch sets on an index when a disk passes the flood-stage watermark.
    index.client.request("PUT", f"/{index.name}/_settings", {"blocks.read_only_allow_delete": True})
    for write in (lambda: index.add(ROWS, FIELDS), lambda: index.save(FIELDS, {"at": 1})):
        with pytest.raises(UnavailableError, match="disk is full"):
            write()
    index.delete()


def test_foreign_or_newer_index_is_rejected(opensearch):
    client = OpenSearchClient(opensearch.url)
    client.request("PUT", "/not-ours")
    with pytest.raises(HushlakeError, match="did not make"):
        OpenSearchIndex(client, "not-ours").read_state()
    index = create_index(opensearch.url, FIELDS)
    client.request("PUT", f"/{index.name}/_mapping", {"_meta": {"hushlake": {"format": 99}}})
    with pytest.raises(HushlakeError, match="newer"):
        index.read_state()


def test_429_is_retried_per_request_and_per_item(opensearch):
    sizes = []

    def throttle(request):
        if "_bulk" not in request.path:
            return None
        lines = request.body.splitlines(keepends=True)
        sizes.append(len(lines) // 2)
        if len(sizes) == 2:
            items = OpenSearchClient(opensearch.url).request("POST", request.path, b"".join(lines[:14]))[
                "items"
            ]
            items += [{"index": {"status": 429, "error": {"type": "rejected_execution_exception"}}}] * 3
            return 200, json.dumps({"errors": True, "items": items}).encode()
        return (429, b"") if len(sizes) == 1 else None

    with run_proxy(opensearch.url, throttle) as proxy_server:
        index = create_index(proxy_server.url, FIELDS)
        assert (index.add(ROWS, FIELDS), sizes, count_hits(index)) == ([], [10, 10, 3], 10)


def test_oversized_request_is_split(opensearch):
    rows = add_position_columns({"note": ["a", "b", "c " * 2000, "d"]})
    with run_proxy(
        opensearch.url, lambda request: (413, b"") if len(request.body) > 2000 else None
    ) as proxy_server:
        index = create_index(proxy_server.url, FIELDS)
        assert ([failure.row for failure in index.add(rows, FIELDS)], count_hits(index)) == ([3], 3)


def test_retries_time_out(opensearch):
    with (
        run_proxy(opensearch.url, lambda _: (503, b"")) as proxy_server,
        pytest.raises(UnavailableError, match="HTTP 503"),
    ):
        create_index(proxy_server.url, FIELDS, timeout_seconds=0.3)
    assert len(proxy_server.requests) > 1


def test_tls_is_verified(opensearch, tmp_path):
    pem, other = (
        write_self_signed_certificate(tmp_path / "a.pem"),
        write_self_signed_certificate(tmp_path / "b.pem", "127.0.0.2"),
    )
    with run_proxy(opensearch.url, pem=pem) as proxy_server:
        with pytest.raises(HushlakeError, match="not trusted"):
            create_index(proxy_server.url, FIELDS)
        assert proxy_server.requests == []
        assert count_hits(create_index(proxy_server.url, FIELDS, ca_file=pem)) == 0
    with run_proxy(opensearch.url, pem=other) as proxy_server, pytest.raises(HushlakeError, match="mismatch"):
        create_index(proxy_server.url, FIELDS, ca_file=other)


def test_basic_login(opensearch, monkeypatch):
    expected_header = "Basic " + base64.b64encode("ann:pässword".encode()).decode()

    def check_authorization(request):
        return None if request.headers["Authorization"] == expected_header else (401, b"Unauthorized")

    with run_proxy(opensearch.url, check_authorization) as proxy_server:
        with pytest.raises(HushlakeError, match=r"401.*credentials"):
            create_index(proxy_server.url, FIELDS)
        monkeypatch.setenv("OPENSEARCH_USER", "ann")
        monkeypatch.setenv("OPENSEARCH_PASSWORD", "pässword")
        assert count_hits(create_index(proxy_server.url, FIELDS)) == 0


def test_credentials_are_not_taken_from_the_url_or_sent_in_clear(monkeypatch):
    with pytest.raises(HushlakeError, match="OPENSEARCH_PASSWORD") as raised:
        OpenSearchClient("https://ann:secret@127.0.0.1")
    assert "secret" not in str(raised.value)
    monkeypatch.setenv("OPENSEARCH_USER", "ann")
    monkeypatch.setenv("OPENSEARCH_PASSWORD", "secret")
    with pytest.raises(HushlakeError, match="unencrypted"):
        OpenSearchClient("http://search.invalid")  # Making a client sends nothing.


def compute_aws_signature(request, secret):
    """Compute the AWS Signature Version 4 of `request` as the proxy received it."""
    scope, signed = re.search(
        r"Credential=\w+/(\S+), SignedHeaders=(\S+),", request.headers["Authorization"]
    ).groups()
    path, _, query = request.path.partition("?")
    canonical = [
        request.method,
        quote(path),
        "&".join(f"{key}={quote(value, safe='')}" for key, value in sorted(parse_qsl(query))),
        "".join(f"{name}:{request.headers[name]}\n" for name in signed.split(";")),
        signed,
        hashlib.sha256(request.body).hexdigest(),
    ]
    digest = hashlib.sha256("\n".join(canonical).encode()).hexdigest()
    key = f"AWS4{secret}".encode()
    for part in [*scope.split("/"), f"AWS4-HMAC-SHA256\n{request.headers['X-Amz-Date']}\n{scope}\n{digest}"]:
        key = hmac.digest(key, part.encode(), "sha256")
    return key.hex()


def test_requests_are_signed_for_aws(opensearch, monkeypatch):
    monkeypatch.delenv("AWS_PROFILE", raising=False)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "testkey")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "testsecret")
    with run_proxy(opensearch.url) as proxy_server:
        index = create_index(proxy_server.url, FIELDS, aws_region="eu-west-1")
        index.add(ROWS, FIELDS)
        assert count_hits(index) == 10
    for request in proxy_server.requests:
        assert "/eu-west-1/es/" in request.headers["Authorization"]
        assert request.headers["Authorization"].endswith(compute_aws_signature(request, "testsecret"))
