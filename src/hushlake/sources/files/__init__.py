"""Load files from disk or S3."""
