"""Clients for S3. pyarrow, Polars, Delta and boto3 all get one endpoint, region and encryption from here."""

import logging
import math
import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPException
from typing import IO, Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from hushlake.errors import HushlakeError, UnavailableError, require_extra

log = logging.getLogger("hushlake")
_MAX_DELETES_PER_REQUEST = 1000  # S3's limit for one request
_clients: dict[tuple[str | None, ...], Any] = {}
_regions: dict[tuple[str, str], tuple[str | None, float]] = {}
"""By endpoint and bucket: the region, and the monotonic time at which the entry expires."""
_REGION_RETRY_SECONDS = 60
_ENCRYPTION_ARGUMENTS = {  # The Delta library reads these variables itself.
    "AWS_SERVER_SIDE_ENCRYPTION": "ServerSideEncryption",
    "AWS_SSE_KMS_KEY_ID": "SSEKMSKeyId",
    "AWS_SSE_BUCKET_KEY_ENABLED": "BucketKeyEnabled",
}


def _get_endpoint() -> str | None:
    names = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
    return next(filter(None, map(os.environ.get, names)), None)


def _resolve_region(path: str) -> str | None:
    """Return the bucket's region, which S3 reports even when it denies an unsigned request."""
    default = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    domain = "amazonaws.com.cn" if default and default.startswith("cn-") else "amazonaws.com"
    endpoint = _get_endpoint() or f"https://s3.{default or 'us-east-1'}.{domain}"
    bucket = path.partition("/")[0]
    region, expiry = _regions.get((endpoint, bucket), (None, 0))
    if time.monotonic() >= expiry:
        expiry = math.inf
        try:
            with urlopen(Request(f"{endpoint.rstrip('/')}/{bucket}", method="HEAD"), timeout=3) as response:
                region = response.headers["x-amz-bucket-region"]
        except HTTPError as error:
            with error:
                region = error.headers["x-amz-bucket-region"]
        except OSError, ValueError, HTTPException:  # The request that needs the region reports the fault.
            region = None
        if region is None:
            expiry = time.monotonic() + _REGION_RETRY_SECONDS
        _regions[endpoint, bucket] = region, expiry
    return region or default


def get_s3_filesystem(path: str) -> Any:
    """Validate `path` (`bucket/key`), and return a cached pyarrow file system for it."""
    from pyarrow import fs

    if not re.match(r"[\w.-]+(/|$)", path):
        raise HushlakeError("An S3 address starts with one bucket's name, as in s3://bucket/prefix.")
    if "//" in path:
        raise HushlakeError("An S3 key with // in it cannot be reached. Copy the object to a key without.")
    get_variable = os.environ.get
    settings = {
        "access_key": get_variable("AWS_ACCESS_KEY_ID"),
        "secret_key": get_variable("AWS_SECRET_ACCESS_KEY"),
        "session_token": get_variable("AWS_SESSION_TOKEN"),
        "region": _resolve_region(path),
        "endpoint_override": _get_endpoint(),
    }
    key = tuple(settings.values())
    if key not in _clients:  # A client holds the connections, which many small files must share.
        arguments = {name: value for name, value in settings.items() if value}
        try:
            # A delayed open sends a small file in one request, and not as a multipart upload of three.
            _clients[key] = fs.S3FileSystem(
                **arguments, allow_delayed_open=True, connect_timeout=5, request_timeout=30
            )
        except ValueError:
            raise HushlakeError("Set both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or neither.") from None
    return _clients[key]


def get_storage_options(uri: str) -> dict[str, str] | None:
    """Return options for Polars and the Delta library that match `get_s3_filesystem`."""
    if "://" not in uri:
        return None
    # Delta and Polars read the address as a URL, each in its own way, and pyarrow reads it as a key.
    if not re.fullmatch(r"s3://[A-Za-z0-9/._=-]+", uri):
        raise HushlakeError(
            f"A Delta table cannot lie at {uri}. On S3, keep its path to a-z, A-Z, 0-9 and . _ - = /"
        )
    _get_encryption_arguments()
    endpoint = _get_endpoint()
    options = {
        "aws_region": _resolve_region(uri.removeprefix("s3://")),
        "aws_endpoint_url": endpoint,
        "allow_http": "true" if endpoint and endpoint.startswith("http://") else None,
    }
    return {name: value for name, value in options.items() if value}


def upload_object(path: str, content: IO[bytes]) -> None:
    """Write an object. pyarrow cannot send encryption headers, so boto3 does where they are configured."""
    file_system = get_s3_filesystem(path)
    if not (encryption := _get_encryption_arguments()):
        with file_system.open_output_stream(path, compression=None) as remote:
            shutil.copyfileobj(content, remote, 8 << 20)
        return
    require_extra("boto3", "s3")
    from boto3.exceptions import Boto3Error
    from botocore.exceptions import BotoCoreError, ClientError

    bucket, _, key = path.partition("/")
    try:
        _get_boto_client(file_system).upload_fileobj(content, bucket, key, encryption)
    except (Boto3Error, BotoCoreError, ClientError) as error:
        raise OSError(f"S3 did not store an encrypted object in {bucket}: {error}") from None


def _get_encryption_arguments() -> dict[str, str | bool]:
    variables = {argument: os.environ.get(name) for name, argument in _ENCRYPTION_ARGUMENTS.items()}
    if not (algorithm := variables["ServerSideEncryption"]):
        return {}
    if algorithm not in ("AES256", "aws:kms", "aws:kms:dsse"):
        raise HushlakeError("Set AWS_SERVER_SIDE_ENCRYPTION to AES256, aws:kms or aws:kms:dsse, or unset it.")
    if algorithm == "AES256":  # S3 rejects KMS settings with this algorithm.
        return {"ServerSideEncryption": algorithm}
    return {
        name: value.lower() in ("1", "true") if name == "BucketKeyEnabled" else value
        for name, value in variables.items()
        if value
    }


def _get_boto_client(file_system: Any) -> Any:
    """Return a cached boto3 client for each pyarrow `file_system`, and so for each set of credentials."""
    from boto3 import Session

    if (key := ("boto3", str(id(file_system)))) not in _clients:
        _clients[key] = Session().client("s3", file_system.region, endpoint_url=_get_endpoint())
    return _clients[key]


@contextmanager
def explain_read_errors() -> Iterator[None]:
    """Translate a denied GetObject into a `HushlakeError`, to which the caller adds the file name."""
    try:
        yield
    except OSError as error:
        # pyarrow reports an archived object's InvalidObjectState as code 136, or only by its HTTP status.
        if re.match(
            r"AWS Error (ACCESS_DENIED|\[code 136\]|.*HTTP status 403.*) during GetObject", str(error)
        ):
            raise HushlakeError(
                "S3 refuses to read it. If it is archived, restore it or move it out of the source. "
                "Otherwise allow s3:GetObject, and kms:Decrypt if a KMS key encrypts it."
            ) from None
        raise


def drop_old_versions(directory: str, sample_name: str) -> None:
    """Delete the noncurrent object versions under `directory`, which a versioned bucket keeps after a delete.

    `sample_name` is an existing file there. Its metadata shows whether versioning is enabled, which avoids
    needing a permission on the bucket.
    """
    path = directory.removeprefix("s3://")
    file_system = get_s3_filesystem(path)
    with file_system.open_input_file(f"{path}/{sample_name}") as file:
        if "VersionId" not in file.metadata():
            return
    require_extra("botocore", "s3")
    require_extra("boto3", "s3")
    from botocore.exceptions import BotoCoreError, ClientError

    bucket, _, prefix = f"{path}/".partition("/")
    try:
        error_code = _delete_noncurrent_versions(_get_boto_client(file_system), bucket, prefix)
    except (BotoCoreError, ClientError) as error:
        if not isinstance(error, ClientError) or error.response["ResponseMetadata"]["HTTPStatusCode"] != 403:
            raise UnavailableError(f"Cannot remove the old versions below {directory}: {error}") from None
        error_code = "AccessDenied"
    if error_code:  # Only warn: Object Lock can deny deletion for years, and must not block the table.
        log.warning(
            "The bucket keeps old versions below %s, which hold the removed rows (%s). Have its owner delete "
            "them, and allow s3:ListBucketVersions and s3:DeleteObjectVersion.",
            directory,
            error_code,
        )


def _delete_noncurrent_versions(s3: Any, bucket: str, prefix: str) -> str | None:
    """Return an error code if a deletion was denied. S3 reports these per object, with HTTP 200."""
    pages = s3.get_paginator("list_object_versions").paginate(Bucket=bucket, Prefix=prefix)
    noncurrent_versions = [
        {"Key": version["Key"], "VersionId": version["VersionId"]}
        for page in pages
        for version in page.get("Versions", ())
        if not version["IsLatest"]
    ]
    codes = {
        str(error["Code"])
        for start in range(0, len(noncurrent_versions), _MAX_DELETES_PER_REQUEST)
        for error in s3.delete_objects(
            Bucket=bucket,
            Delete={"Objects": noncurrent_versions[start : start + _MAX_DELETES_PER_REQUEST], "Quiet": True},
        ).get("Errors", ())
    }
    if transient_codes := codes & {"InternalError", "ServiceUnavailable", "SlowDown"}:
        raise UnavailableError(
            f"S3 did not remove every old version in {bucket} ({min(transient_codes)}). Try again."
        )
    return min(codes, default=None)
