import polars as pl
import pytest

from examples.restaurant import visits
from examples.shop import conversions

pytestmark = pytest.mark.slow


def test_restaurant_example(tmp_path):
    visits.main(tmp_path)
    assert len(list(tmp_path.glob("*.png"))) == 7
    tables = {path.stem: pl.read_csv(path) for path in tmp_path.glob("*.csv")}
    true_counts = (
        visits.generate_visits()["Time entered"]
        .str.extract(r"(\d+)")
        .cast(int)
        .value_counts()
        .sort("Time entered")
    )
    assert tables["public_partitions"]["hour"].to_list() == list(visits.OPEN_HOURS)
    assert (
        tables["public_partitions"]["count"] - true_counts["count"]
    ).abs().max() < 20  # fails once in 10^8
    assert {13, 19} <= set(tables["count"]["hour"]) <= set(visits.OPEN_HOURS)
    assert tables["selected_count"]["hour"].equals(tables["selected_sum"]["hour"])
    assert tables["multiple"]["mean_minutes"].is_between(0, 60).all()


def test_shop_example(tmp_path):
    conversions.main(tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {
        "count.png",
        "public_partitions.png",
        "multiple.png",
    }
    rows = conversions.generate_journeys()
    private_values, true_values = conversions.compute_conversions(rows), conversions.compute_true_values(rows)
    assert list(private_values["views"].values()) == pytest.approx(true_values["views"], abs=35)
    assert all(0 <= rate <= 1 for rate in private_values["conversion rate"].values())
    assert {"jeans", "jumper", "t-shirt"} <= set(conversions.select_products(rows))
