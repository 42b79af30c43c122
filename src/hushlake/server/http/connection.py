"""uvicorn's HTTP protocol, with a request timeout, a header size limit and buffered writes."""

import asyncio
from typing import ClassVar, cast

from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

_MAX_HEADER_BYTES = 64 << 10


class _BufferedTransport:
    """A transport that sends a response's headers and body in one write, to save a system call."""

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self._transport, self._loop, self._parts = transport, loop, list[bytes]()
        self.is_closing = transport.is_closing

    def write(self, data: bytes) -> None:
        if not self._parts:
            self._loop.call_soon(self._flush)
        self._parts.append(data)

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def _flush(self) -> None:
        parts, self._parts = self._parts, []
        if parts and not self.is_closing():
            self._transport.write(b"".join(parts))


class Connection(HttpToolsProtocol):
    request_timeout: ClassVar[float] = 30
    """Seconds in which the complete request must arrive. Partial data does not extend it."""
    _timer: asyncio.TimerHandle | None = None
    _header_bytes, _is_request_complete = 0, False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.transport = cast(asyncio.Transport, _BufferedTransport(transport, self.loop))
        self._timer = self.loop.call_later(self.request_timeout, self._start_grace_period)

    def data_received(self, data: bytes | memoryview) -> None:
        self._is_request_complete = False
        super().data_received(data)
        if self._is_request_complete:
            return
        if self.cycle is None or self.cycle.scope is not self.scope:
            self._header_bytes += len(data)
        # The first chunk may include the end of an earlier request, so one chunk never exceeds it.
        if self._header_bytes > max(_MAX_HEADER_BYTES, len(data)):
            self._close_with_status(431)
        elif self._timer is None:
            self._timer = self.loop.call_later(self.request_timeout, self._start_grace_period)

    def on_message_begin(self) -> None:
        self._is_request_complete = False
        super().on_message_begin()

    def on_message_complete(self) -> None:
        self._is_request_complete, self._header_bytes = True, 0
        self._stop_timer()
        super().on_message_complete()
        if self.cycle.response_complete:  # It was refused before its body ended, and is now idle.
            self._is_request_complete = False

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_timer()
        super().connection_lost(exc)

    def _stop_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def _start_grace_period(self) -> None:
        """Delay the 408 briefly: if the server itself stalled, the request is waiting in the socket."""
        self._timer = self.loop.call_later(0.25, self._close_with_status, 408)

    def _close_with_status(self, status: int) -> None:
        response_started = (
            self.cycle is not None and self.cycle.scope is self.scope and self.cycle.response_started
        )
        if not (response_started or self.transport.is_closing()):
            self.transport.write(STATUS_LINE[status] + b"content-length: 0\r\nconnection: close\r\n\r\n")
        self.transport.close()
