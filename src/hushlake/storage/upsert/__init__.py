"""Upsert tables: merge changes by id, and keep the superseded versions."""
