"""A project's paths, keys, locks and audit log."""
