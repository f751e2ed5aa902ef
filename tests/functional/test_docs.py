"""Runs the examples in the README and in docs/."""

import re
import shlex

import pytest

from benchmarks.contention import flags
from rwcache.ovn.sandbox import Sandbox
from tests.support import ROOT, python

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# A Python example is a whole program. The text block right after it is what it prints.
EXAMPLE = re.compile(r"```python\n(.*?)```(?:\s*```text\n(.*?)```)?", re.DOTALL)
EXAMPLES = [
    pytest.param(*match.groups(""), id=f"{page.name}-{number}")
    for page in PAGES
    for number, match in enumerate(EXAMPLE.finditer(page.read_text()))
]


def commands(prefix):
    blocks = (b for page in PAGES for b in re.findall(r"```sh\n(.*?)```", page.read_text(), re.S))
    lines = (line for block in blocks for line in block.replace("\\\n", " ").splitlines())
    return [shlex.split(line[len(prefix) :], True) for line in lines if line.startswith(prefix)]


@pytest.mark.parametrize(("program", "output"), EXAMPLES)
def test_an_example_prints_what_the_page_says(program, output):
    done = python("-c", program)
    assert (done.returncode, done.stdout) == (0, output), done.stderr


def test_the_examples_pass_strict_mypy(tmp_path):
    pytest.importorskip("mypy")
    for example in EXAMPLES:
        name = re.sub(r"\W", "_", example.id)
        (tmp_path / f"{name}.py").write_text(example.values[0])
    files = [*tmp_path.glob("*.py"), ROOT / "tests/data/typed_use.py"]
    options = ("--config-file", ROOT / "pyproject.toml", "--cache-dir", ROOT / ".mypy_cache/docs")
    done = python("-m", "mypy", "--strict", *options, *files, MYPYPATH=str(ROOT))
    assert done.returncode == 0, done.stdout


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
    targets = re.findall(r"\]\(([^)#:]+)[)#]", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
