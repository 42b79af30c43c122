"""Read and write xlsx workbooks."""
