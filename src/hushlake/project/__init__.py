"""The public facade. Only `server` and `cli` import it."""
