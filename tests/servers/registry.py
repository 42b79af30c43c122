"""A stand-in for a schema registry: the two read endpoints of Confluent's API, on a thread."""

import base64
import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import quote

from tests.servers.base import HOST


class SchemaRegistry:
    """Set `status` to answer every request with that HTTP error, and `login` to require "user:password"."""

    def __init__(self):
        self.status = self.login = None
        self.request_count = 0
        self._entries = {}

    def register(self, schema, schema_type="AVRO", subject=None, references=()):
        """Store `schema` as version 1 of `subject`, and return the header of its messages."""
        schema_id = 100_001 + len(self._entries)
        entry = {"schema": schema if isinstance(schema, str) else json.dumps(schema)}
        if schema_type != "AVRO":
            entry["schemaType"] = schema_type
        if references:
            entry["references"] = [{"name": name, "subject": name, "version": 1} for name in references]
        self._entries[f"/schemas/ids/{schema_id}"] = entry
        if subject:
            self._entries[f"/subjects/{quote(subject, '')}/versions/1"] = entry
        return b"\0" + schema_id.to_bytes(4)

    def stop(self, kill=False):
        self.status = 503

    def start(self):
        self.status = None

    def _respond(self, request):
        self.request_count += 1
        entry = self._entries.get(request.path.partition("?")[0])
        status = self.status or (200 if entry else 404)
        if (
            self.login
            and request.headers["Authorization"] != f"Basic {base64.b64encode(self.login.encode()).decode()}"
        ):
            status = 401
        request.send_response(status)
        request.end_headers()
        request.wfile.write(json.dumps(entry if status == 200 else {"error_code": status * 100 + 3}).encode())

    def __enter__(self):
        methods = {"do_GET": lambda request: self._respond(request), "log_message": lambda *_: None}
        self._server = ThreadingHTTPServer((HOST, 0), type("Handler", (BaseHTTPRequestHandler,), methods))
        self.url = f"http://{HOST}:{self._server.server_port}"
        Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
