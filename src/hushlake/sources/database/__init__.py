"""PostgreSQL, MySQL and SQLite as sources: a consistent snapshot, and then only the changed rows."""
