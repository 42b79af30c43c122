"""Mask every cell of a CSV file with maskops or datafog-core, and print the seconds that it took."""

import csv
import json
import sys
import time
from pathlib import Path


def prepare_maskops(path):
    import maskops
    import polars as pl

    frame = pl.read_csv(path, infer_schema=False)
    return lambda: frame.select(maskops.mask_pii(name) for name in frame.columns)


def prepare_datafog_core(path):
    import datafog_core

    with Path(path).open(newline="", encoding="utf-8") as file:
        rows = list(csv.reader(file))[1:]
    config = {"transform": {"default": {"strategy": "redact"}}}
    return lambda: [[datafog_core.scan_and_transform(cell, config).text for cell in row] for row in rows]


if __name__ == "__main__":
    peer, path = sys.argv[1:]
    mask = {"maskops": prepare_maskops, "datafog-core": prepare_datafog_core}[peer](path)
    times = []
    for _ in range(2):
        start = time.perf_counter()
        mask()
        times.append(time.perf_counter() - start)
    print(json.dumps({"seconds": min(times)}))
