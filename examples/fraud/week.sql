SELECT COUNT(*) OVER w AS num_trans_last_1w, AVG(amount) OVER w AS avg_amt_last_1w
FROM payments
WINDOW w AS (PARTITION BY card ORDER BY paid_at RANGE INTERVAL '7' DAY PRECEDING)
