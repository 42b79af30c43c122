"""Amazon MSK's IAM login: SASL/OAUTHBEARER with a token that is signed with the AWS credentials."""

import os
import re
from collections.abc import Mapping
from functools import partial
from typing import Any

from hushlake.errors import HushlakeError, require_extra
from hushlake.sources.streams.aws import translate_errors

MECHANISM = "AWS_MSK_IAM"  # The name that AWS's Java client uses.
_BROKER_REGION = re.compile(r"\.kafka(?:-serverless)?\.([a-z0-9-]+)\.amazonaws\.com")


def resolve_iam_login(settings: Mapping[str, str], brokers: str) -> dict[str, Any]:
    """Return librdkafka's settings, with `sasl.mechanism = AWS_MSK_IAM` translated if it is set."""
    others = {name: value for name, value in settings.items() if not name.startswith("sasl.mechanism")}
    if MECHANISM not in (settings.get("sasl.mechanism"), settings.get("sasl.mechanisms")):
        return dict(settings)
    require_extra("aws_msk_iam_sasl_signer", "msk")
    match = _BROKER_REGION.search(brokers)
    region = match[1] if match else os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    if not region:
        raise HushlakeError(
            f"{MECHANISM} needs the cluster's region, and the brokers name none. Set AWS_REGION."
        )
    _sign_token(region, None)  # librdkafka would report missing credentials as a timeout.
    login = {"sasl.mechanism": "OAUTHBEARER", "oauth_cb": partial(_sign_token, region)}
    return {"security.protocol": "SASL_SSL", **others, **login}


def _sign_token(region: str, _: str | None) -> tuple[str, float]:
    """Return a token and its expiry in Unix seconds. librdkafka asks again before then."""
    from aws_msk_iam_sasl_signer import MSKAuthTokenProvider

    with translate_errors("Amazon MSK"):
        token, expiry_milliseconds = MSKAuthTokenProvider.generate_auth_token(region)
    return token, expiry_milliseconds / 1000
