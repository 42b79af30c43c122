"""A small shop whose tables reference each other, as files with no declared keys."""

import random
from datetime import datetime, timedelta

import polars as pl

CUSTOMER_COUNT, ORDER_COUNT, LINE_COUNT = 30, 60, 150


def generate_shop():
    generator = random.Random(4)
    customer_ids = range(1, CUSTOMER_COUNT + 1)
    return {
        "employees": pl.DataFrame(
            {"employee_id": [1, 2, 3], "reports_to": [None, 1.0, 1.0], "grade": [9, 5, 4]}
        ),
        "customers": pl.DataFrame(
            {
                "id": customer_ids,
                "email": [f"buyer{number}@example.org" for number in customer_ids],
                "support_rep_id": [2 + number % 2 for number in customer_ids],
                "points": [1000 + number for number in customer_ids],
            }
        ),
        "products": pl.DataFrame({"id": [1, 2, 3], "name": ["Rose Garden", "Kettle", "Jack Plane"]}),
        "orders": pl.DataFrame(
            {
                "order_id": range(1, ORDER_COUNT + 1),
                "customer_id": generator.sample([*customer_ids] * 2, ORDER_COUNT),
                "placed_at": [datetime(2024, 1, 1) + timedelta(hours=hour) for hour in range(ORDER_COUNT)],
                "total": [5000 + number for number in range(1, ORDER_COUNT + 1)],
            }
        ),
        "order_lines": pl.DataFrame(
            {
                "order_line_id": range(1, LINE_COUNT + 1),
                "order_id": [1 + number % ORDER_COUNT for number in range(LINE_COUNT)],
                "product_id": [generator.randint(1, 3) for _ in range(LINE_COUNT)],
                "price": [9000 + number for number in range(LINE_COUNT)],
            }
        ),
    }


def write_tables(directory, tables):
    directory.mkdir(exist_ok=True)
    for name, rows in tables.items():
        rows.write_csv(directory / f"{name}.csv")
    return directory
