"""Models on generated payments, with real window features."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

from hushlake.features import FeatureSet
from hushlake.models import Settings, train
from hushlake.synthetic import ARTICLE_SQL, BURST_HISTORY, BURST_SETTINGS, BURST_SQL, payments

pytestmark = pytest.mark.slow
RICH_SQL = (Path(__file__).parents[2] / "examples" / "fraud" / "rich.sql").read_text()


def score_bursts(seed, history=BURST_HISTORY, settings=BURST_SETTINGS):
    """Scores of ten quick payments on many cards, old and new, an hour to a month after the history."""
    past, features = payments(**history, seed=seed), FeatureSet.from_sql(BURST_SQL)
    model = train(features.backfill(past), past["fraud_label"], past["paid_at"], Settings(**settings))
    rng = np.random.default_rng(seed)
    cards = [*past["card"].unique().sort().head(400), *map(str, range(100))]
    amounts = rng.choice(past["amount"].to_numpy(), (500, 10))
    amounts[::3] = rng.choice([0.01, 1, 50, 999, 10_000, 1e6], (167, 1))
    seconds = rng.integers(1, 3, (500, 10)).cumsum(axis=1) + rng.choice([1, 24, 720], (500, 1)) * 3_600
    bursts = pl.DataFrame({"card": np.repeat(cards, 10), "amount": amounts.ravel(), "after": seconds.ravel()})
    bursts = bursts.with_columns(paid_at=past["paid_at"].max() + pl.duration(seconds="after"))
    inputs = features.backfill(pl.concat([past, bursts], how="diagonal")).tail(bursts.height)
    return model.predict(inputs).reshape(500, 10)


@pytest.mark.parametrize("seed", range(8))
def test_burst_is_flagged_from_second_payment(seed):
    scores = score_bursts(seed)
    assert scores[:, 0].max() < BURST_SETTINGS["threshold"] <= scores[:, 1:].min()


def test_rich_features_outperform_article_features():
    events = payments(60_000, cards=500, days=30, fraud_share=0.02)
    scores = {}
    for name, sql in (("article", ARTICLE_SQL), ("rich", RICH_SQL)):
        inputs = FeatureSet.from_sql(sql).backfill(events)
        scores[name] = train(inputs, events["fraud_label"], events["paid_at"]).metrics.pr_auc
    assert 0.6 < scores["article"] < scores["rich"] < 0.9


@pytest.mark.parametrize("share", [0.002, 0.008])
def test_rare_positives_are_calibrated(share):
    rng = np.random.default_rng(0)
    marked = rng.random(100_000) < share
    labels = pl.Series(marked & (rng.random(100_000) < 0.5))
    times = pl.Series(np.arange(100_000)).cast(pl.Datetime)
    model = train(pl.DataFrame({"marked": marked}), labels, times, Settings(rounds=30))
    assert model.predict_matrix([[1]])[0] == pytest.approx(0.5, abs=0.1)
