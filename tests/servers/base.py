"""Install a server once, run it on loopback, and stop it by its process id."""

import fcntl
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from platformdirs import user_cache_path

HOST = "127.0.0.1"
IS_ROOT = os.geteuid() == 0
# OpenSearch refuses to run as root, and the user that it runs as instead cannot read root's home.
CACHE = Path("/var/cache/hushlake/servers") if IS_ROOT else user_cache_path("hushlake") / "servers"


class MissingInstaller(Exception):
    pass


def find_program(name, purpose):
    if path := shutil.which(name):
        return path
    raise MissingInstaller(f"{name} is not on PATH; it is needed to {purpose}")


def run_command(*command):
    process = subprocess.run(list(map(str, command)), capture_output=True, text=True, umask=0o022)
    if process.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{process.stdout[-3000:]}{process.stderr[-3000:]}")


def install_once(name, install):
    """Return the cache directory `name`. `install(directory)` fills it once, even with concurrent callers."""
    directory, marker_file = CACHE / name, CACHE / f"{name}.done"
    for parent in (CACHE.parent, CACHE):
        parent.mkdir(parents=True, exist_ok=True)
        parent.chmod(0o755)
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (marker_file.exists() and directory.exists()):
            marker_file.unlink(missing_ok=True)
            shutil.rmtree(directory, ignore_errors=True)
            install(directory)
            marker_file.touch()
    return directory


def install_conda_package(package, version):
    def install(directory):
        micromamba = find_program("micromamba", f"install {package}")
        channel = ["--override-channels", "-c", "conda-forge"]
        run_command(micromamba, "create", "-qy", "-p", directory, *channel, f"{package}={version}")

    return install_once(f"{package}-{version}", install)


def download_jars(directory, pom):
    """Copy the dependencies of a Maven project into `directory`/libs."""
    mvn = find_program("mvn", "download Java libraries")
    directory.mkdir()
    (directory / "pom.xml").write_text(pom)
    goal = "org.apache.maven.plugins:maven-dependency-plugin:3.11.0:copy-dependencies"
    run_command(mvn, "-q", "-B", "-f", directory / "pom.xml", goal, f"-DoutputDirectory={directory / 'libs'}")


def install_python(version):
    """Return the interpreter of Python `version`, for a package that does not support the project's."""
    return install_conda_package("python", version) / "bin" / "python"


def drop_privileges(command, directory):
    """Return `command` for a server that refuses root. Under root, `nobody` runs it and owns `directory`."""
    if not IS_ROOT:
        return command
    setpriv, user = find_program("setpriv", "run a server as an ordinary user"), pwd.getpwnam("nobody")
    run_command("chown", "-R", f"{user.pw_uid}:{user.pw_gid}", directory)
    return [setpriv, f"--reuid={user.pw_uid}", f"--regid={user.pw_gid}", "--clear-groups", *command]


def find_free_port():
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return probe.getsockname()[1]


class Server:
    """A server process. Subclasses implement `prepare()`, which returns the command, and `is_ready()`."""

    def __init__(self):
        self.port = find_free_port()
        self.env = {}
        self.stop_signal, self.kill_signal = signal.SIGTERM, signal.SIGKILL
        self.process = None

    def __enter__(self):
        self.directory = Path(tempfile.mkdtemp(prefix=f"hushlake-{type(self).__name__.lower()}-"))
        try:
            self.command = list(map(str, self.prepare()))
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop(kill=True)
        shutil.rmtree(self.directory, ignore_errors=True)

    def start(self, timeout=240):
        """Start with the same port and data as before, and wait up to `timeout` seconds until it is ready."""
        if self.process:
            return
        log = self.directory / "server.log"
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                self.command,
                cwd=self.directory,
                env=os.environ | self.env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        deadline = time.monotonic() + timeout
        while not self._is_reachable():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.stop(kill=True)
                raise RuntimeError(f"{type(self).__name__} did not start:\n{log.read_text()[-4000:]}")
            time.sleep(0.1)

    def stop(self, kill=False):
        """Shut down gracefully, or with `kill` send SIGKILL to simulate a crash."""
        if not self.process:
            return
        if not kill:
            self.process.send_signal(self.stop_signal)
        try:
            self.process.wait(0 if kill else 30)
        except subprocess.TimeoutExpired:
            self.process.send_signal(self.kill_signal)
            self.process.wait()
        self.process = None

    def _is_reachable(self):
        try:
            return self.is_ready()
        except OSError:
            return False

    def is_http_ok(self, path):
        return b" 200 " in self.send_request(f"GET {path} HTTP/1.0\r\nHost: {HOST}\r\n\r\n".encode())[:15]

    def send_request(self, request):
        with socket.create_connection((HOST, self.port), timeout=5) as connection:
            connection.sendall(request)
            return connection.recv(4096)
