"""The commands under test. Each job creates input, starts its command, and records acknowledgements."""

import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx

from tests.faults.harness import RELEASE_EPSILON, TIMEOUT_SECONDS
from tests.faults.launcher import wait_until


class Job:
    """A running command. All random values are drawn before it starts, so a seed reproduces the workload."""

    def __init__(self, harness, stop_point=None):
        self.harness = harness
        self.process = harness.start(*self.prepare(), stop_point=stop_point)
        self._client = threading.Thread(target=self.run_client, daemon=True)
        self._client.start()

    def run_client(self):
        """Act as the command's client while it runs."""

    def record_output(self):
        """Record the output of the command after it has exited."""

    def finish(self):
        if not wait_until(lambda: self.process.has_exited, TIMEOUT_SECONDS):
            self.harness.violations.append(f"hang: `{self.process.arguments[0]}` did not end")
            self.process.signal(signal.SIGKILL)
        self._client.join()
        self.record_output()


class Run(Job):
    def prepare(self):
        harness = self.harness
        for _ in range(0 if harness.feed else harness.random.randint(1, 2)):
            harness.add_file([harness.generate_event() for _ in range(harness.random.randint(1, 15))])
        if harness.feed and harness.feed.is_read_by_run:
            harness.send_events([harness.generate_event() for _ in range(5)])
        return ["run"]


class Stream(Job):
    def prepare(self):
        self._batches = [[self.harness.generate_event() for _ in range(5)] for _ in range(6)]
        self.harness.send_events(self._batches.pop(0))
        return ["stream"]

    def run_client(self):
        process = self.process
        wait_until(lambda: ": reading " in process.output or process.has_exited, TIMEOUT_SECONDS)
        for batch in self._batches:
            self.harness.send_events(batch)
            wait_until(lambda: process.has_exited, 0.25)  # In total, long enough for a commit to the lake.
        process.signal(signal.SIGTERM)


class Serve(Job):
    """Its clients score events, put records, and send changes to an upsert table."""

    def prepare(self):
        harness, sizes = self.harness, [1, 1, 4] * 4
        self._events = [[harness.generate_event() for _ in range(size)] for size in sizes]
        self._records = [[harness.generate_record() for _ in range(size)] for size in sizes]
        if harness.ids:  # Simulate a client that retries after a lost response.
            earlier = [event for id, event in harness.events.items() if id not in harness.unscored][-60:-24]
            self._events += [harness.random.sample(earlier, 6)] if len(earlier) >= 6 else []
            self._events.insert(2, self._events.pop())
        self._changes = [harness.orders.generate_changes() for _ in sizes] if harness.orders else []
        return ["serve", "--port", "0"]

    def run_client(self):
        process = self.process
        wait_until(lambda: "Listening on" in process.output or process.has_exited, TIMEOUT_SECONDS)
        if address := re.search(r"Listening on (http://127\.0\.0\.1:\d+)", process.output):
            with ThreadPoolExecutor() as pool:
                clients = [
                    pool.submit(self._post, address[1], *arguments)
                    for arguments in (
                        ("tables/payments/events", self._events, self._record_scores),
                        ("groups/limits/put", self._records, self._record_puts),
                        ("tables/orders/events", self._changes, self._record_changes),
                    )
                ]
            self.harness.violations += [f"client: {c.exception()!r}" for c in clients if c.exception()]
        process.signal(signal.SIGTERM)

    def _post(self, address, route, batches, on_success):
        headers = {"authorization": f"Bearer {self.harness.token}"}
        client = httpx.Client(headers=headers, timeout=TIMEOUT_SECONDS, trust_env=False, verify=False)
        with client, suppress(httpx.TransportError):
            for batch in batches:
                reply = client.post(f"{address}/v1/{route}", json=batch[0] if len(batch) == 1 else batch)
                if reply.status_code == 200:
                    on_success(batch, reply.json())
                elif reply.status_code != 503 and "erased" not in reply.text:
                    self.harness.violations.append(f"message: {route} gave {reply.status_code} {reply.text}")
                wait_until(lambda: self.process.has_exited, 0.08)

    def _record_changes(self, changes, _):
        self.harness.orders.acknowledge(changes)

    def _record_puts(self, records, _):
        self.harness.required_ids |= {record["serial"] for record in records}

    def _record_scores(self, events, response):
        for event, result in zip(events, [response] if len(events) == 1 else response, strict=True):
            id = event["payment_id"]
            self.harness.required_ids.add(id)
            if result["status"] != "rejected":
                score = result["decisions"]["fraud"]["score"]
                if self.harness.returned_scores.setdefault(id, score) != score:
                    self.harness.violations.append(f"decisions: {id} was given two scores")


class Release(Job):
    """A release, nearly always run with the budget almost exhausted."""

    def prepare(self):
        return ["release", "spend", "--json", *["--refresh"] * (self.harness.random.random() < 0.8)]

    def record_output(self):
        output = self.process.output
        if match := re.search(r'"count": (-?[\d.]+),.*?"sum_amount": (-?[\d.e+]+),', output, re.DOTALL):
            self.harness.released_values.append((float(match[1]), float(match[2])))
        elif self.process.code == 0:
            self.harness.violations.append("ledger: a release showed nothing")

    @staticmethod
    def raise_budget(harness, spent):
        if spent + RELEASE_EPSILON > harness.budget and harness.random.random() < 0.8:
            harness.budget += RELEASE_EPSILON
            harness.write_config()


class Forget(Job):
    def prepare(self):
        harness = self.harness
        self._card = next(card for card in harness.cards if card not in harness.erasure_requested)
        harness.erasure_requested.add(self._card)
        return ["forget", self._card, "--column", "payments.card"]

    def record_output(self):
        if self.process.code == 0:
            self.harness.erased.add(self._card)


JOBS = {"run": Run, "stream": Stream, "serve": Serve, "release": Release, "forget": Forget}
