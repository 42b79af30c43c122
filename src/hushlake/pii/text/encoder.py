"""Run a token classifier of the BERT family in NumPy, so that the `ner` extra needs no PyTorch."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file
from scipy.special import erf, softmax

from hushlake.errors import HushlakeError
from hushlake.pii.text.tokens import Array

# Each family, and the position that it gives to the first token.
_FAMILIES = {"bert": 0, "distilbert": 0, "roberta": 2, "xlm-roberta": 2, "camembert": 2}
_DISTILBERT_NAMES = {
    "transformer.": "encoder.",
    "q_lin": "self.query",
    "k_lin": "self.key",
    "v_lin": "self.value",
    "out_lin": "output.dense",
    "sa_layer_norm": "attention.output.LayerNorm",
    "ffn.lin1": "intermediate.dense",
    "ffn.lin2": "output.dense",
    "output_layer_norm": "output.LayerNorm",
}


def _to_bert_name(name: str) -> str:
    for distilbert_name, bert_name in _DISTILBERT_NAMES.items():
        name = name.replace(distilbert_name, bert_name)
    return re.sub(r"^\w*bert\w*\.", "", name)


class Encoder:
    def __init__(self, weights: Path, config: dict[str, Any]) -> None:
        advice = "Export it to ONNX, and put model.onnx in its folder."
        family = config.get("model_type")
        usual = {"hidden_act": "gelu", "activation": "gelu", "position_embedding_type": "absolute"}
        if family not in _FAMILIES or any(config.get(key, value) != value for key, value in usual.items()):
            raise HushlakeError(f"Only plain {', '.join(_FAMILIES)} models run from safetensors. {advice}")
        try:
            stored = load_file(weights)
        except SafetensorError, TypeError:
            raise HushlakeError(f"The NER model's {weights.name} cannot be read. {advice}") from None
        self._weights = {
            _to_bert_name(name): value.astype(np.float32, copy=False) for name, value in stored.items()
        }
        self._first = _FAMILIES[family]
        self._layers = config.get("num_hidden_layers") or config["n_layers"]
        self._heads = config.get("num_attention_heads") or config["n_heads"]
        self._epsilon = config.get("layer_norm_eps", 1e-12)

    def _apply_dense(self, name: str, x: Array) -> Array:
        return np.asarray(x @ self._weights[f"{name}.weight"].T + self._weights[f"{name}.bias"])

    def _apply_layer_norm(self, name: str, x: Array) -> Array:
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + self._epsilon)
        return x * self._weights[f"{name}.LayerNorm.weight"] + self._weights[f"{name}.LayerNorm.bias"]  # type: ignore[no-any-return]

    def __call__(self, ids: Array) -> Array:
        """Each token's score for each label."""
        x = self._weights["embeddings.word_embeddings.weight"][ids]
        x += self._weights["embeddings.position_embeddings.weight"][self._first : self._first + len(ids)]
        x += self._weights.get("embeddings.token_type_embeddings.weight", [0])[0]
        x = self._apply_layer_norm("embeddings", x)
        for layer in (f"encoder.layer.{number}" for number in range(self._layers)):
            query, key, value = (
                self._apply_dense(f"{layer}.attention.self.{part}", x)
                .reshape(len(ids), self._heads, -1)
                .swapaxes(0, 1)
                for part in ("query", "key", "value")
            )
            attention = softmax(query @ key.swapaxes(1, 2) / query.shape[-1] ** 0.5, axis=-1)
            attended = (attention @ value).swapaxes(0, 1).reshape(x.shape)
            x = self._apply_layer_norm(
                f"{layer}.attention.output",
                x + self._apply_dense(f"{layer}.attention.output.dense", attended),
            )
            inner = self._apply_dense(f"{layer}.intermediate.dense", x)
            x = self._apply_layer_norm(
                f"{layer}.output",
                x + self._apply_dense(f"{layer}.output.dense", inner * (1 + erf(inner / 2**0.5)) / 2),
            )
        return self._apply_dense("classifier", x)
