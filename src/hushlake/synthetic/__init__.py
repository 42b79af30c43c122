"""Seeded synthetic payments for the demo, tests and benchmarks. No row describes a real person."""

from hushlake.synthetic.burst import ARTICLE_SQL, BURST_HISTORY, BURST_SETTINGS, BURST_SQL
from hushlake.synthetic.details import with_details
from hushlake.synthetic.workload import payments

__all__ = ["ARTICLE_SQL", "BURST_HISTORY", "BURST_SETTINGS", "BURST_SQL", "payments", "with_details"]
