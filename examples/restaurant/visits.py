"""A restaurant publishes when it is busy, how long guests stay and what they spend, exposing no guest."""

import sys
from pathlib import Path

import numpy as np
import polars as pl

from hushlake import dp

OPEN_HOURS = range(9, 21)
EPSILON, DELTA = 1.1, 1e-5
HOUR = 'hour("Time entered")'
ONE_VISIT = {"max_partitions_contributed": 1, "max_contributions_per_partition": 1}
VISITS, STAY, REVENUE = dp.count(), dp.mean("minutes", (0, 60)), dp.sum("euros", (0, 40))


def generate_visits(guest_count=900, seed=0):
    """Generate one day of synthetic visits, with peaks at lunch and dinner."""
    random = np.random.default_rng(seed)
    demand = np.array([1, 2, 6, 12, 16, 7, 3, 1, 10, 13, 18, 15])
    hours = random.choice(OPEN_HOURS, guest_count, p=demand / demand.sum())
    minutes = random.gamma(9, np.where(hours >= 17, 5, 3.5)).round()
    entry_times = [
        f"{hour}:{minute:02}"
        for hour, minute in zip(hours, random.integers(60, size=guest_count), strict=True)
    ]
    euros = (minutes * random.uniform(0.3, 0.8, guest_count)).round()
    return pl.DataFrame(
        {"guest": range(guest_count), "Time entered": entry_times, "minutes": minutes, "euros": euros}
    )


def run_lessons(visits):
    """Yield each lesson's name, table and release. Each has a new budget, which is safe only on synthetic
    data.
    """

    def create_table(delta=0):
        return dp.PrivateTable(visits, person="guest", budget=dp.Budget(EPSILON, delta))

    # Which hours appear is itself private, so quiet ones are dropped. That needs a delta.
    table = create_table(DELTA)
    yield "count", table, table.aggregate(HOUR, VISITS, **ONE_VISIT)

    # The opening hours are public: all of them can be reported, with no delta.
    public_options = {"public_partitions": OPEN_HOURS, **ONE_VISIT}
    for name, metric in {"public_partitions": VISITS, "mean": STAY, "sum": REVENUE}.items():
        table = create_table()
        yield name, table, table.aggregate(HOUR, metric, **public_options)

    # Three statistics on one budget.
    table = create_table()
    yield "multiple", table, table.aggregate(HOUR, [VISITS, STAY, REVENUE], **public_options)

    # Without opening hours, spend budget once to select the hours, and use them in two queries.
    table = create_table(DELTA)
    hours = table.select_partitions(HOUR, max_partitions_contributed=1, epsilon=EPSILON / 2, delta=DELTA)
    queries = [dp.Query(HOUR, metric, public_partitions=hours, **ONE_VISIT) for metric in (VISITS, REVENUE)]
    for name, release in zip(("selected_count", "selected_sum"), table.run(queries), strict=True):
        yield name, table, release


def main(output_directory):
    output_directory.mkdir(parents=True, exist_ok=True)
    for name, table, release in run_lessons(generate_visits()):
        print(f"\n{name}: {release}")
        release.table.write_csv(output_directory / f"{name}.csv")
        release.plot(output_directory / f"{name}.png", title=name, true_values=table.true_values(release))
    print(f"\nThe tables and charts are in {output_directory}.")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "restaurant-charts"))
