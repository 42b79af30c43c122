"""Clients of AWS services. Credentials, region and endpoint come from the standard `AWS_*` settings."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from threading import Lock
from typing import Any

from hushlake.errors import HushlakeError, UnavailableError, require_extra

_TIMEOUT_SECONDS = 10
MAX_CONNECTIONS = 16
_SESSION_LOCK = Lock()  # A session is not thread-safe, although its clients are.
_THROTTLING_CODES = {
    "KMSThrottlingException",
    "LimitExceededException",
    "ProvisionedThroughputExceededException",
    "ThrottlingException",
}


class AwsRequestError(HushlakeError):
    """The service refused a request. `code` is its error code."""

    def __init__(self, message: str, code: str = "") -> None:
        super().__init__(message)
        self.code = code


class ThrottledError(UnavailableError):
    pass


def create_client(service: str, region: str | None = None) -> Any:
    require_extra("boto3", "kinesis")
    from botocore.config import Config

    config = Config(
        connect_timeout=_TIMEOUT_SECONDS,
        read_timeout=_TIMEOUT_SECONDS,
        retries={"mode": "standard", "total_max_attempts": 1},  # Callers retry from their checkpoints.
        max_pool_connections=MAX_CONNECTIONS,
    )
    settings = frozenset(item for item in os.environ.items() if item[0].startswith("AWS_"))
    with _SESSION_LOCK, translate_errors(f"AWS {service}"):
        return _get_session(settings).client(service, region or os.environ.get("AWS_REGION"), config=config)


@lru_cache(1)
def _get_session(_settings: frozenset[tuple[str, str]]) -> Any:
    """A new session parses its service models and logs in again, which is too slow for every poll."""
    import boto3

    return boto3.Session()


@contextmanager
def translate_errors(resource: str) -> Iterator[None]:
    from botocore import exceptions

    try:
        yield
    except exceptions.ClientError as error:
        code = error.response.get("Error", {}).get("Code", "")
        if code in _THROTTLING_CODES:
            raise ThrottledError(f"{resource} is throttled ({code}). Raise its capacity.") from None
        if error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0) >= 500:
            raise UnavailableError(f"{resource} failed with {code}.") from None
        raise AwsRequestError(
            f"{resource} refused {error.operation_name} with {code}. Check its name, AWS_REGION, and the "
            "permissions of the AWS credentials.",
            code,
        ) from None
    except (exceptions.ConnectionError, exceptions.HTTPClientError) as error:
        raise UnavailableError(f"{resource} does not answer: {error}") from None
    except exceptions.NoRegionError:
        raise HushlakeError(f"{resource} needs a region. Set AWS_REGION.") from None
    except exceptions.BotoCoreError as error:
        raise HushlakeError(f"Cannot reach {resource}: {error}. Check the AWS_* variables.") from None
