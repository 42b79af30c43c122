"""Generated orders of several shapes, for the accuracy of releases without bounds."""

import numpy as np
import polars as pl


def generate_orders(random, order_counts, amounts, regions=10):
    """Return person, region and amount. `amounts` maps a frame of person, region and orders to values."""
    person = np.repeat(np.arange(len(order_counts)), order_counts)
    weights = np.ones(regions) if isinstance(regions, int) else regions
    region = random.choice(len(weights), len(person), p=weights / weights.sum())
    frame = pl.DataFrame({"person": person, "region": region, "orders": order_counts[person]})
    return frame.select("person", "region", amount=pl.Series(amounts(frame), dtype=pl.Float64))


def generate_shapes(seed):
    """Return each shape's orders and the epsilon to release them at."""
    random = np.random.default_rng(seed)

    def draw_counts(people, mean=6):
        return random.geometric(1 / mean, people)

    def draw_prices(frame):
        return random.gamma(3, 12, len(frame))

    def draw_skewed(frame):
        return random.lognormal(3.5, 1.4, len(frame))

    def scale_prices(factor):
        return lambda frame: draw_prices(frame) * frame.select(factor).to_series().to_numpy()

    def refund_some(frame):
        return draw_skewed(frame) * random.choice([1, -1], len(frame), p=[0.9, 0.1])

    def zero_most(frame):
        return draw_prices(frame) * (random.random(len(frame)) < 0.05)

    single, pareto = np.ones(8000, int), np.ceil(random.pareto(1.7, 15_000) * 3).astype(int)
    bots = np.concatenate([draw_counts(10_000), np.full(40, 1000)])
    orders = {
        "typical": (draw_counts(15_000), draw_prices),
        "skewed amounts": (draw_counts(15_000), draw_skewed),
        "10% refunds": (draw_counts(10_000), refund_some),
        "signed amounts": (draw_counts(10_000), lambda frame: random.normal(15, 50, len(frame))),
        "95% zeros": (draw_counts(15_000), zero_most),
        "far from zero": (draw_counts(10_000), lambda frame: random.normal(101_325, 300, len(frame))),
        "one row each": (single, draw_prices),
        "one row each, skewed": (single, draw_skewed),
        "Pareto activity": (pareto, scale_prices(pl.col("orders") ** 0.3)),
        "40 people spend 200x": (draw_counts(10_000), scale_prices(1 + 199 * (pl.col("person") < 40))),
        "one row each, 15 spend 1,000x": (single, scale_prices(1 + 999 * (pl.col("person") < 15))),
        "40 people have 1,000 rows": (bots, draw_prices),
        "one region costs 100x": (draw_counts(10_000), scale_prices(1 + 99 * (pl.col("region") == 0))),
        "prices differ by region": (draw_counts(10_000), scale_prices(1 + pl.col("region") / 2)),
        "400 busy people": (random.poisson(600, 400), draw_prices),
        "300 small regions": (draw_counts(15_000), draw_prices, 300),
        "Zipf regions": (draw_counts(15_000), draw_prices, 1 / np.arange(1, 31)),
    }
    shapes = {name: (generate_orders(random, *arguments), 1) for name, arguments in orders.items()}
    return shapes | {"typical, epsilon 0.1": (shapes["typical"][0], 0.1)}
