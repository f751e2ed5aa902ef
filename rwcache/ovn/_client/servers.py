"""The servers behind a connection's remotes: whose turn it is, and what was wrong with each."""

import collections
import contextlib
import socket
import threading

from rwcache.ovn._client.cluster import Vetting
from rwcache.ovn._client.remotes import Remote, explain
from rwcache.ovn.errors import OvnError, TlsError, UnreachableError

_CONNECT_TIMEOUT = 3.0


class Servers:
    """A name that has several addresses stands for as many servers. It is resolved at each turn."""

    def __init__(self, remotes: list[Remote], database: str, first: Remote | None = None) -> None:
        """`first` is a server that is known to answer."""
        self.remotes = remotes
        self.current = first or remotes[0]
        self.vetting = Vetting(database, remotes[0].cluster, len(remotes))
        self._first = first
        self._turns = collections.deque(remotes)
        self._turns.rotate(-[remote.text for remote in remotes].index(self.current.text))
        self._addresses = {remote.text: [remote] for remote in remotes}  # as last resolved
        self._untried: list[Remote] = []  # of the current remote
        self._errors: dict[Remote, OvnError] = {}
        self._mutex = threading.RLock()  # `abandon` comes from another thread, or a finaliser
        self._opening: socket.socket | None = None
        self._is_abandoned = False

    def __len__(self) -> int:
        return sum(map(len, self._addresses.values()))

    def open_next(self) -> socket.socket | None:
        """Connect to the next server. Return None if no address of its remote accepts."""
        if not self._untried:
            self._next_remote()
        while self._untried:
            self.current = self._untried.pop(0)
            try:
                return self.current.open(_CONNECT_TIMEOUT, self._note_socket)
            except (OSError, TlsError) as error:
                self.lost(explain(self.current, error))
            finally:
                self._forget_socket()
        return None

    def abandon(self) -> None:
        """Cut short a connect or a handshake that is under way, and any later one."""
        with self._mutex, contextlib.suppress(OSError):
            self._is_abandoned = True
            if self._opening is not None:
                self._opening.shutdown(socket.SHUT_RDWR)

    def reject(self, error: OvnError) -> None:
        """The current server answers, but will not do."""
        self._errors[self.current] = error

    def lost(self, error: OvnError) -> None:
        """The current server does not answer."""
        self.reject(error)
        self.vetting.unreachable(self.current)

    def forget_errors(self) -> None:
        self._errors = {}

    def problem(self) -> str:
        return "; ".join(dict.fromkeys(map(str, self._errors.copy().values())))

    def fatal_error(self) -> OvnError | None:
        """Return an error that waiting is unlikely to cure, if every remote has given one."""
        errors = self._errors.copy().items()
        fatal = {at.text: error for at, error in errors if not isinstance(error, UnreachableError)}
        if len(fatal) < len(self.remotes):
            return None
        return type(next(iter(fatal.values())))(self.problem())

    def _next_remote(self) -> None:
        remote = self.current = self._turns[0]
        self._turns.rotate(-1)
        try:
            found = remote.resolve()
        except OSError as error:
            self.lost(explain(remote, error))
            return
        first, self._first = self._first, None
        self._untried = sorted(found, key=lambda server: server != first)
        self._addresses[remote.text] = found
        for gone in [at for at in self._errors if at.text == remote.text and at not in found]:
            self._errors.pop(gone, None)
        self.vetting.servers = sum(map(_machines, self._addresses.values()))

    def _note_socket(self, sock: socket.socket) -> None:
        with self._mutex:
            if self._is_abandoned:
                raise ConnectionAbortedError("the connection was closed")
            self._opening = sock.dup()  # since TLS takes the descriptor out of the first

    def _forget_socket(self) -> None:
        with self._mutex:
            opening, self._opening = self._opening, None
        if opening is not None:
            opening.close()


def _machines(servers: list[Remote]) -> int:
    """One machine often has both an IPv4 and an IPv6 address."""
    return max(collections.Counter(server.peer and server.peer[0] for server in servers).values())
