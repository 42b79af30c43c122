"""Fixtures for the tests of `hushlake.dp`."""

import numpy as np
import pytest

from hushlake.dp import noise, sums


@pytest.fixture
def seeded_noise(monkeypatch):
    """Replace the secure samplers and the salt, so that a test of accuracy is deterministic."""
    random = np.random.default_rng(0)

    def add_noise(kind, scale, totals):
        sample = random.laplace if kind == "laplace" else random.normal
        return totals + sample(0, scale, len(totals)).astype(np.int64)

    monkeypatch.setattr(noise, "_add_noise", add_noise)
    monkeypatch.setattr(sums, "generate_salt", lambda: 0)
