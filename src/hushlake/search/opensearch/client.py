"""Requests to OpenSearch. Its error texts quote documents and queries, so only their types are passed on."""

import ipaddress
import os
import random
import re
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import msgspec
import urllib3

from hushlake.errors import HushlakeError, UnavailableError, require_extra

USER_VARIABLE, PASSWORD_VARIABLE = "OPENSEARCH_USER", "OPENSEARCH_PASSWORD"
RETRYABLE_STATUSES = (429, 502, 503, 504)
_DISK_BLOCK = re.compile(rb"TOO_MANY_REQUESTS/12/|FORBIDDEN/10/cluster create-index blocked")


class RequestRejectedError(HushlakeError):
    def __init__(self, url: str, status: int, kind: str) -> None:
        hint = " Check the credentials, and that they may use this index." if status in (401, 403) else ""
        super().__init__(f"OpenSearch at {url} refused a request: HTTP {status}, {kind}.{hint}")
        self.status, self.kind = status, kind


class OpenSearchClient:
    """Signs requests with SigV4 if `aws_region` is given, or else uses basic auth if OPENSEARCH_USER is set.

    An unreachable or overloaded server is retried for `timeout_seconds`, then `UnavailableError` is raised.
    """

    def __init__(
        self,
        url: str,
        *,
        ca_file: str | None = None,
        aws_region: str | None = None,
        timeout_seconds: float = 60,
    ) -> None:
        self.url, self.timeout_seconds = check_url(url), timeout_seconds
        self._signer = _load_aws_credentials(aws_region) if aws_region else None
        self._auth_headers = {} if aws_region else _get_basic_auth_headers()
        if (self._auth_headers or aws_region) and not _is_secure_transport(self.url):
            raise HushlakeError(f"Credentials would travel unencrypted to {self.url}. Use https://.")
        try:
            context = ssl.create_default_context(cafile=ca_file) if self.url.startswith("https") else None
        except OSError:
            raise HushlakeError(
                f"Cannot read certificates from {ca_file}. ca_file names a PEM file."
            ) from None
        timeout = urllib3.Timeout(connect=5, read=120)
        self._pool = urllib3.PoolManager(maxsize=8, retries=False, timeout=timeout, ssl_context=context)

    def iter_attempts(self) -> Iterator[None]:
        """Yield once per attempt, with jittered exponential backoff, until `timeout_seconds` have elapsed."""
        yield
        deadline, backoff_seconds = time.monotonic() + self.timeout_seconds, 0.1
        while (remaining_seconds := deadline - time.monotonic()) > 0:
            time.sleep(min(remaining_seconds, backoff_seconds * random.uniform(0.5, 1)))
            backoff_seconds = min(backoff_seconds * 2, 5)
            yield

    def request(self, method: str, path: str, body: bytes | dict[str, Any] | None = None) -> Any:
        """Send an idempotent request, with retries. A `body` of bytes is sent as NDJSON."""
        content_type = "application/x-ndjson" if isinstance(body, bytes) else "application/json"
        content = msgspec.json.encode(body) if isinstance(body, dict) else body
        url, cause = self.url + path, ""
        for _ in self.iter_attempts():
            headers = self._build_headers(method, url, content, content_type)
            try:
                response = self._pool.request(method, url, body=content, headers=headers, redirect=False)
            except urllib3.exceptions.HTTPError as error:
                self._check_certificate(error)
                cause = type(error).__name__
                continue
            if response.status >= 400:
                self.check_disk_block(response.data)
            throttled = (
                response.status == 403 and b"Request throttled" in response.data
            )  # AWS's equivalent of 429
            if response.status not in RETRYABLE_STATUSES and not throttled:
                return self._parse_response(response.status, response.data)
            cause = f"HTTP {response.status}"
        raise self.create_unavailable_error(cause)

    def check_disk_block(self, error: bytes) -> None:
        """OpenSearch reports a full disk as a block with HTTP 429 or 403, which no retry will lift."""
        if _DISK_BLOCK.search(error):
            raise UnavailableError(
                f"OpenSearch at {self.url} blocks writes because a node's disk is full. Free or add disk "
                "space; the block then lifts, and indexing resumes."
            )

    def create_unavailable_error(self, cause: str) -> UnavailableError:
        return UnavailableError(f"OpenSearch at {self.url} is down or too busy ({cause}). Try again later.")

    def _parse_response(self, status: int, content: bytes) -> Any:
        try:
            body = msgspec.json.decode(content)
        except msgspec.DecodeError:
            raise RequestRejectedError(self.url, status, "with an answer that is not JSON") from None
        if status < 300:
            return body
        error = body.get("error") if isinstance(body, dict) else None
        causes = (error.get("root_cause") or [error]) if isinstance(error, dict) else [{}]
        raise RequestRejectedError(self.url, status, causes[0].get("type", "no reason given"))

    def _check_certificate(self, error: Exception) -> None:
        for cause in error.args:
            if isinstance(cause, ssl.SSLCertVerificationError):
                raise HushlakeError(
                    f"The certificate of {self.url} is not trusted: {cause.verify_message}. "
                    "If your own authority signed it, set ca_file in [search]."
                ) from None

    def _build_headers(
        self, method: str, url: str, content: bytes | None, content_type: str
    ) -> dict[str, str]:
        headers = {"Content-Type": content_type, **self._auth_headers}
        if self._signer is None:
            return headers
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest

        credentials, region = self._signer
        request = AWSRequest(method, url, headers, content)
        with _translate_aws_errors():  # Temporary credentials are renewed here.
            SigV4Auth(credentials.get_frozen_credentials(), "es", region).add_auth(request)
        return dict(request.headers)


def check_url(url: str) -> str:
    if "@" in url:
        raise HushlakeError(
            f"Leave credentials out of the OpenSearch url, and set {USER_VARIABLE} and {PASSWORD_VARIABLE}."
        )
    try:
        parts = urllib3.util.parse_url(url)
    except ValueError:
        parts = urllib3.util.Url()
    if parts.scheme not in ("http", "https") or not parts.host or parts.query or parts.fragment:
        raise HushlakeError("Write the OpenSearch url like https://search.example.com:9200.")
    return parts.url.rstrip("/")


def _is_secure_transport(url: str) -> bool:
    parts = urlsplit(url)
    if parts.scheme == "https" or parts.hostname == "localhost":
        return True
    try:
        return ipaddress.ip_address(parts.hostname or "").is_loopback
    except ValueError:
        return False


def _get_basic_auth_headers() -> dict[str, str]:
    user, password = os.environ.get(USER_VARIABLE), os.environ.get(PASSWORD_VARIABLE)
    if bool(user) != bool(password):
        raise HushlakeError(f"Set both {USER_VARIABLE} and {PASSWORD_VARIABLE}, or neither.")
    return urllib3.make_headers(basic_auth=f"{user}:{password}", basic_auth_encoding="utf-8") if user else {}


def _load_aws_credentials(region: str) -> tuple[Any, str]:
    require_extra("botocore", "opensearch")
    from botocore.session import Session

    with _translate_aws_errors():
        credentials = Session().get_credentials()
    if credentials is None:
        raise HushlakeError("There are no AWS credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.")
    return credentials, region


@contextmanager
def _translate_aws_errors() -> Iterator[None]:
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        yield
    except (BotoCoreError, ClientError) as error:
        raise HushlakeError(f"Cannot read the AWS credentials: {error}") from None
