"""Talks to a sandbox behind the registry's back."""

import contextlib
import itertools
import json
import re
import socket

from ovsdbapp.backend.ovs_idl import connection, idlutils

from rwcache.ovn._client.remotes import TlsFiles, parse
from rwcache.ovn.sandbox import _programs
from rwcache.ovn.sandbox._daemons import call, wait_until
from tests.support import PATIENCE, until

METADATA_COUNTER = "neutron:ovn-metadata-sb-cfg"
_serial = itertools.count()


def named(name):
    return [["name", "==", name]]


def insert(table, label=None, **row):
    return {"op": "insert", "table": table, "row": row} | ({"uuid-name": label} if label else {})


def update(table, where=(), **row):
    return {"op": "update", "table": table, "where": where, "row": row}


def set_port(lab, name, **row):
    lab.transact(update("Port_Binding", [["logical_port", "==", name]], **row))


def until_writer_waits(lock):
    """From then on, updates pile up. The connection's thread tries the lock too, but moves on."""
    until(lambda: ("rwcache-writer", "write") in lock.statistics().waiters, "the writer to wait")


def select(lab, table, database="sb"):
    query = {"op": "select", "table": table, "where": []}
    return lab.transact(query, database=database)[0]["rows"]


def external_ids(row):
    return dict(row["external_ids"][1])


def delete_row(table, name):
    return {"op": "delete", "table": table, "where": named(name)}


def set_option(lab, name, key, value):
    """In a Chassis's other_config."""
    mutations = [["other_config", "insert", ["map", [[key, value]]]]]
    lab.transact({"op": "mutate", "table": "Chassis", "where": named(name), "mutations": mutations})


def chassis_uuid(lab, name):
    return next(row["_uuid"] for row in select(lab, "Chassis") if row["name"] == name)


def relink(lab, name, host):
    """Insert a new Chassis, and point the orphaned Chassis_Private at it."""
    with lab.transaction() as changes:
        changes.add_chassis(name, host=host)
        reference = changes.operations.pop()["row"]["chassis"]
        changes.operations.append(
            {
                "op": "update",
                "table": "Chassis_Private",
                "where": named(name),
                "row": {"chassis": reference},
            }
        )


def settle(lab, *registries):
    """Return once every earlier transaction shows: updates arrive in order."""
    marker = f"marker-{next(_serial)}"
    lab.add_chassis(marker)
    until(lambda: all(marker in registry for registry in registries), "the marker")
    lab.remove_chassis(marker)
    until(lambda: not any(marker in registry for registry in registries), "the marker to go")


def listen(lab, target, server="sb"):
    lab.daemons[server].control("ovsdb-server/add-remote", target)


def listen_on_port(lab, scheme, address="127.0.0.1", server="sb"):
    """The server picks the port. Return the remote."""
    log = lab.daemons[server].log
    known = len(log.read_text())
    listen(lab, f"p{scheme}:0:{address}", server)
    port = until(lambda: re.search(r"listening on port (\d+)", log.read_text()[known:]))[1]
    return f"{scheme}:{address}:{port}"


def side_door(lab):
    """A second socket to the Southbound server, which `outage` can shut."""
    listen(lab, f"punix:{lab.directory}/side.sock")
    wait_until(lambda: call(lab.directory / "side.sock", "list_dbs"), "the socket to listen")
    return f"unix:{lab.directory}/side.sock"


def read_only_door(lab):
    """A socket to the Southbound server on which it refuses every change."""
    path = lab.directory / "read-only.sock"
    row = {"target": f"punix:{path}", "read_only": True}
    link = {"connections": ["named-uuid", "door"]}
    lab.transact(
        {"op": "insert", "table": "Connection", "row": row, "uuid-name": "door"},
        {"op": "update", "table": "SB_Global", "where": [], "row": link},
    )
    listen(lab, "db:OVN_Southbound,SB_Global,connections")
    wait_until(lambda: call(path, "list_dbs"), "the socket to listen")
    return f"unix:{path}"


@contextlib.contextmanager
def outage(lab, is_connected):
    lab.daemons["sb"].control("ovsdb-server/remove-remote", f"punix:{lab.directory}/side.sock")
    until(lambda: not is_connected(), "the disconnect")
    yield
    side_door(lab)
    until(is_connected, "the reconnect")


def listen_with_probes(lab, milliseconds):
    """Return a remote on which the server probes a silent client after that time."""
    row = {"target": "ptcp:0:127.0.0.1", "inactivity_probe": milliseconds}
    lab.transact(
        insert("Connection", "c", **row), update("SB_Global", connections=["named-uuid", "c"])
    )
    listen(lab, "db:OVN_Southbound,SB_Global,connections")
    log = lab.daemons["sb"].log
    return "tcp:127.0.0.1:" + until(lambda: re.search(r"on port (\d+)", log.read_text()))[1]


def proxy(threads, path, remote, up=lambda data: [data], down=lambda data: [data]):
    """Give a way to a real server. `up` and `down` say in which pieces data is passed on."""

    def relay(source, target, pieces):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 20):
                for piece in pieces(data):
                    target.sendall(piece)
        with contextlib.suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)

    def serve(client):
        with client, parse(remote, 0, TlsFiles())[0].open(4 * PATIENCE) as server:
            back = threads.start(relay, server, client, down)
            relay(client, server, up)
            back.result(PATIENCE)

    return serving(threads, path, serve)


@contextlib.contextmanager
def serving(threads, path, serve):
    """Give a remote on which `serve(client)` runs for each client."""

    def accept():
        with contextlib.suppress(OSError):
            while True:
                threads.start(serve, listener.accept()[0])

    with socket.create_server(str(path), family=socket.AF_UNIX) as listener:
        accepting = threads.start(accept)
        try:
            yield f"unix:{path}"
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            accepting.result(PATIENCE)


def serve_schema(lab, name, edit):
    """Start a further Southbound server, with a changed schema."""
    schema = call(lab.directory / "sb.sock", "get_schema", "OVN_Southbound")
    edit(schema)
    path = lab.directory / f"{name}.ovsschema"
    path.write_text(json.dumps(schema))
    lab._tool("create", f"{name}.db", str(path))
    lab._serve(name)
    return lab.remote(name)


def convert(lab, table, column, kind, *, new_version=True):
    """Give a column another type while the server runs, or with None remove it."""
    path = lab.directory / f"{lab.leader()}.sock"
    schema = call(path, "get_schema", "OVN_Southbound")
    schema.pop("cksum", None)
    schema["tables"][table]["columns"][column] = {"type": kind}
    if kind is None:
        del schema["tables"][table]["columns"][column]
    if new_version:
        schema["version"] = f"{int(schema['version'].split('.')[0]) + 1}.0.0"
    (file := lab.directory / "converted.json").write_text(json.dumps(schema))
    command = (_programs.program("ovsdb-client"), "convert", f"unix:{path}", str(file))
    _programs.run(*command, env=_programs.environment(_programs.root()))


def issue(authority, folder, name, **validity):
    """Write a key, its certificate and the CA's, and return them as arguments for `connect`."""
    certificate = authority.issue_cert(name, **validity)
    files = {key: folder / f"{name}-{key}.pem" for key in ("private_key", "certificate", "ca_cert")}
    certificate.private_key_pem.write_to_path(files["private_key"])
    certificate.cert_chain_pems[0].write_to_path(files["certificate"])
    authority.cert_pem.write_to_path(files["ca_cert"])
    return files


def serve_tls(lab, files, server="sb"):
    """Restart a server with TLS, on a port that it keeps from now on. Return the remote."""
    remote = listen_on_port(lab, "tcp", server=server).replace("tcp:", "ssl:")
    options = [f"--{key.replace('_', '-')}={path}" for key, path in files.items()]
    lab.daemons[server].stop()
    lab._serve(server, f"--remote=pssl:{remote.split(':')[-1]}:127.0.0.1", *options)
    return remote


def tls_server(lab, folder):
    """Return a remote that speaks TLS, the client's files, and the same from another CA."""
    import trustme

    authority = trustme.CA()
    remote = serve_tls(lab, issue(authority, folder, "server"))
    return remote, issue(authority, folder, "client"), issue(trustme.CA(), folder, "stranger")


def southbound_servers(lab):
    return [name for name in lab.daemons if name.startswith("sb")]


def back_up(lab):
    """Return a copy of each Southbound server's file."""
    servers = southbound_servers(lab)
    for name in servers:
        lab.daemons[name].pause()
    copies = {name: (lab.directory / f"{name}.db").read_bytes() for name in servers}
    for name in servers:
        lab.daemons[name].resume()
    return copies


def restore(lab, copies):
    for name in copies:
        lab.daemons[name].kill()
    for name, content in copies.items():
        (lab.directory / f"{name}.db").write_bytes(content)
        lab.daemons[name].start()


@contextlib.contextmanager
def application(remote, database, *tables, kind=connection.OvsdbIdl):
    """Give a started ovsdbapp Connection, such as an application has."""
    helper = idlutils.get_schema_helper(remote, database)
    for table in tables:
        helper.register_table(table)
    link = connection.Connection(kind(remote, helper), PATIENCE)
    link.start()
    try:
        yield link
    finally:
        link.stop(PATIENCE)
