"""Inject a fault into a running command, check its exit and output, recover, and check the project."""

import os
import random
import re
import resource
import signal
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from hushlake import HushlakeError
from tests.faults.checks import Checker
from tests.faults.harness import TIMEOUT_SECONDS, ProjectHarness
from tests.faults.jobs import JOBS, Release
from tests.faults.launcher import wait_until

_FIRST_RUN_STEP_COUNT = 90
_BUSY_ERROR_PATTERN = "is being written by|budget"
_DISK_FULL_PATTERN = "No space left|File too large|disk is full|free space|Free some space"


class FaultReport:
    """The number of injected faults and the resulting violations, keyed by (fault, command)."""

    def __init__(self):
        self.fault_counts, self.violations = Counter(), defaultdict(list)

    def __str__(self):
        rows = [
            (*key, self.fault_counts[key], len(self.violations[key])) for key in sorted(self.fault_counts)
        ]
        total = "all", "", sum(row[2] for row in rows), sum(row[3] for row in rows)
        table = [("fault", "command", "injected", "violations"), *rows, total]
        return "\n".join("{:<18}{:<20}{:>8}{:>12}".format(*row) for row in table)

    @property
    def violation_messages(self):
        return [
            f"{' '.join(key)}: {message}" for key, messages in self.violations.items() for message in messages
        ]


class Campaign:
    def __init__(self, harness, fault_report, killed_first=False):
        """With `killed_first`, kill the first run, which creates the key and the tables."""
        self.harness, self.fault_report = harness, fault_report
        self._step_counts, self._last_fault, self.reported = {}, ("none", ""), set()
        if killed_first:
            job = JOBS["run"](
                harness, (harness.random.randint(1, _FIRST_RUN_STEP_COUNT), harness.random.random() * 0.01)
            )
            wait_until(lambda: job.process.has_exited or job.process.is_stopped, TIMEOUT_SECONDS)
            job.process.signal(signal.SIGKILL)
            self._last_fault = "kill -9", "the first run"
            self._check_exit(job, _BUSY_ERROR_PATTERN)
            fault_report.fault_counts[self._last_fault] += job.process.code != 0
        harness.load()
        self.checker = Checker(harness)

    def attach(self, feed):
        """Make the topic or stream of `feed` the source of the table's events."""
        self.harness.feed = feed
        self.harness.s3_env = self.harness.s3_env | feed.client_env
        self.harness.first_kafka_arrival = (
            max(row["_arrival"] for row in self.checker.read_table("payments")) + 1
        )
        self.harness.write_config()

    def run_without_fault(self, name):
        """Run the command `name` to completion and record its step count."""
        self._check_exit(job := JOBS[name](self.harness), _BUSY_ERROR_PATTERN)
        self._step_counts[name] = job.process.step_count

    def kill(self, name):
        """Kill the command `name`. Recovery is skipped half of the time, so the next fault hits a
        recovery.
        """
        job = self._start_stopped_job(name)
        job.process.signal(signal.SIGKILL)
        self._record_fault_and_check(
            ("kill -9", name), [job], _BUSY_ERROR_PATTERN, recover=self.harness.random.random() < 0.5
        )

    def run_concurrently(self, name, other):
        """While `name` is stopped midway, run `other` until it exits, stops or blocks. Resume both."""
        stop_point = self.harness.random.choice([self._choose_stop_point(other), None])
        first = self._start_stopped_job(name)
        second = JOBS[other](self.harness, stop_point)
        wait_until(lambda: second.process.has_exited or second.process.is_stopped, 4)
        first.process.signal(signal.SIGCONT)
        wait_until(lambda: first.process.has_exited, 1)
        wait_until(
            lambda: second.process.signal(signal.SIGCONT) or second.process.has_exited, TIMEOUT_SECONDS
        )
        self._record_fault_and_check(
            ("two at once", f"{name} + {other}"), [first, second], _BUSY_ERROR_PATTERN
        )

    def fill_disk(self, name):
        job, free_bytes = self._start_stopped_job(name), self.harness.random.choice([0, 0, 1, 2, 5]) * 4096
        with _simulate_full_disk(self.harness.disk, job.process.pid, free_bytes):
            self._resume_and_wait(job, 6)
        self._record_fault_and_check(
            ("full disk", name), [job], f"{_BUSY_ERROR_PATTERN}|{_DISK_FULL_PATTERN}"
        )

    def inject_outage(self, server, name):
        job = self._start_stopped_job(name)
        server.stop(kill=self.harness.random.random() < 0.7)
        try:
            self._resume_and_wait(job, self.harness.random.choice([1, 15]))
        finally:
            server.start()
        self._record_fault_and_check((f"{type(server).__name__} down", name), [job], "")

    def recover(self):
        """Recover with only the job that a user would run anyway, and check the result."""
        harness = self.harness
        if harness.feed:
            harness.feed.flush()
        try:
            with harness.open_project() as project:
                if harness.feed:
                    project.stream(until_caught_up=True)
                if (
                    not harness.feed or harness.erasure_requested - harness.erased
                ):  # A stream erases only its table.
                    project.run()
        except (HushlakeError, OSError) as error:
            self._report([f"recovery: {error}"])
        else:
            self._report(self.checker.check_recovered_state())

    def verify_final_state(self):
        """Recover, check the ledger, and require that `project.verify()` finds no failure."""
        self.recover()
        self._report(self.checker.check_ledger())
        with self.harness.open_project() as project:
            self._report(
                f"verify: {failure.check}: {failure.detail}" for failure in project.verify().failures
            )

    def _start_stopped_job(self, name):
        """Return a job that is stopped midway. Jobs that exit earlier are checked but not counted."""
        while True:
            if name == "release":
                Release.raise_budget(self.harness, self.checker.get_spent_epsilon())
            job = JOBS[name](self.harness, self._choose_stop_point(name))
            wait_until(lambda: job.process.has_exited or job.process.is_stopped, TIMEOUT_SECONDS)  # noqa: B023
            if job.process.is_stopped and not job.process.has_exited:
                return job
            self._check_exit(job, _BUSY_ERROR_PATTERN)
            if job.process.code == 0:
                self._step_counts[name] = job.process.step_count

    def _choose_stop_point(self, name):
        """Return a random (step, delay in seconds) at which to stop the command `name`.

        The step may exceed the last step count by 5%, so that the count is updated as the project grows.
        """
        if name not in self._step_counts:
            self.run_without_fault(name)
        rng = self.harness.random
        return 1 + int(rng.random() * self._step_counts[name] * 1.05), rng.choice([0, rng.random() * 0.03])

    def _resume_and_wait(self, job, seconds):
        job.process.signal(signal.SIGCONT)
        wait_until(lambda: job.process.has_exited, seconds)

    def _record_fault_and_check(self, key, jobs, allowed_errors, recover=True):
        self._last_fault = key
        self.fault_report.fault_counts[key] += 1
        for job in jobs:
            self._check_exit(job, allowed_errors)
        self._report(self.checker.check_invariants())
        if any(isinstance(job, Release) for job in jobs):
            self._report(self.checker.check_ledger())
        if recover:
            self.recover()

    def _check_exit(self, job, allowed_errors):
        """Report a violation unless `job` succeeded, was killed, or printed a one-line error that matches
        `allowed_errors`.
        """
        job.finish()
        code, output = job.process.code, job.process.output
        last_line = output.rstrip().rpartition("\n")[2]
        is_allowed = (
            code == 1
            and last_line.startswith("Error: ")
            and re.search(allowed_errors, last_line)
            and len(last_line) < 500
        )
        if re.search("Traceback|Exception ignored|panicked|please report", output) or not (
            code in (0, -signal.SIGKILL) or is_allowed
        ):
            self._report([f"message: `{job.process.arguments[0]}` ended with {code}:\n{output[-2500:]}"])

    def _report(self, violations):
        """Record new violations. Damage persists, so it is attributed to the fault after which it first
        appeared.
        """
        for violation in [*violations, *self.harness.violations]:
            if violation not in self.reported:
                self.reported.add(violation)
                self.fault_report.violations[self._last_fault].append(violation)
                print(*self._last_fault, violation, sep=": ", file=sys.stderr)


class ScenarioContext(ExitStack):
    """Creates the campaigns of one scenario, and stops its servers on exit."""

    def __init__(self, launcher, fault_report, directory, seed, size=1):
        super().__init__()
        self._launcher, self._fault_report, self._directory, self._size = (
            launcher,
            fault_report,
            directory,
            size,
        )
        self._random = random.Random(seed)

    def create_campaign(self, ids=False, small=False, killed_first=False, **servers):
        """Without `ids` the table has no id column, so deduplication cannot hide a duplicate event."""
        directory = Path(tempfile.mkdtemp(dir=self._directory))
        disk = self.enter_context(_mount_small_disk(directory / "disk")) if small else None
        harness = ProjectHarness(self._launcher, self._random, directory, ids=ids, disk=disk, **servers)
        return Campaign(harness, self._fault_report, killed_first)

    def sample_faults(self, items):
        return self._random.sample(items, max(1, round(len(items) * self._size)))


@contextmanager
def _mount_small_disk(directory):
    """Mount a 32 MB tmpfs at `directory`. If mounting is not permitted, yield an ordinary directory."""
    directory.mkdir(parents=True)
    with suppress(FileNotFoundError):
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", directory], capture_output=True)
    try:
        yield directory
    finally:
        if directory.is_mount():
            subprocess.run(["umount", "--lazy", directory], check=True)


@contextmanager
def _simulate_full_disk(disk, pid, free_bytes):
    """Leave `free_bytes` free on `disk`. If it is not a mount point, limit the file size of process `pid`
    instead.
    """
    if disk.is_mount():
        with (filler := disk / "ballast").open("wb") as file:
            space = os.statvfs(disk)
            os.posix_fallocate(file.fileno(), 0, space.f_bavail * space.f_frsize - free_bytes)
        try:
            yield
        finally:
            filler.unlink()
    else:
        original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (2048 + free_bytes, original_limits[1]))
        yield
        with suppress(ProcessLookupError):
            resource.prlimit(pid, resource.RLIMIT_FSIZE, original_limits)
