"""Remotes as people write them, and sockets to them."""

import dataclasses
import ipaddress
import os
import re
import socket
import ssl
from collections.abc import Iterable
from typing import NoReturn

from rwcache.ovn.errors import BadRemoteError, TlsError

Path = str | os.PathLike[str]

_SEPARATOR = re.compile(r""",|\s+(?=["']?(?:unix|tcp|ssl):)""")
_ADDRESS = re.compile(r"(?:\[(?P<ipv6>[^\]]+)\]|(?P<host>[\w.-]+))(?::(?P<port>[0-9]{1,5}))?")
_RUN_DIRECTORIES = {"OVN_RUNDIR": "/var/run/ovn", "OVS_RUNDIR": "/var/run/openvswitch"}
_FORMS = "unix:PATH, tcp:HOST:PORT or ssl:HOST:PORT"


@dataclasses.dataclass(frozen=True)
class TlsFiles:
    private_key: Path | None = None
    certificate: Path | None = None
    ca_cert: Path | None = None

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
    tls: ssl.SSLContext | None = None

    def open(self, timeout: float) -> socket.socket:
        if isinstance(self.address, str):
            sock = socket.socket(socket.AF_UNIX)
        else:
            sock = socket.create_connection(self.address, timeout)
        try:
            if isinstance(self.address, str):
                sock.settimeout(timeout)
                sock.connect(self.address)
            else:
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return self.tls.wrap_socket(sock) if self.tls else sock
        except BaseException:
            sock.close()
            raise


def parse(remotes: str | Iterable[str], default_port: int, tls: TlsFiles) -> list[Remote]:
    try:
        text = remotes if isinstance(remotes, str) else ",".join(remotes)
    except TypeError:
        raise BadRemoteError(f"a remote is text, {_FORMS}, not {remotes!r}") from None
    pieces = (piece.strip(" \t\r\n\"'") for piece in _SEPARATOR.split(text))
    unique = [piece for piece in dict.fromkeys(pieces) if piece]
    if not unique:
        raise BadRemoteError(f"no remote in {text!r}: expected {_FORMS}")
    addresses = [_address(piece, default_port) for piece in unique]
    return [
        Remote(piece, address, tls.context(piece) if piece.startswith("ssl:") else None)
        for piece, address in zip(unique, addresses, strict=True)
    ]


def _address(remote: str, default_port: int) -> str | tuple[str, int]:
    scheme, _, rest = remote.partition(":")
    if scheme == "unix" and rest and "\0" not in rest:
        return _socket_path(rest)
    match = _ADDRESS.fullmatch(rest)
    if scheme not in ("tcp", "ssl") or not match:
        hint = "; an IPv6 address goes in [brackets]" if rest.count(":") > 1 else ""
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
        raise BadRemoteError(f"malformed remote {remote!r}: {error}") from None
    return match["ipv6"] or match["host"], port


def _socket_path(name: str) -> str:
    """A relative name is looked for here, and then where OVN and Open vSwitch keep sockets."""
    folders = (".", *(os.environ.get(name) or usual for name, usual in _RUN_DIRECTORIES.items()))
    paths = [os.path.abspath(os.path.join(folder, name)) for folder in folders]
    return next(filter(os.path.exists, paths), paths[0])


def describe(error: BaseException) -> str:
    """An exception as a few words, without errno numbers or OpenSSL's source lines."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"the server's certificate is not trusted ({error.verify_message})"
    if isinstance(error, ssl.SSLError):
        return (getattr(error, "reason", None) or "not valid PEM").replace("_", " ").lower()
    if isinstance(error, TimeoutError):
        return "no answer in time"
    return getattr(error, "strerror", None) or str(error)
