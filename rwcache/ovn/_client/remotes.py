"""Remotes as people write them, and sockets to them."""

import contextlib
import dataclasses
import ipaddress
import os
import pathlib
import re
import socket
import ssl
import sys
from collections.abc import Callable, Iterable
from typing import Any, NoReturn
from uuid import UUID

from rwcache.ovn.errors import BadRemoteError, OvnError, TlsError, UnreachableError

Path = str | os.PathLike[str]

_SEPARATOR = re.compile(r""",|\s(?=["']?(?:unix|tcp|ssl|cid):)""")
_ADDRESS = re.compile(r"(?:\[(?P<ipv6>[^\]]+)\]|(?P<host>[\w.-]+))(?::(?P<port>[0-9]{0,5}))?")
# Without brackets, the last part is always the port, as it is for python-ovs.
_BARE_IPV6 = re.compile(r"(?P<ipv6>[^\[\]:]*:[^\[\]]*):(?P<port>[0-9]{1,5})")
_RUN_DIRECTORIES = {"OVN_RUNDIR": "/var/run/ovn", "OVS_RUNDIR": "/var/run/openvswitch"}
_LONGEST_PATH = 107  # that fits in a unix socket's address
_FORMS = "unix:PATH, tcp:HOST:PORT or ssl:HOST:PORT"


class HandshakeError(TlsError, UnreachableError):
    """TLS failed, and no certificate was blamed. A proxy with no server behind it does that."""


@dataclasses.dataclass(frozen=True)
class TlsFiles:
    private_key: Path | None = None
    certificate: Path | None = None
    ca_cert: Path | None = None

    def checked(self, remote: str) -> "TlsFiles":
        """Return the same files, by names that outlast a change of directory."""
        self.context(remote)
        return TlsFiles(*map(os.path.abspath, vars(self).values()))

    def context(self, remote: str) -> ssl.SSLContext:
        """Each connection gets its own, where python-ovs has one set of files for the process."""
        paths = {name: path and os.fspath(path) for name, path in vars(self).items()}
        for name, path in paths.items():
            label = name.replace("_", " ").replace("ca cert", "CA certificate")
            if not path:
                raise TlsError(f"{remote}: TLS needs a {label}")
            if not os.path.isfile(path) or not os.access(path, os.R_OK):
                raise TlsError(f"{remote}: cannot read the {label} {path!r}")
        key, certificate, ca_cert = map(str, paths.values())

        def no_password() -> NoReturn:  # or OpenSSL would prompt for one
            raise TlsError(f"{remote}: the private key {key!r} is encrypted")

        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = False  # as in OVN, whose certificates name no host
        culprit = f"the CA certificate {ca_cert!r}"
        try:
            context.load_verify_locations(ca_cert)
            culprit = f"the certificate {certificate!r} with the private key {key!r}"
            context.load_cert_chain(certificate, key, no_password)
        except OSError as error:
            raise TlsError(f"{remote}: cannot use {culprit}: {describe(error)}") from error
        return context


@dataclasses.dataclass(frozen=True)
class Remote:
    text: str
    address: str | tuple[str, int]
    tls: TlsFiles | None = None
    cluster: UUID | None = None  # which the server must be a member of
    other_paths: tuple[str, ...] = ()  # where else a socket with a relative name may be
    peer: tuple[int, tuple[Any, ...]] | None = None  # one of the host's addresses, and its family

    def resolve(self) -> list["Remote"]:
        """Return a remote for each address that the host has now. Raise OSError if it has none."""
        if isinstance(self.address, str) or self.peer is not None:
            return [self]
        found = socket.getaddrinfo(*self.address, type=socket.SOCK_STREAM)
        peers = dict.fromkeys((family, address) for family, *_, address in found)
        return [dataclasses.replace(self, peer=peer) for peer in peers]

    def open(
        self, timeout: float, before_connect: Callable[[socket.socket], None] = lambda _: None
    ) -> socket.socket:
        """Connect to the first address that accepts. Raise OSError or TlsError."""
        if isinstance(self.address, str):
            paths = (self.address, *self.other_paths)
            return _open_unix(next(filter(_is_socket, paths), self.address), timeout)
        if self.peer is None:
            *others, last = self.resolve()
            for each in others:
                with contextlib.suppress(OSError):
                    return each.open(timeout, before_connect)
            return last.open(timeout, before_connect)
        context = self.tls.context(self.text) if self.tls else None  # the files get renewed
        family, address = self.peer
        sock = socket.socket(family)
        try:
            sock.settimeout(timeout)
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            before_connect(sock)
            sock.connect(address)
            if context is None:
                return sock
            return context.wrap_socket(sock, server_hostname=self.address[0].partition("%")[0])
        except BaseException:
            sock.close()
            raise


def _is_socket(path: str) -> bool:
    return os.path.exists(path) and pathlib.Path(path).is_socket()


def _open_unix(path: str, timeout: float) -> socket.socket:
    with contextlib.ExitStack() as on_failure, contextlib.ExitStack() as always:
        if len(os.fsencode(path)) > _LONGEST_PATH and sys.platform == "linux":
            link = os.open(path, os.O_PATH)
            always.callback(os.close, link)
            path = f"/proc/self/fd/{link}"
        sock = on_failure.enter_context(socket.socket(socket.AF_UNIX))
        sock.settimeout(timeout)
        sock.connect(path)
        on_failure.pop_all()
    return sock


def parse(remotes: str | Iterable[str], default_port: int, tls: TlsFiles) -> list[Remote]:
    try:
        text = remotes if isinstance(remotes, str) else ",".join(remotes)
    except TypeError:
        raise BadRemoteError(f"a remote is text, {_FORMS}, not {remotes!r}") from None
    pieces = dict.fromkeys(piece.strip().strip("\"'").strip() for piece in _SEPARATOR.split(text))
    clusters = {_cluster_id(piece) for piece in pieces if piece.startswith("cid:")}
    if len(clusters) > 1:
        raise BadRemoteError(f"more than one cluster id in {text!r}")
    cluster = next(iter(clusters), None)
    addresses = {p: _address(p, default_port) for p in pieces if p and not p.startswith("cid:")}
    if not addresses:
        raise BadRemoteError(f"no remote in {text!r}: expected {_FORMS}")
    found = []
    for piece, address in addresses.items():
        if isinstance(address, str):
            here, *elsewhere = _socket_paths(address)
            found.append(Remote(piece, here, None, cluster, tuple(elsewhere)))
        else:
            files = tls.checked(piece) if piece.startswith("ssl:") else None
            found.append(Remote(piece, address, files, cluster))
    return found


def _cluster_id(piece: str) -> UUID:
    try:
        return UUID(piece.removeprefix("cid:"))
    except ValueError:
        raise BadRemoteError(f"malformed cluster id {piece!r}: expected cid:UUID") from None


def _address(remote: str, default_port: int) -> str | tuple[str, int]:
    scheme, _, rest = remote.partition(":")
    if scheme == "unix" and rest and "\0" not in rest:
        return rest
    match = _ADDRESS.fullmatch(rest) or _BARE_IPV6.fullmatch(rest)
    is_bare = rest.count(":") > 1 and not rest.startswith("[")
    hint = "; an IPv6 address needs [brackets], or a port after it" if is_bare else ""
    if scheme not in ("tcp", "ssl") or not match:
        raise BadRemoteError(f"malformed remote {remote!r}: expected {_FORMS}{hint}")
    port = int(match["port"] or default_port)
    try:
        if not 0 < port < 65536:
            raise ValueError("the port must be between 1 and 65535")
        if match["ipv6"]:
            ipaddress.ip_address(match["ipv6"])
        elif match["host"].isdigit():
            raise ValueError("the host is missing")
        else:
            match["host"].encode("idna")
    except ValueError as error:
        raise BadRemoteError(f"malformed remote {remote!r}: {error}{hint}") from None
    return match["ipv6"] or match["host"], port


def _socket_paths(name: str) -> list[str]:
    """A relative name is looked for here, and then where OVN and Open vSwitch keep sockets."""
    folders = (".", *(os.environ.get(key) or usual for key, usual in _RUN_DIRECTORIES.items()))
    return list(dict.fromkeys(os.path.abspath(os.path.join(folder, name)) for folder in folders))


def explain(remote: Remote, error: Exception) -> OvnError:
    """Say why a talk with a server failed before it had properly begun."""
    if isinstance(error, OvnError):
        return error
    hung_up = isinstance(error, ConnectionResetError | BrokenPipeError | ssl.SSLEOFError)
    if remote.tls and hung_up:
        causes = "it rejects our certificate, does not speak TLS, or is a proxy without a server"
        return HandshakeError(f"{remote.text} hung up: {causes}")
    if isinstance(error, ssl.SSLError):
        is_verdict = re.search("CERTIFICATE|UNKNOWN_CA", getattr(error, "reason", None) or "")
        kind = TlsError if is_verdict else HandshakeError
        return kind(f"{remote.text}: TLS failed: {describe(error)}")
    hint = " (does it expect ssl:?)" if hung_up and remote.text.startswith("tcp:") else ""
    return UnreachableError(f"cannot reach {remote.text}: {describe(error)}{hint}")


def describe(error: BaseException) -> str:
    """An exception as a few words, without errno numbers or OpenSSL's source lines."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"the server's certificate is not trusted ({error.verify_message})"
    if isinstance(error, ssl.SSLError):
        return (getattr(error, "reason", None) or "not valid PEM").replace("_", " ").lower()
    if isinstance(error, TimeoutError):
        return "no answer in time"
    return getattr(error, "strerror", None) or str(error)
