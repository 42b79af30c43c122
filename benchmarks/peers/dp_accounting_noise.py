"""The least noise at which dp-accounting's privacy loss distributions certify equal releases of counts."""

import json
import math
import sys

from dp_accounting.pld import privacy_loss_distribution as pld
from scipy.optimize import brentq

EPSILON, DELTA = 3, 1e-5


def find_scale(create_distribution, draw_count):
    def compute_excess(scale):
        distribution = create_distribution(scale, value_discretization_interval=2e-4)
        return distribution.self_compose(draw_count).get_epsilon_for_delta(DELTA) - EPSILON

    return brentq(compute_excess, 0.3 * math.sqrt(draw_count), 2 * math.sqrt(draw_count), rtol=1e-5)


draw_count = int(sys.argv[1])
gaussian = find_scale(pld.from_gaussian_mechanism, draw_count)
laplace = find_scale(pld.from_laplace_mechanism, draw_count) * math.sqrt(2)
print(json.dumps({"gaussian": gaussian, "laplace": laplace}))
