"""Installs what `make dist` has built as users would, each time in an empty environment.

python -m tests.installs
"""

import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from tests.pages import commands_under, examples_in

ROOT = Path(__file__).parent.parent.absolute()
DIST, GUIDE = ROOT / "dist", ROOT / "docs/install.md"


class Environment:
    def __init__(self, folder, python=sys.executable):
        self.folder = Path(tempfile.mkdtemp(dir=folder))
        (self.folder / "dist").symlink_to(DIST)
        subprocess.run([python, "-m", "venv", self.folder / "venv"], check=True)

    def run(self, script, stdin="", **variables):
        inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        path = f"{self.folder}/venv/bin:{os.environ['PATH']}"
        done = subprocess.run(
            ["bash", "-ec", script],
            cwd=self.folder,
            env=inherited | {"PATH": path} | variables,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=1200,
        )
        assert done.returncode == 0, f"{script}\n{done.stdout}\n{done.stderr}"
        return done.stdout

    def check(self, name, accelerated, examples=slice(None)):
        form = self.run("python -c 'import rwcache; print(rwcache.accelerated)'")
        assert form == f"{accelerated}\n", (name, form)
        for program, output in examples_in(ROOT / "README.md")[examples]:
            assert self.run("python", stdin=program) == output, (name, program)
        print(f"{name}: fine", flush=True)


def interpreter_for(wheel):
    abi = wheel.name.split("-")[3]
    if abi in ("none", f"cp3{sys.version_info.minor}"):
        return sys.executable
    fetched = ROOT / f".pythons/3.{abi[3:]}/bin/python"
    return fetched if fetched.exists() else f"python3.{abi[3:]}"


def wheels(folder):
    for wheel in sorted(DIST.glob("*.whl")):
        place = Environment(folder, interpreter_for(wheel))
        place.run(f"pip install --no-compile dist/{wheel.name}")
        tiny = "--quick --duration 0.1 --repeats 1 --strategy copy,rwcache"
        assert "Lock or copy?" in place.run(f"python -m benchmarks.contention {tiny}")
        assert "OvnAgentDown" in place.run("rwcache exporter --print-rules")
        pure = "python -c 'import rwcache; print(rwcache.accelerated)'"
        assert place.run(pure, RWCACHE_PURE_PYTHON="1") == "False\n"
        place.check(wheel.name, accelerated="manylinux" in wheel.name)


def sdist_without_a_compiler(folder):
    place = Environment(folder)
    (sdist,) = DIST.glob("*.tar.gz")
    with tarfile.open(sdist) as archive:
        assert any(name.endswith("docs/guide/share.md") for name in archive.getnames())
    place.run(f"pip install 'dist/{sdist.name}[test]'", CC=str(place.folder / "no-compiler"))
    place.check("The sdist, without a compiler", accelerated=False)
    place.run(f"tar xf dist/{sdist.name}; cd rwcache-*/; pytest tests/unit --schedules 30")
    print("Its unit tests: fine", flush=True)


def everything(folder):
    place = Environment(folder)
    place.run(commands_under(GUIDE, "With everything") + "python -c 'import rwcache.prometheus'")
    place.check("With everything", accelerated=True)


def beside_neutron(folder):
    place = Environment(folder)
    shutil.copy(ROOT / "tests/neutron/pins/28.txt", place.folder / "upper-constraints.txt")
    place.run("pip install --no-compile --constraint upper-constraints.txt neutron")
    before = set(place.run("pip freeze").splitlines())
    place.run(commands_under(GUIDE, "Into a Neutron image or virtualenv"))
    assert before < set(place.run("pip freeze").splitlines())
    place.check("Beside Neutron", accelerated=True)


def from_a_wheelhouse(folder):
    *build, install = commands_under(GUIDE, "With no network or compiler").splitlines()
    builder, target = Environment(folder), Environment(folder)
    builder.run("\n".join(build))
    shutil.copytree(builder.folder / "wheelhouse", target.folder / "wheelhouse")
    target.run(install, CC=str(target.folder / "no-compiler"))
    target.check("From a wheelhouse", accelerated=True)


def core_alone(folder):
    place = Environment(folder)
    place.run(commands_under(GUIDE, "The lock and the cache alone"))
    assert len(place.run("pip freeze").splitlines()) <= 3
    place.check("The core alone", accelerated=True, examples=slice(1, None))


if __name__ == "__main__":
    for case in (
        wheels,
        sdist_without_a_compiler,
        everything,
        beside_neutron,
        from_a_wheelhouse,
        core_alone,
    ):
        with tempfile.TemporaryDirectory() as name:
            case(name)
