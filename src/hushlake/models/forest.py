"""XGBoost's trees as flat arrays, and the kernels that score with them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hushlake.jit import inline, kernel
from hushlake.models.inputs import MAX_FEATURE_VALUE, Floats

# A leaf has `left` 0 and its score as `value`. Any other node sends a row left if it is under `value`.
NODE_DTYPE = np.dtype(
    [("value", "f4"), ("feature", "u4"), ("left", "u4"), ("right", "u4"), ("missing", "u4")], align=True
)
BLOCK_ROWS = 128
# The vectorized kernel evaluates every node, not one path, so it wins only for many rows and small trees.
MIN_VECTORIZED_ROWS = 32
MAX_VECTORIZED_NODES = 400


class Forest:
    """The trees of an XGBoost `binary:logistic` model. A child always comes after its parent."""

    def __init__(self, booster: dict[str, Any], feature_count: int) -> None:
        learner = booster["learner"]
        trees = learner["gradient_booster"]["model"]["trees"]
        prior = float(learner["learner_model_param"]["base_score"].strip("[]"))
        self.base_margin = float(np.log(prior / (1 - prior)))
        self.roots = np.cumsum([0] + [len(tree["left_children"]) for tree in trees], dtype=np.uint32)
        self.nodes = np.concatenate(
            [
                _build_nodes(tree, int(root), feature_count)
                for tree, root in zip(trees, self.roots, strict=False)
            ]
        )
        self.is_vectorizable = np.diff(self.roots).max() <= MAX_VECTORIZED_NODES

    def predict_probabilities(self, values: Floats) -> Floats:
        """`values` is C-ordered, with exactly one column per feature: the kernels check no bounds."""
        scores = np.empty(len(values))
        score = (
            _score_vectorized
            if self.is_vectorizable and len(values) >= MIN_VECTORIZED_ROWS
            else _score_by_traversal
        )
        score(values, self.nodes, self.roots, self.base_margin, scores)
        return scores


def _build_nodes(tree: dict[str, Any], root: int, feature_count: int) -> NDArray[Any]:
    left, right, feature = (
        np.array(tree[key]) for key in ("left_children", "right_children", "split_indices")
    )
    is_split = left >= 0
    node_indexes = np.arange(len(left))
    is_valid = (
        (node_indexes < left)
        & (left < right)
        & (right < len(left))
        & (feature >= 0)
        & (feature < feature_count)
    )
    if not len(left) or not is_valid[is_split].all():
        raise ValueError("a tree points outside itself")
    nodes = np.zeros(len(left), NODE_DTYPE)
    nodes["value"] = tree["split_conditions"]
    nodes["feature"] = np.where(is_split, feature, 0)
    nodes["left"] = np.where(is_split, left + root, 0)
    nodes["right"] = np.where(is_split, right + root, 0)
    nodes["missing"] = np.where(tree["default_left"], nodes["left"], nodes["right"])
    return nodes


@inline
def _clip_to_float32(value: float) -> np.float32:
    return np.float32(
        MAX_FEATURE_VALUE
        if value > MAX_FEATURE_VALUE
        else -MAX_FEATURE_VALUE
        if value < -MAX_FEATURE_VALUE
        else value
    )


@inline
def _apply_sigmoid(margin: np.float32) -> float:
    return 1 / (1 + np.exp(-np.float64(margin)))  # type: ignore[no-any-return]


@kernel
def _score_by_traversal(values: Floats, nodes: Any, roots: Any, base: float, scores: Floats) -> None:
    """Traverse each tree for each row. Leaf values are summed as float32 in tree order, as in XGBoost."""
    for row in range(len(values)):
        margin = np.float32(base)
        for tree in range(len(roots) - 1):
            node = nodes[roots[tree]]
            while node.left:
                value = _clip_to_float32(values[row, node.feature])
                node = nodes[
                    node.left if value < node.value else node.right if value == value else node.missing
                ]
            margin += node.value
        scores[row] = _apply_sigmoid(margin)


@kernel
def _score_vectorized(values: Floats, nodes: Any, roots: Any, base: float, scores: Floats) -> None:
    """Compute scores bit-identical to `_score_by_traversal`, with branch-free loops that compile to SIMD.

    Each tree is evaluated bottom-up for a block of rows. Invariant: `leaves[node, row]` is the leaf value
    that `row` would reach from `node`, so the root's entry is the row's result.
    """
    columns = np.zeros((values.shape[1], BLOCK_ROWS), np.float32)
    leaves = np.empty((MAX_VECTORIZED_NODES, BLOCK_ROWS), np.float32)
    margins = np.zeros(BLOCK_ROWS, np.float32)
    for start in range(0, len(values), BLOCK_ROWS):
        row_count = min(BLOCK_ROWS, len(values) - start)
        for row in range(row_count):
            margins[row] = base
            for feature in range(values.shape[1]):
                columns[feature, row] = _clip_to_float32(values[start + row, feature])
        for tree in range(len(roots) - 1):
            root = np.int64(roots[tree])
            for index in range(np.int64(roots[tree + 1]) - 1, root - 1, -1):
                node = nodes[index]
                node_offset, column, split = np.uint64(index - root), node.feature, node.value
                left, right = np.uint64(node.left - root), np.uint64(node.right - root)
                if not node.left:
                    for row in range(BLOCK_ROWS):
                        leaves[node_offset, row] = split
                elif node.missing == node.right:  # A missing value fails either comparison.
                    for row in range(BLOCK_ROWS):
                        low, high = leaves[left, row], leaves[right, row]
                        leaves[node_offset, row] = low if columns[column, row] < split else high
                else:
                    for row in range(BLOCK_ROWS):
                        low, high = leaves[left, row], leaves[right, row]
                        leaves[node_offset, row] = high if columns[column, row] >= split else low
            for row in range(BLOCK_ROWS):
                margins[row] += leaves[0, row]
        for row in range(row_count):
            scores[start + row] = _apply_sigmoid(margins[row])
