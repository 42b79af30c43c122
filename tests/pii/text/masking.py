"""Assertions on text after masking with the default settings."""

import re

import polars as pl

from hushlake import pii

MASKER = pii.Masker(pii.Policy())


def mask_texts(texts):
    return MASKER(pl.DataFrame({"note": list(texts)}))["note"].to_list()


def assert_masked(cases):
    """Each case is a prefix, a value and a suffix. No letter or digit of the value may remain."""
    cases = list(cases)
    failures = []
    for (prefix, _, suffix), masked in zip(cases, mask_texts(map("".join, cases)), strict=True):
        is_intact = masked.startswith(prefix) and masked.endswith(suffix)
        remainder = masked[len(prefix) : len(masked) - len(suffix)]
        if not is_intact or re.search(r"[^\W_]", remainder.replace("null", "")):
            failures.append(masked)
    assert not failures, f"{len(failures)} of {len(cases)}:\n" + "\n".join(map(repr, failures[:40]))


def assert_hidden(cases):
    """Each case is a text and the values that must not remain in it."""
    cases = list(cases)
    masked_texts = mask_texts(text for text, *_ in cases)
    failures = [
        masked
        for (_, *values), masked in zip(cases, masked_texts, strict=True)
        if any(value in masked for value in values)
    ]
    assert not failures, f"{len(failures)} of {len(cases)}:\n" + "\n".join(map(repr, failures[:40]))


def assert_unchanged(texts):
    texts = list(texts)
    failures = [masked for text, masked in zip(texts, mask_texts(texts), strict=True) if masked != text]
    assert not failures, f"{len(failures)} of {len(texts)}:\n" + "\n".join(map(repr, failures[:40]))


def create_faker(locale="en_US"):
    from faker import Faker

    fake = Faker(locale)
    fake.seed_instance(7)
    return fake
