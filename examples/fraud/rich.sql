-- Gaps between a card's payments, and its count, level and spread of amounts over six windows.
SELECT
  amount,
  epoch(paid_at) - epoch(LAG(paid_at) OVER w1w)    AS seconds_since_last,
  epoch(paid_at) - epoch(LAG(paid_at, 2) OVER w1w) AS seconds_since_second_last,
  LAG(amount) OVER w1w     AS last_amount,
  COUNT(*) OVER w30s       AS count_30s,
  COUNT(*) OVER w2m        AS count_2m,
  COUNT(*) OVER w5m        AS count_5m,
  COUNT(*) OVER w10m       AS count_10m,
  COUNT(*) OVER w1h        AS count_1h,
  COUNT(*) OVER w1w        AS count_1w,
  AVG(amount) OVER w10m    AS avg_10m,
  MIN(amount) OVER w10m    AS min_10m,
  MAX(amount) OVER w10m    AS max_10m,
  STDDEV(amount) OVER w10m AS stddev_10m,
  SUM(amount) OVER w1h     AS sum_1h,
  AVG(amount) OVER w1w     AS avg_1w,
  STDDEV(amount) OVER w1w  AS stddev_1w,
  avg_10m / avg_1w         AS recent_amount_ratio,
  amount / avg_1w          AS amount_ratio,
  count_10m / count_1w     AS count_ratio
FROM payments
WINDOW w30s AS (PARTITION BY card ORDER BY paid_at RANGE INTERVAL '30' SECOND PRECEDING),
       w2m  AS (PARTITION BY card ORDER BY paid_at RANGE INTERVAL '2' MINUTE PRECEDING),
       w5m  AS (PARTITION BY card ORDER BY paid_at RANGE INTERVAL '5' MINUTE PRECEDING),
       w10m AS (PARTITION BY card ORDER BY paid_at RANGE INTERVAL '10' MINUTE PRECEDING),
       w1h  AS (PARTITION BY card ORDER BY paid_at RANGE INTERVAL '1' HOUR PRECEDING),
       w1w  AS (PARTITION BY card ORDER BY paid_at RANGE INTERVAL '7' DAY PRECEDING)
