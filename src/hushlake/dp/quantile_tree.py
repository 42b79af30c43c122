"""Quantiles from a tree of noisy counts. Noise is drawn only for the nodes visited, and once for each."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import polars as pl

from hushlake.dp.blocks import BRANCHES, LEVELS, Block
from hushlake.dp.estimates import Estimate
from hushlake.dp.noise import Floats, NoiseBudget

LEVEL_SHARES = (0.5, 0.25, 0.15, 0.1)
_DEVIATIONS = 2.65
"""An interval limit can fail at each of the four levels, so each level gets a quarter of the 2.5%."""
_CLUSTER_SHARE = 0.5
_SIGNIFICANT_DEVIATIONS, _ADJACENT_DEVIATIONS = 6.5, 3.5
"""The count that is not attributed to noise, in any child and next to a significant one."""
_TAIL_DECAY = 0.8
"""The factor by which the ratio of successive counts in a tail is expected to fall at each child."""


def estimate_quantiles(
    block: Block,
    leaves: pl.DataFrame,
    partition_count: int,
    ranks: Sequence[float],
    noise_budget: NoiseBudget,
) -> list[Estimate]:
    """Descend the tree three times for each of `ranks`: to the estimate, and to each limit of its
    interval.
    """
    assert block.bounds
    width = BRANCHES**LEVELS
    leaves = leaves.select(leaf=pl.col("partition_index") * width + pl.col("slot"), total="total").sort(
        "leaf"
    )
    leaf_ids, cumulative = (
        leaves["leaf"].to_numpy(),
        np.concatenate([[0], leaves["total"].to_numpy().cumsum()]),
    )

    shape = (3, len(ranks), partition_count)
    rank = np.asarray(ranks)[:, None, None]
    nodes = np.broadcast_to(np.arange(partition_count), shape)
    rank_in_node = np.broadcast_to(rank[..., 0], shape[1:])
    # Over the nodes passed so far: (1 - rank) * rows below - rank * rows above, which is 0 at the quantile.
    balance, variance = np.zeros((*shape, 1)), np.zeros((*shape, 1))
    edge_indexes = np.arange(BRANCHES + 1)
    expected = None
    for share in LEVEL_SHARES:
        width //= BRANCHES
        noise = noise_budget.take_share(share).calibrate_noise(
            block.limit.get_sensitivity(noise_budget.power)
        )
        visited, inverse = np.unique(nodes, return_inverse=True)
        true_counts = np.diff(
            cumulative[np.searchsorted(leaf_ids, (visited[:, None] * BRANCHES + edge_indexes) * width)]
        )
        children = noise.add(true_counts)[inverse.reshape(shape)]

        below = np.concatenate([np.zeros((*shape, 1)), children.cumsum(axis=-1)], axis=-1)
        at_edges = balance + below - rank * below[..., -1:]
        edge_variances = variance + noise.deviation**2 * (
            (1 - rank) ** 2 * edge_indexes + rank**2 * (BRANCHES - edge_indexes)
        )
        margin = _DEVIATIONS * np.sqrt(edge_variances)
        rows = _denoise_children(children[0], expected, noise.deviation)
        middle, rank_in_node = _find_child(rows, rank_in_node)
        expected = _interpolate_children(rows, middle)
        lowest = (at_edges + margin < 0)[1, ..., 1:-1].cumprod(axis=-1).sum(axis=-1)
        highest = BRANCHES - 1 - (at_edges - margin > 0)[2, ..., -2:0:-1].cumprod(axis=-1).sum(axis=-1)

        child = np.stack([middle, lowest, highest])[..., None]
        balance = np.take_along_axis(at_edges, child, -1) + rank * np.take_along_axis(children, child, -1)
        variance = np.take_along_axis(edge_variances, child, -1) - (rank * noise.deviation) ** 2
        nodes = nodes * BRANCHES + child[..., 0]

    low, high = block.tree_bounds
    leaf_positions = nodes % BRANCHES**LEVELS + np.stack(
        [rank_in_node, np.zeros_like(rank_in_node), np.ones_like(rank_in_node)]
    )
    positions = low + (high - low) * leaf_positions / BRANCHES**LEVELS
    offsets = np.sinh(positions) * block.linear_range if block.linear_range else positions
    value, lower, upper = np.clip(offsets, *block.bounds) + block.centre
    return list(zip(value, np.minimum(lower, value), np.maximum(upper, value), strict=True))


def _find_child(rows: Floats, rank: Floats) -> tuple[np.ndarray, Floats]:
    """Return the index of the child that contains `rank` of a node's rows, and the rank within that child."""
    cumulative = rows.cumsum(axis=-1)
    target = np.clip(rank, 1e-9, 1 - 1e-9)[..., None] * cumulative[..., -1:]
    child = (cumulative < target).sum(axis=-1, keepdims=True)
    child_count = np.take_along_axis(rows, child, -1)
    return child[..., 0], (1 - (np.take_along_axis(cumulative, child, -1) - target) / child_count)[..., 0]


def _interpolate_children(rows: Floats, child: np.ndarray) -> Floats:
    """Return the expected counts of the children of `child`, if the density follows its neighbours' slope."""
    center, before, after = (
        np.take_along_axis(rows, np.clip(child + step, 0, BRANCHES - 1)[..., None], -1) for step in (0, -1, 1)
    )
    slope = np.log(np.maximum(after, center / 8) / np.maximum(before, center / 8)).clip(-4, 4) / 2
    density = np.exp(slope * np.arange(BRANCHES) / BRANCHES)
    expected: Floats = center * density / density.sum(axis=-1, keepdims=True)
    return expected


def _denoise_children(children: Floats, expected: Floats | None, deviation: float) -> Floats:
    """Return non-negative row counts for a node's noisy `children`, with a positive sum.

    Where noise explains most of their difference from `expected`, they are shrunk towards it.
    """
    rows = _smooth_tails(children, deviation)
    if expected is not None:
        residuals = children - expected
        variance = np.maximum((residuals**2).mean(axis=-1, keepdims=True), 1e-300)
        signal_share = np.maximum(1 - deviation**2 / variance, 0)
        is_noise = (signal_share < 0.5) | (expected.sum(axis=-1, keepdims=True) < 8 * deviation)
        rows = np.where(is_noise, np.maximum(expected + signal_share**2 * residuals, 0), rows)
    return np.where(rows.any(axis=-1, keepdims=True), rows, 1)


def _smooth_tails(children: Floats, deviation: float) -> Floats:
    """Keep the significant counts, and extend them outwards with decaying tails.

    Noise in empty children pulls every quantile towards the middle of the bounds, but zeroing all small
    counts deletes the tails. So a small count is averaged with a prediction from the two before it.
    """
    counts = np.maximum(children, 0)
    is_significant = (counts > _SIGNIFICANT_DEVIATIONS * deviation) | (
        counts > counts.max(-1, keepdims=True) / 2
    )
    significant = counts * is_significant
    # A child with most of the rows may be a narrow cluster, which predicts nothing about its neighbours.
    is_cluster = significant > _CLUSTER_SHARE * significant.sum(axis=-1, keepdims=True)
    rows = significant
    for step in (1, -1):
        tail = significant.copy()
        ratio = np.full(children.shape[:-1], 0.5)
        for previous, index in pairwise(range(BRANCHES)[::step]):
            prediction = tail[..., previous] * ratio * ~is_cluster[..., previous]
            gain = prediction**2 / (prediction**2 + 4 * deviation**2 + 1e-300)
            estimate = np.maximum(prediction + gain * (children[..., index] - prediction), 0)
            is_adjacent = is_significant[..., previous] & (
                counts[..., index] > _ADJACENT_DEVIATIONS * deviation
            )
            tail[..., index] = np.where(
                is_significant[..., index] | is_adjacent, counts[..., index], estimate
            )
            ratio = _TAIL_DECAY * np.minimum(tail[..., index] / np.maximum(tail[..., previous], 1e-9), 1)
        rows = np.maximum(rows, tail)
    return rows
