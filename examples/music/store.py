"""Generate a music store's database, load it into a masked lake, and then load its changes."""

import random
import sqlite3
import sys
from contextlib import closing
from datetime import datetime, timedelta
from pathlib import Path

import polars as pl

from hushlake import Project

SCHEMA = Path(__file__).with_name("schema.sql").read_text()
FIRST_NAMES = ["Amara", "Bruno", "Chloe", "Dmitri", "Elena", "Farid", "Greta", "Hiroshi", "Ingrid", "Jamal"]
LAST_NAMES = ["Okafor", "Lindqvist", "Moreau", "Tanaka", "Kowalski", "Fernandez", "Schneider", "Whitfield"]
CITIES = [("Portland", "OR", "97205"), ("Austin", "TX", "78704"), ("Madison", "WI", "53703")]
WORDS = ["Midnight", "Electric", "Silent", "Highway", "Thunder", "Paper", "Echoes", "Neon", "Velvet"]
GENRES = ["Rock", "Jazz", "Blues", "Classical", "Reggae"]


def generate_rows(seed=0):
    """Return each table's rows, with parents before their children."""
    rng = random.Random(seed)

    def generate_title():
        return " ".join(rng.sample(WORDS, 2))

    def generate_time(first_year, years):
        return str(datetime(first_year, 1, 1) + timedelta(days=rng.randrange(365 * years)))

    def generate_employee(number):
        first, last = rng.choice(FIRST_NAMES), rng.choice(LAST_NAMES)
        title, manager = ("Sales Agent", 1) if number > 1 else ("General Manager", None)
        email = f"{first}.{last}@store.example".lower()
        return number, first, last, title, manager, generate_time(1970, 25), generate_time(2015, 5), email

    def generate_customer(number):
        first, last, (city, state, postcode) = map(rng.choice, (FIRST_NAMES, LAST_NAMES, CITIES))
        address = f"{rng.randint(10, 999)} Maple Street", city, state, "USA", postcode
        phone, email = f"+1 (503) 555-{number + 100:04}", f"{first}.{last}{number}@example.org".lower()
        return number, first, last, None, *address, phone, None, email, rng.randint(2, 8)

    def generate_track(number):
        keys = rng.randint(1, 40), rng.randint(1, 2), rng.randint(1, len(GENRES))
        return (
            number,
            generate_title(),
            *keys,
            None,
            rng.randint(10**5, 10**6),
            rng.randint(10**6, 10**7),
            0.99,
        )

    customers, invoices, lines = [generate_customer(number) for number in range(1, 60)], [], []
    for number in range(1, 401):
        customer, track_ids = rng.choice(customers), rng.sample(range(1, 301), rng.randint(1, 6))
        total = round(0.99 * len(track_ids), 2)
        invoices.append((number, customer[0], generate_time(2021, 4), *customer[4:9], total))
        lines += [(number, track_id, 0.99, 1) for track_id in track_ids]
    return {
        "Artist": [(number, f"The {generate_title()}") for number in range(1, 21)],
        "Genre": list(enumerate(GENRES, 1)),
        "MediaType": [(1, "MPEG audio file"), (2, "AAC audio file")],
        "Playlist": [(number, generate_title()) for number in range(1, 6)],
        "Album": [(number, generate_title(), rng.randint(1, 20)) for number in range(1, 41)],
        "Track": [generate_track(number) for number in range(1, 301)],
        "PlaylistTrack": [
            (number, track) for number in range(1, 6) for track in rng.sample(range(1, 301), 30)
        ],
        "Employee": [generate_employee(number) for number in range(1, 9)],
        "Customer": customers,
        "Invoice": invoices,
        "InvoiceLine": [(number, *line) for number, line in enumerate(lines, 1)],
    }


def run_example(directory):
    directory.mkdir(parents=True)
    with closing(sqlite3.connect(path := directory / "store.db")) as database:
        database.executescript(SCHEMA)
        for table, rows in generate_rows().items():
            database.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows)
        database.commit()

        project = Project.init(f"sqlite:///{path}", directory, person="Customer.CustomerId")
        for report in project.run():
            print(f"{report.table}: {report.rows} rows")
        print(project.scan("customer").select("CustomerId", "LastName", "Email", "City").head(3).collect())
        sales = (
            project.scan("invoiceline")
            .select("InvoiceId", "UnitPrice")
            .join(project.scan("invoice").select("InvoiceId", "CustomerId"), "InvoiceId")
            .join(project.scan("customer").select("CustomerId", "SupportRepId"), "CustomerId")
            .join(project.scan("employee").select(SupportRepId="EmployeeId"), "SupportRepId")
        )
        print(sales.group_by("SupportRepId").agg(revenue=pl.sum("UnitPrice")).sort("revenue").collect())

        database.executescript(
            "UPDATE Customer SET City = 'Boise' WHERE CustomerId <= 3;"
            "DELETE FROM PlaylistTrack WHERE PlaylistId = 5;"
        )
        for report in project.run():
            if report.updated or report.deleted:
                print(f"{report.table}: {report.updated} updated, {report.deleted} deleted")


if __name__ == "__main__":
    run_example(Path(sys.argv[1] if len(sys.argv) > 1 else "music-store"))
