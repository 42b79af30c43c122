"""Build the shipped word profiles: python -m training.profiles VECTOR_DIRECTORY

For each language, a small classifier learns from the name, place and occupation lists which word vectors
belong to each class. Its scores extend those lists to every word of the vocabulary.
"""

import sys
from collections import Counter
from itertools import compress
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet as pq

from hushlake.pii.text import lexicon
from hushlake.pii.text import profiles as layout
from hushlake.pii.text.tokens import hash_phrases
from training import sources

# Per language: the frequency rank up to which a word is shipped, and the Faker and Mimesis locales.
LANGUAGE_SETTINGS = {
    "en": (420_000, "en_US", "en"),
    "de": (320_000, "de_DE", "de"),
    "es": (150_000, "es_ES", "es"),
    "pt": (150_000, "pt_BR", "pt"),
    "nb": (170_000, "no_NO", "no"),
    "fr": (60_000, "fr_FR", "fr"),
    "nl": (60_000, "nl_NL", "nl"),
}
ABSENT_RANK = 1_000_000
FREQUENCY_EDGES = (150, 1000, 4000, 12_000, 35_000, 90_000, 220_000)
CASE_EDGES = (1 / 25, 1 / 8, 1 / 2.5, 1, 2.5, 8, 25)  # lower-case rank divided by capitalised rank
PERSON_EDGES = (0.01, 0.03, 0.08, 0.2, 0.4, 0.65, 0.88)
PLACE_EDGES = (0.04, 0.15, 0.4)
OCCUPATION_EDGE = 0.04


def load_vectors(directory, language):
    """Return a frame of `word`, `rank` and `index`, and the unit vectors that `index` refers to."""
    with np.load(Path(directory) / f"{language}.npz") as stored:
        words, indices, vectors = stored["words"].tobytes().decode(), stored["indices"], stored["vectors"]
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-9
    return pl.DataFrame({"word": words.split("\n"), "index": indices}).with_row_index("rank"), vectors


def fit_classifier(vectors, indices, targets, step_count=2500, hidden_size=64):
    """Fit a two-layer network with Adam to the boolean columns of `targets`, and score all `vectors`."""
    random = np.random.default_rng(0)
    vectors = (vectors - vectors[indices[::20]].mean(0)) * np.float32(10)
    shapes = (vectors.shape[1], hidden_size), (hidden_size,), (hidden_size, targets.shape[1])
    parameters = [random.normal(0, 0.05, shape).astype(np.float32) for shape in shapes]
    parameters.append(np.log(targets.mean(0)).astype(np.float32))
    input_weights, hidden_bias, output_weights, output_bias = parameters
    moments = [(np.zeros_like(parameter), np.zeros_like(parameter)) for parameter in parameters]

    def predict(inputs):
        hidden = np.maximum(inputs @ input_weights + hidden_bias, 0)
        return hidden, 1 / (1 + np.exp(-(hidden @ output_weights + output_bias)))

    for step in range(step_count):
        batch = random.integers(len(indices), size=128)
        inputs = vectors[indices[batch]]
        hidden, probabilities = predict(inputs)
        error = probabilities - targets[batch]
        hidden_error = error @ output_weights.T * (hidden > 0)
        gradients = inputs.T @ hidden_error, hidden_error.sum(0), hidden.T @ error, error.sum(0)
        for parameter, gradient, (mean, variance) in zip(parameters, gradients, moments, strict=True):
            mean += 0.1 * (gradient - mean)
            variance += max(0.01, 1 / (step + 1)) * (gradient * gradient - variance)
            parameter -= 0.004 * (1 - step / step_count) * mean / (np.sqrt(variance) + 1e-6)
    return predict(vectors)[1]


def find_compound_heads(words, is_ordinary):
    """Return which words end three or more ordinary compounds. In German this stands in for lower case."""
    lowered = words.str.to_lowercase().to_list()
    vocabulary = set(lowered)
    counts = Counter(
        word[cut:]
        for word in compress(lowered, is_ordinary)
        for cut in range(4, len(word) - 2)
        if word[cut:] in vocabulary and word[:cut].removesuffix("s") in vocabulary
    )
    return np.array([counts[word] >= 3 for word in lowered])


def score_words(directory, language):
    """Return each word's key, ranks by case, and person, place and occupation probabilities."""
    rank_limit, faker_locale, mimesis_locale = LANGUAGE_SETTINGS[language]
    forms, vectors = load_vectors(directory, language)
    word, rank = pl.col("word"), pl.col("rank")
    forms = forms.filter(word.str.contains(r"^(\p{Lu}?\p{Ll}+|\p{Lu}+)$"), word.str.len_chars() <= 30)
    forms = forms.with_columns(key=hash_phrases(forms["word"]), lower=word.str.contains(r"^\p{Ll}"))
    titled = word.str.contains(r"^\p{Lu}\p{Ll}")
    # A capitalised form's vector says most about the word as a name.
    words = (
        forms.sort(~titled, rank)
        .unique("key", keep="first")
        .select("key", "word", "index")
        .join(
            forms.group_by("key").agg(
                rank.min(),
                lower_rank=pl.when("lower").then(rank).otherwise(ABSENT_RANK).min(),
                capital_rank=pl.when("lower").then(ABSENT_RANK).otherwise(rank).min(),
            ),
            "key",
        )
        .sort("rank")
    )
    listed = lexicon.look_up(words["word"])
    occupations = sources.list_occupations(language, faker_locale, mimesis_locale)
    is_occupation = np.isin(words["key"], hash_phrases(pl.Series(occupations)))
    proper = words["capital_rank"] < words["lower_rank"] * 1.5
    ambiguous = (listed["word"] | listed["place"]) & ~(listed["common_first"] | listed["common_last"])
    is_name = (listed["first"] | listed["last"]) & proper & ~listed["country"] & ~ambiguous
    targets = np.column_stack((is_name, listed["place"] & proper & ~is_name, is_occupation)).astype(
        np.float32
    )
    indices = words["index"].to_numpy()
    selected = (words["rank"] < 200_000).to_numpy()  # the lists cover rare words too thinly
    person = fit_classifier(vectors, indices[selected], targets[selected])[indices, 0]
    if language == "de":
        is_noun = find_compound_heads(words["word"], person < 0.05)
        words = words.with_columns(lower_rank=pl.when(is_noun).then(rank).otherwise("lower_rank"))
        frequent_names = hash_phrases(pl.Series(sources.load_names(faker_locale, "last")))
        is_noun &= ~listed["common_first"].to_numpy() & ~np.isin(words["key"], frequent_names)
        is_noun &= (words["rank"] < 30_000).to_numpy() | (person < 0.6)
        targets[is_noun, 0] = person[is_noun] = 0
    # The lists are incomplete and noisy, so a second fit omits the labels that the first one contradicts.
    selected = selected & np.where(targets[:, 0], person > 0.1, (person < 0.4) | (targets[:, 1] > 0))
    person, place, occupation = fit_classifier(vectors, indices[selected], targets[selected], 4000)[indices].T
    return words.with_columns(
        language=layout.LANGUAGES.index(language),
        person=person,
        place=place,
        occupation=np.maximum(occupation, targets[:, 2]),
        shipped=(rank < rank_limit) | (pl.Series(person) > 0.6) | listed["first"] | listed["last"],
    ).drop("index")


def encode_profiles(words):
    """Add the quantised fields, and `profile`, which packs them."""
    ratio = (words["lower_rank"] + 20) / (words["capital_rank"] + 20)
    fields = {
        "frequency": (7 - np.digitize(words["rank"], FREQUENCY_EDGES), layout.FREQUENCY_SHIFT),
        "case": (np.digitize(ratio, CASE_EDGES), layout.CASE_SHIFT),
        "person_level": (np.digitize(words["person"], PERSON_EDGES), layout.PERSON_SHIFT),
        "place_level": (np.digitize(words["place"], PLACE_EDGES), layout.PLACE_SHIFT),
        "is_occupation": (np.digitize(words["occupation"], [OCCUPATION_EDGE]), layout.OCCUPATION_SHIFT),
    }
    packed = words["language"].to_numpy() + sum(values << shift for values, shift in fields.values())
    return words.with_columns(profile=packed, **{name: values for name, (values, _) in fields.items()})


def select_profiles(words):
    """Return `key` and `profile` for each default profile, and for each profile that differs from it."""
    rank, language = pl.col("rank"), pl.col("language")
    words = words.sort(rank / pl.when(language == layout.ENGLISH).then(3).otherwise(1), language)
    is_default = pl.col("key").is_first_distinct()
    runner_up = words.filter(~is_default).group_by("key").agg(other_rank=rank.min())
    distinctive = (
        (rank < 20_000)
        & (pl.col("case") < 3)
        & (pl.col("other_rank").fill_null(ABSENT_RANK) > 8 * rank + 400)
    )
    defaults = (
        words.filter(is_default, "shipped")
        .join(runner_up, "key", "left")
        .with_columns(pl.col("profile") + distinctive * layout.DISTINCTIVE)
    )
    differs = pl.any_horizontal(
        (pl.col(name) - pl.col(f"{name}_right")).abs() >= 3 for name in ("case", "person_level")
    )
    overrides = words.filter(~is_default, "shipped").join(defaults, "key")
    overrides = overrides.filter((pl.col("frequency") >= 3) | (differs & (pl.col("frequency_right") >= 2)))
    compute_key = layout.compute_key
    parts = (
        part.select(key=compute_key(part["key"].to_numpy().astype(np.int64), salt), profile="profile")
        for part, salt in ((defaults, 0), (overrides, overrides["language"].to_numpy().astype(np.int64)))
    )
    return pl.concat(parts).unique("key", keep="first", maintain_order=True).sort("key")


def main(directory):
    words = encode_profiles(pl.concat(score_words(directory, language) for language in LANGUAGE_SETTINGS))
    words.write_parquet(Path(directory) / "vocabulary.parquet")  # the text generator samples from it
    selected = select_profiles(words).select(
        key_delta=pl.col("key").diff().fill_null(pl.col("key")).cast(pl.Int32),
        profile=pl.col("profile").cast(pl.Int32),
    )
    pq.write_table(
        selected.to_arrow().replace_schema_metadata({"version": str(lexicon.VERSION)}),
        lexicon.DATA / "profiles.parquet",
        compression="zstd",
        compression_level=19,
        use_dictionary=False,
        use_byte_stream_split=True,
        data_page_size=1 << 23,
        max_rows_per_page=len(selected),
    )
    print(f"{len(selected):,} profiles")


if __name__ == "__main__":
    main(sys.argv[1])
