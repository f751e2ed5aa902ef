"""Our sockets and our JSON parser underneath a python-ovs session.

python-ovs has one set of TLS files for the whole process, resolves no host names without
libunbound, and as pip builds it spends most of its time in a JSON parser written in Python.
"""

import collections
import errno
import itertools
import socket
import ssl
import weakref
from typing import Any

from ovs import jsonrpc, stream, util

from rwcache.ovn._client.jsonrpc import READ_SIZE, Decoder
from rwcache.ovn._client.remotes import Remote, describe

_METHOD = "rwcache"
_CONNECT_TIMEOUT = 3.0
_NOT_NOW = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)

_serial = itertools.count()
_endpoints: "weakref.WeakValueDictionary[str, Endpoint]" = weakref.WeakValueDictionary()


class Endpoint:
    """A remote under a name that python-ovs hands back to us when it wants a socket."""

    def __init__(self, remote: Remote) -> None:
        self.remote = remote
        self.name = f"{_METHOD}:{next(_serial)}"
        self.problem = ""
        _endpoints[self.name] = self


def remote_of(session_name: str) -> str:
    endpoint = _endpoints.get(session_name)
    return session_name if endpoint is None else endpoint.remote.text


def problem_of(session_name: str) -> str:
    endpoint = _endpoints.get(session_name)
    return "" if endpoint is None else endpoint.problem


class _Stream(stream.Stream):
    @staticmethod
    def needs_probes() -> bool:
        return True  # a server behind a unix socket can freeze too

    @staticmethod
    def _open(suffix: str, dscp: int) -> tuple[int, socket.socket | None]:
        endpoint = _endpoints[f"{_METHOD}:{suffix}"]
        try:
            sock = endpoint.remote.open(_CONNECT_TIMEOUT)
        except OSError as error:
            endpoint.problem = describe(error)
            return errno.ECONNREFUSED, None
        endpoint.problem = ""
        sock.setblocking(False)
        return 0, sock

    def send(self, text: str) -> int:
        try:
            return int(self.socket.send(text.encode()))  # ASCII, so bytes count as characters
        except _NOT_NOW:
            return -errno.EAGAIN
        except OSError:
            return -errno.EPIPE


stream.Stream.register_method(_METHOD, _Stream)


class FastConnection(jsonrpc.Connection):
    """`input` holds whole messages; the base class only asks whether it is empty."""

    def __init__(self, link: Any) -> None:
        super().__init__(link)
        self.input: collections.deque[dict[str, Any]] = collections.deque()
        self._decoder = Decoder()

    def recv(self) -> tuple[int, Any]:
        while not self.input and not self.status:
            try:
                data = self.stream.socket.recv(READ_SIZE)
                self.received_bytes += len(data)
                self.input.extend(self._decoder.feed(data))
            except _NOT_NOW:
                return errno.EAGAIN, None
            except (OSError, ValueError):
                data = b""
            if not data:
                self.error(util.EOF)
        if not self.status:
            message = jsonrpc.Message.from_json(self.input.popleft())
            if isinstance(message, jsonrpc.Message):
                return 0, message
            self.error(errno.EPROTO)
        return self.status, None


class Session(jsonrpc.Session):
    rpc: Any

    def run(self) -> None:
        super().run()
        if self.rpc is not None and not isinstance(self.rpc, FastConnection):
            fresh = FastConnection(self.rpc.stream)  # nothing has been received on it yet
            fresh.output = self.rpc.output
            self.rpc = fresh
