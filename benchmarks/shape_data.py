"""Payments in unusual shapes. Each `write_*` function takes a row or column count and an output directory."""

import gzip

import numpy as np
import polars as pl

from benchmarks.harness import get_cached_directory
from hushlake import synthetic

BASE_COLUMNS = ["card", "paid_at", "amount", "fraud_label", "provider", "note"]


def generate_source(write, size):
    return get_cached_directory(f"{write.__name__}-{size}", lambda directory: write(size, directory))


def generate_payments(rows):
    """A fifth are fraud, so that even a small table has some to test a model on."""
    frame = synthetic.payments(rows, cards=max(rows // 20, 10), fraud_share=0.2).drop("chain_position")
    return synthetic.with_details(frame).with_columns(pl.col("paid_at").dt.replace_time_zone(None))


def write_typical(rows, directory):
    generate_payments(rows).write_csv(directory / "payments.csv")


def write_wide(columns, directory):
    rows, rng, kinds = 500, np.random.default_rng(0), pl.Series(["new", "open", "held", "paid", "closed"])
    generators = [
        lambda: pl.Series(rng.integers(0, 1000, rows)),
        lambda: pl.Series(rng.normal(size=rows).round(3)),
        lambda: kinds.gather(rng.integers(0, len(kinds), rows)),
        lambda: pl.Series(rng.integers(19_000, 20_000, rows)).cast(pl.Date),
    ]
    extra_columns = [
        generators[n % len(generators)]().alias(f"m{n}") for n in range(columns - len(BASE_COLUMNS))
    ]
    generate_payments(rows).select(BASE_COLUMNS).hstack(extra_columns).write_csv(directory / "payments.csv")


def write_long_texts(rows, directory):
    """One row in ten has a note of 100 KB to 1 MB."""
    rng, notes = np.random.default_rng(0), generate_payments(20_000)["note"].drop_nulls()
    counts = (10 ** rng.uniform(5, 6, rows) / (notes.str.len_bytes().mean() + 1)).astype(int)
    texts = [
        "\n".join(notes.gather(rng.integers(0, len(notes), 1 if row % 10 else count)))
        for row, count in enumerate(counts)
    ]
    generate_payments(rows).select(BASE_COLUMNS).with_columns(note=pl.Series(texts)).write_csv(
        directory / "payments.csv"
    )


def write_text_keys(rows, directory):
    """People and providers have long ids that start alike, and half the people pay only once."""
    once = pl.when(pl.int_range(pl.len()) % 2 == 0).then(pl.int_range(pl.len()).cast(pl.String))
    generate_payments(rows).select(BASE_COLUMNS).with_columns(
        card=pl.format("urn:shop:customer:eu-west:k{}", once.otherwise("card").hash()),
        provider=pl.format("urn:shop:terminal:eu-west:t{}", pl.col("card").hash() % 5000),
    ).write_csv(directory / "payments.csv")


def write_skewed(rows, directory):
    """One card makes half the payments, all in the last week."""
    hot, time = pl.int_range(pl.len()) % 2 == 0, pl.col("paid_at")
    generate_payments(rows).select(BASE_COLUMNS).with_columns(
        card=pl.when(hot).then(pl.col("card").get(1)).otherwise("card"),
        paid_at=pl.when(hot).then(time.max() - (time.max() - time) / 25).otherwise(time),
    ).write_csv(directory / "payments.csv")


def write_nested(rows, directory):
    location = pl.struct("address", "postcode", "country")
    item = pl.struct("merchant", price="amount", tags=pl.concat_list("currency", "provider"))
    generate_payments(rows).select(
        *BASE_COLUMNS,
        customer=pl.struct("first_name", "last_name", contact=pl.struct("email", "phone", place=location)),
        basket=pl.concat_list(item, item),
    ).write_ndjson(directory / "payments.jsonl")


def write_workbook(rows, directory):
    generate_payments(rows).write_excel(directory / "payments.xlsx")


def write_gzipped(rows, directory):
    with gzip.open(directory / "payments.csv.gz", "wb", compresslevel=1) as file:
        file.write(generate_payments(rows).write_csv().encode())


def write_small_files(rows, directory):
    for number, part in enumerate(generate_payments(rows).select(BASE_COLUMNS).iter_slices(20)):
        part.write_csv(directory / f"{number:05}.csv")
