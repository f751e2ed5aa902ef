"""Stored results: those of every release open, and a bad file is one line that names it."""

import copy
import json
import re

import pytest

from benchmarks.contention import stored
from benchmarks.contention.output import report, verdict
from tests.support import ROOT, python

# Both are exactly as the first release wrote them.
SMALL = ROOT / "tests/data/results-without-sweeps.json"
SWEPT = ROOT / "tests/data/results-with-sweeps.json"
SECOND = ROOT / "tests/data/results-0.2.0.json"  # likewise
THIRD = ROOT / "tests/data/results-1.0.0.json"  # likewise
FOURTH = ROOT / "tests/data/results-2.0.0.json"  # likewise
ABSENT = object()
ODD_VALUES = [ABSENT, None, True, 0, -1, 1.5, 1e308, 10**400, float("nan"), "", "\ud800$", [], {}]


def bench(*arguments):
    return python("-m", "benchmarks.contention", *arguments)


def places(value, path=()):
    """Every path in a document, through the first item of each list."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(min(len(value), 1)):
            yield (*path, key)
            yield from places(value[key], (*path, key))


def changed(document, path, value):
    document = inner = copy.deepcopy(document)
    for key in path[:-1]:
        inner = inner[key]
    if value is ABSENT:
        del inner[path[-1]]
    else:
        inner[path[-1]] = value
    return document


def test_results_of_the_first_release_open_with_their_sweeps():
    done = bench("--load", SWEPT, "--compare", SMALL)
    assert (done.returncode, done.stderr) == (0, "")
    assert "sweep: readers" in done.stdout
    assert "sweep: backends" in done.stdout
    assert done.stdout.count("Lock or copy?") == 2  # it has a second interpreter
    assert "The runs have no case in common." in done.stdout


def test_results_of_the_first_release_show_their_figures():
    done = bench("--load", SMALL, "--compare", SMALL)
    assert re.search(r"by-id +lock +2.\d+M +48.5 +copy +2.3M +12 +loss", done.stdout)
    assert "Warning" not in done.stdout


def test_results_of_the_first_release_can_be_drawn(tmp_path):
    pytest.importorskip("matplotlib")
    page, plot = tmp_path / "page.html", tmp_path / "plot.png"
    done = bench("--load", SWEPT, "--report", page, "--plot", plot)
    assert (done.returncode, done.stderr) == (0, "")
    assert page.read_text().count("<img") == 4
    assert plot.read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("path", [SECOND, THIRD, FOURTH], ids=lambda path: path.name)
def test_results_of_later_releases_open_whole(tmp_path, path):
    done = bench("--load", path, "--compare", SMALL, "--json", tmp_path / "again.json")
    assert (done.returncode, done.stderr) == (0, "")
    assert re.search(r"api +lock +\d+%", done.stdout)
    assert json.loads((tmp_path / "again.json").read_text()) == json.loads(path.read_text())


def test_the_key_of_a_plot_names_only_what_the_plot_has():
    plots = pytest.importorskip("benchmarks.contention.output.plots")
    document = stored.load(THIRD)
    bars, dots = "Each panel of bars has its own scale.", "Dots are on a log scale."
    assert plots.main(document).get_supxlabel() == f"{bars} {dots}"
    for probe in document["probes"]:
        probe["lag_ms"]["count"] = 1
    assert plots.main(document).get_supxlabel() == bars
    document["results"][0]["samples"] *= 2
    assert "Thin lines span repeats." in plots.overview(document["results"]).get_supxlabel()


def test_a_file_that_another_tool_has_saved_again_reads_the_same(tmp_path):
    document = json.loads(SMALL.read_text(), parse_int=float)
    document["machine"]["system"] = "Zo\xebux x86_64"
    saved = tmp_path / "saved.json"
    saved.write_text(json.dumps(document, indent=2), encoding="utf-8-sig", newline="\r\n")
    shown = [
        python("-m", "benchmarks.contention", "--load", path, PYTHONIOENCODING="ascii").stdout
        for path in (saved, SMALL)
    ]
    assert shown[0].replace("Zo\\xeb", "Lin") == shown[1] != ""


def test_a_wrong_result_is_marked_and_never_wins():
    document = stored.load(SMALL)
    theirs, ours = document["results"]
    ours["lag_ms"]["p99"], ours["torn"] = 1, 1
    assert verdict.answer(document)[1].rows[0][2::5] == ["!2.45M", "loss"]
    ours["torn"], theirs["errors"] = 0, 1
    assert verdict.answer(document)[1].rows[0][5:] == ["!2.3M", "12", "win"]


@pytest.mark.parametrize("flag", ["--load", "--compare"])
@pytest.mark.parametrize(
    ("key", "value", "reason"),
    [
        ("sweeps", [], "$.sweeps is not an object"),
        ("settings", None, "$.settings is not an object"),
        ("results", [{}], "$.results[0] lacks source"),
        ("results", [], "it has an empty list of results or samples"),
        ("format", 2, "it has format 2, and we read only 1"),
    ],
)
def test_the_bad_one_of_two_files_is_named(tmp_path, flag, key, value, reason):
    bad = tmp_path / "bad.json"
    bad.write_text(json.dumps(json.loads(SMALL.read_text()) | {key: value}))
    done = bench("--load", SMALL, "--compare", SMALL, flag, bad)
    assert (done.returncode, done.stdout) == (2, "")
    (line,) = done.stderr.splitlines()
    assert line.endswith(f"cannot use {bad} as benchmark results: {reason}")


@pytest.mark.parametrize(
    "data",
    [b"", b"[]", b"null", b"{}", b"\xff\x00\xfe", b"[" * 100_000, SMALL.read_bytes()[:900]],
    ids=lambda data: repr(data[:5]),
)
def test_what_is_no_document_is_refused(tmp_path, data):
    (tmp_path / "bad.json").write_bytes(data)
    with pytest.raises(ValueError, match=r"cannot use .*bad\.json"):
        stored.load(tmp_path / "bad.json")


def test_any_one_odd_value_is_refused_or_shown(tmp_path, capsys):
    good = stored.load(SMALL)
    whole = good | {"sweeps": {"rate": good["results"][:1]}, "warnings": ["noisy"]}
    whole["probes"] = [good["results"][0] | {"requests": 1}]
    whole = json.loads(json.dumps(whole | {"other_pythons": [good]}))
    file, refusals, shown = tmp_path / "odd.json", [], 0
    for path in places(whole):
        # The same code checks a result wherever it is, so deep in the copies one value will do.
        repeated = path[0] in ("sweeps", "probes", "other_pythons") and len(path) > 3
        for value in [None] if repeated else ODD_VALUES:
            file.write_text(json.dumps(changed(whole, path, value)))
            try:
                document = stored.load(file)
            except ValueError as error:
                refusals.append(str(error))
                continue
            assert value is not None, path
            report.show(document, details=True)
            report.compare(document, good)
            report.compare(good, document)
            shown += 1
    assert shown
    assert all(refusal.startswith(f"cannot use {file} ") for refusal in refusals)
    assert "\ud800" not in capsys.readouterr().out


def test_zeros_and_odd_names_can_be_drawn(tmp_path):
    pytest.importorskip("matplotlib")
    document = stored.load(SMALL)
    for result in document["results"]:
        result |= {"strategy": "$\\frac$\ud800", "workload": "<b>$^$" * 50, "rate": 0}
        for figures in (result, *result["samples"]):
            figures |= {"reads_per_s": 0, "lag_ms": {"p50": 0, "p99": 0, "max": 0}}
    document["sweeps"] = {"rate": document["results"]}
    odd, page = tmp_path / "odd.json", tmp_path / "page.html"
    stored.save(document, odd)
    done = bench("--load", odd, "--report", page)
    assert (done.returncode, done.stderr) == (0, "")
    assert "<b>" not in page.read_text()
