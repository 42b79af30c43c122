"""Generated payments for the private statistics benchmark."""

import numpy as np
import polars as pl

from benchmarks.harness import CACHE

ACTIVITY = {
    "lognormal": lambda random, people: random.lognormal(0, 1, people),
    "even": lambda random, people: np.ones(people),
    "heavy tail": lambda random, people: random.pareto(1.2, people) + 0.1,
}


def generate_payments_file(
    rows, merchants=1000, activity="lognormal", rows_per_person=20, skew=1, single_merchant=False, text=False
):
    """A Parquet file of person, merchant and amount, with Zipf merchants and lognormal amounts."""
    name = "-".join(
        map(str, (rows, merchants, activity, rows_per_person, skew, single_merchant, text))
    ).replace(" ", "_")
    path = CACHE / "dp" / f"{name}.parquet"
    if path.exists():
        return path
    random = np.random.default_rng(0)

    def draw_indices(weights, size):
        return random.permutation(
            np.repeat(np.arange(len(weights)), random.multinomial(size, weights / weights.sum()))
        )

    person_count = rows // rows_per_person
    person = (
        draw_indices(ACTIVITY[activity](random, person_count), rows)
        if rows_per_person > 1
        else np.arange(rows)
    )
    popularity = 1 / np.arange(1, merchants + 1) ** skew
    merchant = (
        draw_indices(popularity, person_count)[person] if single_merchant else draw_indices(popularity, rows)
    )
    frame = pl.DataFrame(
        {"person": person, "merchant": merchant, "amount": random.lognormal(3, 1, rows).round(2)}
    )
    if text:
        frame = frame.with_columns(
            person=pl.format("card-{}", pl.col("person").cast(pl.String).str.zfill(11)),
            merchant=pl.format("merchant-{}", "merchant"),
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    frame.write_parquet(path.with_suffix(".part"))
    return path.with_suffix(".part").replace(path)
