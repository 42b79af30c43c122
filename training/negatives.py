"""Real text that names nobody: manuals, source code, and Chromium's interface in some fifty languages."""

import base64
import gzip
import re
import struct
import zlib
from itertools import pairwise
from pathlib import Path
from random import choice, randbytes, randint, sample, shuffle

import polars as pl

from hushlake.pii.text import lexicon
from training import sources

_CREDITS = re.compile(
    r"(?i)author|copyright|\(c\)|©|thank|contribut|written by|maintain|credit|courtesy|\w@\w"
    r"|E<lt>|patch(es)? (by|from)"
    r"|reported by|signed-off|street|suite|boston"
)
_PAIR = re.compile(r"\b([A-Z][^\W\d]+) (?:[A-Z]\.? )?(?=([A-Z][^\W\d]+))")


def drop_named_lines(lines):
    """The lines that credit nobody and hold no first name before a capitalised rare word or last name."""
    lines = [line for line in lines if not _CREDITS.search(line)]
    pairs = [(row, *pair) for row, line in enumerate(lines) for pair in _PAIR.findall(line)]
    rows, firsts, lasts = zip(*pairs, strict=True)
    first, last = lexicon.look_up(pl.Series(firsts)), lexicon.look_up(pl.Series(lasts))
    named = (first["first"] & ~(first["word"] & last["word"])) | (
        ~first["word"] & last["last"] & ~last["word"]
    )
    dropped = set(pl.Series(rows).filter(named))
    return [line for row, line in enumerate(lines) if row not in dropped]


def load_technical_lines(directories, count):
    """Lines from manuals and source files: a few from each, in equal shares from each directory."""
    lines = []
    for directory in directories:
        paths = [
            path
            for path in Path(directory).rglob("*")
            if path.suffix in (".gz", ".py", ".pm", ".pod", ".h", ".md", ".js")
        ]
        paths.sort(key=lambda path: zlib.crc32(path.name.encode()))
        sampled_lines = set()
        for path in (path for path in paths[:1200] if path.is_file()):
            with (gzip.open if path.suffix == ".gz" else open)(
                path, "rt", encoding="utf-8", errors="replace"
            ) as file:
                text = re.sub(r"(?m)\\f[A-Z]|\\&|^\.[A-Za-z]+ ?|\\(?=-)", "", file.read(60_000))
            file_lines = [line.strip() for line in text.splitlines() if 15 < len(line) < 200]
            shuffle(file_lines)
            sampled_lines.update(file_lines[:60])
        lines += sorted(sampled_lines, key=lambda line: zlib.crc32(line.encode()))[
            : count // len(directories)
        ]
    return drop_named_lines(lines)


def load_foreign_sentences():
    texts = (
        text
        for locale in sources.MIMESIS_LOCALES
        for key in ("text", "quotes")
        for text in sources.load_mimesis(locale, "text", key)
    )
    return drop_named_lines([text[:300] for text in texts])


def make_random_string():
    """Return random bytes as base64, in the standard or the URL-safe alphabet."""
    return choice((base64.b64encode, base64.urlsafe_b64encode))(randbytes(randint(9, 36))).decode()


def list_lone_words():
    """Return the frequent words that are also surnames. Alone and in lower case, they are categories."""
    entry = pl.col("entry")
    words = pl.read_parquet(lexicon.DATA / "words.parquet").filter(
        entry & lexicon.COMMON_WORD != 0, entry & lexicon.NAME != 0, entry & lexicon.COMMON_FIRST == 0
    )
    return words["word"].to_list() + 4 * words.filter(entry & lexicon.COMMON_LAST != 0)["word"].to_list()


def read_pak_strings(path):
    """Return the prose strings of a Chromium resource file of format 5, without markup and placeholders."""
    data = path.read_bytes()
    (count,) = struct.unpack_from("<H", data, 8)
    offsets = [offset for _, offset in struct.iter_unpack("<HI", data[12 : 12 + 6 * (count + 1)])]
    strings = (data[start:end].decode(errors="replace") for start, end in pairwise(offsets))
    stripped = {
        re.sub(r"<[^>]*>|\$\d|&(?=\w)", "", text) for text in strings if not re.search("[{\ufffd]", text)
    }
    return sorted(text for text in stripped if 3 < len(text) < 300)


def load_interface_strings(locale_directory):
    """Return a sample of each locale's strings, which is larger for languages that have word profiles."""
    strings = []
    for path in sorted(Path(locale_directory).glob("*.pak")):
        if "_" not in path.stem:  # the others hold gendered variants
            texts = read_pak_strings(path)
            profiled = path.stem[:2] in (*sources.PHRASES, "en")
            strings += sample(texts, min(len(texts), 3500 if profiled else 700))
    return drop_named_lines(strings)
