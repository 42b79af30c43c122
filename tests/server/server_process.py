"""A real server process, and a project that exercises all of its routes."""

import re
import signal
import subprocess
import sys
import time

import boto3
import httpx
import polars as pl
from botocore.config import Config

from hushlake.governance import tokens
from tests.project.projects import MODEL, PAYMENTS, SQL, create_project, generate_payments

EVENTS = generate_payments(3000)
OLD_EVENTS, NEW_EVENTS = EVENTS[:2000], EVENTS[2000:]
SETTINGS = """
email = { type = "text", pii = "EMAIL", action = "encrypt" }
owner = { type = "text", pii = "PERSON", action = "encrypt" }
shop = { type = "text", action = "keep" }

[tables.notes]
id = "note_id"
columns = { note_id = { type = "text", action = "keep" }, text = { type = "text" }, n = { type = "int" } }

[groups.cards]
id = "card"
time = "seen_at"
ttl = "36500d"
columns = { spend = "float", tier = "text", tags = "json" }

[releases.by_shop]
table = "payments"
by = "shop"
public_partitions = ["north", "south"]
max_contributions = 5
epsilon = 0.25

[releases.spend]
table = "payments"
metrics = ["sum:amount:0:100"]
max_contributions = 5
epsilon = 0.25

[roles.nothing]

[roles.scorer]
rights = ["score"]
tables = { payments = [] }

[roles.support]
rights = ["catalog", "search", "decrypt", "read_decisions", "read_records", "write_records"]
tables = { payments = ["card", "paid_at", "shop", "email"] }
groups = { cards = ["tier"] }

[roles.analyst]
rights = ["catalog", "read_releases", "spend_budget"]
tables = { payments = ["shop", "paid_at"] }
"""


def create_server_project(directory):
    """Create a project with payments and a trained model, a table without a model, a group, releases and
    roles.
    """
    history = OLD_EVENTS.with_row_index().with_columns(
        email=pl.format("user{}@example.org", "index"),
        owner=pl.lit("Ada Lovelace"),
        shop=pl.Series(["north", "south", "=cmd|' /C calc'!A0", "north"] * (OLD_EVENTS.height // 4)),
    )
    directory.mkdir(exist_ok=True)
    (directory / "card.sql").write_text(SQL)
    settings = PAYMENTS.format(id='id = "payment_id"') + SETTINGS + MODEL
    project = create_project(directory, settings, {"history.csv": history.drop("index")})
    project.run()
    project.train("fraud")
    return project


def to_json_events(frame):
    return frame.with_columns(pl.col("paid_at").dt.strftime("%Y-%m-%dT%H:%M:%SZ")).to_dicts()


def wait_until(condition):
    for _ in range(1200):
        if result := condition():
            return result
        time.sleep(0.05)
    raise AssertionError("The condition was still false after 60 seconds.")


def create_aws_client(server, service="sagemaker-featurestore-runtime", role="owner", secret=None):
    key_id, token_secret = server.token(role).split(".")
    keys = {"aws_access_key_id": key_id, "aws_secret_access_key": secret or token_secret}
    config = Config(retries={"total_max_attempts": 1}, proxies={})
    return boto3.client(service, "eu-west-1", endpoint_url=server.url, config=config, **keys)


class Server:
    def __init__(self, project, *flags):
        self.project, self._clients = project, {}
        self._log = project.directory.with_name(f"{project.directory.name}-{time.monotonic_ns()}.log")
        command = [sys.executable, "-m", "hushlake", "serve", "--port", "0", "-C", project.directory, *flags]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        wait_until(lambda: "Listening on" in self.log or self.process.poll() is not None)
        assert self.process.poll() is None, self.log
        self.url = re.search(r"Listening on (\S+)\.", self.log)[1]
        self.port = int(self.url.rpartition(":")[2])

    @property
    def log(self):
        return self._log.read_text()

    def token(self, role):
        """Return the bearer token named `role`. Issue it for that role if it does not exist."""
        matching_tokens = [token for token in tokens.load_tokens(self.project) if token.name == role]
        return (
            matching_tokens[0] if matching_tokens else tokens.issue_token(self.project, role, role)
        ).to_bearer(self.project.key)

    def client(self, role="owner"):
        if role not in self._clients:
            headers = {"authorization": f"Bearer {self.token(role)}"} if role else {}
            self._clients[role] = httpx.Client(
                base_url=self.url, headers=headers, timeout=120, trust_env=False
            )
        return self._clients[role]

    def stop(self, signal_number=signal.SIGTERM):
        self.process.send_signal(signal_number)
        exit_code = self.process.wait(60)
        for client in self._clients.values():
            client.close()
        return exit_code

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop(signal.SIGKILL)
