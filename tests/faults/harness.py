"""A test project, and the campaign's independent record of its inputs and acknowledgements."""

import itertools
import json
import os
import shutil
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pytest
from stdnum import luhn

from hushlake import Project
from hushlake.governance import tokens
from tests.faults.database import DatabaseEvents
from tests.faults.launcher import Process
from tests.faults.upserts import OrderChanges

TIMEOUT_SECONDS = 300
RELEASE_EPSILON = 0.25
SETTINGS = """
version = 1
key = "file:key"
lake = "{lake}"
budget = {{ epsilon = {budget}, delta = 1e-5 }}
{store}

[tables.payments]
source = "{source}"
person = "card"
time = "paid_at"
{more}

[tables.payments.columns]
payment_id = {{ type = "text", action = "keep" }}
card = {{ type = "text", pii = "CARD", action = "pseudonym" }}
paid_at = {{ type = "timestamp" }}
amount = {{ type = "float" }}
email = {{ type = "text", pii = "EMAIL" }}
fraud_label = {{ type = "int" }}

[features.card]
sql = "card.sql"

[models.fraud]
features = ["card"]
label = "fraud_label"
rounds = 3

[groups.limits]
id = "card"
time = "at"
columns = {{ serial = "int", email = {{ type = "text", pii = "EMAIL" }} }}

[groups.recent]
id = "card"
features = "card"
publish = "events"

[releases.spend]
table = "payments"
metrics = ["count", "sum:amount:0:100"]
max_contributions = 50
epsilon = {cost}

{search}
"""
SQL = """
SELECT COUNT(*) OVER w10m AS n_10m, SUM(amount) OVER w1w AS sum_1w
FROM payments
WINDOW w10m AS (PARTITION BY card ORDER BY paid_at RANGE INTERVAL '10' MINUTE PRECEDING),
       w1w AS (PARTITION BY card ORDER BY paid_at RANGE INTERVAL '7' DAY PRECEDING)
"""
_START = datetime(2024, 1, 1, tzinfo=UTC)


class ProjectHarness:
    """`disk` holds the project and temporary files. Source files and logs are in `directory`."""

    def __init__(
        self,
        launcher,
        random,
        directory,
        *,
        ids,
        disk=None,
        s3=None,
        valkey=None,
        opensearch=None,
        postgresql=None,
        upserts=False,
    ):
        self.launcher, self.random, self.directory, self.ids = launcher, random, directory, ids
        self.disk, self.valkey, self.opensearch = disk or directory / "disk", valkey, opensearch
        self.database = postgresql and DatabaseEvents(postgresql, random)
        self.bucket, self.feed = s3 and s3.bucket(), None
        self.lake = f"{self.bucket.url}/lake" if s3 else str(self.disk / "lake")
        self.s3_env = s3.client_env if s3 else {"AWS_EC2_METADATA_DISABLED": "true"}
        self.prefix = f"faults{random.getrandbits(32)}"
        self.cards = [
            (body := f"4{random.randrange(10**14):014}") + luhn.calc_check_digit(body) for _ in range(120)
        ]
        self.events, self.records = {}, {}
        """All generated events and records, by `payment_id` and by `serial`."""
        self.required_ids, self.returned_scores = set(), {}
        """The ids and serials that must be stored, and the score returned for each event."""
        self.erased, self.erasure_requested = set(), set()
        """Cards whose erasure was confirmed, and cards whose erasure was requested."""
        self.released_values, self.budget = [], RELEASE_EPSILON
        self.violations = []
        self._numbers = itertools.count()
        for path in (directory / "in", directory / "logs", self.disk / "tmp"):
            path.mkdir(parents=True)
        self.orders = upserts and OrderChanges(directory / "orders", random, self.cards)
        """With it, the events' table is an upsert table too."""
        (self.disk / "key").write_text("a key that only tests use")
        (self.disk / "card.sql").write_text(SQL)
        self.write_config()
        self.add_file([self.generate_event(card) for card in self.cards * 3])

    def load(self):
        """Load the history and train a model that scores all later events."""
        with self.open_project() as project:
            project.run()
            project.train("fraud")
            self.token = tokens.issue_token(project, "faults", "owner").to_bearer(project.key)
        self.unscored = set(self.events)

    @contextmanager
    def open_project(self):
        """Open the project in this process, which avoids the startup time of a command."""
        with pytest.MonkeyPatch.context() as patch:
            for name in [name for name in os.environ if name.startswith("AWS_")]:
                patch.delenv(name)
            for name, value in self.s3_env.items():
                patch.setenv(name, value)
            yield Project.open(self.disk)

    def write_config(self):
        table_options = ['id = "payment_id"'] * self.ids
        if source := self.feed or self.database:
            table_options += source.list_settings()
        if self.orders:
            table_options += ['mode = "upsert"', self.orders.get_settings()]
        search = self.opensearch and f'url = "{self.opensearch.url}"\nprefix = "{self.prefix}"\npatience = 1'
        settings = SETTINGS.format(
            lake=self.lake,
            budget=self.budget,
            cost=RELEASE_EPSILON,
            store=f'online_store = "{self.valkey.url}"' if self.valkey else "",
            source=source.url if source else self.directory / "in",
            more="\n".join(table_options),
            search=f"[search]\n{search}" if search else "",
        )
        (self.disk / "hushlake.toml").write_text(settings)

    def choose_card(self):
        """Return one of six cards 80% of the time, so that windows fill. Those six are erased first."""
        remaining_cards = [card for card in self.cards if card not in self.erasure_requested]
        return self.random.choice(remaining_cards[:6] if self.random.random() < 0.8 else self.cards)

    def generate_event(self, card=None):
        number, card = next(self._numbers), card or self.choose_card()
        fraud = self.random.random() < 0.2
        event = self.events[f"p{number}"] = {
            "payment_id": f"p{number}",
            "card": card,
            "paid_at": (_START + timedelta(seconds=5 * number)).isoformat(),
            "amount": float(self.random.randrange(1, 900 if fraud else 90)),
            "email": f"user{number}@example.org",
            "fraud_label": int(fraud),
        }
        return event

    def generate_record(self):
        number = next(self._numbers)
        at, email = (_START + timedelta(seconds=number)).isoformat(), f"user{number}@example.org"
        return self.records.setdefault(
            number, {"card": self.choose_card(), "at": at, "serial": number, "email": email}
        )

    def add_file(self, events):
        if self.orders:
            self.orders.add_file()
        if self.database:
            self.database.insert_events(events)
        else:
            path = self.directory / f"{next(self._numbers):06}.jsonl"
            path.write_text("".join(json.dumps(event) + "\n" for event in events))
            shutil.move(path, self.directory / "in")
        self.required_ids |= {event["payment_id"] for event in events}

    def send_events(self, events):
        self.feed.send_events(events)
        self.required_ids |= {event["payment_id"] for event in events}

    def start(self, *arguments, stop_point=None):
        temporary_env = dict.fromkeys(("TMPDIR", "POLARS_TEMP_DIR", "XDG_STATE_HOME"), str(self.disk / "tmp"))
        log = self.directory / "logs" / f"{next(self._numbers):06}-{arguments[0]}"
        return Process(self.launcher, arguments, self.disk, log, temporary_env | self.s3_env, stop_point)
