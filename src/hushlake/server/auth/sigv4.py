"""Check AWS Signature Version 4, as the AWS clients put it in the Authorization header."""

import hmac
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from typing import Any, Self
from urllib.parse import quote, unquote_to_bytes

from hushlake.server.http.routes import UnauthorizedError

SCHEME = b"AWS4-HMAC-SHA256"
_MAX_CLOCK_SKEW = timedelta(minutes=5)
_HEADER = re.compile(
    SCHEME + rb" +Credential=(\w+)/(\d{8}/[\w-]+/sagemaker/aws4_request), *"
    rb"SignedHeaders=([\w;-]+), *Signature=([0-9a-f]{64})"
)


@dataclass(frozen=True)
class Signature:
    key_id: bytes
    scope: bytes
    signed_headers: list[bytes]
    value: bytes
    time: bytes

    @classmethod
    def from_headers(cls, headers: Mapping[bytes, bytes]) -> Self:
        header_match, time = _HEADER.fullmatch(headers[b"authorization"]), headers.get(b"x-amz-date", b"")
        try:
            signed_at = datetime.strptime(time.decode(), "%Y%m%dT%H%M%SZ").replace(tzinfo=UTC)
        except ValueError:
            raise UnauthorizedError(
                "The signature needs the header X-Amz-Date, as in 20260131T120000Z."
            ) from None
        if not header_match or header_match[2][:8] != time[:8] or b"host" not in header_match[3].split(b";"):
            raise UnauthorizedError(
                "The signature must cover the host, for the service sagemaker and X-Amz-Date's day."
            )
        if abs(datetime.now(UTC) - signed_at) > _MAX_CLOCK_SKEW:
            raise UnauthorizedError(
                "Signature expired: it is over 5 minutes from the server's time. Set the clock."
            )
        return cls(header_match[1], header_match[2], header_match[3].split(b";"), header_match[4], time)

    def verify(self, secret: bytes, request: Mapping[str, Any], body: bytes) -> None:
        """Verify the signature against the hash of the received `body`, ignoring any hash in a header."""
        pairs = (pair.partition(b"=") for pair in request["query_string"].split(b"&") if pair)
        query = sorted((_encode_query_part(name), _encode_query_part(value)) for name, _, value in pairs)
        lines = [
            request["method"].encode(),
            quote(request["raw_path"]).encode(),
            b"&".join(map(b"=".join, query)),
            *(
                name + b":" + b",".join(b" ".join(v.split()) for n, v in request["headers"] if n == name)
                for name in self.signed_headers
            ),
            b"",
            b";".join(self.signed_headers),
            _hash_hex(body),
        ]
        key = b"AWS4" + secret
        for part in (
            *self.scope.split(b"/"),
            b"\n".join([SCHEME, self.time, self.scope, _hash_hex(b"\n".join(lines))]),
        ):
            key = hmac.digest(key, part, "sha256")
        if not hmac.compare_digest(key.hex().encode(), self.value):
            raise UnauthorizedError("The signature does not match the request. Check the secret access key.")


def _encode_query_part(text: bytes) -> bytes:
    # A "+" is signed as the space that the handler will read.
    return quote(unquote_to_bytes(text.replace(b"+", b" ")), safe="").encode()


def _hash_hex(content: bytes) -> bytes:
    return sha256(content).hexdigest().encode()
