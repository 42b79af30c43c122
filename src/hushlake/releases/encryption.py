"""Hash questions and encrypt answers. Both can quote a value."""

import hmac
import secrets
from dataclasses import dataclass, field

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from hushlake import dp

_NONCE_BYTES = 12


@dataclass(frozen=True)
class LedgerCipher:
    """An answer's key is derived from `secret`, and also from its question if sealed or without a secret."""

    secret: bytes = field(repr=False)

    def hash_text(self, text: str) -> str:
        return hmac.digest(self.secret, b"question" + text.encode(errors="replace"), "sha256")[:16].hex()

    def encrypt_answer(self, release: dp.Release, question: str, sealed: bool) -> bytes:
        nonce = secrets.token_bytes(_NONCE_BYTES)
        return nonce + self._derive_cipher(question, sealed).encrypt(nonce, release.to_json().encode(), None)

    def decrypt_answer(self, answer: bytes, question: str, sealed: bool) -> dp.Release:
        nonce, ciphertext = answer[:_NONCE_BYTES], answer[_NONCE_BYTES:]
        return dp.Release.from_json(self._derive_cipher(question, sealed).decrypt(nonce, ciphertext, None))

    def _derive_cipher(self, question: str, sealed: bool) -> AESGCM:
        label = b"ledger answers" + (question.encode() if sealed else b"")
        return AESGCM(hmac.digest(self.secret or question.encode(), label, "sha256"))
