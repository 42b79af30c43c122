"""Reversible masking with AES-SIV. Equal texts give equal tokens, so joins still work."""

import base64
import binascii
import re

import polars as pl
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV

from hushlake.errors import HushlakeError
from hushlake.pii.cells import as_text, is_text, map_text
from hushlake.pii.keys import derive_key
from hushlake.pii.nested import map_leaves

_TOKEN = re.compile(r"<enc([0-9]+):([\w-]+)>", re.ASCII)
_VERSION = "1"


class Cipher:
    def __init__(self, key: bytes | str) -> None:
        self._siv = AESSIV(derive_key(key, "encryption"))

    def encrypt(self, cells: pl.Series) -> pl.Series:
        return map_text(
            cells.bin.encode("hex") if cells.dtype == pl.Binary else as_text(cells), self._encrypt_text
        )

    def decrypt(self, cells: pl.Series) -> pl.Series:
        return map_text(as_text(cells), lambda text: _TOKEN.sub(self._decrypt_token, text))

    def _encrypt_text(self, text: str) -> str:
        # The version is encrypted with the text, so AES-SIV never receives an empty message.
        sealed = self._siv.encrypt((_VERSION + text).encode(), None)
        return f"<enc{_VERSION}:{base64.urlsafe_b64encode(sealed).decode().rstrip('=')}>"

    def _decrypt_token(self, token: re.Match[str]) -> str:
        if token[1] != _VERSION:
            raise HushlakeError("A value was encrypted by a newer hushlake. Upgrade to decrypt it.")
        try:
            return self._siv.decrypt(base64.urlsafe_b64decode(token[2] + "=="), None).decode()[
                len(_VERSION) :
            ]
        except InvalidTag, binascii.Error:
            raise HushlakeError(
                "A value cannot be decrypted: the key is another one, or the value was altered. "
                "Give the key that encrypted it."
            ) from None


def decrypt(series: pl.Series, key: bytes | str) -> pl.Series:
    """Restore what `encrypt` replaced, whole cells and spans alike, as text. Other values stay."""
    cipher = Cipher(key)
    return map_leaves(series, lambda cells, _: cipher.decrypt(cells) if is_text(cells.dtype) else cells)
