"""Start the real command hundreds of times, and stop it with SIGSTOP at a chosen step.

A fork server imports the libraries once and forks for each command. It must not call them, because their
threads would not survive the fork.
"""

import atexit
import gc
import json
import mmap
import os
import pkgutil
import signal
import subprocess
import sys
import threading
import time
from importlib import import_module
from pathlib import Path

_STEP_AUDIT_EVENTS = {"open", "os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.listdir", "os.scandir"}
_LIBRARIES = ["opendp.prelude", "pandas", "rich.progress", "sqlglot.dialects.duckdb", "uvicorn"]
_SKIPPED_MODULE_PREFIXES = ("spark", "flink", "ner", "chart", "plot", "beam", "pipeline_dp", "__main__")


class Launcher:
    def __init__(self):
        self._lock = threading.Lock()
        self._parent = subprocess.Popen(
            [sys.executable, "-m", __name__],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def send_request(self, **request):
        with self._lock:
            print(json.dumps(request), file=self._parent.stdin, flush=True)
            return json.loads(self._parent.stdout.readline())

    def close(self):
        self._parent.communicate()


class Process:
    """A `hushlake` process. A `stop_point` of (n, seconds) stops it `seconds` after its nth file operation
    under `root`.
    """

    def __init__(self, launcher, arguments, root, log, env, stop_point=None):
        self.arguments, self._launcher, self._log = arguments, launcher, log
        self.code, self.is_stopped, self.step_count = None, False, 0
        self._lock = threading.RLock()
        log.touch()
        self.pid = launcher.send_request(
            arguments=arguments, root=str(root), log=str(log), env=env, stop_point=stop_point
        )

    @property
    def output(self):
        return self._log.read_text(errors="replace")

    @property
    def has_exited(self):
        with self._lock:
            if self.code is None:
                self.code, frozen, self.step_count = self._launcher.send_request(pid=self.pid)
                self.is_stopped |= frozen
            return self.code is not None

    def signal(self, number):
        with self._lock:  # The pid cannot be reused until the process is reaped.
            if not self.has_exited:
                os.kill(self.pid, number)
                self.is_stopped &= number != signal.SIGCONT


def wait_until(condition, timeout):
    """Poll `condition`, and return whether it became true within `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


def _serve():
    """Run the fork server. Returns only in a child, with its request. Kills the children at the end
    of stdin.
    """
    counters = {}
    for request in map(json.loads, sys.stdin):
        if pid := request.get("pid"):
            changed, status = os.waitpid(pid, os.WNOHANG | os.WUNTRACED)
            is_stopped = bool(changed) and os.WIFSTOPPED(status)
            code = os.waitstatus_to_exitcode(status) if changed and not is_stopped else None
            response = code, is_stopped, (counters[pid] if code is None else counters.pop(pid))[0]
        else:
            counter = memoryview(mmap.mmap(-1, 8)).cast("q")
            if not (response := os.fork()):
                return request | {"counter": counter}
            counters[response] = counter
        print(json.dumps(response), flush=True)
    for pid in counters:
        os.kill(pid, signal.SIGKILL)
    sys.exit()


def _run_command(arguments, root, log, env, stop_point, counter):
    output = os.open(log, os.O_WRONLY | os.O_APPEND)
    for stream, file in enumerate([os.open(os.devnull, os.O_RDONLY), output, output]):
        os.dup2(file, stream)
    for name in [name for name in os.environ if name.startswith(("AWS_", "HUSHLAKE_"))]:
        del os.environ[name]
    os.environ.update(env)
    sys.modules["tempfile"].tempdir = None
    os.chdir(root)
    step, delay = stop_point or (0, 0)
    armed = threading.Event()

    def stop_after_delay():
        armed.wait()
        time.sleep(delay)
        os.kill(os.getpid(), signal.SIGSTOP)

    def count_step(event, event_arguments):
        if event == "fcntl.flock" or (
            event in _STEP_AUDIT_EVENTS and str(event_arguments[0]).startswith(root)
        ):
            counter[0] += 1
            if counter[0] == step:
                armed.set() if delay else os.kill(os.getpid(), signal.SIGSTOP)

    # The delay reaches the writes of Delta, Arrow and SQLite, which Python does not see.
    threading.Thread(target=stop_after_delay, daemon=True).start()
    sys.addaudithook(count_step)
    sys.argv = ["hushlake", *arguments]
    try:
        import_module("hushlake.__main__")
    except SystemExit as system_exit:  # Interpreter shutdown would copy every page of the parent.
        atexit.register(os._exit, 1 if isinstance(system_exit.code, str) else system_exit.code or 0)
        atexit.register(sys.stdout.flush)
        raise


if __name__ == "__main__":
    for library in _LIBRARIES:
        import_module(library)
    for module in pkgutil.walk_packages(import_module("hushlake").__path__, "hushlake.", onerror=str):
        if not any(part.startswith(_SKIPPED_MODULE_PREFIXES) for part in module.name.split(".")):
            import_module(module.name)
    import_module("numba").njit(lambda: 0)()  # Its first use loads most of it.
    gc.freeze()
    _run_command(**_serve())
