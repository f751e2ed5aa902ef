"""That the benchmark works and tells the truth. How fast anything is, is no concern here."""

import json
import re

import pytest

from benchmarks.contention import events, strategies
from benchmarks.contention.settings import Cell
from benchmarks.contention.workloads import WORKLOADS, key_for
from benchmarks.shared import scoreboard
from benchmarks.shared.agents import Chassis, population
from tests.support import ROOT, python

SMALL = ("--quick", "--workload", "slow-scan,by-host", "--strategy", "unsafe,copy,rwcache")


def bench(*arguments):
    return python("-m", "benchmarks.contention", *arguments)


@pytest.mark.parametrize("source", ["memory", "ovsdb"])
def test_unsafe_fails_and_rwcache_does_not(tmp_path, source):
    done = bench(*SMALL, "--duration", 0.5, "--source", source, "--json", tmp_path / "out.json")
    assert done.returncode == 0, done.stderr
    assert "dictionary changed size during iteration" in done.stdout
    document = json.loads((tmp_path / "out.json").read_text())
    assert (document["format"], document["settings"]["source"]) == (1, source)
    assert {"python", "gil", "cpus"} <= document["machine"].keys()
    results = {(r["workload"], r["strategy"]): r for r in document["results"]}
    assert results["slow-scan", "unsafe"]["errors"] > 0
    for workload in ("slow-scan", "by-host"):
        ours = results[workload, "rwcache"]
        assert (ours["errors"], ours["torn"], ours["source"]) == (0, 0, source)
        assert ours["reads_per_s"] > 0
        assert 0 < ours["lag_ms"]["p50"] <= ours["lag_ms"]["p99"] <= ours["lag_ms"]["max"]
        assert ours["samples"][0]["raw_lag_ms"]


@pytest.mark.parametrize("name", [name for name in strategies.STRATEGIES if name != "neutron"])
def test_every_strategy_keeps_the_invariant_and_shows_half_a_transaction(name):
    if not strategies.is_installed(name):
        pytest.skip(f"needs {name}")
    cell, chassis = Cell(agents=40, duration=0.2), Chassis(3, counter=0)
    strategy = strategies.STRATEGIES[name](population(cell.chassis))
    for event in events.schedule(cell):
        strategy.apply(event.changes())
    assert all(read(strategy, key_for(workload, chassis)) for workload, read in WORKLOADS.items())
    assert strategy.first_gateway().id == Chassis(9).name
    strategy.apply({chassis.name: chassis.agents()[0]})
    for workload in ("scan", "slow-scan", "by-host"):
        assert not WORKLOADS[workload](strategy, key_for(workload, chassis))


def test_sweeps_the_page_and_a_comparison(tmp_path):
    pytest.importorskip("matplotlib")
    old, page = tmp_path / "old.json", tmp_path / "page.html"
    first = bench(*SMALL, "--duration", 0.02, "--sweep", "rate,causes", "--json", old)
    assert "sweep: rate" in first.stdout, first.stderr
    document = json.loads(old.read_text())
    document["warnings"] = ["<script>\x1b[2J"]
    for result in document["results"]:
        result["reads_per_s"] *= 2
    new = tmp_path / "new.json"
    new.write_text(json.dumps(document), encoding="utf-16")
    done = bench("--load", new, "--compare", old, "--report", page, "--plot", tmp_path / "plot.png")
    assert re.search(r"by-host rwcache .* \+100%", done.stdout), done.stderr
    assert "\x1b" not in done.stdout
    html = page.read_text()
    assert html.count('src="data:image/svg') == html.count("src=") == 3
    assert "<script" not in html
    assert "slow-scan: rwcache reads" in html


def test_stored_results_of_format_1_open():
    done = bench("--load", ROOT / "tests/functional/results-format-1.json")
    assert "rwcache reads" in done.stdout, done.stderr


@pytest.mark.parametrize(
    "arguments",
    [
        "--agents 0",
        "--agents 1000001",
        "--readers -1",
        "--duration nan",
        "--rate 1e6 --duration 100",
        "--strategy fastest",
        "--source ovsdb --writers 2",
        "--json /nowhere/out.json",
        "--compare /nowhere/old.json",
        f"--compare {__file__}",
    ],
)
def test_an_absurd_value_is_one_line(arguments):
    done = bench(*arguments.split(maxsplit=1) if arguments.endswith(".py") else arguments.split())
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)


def test_a_missed_target_is_called_missed(capsys):
    rows = [
        scoreboard.compare("faster", "them", [(1.0, 4.0)], 3),
        scoreboard.compare("costlier", "them", [(2.0, 1.0)], 1.5, at_most=True),
    ]
    assert scoreboard.show(rows) == 1
    assert re.search(r"faster .* 4x .* met\s+costlier .* 2x .* MISSED", capsys.readouterr().out)
