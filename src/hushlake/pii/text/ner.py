"""The `ner` extra: a token-classification model of the user's choice, from a model hub or a folder."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from hushlake.errors import HushlakeError, require_extra
from hushlake.pii.text.tokens import Array

# Models name their labels freely. Businesses, places and whatever else is not here stay.
_LABELS = {
    "PERSON": "PER|PERSON|PATIENT|STAFF|(FIRST|LAST|MIDDLE|GIVEN|SUR|FULL)?NAME",
    "ADDRESS": "(STREET|SECONDARY)?ADDRESS|STREET|BUILDING(NUM|NUMBER)?",
    "POSTCODE": "ZIP(CODE)?|POST(AL)?CODE",
    "EMAIL": "EMAIL(ADDRESS)?",
    "PHONE": "TEL|(TELE)?PHONE(NUM|NUMBER)?",
    "DOB": "DOB|DATEOFBIRTH",
    "CARD": "CREDITCARD(NUMBER)?",
    "BANK_ACCOUNT": "ACCOUNT(NUM|NUMBER)",
    "SECRET": "SECRET|PASSWORD",
}
_ONNX = ("model.onnx", "onnx/model.onnx")
_WINDOW, _OVERLAP = 256, 32


def _map_label_to_type(label: str) -> str | None:
    normalized = re.sub(r"^[BIESLU]-|PRIVATE_|[_ ]", "", label.upper())
    return next((type for type, names in _LABELS.items() if re.fullmatch(names, normalized)), None)


def _resolve_model_directory(name: str) -> Path:
    """Return the local directory of model `name`. A hub model is downloaded once, then read from
    the cache.
    """
    if Path(name).is_dir():
        return Path(name)
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    def fetch(*weights: str) -> Path:
        return Path(snapshot_download(name, allow_patterns=["*.json", "vocab.txt", *weights]))

    try:
        for weights in (*_ONNX, "model.safetensors"):
            if isinstance(cached := try_to_load_from_cache(name, weights), str):
                return Path(cached.removesuffix(weights))
        directory = fetch(*_ONNX)
        return (
            directory
            if any((directory / filename).exists() for filename in _ONNX)
            else fetch("model.safetensors")
        )
    except (OSError, ValueError) as error:
        raise HushlakeError(
            f"The NER model {name!r} is not a folder and could not be downloaded ({type(error).__name__}). "
            "Give a hub name such as dslim/bert-base-NER, or the folder that holds the model."
        ) from None


def _load_tokenizer(directory: Path) -> Any:
    from tokenizers import BertWordPieceTokenizer, Tokenizer

    if (directory / "tokenizer.json").exists():
        return Tokenizer.from_file(str(directory / "tokenizer.json"))
    settings = json.loads((directory / "tokenizer_config.json").read_bytes())
    words = (directory / "vocab.txt").read_text("utf-8").split("\n")
    vocabulary = {word: number for number, word in enumerate(words)}
    return BertWordPieceTokenizer(vocabulary, lowercase=settings.get("do_lower_case", True))


def _load_network(directory: Path, config: dict[str, Any]) -> Callable[[Array], Array]:
    """A function from one window's token ids to each token's label scores."""
    exported = next((directory / name for name in _ONNX if (directory / name).exists()), None)
    if exported is None:
        from hushlake.pii.text.encoder import Encoder

        return Encoder(directory / "model.safetensors", config)
    import onnxruntime
    from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidGraph, InvalidProtobuf

    onnxruntime.disable_telemetry_events()
    try:
        session = onnxruntime.InferenceSession(exported, providers=["CPUExecutionProvider"])
    except Fail, InvalidGraph, InvalidProtobuf:
        raise HushlakeError(f"The NER model's {exported.name} cannot be read. Export it again.") from None

    def run(ids: Array) -> Array:
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        return np.asarray(
            session.run(
                None,
                {model_input.name: inputs[model_input.name][None] for model_input in session.get_inputs()},
            )[0][0]
        )

    return run


class NerModel:
    def __init__(self, name: str) -> None:
        for module in ("huggingface_hub", "onnxruntime", "safetensors", "tokenizers"):
            require_extra(module, "ner")
        directory = _resolve_model_directory(name)
        try:
            config = json.loads((directory / "config.json").read_bytes())
            named = {
                int(number): _map_label_to_type(label) for number, label in config.get("id2label", {}).items()
            }
            self.types = sorted({type for type in named.values() if type})
            if not self.types:
                raise HushlakeError(
                    f"The model {name!r} has no label for personal data, such as PER. Choose another."
                )
            self._tokenizer, self._network = _load_tokenizer(directory), _load_network(directory, config)
        except OSError, json.JSONDecodeError:
            raise HushlakeError(
                f"The NER model {name!r} is incomplete. It needs config.json, tokenizer.json or vocab.txt, "
                "and model.safetensors or model.onnx."
            ) from None
        self._codes = [self.types.index(type) if type else -1 for _, type in sorted(named.items())]
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(_WINDOW, stride=_OVERLAP)

    def find(self, texts: pl.Series, offsets: Array) -> Array:
        """Rows of start and end in the column's bytes, and index in `types`."""
        spans_by_text = {text: self._find_spans(text) for text in texts.drop_nulls().unique() if text.strip()}
        findings = [
            (base + start, base + end, code)
            for base, text in zip(offsets[:-1].tolist(), texts, strict=True)
            for start, end, code in spans_by_text.get(text, ())
        ]
        return np.array(findings, np.int64).reshape(-1, 3)

    def _find_spans(self, text: str) -> list[tuple[int, int, int]]:
        """A word is found whole if any of its pieces is, and neighbours of one type are joined."""
        encoded, word_spans = self._tokenizer.encode(text), []
        for window in (encoded, *encoded.overflowing):
            labels = self._network(np.array(window.ids, np.int64)).argmax(-1)
            for word, label in zip(window.word_ids, labels.tolist(), strict=True):
                if word is not None and self._codes[label] >= 0:
                    word_spans.append((*window.word_to_chars(word), self._codes[label]))
        joined: list[tuple[int, int, int]] = []
        for start, end, code in sorted(word_spans):
            start = end - len(text[start:end].lstrip())
            if joined and joined[-1][2] == code and text[joined[-1][1] : start] in ("", " "):
                start, end = joined[-1][0], max(end, joined.pop()[1])
            joined.append((start, end, code))
        data = np.frombuffer(text.encode(), np.int8)
        byte = np.append(np.flatnonzero(data >= -64), len(data)).tolist()
        return [(byte[start], byte[end], code) for start, end, code in joined if end > start]
