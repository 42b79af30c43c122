"""Durable scoring over HTTP against read-only requests to `feast serve`, with wrk as the client of both."""

import argparse
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import httpx
import polars as pl

from benchmarks.harness import CACHE, PEER_ENVIRONMENT, install_peer, print_table, run_script
from hushlake import synthetic
from tests.project.projects import PAYMENTS, create_project
from tests.server.server_process import Server, wait_until

PEERS = Path(__file__).parent / "peers"
MODEL = '[features.card]\nsql = "card.sql"\n[models.fraud]\nfeatures = ["card"]\nlabel = "fraud_label"\n'
SCORER = '[roles.scorer]\nrights = ["score"]\ntables = { payments = [] }\n'
PAYMENT = '{"card": "%s", "payment_id": "%d", "paid_at": "%s", "amount": %.2f}'
READ = '{"features": ["cards:count_1w", "cards:avg_1w"], "entities": {"card": ["%s"]}}'


def create_trained_project(directory, rows, cards):
    """A week of payments, so that both windows are full, and a model of the default size."""
    history = synthetic.payments(rows, cards, days=7, seed=0, fraud_share=0.01).drop("chain_position")
    history = history.with_columns(pl.col("payment_id").cast(pl.String))
    project = create_project(
        directory, PAYMENTS.format(id='id = "payment_id"') + MODEL + SCORER, {"history.csv": history}
    )
    (directory / "card.sql").write_text(synthetic.BURST_SQL)
    (directory / "cards.txt").write_text("\n".join(history["card"].cast(pl.String).unique()))
    project.run()
    project.train("fraud")
    return project, int(history["paid_at"].max().timestamp())


class LoadGenerator:
    """Runs wrk. Payment ids are unique and event time increases across calls."""

    def __init__(self, cards, time, url, body, *headers):
        self.cards, self.time, self.body, self.response_count = cards, time, body, 0
        self.command = ["wrk", "-t1", "--timeout=30s", f"-s{PEERS / 'requests.lua'}", *headers, url]
        self.next_id = 10**7

    def __call__(self, connections, seconds):
        arguments = [
            f"-c{connections}",
            f"-d{seconds}s",
            "--",
            self.cards,
            self.next_id,
            self.time,
            self.body,
        ]
        output = subprocess.check_output([*self.command, *map(str, arguments)], text=True)
        result = json.loads(output.splitlines()[-1])
        assert not result["failed"], output
        self.response_count += result["requests"]
        self.next_id += result["requests"] + 1000
        self.time += result["requests"] // 10 + 100
        return result | {"rate": result["requests"] / result["seconds"]}


@contextmanager
def start_feast_server(python, repo, workers):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    # At its fastest: no access log, and no restart of the worker after each 1,000 requests.
    flags = f"--host 127.0.0.1 --port {port} --workers {workers} --no-access-log --max-requests 0 --gc-freeze"
    command = [python.with_name("feast"), "-c", repo, "serve", *flags.split(), "--max-requests-jitter", "0"]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=os.environ | PEER_ENVIRONMENT, **quiet) as process:

        def is_healthy():
            assert process.poll() is None, "feast serve has ended"
            try:
                return httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success
            except httpx.TransportError:
                return False

        try:
            wait_until(is_healthy)
            yield f"http://127.0.0.1:{port}/get-online-features"
        finally:
            process.terminate()


def measure_concurrency_levels(load, levels, seconds):
    load(16, 1)
    return [load(connections, seconds) for connections in levels]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    quick = parser.parse_args().quick
    if not shutil.which("wrk"):
        sys.exit("This needs the load generator wrk. On Debian: apt-get install wrk")
    levels, seconds = (1, 16, 64, 256), 1 if quick else 5
    # On later Pythons its threads race for one SQLite connection, and some reads fail.
    python = install_peer("feast-serve", "feast==0.69.0", version="3.11")
    # Not in the system's temporary directory, which may be in memory, where a sync costs nothing.
    with tempfile.TemporaryDirectory(dir=CACHE) as directory:
        project, time = create_trained_project(
            Path(directory, "project"), *((25_000, 1_000) if quick else (250_000, 10_000))
        )
        cards, initial_row_count = project.directory / "cards.txt", project.open_table("payments").rows
        with Server(project, "--warm") as server:
            header = f"-HAuthorization: Bearer {server.token('scorer')}"
            load = LoadGenerator(cards, time, f"{server.url}/v1/tables/payments/events", PAYMENT, header)
            hushlake_runs = measure_concurrency_levels(load, levels, seconds)
        project.run()  # The server was killed, so this recovers its journal.
        decision_count = project.open_table("_decisions/fraud").rows
        assert (
            decision_count == project.open_table("payments").rows - initial_row_count >= load.response_count
        )
        run_script(python, PEERS / "feast_repo.py", cards, directory)
        feast_runs = []
        for workers in (1,) if quick else (1, 2):
            with start_feast_server(python, directory, workers) as url:
                feast_runs.append(
                    measure_concurrency_levels(LoadGenerator(cards, time, url, READ), levels, seconds)
                )

    rows = []
    for connections, hushlake_run, *peers in zip(levels, hushlake_runs, *feast_runs, strict=True):
        rate, p99 = max(run["rate"] for run in peers), min(run["p99"] for run in peers)
        speeds = f"{hushlake_run['rate']:,.0f}", f"{rate:,.0f}", f"{hushlake_run['rate'] / rate:.1f}x"
        rows.append([connections, *speeds, f"{hushlake_run['p99']:.1f} ms", f"{p99:.1f} ms"])
    print_table(
        "One payment a request, masked, scored and synced, versus Feast reading one record from SQLite",
        [
            "Connections",
            "hushlake /s",
            "Feast /s",
            "Ratio",
            "hushlake p99",
            "Feast p99",
        ],
        rows,
    )
    print(f"\nAll {load.response_count:,} answered payments had a decision in the lake after kill -9.")
    print("Feast's figures are the best of one worker" + ("." if quick else " and two."))


if __name__ == "__main__":
    main()
