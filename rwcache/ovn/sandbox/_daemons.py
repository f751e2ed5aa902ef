"""Child processes that never outlive their owner."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from rwcache.ovn._client.jsonrpc import Client, RpcError
from rwcache.ovn._client.remotes import Remote
from rwcache.ovn.errors import SandboxError

PATIENCE = 60.0
_POLL = 0.005

# Waits for its input to close, as it does however the owner dies; then ends its process group.
_REAPER = 'read _; trap "" TERM; kill -CONT 0; kill -TERM 0; sleep 1; rm -rf -- "$1"; kill -KILL 0'


def call(socket_path: Path, method: str, *params: object, timeout: float = PATIENCE) -> Any:
    try:
        with Client(Remote(f"unix:{socket_path}", str(socket_path)), timeout) as client:
            return client.call(method, *params)
    except (OSError, ValueError, RpcError) as error:
        raise SandboxError(f"{method} failed on {socket_path.name}: {error}") from error


def wait_until(done: Callable[[], Any], what: str) -> Any:
    """Return its answer. A daemon that is still starting refuses to talk, and so is not done."""
    deadline = time.monotonic() + PATIENCE
    while True:
        try:
            if answer := done():
                return answer
        except SandboxError:
            pass
        if time.monotonic() > deadline:
            raise SandboxError(f"gave up waiting for {what}")
        time.sleep(_POLL)


class Workspace:
    """A temporary folder and a process group, which go together."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="rwcache-"))
        if len(os.fsencode(self.path)) > 60:  # a unix socket's whole path has 107 bytes at most
            self.path.rmdir()
            self.path = Path(tempfile.mkdtemp(prefix="rwcache-", dir="/tmp"))
        self.daemons: dict[str, Daemon] = {}
        self._owner = os.getpid()
        self._reaper = subprocess.Popen(
            ["/bin/sh", "-c", _REAPER, "rwcache-reaper", str(self.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )

    def spawn(
        self, command: Sequence[str], env: dict[str, str], log: Path
    ) -> subprocess.Popen[bytes]:
        if self._reaper.returncode is not None:
            raise SandboxError("the sandbox is closed")
        with log.open("ab") as output:
            return subprocess.Popen(
                command,
                env=env,
                cwd=self.path,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                process_group=self._reaper.pid,
            )

    def close(self) -> None:
        if os.getpid() != self._owner or self._reaper.returncode is not None:
            return
        os.killpg(self._reaper.pid, signal.SIGKILL)  # still our child, so the id is still ours
        for daemon in self.daemons.values():
            daemon.kill()
        self._reaper.communicate()
        shutil.rmtree(self.path, ignore_errors=True)


class Daemon:
    """One of a sandbox's programs. It can be ended and started again, and keeps its files."""

    def __init__(
        self,
        workspace: Workspace,
        name: str,
        command: Sequence[str],
        env: dict[str, str],
        is_ready: Callable[["Daemon"], object],
    ) -> None:
        self.name = name
        self.log = workspace.path / f"{name}.log"
        self._workspace = workspace
        self._command = command
        self._env = env
        self._is_ready = is_ready
        self._process: subprocess.Popen[bytes] | None = None
        workspace.daemons[name] = self

    @property
    def pid(self) -> int | None:
        """None unless it is running."""
        process = self._process
        return process.pid if process and process.poll() is None else None

    def start(self) -> None:
        """Return once it answers."""
        if self.pid is not None:
            return
        self._process = self._workspace.spawn(self._command, self._env, self.log)
        wait_until(lambda: self.pid is None or self._is_ready(self), f"{self.name} to start")
        if self.pid is None:
            last_words = " ".join(self.log.read_text(errors="replace").splitlines()[-3:])
            raise SandboxError(f"{self.name} did not start: {last_words}")

    def stop(self) -> None:
        """End it cleanly. A controller takes its chassis out of the database."""
        if self._process is not None and self.pid is not None:
            self.resume()
            self.control("exit")
            wait_until(lambda: self.pid is None, f"{self.name} to exit")

    def kill(self) -> None:
        """End it with SIGKILL, as a crash would."""
        if self._process is not None:
            self._process.kill()
            self._process.wait()

    def restart(self) -> None:
        """Stop it cleanly and start it again, as an upgrade would."""
        self.stop()
        self.start()

    def pause(self) -> None:
        """Freeze it, with its sockets open."""
        self._signal(signal.SIGSTOP)

    def resume(self) -> None:
        """Let it go on after `pause`."""
        self._signal(signal.SIGCONT)

    def control(self, command: str, *arguments: str) -> str:
        """Run a command as ovs-appctl would."""
        folder = Path(self._env["OVS_RUNDIR"])
        sockets = list(folder.glob(f"*.{self.pid}.ctl"))
        if not sockets:
            raise SandboxError(f"{self.name} is not running")
        return call(sockets[0], command, *arguments) or ""

    def _signal(self, number: int) -> None:
        if self._process is not None:
            self._process.send_signal(number)
