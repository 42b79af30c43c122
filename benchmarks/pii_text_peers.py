"""Run the model-based peers of the text benchmark, each in its own environment, and cache the predictions."""

import hashlib
import json
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import CACHE, get_cached_directory, run_script

SCRIPT_DIRECTORY = Path(__file__).parent / "peers"


class Peer(NamedTuple):
    environment: str
    conda_packages: tuple[str, ...]  # PyPI has no spaCy models and no CPU-only PyTorch
    pypi_package: str
    script: str
    arguments: tuple[str, ...] = ()


PRESIDIO = Peer(
    "presidio-text",
    ("spacy", "spacy-model-en_core_web_lg"),
    "presidio-analyzer",
    "presidio_text.py",
    ("en_core_web_lg",),
)
TRANSFORMER_PEERS = {
    "privacy-filter": Peer("privacy-filter", ("pytorch-cpu",), "transformers", "privacy_filter_text.py"),
    "Presidio, transformer": Peer(
        "presidio-transformer",
        # spacy-curated-transformers 0.3.0 fails on import with srsly 2.5.3.
        ("pytorch-cpu", "spacy", "spacy-model-en_core_web_trf=3.8", "srsly<2.5.2"),
        "presidio-analyzer",
        "presidio_text.py",
        ("en_core_web_trf",),
    ),
}


def create_environment(peer):
    """Return the path of the peer's interpreter, and install its packages on first use."""
    directory = CACHE / "peers" / peer.environment
    python = directory / "bin" / "python"
    if not any(directory.glob(f"lib/*/site-packages/{peer.pypi_package.replace('-', '_')}")):
        create = ["micromamba", "create", "-qy", "-p", directory, "-c", "conda-forge", "python=3.12"]
        subprocess.run([*create, *peer.conda_packages], check=True)
        install = [sys.executable, "-m", "uv", "pip", "install", "-q", "--python", python]
        subprocess.run([*install, peer.pypi_package], check=True)
    return python


def predict_spans(peer, sets):
    """Return each text's (start, end, type) spans by set name, and the peer's MB per CPU second.

    The cache key covers `peer` and the texts. Delete the cache directory to measure a newer release.
    """
    serialized = json.dumps(sets)

    def run_peer(directory):
        paths = directory / "sets.json", directory / "found.json"
        paths[0].write_text(serialized)
        timing = run_script(create_environment(peer), SCRIPT_DIRECTORY / peer.script, *paths, *peer.arguments)
        (directory / "timing.json").write_text(json.dumps(timing))

    digest = hashlib.sha256(f"{peer}{serialized}".encode()).hexdigest()[:16]
    directory = get_cached_directory(f"pii-text-{digest}", run_peer)
    megabytes = sum(len(text.encode()) for texts in sets.values() for text in texts) / 1e6
    seconds = json.loads((directory / "timing.json").read_bytes())["seconds"]
    return json.loads((directory / "found.json").read_bytes()), megabytes / seconds
