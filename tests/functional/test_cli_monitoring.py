"""The exporter, the collectors and the shipped files, with a real Prometheus and promtool."""

import contextlib
import json
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time
import urllib.request

import pytest
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from rwcache import LockTimeout, RWCache, RWLock
from rwcache.ovn.sandbox import _programs
from rwcache.prometheus import LockCollector, SiteCollector
from tests.functional.command import (
    NASTY,
    read_until,
    running,
    rwcache,
    set_northbound_counter,
    started,
    switch_answers_off,
)
from tests.functional.helpers import select
from tests.support import PATIENCE, ROOT, enter, environment, in_child, python, until

pytestmark = pytest.mark.timeout(300)  # the first test to need Prometheus downloads it


@pytest.fixture(scope="module")
def unpacked():
    """Debian's Prometheus. From Debian 13 on, promtool is a package of its own."""
    folder = _programs.root() / "prometheus"
    _programs.unpack(["prometheus"], folder)
    programs = {name: folder / "usr/bin" / name for name in ("prometheus", "promtool")}
    if not programs["promtool"].exists():
        _programs.unpack(["promtool"], folder / "tool")
        programs["promtool"] = folder / "tool/usr/bin/promtool"
    return programs


@pytest.fixture
def promtool(unpacked, tmp_path):
    def run(*arguments, text=None):
        command = [unpacked["promtool"], *arguments]
        done = subprocess.run(command, input=text, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    return run


def address_of(exporter):
    return read_until(exporter.stderr, r"serving (http://127\.0\.0\.1:\d+/metrics)")[1]


def fetch(url):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(url, timeout=PATIENCE) as response:
        return response.read().decode()


def values(text):
    """By name, or by name and id."""
    samples = (s for family in text_string_to_metric_families(text) for s in family.samples)
    return {(s.name, s.labels["id"]) if s.labels else s.name: s.value for s in samples}


def scrape_until(url, key, value):
    def look():
        time.sleep(0.02)
        found = values(fetch(url))
        return found.get(key) == value and found

    return until(look, f"{key} to be {value}")


def test_the_metrics(lab, promtool):
    lab.set_nb_cfg(5)
    set_northbound_counter(lab, 7)
    lab.add_chassis("gw", host="h1", gateway=True, metadata_id="meta", heartbeat=1000.5)
    lab.add_chassis("dead", host=f'{NASTY}"}} 1\\', nb_cfg=2, heartbeat=0)
    with running("exporter", "--listen", "0", OVN_SB_DB=lab.sb, OVN_NB_DB=lab.nb) as exporter:
        url = address_of(exporter)
        found = scrape_until(url, "rwcache_feed_connected", 1)
        assert {key: value for key, value in found.items() if "process_" not in key} == {
            "rwcache_feed_connected": 1,
            "rwcache_feed_stale_seconds": 0,
            "rwcache_feed_backlog": 0,
            "ovn_nb_cfg": 5,
            "ovn_northd_pings_behind": 2,
            "ovn_answers_off": 0,
            **{("ovn_agent_up", key): key != "dead" for key in ("gw", "meta", "dead")},
            **{("ovn_agent_pings_behind", key): 0 for key in ("gw", "meta")},
            ("ovn_agent_pings_behind", "dead"): 3,
            **{("ovn_agent_heartbeat_timestamp_seconds", key): 1000.5 for key in ("gw", "meta")},
        }
        assert 'ovn_agent_up{host="h1",id="gw",type="gateway"} 1.0' in fetch(url)
        promtool("check", "metrics", text=fetch(url))
        switch_answers_off(lab)
        scrape_until(url, "ovn_answers_off", 1)


def test_the_exporter_outlives_outages(lab):
    lab.add_chassis("hv")
    lab.daemons["sb"].kill()
    with running("exporter", "--listen", "127.0.0.1:0", "--sb", lab.sb) as exporter:
        url = address_of(exporter)
        read_until(exporter.stderr, "still trying")
        assert [k for k in scrape_until(url, "rwcache_feed_connected", 0) if "ovn" in str(k)] == []
        lab.daemons["sb"].start()
        assert "ovn_northd_pings_behind" not in scrape_until(url, ("ovn_agent_up", "hv"), 1)
        lab.daemons["sb"].kill()
        assert scrape_until(url, "rwcache_feed_connected", 0)["ovn_agent_up", "hv"] == 1
        lab.daemons["sb"].start()
        lab.add_chassis("new")
        scrape_until(url, ("ovn_agent_up", "new"), 1)


def test_the_exporter_ends_on_what_waiting_cannot_cure(lab):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = rwcache("exporter", "--sb", lab.sb, "--listen", taken.getsockname()[1])
    assert (done.returncode, "cannot listen on 127.0.0.1:" in done.stderr) == (2, True)
    done = rwcache("exporter", "--sb", lab.nb, "--listen", "0")
    assert (done.returncode, "not OVN_Southbound" in done.stderr) == (2, True)


def test_without_the_extra_the_exporter_says_what_to_install(lab):
    program = "import sys, rwcache.cli; sys.modules['prometheus_client'] = None; rwcache.cli.main()"
    done = python("-c", program, "exporter", "--sb", lab.sb, "--listen", "0")
    assert (done.returncode, "rwcache[prometheus]" in done.stderr) == (2, True)


def test_a_scrape_shows_one_state(lab, site, threads):
    names = [f"hv{number}" for number in range(40)]
    for name in names:
        lab.add_chassis(name)
    until(lambda: len(site.agents) == len(names))
    collector = SiteCollector(site)

    def beat():
        now = time.time()
        with lab.transaction() as changes:
            for name in names:
                changes.update_chassis(name, heartbeat=now)

    beat()
    until(lambda: len({agent.heartbeat_at for agent in site.agents}) == 1)
    writer, seen = threads.repeat(beat), set()
    while len(seen) < 10:
        (moment,) = {sample.value for sample in collector.collect()[-1].samples}
        seen.add(moment)
    threads.stop.set()
    writer.result(PATIENCE)


def test_a_forked_child_reports_no_feed(lab, site):
    metrics = CollectorRegistry()
    metrics.register(SiteCollector(site))

    def scrape():
        assert metrics.get_sample_value("rwcache_feed_connected") == 0

    in_child(scrape)


def test_lock_statistics(threads, promtool):
    lock, metrics = RWLock(), CollectorRegistry()
    metrics.register(LockCollector({"busy": lock, "idle": RWLock()}))
    threads.hold(lock.write())
    with pytest.raises(LockTimeout):
        enter(lock.read(timeout=0.05))

    def value(name, **labels):
        return metrics.get_sample_value(f"rwcache_lock_{name}", labels)

    assert [value("holders", lock="busy", mode=mode) for mode in ("read", "write")] == [0, 1]
    assert [value("timeouts_total", lock=name) for name in ("busy", "idle")] == [1, 0]
    assert value("wait_seconds_total", lock="busy") == lock.statistics().total_wait > 0
    promtool("check", "metrics", text=generate_latest(metrics).decode())
    with pytest.raises(TypeError, match="RWLock"):
        LockCollector({"cache": RWCache()})


HEALTHY = {
    "up": "1x30",
    "rwcache_feed_connected": "1x30",
    "rwcache_feed_stale_seconds": "0x30",
    "ovn_nb_cfg": "0+1x30",
    "ovn_northd_pings_behind": "0x30",
    "ovn_answers_off": "0x30",
    "ovn_agent_up": "1x30",
}
SCENES = [  # a value for each minute, and what fires after twenty
    ({}, None),
    ({"ovn_agent_up": "1x10 0x20"}, "OvnAgentDown"),
    ({"ovn_agent_up": "1x10 stale"}, "OvnAgentGone"),
    ({"ovn_agent_up": "0x10 stale"}, None),  # pruned
    ({"ovn_northd_pings_behind": "0x10 1x20"}, "OvnNorthdBehind"),
    ({"ovn_northd_pings_behind": "0x19 1 0"}, None),
    ({"ovn_nb_cfg": "7x30"}, "OvnNoRecentPing"),
    ({"ovn_answers_off": "1x30", "ovn_agent_up": "0x30"}, "OvnAnswersOff"),
    ({"rwcache_feed_connected": "1x10 0x20", "ovn_agent_up": "1x10 stale"}, "OvnDatabaseLost"),
    ({"rwcache_feed_stale_seconds": "0+10x30"}, "OvnDatabaseLost"),
    (dict.fromkeys(HEALTHY, "1x10 stale") | {"up": "1x10 0x20"}, "OvnExporterDown"),
]


def test_each_rule_fires_for_its_own_fault_alone(promtool, tmp_path):
    def scene(changes, alert):
        series = []
        for name, minutes in (HEALTHY | changes).items():
            agent = ',id="a",type="gateway",host="h"' if name == "ovn_agent_up" else ""
            labels = f'job="rwcache",instance="i"{agent}'
            series.append({"series": f"{name}{{{labels}}}", "values": minutes})
        question = {
            "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
            "eval_time": "20m",
            "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else [],
        }
        return {"interval": "1m", "input_series": series, "promql_expr_test": [question]}

    rules = rwcache("exporter", "--print-rules").stdout
    assert set(re.findall(r"alert: (\w+)", rules)) == {alert for _, alert in SCENES if alert}
    (tmp_path / "rules.yml").write_text(rules)
    tests = {"rule_files": ["rules.yml"], "tests": [scene(*each) for each in SCENES]}
    (tmp_path / "tests.yml").write_text(json.dumps(tests))
    promtool("check", "rules", "rules.yml")
    promtool("test", "rules", "tests.yml")


def test_the_unit_starts_an_exporter_that_pings(lab, tmp_path):
    unit = rwcache("exporter", "--print-unit").stdout
    if shutil.which("systemd-analyze"):
        (path := tmp_path / "rwcache-exporter.service").write_text(unit)
        done = subprocess.run(["systemd-analyze", "verify", path], capture_output=True, text=True)
        assert (done.returncode, path.name in done.stderr) == (0, False), done.stderr
    flags = shlex.join(["--sb", lab.sb, "--nb", lab.nb, "--listen", "0"])
    with started(*shlex.split(re.search("ExecStart=(.*)", unit)[1].replace("$ARGS", flags))):
        until(lambda: select(lab, "NB_Global", "nb")[0]["nb_cfg"] == 1, "a ping")


def test_the_trial_in_the_docs_ends_with_the_alert(unpacked, tmp_path):
    """Runs the page's own lines, on free ports. The programs are linked in place of its step 1."""
    trial = (ROOT / "docs/monitoring.md").read_text().partition("## As a service")[0]
    with (
        socket.create_server(("127.0.0.1", 0)) as one,
        socket.create_server(("127.0.0.1", 0)) as two,
    ):
        ports = {"9642": one.getsockname()[1], "9090": two.getsockname()[1]}
    trial = re.sub(r"(?<=127\.0\.0\.1:)\d+", lambda match: str(ports[match[0]]), trial)
    _, sandbox, exporter, prometheus, kill, stop = re.findall(r"```sh\n(.*?)```", trial, re.S)

    (tmp_path / "usr/bin").mkdir(parents=True)
    for name, path in unpacked.items():
        (tmp_path / "usr/bin" / name).symlink_to(path)
    (tmp_path / "bin").mkdir()
    command = tmp_path / "bin/rwcache"
    command.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m rwcache "$@"\n')
    command.chmod(0o755)

    def run(step):
        print(step, "echo done.", sep="\n", file=shell.stdin, flush=True)
        lines = []
        while (line := shell.stdout.readline()) != "done.\n":
            assert line, f"the shell ended in {step!r}, after {lines}"
            lines.append(line)
        return "".join(lines)

    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "start_new_session": True}
    env = environment(no_proxy="127.0.0.1")
    with subprocess.Popen(["bash", "-e"], cwd=tmp_path, env=env, text=True, **options) as shell:
        try:
            assert run(sandbox).startswith("OVN AGENTS OK - 0 of 5 agents down")
            assert run(exporter).count("} 1.0\n") == 5
            assert 'host="real-1"' in run(prometheus)
            assert run("""ask 'ALERTS{alertstate="firing"}'""").strip() == ""
            (alert,) = run(kill).splitlines()
            assert re.search(r'alertname="OvnAgentDown".*host="real-1".*"critical"', alert)
            run(stop)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)  # the shell's own group, with its jobs


def test_the_scrape_benchmark_runs():
    done = python("-m", "benchmarks.scrape", "--chassis", "5", "--scrapes", "2")
    assert (done.returncode, "10 agents" in done.stdout) == (0, True), done.stderr
