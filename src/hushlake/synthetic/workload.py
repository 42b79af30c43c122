"""Card payments with chains of fraud, as in AWS's article on streaming feature aggregation."""

from datetime import UTC, datetime

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushlake.errors import HushlakeError

START = datetime(2024, 1, 1, tzinfo=UTC)
SECONDS_PER_DAY = 86_400
# Each band's share of payments, and its lowest and highest amount.
BAND_SHARES = np.array([0.05, 0.075, 0.525, 0.25, 0.10])
BAND_MIN_AMOUNTS = np.array([0.01, 1, 10, 100, 1_000])
BAND_MAX_AMOUNTS = np.array([2, 12, 101, 1_001, 10_001])
MIN_CHAIN_LENGTH, MAX_CHAIN_LENGTH = 3, 10
PROVIDERS = {
    "Visa": ("40", "41", "42", "44", "45", "47", "49"),
    "Mastercard": ("51", "52", "53", "54", "55"),
    "Discover": ("65",),
}

Int64Array = NDArray[np.int64]


def payments(
    rows: int,
    cards: int = 10_000,
    days: int = 150,
    seed: int = 0,
    bursts: bool = False,
    fraud_share: float = 0.0025,
) -> pl.DataFrame:
    """Return `rows` payments in time order, uniformly distributed over `cards` and `days` from 2024-01-01.

    The columns are `payment_id` (1, 2, ...), `card` (16 digits that pass the Luhn check), `paid_at` (UTC,
    whole seconds), `amount`, `fraud_label` (0 or 1) and `chain_position` (from 1; 0 outside a chain).
    `chain_position` leaks the label: use it in reports, never as a model input.

    `fraud_share` of the rows are fraud, in chains of 3 to 10 on one card, 30 to 120 seconds apart. A
    chain's first payment has an ordinary amount, and the others use the amount bands in ascending order. With
    `bursts`, half of the chains are instead 1 to 30 seconds apart, with ordinary amounts.

    >>> payments(1_000, cards=10, fraud_share=0.05)["fraud_label"].sum()
    50
    """
    if rows < 0 or cards < 1 or days < 1 or not 0 <= fraud_share <= 1:
        raise HushlakeError(
            "Give rows of 0 or more, cards and days of 1 or more, and fraud_share from 0 to 1."
        )
    rng = np.random.default_rng(seed)
    card_numbers = _generate_card_numbers(rng, cards)
    card = rng.integers(cards, size=rows)
    second = rng.integers(days * SECONDS_PER_DAY, size=rows)
    band = rng.choice(len(BAND_SHARES), size=rows, p=BAND_SHARES)
    position = np.zeros(rows, np.int64)

    # Rows are in random order until the final sort, so the chains can use the leading rows.
    lengths = _draw_chain_lengths(rng, round(rows * fraud_share))
    chain = np.repeat(np.arange(len(lengths)), lengths)
    chain_start = (np.cumsum(lengths) - lengths)[chain]
    fraud_rows = slice(len(chain))
    step = np.arange(len(chain)) - chain_start
    is_burst = (rng.random(len(lengths)) < (0.5 if bursts else 0))[chain]
    max_gap = rng.integers(2, 31, size=len(lengths))[chain]
    elapsed = np.cumsum(rng.integers(np.where(is_burst, 1, 30), np.where(is_burst, max_gap, 120) + 1))
    card[fraud_rows] = card[chain_start]
    second[fraud_rows] = (
        np.minimum(second[chain_start], days * SECONDS_PER_DAY - 120 * MAX_CHAIN_LENGTH)
        + elapsed
        - elapsed[chain_start]
    )
    ascending_bands = _assign_ascending_bands(lengths[chain] - 1, step - 1)
    band[fraud_rows] = np.where(is_burst | (step == 0), band[fraud_rows], ascending_bands)
    position[fraud_rows] = step + 1

    amount = rng.uniform(BAND_MIN_AMOUNTS[band], BAND_MAX_AMOUNTS[band]).round(2)
    order = pl.Series(second).arg_sort().to_numpy()
    microseconds = (second[order] + int(START.timestamp())) * 1_000_000
    return pl.DataFrame(
        {
            "payment_id": np.arange(1, rows + 1),
            "card": card_numbers.gather(card[order]),
            "paid_at": pl.Series(microseconds).cast(pl.Datetime("us", "UTC")),
            "amount": amount[order],
            "fraud_label": (position[order] > 0).astype(np.int64),
            "chain_position": position[order],
        }
    )


def _draw_chain_lengths(rng: np.random.Generator, total: int) -> Int64Array:
    """Return lengths of 3 to 10 that sum to `total`, or an empty array if `total` is under 3."""
    if total < MIN_CHAIN_LENGTH:
        return np.zeros(0, np.int64)
    lengths = rng.integers(MIN_CHAIN_LENGTH, MAX_CHAIN_LENGTH + 1, size=total // MIN_CHAIN_LENGTH)
    lengths = lengths[np.cumsum(lengths) <= total - MIN_CHAIN_LENGTH]
    remainder = total - lengths.sum()
    return np.append(
        lengths,
        [remainder] if remainder <= MAX_CHAIN_LENGTH else [remainder // 2, remainder - remainder // 2],
    )


def _assign_ascending_bands(count: Int64Array, index: Int64Array) -> Int64Array:
    """Return the amount band of payment `index` of `count`.

    Bands are filled in ascending order, each with its share of `count`, rounded up.
    """
    ends = np.cumsum(np.ceil(count[:, None] * BAND_SHARES), axis=1)
    bands: Int64Array = (ends <= index[:, None]).sum(axis=1)
    return bands


def _generate_card_numbers(rng: np.random.Generator, count: int) -> pl.Series:
    prefixes = [int(prefix) for group in PROVIDERS.values() for prefix in group]
    body = rng.choice(prefixes, size=count) * 10**13 + rng.choice(10**13, size=count, replace=False)
    digits = body[:, None] // 10 ** np.arange(15) % 10
    digits[:, ::2] = digits[:, ::2] * 2 // 10 + digits[:, ::2] * 2 % 10
    return pl.Series(body * 10 + -digits.sum(axis=1) % 10).cast(pl.String)
