"""The texts that the text benchmark scores and times. The tagger was trained on none of those it scores."""

import gzip
import os
import random
import re
import zlib
from pathlib import Path

from faker import Faker

from training.splits import CORPORA, load_corpus, load_splits

CORPUS_DIRECTORY = (
    Path(os.environ.get("HUSHLAKE_DATA", Path(__file__).parents[2] / "shared" / "data")) / "text"
)
_DATA_DIRECTORY = Path(__file__).parent / "data"
_LABEL = re.compile(r"⟦(\w+) ([^⟧]*)⟧")
_CREDIT = re.compile(r"(?i)@|thank|\bby\b|\bfrom [A-Z]|author|copyright|courtesy|credit|^\s*\[ .* \]$|^ -- ")


def parse_marked_text(marked):
    """Return the `text` and `spans` of a document whose labels are written as ⟦TYPE value⟧."""
    spans = []
    for label in _LABEL.finditer(marked):
        start = len(_LABEL.sub(r"\2", marked[: label.start()]))
        spans.append({"start": start, "end": start + len(label[2]), "type": label[1]})
    return {"text": _LABEL.sub(r"\2", marked).rstrip(), "spans": spans}


def load_documents(name):
    """Load data/`name`.txt: model-labelled notes, forms, letters, JSON, SQL and logs."""
    _, *parts = re.split(r"(?m)^== \w+\n", (_DATA_DIRECTORY / f"{name}.txt").read_text("utf-8"))
    return [parse_marked_text(part) for part in parts]


def load_language_sets():
    """Return model-written, model-labelled sentences for the languages that have no labelled corpus."""
    return {
        path.stem: [parse_marked_text(line) for line in path.read_text("utf-8").splitlines()]
        for path in sorted((_DATA_DIRECTORY / "languages").glob("*.txt"))
    }


def load_labelled_sets():
    sets = {
        "documents": load_documents("pii_documents"),
        "more documents, tuned to": load_documents("pii_tuned"),
    }
    if CORPUS_DIRECTORY.is_dir():
        synthetic = load_corpus(CORPUS_DIRECTORY, "presidio_synth")
        sets["presidio_synth, unseen half"] = [
            d for d in synthetic if zlib.crc32(str(d["template"]).encode()) % 2
        ]
        sets["WNUT-17 dev"] = load_splits(CORPUS_DIRECTORY, "wnut17_train")[1]
        sets["wikigold, unseen part"] = load_splits(CORPUS_DIRECTORY, "wikigold")[1]
    return sets


def load_test_splits():
    """Return the held-out documents of each real corpus."""
    return {
        name: load_splits(CORPUS_DIRECTORY, stem)[1]
        for name, stem in CORPORA.items()
        if CORPUS_DIRECTORY.is_dir()
    }


def sample_documents(documents, character_count):
    """Return a seeded sample of whole documents with at least `character_count` characters, if possible."""
    sample = []
    for document in random.Random(1).sample(documents, len(documents)):
        if character_count > 0:
            sample.append(document)
            character_count -= len(document["text"])
    return sample


def _sample_lines(paths, count):
    lines = set()
    for path in sorted(paths)[:400]:
        with (gzip.open if path.suffix == ".gz" else open)(
            path, "rt", encoding="utf-8", errors="replace"
        ) as file:
            lines.update(line for line in file.read(200_000).splitlines() if len(line) < 300 and line.strip())
    kept = sorted(line for line in lines if not _CREDIT.search(line))
    return random.Random(1).sample(kept, min(count, len(kept)))


def load_technical_sets(count):
    """Sample `count` lines of each kind of local file, except author credits. Some still contain
    real names.
    """
    logs, docs = Path("/var/log"), Path("/usr/share/doc")
    sets = {
        "system logs": _sample_lines(
            [path for path in logs.rglob("*.log") if os.access(path, os.R_OK)], count
        ),
        "package READMEs": _sample_lines([path for path in docs.glob("*/README*") if path.is_file()], count),
        "Debian changelogs": _sample_lines(
            [path for path in docs.glob("*/changelog.Debian.gz") if path.is_file()], count
        ),
        "Go source": _sample_lines(list(Path("/usr/local/go/src").glob("[d-t]*/*/*.go")), count),
    }
    return {name: lines for name, lines in sets.items() if lines}


def generate_prose(remaining_bytes):
    """Return distinct rows of three texts each, taken from the public corpora if they are available."""
    pool = [
        document["text"] for name, set_documents in load_labelled_sets().items() for document in set_documents
    ]
    rng, rows = random.Random(1), set()
    while remaining_bytes > 0:
        row = " ".join(rng.sample(pool, 3))
        remaining_bytes -= len(row.encode()) * (row not in rows)
        rows.add(row)
    return sorted(rows, key=lambda row: zlib.crc32(row.encode()))


def generate_logs(remaining_bytes):
    """Distinct access, application and JSON log lines, most of which hold an address or a name."""
    Faker.seed(2)
    fake, rng, rows = Faker(), random.Random(2), []
    generators = (fake.name, fake.email, fake.uri_path, fake.user_agent)
    names, emails, paths, agents = ([generate() for _ in range(2000)] for generate in generators)
    while remaining_bytes > 0:
        time = "2025-03-{}T{}:{}:{}Z".format(*(rng.randint(10, maximum) for maximum in (28, 23, 59, 59)))
        ip, trace = ".".join(str(rng.randint(1, 254)) for _ in range(4)), f"{rng.getrandbits(64):016x}"
        path, number = rng.choice(paths), rng.randint(1, 99_999)
        line_formats = (
            f'{ip} - - [{time}] "GET /{path} HTTP/1.1" 200 {number} "-" "{rng.choice(agents)}"',
            f"{time} INFO worker-{number % 16} request finished path=/{path} status=200 ms={number}"
            f" trace={trace}",
            f"{time} WARN pool: connection {number} was idle for too long and has been closed trace={trace}",
            f"{time} INFO billing: sent invoice {number} to {rng.choice(names)} <{rng.choice(emails)}>",
            f'{{"time":"{time}","level":"error","msg":"upstream timeout","client":"{ip}","trace":"{trace}"}}',
        )
        rows.append(rng.choice(line_formats))
        remaining_bytes -= len(rows[-1])
    return rows
