"""Resolved plans of tables, models and groups."""
