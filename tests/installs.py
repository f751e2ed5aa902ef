"""Installs the last commit as users would, and runs the benchmark elsewhere.

python -m tests.installs changes the environment that it runs in, so it is meant for one of tox's.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

URL = f"git+{Path(__file__).parent.parent.absolute().as_uri()}"


def python(*arguments, cwd, **variables):
    command = [sys.executable, *map(str, arguments)]
    options = {"cwd": cwd, "env": os.environ | variables, "stdout": subprocess.PIPE, "timeout": 600}
    return subprocess.run(command, check=True, text=True, **options).stdout


def check(origin, has_compiler, folder):
    compiler = {} if has_compiler else {"CC": str(folder / "no-compiler")}
    wanted = URL
    if origin == "wheel":
        python(
            "-m", "pip", "wheel", "-q", "--no-cache-dir", "--no-deps", URL, cwd=folder, **compiler
        )
        (wanted,) = folder.glob("*.whl")
    python("-m", "pip", "uninstall", "-q", "--yes", "rwcache", cwd=folder)
    python("-m", "pip", "install", "-q", "--no-cache-dir", wanted, cwd=folder, **compiler)
    form = python("-c", "import rwcache; print(rwcache.accelerated)", cwd=folder)
    assert form == f"{has_compiler}\n", form
    source = "memory" if origin == "wheel" else "ovsdb"
    report = python("-m", "benchmarks.contention", "--quick", "--source", source, cwd=folder)
    assert "Lock or copy?" in report, report
    assert "OvnAgentDown" in python("-m", "rwcache", "exporter", "--print-rules", cwd=folder)
    print(f"From a {origin}, {'with' if has_compiler else 'without'} a compiler: fine", flush=True)


if __name__ == "__main__":
    for origin in ("wheel", "git URL"):
        for has_compiler in (True, False):
            with tempfile.TemporaryDirectory() as name:
                check(origin, has_compiler, Path(name))
