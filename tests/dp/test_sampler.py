"""What the noise assumes of OpenDP's samplers."""

import numpy as np
import pytest
from opendp import domains, measurements, metrics, mod

from hushlake.dp.blocks import UNIT
from hushlake.dp.noise import Noise, NoiseBudget


@pytest.mark.parametrize("kind", ["laplace", "gaussian"])
def test_noise_saturates_at_int64_limits(kind):
    max_int64 = np.iinfo(np.int64).max
    noisy = Noise(kind, 1000).add(np.array([max_int64, -max_int64] * 50))
    assert (noisy[::2] > 0.99 * max_int64 / UNIT).all() and (noisy[1::2] < -0.99 * max_int64 / UNIT).all()
    assert np.isfinite(Noise(kind, 1e30).add(np.zeros(10, np.int64))).all()


@pytest.mark.parametrize("amount", [1e-6, 0.3, 1e3])
def test_opendp_privacy_map_matches_noise_budget(amount):
    mod.enable_features("contrib")
    vectors, rows = domains.vector_domain(domains.atom_domain(T="i64")), 7
    laplace, gaussian = (
        NoiseBudget(kind, amount).calibrate_noise(rows).scale * UNIT for kind in ("laplace", "gaussian")
    )
    epsilon = measurements.make_laplace(vectors, metrics.l1_distance(T="i64"), laplace).map(rows * UNIT)
    rho = measurements.make_gaussian(vectors, metrics.l2_distance(T="i64"), gaussian).map(rows * UNIT)
    assert 0.999 * amount < epsilon <= amount and 0.999 * amount < 2 * rho <= amount
