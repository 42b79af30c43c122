"""Markup for expected findings: ⟦TYPE value⟧ is a finding, and the rest of the text is not."""

import re

import polars as pl

from hushlake.pii.text import find


def strip_markup(marked):
    return re.sub(r"⟦\w+ |⟧", "", marked)


def mark_findings(text, detector=None):
    for _, start, end, type, _ in reversed(find(pl.Series([text]), detector).rows()):
        text = f"{text[:start]}⟦{type} {text[start:end]}⟧{text[end:]}"
    return text


def assert_findings(marked, detector=None):
    assert mark_findings(strip_markup(marked), detector) == marked
