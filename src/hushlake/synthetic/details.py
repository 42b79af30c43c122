"""Synthetic cardholders, merchants and notes, which add personal data to generated payments."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from hushlake.synthetic.workload import PROVIDERS

FIRST_NAMES = """Aisha Alejandro Amelia Andrew Anna Benjamin Carlos Charlotte Daniel David Elena Emily Emma
    Fatima Gabriel Hannah Isabella James Jennifer Jessica Jose Joseph Julia Kenji Laura Liam Linda Lucas
    Maria Matthew Michael Mohammed Natalie Nicole Noah Olivia Omar Patricia Priya Rahul Rebecca Robert
    Samuel Sarah Sofia Stephanie Thomas Victoria William Yusuf"""
LAST_NAMES = """Adams Ahmed Alvarez Anderson Bennett Campbell Chen Clark Cohen Davis Diaz Edwards Evans
    Fischer Flores Garcia Gonzalez Harris Hernandez Jackson Johnson Jones Khan Kim Kowalski Lewis Lopez
    Martinez Miller Mitchell Murphy Nguyen Okafor Patel Perez Ramirez Robinson Rodriguez Rossi Sanchez
    Schmidt Singh Smith Sullivan Tanaka Taylor Thompson Williams Wilson Wong"""
STREETS = "Maple Oak Cedar Elm Pine Willow Lake Park Church Mill Ridge Sunset Highland Chestnut Walnut Spring"
AREA_CODES = (202, 206, 212, 213, 303, 305, 312, 404, 415, 503, 512, 602, 615, 617, 702, 713)
NETWORKS = ("192.0.2.", "198.51.100.", "203.0.113.")  # reserved for documentation
CURRENCIES = {"US": "USD", "CA": "CAD", "GB": "GBP", "DE": "EUR", "FR": "EUR", "AU": "AUD"}
MERCHANTS = (
    "Airport Parking", "Bookshop Online", "City Transit", "Coffee Corner", "Electronics Outlet",
    "Fitness Club", "Fresh Groceries", "Fuel Station", "Games Online", "Garden Supplies", "Hardware Depot",
    "Music Streaming", "Night Pharmacy", "Noodle Bar", "Pet Supplies", "Pizza Delivery", "Travel Agency",
)  # fmt: skip
NOTES = (
    "Refund requested, the parcel arrived damaged",
    "Monthly subscription renewed",
    "Charged twice for one order",
    "Gift wrap, leave at the front desk",
    "Delivery delayed by two days",
    "Chargeback opened by the bank",
    "Customer {first_name} {last_name} asked for a refund",
    "Spoke to {first_name} {last_name} about a late delivery",
    "Send the receipt to {email}",
    "Disputed charge, call back on {phone}",
    "Refund approved for {first_name} {last_name}, confirm at {email}",
)
NOTE_SHARE = 0.05


def with_details(payments: pl.DataFrame, seed: int = 0) -> pl.DataFrame:
    """Return `payments` in the same row order, with cardholder and merchant columns added.

    Each card has one `first_name`, `last_name`, `email`, `phone`, `ssn`, `address`, `postcode`, `ip`,
    `country` and `provider`. Emails, phone numbers and IP addresses come from ranges reserved for fiction.
    Each payment has a `merchant` and a `currency`, and one in twenty a `note`, which may hold the holder's
    name, email or phone.
    """
    rng = np.random.default_rng(seed)
    cardholders = _generate_cardholders(rng, payments["card"].unique().sort())
    frame = payments.join(cardholders, on="card", how="left", maintain_order="left")
    row_count = frame.height
    home_currency = pl.col("country").replace_strict(CURRENCIES, return_dtype=pl.String)
    is_foreign = pl.Series(rng.random(row_count) < 0.05)
    note_index = pl.Series(
        np.where(rng.random(row_count) < NOTE_SHARE, rng.integers(len(NOTES), size=row_count), -1)
    )
    return frame.with_columns(
        merchant=_sample_choices(rng, MERCHANTS, row_count),
        currency=pl.when(is_foreign)
        .then(_sample_choices(rng, list(CURRENCIES.values()), row_count))
        .otherwise(home_currency),
        note=pl.coalesce(
            pl.when(note_index == index).then(pl.format(note)) for index, note in enumerate(NOTES)
        ),
    )


def _generate_cardholders(rng: np.random.Generator, cards: pl.Series) -> pl.DataFrame:
    count = len(cards)

    def draw_digits(low: int, high: int, width: int = 0) -> pl.Series:
        return pl.Series(rng.integers(low, high + 1, size=count)).cast(pl.String).str.zfill(width)

    first_names, last_names = (
        _sample_choices(rng, FIRST_NAMES.split(), count),
        _sample_choices(rng, LAST_NAMES.split(), count),
    )
    serial = pl.Series(rng.permutation(count) + 1).cast(pl.String)
    area_codes = _sample_choices(rng, [str(code) for code in AREA_CODES], count)
    street = _sample_choices(rng, STREETS.split(), count) + _sample_choices(
        rng, [" Street", " Avenue", " Road", " Lane"], count
    )
    providers = {prefix: name for name, prefixes in PROVIDERS.items() for prefix in prefixes}
    return pl.DataFrame(
        {
            "card": cards,
            "first_name": first_names,
            "last_name": last_names,
            "email": (first_names + "." + last_names + serial + "@example.com").str.to_lowercase(),
            "phone": "+1 " + area_codes + "-555-" + draw_digits(100, 199, 4),
            "ssn": draw_digits(1, 665, 3) + "-" + draw_digits(1, 99, 2) + "-" + draw_digits(1, 9999, 4),
            "address": draw_digits(1, 9999) + " " + street,
            "postcode": draw_digits(1001, 99950, 5),
            "ip": _sample_choices(rng, NETWORKS, count) + draw_digits(1, 254),
            "country": _sample_choices(rng, ["US"] * 7 + list(CURRENCIES), count),
            "provider": cards.str.head(2).replace_strict(providers, default="Other", return_dtype=pl.String),
        }
    )


def _sample_choices(rng: np.random.Generator, choices: Sequence[str], count: int) -> pl.Series:
    return pl.Series(choices).gather(rng.integers(len(choices), size=count))
