"""A table's writer, state and journals."""
