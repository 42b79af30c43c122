import polars as pl
import pytest
from stdnum import luhn
from stdnum.us import ssn

from hushlake import HushlakeError
from hushlake.synthetic import payments, with_details


def compute_chain_steps(frame):
    fraud = frame.filter(pl.col("fraud_label") == 1).sort("card", "paid_at")
    steps = fraud.with_columns(
        gap=pl.col("paid_at").diff().dt.total_seconds(), before=pl.col("chain_position").shift()
    )
    return steps.filter(pl.col("chain_position") > 1)


def test_workload_matches_documented_distribution():
    frame = payments(200_000, cards=5_000, fraud_share=0.01)
    assert frame.schema["paid_at"] == pl.Datetime("us", "UTC")
    assert frame["paid_at"].is_sorted()
    assert frame["paid_at"].dt.microsecond().max() == 0
    assert frame["paid_at"].dt.date().n_unique() == 150
    assert frame["payment_id"].n_unique() == 200_000
    assert frame["card"].n_unique() == 5_000
    assert all(len(card) == 16 and luhn.is_valid(card) for card in frame["card"].unique())
    assert frame["fraud_label"].sum() == 2_000
    assert frame.filter(fraud_label=0)["amount"].mean() == pytest.approx(716, rel=0.03)


def test_chain_gaps_and_amounts():
    steps = compute_chain_steps(payments(200_000, fraud_share=0.01))
    assert (steps["gap"].min(), steps["gap"].max()) == (30, 120)
    assert (steps["before"] == steps["chain_position"] - 1).all()
    assert steps["chain_position"].max() == 10
    assert steps["amount"].mean() == pytest.approx(84, rel=0.15)


def test_burst_gaps_and_amounts():
    steps = compute_chain_steps(payments(200_000, fraud_share=0.01, bursts=True))
    fast = steps.filter(pl.col("gap") < 30)
    assert 0.4 < fast.height / steps.height < 0.6
    assert fast["gap"].min() == 1
    assert fast["amount"].max() > 5_000


@pytest.mark.parametrize("rows", range(30))
def test_row_count_is_exact(rows):
    frame = with_details(payments(rows, cards=3, days=1, fraud_share=1, seed=rows))
    assert frame.height == rows
    assert frame["fraud_label"].sum() == (rows if rows >= 3 else 0)
    assert (frame["chain_position"] == 1).sum() == (frame["chain_position"] == 3).sum()


def test_seed_determines_output():
    def generate_payments(seed):
        return with_details(payments(2_000, cards=50, seed=seed), seed)

    assert generate_payments(1).equals(generate_payments(1))
    assert not generate_payments(1).equals(generate_payments(2))


def test_details_are_constant_per_card():
    base_frame = payments(20_000, cards=200)
    frame = with_details(base_frame)
    assert frame.select(base_frame.columns).equals(base_frame)
    holders = frame.drop("merchant", "currency", "note", *set(base_frame.columns) - {"card"}).unique()
    assert holders.height == holders["email"].n_unique() == 200
    assert holders["email"].str.ends_with("@example.com").all()
    assert all(ssn.is_valid(number) for number in holders["ssn"])
    assert set(holders.select(pl.col("card").str.head(1), "provider").rows()) == {
        ("4", "Visa"),
        ("5", "Mastercard"),
        ("6", "Discover"),
    }
    notes = frame.drop_nulls("note")
    assert 800 < notes.height < 1_200
    for column in ("last_name", "email", "phone"):
        assert 0 < notes["note"].str.contains(notes[column], literal=True).mean() < 0.5


def test_invalid_sizes_are_rejected():
    with pytest.raises(HushlakeError, match="cards"):
        payments(10, cards=0)
