"""Compile row-wise SQL to Polars expressions that return null instead of raising on any row."""
