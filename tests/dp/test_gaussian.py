"""The normal tail that calibrates Gaussian noise, against SciPy's."""

import numpy as np
import pytest
from scipy.special import log_ndtr

from hushlake.dp import noise


def test_log_cdf_error_is_within_calibration_tolerance():
    levels = [*-np.geomspace(1e-9, 1e8, 3000), *np.linspace(-40, 40, 8001), np.nextafter(-30, 0)]
    actual, expected = np.array([noise._compute_normal_log_cdf(level) for level in levels]), log_ndtr(levels)
    assert (abs(actual - expected) <= 2e-15 * (1 + abs(expected))).all()


@pytest.mark.parametrize(("powers", "tolerance"), [(range(-2, 16), 1e-9), (range(-6, -2), 1e-6)])
def test_calibration_matches_scipy(powers, tolerance, monkeypatch):
    """At a tiny epsilon two logs cancel, and both libraries' rounding shows. The slack covers it."""
    costs = [(10.0**power, delta) for power in powers for delta in (1e-300, 1e-30, 1e-9, 1e-6, 0.01, 0.5)]
    actual = [noise.calibrate_gaussian_mu.__wrapped__(*cost) for cost in costs]
    monkeypatch.setattr(noise, "_compute_normal_log_cdf", log_ndtr)
    assert actual == pytest.approx(
        [noise.calibrate_gaussian_mu.__wrapped__(*cost) for cost in costs], rel=tolerance, abs=0
    )
