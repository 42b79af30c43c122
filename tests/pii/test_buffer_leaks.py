import io
import pickle
import struct

import polars as pl
import pytest

from hushlake import pii

CARD = 4111111111111111
PLAIN = [f"late parcel number {n} was sent back" for n in range(100)]
NOTES = [*PLAIN, "please write to kimberly@example.com soon"]


def serialize_frame(frame):
    frame.write_ipc(content := io.BytesIO())
    return content.getvalue() + pickle.dumps(frame)


@pytest.mark.parametrize(
    "cells",
    [
        NOTES,
        NOTES * 5,
        [[note] for note in NOTES],
        [{"note": note} for note in NOTES],
        [f'{{"a": "{note}"}}' for note in NOTES],
        [note.encode() for note in NOTES],
        pl.Series(NOTES, dtype=pl.Categorical),
    ],
)
def test_masked_text_is_absent_from_buffers(cells):
    assert b"kimberly" not in serialize_frame(pii.mask(pl.DataFrame({"x": cells})))


@pytest.mark.parametrize(
    "action", ["redact", "label", "partial", "pseudonym", "encrypt", "generalise:prefix"]
)
def test_action_input_is_absent_from_buffers(action):
    frame = pl.DataFrame({"x": [None, *(f"a{n}-kimberly@example.com" for n in range(100))]})
    assert b"kimberly" not in serialize_frame(pii.mask(frame, {"x": action}, key="a key that only tests use"))


@pytest.mark.parametrize("action", ["spans", "redact"])
@pytest.mark.parametrize("index", [0, 50, 100])
def test_nulled_number_is_absent_from_buffers(action, index):
    numbers = list(range(100))
    numbers.insert(index, CARD)
    assert struct.pack("<q", CARD) not in serialize_frame(
        pii.mask(pl.DataFrame({"x": numbers}), {"x": action})
    )


def test_small_batches_give_same_classification():
    from hushlake.pii.evidence import EvidenceCounter
    from hushlake.pii.scanning import add_counts, build_report

    names = [
        "Marta",
        "Olivia",
        "Henrik",
        "Giulia",
        "Mateo",
        "Priya",
        "Chloe",
        "Dmitri",
        "Fatima",
        "Sven",
        "Noah",
        "Ingrid",
        "Pablo",
        "Aisha",
    ]
    frame, evidence, totals = pl.DataFrame({"c0": names}), EvidenceCounter(pii.Detector(), 0.5), {}
    for batch in frame.iter_slices(2):
        add_counts(totals, evidence(batch))
    assert (
        build_report(["c0"], totals, evidence)["type"].to_list()
        == pii.scan(frame)["type"].to_list()
        == ["PERSON"]
    )
