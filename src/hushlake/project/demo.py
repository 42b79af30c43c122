"""The demo's project: generated payments with personal details and fraud, a model and a release."""

from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import polars as pl
import tomlkit

from hushlake import synthetic
from hushlake.config.loading import FILE
from hushlake.errors import HushlakeError
from hushlake.ingest.streaming import StreamingIngestor
from hushlake.project.facade import Project
from hushlake.project.init import init
from hushlake.synthetic.burst import BURST_HISTORY, BURST_SETTINGS, BURST_SQL
from hushlake.synthetic.workload import PROVIDERS
from hushlake.tables import RawBatch

_SCALE = 10  # Private statistics need more people than the model does.
_LAST_DAYS = timedelta(days=3)


@dataclass(frozen=True)
class Demo:
    project: Project
    history: pl.DataFrame
    recent: pl.DataFrame
    """The payments that come after the model is trained."""

    def write_recent_payments(self) -> None:
        self.recent.write_csv(self.project.directory / "incoming" / "recent.csv")

    def score_live_payments(self) -> pl.DataFrame:
        """Score three single payments and then a burst of ten, one at a time, as a server would."""
        holders = self.history.unique("card", keep="last", maintain_order=True).head(4)
        start = self.recent["paid_at"][-1] + timedelta(hours=1)
        payments = holders[[0, 1, 2] + [3] * 10].with_columns(
            payment_id=pl.format("live-{}", pl.int_range(1, 14)),
            paid_at=pl.Series([start + timedelta(seconds=s) for s in (0, 60, 120, *range(180, 200, 2))]),
            amount=pl.Series(
                [42.5, 118.0, 23.9, 61.2, 18.0, 74.99, 35.5, 92.0, 12.75, 48.0, 66.6, 27.3, 83.1]
            ),
            fraud_label=None,
            note=None,
        )
        with StreamingIngestor(self.project, "payments", "demo") as ingestor:
            ingestor.open("demo")
            results = [
                ingestor.ingest("demo", RawBatch(payments[row], pl.Series([row])), row + 1)
                for row in range(payments.height)
            ]
        events = pl.concat(result.events for result in results)
        decisions = pl.concat(result.decisions["fraud"] for result in results)
        return events.select("card", pl.col("paid_at").dt.time(), "amount").with_columns(
            score=decisions["_score"], flagged=decisions["_flagged"]
        )


def create_demo(directory: Path) -> Demo:
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise HushlakeError(f"{directory} is not an empty directory. Name a new one.")
    size = {name: BURST_HISTORY[name] * _SCALE for name in ("rows", "cards")}
    payments = synthetic.with_details(synthetic.payments(**BURST_HISTORY | size).drop("chain_position"))
    late = pl.col("paid_at") > pl.col("paid_at").max() - _LAST_DAYS
    history, recent = payments.filter(~late), payments.filter(late)
    (directory / "incoming").mkdir(parents=True)
    history.write_csv(directory / "incoming" / "history.csv")
    (directory / "card.sql").write_text(BURST_SQL, encoding="utf-8")
    init(
        directory,
        str(directory / "incoming"),
        name="payments",
        person="card",
        time="paid_at",
        id="payment_id",
    )
    release = {
        "table": "payments",
        "by": "provider",
        "public_partitions": list(PROVIDERS),
        "metrics": ["count", "mean:amount:0:10000"],
        "epsilon": 1,
        "delta": 1e-6,
    }
    sections = {
        "features": {"card": {"sql": "card.sql"}},
        "models": {"fraud": {"features": ["card"], "label": "fraud_label", **BURST_SETTINGS}},
        "releases": {"spend_by_provider": release},
    }
    with (directory / FILE).open("a", encoding="utf-8") as file:
        file.write("\n" + tomlkit.dumps(sections))
    return Demo(Project.open(directory), history, recent)
