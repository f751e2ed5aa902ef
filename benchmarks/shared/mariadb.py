"""A private MariaDB, on a unix socket. On Debian and Ubuntu it is unpacked if it is missing."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from rwcache.ovn.sandbox import _daemons, _programs

_PACKAGES = ("mariadb-server-core", "mariadb-client-core")


@contextlib.contextmanager
def private_mariadb(database: str = "") -> Iterator[str]:
    """Give SQLAlchemy's URL of the server, or of this new and empty database in it."""
    root = Path("/")
    if not shutil.which("mariadbd", path="/usr/sbin"):
        root = _programs.root() / "mariadb"
        _programs.unpack(_PACKAGES, root)
    with contextlib.closing(_daemons.Workspace()) as workspace:
        socket, data = workspace.path / "mysql.sock", workspace.path / "data"
        (data / database).mkdir(parents=True)  # to MariaDB, a folder is a database
        command = [
            str(root / "usr/sbin/mariadbd"),
            "--no-defaults",
            f"--basedir={root / 'usr'}",
            f"--datadir={data}",
            f"--socket={socket}",
            "--skip-networking",
            "--skip-grant-tables",
            "--character-set-server=utf8",
            "--innodb-flush-log-at-trx-commit=0",
            "--innodb-file-per-table=0",  # which makes Neutron's migrations quicker
            *(["--user=root"] if os.geteuid() == 0 else []),
        ]
        environment = _programs.environment(root)
        _daemons.Daemon(
            workspace, "mariadb", command, environment, lambda _: socket.exists()
        ).start()
        yield f"mysql+pymysql://root@/{database}?unix_socket={socket}"
