"""Word profiles: per-language frequency, casing and semantic scores, distilled from word vectors.

A word's default profile comes from the language in which it is most frequent. It has a further profile for
each language in which it behaves differently: "hans" is a pronoun in Norwegian and a name in English.
"""

from functools import cache

import numpy as np
import polars as pl

from hushlake.jit import kernel, step
from hushlake.pii.text import lexicon, table
from hushlake.pii.text.alphabet import DIGIT, UNSPACED, UPPER
from hushlake.pii.text.tokens import CAPITAL, CLAIMED, HASH, MIX, PROFILES, SHAPE, Array

LANGUAGES = ("", "en", "de", "es", "pt", "nb", "fr", "nl")
ENGLISH, GERMAN = 1, 2

# Bit fields of a profile. The lowest three bits index LANGUAGES. DISTINCTIVE marks a frequent word that is
# rare in the other languages. FREQUENCY, CASE (0 is lower case, 7 capitalised) and PERSON have three bits
# each, PLACE has two, and OCCUPATION has one.
LANGUAGE_MASK, DISTINCTIVE = 7, 8
FREQUENCY_SHIFT, CASE_SHIFT, PERSON_SHIFT, PLACE_SHIFT, OCCUPATION_SHIFT = 4, 7, 10, 13, 15
PROFILE_BITS = 16
PROFILE_MASK = (1 << PROFILE_BITS) - 1

# Three-bit fields that `annotate_tokens` adds above a profile: the block's language, style and length.
BLOCK_SHIFT, STYLE_SHIFT, LENGTH_SHIFT = 16, 19, 22
_TITLE_STYLE, _UPPER_STYLE = 3, 4  # lower styles have fewer capitalised words
_BLOCK_SIZE = 160  # tokens; below 255, so that one byte can count a language's votes

KEY_SHIFT = 4  # keys keep 28 bits of the hash: a smaller file, and a collision for 0.3% of unknown words


@cache
def load_profiles() -> Array:
    """Return the hash table from a key of `compute_key` to its profile."""
    path = lexicon.DATA / "profiles.parquet"
    lexicon.check_version(int(pl.read_parquet_metadata(path)["version"]))
    stored = pl.read_parquet(path, glob=False)
    keys = np.cumsum(stored["key_delta"].to_numpy(), dtype=np.int32)
    return table.build(keys, stored["profile"].to_numpy())


@step
def compute_key(token_hash: int, language: int) -> int:
    """Return the key of a word's profile in `language`, or of its default profile if `language` is 0."""
    return (token_hash + language * MIX & 0xFFFFFFFF) >> KEY_SHIFT


@step
def get_profile(profiles: Array, token_hash: int, language: int) -> int:
    return profiles[table.find_slot(profiles, compute_key(token_hash, language)), 1]  # type: ignore[no-any-return]


@step
def _resolve_profile(profiles: Array, token_hash: int, default: int, language: int) -> int:
    """Return the profile in `language` of a word whose default profile is `default`."""
    if not default or default & LANGUAGE_MASK == language:
        return default
    return get_profile(profiles, token_hash, language) or default


@step
def pack_profiles(profiles: Array, token_hash: int) -> int:
    """Return a token's PROFILES column: its English profile in the upper half, its default in the lower."""
    default = get_profile(profiles, token_hash, 0)
    return _resolve_profile(profiles, token_hash, default, ENGLISH) << PROFILE_BITS | default


@step
def get_frequency(profile: int) -> int:
    return profile >> FREQUENCY_SHIFT & 7


@step
def get_case(profile: int) -> int:
    return profile >> CASE_SHIFT & 7


@step
def get_person_score(profile: int) -> int:
    return profile >> PERSON_SHIFT & 7


@step
def is_prose(annotation: int) -> bool:
    """Return whether the token's block has a known language and five or more words, not all capitalised."""
    is_long, style = annotation >> LENGTH_SHIFT & 7 >= 3, annotation >> STYLE_SHIFT & 7
    return is_long & (style < _TITLE_STYLE) & (annotation >> BLOCK_SHIFT & LANGUAGE_MASK != 0)


@step
def is_heading(annotation: int) -> bool:
    """Return whether the token's block has two or more words, nearly all of them capitalised."""
    return (annotation >> STYLE_SHIFT & 7 == _TITLE_STYLE) & (annotation >> LENGTH_SHIFT & 7 >= 1)


@step
def _describe_block(word_count: int, capitalised_count: int, upper_count: int) -> int:
    """Return the casing style of a block, and the bucket of `word_count`, packed at their bit offsets."""
    style = (capitalised_count > 0) + (3 * capitalised_count > word_count)
    style += 8 * capitalised_count > 7 * word_count
    style = _UPPER_STYLE if 4 * upper_count > 3 * word_count else style
    length = (word_count > 1) + (word_count > 2) + (word_count > 4) + (word_count > 9)
    return style << STYLE_SHIFT | length << LENGTH_SHIFT


@kernel
def annotate_tokens(tokens: Array, profiles: Array) -> Array:
    """Return each token's profile, with the language, casing style and length of its block above it.

    A block is a row, or a part of about _BLOCK_SIZE tokens. Its distinctive words vote for its language.
    """
    annotations = np.empty(len(tokens), np.int32)
    for index in range(len(tokens)):
        is_word = tokens[index, SHAPE] & (DIGIT | CLAIMED | UNSPACED) == 0
        annotations[index] = tokens[index, PROFILES] * is_word
    start = language = 0
    while start < len(tokens):
        if not tokens[start, SHAPE]:
            start, language = start + 1, 0  # otherwise a block without votes continues its row's language
            continue
        end = start
        votes = max_votes = word_count = capitalised_count = upper_count = (
            0  # `votes` has a byte per language
        )
        while end <= start + _BLOCK_SIZE:
            shape = tokens[np.uint64(end), SHAPE]
            if not shape:
                break
            profile, is_word = annotations[np.uint64(end)], shape & (DIGIT | CLAIMED | UNSPACED) == 0
            shift = 8 * (profile & LANGUAGE_MASK)
            votes += (profile & DISTINCTIVE != 0) * (1 << shift)
            language = profile & LANGUAGE_MASK if votes >> shift & 0xFF > max_votes else language
            max_votes = max(max_votes, votes >> shift & 0xFF)
            word_count += is_word
            capitalised_count += is_word & (shape & CAPITAL != 0)
            upper_count += shape == CAPITAL | UPPER
            end += 1
        block = language << BLOCK_SHIFT | _describe_block(word_count, capitalised_count, upper_count)
        for member in range(np.uint64(start), np.uint64(end)):
            packed = annotations[member]
            if language <= ENGLISH:
                annotations[member] = packed >> PROFILE_BITS & PROFILE_MASK | block
            else:
                default = packed & PROFILE_MASK
                annotations[member] = (
                    _resolve_profile(profiles, tokens[member, HASH], default, language) | block
                )
        start = end
    return annotations
