"""A shop shares which first-viewed products lead to sales. Only the import differs from PipelineDP."""

import sys
from collections import namedtuple
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import hushlake.pipeline_dp as pipeline_dp

PRODUCTS = ["jeans", "jumper", "socks", "t-shirt"]
Journey = namedtuple("Journey", "user_id first_view converted spent")


def generate_journeys(visitor_count=600, seed=0):
    """Generate synthetic visits, few of which start with socks."""
    random = np.random.default_rng(seed)
    first = random.choice(len(PRODUCTS), visitor_count, p=[0.33, 0.21, 0.01, 0.45])
    converted = random.random(visitor_count) < np.array([0.3, 0.1, 0.2, 0.22])[first]
    spent = (random.gamma(6, 10, visitor_count) * converted).round(2)
    return [
        Journey(user, PRODUCTS[first[user]], converted[user], spent[user]) for user in range(visitor_count)
    ]


def create_extractors(value=None):
    return pipeline_dp.DataExtractors(lambda row: row.user_id, lambda row: row.first_view, value)


def create_params(*metrics, **options):
    """Return parameters that limit each visitor to one row in one partition."""
    return pipeline_dp.AggregateParams(
        metrics=list(metrics), max_partitions_contributed=1, max_contributions_per_partition=1, **options
    )


def create_engine(delta):
    accountant = pipeline_dp.NaiveBudgetAccountant(total_epsilon=1, total_delta=delta)
    return accountant, pipeline_dp.DPEngine(accountant, pipeline_dp.LocalBackend())


def count_views(rows, products=None):
    """Without a public list of products, rare ones are dropped, and a delta is needed."""
    accountant, engine = create_engine(0 if products else 1e-5)
    result = engine.aggregate(rows, create_params(pipeline_dp.Metrics.COUNT), create_extractors(), products)
    accountant.compute_budgets()
    return {product: metrics.count for product, metrics in result}


def select_products(rows):
    accountant, engine = create_engine(1e-5)
    result = engine.select_partitions(rows, pipeline_dp.SelectPartitionsParams(1), create_extractors())
    accountant.compute_budgets()
    return list(result)


def compute_conversions(rows):
    """Compute revenue with a third of the budget, and views and conversion rate with the rest."""
    accountant, engine = create_engine(0)
    metric_types = pipeline_dp.Metrics
    revenue_params = create_params(metric_types.SUM, min_value=0, max_value=100, budget_weight=1 / 3)
    rate_params = create_params(
        metric_types.COUNT, metric_types.MEAN, min_value=0, max_value=1, budget_weight=2 / 3
    )
    revenue = engine.aggregate(rows, revenue_params, create_extractors(lambda row: row.spent), PRODUCTS)
    rates = engine.aggregate(rows, rate_params, create_extractors(lambda row: row.converted), PRODUCTS)
    accountant.compute_budgets()
    rates = dict(rates)
    return {
        "views": {product: metrics.count for product, metrics in rates.items()},
        "revenue": {product: metrics.sum for product, metrics in revenue},
        "conversion rate": {product: metrics.mean for product, metrics in rates.items()},
    }


def compute_true_values(rows):
    groups = {product: [row for row in rows if row.first_view == product] for product in PRODUCTS}
    return {
        "views": [len(group) for group in groups.values()],
        "revenue": [sum(row.spent for row in group) for group in groups.values()],
        "conversion rate": [np.mean([row.converted for row in group]) for group in groups.values()],
    }


def plot_comparison(private_values, true_values, path):
    figure, positions = (
        Figure(figsize=(4.5 * len(private_values) + 1, 4), layout="constrained"),
        np.arange(len(PRODUCTS)),
    )
    for axes, (name, values) in zip(
        figure.subplots(1, len(private_values), squeeze=False)[0], private_values.items(), strict=True
    ):
        axes.bar(positions - 0.2, [values.get(product, np.nan) for product in PRODUCTS], 0.4, label="private")
        axes.bar(positions + 0.2, true_values[name], 0.4, label="true")
        axes.set(title=name, xticks=positions, xticklabels=PRODUCTS, xlabel="first product viewed")
    figure.axes[0].legend(frameon=False)
    figure.suptitle("NOT PRIVATE: shows true values")
    figure.savefig(path)


def main(output_directory):
    output_directory.mkdir(parents=True, exist_ok=True)
    rows = generate_journeys()
    steps = {
        "count": {"views": count_views(rows)},
        "public_partitions": {"views": count_views(rows, PRODUCTS)},
        "multiple": compute_conversions(rows),
    }
    for name, private in steps.items():
        print(f"{name}: {private}")
        plot_comparison(private, compute_true_values(rows), output_directory / f"{name}.png")
    print(f"selected: {select_products(rows)}\nThe charts are in {output_directory}.")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "shop-charts"))
