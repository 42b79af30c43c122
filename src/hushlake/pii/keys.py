"""The secret behind pseudonyms and encryption."""

import hashlib
import hmac

from hushlake.errors import HushlakeError

MIN_KEY_LENGTH = 16
KEYGEN_COMMAND = 'python -c "import secrets; print(secrets.token_hex(32))"'


def key_from_text(secret: str) -> bytes:
    """The key for a secret text, as found in HUSHLAKE_KEY or a key file."""
    secret = secret.strip()
    if len(secret) < MIN_KEY_LENGTH:
        raise HushlakeError(
            f"The key is shorter than {MIN_KEY_LENGTH} characters. Make a strong one with: {KEYGEN_COMMAND}"
        )
    return hashlib.sha256(secret.encode(errors="surrogateescape")).digest()


def derive_key(key: bytes | str, purpose: str) -> bytes:
    """Derive a 64-byte subkey for `purpose`. Subkeys for different purposes are independent."""
    if isinstance(key, str):
        key = key_from_text(key)
    if not isinstance(key, bytes) or len(key) < MIN_KEY_LENGTH:
        raise HushlakeError(
            f"The key must be text or bytes, {MIN_KEY_LENGTH} or more long. Make one with: {KEYGEN_COMMAND}"
        )
    return hmac.digest(key, f"hushlake {purpose} 1".encode(), "sha512")
