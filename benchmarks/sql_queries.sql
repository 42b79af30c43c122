-- The 20 queries of benchmarks/sql.py. The list was fixed before any system was run on it.
-- The person is the TPC-H customer, or the user of `events`. Group keys come first, and are named k1, k2.

-- name: customers_by_segment
SELECT c_mktsegment AS k1, COUNT(*) AS n, AVG(c_acctbal) AS balance FROM customer GROUP BY c_mktsegment;

-- name: orders_by_priority
SELECT o_orderpriority AS k1, COUNT(*) AS n, SUM(o_totalprice) AS revenue FROM orders GROUP BY o_orderpriority;

-- name: buyers_by_status
SELECT o_orderstatus AS k1, COUNT(DISTINCT o_custkey) AS buyers FROM orders GROUP BY o_orderstatus;

-- name: order_value_deviation
SELECT AVG(o_totalprice) AS mean_price, STDDEV(o_totalprice) AS deviation FROM orders;

-- name: revenue_by_segment
SELECT c_mktsegment AS k1, SUM(o_totalprice) AS revenue
FROM customer JOIN orders ON c_custkey = o_custkey GROUP BY c_mktsegment;

-- name: tpch_1
SELECT l_returnflag AS k1, l_linestatus AS k2, SUM(l_quantity) AS quantity,
  SUM(l_extendedprice * (1 - l_discount)) AS revenue, AVG(l_discount) AS discount, COUNT(*) AS n
FROM lineitem WHERE l_shipdate <= '1998-09-02' GROUP BY l_returnflag, l_linestatus;

-- name: tpch_4
SELECT o_orderpriority AS k1, COUNT(*) AS n FROM orders
WHERE o_orderdate >= '1993-07-01' AND o_orderdate < '1993-10-01'
  AND EXISTS (SELECT * FROM lineitem WHERE l_orderkey = o_orderkey AND l_commitdate < l_receiptdate)
GROUP BY o_orderpriority;

-- name: tpch_5
SELECT n_name AS k1, SUM(l_extendedprice * (1 - l_discount)) AS revenue
FROM customer JOIN orders ON c_custkey = o_custkey JOIN lineitem ON l_orderkey = o_orderkey
  JOIN supplier ON l_suppkey = s_suppkey AND c_nationkey = s_nationkey
  JOIN nation ON s_nationkey = n_nationkey JOIN region ON n_regionkey = r_regionkey
WHERE r_name = 'ASIA' AND o_orderdate >= '1994-01-01' AND o_orderdate < '1995-01-01' GROUP BY n_name;

-- name: tpch_6
SELECT SUM(l_extendedprice * l_discount) AS revenue FROM lineitem
WHERE l_shipdate >= '1994-01-01' AND l_shipdate < '1995-01-01'
  AND l_discount >= 0.05 AND l_discount <= 0.07 AND l_quantity < 24;

-- name: tpch_10_by_nation
SELECT n_name AS k1, SUM(l_extendedprice * (1 - l_discount)) AS revenue
FROM customer, orders, lineitem, nation
WHERE c_custkey = o_custkey AND l_orderkey = o_orderkey AND c_nationkey = n_nationkey
  AND o_orderdate >= '1993-10-01' AND o_orderdate < '1994-01-01' AND l_returnflag = 'R' GROUP BY n_name;

-- name: tpch_12
SELECT l_shipmode AS k1,
  SUM(CASE WHEN o_orderpriority = '1-URGENT' OR o_orderpriority = '2-HIGH' THEN 1 ELSE 0 END) AS urgent,
  SUM(CASE WHEN o_orderpriority <> '1-URGENT' AND o_orderpriority <> '2-HIGH' THEN 1 ELSE 0 END) AS other
FROM orders JOIN lineitem ON o_orderkey = l_orderkey
WHERE l_shipmode IN ('MAIL', 'SHIP') AND l_commitdate < l_receiptdate AND l_shipdate < l_commitdate
  AND l_receiptdate >= '1994-01-01' AND l_receiptdate < '1995-01-01' GROUP BY l_shipmode;

-- name: tpch_13
SELECT order_count AS k1, COUNT(*) AS n
FROM (
  SELECT c_custkey, COUNT(o_orderkey) AS order_count
  FROM customer LEFT JOIN orders ON c_custkey = o_custkey AND o_comment NOT LIKE '%special%requests%'
  GROUP BY c_custkey
) AS counts GROUP BY order_count;

-- name: tpch_14
SELECT 100.0 * SUM(CASE WHEN p_type LIKE 'PROMO%' THEN l_extendedprice * (1 - l_discount) ELSE 0 END)
  / SUM(l_extendedprice * (1 - l_discount)) AS promotion_share
FROM lineitem JOIN part ON l_partkey = p_partkey WHERE l_shipdate >= '1995-09-01' AND l_shipdate < '1995-10-01';

-- name: tpch_22_fixed_threshold
SELECT c_nationkey AS k1, COUNT(*) AS n, SUM(c_acctbal) AS balance FROM customer
WHERE c_nationkey IN (3, 7, 8, 13, 19, 20, 21) AND c_acctbal > 5000
  AND NOT EXISTS (SELECT * FROM orders WHERE o_custkey = c_custkey) GROUP BY c_nationkey;

-- name: lifetime_value
SELECT AVG(total) AS mean_total
FROM (SELECT o_custkey, SUM(o_totalprice) AS total FROM orders GROUP BY o_custkey) AS totals;

-- name: weekly_active_users
SELECT week_number AS k1, COUNT(DISTINCT user_id) AS users FROM events GROUP BY week_number;

-- name: retention_by_join
WITH cohorts AS (SELECT user_id, MIN(week_number) AS cohort FROM events GROUP BY user_id)
SELECT e.week_number - c.cohort AS k1, COUNT(DISTINCT e.user_id) AS users
FROM events AS e JOIN cohorts AS c ON e.user_id = c.user_id GROUP BY e.week_number - c.cohort;

-- name: retention_by_window
WITH gaps AS (
  SELECT user_id, channel, week_number - LAG(week_number) OVER (PARTITION BY user_id ORDER BY event_time) AS gap
  FROM events
)
SELECT channel AS k1, COUNT(DISTINCT user_id) AS returning_users FROM gaps WHERE gap >= 2 GROUP BY channel;

-- name: funnel_steps
SELECT step AS k1, COUNT(DISTINCT user_id) AS users, SUM(amount) AS revenue FROM events GROUP BY step;

-- name: funnel_ordered
WITH firsts AS (
  SELECT user_id, MIN(CASE WHEN step = 'view' THEN event_time END) AS viewed,
    MIN(CASE WHEN step = 'cart' THEN event_time END) AS carted,
    MAX(CASE WHEN step = 'buy' THEN event_time END) AS bought
  FROM events GROUP BY user_id
)
SELECT COUNT(viewed) AS viewers, SUM(CASE WHEN carted > viewed THEN 1 ELSE 0 END) AS carts,
  SUM(CASE WHEN carted > viewed AND bought > carted THEN 1 ELSE 0 END) AS purchases
FROM firsts;
