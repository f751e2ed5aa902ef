"""Talks to a sandbox behind the registry's back."""

import contextlib
import itertools
import json
import re

from rwcache.ovn.sandbox._daemons import call
from tests.support import until

METADATA_COUNTER = "neutron:ovn-metadata-sb-cfg"
_serial = itertools.count()


def named(name):
    return [["name", "==", name]]


def select(lab, table, database="sb"):
    query = {"op": "select", "table": table, "where": []}
    return lab.transact(query, database=database)[0]["rows"]


def external_ids(row):
    return dict(row["external_ids"][1])


def delete_row(table, name):
    return {"op": "delete", "table": table, "where": named(name)}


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
    until((lab.directory / "side.sock").exists)
    return f"unix:{lab.directory}/side.sock"


@contextlib.contextmanager
def outage(lab, is_connected):
    lab.daemons["sb"].control("ovsdb-server/remove-remote", f"punix:{lab.directory}/side.sock")
    until(lambda: not is_connected(), "the disconnect")
    yield
    side_door(lab)
    until(is_connected, "the reconnect")


def serve_schema(lab, name, edit):
    """Start a further Southbound server, with a changed schema."""
    schema = call(lab.directory / "sb.sock", "get_schema", "OVN_Southbound")
    edit(schema)
    path = lab.directory / f"{name}.ovsschema"
    path.write_text(json.dumps(schema))
    lab._tool("create", f"{name}.db", str(path))
    lab._serve(name)
    return lab.remote(name)


def tls_server(lab, folder):
    """Return a remote that speaks TLS, the client's files, and the same from another CA."""
    import trustme

    def issue(authority, name):
        certificate = authority.issue_cert(name)
        files = {
            key: folder / f"{name}-{key}.pem" for key in ("private_key", "certificate", "ca_cert")
        }
        certificate.private_key_pem.write_to_path(files["private_key"])
        certificate.cert_chain_pems[0].write_to_path(files["certificate"])
        authority.cert_pem.write_to_path(files["ca_cert"])
        return files

    authority = trustme.CA()
    options = [
        f"--{key.replace('_', '-')}={path}" for key, path in issue(authority, "server").items()
    ]
    lab.daemons["sb"].stop()
    lab._serve("sb", *options)
    return listen_on_port(lab, "ssl"), issue(authority, "client"), issue(trustme.CA(), "stranger")
