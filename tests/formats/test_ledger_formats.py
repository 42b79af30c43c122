"""Each version of the ledger keeps its charges and answers. Version 1 is in 0.1.0.tar.xz."""

import tarfile
from dataclasses import replace

import pytest

from hushlake import dp
from hushlake.releases.ledger import VERSION
from tests.formats.stored_ledger import (
    ARCHIVE_DIRECTORY,
    RELEASE_REQUESTS,
    draw_count,
    open_gaussian_ledger,
    open_ledger,
)


@pytest.mark.parametrize("version", range(2, VERSION + 1))
def test_stored_ledger_keeps_its_charges_and_answers(version, tmp_path):
    with tarfile.open(ARCHIVE_DIRECTORY / f"{version}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    ledger = open_ledger(tmp_path)
    assert ledger.total == dp.Cost(525)
    assert ledger.entries[0].role == "analyst" and ledger.is_asked_by(0, "a token")
    assert not ledger.find_declared_answer("total", None, "a declaration").outdated
    releases = ledger.answer([replace(request, draw=draw_count) for request in RELEASE_REQUESTS])
    assert [release.fresh for release in releases] == [False, False, False, True, True, True]
    assert [release.table[0, 0] for release in releases] == [50] * 6
    # The open charge is completed. The failed and the refused question are charged again.
    assert ledger.total == dp.Cost(725)
    if version >= 3:
        ledger = open_gaussian_ledger(tmp_path, "gaussian")
        balance = ledger.limits.get_balance(ledger.entries)
        assert balance.basic_spent == dp.Cost(10, 1e-6)
        assert balance.gaussian_spent.compute_share(balance.gaussian_total) == pytest.approx(0.5)
