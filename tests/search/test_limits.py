"""Tables and queries stay within OpenSearch's built-in limits."""

import pytest
from botocore.credentials import RefreshableCredentials
from botocore.exceptions import TokenRetrievalError
from botocore.session import Session

from hushlake.errors import HushlakeError
from hushlake.search import Embedded, Fields, parse
from hushlake.search.opensearch import OpenSearch, OpenSearchClient
from tests.search.proxy import run_proxy
from tests.search.tables import add_position_columns, create_index

pytestmark = [pytest.mark.server, pytest.mark.slow]


def count_matches(url, rows, *texts):
    """Return the hit count of each query in `texts`, and assert that both backends return the same rows."""
    fields = Fields.of(rows.schema)
    index = create_index(url, fields)
    assert index.add(rows, fields) == []
    index.refresh()
    totals = []
    for query in (parse(text, fields) for text in texts):
        remote, local = OpenSearch(index).search(query), Embedded(rows.lazy()).search(query)
        assert remote.rows.equals(local.rows)
        totals.append(remote.total)
    return totals


def test_wide_table_is_searchable(opensearch):
    rows = add_position_columns({f"answer to question {n * 7919:x}": [n, None] for n in range(1500)})
    assert count_matches(opensearch.url, rows, "", '"answer to question 0":0') == [2, 1]


def test_the_longest_terms_and_prefixes_fit(opensearch):
    start = "ab-" * 33
    rows = add_position_columns(
        {"note": ["\U0001f600" * 9000, "\U00020000" * 300, start + "x", start + "y", "k" * 300]}
    )
    queries = (f'note:"{start}"*', f'note:"{start}x"*', f"{'k' * 100}*", "\U00020000" * 3)
    assert count_matches(opensearch.url, rows, *queries) == [2, 1, 1, 1]


def test_closed_index_raises(opensearch):
    rows = add_position_columns({"n": [1]})
    index = create_index(opensearch.url, fields := Fields.of(rows.schema))
    index.client.request("POST", f"/{index.name}/_close")
    with pytest.raises(HushlakeError, match="closed"):
        index.add(rows, fields)


def test_index_creation_survives_lost_response(opensearch):
    def drop_first_response(request):
        if request.method == "PUT" and not lost:
            lost.append(OpenSearchClient(opensearch.url).request("PUT", request.path, request.body))
            return 504, b""
        return None

    lost = []
    with run_proxy(opensearch.url, drop_first_response) as proxy_server:
        assert (
            create_index(proxy_server.url, Fields.of(add_position_columns({"n": [1]}).schema)).read_state()
            == {}
        )
    assert lost


def test_aws_403_throttling_is_retried(opensearch):
    responses = [(403, b'{"message":"Request throttled due to too many requests"}')]
    with run_proxy(opensearch.url, lambda _: responses.pop() if responses else None) as proxy_server:
        assert "version" in OpenSearchClient(proxy_server.url).request("GET", "/")


def test_expired_aws_credentials_are_reported(opensearch, monkeypatch):
    def renew():
        raise TokenRetrievalError(provider="sso", error_msg="Token has expired")

    old = {"access_key": "a", "secret_key": "b", "token": "c", "expiry_time": "2000-01-01T00:00:00Z"}
    expired = RefreshableCredentials.create_from_metadata(old, renew, "sso")
    monkeypatch.setattr(Session, "get_credentials", lambda _: expired)
    with pytest.raises(HushlakeError, match="AWS credentials"):
        OpenSearchClient(opensearch.url, aws_region="eu-west-1").request("GET", "/")
