"""Private checks that refuse a question whose cells cannot be read. docs/privacy-proof.md has the proof."""

from fractions import Fraction

import numpy as np

from hushlake.dp.blocks import UNIT
from hushlake.dp.noise import NoiseBudget

TYPE_CHECK_SHARE = Fraction(1, 25)
"""The share of epsilon that passing the type check takes."""
# Shares of the epsilon that the votes leave. The first round refuses a large file at a small cost.
_ROUND_SHARES = (Fraction(1, 20), Fraction(3, 4))
MAX_CHECK_SHARE = sum(_ROUND_SHARES, Fraction(0))
_MIN_THRESHOLD = 3  # people
_FALSE_REFUSAL_PROBABILITY = 1e-5


def run_check(person_count: int, epsilon: Fraction, pass_epsilon: Fraction | None = None) -> Fraction | None:
    """Return the epsilon spent if `person_count`, of sensitivity 1, is clearly positive; otherwise None.

    With `pass_epsilon`, the outcome None costs only that much.
    """
    total = person_count * UNIT
    if pass_epsilon is not None:
        (offset,) = NoiseBudget("laplace", float(pass_epsilon)).calibrate_noise(1).add(np.array([0]))
        total -= round(abs(offset) * UNIT)
    spent = Fraction(0)
    for share in _ROUND_SHARES:
        spent += epsilon * share
        noise = NoiseBudget("laplace", float(epsilon * share)).calibrate_noise(1)
        (noisy_count,) = noise.add(np.array([total]))
        if noisy_count > max(_MIN_THRESHOLD, noise.get_tail_bound(_FALSE_REFUSAL_PROBABILITY)):
            return spent
    return None
