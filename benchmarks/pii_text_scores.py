"""Score findings against labelled text, by character. White space is not counted.

Recall is the share of personal characters that any finding covers. Precision is the share of found
characters that lie in a labelled span of any type.
"""

from collections import Counter

import polars as pl

from hushlake.pii.text import find

CORE = ("PERSON", "ADDRESS", "EMAIL", "PHONE", "CARD", "SSN", "IP", "IBAN")
# A peer's findings of these types are ignored, so they do not lower its precision.
NOT_PERSONAL = {"DATE", "DATE_TIME", "ORGANIZATION", "URL", "NRP", "private_date", "private_url"}


def find_by_row(texts):
    """Return hushlake's (start, end, type) findings for each text."""
    spans = [[] for _ in texts]
    for row, *span, _ in find(pl.Series(texts)).iter_rows():
        spans[row].append(span)
    return spans


def count_characters(documents, spans_by_row):
    """Count `found` and `correct` characters, and `expected` and `missed` ones by type and for "core"."""
    counts = Counter()
    for document, spans in zip(documents, spans_by_row, strict=True):
        text, labelled = document["text"], {}
        for span in document["spans"]:
            for type in {span["type"], "any", "core" if span["type"] in CORE else "any"}:
                labelled.setdefault(type, set()).update(range(span["start"], span["end"]))
        blank = {index for index, character in enumerate(text) if character.isspace()}
        ranges = (range(start, end) for start, end, type in spans if type not in NOT_PERSONAL)
        masked = set().union(*ranges) - blank
        counts.update(found=len(masked), correct=len(masked & labelled.get("any", set())))
        for type, indices in labelled.items():
            counts["expected", type] += len(indices - blank)
            counts["missed", type] += len(indices - blank - masked)
    return counts


def compute_precision(counts):
    return counts["correct"] / max(counts["found"], 1)


def compute_recall(counts, type="core"):
    return 1 - counts["missed", type] / counts["expected", type]
