"""What can go wrong between us and OVN. Each message names the cause and the remote."""


class OvnError(Exception):
    """The base of every error here."""


class BadRemoteError(OvnError, ValueError):
    """A remote is not of the form unix:PATH, tcp:HOST:PORT or ssl:HOST:PORT."""


class UnreachableError(OvnError, ConnectionError):
    """No server answered in time, or the first load has not come yet.

    So is an answer that is not JSON-RPC, or is beyond the limits: 1 GiB for a message, 16 MiB for a
    schema, and nesting 100 deep.
    """


class WrongDatabaseError(OvnError):
    """The server has another database than the one that was asked for."""


class SchemaError(OvnError):
    """The database lacks a table or column that is needed, or a condition does not fit it."""


class TlsError(OvnError):
    """A key, certificate or CA file is unusable, or one side rejected the other."""


class OperationError(OvnError):
    """A change to the database failed. After a timeout it may still have been made."""


class RefusedError(OperationError):
    """The server has turned a change down, so it has surely not been made."""


class ClosedError(OperationError):
    """The site or mirror has been closed, so it will never change again."""


class InUseError(OperationError):
    """A chassis was not deleted, because ports or routers depend on it."""


class ForkedError(OvnError):
    """A site or mirror came through fork() without its threads, so it would never change again."""


class SandboxError(OvnError):
    """The sandbox could not find, start or talk to one of OVN's programs."""
