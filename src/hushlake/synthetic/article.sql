SELECT
  COUNT(*)    OVER w10m AS num_trans_last_10m,
  AVG(amount) OVER w10m AS avg_amt_last_10m,
  COUNT(*)    OVER w1w  AS num_trans_last_1w,
  AVG(amount) OVER w1w  AS avg_amt_last_1w,
  avg_amt_last_10m / avg_amt_last_1w     AS amt_ratio1,
  amount / avg_amt_last_1w               AS amt_ratio2,
  num_trans_last_10m / num_trans_last_1w AS count_ratio
FROM payments
WINDOW w10m AS (PARTITION BY card ORDER BY paid_at RANGE INTERVAL '10' MINUTE PRECEDING),
       w1w  AS (PARTITION BY card ORDER BY paid_at RANGE INTERVAL '7' DAY PRECEDING)
