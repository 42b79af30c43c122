"""The rows before the aggregation equal DuckDB's, and no person's rows depend on anyone else."""

import random
from collections import Counter

import polars as pl
import pytest

from hushlake.releases.sql import operators
from tests.sql.shop import compute_rows, generate_tables, run_duckdb

BY_CUSTOMER = "PARTITION BY customer_id ORDER BY"
QUERIES = [
    "SELECT refund * 2 FROM returns WHERE refund > 0.1",
    """SELECT c.tier, O.TOTAL, quantity FROM Customers c JOIN orders o USING (customer_id)
        JOIN lines USING (order_id)""",
    """SELECT region, category, price - cost, refund FROM returns r, products p, regions g, lines l, orders o,
        customers c WHERE r.line_id = l.line_id AND l.product_id = p.product_id AND c.region_id = g.region_id
        AND o.order_id = l.order_id AND o.customer_id = c.customer_id AND region <> 'south'""",
    """SELECT tier, total, price, category FROM customers c
        LEFT JOIN orders o ON o.customer_id = c.customer_id AND status = 'paid' AND tier = 'gold'
        LEFT JOIN lines l ON l.order_id = o.order_id AND price > total LEFT
        JOIN products USING (product_id)""",
    """SELECT one, tier FROM customers LEFT JOIN (SELECT customer_id, 1 AS one
        FROM orders) USING (customer_id)
        WHERE one IS NULL OR tier = 'gold'""",
    """SELECT a.price, b.quantity FROM lines a JOIN lines b ON a.order_id = b.order_id
        AND a.line_id < b.line_id""",
    """SELECT price, cost FROM lines l, products p
        WHERE (l.product_id = p.product_id AND price > 3) OR (p.product_id = l.product_id
        AND cost = quantity)""",
    "SELECT price, cost FROM products JOIN lines ON cost = quantity",
    """SELECT total, label FROM orders JOIN (VALUES (0, 1.5, 'low'), (1, 50, 'high')) AS bands(low,
        high, label)
        ON total BETWEEN low AND high""",
    """SELECT count(*), count(total), count(DISTINCT status), sum(total), avg(total), min(placed_at),
        median(total),
        max(status) FILTER (WHERE total > 1), stddev(total), var_pop(total), arg_min(status, placed_at),
        bool_or(total > 3), count_if(status = 'paid'), quantile_disc(total, 0.3) FROM orders
        GROUP BY customer_id""",
    """SELECT order_id, quantity % 2 AS odd, sum(quantity), avg(quantity) FROM lines GROUP BY 1,
        odd HAVING sum(price) > 3""",
    "SELECT DISTINCT customer_id, step FROM events",
    """WITH firsts AS (SELECT customer_id, min(seen_at) AS first_seen FROM events GROUP BY ALL)
        SELECT date_diff('month', first_seen, seen_at) FROM events JOIN firsts USING (customer_id)""",
    f"""SELECT row_number() OVER w, lag(step) OVER w, lead(score, 2, 0) OVER w, first_value(score) OVER w,
        last_value(step) OVER w, sum(score) OVER w, min(step) OVER w, max(score) OVER w, ntile(3) OVER w
        FROM events WINDOW w AS ({BY_CUSTOMER} seen_at)""",
    f"""SELECT rank() OVER ({BY_CUSTOMER} score DESC), dense_rank() OVER ({BY_CUSTOMER} score NULLS FIRST),
        count(*) OVER ({BY_CUSTOMER} step), avg(score) OVER (PARTITION BY customer_id, step),
        count(*) FILTER (WHERE step = 'buy') OVER (PARTITION BY customer_id),
        sum(score * 0.1) OVER ({BY_CUSTOMER} seen_at ROWS BETWEEN 2 PRECEDING AND 1 FOLLOWING) FROM events""",
    f"SELECT step FROM events QUALIFY row_number() OVER ({BY_CUSTOMER} seen_at DESC) = 1",
    """SELECT step, count(*) / sum(count(*)) OVER (PARTITION BY customer_id) FROM events
        GROUP BY customer_id, step""",
    """SELECT total FROM orders o WHERE EXISTS (SELECT * FROM lines WHERE order_id = o.order_id
        AND price > total)
        AND NOT EXISTS (SELECT 1 FROM events e WHERE e.customer_id = o.customer_id AND score = 5 LIMIT 1)""",
    """SELECT status FROM orders WHERE order_id IN (SELECT order_id FROM lines GROUP BY 1
        HAVING sum(quantity) > 3)
        OR customer_id NOT IN (SELECT customer_id FROM events WHERE step = 'buy')""",
    """SELECT quantity IN (SELECT nullif(product_id, 2) FROM products),
        quantity NOT IN (SELECT cost FROM products),
        price > (SELECT avg(cost) FROM products) FROM lines""",
    """SELECT (SELECT count(*) FROM orders o WHERE o.customer_id = c.customer_id),
        (SELECT sum(total) + 1 FROM orders o WHERE o.customer_id = c.customer_id AND status < tier || 'z'),
        region_id IN (SELECT score FROM events e WHERE e.customer_id = c.customer_id) FROM customers c""",
    """SELECT kind, sum(amount) FROM (SELECT customer_id, 'order' AS kind, total AS amount FROM orders
        UNION ALL SELECT customer_id, step, score FROM events UNION ALL SELECT customer_id, NULL,
        NULL FROM customers)
        GROUP BY customer_id, kind""",
    "SELECT customer_id FROM orders UNION SELECT customer_id FROM events",
    "SELECT floor((score * 0 + 49) / divisor) FROM (SELECT score, 49.0 AS divisor FROM events)",
    "SELECT status FROM tickets JOIN orders USING (order_id)",
]
TIED_QUERIES = [
    f"""SELECT step, seen_at, row_number() OVER ({BY_CUSTOMER} score),
        lag(seen_at) OVER ({BY_CUSTOMER} step) FROM events""",
    """SELECT arg_max(seen_at, score), CAST(min(score * 0.0 * (score - 2)) AS TEXT) FROM events
        GROUP BY customer_id""",
]


def count_rounded_rows(rows):
    return Counter(
        tuple(round(value + 3e-7, 5) if isinstance(value, float) else value for value in row) for row in rows
    )


@pytest.mark.parametrize("sql", QUERIES)
def test_rows_equal_duckdb(shop, sql):
    tables = generate_tables(seed=2, customer_count=40)
    expected = run_duckdb(tables, sql).cast({pl.Decimal: pl.Float64}).rows()
    assert expected
    assert count_rounded_rows(row[:-1] for row in compute_rows(shop, tables, sql)) == count_rounded_rows(
        expected
    )


def corrupt_keys(tables, generator):
    """Make keys duplicated, dangling and null, and make rows disagree on their person."""

    def corrupt(column):
        choices = [None, 10**6, *column.head(8)]
        return pl.Series(
            column.name, [generator.choice(choices) if generator.random() < 0.2 else v for v in column]
        )

    return {
        name: rows.with_columns(corrupt(column) for column in rows if column.name.endswith("_id"))
        for name, rows in tables.items()
    }


def select_people(tables, people, generator):
    """Return the public tables and the rows that belong to any of `people`, in a new order."""
    selected = {
        name: rows.filter(pl.col("customer_id").is_in(people)) if "customer_id" in rows else rows
        for name, rows in tables.items()
    }
    for child, parent, key in (("lines", "orders", "order_id"), ("returns", "lines", "line_id")):
        selected[child] = selected[child].join(selected[parent], on=key, how="semi")
    return {
        name: rows.sample(fraction=1, shuffle=True, seed=generator.randrange(99))
        for name, rows in selected.items()
    }


@pytest.mark.parametrize(("seed", "sql"), list(enumerate(QUERIES + TIED_QUERIES)))
def test_removing_people_changes_only_their_rows(shop, monkeypatch, seed, sql):
    monkeypatch.setattr(operators, "MAX_PAIRS_PER_PERSON", 25)
    generator, people = random.Random(seed), [*range(1, 21), 10**6]
    tables = corrupt_keys(generate_tables(seed, customer_count=20), generator)
    rows = compute_rows(shop, tables, sql)
    assert all(row[-1] is not None for row in rows)
    chosen = generator.choice(rows)[-1]
    for remaining in ([person for person in people if person != chosen], [chosen]):
        actual = compute_rows(shop, select_people(tables, remaining, generator), sql)
        assert Counter(actual) == Counter(row for row in rows if row[-1] in remaining)


@pytest.mark.parametrize(
    "expression", ["pow(total, order_id)", "pow(total, order_id / 6)", "total / order_id"]
)
def test_float_result_is_independent_of_the_number_of_rows(shop, expression):
    tables, generator = generate_tables(seed=1, customer_count=4), random.Random(1)
    orders = tables["orders"].with_columns(
        customer_id=pl.int_range(12),
        order_id=pl.Series([3, 7, 9] * 4),
        Total=pl.Series([generator.uniform(1, 99) for _ in range(12)]),
    )
    sql = f"SELECT {expression} FROM orders"
    single_rows = [compute_rows(shop, {"orders": orders[index]}, sql)[0] for index in range(12)]
    assert Counter(compute_rows(shop, {"orders": orders}, sql)) == Counter(single_rows)


def test_row_with_a_shared_parent_key_belongs_to_both_people_once(shop):
    tables = generate_tables(seed=1, customer_count=5)
    tables["orders"] = (
        tables["orders"]
        .head(4)
        .with_columns(order_id=pl.Series([1, 1, 1, 2]), customer_id=pl.Series([1, 1, 2, None]))
    )
    tables["lines"] = tables["lines"].head(4).with_columns(order_id=pl.Series([1, 2, 3, None]))
    assert sorted(compute_rows(shop, tables, "SELECT line_id FROM lines")) == [(1, 1), (1, 2)]


def test_join_drops_only_the_person_whose_pairs_exceed_the_limit(shop):
    tables = generate_tables(seed=1, customer_count=5)
    tables["events"] = pl.DataFrame({"customer_id": [1] * 100_000 + [2, 2]}).join(
        tables["events"].drop("customer_id").head(1), how="cross"
    )
    sql = "SELECT a.step FROM events a JOIN events b USING (customer_id) JOIN events c USING (customer_id)"
    assert [row[-1] for row in compute_rows(shop, tables, sql)] == [2] * 8


def test_not_in_accepts_a_public_table_above_the_match_limit(shop, monkeypatch):
    monkeypatch.setattr(operators, "MAX_PUBLIC_MATCHES", 2)
    tables = generate_tables(seed=1, customer_count=5)
    sql = "SELECT line_id FROM lines WHERE quantity NOT IN (SELECT cost FROM products)"
    assert sorted(row[:-1] for row in compute_rows(shop, tables, sql)) == sorted(
        run_duckdb(tables, sql).rows()
    )


def test_extreme_values_become_null_instead_of_failing(shop):
    tables = generate_tables(seed=1, customer_count=5)
    tables["orders"] = (
        tables["orders"]
        .head(2)
        .with_columns(
            customer_id=pl.Series([1, 1]),
            order_id=pl.Series([2**63 - 1, 5]),
            Total=pl.Series([1e308, float("nan")]),
        )
    )
    sql = """SELECT sum(order_id), sum(total), variance(total), max(CAST(status AS INT)),
        min(1 / (order_id - order_id)),
        max(total * total) FROM orders GROUP BY customer_id"""
    assert compute_rows(shop, tables, sql) == [(None, None, None, None, None, None, 1)]
