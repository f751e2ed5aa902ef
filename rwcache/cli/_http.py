"""How the exporter treats its clients. Each has a thread, so none may stay for ever."""

import contextlib
import io
import socket
import time
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler

_PATIENCE = 10.0  # for the whole request, and again for each write of the answer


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
