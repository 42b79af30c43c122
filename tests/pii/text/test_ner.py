import json

import numpy as np
import pytest

from hushlake.errors import HushlakeError
from hushlake.pii.detector import Detector
from hushlake.pii.text import find
from tests.pii.text.marked import assert_findings

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.slow  # CI runs the quick tests on Python 3.15, which has no onnxruntime.


@pytest.fixture
def model_directory(tmp_path):
    """An ONNX model that calls the piece "zed" a name."""
    words = ["[UNK]", "[CLS]", "[SEP]", "zed", "##s"]
    (tmp_path / "vocab.txt").write_text("\n".join(words))
    (tmp_path / "tokenizer_config.json").write_text("{}")
    (tmp_path / "config.json").write_text(json.dumps({"id2label": {0: "O", 1: "B-PER"}}))
    scores = onnx.numpy_helper.from_array(np.float32([[1, 2 * (word == "zed")] for word in words]), "scores")
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node("Gather", ["scores", "input_ids"], ["logits"])],
        "names",
        [onnx.helper.make_tensor_value_info("input_ids", onnx.TensorProto.INT64, [1, None])],
        [onnx.helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, [1, None, 2])],
        [scores],
    )
    versions = {"ir_version": 8, "opset_imports": [onnx.helper.make_opsetid("", 13)]}
    onnx.save(onnx.helper.make_model(graph, **versions), tmp_path / "model.onnx")
    return tmp_path


def test_local_model_finds_complete_words_in_every_window(model_directory):
    assert_findings(
        "é " + "of the " * 400 + "⟦PERSON zeds zed⟧ of ⟦EMAIL a@b.co⟧", Detector(ner=model_directory)
    )
    assert_findings("of zeds of ⟦EMAIL a@b.co⟧", Detector(ner=model_directory, types=["EMAIL"]))


def test_invalid_models_are_rejected(model_directory):
    (model_directory / "model.onnx").write_text("not a model")
    with pytest.raises(HushlakeError, match="cannot be read"):
        find(["x"], Detector(ner=model_directory))
    with pytest.raises(HushlakeError, match="is not a folder"):
        find(["x"], Detector(ner=model_directory / "no such model"))
    (model_directory / "model.onnx").unlink()
    with pytest.raises(HushlakeError, match="Export it to ONNX"):
        find(["x"], Detector(ner=model_directory))
    (model_directory / "config.json").write_text(json.dumps({"id2label": {0: "POSITIVE"}}))
    with pytest.raises(HushlakeError, match="no label for personal data"):
        find(["x"], Detector(ner=model_directory))
    (model_directory / "config.json").unlink()
    with pytest.raises(HushlakeError, match="incomplete"):
        find(["x"], Detector(ner=model_directory))


@pytest.mark.slow
def test_a_hub_model_finds_a_name_that_the_default_misses():
    assert_findings("Page called from Berlin.")
    assert_findings("⟦PERSON Page⟧ called from Berlin.", Detector(ner="dslim/bert-base-NER"))
