"""The price that the console shows equals what the ledger then charges."""

import pytest

from hushlake.config.roles import with_owner
from hushlake.server.api import releases
from hushlake.server.http.routes import Caller, Request
from tests.project.projects import edit_config

DECLARED = """
[releases.shops]
table = "payments"
by = "shop"
metrics = []
epsilon = 0.5
delta = 1e-6

[releases.per_shop]
table = "payments"
by = "shop"
partitions_from = "shops"
max_contributions = 5
epsilon = 0.125

[releases.monthly]
table = "payments"
every = "month"
start = 2020-01-01
end = 2020-03-31
max_contributions = 5
epsilon = 0.125

[roles.nothing]"""


@pytest.mark.parametrize(
    ("request_body", "expected_epsilon"),
    [
        (releases.ReleaseBody(question=releases.Question("payments", 0.25, max_contributions=5)), 0.25),
        (releases.ReleaseBody(name="per_shop"), 0.625),
        (releases.ReleaseBody(name="monthly"), 0.375),
    ],
)
def test_price_equals_charge_and_is_zero_once_stored(project, request_body, expected_epsilon):
    project = edit_config(project.directory, "[roles.nothing]", DECLARED)
    call = Request(Caller("me", "owner", with_owner({})["owner"]), {}, request_body, b"", {})
    assert releases.get_price(project, call)["charge"]["epsilon"] == expected_epsilon
    assert project.status()["budget"]["spent"]["epsilon"] == 0
    releases.release(project, call)
    assert project.status()["budget"]["spent"]["epsilon"] == expected_epsilon
    assert releases.get_price(project, call)["charge"] == {"epsilon": 0, "delta": 0}
