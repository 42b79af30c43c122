"""A nightly group, a streaming group and a model that reads both."""

import shutil
import sys
from pathlib import Path

from hushlake import Project, synthetic
from hushlake.project.keys import create_owner_key


def main(directory: Path) -> Project:
    (directory / "incoming").mkdir(parents=True)
    for name in ("hushlake.toml", "week.sql", "recent.sql"):
        shutil.copy(Path(__file__).with_name(name), directory)
    create_owner_key(directory / ".hushlake" / "key")
    payments = synthetic.payments(6000, cards=60, days=30, seed=0, fraud_share=0.05)
    payments = payments.drop("chain_position").sort("paid_at")

    project = Project.open(directory)
    payments.head(5000).write_csv(directory / "incoming" / "history.csv")
    project.run()
    project.train("fraud")
    payments.tail(1000).write_csv(directory / "incoming" / "new.csv")
    (report,) = project.run()
    print(f"Flagged {report.flagged['fraud']} of {report.scored['fraud']} new payments.")

    card, time = payments.select("card", "paid_at").row(-1)
    with project.groups() as groups:
        print(groups.batch_get({"card_week": [card], "card_recent": [card]}, at=time))
    return project


if __name__ == "__main__":
    if len(sys.argv) != 2 or Path(sys.argv[1], "incoming").exists():
        sys.exit("Usage: python -m examples.fraud.groups NEW_DIRECTORY")
    main(Path(sys.argv[1]))
