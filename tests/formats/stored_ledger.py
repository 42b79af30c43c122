"""A ledger with one entry of each kind. `python -m tests.formats.stored_ledger` archives its version."""

import tarfile
import tempfile
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import polars as pl

from hushlake import HushlakeError, dp
from hushlake.dp.composition import GaussianCost
from hushlake.releases.costs import BudgetLimits
from hushlake.releases.ledger import VERSION, Ledger
from hushlake.releases.matching import ReleaseRequest
from tests.formats.stored import FORMATS_DIRECTORY, clear_owner

ARCHIVE_DIRECTORY = FORMATS_DIRECTORY / "ledgers"


def open_ledger(directory):
    return Ledger(str(directory), BudgetLimits(dp.Cost(1000)), b"a key that only tests use")


def draw_count(_):
    table = dp.PrivateTable(pl.DataFrame({"id": range(50)}), "id", dp.Budget(100))
    return table.aggregate(metrics="count", max_contributions=1)


def draw_rejected_release(earlier):
    release = draw_count(earlier)
    return replace(release, query=release.query.replace(epsilon=25), table=pl.DataFrame())


def create_failing_draw(error):
    def draw(_):
        raise error

    return draw


RELEASE_REQUESTS = [
    ReleaseRequest(
        "question", dp.Cost(100), draw_count, variant="a variant", role="analyst", asker="a token"
    ),
    ReleaseRequest("declared", dp.Cost(100), draw_count, name="total", declaration="a declaration"),
    ReleaseRequest("sealed", dp.Cost(100), draw_count, sealed=True),
    ReleaseRequest("open", dp.Cost(100), create_failing_draw(OSError())),
    ReleaseRequest("failed", dp.Cost(100), create_failing_draw(HushlakeError("Failed."))),
    ReleaseRequest("refused", dp.Cost(100), draw_rejected_release),
]


def charge_gaussian_entries(directory):
    """Add a pool of two entries, then one entry on the Gaussian budget. Version 3 introduced both."""
    share = GaussianCost.from_budget(dp.Cost(10, 1e-6)).scale(Fraction(1, 2))
    request = ReleaseRequest("", dp.Cost(7, 5e-7), draw_count, gaussian_cost=share)
    joint = [replace(request, question=question, joint_cost=dp.Cost(10, 1e-6)) for question in "ab"]
    open_gaussian_ledger(directory, "basic").answer(joint)
    open_gaussian_ledger(directory, "gaussian").answer([replace(request, question="c")])


def open_gaussian_ledger(directory, composition):
    limits = BudgetLimits(dp.Cost(20, 2e-6), composition=composition)
    return Ledger(str(directory / "gaussian"), limits, b"a key that only tests use")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for ask in RELEASE_REQUESTS:
            with suppress(OSError, HushlakeError):
                open_ledger(Path(scratch)).answer([ask])
        charge_gaussian_entries(Path(scratch))
        with tarfile.open(ARCHIVE_DIRECTORY / f"{VERSION}.tar.xz", "x:xz") as archive:
            archive.add(scratch, ".", filter=clear_owner)
