"""That the benchmark works and tells the truth. How fast anything is, is no concern here."""

import asyncio
import collections
import itertools
import json
import math
import re
import shutil
import time

import pytest

from benchmarks.contention import (
    campaign,
    capacity,
    events,
    flags,
    readers,
    results,
    runner,
    sources,
    stored,
    strategies,
    transactions,
    workloads,
)
from benchmarks.contention.output import measures, tables, verdict
from benchmarks.contention.settings import Cell
from benchmarks.contention.targets import followers, groups, growth, large, ordered
from benchmarks.contention.workloads import WORKLOADS, key_for
from benchmarks.shared import scoreboard
from benchmarks.shared.agents import Chassis, population
from benchmarks.shared.database import filled_sandbox
from benchmarks.shared.processes import in_fresh_process
from rwcache import RWCache, ovn
from tests.support import ROOT, python, until

SMALL = ("--quick", "--workload", "slow-scan,by-host", "--strategy", "unsafe,copy,rwcache")


def bench(*arguments):
    return python("-m", "benchmarks.contention", *arguments)


def parsed(arguments):
    given = flags.parser().parse_args(arguments.split())
    flags.complete(given)
    return given


@pytest.mark.parametrize("source", ["memory", "ovsdb"])
def test_unsafe_fails_and_rwcache_does_not(tmp_path, source):
    done = bench(*SMALL, "--duration", 0.5, "--source", source, "--json", tmp_path / "out.json")
    assert done.returncode == 0, done.stderr
    assert "dictionary changed size during iteration" in done.stdout
    document = json.loads((tmp_path / "out.json").read_text())
    assert (document["format"], document["settings"]["source"]) == (1, source)
    assert {"python", "gil", "cpus"} <= document["machine"].keys()
    found = {(r["workload"], r["strategy"]): r for r in document["results"]}
    assert found["slow-scan", "unsafe"]["errors"] > 0
    for workload in ("slow-scan", "by-host"):
        ours = found[workload, "rwcache"]
        assert (ours["errors"], ours["torn"], ours["source"]) == (0, 0, source)
        assert ours["reads_per_s"] > 0
        assert 0 < ours["lag_ms"]["p50"] <= ours["lag_ms"]["p99"] <= ours["lag_ms"]["max"]
        assert ours["samples"][0]["raw_lag_ms"]
        assert ("late_ms" in ours) == (source == "ovsdb")


@pytest.mark.parametrize("name", strategies.STRATEGIES)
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


@pytest.mark.parametrize("workload", ["scan", "api"])
def test_readers_count_each_torn_read(workload):
    cell = Cell(workload=workload, agents=40, duration=0.1, readers=1)
    half = strategies.Copy(population(cell.chassis)[1:])
    (reader,) = readers.make(cell, half)
    reader.origin, reader.stop_at = time.monotonic() - 5, math.inf
    reader.start()
    try:
        until(lambda: reader.torn >= 5, "torn reads")
    finally:
        reader.wind_up()
        reader.join()
    assert not reader.errors


def probe(road, agents, rate, p99_ms, **more):
    figures = {"read_us": {"p99": p99_ms * 1000}, "lag_ms": {"p99": p99_ms / 2}}
    counts = {"requests": rate, "reads_per_s": rate, "errors": 0, "torn": 0}
    return {"strategy": road, "agents": agents} | figures | counts | more


@pytest.mark.parametrize(
    ("outcomes", "rate"),
    [("++--", 2), ("+-++-", 4), ("++---+", 2), ("+++", 3), ("--", None)],
    ids=["clean", "a stray failure", "a stray success", "no failure", "no success"],
)
def test_the_highest_rate_is_where_successes_turn_into_failures(outcomes, rate):
    probes = [probe("copy", 1, n, 9 if sign == "+" else 10) for n, sign in enumerate(outcomes, 1)]
    best = capacity.highest(probes[::-1], 1, "copy")
    assert (best and best["requests"]) == rate


def test_the_verdict_follows_the_figures_even_where_we_lose():
    rates = {1000: (800, 400, 600, 500), 5000: (10, 20, 60, 50)}
    probes = [
        probe(road, agents, rate, 4 + 2 * (position % 3), unserved=int(rate == 10))
        for agents in rates
        for position, (road, rate) in enumerate(zip(capacity.ROADS, rates[agents], strict=True))
    ]
    (text,) = verdict.answer({"probes": probes, "results": []})
    assert "rwcache bears 600 requests a second, and a copy 800." in text.paragraphs[0]
    assert "rwcache bears 60 requests a second, and a copy under 10." in text.paragraphs[1]


def test_whole_strategies_are_judged_and_each_rival_that_wins_a_figure_is_shown():
    figures = {
        "rwcache": (100, 10),
        "rwcache-version": (50, 100),
        "copy-on-write": (300, 700),
        "copy": (100, 100),
        "mutex": (200, 5),
        "pthread": (105, 50),
    }
    found = [
        probe(name, 1, reads, 2 * lag, workload="scan") for name, (reads, lag) in figures.items()
    ]
    text, table, _ = verdict.answer({"results": found})
    assert table.rows == [
        ["scan", "lock", "100", "10", "copy", "100", "100", "win"],
        ["", "", "", "", "copy-on-write", "300", "700", "trade"],
        ["", "", "", "", "mutex", "200", "5", "loss"],
        ["", "version", "50", "100", "copy", "100", "100", "loss"],
    ]
    assert text.paragraphs[0] == "Rows against a copy: win 1, loss 1, trade 0, draw 0."


def test_a_probe_with_too_few_requests_bears_nothing():
    few, enough = (probe("copy", 1, 50, 1, read_us={"p99": 1, "count": n}) for n in (499, 500))
    assert (capacity.is_borne(few), capacity.is_borne(enough)) == (False, True)


@pytest.mark.parametrize(
    ("count", "headings", "cells"),
    [(500, ["lag p99 (ms)"], "250 495"), (499, ["lag p50 (ms)"], "249 -"), (9, [], "- -")],
)
def test_a_percentile_is_shown_only_with_enough_values(count, headings, cells):
    document = json.loads((ROOT / "tests/data/results-without-sweeps.json").read_text())
    result = document["results"][0] | {"lag_ms": results.percentiles(range(count))}
    assert [measure.heading for measure in measures.delay("lag_ms", [result])] == headings
    (table,) = tables.workloads({"results": [result]})
    at = table.headings.index("lag p50\n(ms)")
    assert table.rows[0][at : at + 2] == cells.split()


def test_repeats_that_are_too_short_for_a_p99_are_pooled():
    cell = Cell(workload="api", strategy="copy", agents=40, duration=0.05, rate=4000)
    (result,) = campaign.run([cell], 3).values()
    lags = sorted(lag for sample in result["samples"] for lag in sample["raw_lag_ms"])
    assert (result["lag_ms"]["count"], result["lag_ms"]["p99"]) == (600, lags[594])


def test_a_run_begins_with_its_verdict_which_is_stored_and_drawn(tmp_path):
    pytest.importorskip("matplotlib")
    path, page = tmp_path / "out.json", tmp_path / "page.html"
    cases = ("--workload", "api", "--agents", 100, "--duration", 0.02)
    done = bench("--quick", "--verdict", *cases, "--json", path)
    assert done.stdout.startswith("\nVerdict\nWith 100 agents"), done.stderr
    assert "with 100 agents..." in done.stderr
    probes = json.loads(path.read_text())["probes"]
    assert min(each["read_us"]["count"] for each in probes) >= 500
    for road in capacity.ROADS:
        own = [each for each in probes if each["strategy"] == road]
        assert 2 <= len(own) <= 5
        for last, then in itertools.pairwise(own):
            assert (then["requests"] > last["requests"]) == capacity.is_borne(last)
    assert bench("--load", path, "--report", page).stdout == done.stdout
    assert page.read_text().count("<img") == 2


@pytest.mark.parametrize(
    ("arguments", "sizes"),
    [
        ("", [1000, 10_000, 100_000]),
        ("--quick", [1000]),
        ("--agents 5000", [5000]),
        ("--no-verdict", []),
        ("--workload scan", []),
        ("--source ovsdb", []),
        ("--strategy copy --verdict", [1000, 10_000, 100_000]),
    ],
)
def test_only_the_plain_run_has_a_verdict_unasked(arguments, sizes):
    assert list(parsed(arguments).sizes) == sizes


def test_the_default_run_has_both_of_our_ways_and_the_polite_copy():
    assert {"rwcache", "rwcache-version", "copy-polite"} <= {*strategies.DEFAULT}


def test_the_default_output_is_one_table_in_sixty_lines_and_a_flag_gives_the_rest(tmp_path):
    document = json.loads((ROOT / "tests/data/results-1.0.0.json").read_text())
    like, borne = document["results"][0], next(filter(capacity.is_borne, document["probes"]))
    grid = parsed("").grid
    document["results"] = [like | {"workload": c.workload, "strategy": c.strategy} for c in grid]
    for result in document["results"]:  # so that every rival has a row
        if result["strategy"] in strategies.OURS:
            result["lag_ms"] = {key: 1000 * value for key, value in like["lag_ms"].items()}
    sized = itertools.product(capacity.SIZES, capacity.ROADS)
    document["probes"] = [borne | {"agents": size, "strategy": road} for size, road in sized]
    document["warnings"] *= 4
    (path := tmp_path / "out.json").write_text(json.dumps(document))
    brief, whole = (bench("--load", path, *more).stdout for more in ([], ["--details"]))
    assert len(brief.splitlines()) <= 60
    assert max(map(len, brief.splitlines())) <= 80
    assert len(re.findall("^─", brief, re.MULTILINE)) == 1
    assert whole.startswith(brief)
    assert all(f"\n{name}: " in whole for name in workloads.DEFAULT)


def test_the_api_workload_has_its_rate_and_mix_whatever_the_strategy():
    cell = Cell(workload="api", agents=40, duration=1, requests=200)
    counted = [request for request in workloads.requests(cell) if request.due >= cell.warm_up]
    mix = collections.Counter(request.workload for request in counted)
    assert mix == {"by-id": 160, "by-host": 20, "scan": 20}
    assert counted == sorted(counted)
    assert counted[-1].due <= cell.warm_up + cell.duration


@pytest.mark.parametrize(("grace", "served"), [(1000, 10), (0, 0)])
def test_a_request_is_late_from_when_it_was_due_even_if_it_is_never_served(grace, served):
    cell = Cell(workload="api", agents=40, duration=0.1, requests=100, readers=1)
    (worker,) = readers.make(cell, strategies.Copy(population(cell.chassis)))
    worker.origin, worker.stop_at = time.monotonic() - 5, time.monotonic() + grace
    worker.run()
    assert (worker.reads, worker.unserved, len(worker.latencies)) == (served, 10 - served, 10)
    assert min(worker.latencies) > 4


@pytest.mark.parametrize(
    ("start", "first_read_ms", "first_event_ms", "first_write_ms"),
    [("together", 0, 0, 0), ("writers-first", 10, 0, 0), ("quiet", 0, 20, 20), ("stall", 0, 0, 20)],
)
def test_the_start_changes_only_the_warm_up(start, first_read_ms, first_event_ms, first_write_ms):
    cell = parsed(f"--start {start} --agents 40 --duration 0.1 --requests 10000").base
    assert workloads.requests(cell)[0].due * 1000 == pytest.approx(first_read_ms, abs=1)
    dues = [event.due for event in events.schedule(cell)]
    assert dues[0] * 1000 == pytest.approx(first_event_ms)
    assert sum(due > cell.warm_up - 1e-9 for due in dues) == 100

    writer = sources.Memory(cell, strategies.Copy(population(cell.chassis)))
    writer.start(time.monotonic())
    writer.finish()
    assert min(lag.due + lag.seconds for lag in writer.lags) * 1000 >= first_write_ms - 1e-6
    with filled_sandbox(cell.chassis) as lab:
        transactions.reset(lab, cell)
        due, _ = next(iter(transactions.plan(lab.sb, cell)))
    assert due * 1000 == pytest.approx(first_write_ms)


def test_the_start_is_shown_and_stored(tmp_path):
    done = bench(*SMALL, "--duration", 0.02, "--start", "stall", "--json", tmp_path / "out.json")
    assert "start stall;" in " ".join(done.stdout.split()), done.stderr
    assert stored.load(tmp_path / "out.json")["settings"]["start"] == "stall"


def test_a_server_that_cannot_keep_the_schedule_is_reported():
    done = bench(
        *("--source", "ovsdb", "--agents", 20, "--rate", 1e6, "--duration", 0.002),
        *("--workload", "api", "--strategy", "rwcache", "--repeats", 1),
    )
    assert "did not commit the events on schedule in 1 of 1 cases" in done.stdout, done.stderr


def test_only_a_missed_schedule_is_a_warning():
    punctual = {"strategy": "copy", "late_ms": {"p99": 1.0, "max": 50.0}, "unserved": 0}
    assert list(campaign.missed_schedules([punctual])) == []
    (warning,) = campaign.missed_schedules([punctual | {"unserved": 3}])
    assert "too fast for copy" in warning


def test_the_events_through_a_server_are_those_of_the_schedule():
    cell = Cell(source="ovsdb", strategy="copy", agents=40, readers=1, rate=1000, duration=0.25)
    expected = strategies.Copy(population(cell.chassis))
    for event in events.schedule(cell):
        expected.apply(event.changes())
    with filled_sandbox(cell.chassis) as lab:
        for _ in range(2):  # the second run meets what the first has left
            transactions.reset(lab, cell)
            sample = in_fresh_process(runner.measure, cell, lab.sb)
            assert sample["lag_ms"]["p50"] > 0
        with ovn.connect(lab.sb) as site:
            found = {
                agent.id: agent.nb_cfg for agent in site.agents if agent.id != transactions.MARKER
            }
    assert found == {agent.id: agent.nb_cfg for agent in expected.table.values()}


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
    assert "No exception and no torn read was seen with" in html


@pytest.mark.parametrize(
    "arguments",
    [
        "--agents 0",
        "--agents 1000001",
        "--readers -1",
        "--duration nan",
        "--rate 1e6 --duration 100",
        "--strategy fastest",
        "--requests 0",
        "--requests 1e6 --duration 100",
        "--source ovsdb --writers 2",
        "--json /nowhere/out.json",
        "--compare /nowhere/old.json",
        f"--compare {__file__}",
    ],
)
def test_an_absurd_value_is_one_line(arguments):
    done = bench(*arguments.split(maxsplit=1) if arguments.endswith(".py") else arguments.split())
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)


def test_a_ratio_says_which_way_it_goes(capsys):
    pairs = [(1.0, 4.0)]
    scoreboard.show([scoreboard.compare("x", "them", pairs, delay=each) for each in (False, True)])
    assert re.findall(r"\S+ as \w+", capsys.readouterr().out) == ["4x as fast", "0.25x as long"]


def test_the_benchmark_of_the_feed_runs():
    parts = "--only=acks,server,load,lookup"
    done = python("-m", "benchmarks.feed", parts, "--rows=60", "--seconds=0.06")
    assert (done.returncode, done.stdout.count("x as fast")) == (0, 5), done.stderr
    assert done.stdout.count("server's CPU") == 2


def targets(*arguments, **variables):
    return python("-m", "benchmarks.contention.targets", *arguments, **variables)


def test_the_ratios_are_measured_on_each_form_that_is_built():
    done = targets("--only", "uncontended", "--repeats", 1, RWCACHE_PURE_PYTHON="1")
    assert done.returncode == 0, done.stderr
    built = python("-c", "import rwcache; print(rwcache.accelerated)", RWCACHE_PURE_PYTHON="")
    (line,) = (line for line in done.stdout.splitlines() if line.startswith("first match"))
    assert len(re.findall(r"\dx", line)) == (2 if built.stdout == "True\n" else 1)


@pytest.mark.parametrize(
    "only",
    [
        "writes,versions",
        "ordered",
        "growth,scaling",
        "scan,late-scan,start,no-gil",
    ],
)
def test_the_groups_run(only):
    done = targets("--only", only, "--form", "pure", "--repeats", 1, "--duration", 0.02)
    assert done.returncode == 0, done.stderr
    assert re.findall(r"^([\w-]+): ", done.stdout, re.MULTILINE) == groups.chosen(only.split(","))
    assert {*re.findall(r"torn reads +(\d+)", done.stdout)} <= {"0"}
    assert all("too few events" in line for line in re.findall(r"  p99 lag.*", done.stdout))


def test_the_parts_of_the_slow_groups_run_at_a_small_size():
    assert followers._threads_wait(5, 0.01) >= 0
    assert asyncio.run(followers._tasks_wait(5, 0.01)) >= 0
    assert len(asyncio.run(followers._misses(3))) == 3
    assert asyncio.run(followers._pause_of_a_commit(100, True)) > 0
    cache, commits = followers._stalled(lambda cache: cache.watch(), 10)
    assert (cache.generation, commits.next(0).generation) == (10, 1)
    assert large._time_for_a_job(100) > 0
    assert large._put_beside_a_loop(RWCache(large._leases(10))) > 0


def test_the_baseline_is_the_other_checkout(tmp_path):
    shutil.copytree(ROOT / "rwcache", tmp_path / "rwcache", ignore=shutil.ignore_patterns("*.so"))
    with (tmp_path / "rwcache/__init__.py").open("a") as source:
        source.write("import time\nAgentRegistry.find = lambda self, host: time.sleep(0.05)\n")
    done = targets("--only=baseline", "--baseline", tmp_path, "--form=pure", "--repeats=1")
    assert re.search(r"find\(host=...\) +baseline .* / [\d,.]+ ms", done.stdout), done.stderr


def test_the_rivals_of_a_sorted_index_give_its_answers():
    hosts = [ordered.Host(key, key * 7 % 100) for key in range(100)]
    ours, listed, sqlite = ordered.Ours(hosts), ordered.Sorted(hosts), ordered.Sqlite(hosts)
    moved = ordered.Host(3, 1000)
    for write in (ours.place, listed.put, sqlite.place):
        write(moved)
    assert ours.get(3) == sqlite.get(3) == moved
    for low in (15, 95):
        assert list(ours.ten(low)) == listed.ten(low) == sqlite.ten(low) != []
    sqlite.connection.close()


def test_the_thousand_versions_are_of_different_generations():
    names, _ = growth.caches()
    assert len({version.generation for version in names["kept"]}) == 1000


@pytest.mark.parametrize(
    "arguments",
    [
        "--only scans",
        "--form c",
        "--python /nowhere/python",
        "--baseline /nowhere",
        "--only baseline",
    ],
)
def test_a_wrong_flag_of_the_targets_is_one_line(arguments):
    done = targets(*arguments.split())
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
