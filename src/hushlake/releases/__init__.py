"""The durable privacy ledger, and the releases that a project charges to it."""
