"""Authenticate requests. Tokens and roles are reloaded as soon as their files change."""

import asyncio
import hmac
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hushlake.config import loading
from hushlake.config.roles import Role, with_owner
from hushlake.errors import HushlakeError
from hushlake.governance.grants import validate_grants
from hushlake.governance.tokens import Token, get_tokens_path, load_tokens
from hushlake.project.facade import Project
from hushlake.server.auth import sigv4
from hushlake.server.http.routes import Caller, UnauthorizedError

log = logging.getLogger("hushlake")
ANONYMOUS_CALLER = Caller("anonymous", "anonymous", Role())
_INVALID_TOKEN_MESSAGE = (
    "The token is not one of this project's. `hushlake token issue NAME --role ROLE` makes one."
)


class Authenticator:
    def __init__(self, project: Project) -> None:
        self._project, self._roles = project, project.config.roles
        self._files = get_tokens_path(project), project.directory / loading.FILE
        self._file_signatures: list[tuple[int, int, int] | None] = []
        self._is_refreshed = False
        self._credentials: dict[bytes, tuple[Token, bytes, Caller]] = {}

    def _refresh(self) -> None:
        if (signatures := list(map(_get_file_signature, self._files))) == self._file_signatures:
            return
        self._credentials = {}
        try:
            previous_roles, self._roles = self._roles, loading.load(self._project.directory).roles
            if self._roles != previous_roles:
                self._report_unknown_columns()
        except HushlakeError as error:
            # An editor's half-saved file must not stop payments. Revoking a token never depends on it.
            log.warning("%s\nThe previous roles remain in use.", error)
        try:
            issued = load_tokens(self._project)
        except HushlakeError as error:
            log.warning("%s Until then every token is refused.", error)
            issued = []
        roles = with_owner(self._roles)
        for token in issued:
            caller = Caller(token.name, token.role, roles.get(token.role, Role()))
            self._credentials[token.id.encode()] = (
                token,
                token.derive_secret(self._project.key).encode(),
                caller,
            )
        self._file_signatures = signatures

    def _report_unknown_columns(self) -> None:
        """The edit applies regardless, because it may also withdraw a column."""

        def report(roles: Mapping[str, Role]) -> None:
            try:
                validate_grants(self._project, roles)
            except (HushlakeError, OSError) as error:
                log.warning("%s", error)

        # Reading the lake must not block the event loop.
        asyncio.get_running_loop().run_in_executor(None, report, self._roles)

    def authenticate_bearer(self, authorization: bytes) -> Caller:
        scheme, _, credential = authorization.partition(b" ")
        if scheme.lower() != b"bearer":
            raise UnauthorizedError(
                "Send a token in the header `Authorization: Bearer TOKEN`. "
                "`hushlake token issue NAME --role ROLE` makes one."
            )
        id, _, secret = credential.strip().partition(b".")
        token, expected, caller = self._get_credential(id)
        if not hmac.compare_digest(secret, expected):
            raise UnauthorizedError(_INVALID_TOKEN_MESSAGE)
        return _require_active(token, caller)

    def parse_signature(self, headers: Mapping[bytes, bytes]) -> sigv4.Signature:
        """Parse an AWS signature and check its key id, so that an unknown caller cannot upload a body."""
        signature = sigv4.Signature.from_headers(headers)
        self._get_credential(signature.key_id)
        return signature

    def authenticate_signature(
        self, signature: sigv4.Signature, scope: Mapping[str, Any], body: bytes
    ) -> Caller:
        token, secret, caller = self._get_credential(signature.key_id)
        signature.verify(secret, scope, body)
        return _require_active(token, caller)

    def _get_credential(self, id: bytes) -> tuple[Token, bytes, Caller]:
        if not self._is_refreshed:  # Once per event loop iteration: its requests all predate it.
            self._refresh()
            self._is_refreshed = True
            asyncio.get_running_loop().call_soon(setattr, self, "_is_refreshed", False)
        if id not in self._credentials:
            raise UnauthorizedError(_INVALID_TOKEN_MESSAGE)
        return self._credentials[id]


def _require_active(token: Token, caller: Caller) -> Caller:
    if (state := token.state) == "active":
        return caller
    error = UnauthorizedError(f"The token is {state}. Ask the owner for a new one.")
    error.name = token.name
    raise error


def _get_file_signature(path: Path) -> tuple[int, int, int] | None:
    try:
        file_stat = path.stat()
    except FileNotFoundError:
        return None
    return file_stat.st_ino, file_stat.st_mtime_ns, file_stat.st_size
