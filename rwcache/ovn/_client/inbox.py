"""What has come in on one socket, as whole messages, and since when it has waited."""

import collections
import socket
import ssl
import time

from rwcache.ovn._client.jsonrpc import READ_SIZE, Decoder
from rwcache.ovn._client.remotes import Remote, describe, explain
from rwcache.ovn._client.values import Json
from rwcache.ovn.errors import OvnError, UnreachableError

NOT_NOW = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
_BYTES_A_TURN = 4 << 20  # so that a message without end cannot hold the thread


class Inbox:
    def __init__(self, remote: Remote) -> None:
        self.messages: collections.deque[dict[str, Json]] = collections.deque()
        self.arriving_since: float | None = None
        self._remote = remote
        self._decoder = Decoder()
        self._has_answered = False
        self._midway_since: float | None = None

    @property
    def is_midway(self) -> bool:
        return self._midway_since is not None

    def read(self, sock: socket.socket) -> bool:
        """Take what is there, and return whether there was any. Raise OSError or ValueError."""
        total = 0
        while total < _BYTES_A_TURN:
            # A large buffer is dear to make, but beside busy threads each read waits for the GIL.
            size = _BYTES_A_TURN // 4 if self.is_midway else READ_SIZE
            try:
                data = sock.recv(size)
            except NOT_NOW:
                break
            except OSError:
                if self.messages:  # they go first, and the next read fails too
                    break
                raise
            if not data:
                if self.messages:
                    break
                raise ConnectionResetError("the server closed the connection")
            total += len(data)
            self._take(data)
            # This spares a system call, after which we would wait for the GIL. TLS gives one
            # record at a time, so there a short read does not mean that no more has come.
            if len(data) < size and not self.is_midway and not self._remote.tls:
                break
        return total > 0

    def _take(self, data: bytes) -> None:
        now = time.monotonic()
        whole = self._decoder.feed(data)
        is_midway = self._decoder.is_midway
        if whole or self._midway_since is None:
            self._midway_since = now if is_midway else None
        if self.arriving_since is None and is_midway:
            self.arriving_since = now
        for message in whole:
            self._has_answered = True
            self.messages.append(message)
            if self.arriving_since is None and message.get("method") not in (None, "echo"):
                self.arriving_since = now

    def handed_on(self) -> None:
        if not self.messages:
            self.arriving_since = self._midway_since

    def explain(self, error: Exception) -> OvnError:
        if self._has_answered:
            return UnreachableError(f"lost {self._remote.text}: {describe(error)}")
        return explain(self._remote, error)
