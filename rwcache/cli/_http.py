"""The exporter's paths, and its clients. Each has a thread, so none may stay for ever."""

import contextlib
import io
import socket
import time
from collections.abc import Callable, Iterable
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from rwcache._terminal import printable

_PATIENCE = 10.0  # for the whole request, and again for each write of the answer
_HEADERS = [
    ("Cache-Control", "no-store"),
    ("Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'; img-src data:"),
    ("X-Content-Type-Options", "nosniff"),
]


def routes(
    *, metrics: WSGIApplication, page: Callable[[], bytes], problem: Callable[[], str]
) -> WSGIApplication:
    """`problem` says why the exporter is not ready, or returns ""."""

    def application(request: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
        def answer(status: str, body: bytes, kind: str = "text/plain") -> list[bytes]:
            about = [("Content-Type", f"{kind}; charset=utf-8"), ("Content-Length", str(len(body)))]
            start(status, about + _HEADERS)
            return [] if request["REQUEST_METHOD"] == "HEAD" else [body]

        match request["PATH_INFO"].rstrip("/"):
            case "/metrics":
                return metrics(request, start)
            case "":
                return answer("200 OK", page(), "text/html")
            case "/readyz" if reason := problem():
                return answer("503 Service Unavailable", f"{printable(reason)}\n".encode())
            case "/healthz" | "/readyz":
                return answer("200 OK", b"ok\n")
            case _:
                return answer("404 Not Found", b"try /, /metrics, /healthz or /readyz\n")

    return application


class ImpatientHandler(WSGIRequestHandler):
    def setup(self) -> None:
        super().setup()
        self.rfile.close()
        self.rfile = io.BufferedReader(_Request(self.connection))

    def handle(self) -> None:
        with contextlib.suppress(OSError):  # the client is too slow, or has left
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:
        pass


class _Request(io.RawIOBase):
    """A socket's own timeout would start anew with each byte."""

    def __init__(self, client: socket.socket) -> None:
        self._client = client
        self._deadline = time.monotonic() + _PATIENCE

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if (left := self._deadline - time.monotonic()) <= 0:
            raise TimeoutError
        self._client.settimeout(left)
        size = self._client.recv_into(buffer)
        self._client.settimeout(_PATIENCE)
        return size
