"""Find personal data in tables and text, and mask it."""

from hushlake.pii.detector import Detector, Recogniser
from hushlake.pii.encryption import decrypt
from hushlake.pii.keys import key_from_text
from hushlake.pii.masker import Masker, safe_names
from hushlake.pii.masking import mask
from hushlake.pii.policy import Policy, Rule
from hushlake.pii.pseudonyms import pseudonym
from hushlake.pii.scanning import scan
from hushlake.pii.text import find

__all__ = [
    "Detector",
    "Masker",
    "Policy",
    "Recogniser",
    "Rule",
    "decrypt",
    "find",
    "key_from_text",
    "mask",
    "pseudonym",
    "safe_names",
    "scan",
]
