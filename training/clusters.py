"""Group words by meaning: PYTHON_WITH_SPACY training/clusters.py OUT.tsv

Reads the word vectors of spaCy's en_core_web_lg, whose keys are in order of frequency. Writes each
word, its rank in lower case, its rank with a capital, and its cluster.
"""

import sys
from pathlib import Path

import numpy as np
import spacy

RANKS, ABSENT = 360_000, 999_999


def fit_k_means(points, count):
    """Return each point's cluster. Centres are fitted on the most frequent words, whose vectors are
    the best.
    """
    sample = points[:40_000]
    centres = sample[np.random.default_rng(0).choice(len(sample), count, replace=False)]
    for _ in range(12):
        nearest = (sample @ centres.T).argmax(1)
        np.add.at(centres, nearest, sample)
        centres /= np.linalg.norm(centres, axis=1, keepdims=True)
    return (points @ centres.T).argmax(1)


def main(out):
    vocabulary = spacy.load("en_core_web_lg", exclude=["tok2vec", "tagger", "parser", "ner", "senter"]).vocab
    words = {}
    for rank, (key, row) in enumerate(vocabulary.vectors.key2row.items()):
        word = vocabulary.strings[key]
        if word.isalpha() and len(word) < 21 and (rank < RANKS or word.lower() in words):
            entry = words.setdefault(word.lower(), [ABSENT, ABSENT, row])
            entry[not word.islower()] = min(entry[not word.islower()], rank)
    lower, capital, rows = np.array(list(words.values())).T
    points = vocabulary.vectors.data[rows]
    points /= np.linalg.norm(points, axis=1, keepdims=True) + 1e-9
    proper, cluster = capital < lower, np.zeros(len(words), int)
    cluster[proper] = 1 + fit_k_means(points[proper], 330)
    cluster[~proper] = 331 + fit_k_means(points[~proper], 180)
    lines = ("\t".join(map(str, line)) for line in zip(words, lower, capital, cluster, strict=True))
    Path(out).write_text("\n".join(lines), encoding="utf-8")


if __name__ == "__main__":
    main(sys.argv[1])
