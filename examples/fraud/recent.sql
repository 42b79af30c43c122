SELECT COUNT(*) OVER w AS num_trans_last_10m, AVG(amount) OVER w AS avg_amt_last_10m
FROM payments
WINDOW w AS (PARTITION BY card ORDER BY paid_at RANGE INTERVAL '10' MINUTE PRECEDING)
