"""The training and test splits of the public corpora. The trainer and the benchmark both use this module."""

import json
import zlib
from pathlib import Path

# Display name and file stem. Each line of a file is a JSON object with `text` and `spans`.
CORPORA = {
    "TAB (English, legal)": "tab_train",
    "ABCD (English, support chat)": "abcd_train",
    "Restaurants-8k (English, bookings)": "restaurants8k_train",
    "Broad Twitter (English, social)": "broad_twitter",
    "WNUT-17 (English, social)": "wnut17_train",
    "wikigold (English, encyclopedia)": "wikigold",
    "MEDDOCAN (Spanish, clinical)": "meddocan_train",
}
_WIKIGOLD_BOUNDARY = 1100  # its lines are sentences, and this index starts a new article


def load_corpus(directory, stem):
    with (Path(directory) / f"{stem}.jsonl").open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def load_splits(directory, stem):
    """Return the training and test documents. A hash of the text keeps duplicates in one split."""
    documents = load_corpus(directory, stem)
    if stem == "wnut17_train":
        return documents, load_corpus(directory, "wnut17_dev")
    if stem == "wikigold":
        return documents[:_WIKIGOLD_BOUNDARY], documents[_WIKIGOLD_BOUNDARY:]
    splits = [], []
    for document in documents:
        splits[zlib.crc32(document["text"].encode()) % 5 == 0].append(document)
    return splits
