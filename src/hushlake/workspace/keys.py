"""The owner's key, and the data key that it wraps.

Pseudonyms come from the data key, which the lake stores wrapped. So the owner's key can change
without a row being rewritten, and the lake alone reveals neither.
"""

import hmac
import os
import secrets
from contextlib import suppress
from pathlib import Path

import polars as pl
from cryptography.hazmat.primitives.keywrap import InvalidUnwrap, aes_key_unwrap, aes_key_wrap

from hushlake.errors import HushlakeError
from hushlake.lake import CommitConflictError, Table
from hushlake.lake.directory import sync_path
from hushlake.pii.keys import key_from_text
from hushlake.tables import read_text


def create_owner_key(path: Path, secret: str | None = None) -> None:
    """Write a new key that only its owner can read. An existing file is never replaced."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
        file.write((secret or secrets.token_hex(32)) + "\n")
    sync_path(path)
    sync_path(path.parent)


def load_owner_key(setting: str, directory: Path) -> bytes:
    kind, _, location = setting.partition(":")
    if kind == "env":
        if not os.environ.get(location):
            raise HushlakeError(f"The project's key is missing. Set the environment variable {location}.")
        return key_from_text(os.environ[location])
    path = directory / Path(location).expanduser()
    if not path.is_file():
        raise HushlakeError(
            f"The project's key is missing. Restore {path} from its backup: "
            "a new key would not match the pseudonyms in the lake."
        )
    return key_from_text(read_text(path))


def unwrap_data_key(owner: bytes, store: Table) -> bytes:
    """Unwrap the lake's data key. A new lake is given one."""
    wrapping = derive_key(owner, "wrap")
    if not store.state:
        with suppress(CommitConflictError):
            wrapped = aes_key_wrap(wrapping, secrets.token_bytes(32))
            store.commit({"wrapped": wrapped.hex()}, schema=pl.Schema({"unused": pl.Int8}))
        store.refresh()
    if key := _unwrap(owner, store, "wrapped") or _unwrap(owner, store, "next"):
        return key
    raise HushlakeError(
        "The project's key is not the one that this lake was made with, or last rotated to. "
        "Restore that one from its backup."
    )


def begin_key_rotation(owner: bytes, key: bytes, store: Table) -> None:
    """Store the data key under a second owner key too, until `finish_key_rotation` removes the first."""
    wrapped = aes_key_wrap(derive_key(owner, "wrap"), key).hex()
    store.commit({"wrapped": store.state["wrapped"], "next": wrapped})


def has_unfinished_rotation(owner: bytes, store: Table) -> bool:
    """Return whether a rotation to this key was interrupted, so that the old key may still open a copy."""
    return "purge" in store.state or _unwrap(owner, store, "next") is not None


def finish_key_rotation(owner: bytes, store: Table) -> None:
    """Complete a rotation to this key. The caller holds the key lock."""
    if _unwrap(owner, store, "next"):
        store.commit({"wrapped": store.state["next"], "purge": True})
    if "purge" in store.state:
        store.purge()
        store.commit({"wrapped": store.state["wrapped"]})


def _unwrap(owner: bytes, store: Table, name: str) -> bytes | None:
    with suppress(InvalidUnwrap, KeyError):
        return aes_key_unwrap(derive_key(owner, "wrap"), bytes.fromhex(store.state[name]))
    return None


def derive_key(key: bytes, purpose: str) -> bytes:
    return hmac.digest(key, b"hushlake project " + purpose.encode(), "sha256")


def get_key_id(key: bytes) -> str:
    return derive_key(key, "id").hex()[:16]
