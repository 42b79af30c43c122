"""Settings for a small model that flags a burst of payments from its second payment onward."""

from pathlib import Path
from typing import Any

BURST_HISTORY: dict[str, Any] = {
    "rows": 20_000,
    "cards": 1_000,
    "days": 60,
    "bursts": True,
    "fraud_share": 0.05,
}
"""Arguments to `payments` that generate enough fraud chains for training: about 150, half of them bursts."""

BURST_SETTINGS: dict[str, Any] = {
    "depth": 3,
    "rounds": 40,
    "threshold": 0.25,
    "monotone": {"seconds_since_last": -1, "num_trans_last_10m": 1, "count_ratio": 1},
}
"""Arguments to `models.Settings`. With so few chains, deep trees overfit and a tuned threshold is noisy."""

ARTICLE_SQL = Path(__file__).with_name("article.sql").read_text(encoding="utf-8")
"""The features of AWS's article."""

BURST_SQL = ARTICLE_SQL.replace(
    "SELECT\n", "SELECT\n  amount,\n  epoch(paid_at) - epoch(LAG(paid_at) OVER w1w) AS seconds_since_last,\n"
)
"""The article's features, the amount, and the time since the card's last payment."""
