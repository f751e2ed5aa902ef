"""What has come in on one socket, as whole messages, and since when it has waited."""

import collections
import socket
import ssl
import time

from rwcache.ovn._client.jsonrpc import READ_SIZE, Decoder
from rwcache.ovn._client.remotes import Remote, describe, explain
from rwcache.ovn._client.values import Json

NOT_NOW = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class Inbox:
    def __init__(self, remote: Remote) -> None:
        self.messages: collections.deque[dict[str, Json]] = collections.deque()
        self.arriving_since: float | None = None
        self._remote = remote
        self._decoder = Decoder()
        self._buffer = memoryview(bytearray(READ_SIZE))
        self._has_answered = self._is_drained = False
        self._midway_since: float | None = None

    def read(self, sock: socket.socket) -> int:
        """Return how many bytes came. Raise OSError, or ValueError on junk."""
        if self._is_drained:  # spares a system call, after which we would wait for the GIL
            self._is_drained = False
            raise BlockingIOError
        size = sock.recv_into(self._buffer)
        if not size:
            raise ConnectionResetError("the server closed the connection")
        now = time.monotonic()
        whole = self._decoder.feed(bytes(self._buffer[:size]))
        self._is_drained = size < READ_SIZE and not self._decoder.is_midway
        if whole or self._midway_since is None:
            self._midway_since = time.monotonic() if self._decoder.is_midway else None
        if self.arriving_since is None and (
            self._decoder.is_midway or any(m.get("method") not in (None, "echo") for m in whole)
        ):
            self.arriving_since = now
        self._has_answered |= bool(whole)
        self.messages.extend(whole)
        return size

    def handed_on(self) -> None:
        if not self.messages:
            self.arriving_since = self._midway_since

    def explain(self, error: Exception) -> str:
        if self._has_answered:
            return f"lost {self._remote.text}: {describe(error)}"
        return str(explain(self._remote, error))
