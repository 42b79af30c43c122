"""The tokeniser shared by queries, the embedded search and the index."""

import polars as pl

# At most 200 UTF-16 units, which with a field's tag stays under the 255 at which OpenSearch splits a term.
MAX_WORD_CHARS = 100
_UNSPACED_SCRIPTS = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_ACCENTS = r"[\u0300-\u036f\ufe00-\ufe0f]"
_LETTER_FOLDING = {"ς": "σ", "ß": "ss", "ø": "o", "ł": "l", "đ": "d", "ı": "i", "æ": "ae", "œ": "oe"}


def is_ascii(text: pl.Expr) -> pl.Expr:
    return text.str.len_bytes() == text.str.len_chars()


def tokenize_column(text: pl.Expr) -> pl.Expr:
    """Runs of letters and digits, without case or accents, with one space between them.

    In a script without spaces each character is a word, so that a phrase finds any part of a sentence.
    """
    is_short_ascii = is_ascii(text) & (text.str.len_bytes() <= MAX_WORD_CHARS)
    ascii_tokens = pl.when(is_short_ascii).then(text).str.to_lowercase().str.replace_all("[^a-z0-9]+", " ")
    unicode_tokens = (
        pl.when(~is_short_ascii)
        .then(text)
        .str.normalize("NFKD")
        .str.to_lowercase()
        .str.replace_all(_ACCENTS, "")
        .str.replace_many(_LETTER_FOLDING)
        .str.normalize("NFC")
        .str.replace_all(_UNSPACED_SCRIPTS, " $0 ")
        .str.replace_all(r"[^\p{L}\p{N}\p{M}]+", " ")
        .str.replace_all(f"([^ ]{{{MAX_WORD_CHARS}}})[^ ]+", "$1")
    )
    return pl.coalesce(ascii_tokens, unicode_tokens).str.strip_chars(" ")


def tokenize_text(text: str) -> tuple[str, ...]:
    joined = pl.DataFrame({"text": [text]}).select(tokenize_column(pl.col("text"))).item()
    return tuple(joined.split(" ")) if joined else ()
