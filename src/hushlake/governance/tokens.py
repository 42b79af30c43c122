"""The server's tokens.

No secret is stored. Each is a keyed hash of its token's id, name, role and expiry, so the file is useless
without the project's key, and a line of it that is edited matches no token.
"""

import hmac
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import msgspec

from hushlake.config.roles import with_owner
from hushlake.errors import HushlakeError, build_unknown_name_error
from hushlake.governance.grants import validate_grants
from hushlake.lake.directory import sync_path
from hushlake.lake.formats import validate_format_version
from hushlake.workspace import audit
from hushlake.workspace.keys import derive_key
from hushlake.workspace.workspace import Workspace

VERSION = 1


class Token(msgspec.Struct):
    id: str
    """The first half of the bearer token, and an AWS client's access key id."""
    name: str
    role: str
    issued_at: datetime
    expires_at: datetime | None = None
    revoked_at: datetime | None = None

    @property
    def state(self) -> str:
        if self.revoked_at:
            return "revoked"
        return "expired" if self.expires_at and self.expires_at <= datetime.now(UTC) else "active"

    def derive_secret(self, key: bytes) -> str:
        """The second half of the bearer token, and an AWS client's secret key."""
        claims = msgspec.json.encode([self.id, self.name, self.role, self.expires_at])
        return hmac.digest(derive_key(key, "tokens"), claims, "sha256")[:20].hex()

    def to_bearer(self, key: bytes) -> str:
        return f"{self.id}.{self.derive_secret(key)}"


def get_tokens_path(workspace: Workspace) -> Path:
    return workspace.directory / ".hushlake" / "tokens.json"


def load_tokens(workspace: Workspace) -> list[Token]:
    path = get_tokens_path(workspace)
    if not path.exists():
        return []
    try:
        stored = msgspec.json.decode(path.read_bytes())
        validate_format_version(path, stored["version"], VERSION)
        return msgspec.convert(stored["tokens"], list[Token])
    except msgspec.DecodeError, KeyError, TypeError:
        raise HushlakeError(f"{path} is damaged. Restore it, or delete it and issue new tokens.") from None


def issue_token(workspace: Workspace, name: str, role: str, days: int | None = None) -> Token:
    """Make a token. Its name is what the audit log calls its holder."""
    if role not in (roles := with_owner(workspace.config.roles)):
        raise build_unknown_name_error("role", role, roles)
    validate_grants(workspace, {role: roles[role]})
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", name):
        raise HushlakeError("A token's name is up to 64 letters, digits, '-', '_' and '.', such as checkout.")
    now = datetime.now(UTC).replace(microsecond=0)
    expiry = None if days is None else now + timedelta(days)
    token = Token("HL" + secrets.token_hex(9).upper(), name, role, now, expiry)
    with _update_tokens(workspace) as stored_tokens:
        if any(
            stored_token.name == name and stored_token.state == "active" for stored_token in stored_tokens
        ):
            raise HushlakeError(f"There is a token {name!r}. Revoke it first, or choose another name.")
        audit.record(workspace, "token issue", token=name, role=role)
        stored_tokens.append(token)
    return token


def revoke_token(workspace: Workspace, name: str) -> None:
    """End a token. A running server refuses its next request."""
    with _update_tokens(workspace) as stored_tokens:
        active = {
            stored_token.name: stored_token
            for stored_token in stored_tokens
            if stored_token.state == "active"
        }
        if name not in active:
            raise build_unknown_name_error("active token", name, active)
        active[name].revoked_at = datetime.now(UTC).replace(microsecond=0)
    audit.record(workspace, "token revoke", token=name)


@contextmanager
def _update_tokens(workspace: Workspace) -> Iterator[list[Token]]:
    path = get_tokens_path(workspace)
    with workspace.locks.lock_tokens(path):
        stored_tokens = load_tokens(workspace)
        yield stored_tokens
        temporary_path = path.with_suffix(".new")
        temporary_path.write_bytes(
            msgspec.json.format(msgspec.json.encode({"version": VERSION, "tokens": stored_tokens}))
        )
        sync_path(temporary_path)
        temporary_path.replace(path)
        sync_path(path.parent)
