"""Runs the examples in the README and in docs/."""

import importlib
import json
import re
import shlex
import sys

import pytest

from benchmarks.contention import flags
from rwcache.ovn.sandbox import Sandbox
from tests.pages import examples_in
from tests.support import ROOT, python

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
EXAMPLES = [
    pytest.param(*example, id=f"{page.parent.name}-{page.name}-{number}")
    for page in PAGES
    for number, example in enumerate(examples_in(page))
]
RELEASED_EXAMPLES = [
    pytest.param(*example, id=f"{page.name}-{number}")
    for page in sorted(ROOT.glob("tests/data/examples-*.md"))
    for number, example in enumerate(examples_in(page))
]


def commands(prefix):
    blocks = (b for page in PAGES for b in re.findall(r"```sh\n(.*?)```", page.read_text(), re.S))
    lines = (line for block in blocks for line in block.replace("\\\n", " ").splitlines())
    return [shlex.split(line[len(prefix) :], True) for line in lines if line.startswith(prefix)]


@pytest.mark.parametrize(("program", "output"), EXAMPLES + RELEASED_EXAMPLES)
def test_an_example_prints_what_the_page_says(program, output):
    done = python("-c", program)
    assert (done.returncode, done.stdout) == (0, output), done.stderr


@pytest.fixture
def example_files(tmp_path):
    for example in EXAMPLES:
        name = re.sub(r"\W", "_", example.id)
        (tmp_path / f"{name}.py").write_text(example.values[0])
    return list(tmp_path.glob("*.py"))


@pytest.mark.timeout(300)
def test_the_examples_pass_strict_mypy(example_files):
    pytest.importorskip("mypy")
    files = [*example_files, ROOT / "tests/data/typed_use.py"]
    options = ("--config-file", ROOT / "pyproject.toml", "--cache-dir", ROOT / ".mypy_cache/docs")
    done = python("-m", "mypy", "--strict", *options, *files, MYPYPATH=str(ROOT))
    assert done.returncode == 0, done.stdout


@pytest.mark.timeout(300)
def test_the_examples_pass_pyright(example_files, tmp_path):
    pytest.importorskip("pyright")
    (tmp_path / "pyrightconfig.json").write_text(json.dumps({"extraPaths": [str(ROOT)]}))
    options = ("--project", tmp_path, "--pythonpath", sys.executable)
    done = python("-m", "pyright", *options, PYRIGHT_PYTHON_IGNORE_WARNINGS="1")
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_command_line_examples_run():
    with Sandbox(northd=True) as lab:
        lab.start_controller("real-1", host="compute-1")
        # `watch` and `sandbox` run until they are stopped, which test_cli does.
        finite = [words for words in commands("rwcache ") if words[0] not in ("watch", "sandbox")]
        assert len(finite) >= 4
        for words in finite:
            done = python("-m", "rwcache", *words, OVN_SB_DB=lab.sb, OVN_NB_DB=lab.nb)
            assert done.returncode == 0, (words, done.stderr)


def test_the_benchmark_examples_parse(monkeypatch):
    monkeypatch.chdir(ROOT)
    examples = commands("python -m benchmarks.contention ")
    assert examples
    assert all(flags.parser().parse_args(words) for words in examples)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


@pytest.mark.parametrize("module", ["", ".ovn", ".ovn.sandbox", ".neutron", ".prometheus"])
def test_the_reference_has_every_public_name(module):
    text = "".join(page.read_text() for page in ROOT.glob("docs/reference/*.md"))
    shown = set(re.findall(r"\.\. (?:auto\w+|data):: (\w+)", text)) | {"accelerated"}
    assert set(importlib.import_module(f"rwcache{module}").__all__) <= shown
