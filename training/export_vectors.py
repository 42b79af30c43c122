"""Export spaCy's word vectors: PYTHON_WITH_SPACY training/export_vectors.py OUTPUT_DIRECTORY

Writes LANGUAGE.npz with `words` in descending order of frequency, each word's index in `vectors`, and
`vectors`. Only the vector tables are read. They are CC0, whatever the licence of the pipeline around them.
"""

import sys
from importlib.resources import files
from pathlib import Path

import numpy as np
from spacy.vocab import Vocab

MODELS = (
    *("en_core_web_lg", "de_core_news_lg", "es_core_news_md", "pt_core_news_md"),
    *("nb_core_news_md", "fr_core_news_md", "nl_core_news_md", "zh_core_web_md"),
)


def export_vectors(model, output_directory):
    vocabulary = Vocab().from_disk(next(files(model).glob(f"{model}-*")) / "vocab", exclude=["lookups"])
    words = [vocabulary.strings[key].replace("\n", "") for key in vocabulary.vectors.key2row]
    np.savez(
        Path(output_directory) / model[:2],
        words=np.frombuffer("\n".join(words).encode(), np.uint8),
        indices=np.array(list(vocabulary.vectors.key2row.values())),
        vectors=vocabulary.vectors.data,
    )


if __name__ == "__main__":
    for name in MODELS:
        export_vectors(name, sys.argv[1])
