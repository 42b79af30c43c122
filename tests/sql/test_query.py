"""Whole queries: results, intervals, refusals, roles and the ledger."""

import json
import random
import re
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from hushlake import dp
from hushlake.cli.main import app
from hushlake.config.roles import with_owner
from hushlake.dp.release_data import BoundsFinding
from hushlake.errors import HushlakeError
from hushlake.releases.budget import open_ledger
from hushlake.releases.sql.output import build_result
from hushlake.releases.sql.runner import PreparedQuery, SqlRequest
from hushlake.releases.sql.statement import compile_statement
from hushlake.releases.sql.tables import TableCatalog
from hushlake.server.api import query as query_api
from hushlake.server.auth.release_catalog import ReleaseCatalog
from hushlake.server.http.routes import Caller, ForbiddenError, Request
from tests.sql.shop import create_shop_project, generate_tables, run_duckdb
from tests.sql.test_rows import QUERIES

NEGLIGIBLE_NOISE = {"epsilon": 1e6, "max_contributions": 200}
SALES = "lines JOIN products USING (product_id)"


def get_spent_epsilon(project):
    return open_ledger(project).total.epsilon


@pytest.mark.parametrize(
    "sql",
    [
        """SELECT count(*) AS n, count(total) AS priced, count(DISTINCT customer_id) AS buyers,
            sum(total) AS s,
            avg(total) AS m, stddev_pop(total) AS d, count(DISTINCT status) AS statuses FROM orders""",
        """SELECT year(placed_at) AS Y, upper(status) AS state, count(*) FILTER (WHERE total > 1) AS large,
            count(DISTINCT CASE WHEN total > 40 THEN customer_id END) AS buyers FROM ORDERS GROUP BY 1, state
            ORDER BY y DESC, 2""",
        f"""SELECT category, round(100 * sum(price) / nullif(count(*), 0), 1) AS ratio,
            count(DISTINCT order_id) AS n
            FROM {SALES} GROUP BY category HAVING count(*) > 10 ORDER BY sum(quantity) DESC LIMIT 2
            OFFSET 1""",
        """SELECT tier, status, grouping(tier, status) AS level, count(*) AS n, avg(total) AS m
            FROM customers JOIN orders USING (customer_id) GROUP BY ROLLUP (tier, status) ORDER BY 3, 1, 2""",
        """WITH steps AS (SELECT step, count(DISTINCT customer_id) AS people FROM events GROUP BY ALL)
            SELECT step, people / max(people) OVER () AS share FROM steps
            WHERE step <> 'cart' ORDER BY step""",
        """SELECT tier, count(DISTINCT o.customer_id) AS buyers, count(order_id) AS n, count(*) AS total
            FROM customers c LEFT JOIN orders o ON o.customer_id = c.customer_id GROUP BY 1 ORDER BY 1""",
        """SELECT status, sum(total) AS total FROM orders o GROUP BY 1 HAVING total > 0 AND sum(total) > 1
            ORDER BY status""",
        "SELECT DISTINCT step FROM events ORDER BY 1",
    ],
)
def test_result_without_noise_equals_duckdb(shop, shop_tables, sql):
    expected, release = run_duckdb(shop_tables, sql), shop.query(sql, **NEGLIGIBLE_NOISE)
    assert isinstance(release, dp.Release)
    assert release.keys + release.columns == expected.columns
    assert release.table[release.keys].rows() == expected[release.keys].rows()
    for name in release.columns:
        assert release.table[name].to_list() == pytest.approx(expected[name].to_list(), rel=0.003)
        assert release.table.select(pl.col(name).is_between(f"{name}_low", f"{name}_high").all()).item()


def test_quantiles_use_the_bounds_of_a_clamp(shop):
    sql = """SELECT median(least(greatest(order_id, 0), 1000)) AS m,
        quantile_cont(least(greatest(order_id, 0), 1000), 0.9) AS p FROM orders"""
    release = shop.query(sql, **NEGLIGIBLE_NOISE)
    assert release.table.select("m", "p").row(0) == pytest.approx((450, 810), abs=5)
    assert {step.bounds for step in release.steps if step.purpose == "values"} == {(0, 1000)}


@pytest.mark.parametrize(
    ("key", "source", "expected"),
    [
        ("category", SALES, ["pots", "tea", "unsold", None]),
        ("upper(category)", f"{SALES} WHERE cost < 4", ["TEA", "UNSOLD"]),
        ("region", "customers LEFT JOIN regions USING (region_id)", ["north", "nowhere", "south", None]),
        ("status", "orders WHERE status IN ('paid', 'lost')", ["lost", "paid"]),
        ("CASE WHEN total > 1e6 THEN 'huge' ELSE 'normal' END", "orders", ["huge", "normal"]),
        ("kind", "(SELECT 1 AS kind FROM orders UNION ALL SELECT 2 FROM events WHERE false)", [1, 2]),
        ("quarter(placed_at)", "orders", [1, 2, 3, 4, None]),
    ],
)
def test_public_groups_are_all_reported_without_delta(shop, key, source, expected):
    release = shop.query(f"SELECT {key} AS k, count(*) AS n FROM {source} GROUP BY 1", epsilon=0.01, delta=0)
    assert release.table["k"].to_list() == expected


@pytest.mark.parametrize(
    ("keys", "source", "expected"),
    [
        ("products.product_id, upper(category)", f"{SALES} WHERE cost > 3", [(3, "POTS"), (4, None)]),
        (
            "left(status, 1), upper(status)",
            "orders WHERE status IN ('paid', 'lost')",
            [("l", "LOST"), ("p", "PAID")],
        ),
    ],
)
def test_public_groups_from_one_source_have_no_impossible_combination(shop, keys, source, expected):
    release = shop.query(f"SELECT {keys}, count(*) AS n FROM {source} GROUP BY 1, 2", epsilon=0.01, delta=0)
    assert release.table[release.keys].rows() == expected


@pytest.mark.parametrize("condition", ["", "FILTER (WHERE total > 1)"])
def test_count_of_people_with_several_rows_does_not_warn(shop, shop_tables, condition):
    sql = f"SELECT count(DISTINCT customer_id) {condition} AS n FROM orders"
    release = shop.query(sql, epsilon=1000)
    assert (release.table["n"].item(), release.warnings) == (run_duckdb(shop_tables, sql).item(), [])


def test_join_along_the_reference_that_gives_rows_their_person_does_not_warn(shop):
    sql = "SELECT count(*) FROM customers JOIN orders USING (customer_id) JOIN lines USING (order_id)"
    assert shop.preview_query(sql, epsilon=1)["warnings"] == []


@pytest.mark.parametrize(
    ("source", "warning_count"),
    [
        ("events a JOIN events b USING (customer_id)", 1),
        ("lines, products", 1),
        ("events JOIN (SELECT DISTINCT customer_id FROM orders) USING (customer_id)", 0),
        ("events WHERE customer_id IN (SELECT customer_id FROM orders)", 0),
        ("customers JOIN regions USING (region_id) JOIN events USING (customer_id)", 0),
    ],
)
def test_only_a_many_to_many_join_warns_of_the_pair_limit(shop, source, warning_count):
    assert len(shop.preview_query(f"SELECT count(*) FROM {source}", epsilon=1)["warnings"]) == warning_count


def test_formula_inherits_the_warnings_of_its_aggregates(shop):
    prepared = PreparedQuery(
        shop, SqlRequest("SELECT count(*) AS n, sum(total) / count(*) AS ratio FROM orders", 9, {})
    )
    (stored,) = open_ledger(shop, shop.key).answer([prepared.build_ledger_request()])
    (total,) = (name for name in stored.columns if name != "count")
    finding = BoundsFinding(f"{total} may be too low.", warning=True, columns=(total,))
    release = prepared.build_release(replace(stored, findings=(finding,)))
    assert release.column_warnings == {"ratio": ["SUM(Total) may be too low."]}


def test_private_groups_of_one_person_are_withheld(shop):
    release = shop.query("SELECT badge, count(*) AS n FROM customers GROUP BY 1", epsilon=1, delta=1e-9)
    assert release.table.is_empty()


def test_noisy_subtotals_add_up(shop):
    sql = f"""SELECT category, cost, grouping(category, cost) AS level, count(*) AS n,
        sum(price) AS s FROM {SALES} GROUP BY CUBE (1, 2)"""
    totals = shop.query(sql, epsilon=3).table.group_by("level").agg(pl.col("n", "s").sum())
    assert totals.height == 4
    assert totals["n"].n_unique() == 1
    assert totals["s"].to_list() == pytest.approx([totals["s"][0]] * 4)


@pytest.mark.parametrize(
    "formula",
    [
        "a / b",
        "-a * b - abs(a) + 2",
        "round(100 * a / nullif(a + b, 0), 1)",
        "sqrt(a) + ln(b) + pow(a, 2)",
        "coalesce(a / nullif(b, 0), 0)",
        "CASE WHEN b > 1 AND a < 2 THEN a WHEN b = 0 THEN 7 ELSE greatest(b, -1) END",
        "sin(a)",
        "a / sum(abs(a)) OVER () + lag(b, 1, 0) OVER (ORDER BY status)",
    ],
)
def test_interval_contains_the_formula_for_any_inputs_within_their_intervals(shop, formula):
    inner = "SELECT status, sum(total) AS a, avg(total) AS b FROM orders GROUP BY 1"
    statement = compile_statement(f"SELECT {formula} AS result FROM ({inner})", TableCatalog(shop))
    generator, statuses = np.random.default_rng(1), [f"{index:03}" for index in range(200)]
    released, true_values = {next(iter(statement.keys)): statuses}, {"status": statuses}
    for name, measure in zip("ab", statement.measures.values(), strict=True):
        low, value, high = np.sort(generator.normal(generator.normal(2, 4, 200), 1, (3, 200)), axis=0)
        column, true_values[name] = measure.release_column, generator.uniform(low, high)
        released |= {column: value, f"{column}_low": low, f"{column}_high": high}
    result = build_result(statement, pl.DataFrame(released)).table
    exact = (
        f"SELECT {formula if 'OVER' in formula else f'try({formula})'} AS exact FROM inputs ORDER BY status"
    )
    result = result.hstack(run_duckdb({"inputs": pl.DataFrame(true_values)}, exact).fill_nan(None))
    assert result.filter(
        (pl.col("exact") < pl.col("result_low")) | (pl.col("exact") > pl.col("result_high"))
    ).is_empty()
    assert result["result_low"].count() > 50 or formula == "sin(a)"


@pytest.mark.parametrize(
    ("sql", "reason"),
    [
        ("SELECT * FROM orders", "must aggregate"),
        ("SELECT max(total) FROM orders", "one person's value"),
        ("SELECT count(DISTINCT *) FROM orders", "with one value"),
        ("SELECT list(total) FROM orders", "not a supported aggregate"),
        ("SELECT status, total, count(*) FROM orders GROUP BY 1", "Total must be in GROUP BY"),
        ("SELECT count(*) FROM orders, events", "mix people"),
        ("SELECT count(*) FROM orders a JOIN orders b USING (status)", "mix people"),
        ("SELECT count(*) FROM customers a JOIN customers b ON a.referrer_id = b.customer_id", "mix people"),
        ("SELECT count(*) FROM customers JOIN employees USING (employee_id)", "mix people"),
        ("SELECT count(*) FROM lines a JOIN lines b USING (product_id)", "mix people"),
        ("SELECT count(*) FROM orders o JOIN events e ON o.customer_id = e.customer_id OR score = 1",
         "mix people"),
        ("SELECT count(*) FROM orders WHERE total > (SELECT avg(total) FROM orders)", "mix people"),
        ("SELECT count(*) FROM orders WHERE status IN (SELECT step FROM events)", "mix people"),
        ("SELECT count(*) FROM orders WHERE EXISTS (SELECT 1 FROM events)", "mix people"),
        ("SELECT avg(n) FROM (SELECT status, count(*) AS n FROM orders GROUP BY 1)", "mix people"),
        ("SELECT count(*) FROM (SELECT DISTINCT status FROM orders)", "mix people"),
        ("SELECT count(*) FROM (SELECT * FROM orders LIMIT 5)", "mix people"),
        ("SELECT sum(r) FROM (SELECT rank() OVER (ORDER BY total) AS r FROM orders)", "mix people"),
        ("SELECT count(*) FROM products LEFT JOIN lines USING (product_id)", "in 'lines' depends on many"),
        ("SELECT count(*) FROM orders FULL JOIN lines USING (order_id)", "FULL JOIN is not supported"),
        ("SELECT sum((SELECT price FROM lines l WHERE l.order_id = o.order_id)) FROM orders o",
         "one aggregate"),
        ("SELECT count(*) FROM (SELECT 1 FROM orders UNION ALL SELECT 1 FROM products)",
         "private and public"),
        ("SELECT count(*) FROM gifts", "in 2 ways"),
        ("SELECT count(*) FROM notes", "whom to protect"),
        ("SELECT count(*) FROM products", "no private table"),
        ("SELECT status, median(total) FROM orders GROUP BY ROLLUP (status)", "cannot be added up"),
        ("SELECT count(email) FROM customers", "leaves nothing"),
        ("SELECT count(*) FROM customers WHERE badge = 'b1'", "no row would match"),
        ("SELECT sum(_arrival) FROM orders", "no column '_arrival'"),
        ("SELECT count(*) FROM 'orders.parquet'", "no table"),
        ("SELECT count(*) FROM read_parquet('orders.parquet')", "FROM takes tables"),
        ("SELECT count(*) FROM orders WHERE getenv('HOME') = status", "not a supported function"),
        ("SELECT count(*) FROM orders WHERE random() < 0.5", "differs from run to run"),
        ("SELECT count(*) FROM orders USING SAMPLE 10", "SAMPLE is not supported"),
        ("SELECT count(*) FROM orders; DROP TABLE orders", "exactly one SELECT"),
        ("COPY orders TO 'out.csv'", "one SELECT"),
        ("SELECT count(* FROM orders", "syntax error"),
        ("SELECT count(*) AS n, sum(total) AS n_low FROM orders", "Rename one"),
        ("SELECT sum(total) + status FROM orders", "must be in GROUP BY"),
        ("SELECT count(*) FROM orders WHERE lpad(status, order_id, 'x') = ''", "times longer"),
        ("SELECT count(*) FROM (SELECT concat(b, b, b, b, b, b, b, b, b, b, b) AS c FROM (SELECT "
         f"concat({', '.join(['status'] * 100)}) AS b FROM orders))", "times longer"),
        ("WITH RECURSIVE t AS (SELECT 1 UNION ALL SELECT 1 FROM t) SELECT count(*) FROM t", "RECURSIVE"),
        ("WITH t0 AS (FROM orders), "
         + ", ".join(f"t{n + 1} AS (FROM t{n} UNION ALL FROM t{n})" for n in range(30))
         + " SELECT count(*) FROM t30", "which is the limit"),
    ],
)  # fmt: skip
def test_query_is_refused_with_its_reason_and_costs_nothing(shop, sql, reason):
    spent = get_spent_epsilon(shop)
    with pytest.raises(HushlakeError, match=reason):
        shop.query(sql, epsilon=1)
    assert get_spent_epsilon(shop) == spent


def test_mutated_queries_are_compiled_or_refused_cleanly(shop):
    generator, catalog = random.Random(3), TableCatalog(shop)
    vocabulary = " ".join(QUERIES).replace("(", " ( ").replace(")", " ) ").replace(",", " , ").split()
    for _ in range(120):
        sql = f"SELECT count(*) FROM ({generator.choice(QUERIES)})"
        tokens = sql.replace("(", " ( ").replace(")", " ) ").replace(",", " , ").split()
        index = generator.randrange(len(tokens))
        tokens[index : index + generator.randrange(3)] = generator.choices(
            vocabulary, k=generator.randrange(2)
        )
        catalog._scan_counts.clear()
        try:
            rows = compile_statement(" ".join(tokens), catalog).rows
        except HushlakeError:
            continue
        rows.operator.execute(rows.columns, read_private=False).collect()


def test_other_spellings_and_post_processing_return_the_stored_release(shop):
    first = shop.query(
        """SELECT category, sum(price) AS revenue, count(*) AS n FROM lines JOIN products USING (product_id)
        WHERE quantity > 1 AND cost < 5 GROUP BY category""",
        epsilon=7,
    )
    spent = get_spent_epsilon(shop)
    respelled = """with sales as (select L.*, Category as kind from PRODUCTS p, lines l -- a comment
        where (5 > p.cost) and l.product_id = p."product_id")
        select COUNT(1) total, kind, SUM(price) / 2 AS half from sales where 1 < quantity group by 2
        order by 2 desc"""
    second = shop.query(respelled, epsilon=7)
    assert (first.fresh, second.fresh, get_spent_epsilon(shop)) == (True, False, spent)
    expected = {kind: (n, revenue / 2) for kind, n, revenue in first.table["category", "n", "revenue"].rows()}
    assert {kind: (n, half) for kind, n, half in second.table["kind", "total", "half"].rows()} == expected
    assert shop.preview_query(respelled, epsilon=7)["charge"] == {"epsilon": 0, "delta": 0}
    assert shop.query(respelled.replace("1 <", "1 <="), epsilon=7).fresh
    assert shop.query(respelled, epsilon=7, refresh=True).fresh
    assert get_spent_epsilon(shop) == spent + 14
    assert not re.search("[0-9a-f]{24}", second.explain()) and "SUM(price)" in second.explain()
    assert dp.Release.from_json(second.to_json()).table.equals(second.table)


def test_queries_that_differ_have_different_ledger_keys(shop):
    sources = [
        "customers c JOIN orders o ON c.customer_id = o.customer_id AND status = 'paid'",
        "customers c LEFT JOIN orders o ON c.customer_id = o.customer_id AND status = 'paid'",
        "customers c LEFT JOIN orders o ON c.customer_id = o.customer_id AND tier = 'paid'",
        "customers c LEFT JOIN orders o ON c.customer_id = o.customer_id WHERE status = 'paid'",
        "customers c JOIN orders o ON c.customer_id = o.customer_id AND status = 'Paid'",
        "customers c WHERE EXISTS (FROM orders o WHERE c.customer_id = o.customer_id AND status = 'paid')",
        "(FROM orders UNION ALL FROM orders)",
        "(FROM orders UNION FROM orders)",
        "(SELECT DISTINCT customer_id FROM orders)",
        "(SELECT DISTINCT customer_id, status FROM orders)",
        "orders",
    ]
    statements = [
        compile_statement(f"SELECT count(*) FROM {source}", TableCatalog(shop)) for source in sources
    ]
    assert len({statement.rows.signature for statement in statements}) == len(sources)


def test_erased_person_is_hidden_with_the_rows_that_reference_them(tmp_path):
    tables = generate_tables(seed=4, customer_count=12)
    tables = {
        name: tables[name] for name in ("regions", "products", "employees", "customers", "orders", "lines")
    }
    project = create_shop_project(tmp_path, tables)
    project.forget(7, column="customer_id")
    sql = "SELECT count(*) AS n FROM lines"
    expected = run_duckdb(tables, f"{sql} JOIN orders USING (order_id) WHERE customer_id <> 7").item()
    assert project.query(sql, **NEGLIGIBLE_NOISE).table["n"].item() == expected < tables["lines"].height


def test_http_route_obeys_the_tables_columns_and_quota_of_a_role(shop):
    role = with_owner(shop.config.roles)["analyst"]

    def post(sql, **body):
        body = query_api.SqlQuery(sql, **{"epsilon": 1.5} | body)
        return query_api.query(shop, Request(Caller("ana", "analyst", role), {}, body, b"", {}))

    for sql in (
        "SELECT count(*) FROM orders",
        "SELECT sum(quantity) FROM lines",
        "SELECT sum(quantity) FROM (SELECT * FROM lines)",
        "SELECT count(*) FROM lines a JOIN lines b USING (order_id)",
        "SELECT count(*) FROM lines WHERE missing",
    ):
        with pytest.raises(ForbiddenError) as error:
            post(sql)
        assert "line_id" not in str(error.value) and "customers" not in str(error.value)
    sql, spent = f"SELECT category, count(*) AS n FROM {SALES} GROUP BY 1", get_spent_epsilon(shop)
    plan = post(sql, dry_run=True, max_contributions=3)
    assert (plan["public_partitions"], plan["charge"]["epsilon"], get_spent_epsilon(shop)) == (4, 1.5, spent)
    assert plan["noise"][0]["margin"] == pytest.approx(3 * 3 / 1.5, rel=0.1)
    assert list(post(sql)["rows"][0]) == ["category", "n", "n_low", "n_high"]
    assert not post(sql)["fresh"]
    with pytest.raises(dp.BudgetExceeded, match="quota"):
        post(sql, refresh=True)
    assert not list(ReleaseCatalog(shop, shop.config.roles["reader"], "reader").iter_releases())


def test_command_has_a_dry_run_and_saves_its_result(shop, tmp_path):
    sql = """SELECT tier, count(*) AS n FROM tickets JOIN orders USING (order_id)
        JOIN customers c ON c.customer_id = orders.customer_id WHERE tier IN ('gold') GROUP BY 1"""

    def run_command(*flags):
        arguments = ["query", sql, "--epsilon", "2", "--max-contributions", "1", *map(str, flags)]
        arguments += ["--project", str(shop.directory)]
        return CliRunner().invoke(app, arguments, catch_exceptions=False).output

    spent = get_spent_epsilon(shop)
    assert "It would cost epsilon 2" in run_command("--dry-run")
    assert get_spent_epsilon(shop) == spent
    output = run_command("-o", tmp_path / "result.csv", "--chart", tmp_path / "result.png", "--explain")
    assert "joined only where they have the same person" in output
    assert json.loads(run_command("--json"))["rows"] == pl.read_csv(tmp_path / "result.csv").to_dicts()
    assert (tmp_path / "result.png").exists()
    assert get_spent_epsilon(shop) == spent + 2
