"""Fit the tagger's network and transitions by stochastic gradient descent on the marginal likelihood."""

import numpy as np

from hushlake.jit import kernel, step
from hushlake.pii.text import lexicon
from hushlake.pii.text.features import GAP_KIND_COUNT, HASH_BITS
from hushlake.pii.text.simd import FEATURE_COUNT, HIDDEN_SIZE, LABEL_COUNT
from hushlake.pii.text.tagger import OTHER

EPOCH_COUNT, DROPOUT, HIDDEN_BIAS = 6, 0.25, 0.25
EMBEDDING_RATE, OUTPUT_RATE, TRANSITION_RATE = 0.12, 0.02, 0.07
EMBEDDING_STEP, OUTPUT_STEP = 1 / 40, 1 / 128  # quantisation
PRUNING_THRESHOLD = 0.06  # an embedding with no larger component is stored as zeros
MAX_RUN_LENGTH = 256


@step
def _add_marginals(emissions, links, gaps, allowed, size, sign, forward, backward, pair_errors):
    """Add `sign` times each transition's posterior to `pair_errors`, over the paths within `allowed`.

    Positions 0 and `size` + 1 are the OTHER tokens around the run. `allowed` has one bit per label.
    """
    for label in range(LABEL_COUNT):
        forward[0, label], backward[size + 1, label] = label == OTHER, 1
    for position in range(1, size + 2):
        total = 0.0
        for label in range(LABEL_COUNT):
            incoming = 0.0
            for previous in range(LABEL_COUNT):
                incoming += forward[position - 1, previous] * links[gaps[position], previous, label]
            forward[position, label] = (
                incoming * emissions[position, label] * (allowed[position] >> label & 1)
            )
            total += forward[position, label]
        for label in range(LABEL_COUNT):
            forward[position, label] /= total
    for position in range(size + 1, 0, -1):
        total = 0.0
        for label in range(LABEL_COUNT):
            backward[position, label] *= emissions[position, label] * (allowed[position] >> label & 1)
        for previous in range(LABEL_COUNT):
            outgoing = 0.0
            for label in range(LABEL_COUNT):
                outgoing += links[gaps[position], previous, label] * backward[position, label]
            backward[position - 1, previous] = outgoing
            total += forward[position - 1, previous] * outgoing
        for previous in range(LABEL_COUNT):
            backward[position - 1, previous] /= total
            for label in range(LABEL_COUNT):
                joint = forward[position - 1, previous] * links[gaps[position], previous, label]
                pair_errors[position, previous, label] += sign * joint * backward[position, label] / total


@kernel
def _run_epoch(features, label_sets, gap_pairs, runs, parameters, squares, decay):
    """Apply one AdaGrad update per run of candidates. `squares` has one accumulator per embedding."""
    embeddings, output_weights, transitions = parameters
    embedding_squares, output_squares, transition_squares = squares
    np.random.seed(runs[0, 0])
    capacity, links = MAX_RUN_LENGTH + 2, np.exp(transitions)
    hidden, gradient = np.empty((capacity, HIDDEN_SIZE), np.float32), np.empty(HIDDEN_SIZE, np.float32)
    emissions, pair_errors = np.empty((capacity, LABEL_COUNT)), np.empty((capacity, LABEL_COUNT, LABEL_COUNT))
    forward, backward, errors = np.empty_like(emissions), np.empty_like(emissions), np.empty(LABEL_COUNT)
    gaps, allowed = np.empty(capacity, np.int64), np.empty(capacity, np.int64)
    unconstrained, kept = np.full(capacity, (1 << LABEL_COUNT) - 1), np.empty(capacity, np.int64)
    dropout_masks = np.zeros(4096, np.int64)
    for index in range(len(dropout_masks)):
        for column in range(FEATURE_COUNT):
            dropout_masks[index] |= (np.random.random() > DROPOUT) << column
    for run in range(len(runs)):
        start, size = runs[run, 0], runs[run, 1] - runs[run, 0]
        for position in range(1, size + 1):
            row = start + position - 1
            gaps[position], allowed[position] = gap_pairs[row, 0], label_sets[row]
            kept[position] = dropout_masks[np.random.randint(len(dropout_masks))]
            gradient[:] = 0
            for column in range(FEATURE_COUNT):
                weight = np.float32(kept[position] >> column & 1)
                for unit in range(HIDDEN_SIZE):
                    gradient[unit] += weight * embeddings[features[row, column], unit]
            for unit in range(HIDDEN_SIZE):
                hidden[position, unit] = max(gradient[unit] / (1 - DROPOUT) + HIDDEN_BIAS, 0)
            for label in range(LABEL_COUNT):
                score = 0.0
                for unit in range(HIDDEN_SIZE):
                    score += hidden[position, unit] * output_weights[unit, label]
                emissions[position, label] = np.exp(score)
        gaps[size + 1], allowed[size + 1] = gap_pairs[start + size - 1, 1], 1 << OTHER
        for label in range(LABEL_COUNT):
            emissions[size + 1, label] = label == OTHER
        pair_errors[: size + 2] = 0
        _add_marginals(emissions, links, gaps, unconstrained, size, 1.0, forward, backward, pair_errors)
        _add_marginals(emissions, links, gaps, allowed, size, -1.0, forward, backward, pair_errors)
        for position in range(1, size + 2):
            gap, magnitude = gaps[position], 0.0
            for label in range(LABEL_COUNT):
                errors[label] = 0
                for previous in range(LABEL_COUNT):
                    error, cell = pair_errors[position, previous, label], (gap, previous, label)
                    errors[label] += error
                    if abs(error) > 1e-3:
                        transition_squares[cell] += error * error
                        transitions[cell] -= (
                            decay * TRANSITION_RATE * error / np.sqrt(transition_squares[cell])
                        )
                        links[cell] = np.exp(transitions[cell])
                magnitude += abs(errors[label])
            if position > size or magnitude < 4e-3:
                continue
            norm = 0.0
            for unit in range(HIDDEN_SIZE):
                gradient[unit] = 0
                for label in range(LABEL_COUNT if hidden[position, unit] > 0 else 0):
                    gradient[unit] += errors[label] * output_weights[unit, label]
                    error = errors[label] * hidden[position, unit]
                    output_squares[unit, label] += error * error
                    output_weights[unit, label] -= OUTPUT_RATE * error / np.sqrt(output_squares[unit, label])
                norm += gradient[unit] ** 2
            for column in range(FEATURE_COUNT):
                if kept[position] >> column & 1:
                    feature = features[start + position - 1, column]
                    embedding_squares[feature] += norm
                    rate = np.float32(decay * EMBEDDING_RATE / np.sqrt(embedding_squares[feature]))
                    for unit in range(HIDDEN_SIZE):
                        embeddings[feature, unit] -= rate * gradient[unit]


def fit_network(features, label_sets, gap_pairs, runs):
    """Return embeddings, output weights and transitions. `runs` has each run's start and end row."""
    random = np.random.default_rng(0)
    parameters = (
        np.zeros((1 << HASH_BITS, HIDDEN_SIZE), np.float32),
        random.normal(0, 0.4, (HIDDEN_SIZE, LABEL_COUNT)),
        np.zeros((GAP_KIND_COUNT, LABEL_COUNT, LABEL_COUNT)),
    )
    squares = np.full(1 << HASH_BITS, 1.0), np.ones_like(parameters[1]), np.ones_like(parameters[2])
    runs = runs[runs[:, 1] - runs[:, 0] <= MAX_RUN_LENGTH]
    for epoch in range(EPOCH_COUNT):
        decay = min(1.0, 1.5 * (1 - epoch / EPOCH_COUNT))
        _run_epoch(
            features, label_sets, gap_pairs, runs[random.permutation(len(runs))], parameters, squares, decay
        )
    return parameters


def save_network(embeddings, output_weights, transitions):
    """Quantise the parameters and write weights.npz."""
    scale = EMBEDDING_STEP * OUTPUT_STEP
    embeddings = embeddings * (np.abs(embeddings).max(1, keepdims=True) > PRUNING_THRESHOLD)
    np.savez_compressed(
        lexicon.DATA / "weights.npz",
        version=lexicon.VERSION,
        embeddings=np.round(embeddings / EMBEDDING_STEP).clip(-127, 127).astype(np.int8),
        hidden_bias=round(HIDDEN_BIAS / EMBEDDING_STEP),
        output_weights=np.round(output_weights / OUTPUT_STEP).astype(np.int32),
        transitions=np.round(transitions / scale).astype(np.int32),
        scale=scale,
    )
