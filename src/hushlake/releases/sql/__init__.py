"""Private SQL: compile a SELECT to per-person operators, one `dp.Query`, and post-processing.

`operators` holds the privacy invariant. The other modules only decide which plan has the SQL's meaning.
"""
