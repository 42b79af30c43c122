import asyncio
import logging
import multiprocessing
import os
import pty
import re
import select
import signal
import socket
import ssl
import subprocess
import sys
import time
from contextlib import closing

import httpx
import pytest

from hushlake.errors import UnavailableError
from hushlake.governance import tokens
from hushlake.server.api import ROUTES
from hushlake.server.auth.authenticator import ANONYMOUS_CALLER
from hushlake.server.http.internal_errors import report_internal_error
from hushlake.server.http.routes import Request
from hushlake.server.workers import WorkerPool
from tests.project.projects import create_project
from tests.server.server_process import Server, wait_until

pytestmark = pytest.mark.slow
NOTES_PATH = "/v1/tables/notes/events"


def send_partial_request(server, extra_headers):
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=30)
    start = f"POST {NOTES_PATH} HTTP/1.1\r\nHost: test\r\nAuthorization: Bearer {server.token('owner')}\r\n"
    connection.sendall((start + extra_headers).encode())
    return connection


def test_oversized_body_returns_413(server):
    with send_partial_request(
        server, "Content-Length: 1048577\r\nExpect: 100-continue\r\n\r\n"
    ) as connection:
        assert connection.recv(99).startswith(b"HTTP/1.1 413")
    with send_partial_request(server, "Transfer-Encoding: chunked\r\n\r\n") as connection:
        connection.sendall((b"10000\r\n" + b" " * 0x10000 + b"\r\n") * 17)
        assert connection.recv(99).startswith(b"HTTP/1.1 413")
    body_at_limit = iter([b" " * (2**20 - 2), b"[]"])
    assert server.client().post(NOTES_PATH, content=body_at_limit).json() == []


def test_slow_or_idle_request_returns_408(server):
    idle_connection = socket.create_connection(("127.0.0.1", server.port), timeout=30)
    connections = [
        send_partial_request(server, "Content-Length: 999\r\n\r\n"),
        send_partial_request(server, "X-Slow: "),
    ]
    for _ in range(60):
        if connections and not (ready := select.select(connections, [], [], 0.45)[0]):
            for connection in connections:
                connection.sendall(b"1")
        for connection in ready:
            assert connection.recv(99).startswith(b"HTTP/1.1 408")
            connections.remove(connection)
        ready = []
    assert not connections and idle_connection.recv(99).startswith(b"HTTP/1.1 408")


def test_oversized_headers_return_431(server):
    with send_partial_request(server, "X-Long: ") as connection:
        for _ in range(100):
            if select.select([connection], [], [], 0.02)[0]:
                break
            connection.sendall(b"a" * 20_000)
        assert connection.recv(99).startswith(b"HTTP/1.1 431")


def test_invalid_request_error_omits_values(server):
    for body, reason in (
        ({"limit": "ada"}, "$.limit"),
        ({"ada@example.org": 1}, "not known"),
        ({"limit": -1}, ">= 0"),
    ):
        response = server.client().post("/v1/tables/payments/search", json=body)
        assert response.status_code == 400 and reason in response.text and "ada" not in response.text
    assert server.client().get("/ada").status_code == 404
    assert "ada" not in server.client().get("/metrics").text + server.log


def test_internal_error_is_logged_without_message(caplog):
    value = "-".join(["raw", "value"])
    with pytest.raises(KeyError) as caught, caplog.at_level(logging.ERROR):
        {}[value]
    assert value not in str(report_internal_error(caught.value)) + caplog.text and "KeyError" in caplog.text


def test_health_openapi_and_metrics(server):
    assert server.client(None).get("/health").json() == {"status": "ok"}
    document = server.client(None).get("/openapi.json").json()
    operations = [operation for path in document["paths"].values() for operation in path.values()]
    assert len({operation["operationId"] for operation in operations if operation["summary"]}) == len(ROUTES)
    assert "facets" in document["components"]["schemas"]["Search"]["properties"]
    lines = dict(line.rsplit(" ", 1) for line in server.client().get("/metrics").text.splitlines())
    route = 'route="GET /health"'
    assert (
        lines[f'hushlake_requests_total{{{route},status="200"}}']
        == lines[f'hushlake_request_duration_seconds_bucket{{{route},le="+Inf"}}']
    )


def test_first_start_prints_token_command_and_serves_tls(tmp_path, cli):
    project, pem = create_project(tmp_path / "project", "[tables.notes]"), tmp_path / "both.pem"
    names = ["-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", pem, "-out", pem]
    subprocess.run(
        ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *names], check=True, capture_output=True
    )
    with Server(project, "--tls-cert", pem) as server:
        assert (
            server.url.startswith("https://127.0.0.1:")
            and "hushlake token issue me --role owner" in server.log
        )
        headers, ssl_context = (
            {"authorization": f"Bearer {server.token('owner')}"},
            ssl.create_default_context(cafile=pem),
        )
        response = httpx.post(
            server.url + NOTES_PATH,
            json={"n": 1},
            headers=headers,
            verify=ssl_context,
            trust_env=False,
            timeout=60,
        )
        assert response.json()["status"] == "stored"
        assert "--port" in cli("serve", "--port", server.port, cwd=project.directory, code=1).stderr


def test_owner_token_is_printed_only_on_first_terminal_start(tmp_path):
    project = create_project(tmp_path / "project", "[tables.notes]")
    command, printed_tokens = (
        [sys.executable, "-m", "hushlake", "serve", "--port", "0", "-C", project.directory],
        [],
    )
    for _ in range(2):
        pty_master, terminal = pty.openpty()
        with subprocess.Popen(command, stderr=terminal) as process:
            os.close(terminal)
            try:
                text = b""
                while b"Ctrl-C" not in text:
                    text += os.read(pty_master, 4096)
            finally:
                process.kill()
                os.close(pty_master)
        printed_tokens.append(re.findall(r"HL\w+\.\w+", text.decode()))
    (token,) = tokens.load_tokens(project)
    assert token.role == "owner" and printed_tokens == [[token.to_bearer(project.key)], []]


def kill_current_process(project, call):
    os.kill(os.getpid(), signal.SIGKILL)


def get_process_id(project, call):
    return os.getpid()


def test_worker_crash_fails_only_its_request(project):
    async def run_requests():
        with pytest.raises(UnavailableError, match="worker died"):
            await workers.run(kill_current_process, call)
        idle_pid = int((await workers.run(get_process_id, call)).content)
        os.kill(idle_pid, signal.SIGKILL)
        wait_until(
            lambda: (
                idle_pid not in [child.pid for child in multiprocessing.active_children()]
                and workers._pool._broken
            )
        )
        assert int((await workers.run(get_process_id, call)).content) != idle_pid

    call = Request(ANONYMOUS_CALLER, {}, None, b"", {})
    with closing(WorkerPool(project)) as workers:
        asyncio.run(run_requests())


def test_server_stall_does_not_time_out_request(server):
    with socket.create_connection(("127.0.0.1", server.port), timeout=60) as connection:
        connection.sendall(b"GET /health HTTP/1.1\r\n")
        server.client(None).get("/health")
        server.process.send_signal(signal.SIGSTOP)
        try:
            connection.sendall(b"host: test\r\n\r\n")
            time.sleep(2.1)
        finally:
            server.process.send_signal(signal.SIGCONT)
        assert connection.recv(100).startswith(b"HTTP/1.1 200")
