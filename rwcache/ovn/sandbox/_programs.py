"""Finds OVN's programs, and on Debian and Ubuntu unpacks them if they are missing.

Installing the packages would start system services, and need root.
"""

import logging
import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from oslo_concurrency import lockutils, processutils

from rwcache.ovn.errors import SandboxError

LOG = logging.getLogger("rwcache.ovn.sandbox")

PACKAGES = ("openvswitch-common", "openvswitch-switch", "ovn-central", "ovn-common", "ovn-host")
_PROGRAM_FOLDERS = ("usr/bin", "usr/sbin", "usr/lib/openvswitch-switch", "usr/local/sbin")
_SCHEMA_FOLDERS = ("share/ovn", "share/openvswitch")
_ADVICE = (
    "install Open vSwitch and OVN (Fedora: dnf install openvswitch ovn-central ovn-host; "
    f"Debian and Ubuntu: {' '.join(PACKAGES)}) and put their programs on PATH"
)


def root() -> Path:
    """Where unpacked packages live."""
    cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("RWCACHE_OVN_ROOT") or Path(cache, "rwcache", "ovn")).absolute()


def program(name: str) -> str:
    folders = [str(base / folder) for base in (Path("/"), root()) for folder in _PROGRAM_FOLDERS]
    return _find(name, os.pathsep.join([os.environ.get("PATH", ""), *folders]), os.X_OK)


def schema(name: str) -> str:
    beside = Path(program("ovsdb-server")).parent.parent
    prefixes = (beside, Path("/usr/local"), Path("/usr"), root() / "usr")
    folders = [str(prefix / folder) for prefix in prefixes for folder in _SCHEMA_FOLDERS]
    return _find(f"{name}.ovsschema", os.pathsep.join(folders), os.R_OK)


def environment(unpacked: Path) -> dict[str, str]:
    """What a program needs in order to find the libraries that were unpacked with it."""
    folders = [*unpacked.glob("usr/lib/*-linux-*"), *unpacked.glob("lib/*-linux-*")]
    paths = [*map(str, folders), os.environ.get("LD_LIBRARY_PATH", "")]
    return {**os.environ, "LD_LIBRARY_PATH": os.pathsep.join(filter(None, paths))}


def run(*command: str, env: dict[str, str] | None = None, cwd: Path | None = None) -> str:
    folder = None if cwd is None else str(cwd)
    try:
        output, _ = processutils.execute(*command, env_variables=env, cwd=folder)
    except processutils.ProcessExecutionError as error:
        complaint = " ".join(str(error.stderr).split())
        raise SandboxError(f"{Path(command[0]).name} failed: {complaint}") from error
    return str(output)


def _find(name: str, folders: str, mode: int) -> str:
    if not shutil.which(name, mode, folders) and shutil.which("apt-get") and shutil.which("dpkg"):
        try:
            unpack(PACKAGES, root())
        except (SandboxError, OSError) as error:
            raise SandboxError(f"cannot fetch OVN ({error}): {_ADVICE}") from error
    found = shutil.which(name, mode, folders)
    if found is None:
        raise SandboxError(f"cannot find {name}: {_ADVICE}")
    return found


def unpack(packages: Sequence[str], target: Path, source: str | None = None) -> None:
    """Unpack Debian packages, and the libraries that they lack here, unless that has been done.

    With `source`, a line as in sources.list, they come from there, with all of their libraries.
    """
    target.mkdir(parents=True, exist_ok=True)
    with lockutils.lock("unpack.lock", external=True, lock_path=str(target), do_log=False):
        if (target / "usr").exists():
            return
        LOG.warning("Unpacking %s into %s (once)", ", ".join(packages), target)
        with tempfile.TemporaryDirectory(dir=target) as folder:
            work = Path(folder)
            _download(packages, work, source)
            for archive in work.glob("*.deb"):
                run("dpkg", "-x", str(archive), str(work / "tree"))
            # `usr` marks the job as done, so it moves last.
            for part in sorted((work / "tree").iterdir(), key=lambda path: path.name == "usr"):
                shutil.rmtree(target / part.name, ignore_errors=True)
                part.rename(target / part.name)


def _download(packages: Sequence[str], work: Path, source: str | None) -> None:
    """Package lists of our own: the system's may be missing or old, and are root's to update."""
    (work / "lists" / "partial").mkdir(parents=True)
    (work / "cache" / "archives" / "partial").mkdir(parents=True)
    settings = [f"Dir::State::Lists={work}/lists", f"Dir::Cache={work}/cache", "Debug::NoLocking=1"]
    if source is not None:
        (work / "parts").mkdir()
        (work / "parts" / "only.list").write_text(source)
        settings += [f"Dir::Etc::SourceParts={work}/parts", "Dir::Etc::SourceList=/dev/null"]
        settings += ["Dir::State::status=/dev/null"]  # as if nothing were installed
    apt = ["apt-get", "-q", *(word for setting in settings for word in ("-o", setting))]
    run(*apt, "update")
    plan = run(*apt, "install", "--simulate", "--no-install-recommends", *packages)
    needed = [line.split()[1] for line in plan.splitlines() if line.startswith("Inst ")]
    libraries = [name for name in needed if name.startswith("lib")]
    run(*apt, "download", *packages, *libraries, cwd=work)
