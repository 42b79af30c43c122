"""A statistical audit: do two samples of outputs prove that a guarantee is broken?

Each confidence bound below fails with chance at most ALPHA. A run of all tests uses fewer than
100,000 of them, even with every case, so a correct library fails it with chance under 1e-7.
"""

import math
import re

import numpy as np
from scipy import stats

ALPHA = 1e-12


def is_guarantee_violated(first_sample, second_sample, epsilon, delta, mu=None):
    """Return whether an event "output <= t", or its complement, is provably too likely in one sample.

    With `mu`, the guarantee tested is the Gaussian trade-off curve, which needs fewer samples to refute.
    """
    pilot_size = len(first_sample) // 20  # these pick the events, and are not counted
    thresholds = np.quantile(
        np.concatenate([first_sample[:pilot_size], second_sample[:pilot_size]]), np.linspace(0.1, 0.9, 9)
    )
    sample_size = len(first_sample) - pilot_size
    hits = np.array(
        [(sample[pilot_size:, None] <= thresholds).sum(axis=0) for sample in (first_sample, second_sample)]
    )
    hits = np.concatenate([hits, sample_size - hits], axis=1)
    lower_bound = np.nan_to_num(stats.beta.ppf(ALPHA, hits, sample_size - hits + 1), nan=0)
    upper_bound = np.nan_to_num(stats.beta.isf(ALPHA, hits + 1, sample_size - hits), nan=1)[::-1]
    allowed = (
        stats.norm.cdf(stats.norm.ppf(upper_bound) + mu) if mu else math.exp(epsilon) * upper_bound + delta
    )
    return bool((lower_bound > allowed).any())


def is_distribution_rejected(sample, distribution, slack=0.0):
    """Whether the sample provably comes from another distribution, by the DKW inequality."""
    return (
        stats.kstest(sample, distribution.cdf).statistic
        > math.sqrt(math.log(2 / ALPHA) / 2 / len(sample)) + slack
    )


def read_cases(path):
    """The cases of one of Google's text protos, each as a flat dict. Of two equal names the last wins."""
    text = re.sub(r"#.*", "", path.read_text())
    cases = []
    for body in re.split(r"^\w+_test_case \{", text, flags=re.MULTILINE)[1:]:
        case = {"raw": [], "neighbour_raw": []}
        for name, value in re.findall(r'(\w+):\s*(\[[^\]]*\]|"[^"]*"|[^\s;]+)', body):
            if value[0] == "[":
                name = re.sub("_entry|_increment_by", "", name)
                case[name] = case.get(name, []) + [float(part) for part in re.findall(r"[^\s,\[\]]+", value)]
            else:
                case[name] = value.strip('"') if value[0] == '"' or value.isupper() else float(value)
        cases.append(case)
    return cases
