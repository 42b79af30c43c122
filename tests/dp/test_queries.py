"""Query validation and budget checks, which both happen before any row is read."""

import itertools
import json
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import polars as pl
import pytest

from hushlake import HushlakeError, dp
from tests.dp.support import build_limits, create_private_table, generate_purchases, make_unreadable

FRAME = generate_purchases(rows=100).with_columns(name=pl.lit("x"), tags=pl.lit([1]))


@pytest.mark.parametrize(
    ("text", "metric"),
    [
        ("count", dp.count()),
        ("people", dp.count_people()),
        ("distinct:shop", dp.count_distinct("shop")),
        ("sum:amount", dp.sum("amount")),
        ("sum:amount:-5:1e3", dp.sum("amount", (-5, 1000))),
        ("sum:amount::INT:0:500", dp.sum("amount::INT", (0, 500))),
        ("mean:Time spent (mins):0:60", dp.mean("Time spent (mins)", (0, 60))),
        ("partition_sum:a:b:0:1", dp.sum("a:b", (0, 1), per="partition")),
        ("p99.9:amount", dp.quantiles("amount", [0.999])),
        ("quantiles(0.9,0.1):amount:0:1", dp.quantiles("amount", [0.1, 0.9], (0, 1))),
        ("histogram(4):amount:0:8", dp.histogram("amount", 4, (0, 8))),
        ("histogram(0,1,5):amount", dp.histogram("amount", [0, 1, 5])),
    ],
)
def test_metric_parses_and_round_trips(text, metric):
    assert dp.parse_metric(text) == metric
    query = dp.Query("shop", [metric], epsilon="1/3", public_partitions=[1, None])
    assert dp.Query.from_json(query.to_json()) == query


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "shpo"}, "Did you mean"),
        ({"by": "tags"}, "of type List"),
        ({"by": pl.col("shop")}, "as text"),
        ({"metrics": "sum:name:0:1"}, "needs numbers"),
        ({"metrics": "sum:amount:5"}, "both bounds"),
        ({"metrics": "sum:amount:5:1"}, "low below high"),
        ({"metrics": "sum"}, "needs a column"),
        ({"metrics": "total:amount"}, "no metric"),
        ({"metrics": "p200:amount"}, "between 0 and 1"),
        ({"metrics": []}, "at least one metric"),
        ({"metrics": ["sum:amount:0:1", "sum:amount:0:2"]}, "Two columns"),
        ({"metrics": ["histogram(2):amount:0:128", "histogram(2):amount"]}, "Two columns"),
        ({"where": "amount + 1"}, "true or false"),
        ({"public_partitions": ["1", "one"]}, "'one' does not fit"),
        ({"public_partitions": [1.5]}, "does not fit"),
        ({"public_partitions": [(1, 2)]}, "one for each key"),
        ({"public_partitions": [1], "min_people": 5}, "private selection"),
        ({"max_partitions_contributed": 0}, "whole number"),
        ({"epsilon": float("nan")}, "finite"),
        ({"epsilon": 0}, "at least 1e-6"),
        ({"epsilon": 2}, "only epsilon 1"),
        ({"delta": 0}, "list them as public"),
        ({"delta": 0, "noise": "gaussian"}, "needs a delta"),
        ({"noise": "pink"}, "no noise"),
        ({"bounds_share": 0}, "give all bounds"),
        ({"epsilon": 1e-6, **build_limits(10**6, 10**6), "noise": "laplace"}, "too large"),
    ],
)
def test_invalid_query_reads_and_spends_nothing(options, message):
    table = create_private_table(make_unreadable(FRAME), 1)
    with pytest.raises(HushlakeError, match=message):
        table.aggregate(**{"by": "shop"} | options)
    assert table.budget.spent == dp.Cost()


def test_unknown_option_is_a_type_error():
    with pytest.raises(TypeError, match="Did you mean 'max_contributions'"):
        create_private_table(FRAME, 1).aggregate(max_contribution=1)


def test_equivalent_queries_have_same_json():
    table = create_private_table(FRAME, 1)
    first = dp.Query("shop", "sum:amount:0:5", public_partitions=["2", "1", "1"], epsilon=0.5)
    second = dp.Query(["shop"], [dp.sum("amount", (0.0, 5.0))], public_partitions=range(1, 3), epsilon="1/2")
    (first,), (second,) = table.check([first]), table.check([second])
    assert len({first, second, *table.check([first])}) == 1
    assert json.loads(first.to_json()) == {
        "by": ["shop"],
        "delta": "1/2000000",
        "epsilon": "1/2",
        "metrics": [{"bounds": [0, 5], "column": "amount", "kind": "sum", "per": "row"}],
        "min_people": 1,
        "public_partitions": [[1], [2]],
    }


def test_budget_is_allocated_by_epsilon_and_weight():
    table = create_private_table(generate_purchases(people=3000), 1)
    queries = [
        dp.Query(None, "count", epsilon=0.1),
        dp.Query("shop", "count", weight=2),
        dp.Query("shop", "people"),
    ]
    costs = [release.cost for release in table.run(queries)]
    third = Fraction(1, 3 * 10**6)
    assert costs == [dp.Cost(0.1), dp.Cost(0.6, 2 * third), dp.Cost(0.3, third)]
    assert table.budget.remaining == dp.Cost()
    with pytest.raises(dp.BudgetExceeded):
        table.aggregate()


def test_query_batch_is_rejected_atomically():
    table = create_private_table(make_unreadable(FRAME), 1)
    with pytest.raises(dp.BudgetExceeded):
        table.run([dp.Query(None, "count", epsilon=0.6), dp.Query(None, "people", epsilon=0.6)])
    with pytest.raises(HushlakeError, match="no column"):
        table.run([dp.Query(None, "count", epsilon=0.1), dp.Query("nothing", "count", epsilon=0.1)])
    assert table.budget.spent == dp.Cost()


def test_concurrent_queries_spend_budget_exactly():
    table = create_private_table(FRAME, 1)

    def try_aggregate(_):
        try:
            return table.aggregate("shop", epsilon=0.1, **build_limits(1, 1))
        except dp.BudgetExceeded:
            return None

    with ThreadPoolExecutor(8) as pool:
        assert sum(release is not None for release in pool.map(try_aggregate, range(30))) == 10
    assert table.budget.spent == table.budget.total


class InMemoryLedger:
    """A minimal accountant that follows the docstring of `dp.Accountant`."""

    total = dp.Cost(1, 1e-6)

    def __init__(self):
        self.stored, self.spent = {}, dp.Cost()

    def spend(self, queries, compute):
        new = [query for query in queries if query.to_json() not in self.stored]
        cost = sum((query.cost for query in new), dp.Cost())
        dp.BudgetExceeded.check(cost, self.total - self.spent)
        self.stored |= {release.query.to_json(): release.to_json() for release in compute(new)}
        self.spent += cost
        return [dp.Release.from_json(self.stored[query.to_json()]) for query in queries]


def test_ledger_replays_release_without_cost_or_reads():
    ledger = InMemoryLedger()
    first = dp.PrivateTable(FRAME, "person", ledger).aggregate("shop", epsilon=0.75)
    later = dp.PrivateTable(make_unreadable(FRAME), "person", ledger)
    assert later.aggregate("shop", epsilon=0.75) == first
    assert ledger.spent == dp.Cost(0.75, 7.5e-7)
    with pytest.raises(dp.BudgetExceeded):
        later.aggregate("shop", epsilon=0.5)
    with pytest.raises(HushlakeError, match="say what to spend"):
        later.aggregate("shop")


def test_dry_run_reads_and_spends_nothing():
    table = create_private_table(make_unreadable(FRAME), 1)
    metrics = ["count", "sum:amount:0:200"]
    preview = table.dry_run("shop", metrics, bounds_share=0, **build_limits(4, 2))
    assert preview["column"].to_list() == ["count", "sum_amount", "(selection)"]
    assert preview["deviation"].to_list()[:2] == pytest.approx([16, 200 * 8 * 2**0.5])
    assert table.dry_run("shop", public_partitions=range(99), **build_limits(50, 1))["noise"][0] == "gaussian"
    assert preview["noise"][0] == "laplace"
    assert table.budget.spent == dp.Cost()
    with pytest.raises(HushlakeError, match="needs every bound"):
        table.dry_run("shop", metrics)


def test_invalid_stored_release_is_rejected():
    stored = json.loads(create_private_table(FRAME).aggregate().to_json())
    with pytest.raises(HushlakeError, match="newer"):
        dp.Release.from_json(json.dumps(stored | {"version": 2}))
    with pytest.raises(HushlakeError, match="not a stored release"):
        dp.Release.from_json("[]")


@pytest.mark.parametrize("keys", [range(10**12), itertools.repeat(0)])
def test_too_many_public_partitions_are_rejected(keys):
    with pytest.raises(HushlakeError, match="which is the limit"):
        dp.Query("shop", ["count"], public_partitions=keys)
