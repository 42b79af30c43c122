"""Numba kernels shared by backfill and live windows. Import them lazily, because numba is slow to load."""
