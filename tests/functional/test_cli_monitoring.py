"""The exporter, the collectors and the shipped files, with a real Prometheus and promtool."""

import contextlib
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time
import urllib.parse

import pytest
import trustme
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from rwcache import LockTimeout, RWCache, RWLock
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
from tests.functional.helpers import (
    chassis_uuid,
    delete_row,
    issue,
    select,
    serve_tls,
)
from tests.functional.monitoring import PAGE, RULES, fetch, monitoring, program, promtool
from tests.support import PATIENCE, ROOT, enter, environment, in_child, python, until

pytestmark = pytest.mark.timeout(300)  # the first test to need Prometheus downloads it


def address_of(exporter):
    return read_until(exporter.stderr, r"serving (http://127\.0\.0\.1:\d+/metrics)")[1]


def values(text):
    """By name, or by name and the id, kind or host."""
    samples = (s for family in text_string_to_metric_families(text) for s in family.samples)
    return {key_of(sample): sample.value for sample in samples}


def key_of(sample):
    label = sample.labels.get("id") or sample.labels.get("kind") or sample.labels.get("host")
    return (sample.name, label) if label else sample.name


def scrape_until(url, key, value):
    def look():
        time.sleep(0.02)
        found = values(fetch(url))
        return found.get(key) == value and found

    return until(look, f"{key} to be {value}")


def test_the_metrics(lab):
    lab.set_nb_cfg(5)
    set_northbound_counter(lab, 7)
    lab.add_chassis("gw", host="h1", gateway=True, metadata_id="meta", heartbeat=1000.5)
    lab.add_chassis("dead", host=(host := f'{NASTY}"}} 1\\'), nb_cfg=2, heartbeat=0)
    flags = ("--listen", "0", "--no-ping")
    with running("exporter", *flags, OVN_SB_DB=lab.sb, OVN_NB_DB=lab.nb) as exporter:
        url = address_of(exporter)
        found = scrape_until(url, ("ovn_host_trouble", "down"), 1)
        assert found.pop("rwcache_hosts_age_seconds") < PATIENCE
        assert found.pop(("ovn_host_report_timestamp_seconds", host)) > time.time() - PATIENCE
        assert 0 < found.pop("ovn_northd_wait_seconds") < PATIENCE
        assert {key: value for key, value in found.items() if "process_" not in key} == {
            ("ovn_host_trouble", "down"): 1,
            ("ovn_host_stranded_ports", host): 0,
            ("ovn_host_stranded_routers", host): 0,
            "rwcache_feed_connected": 1,
            "rwcache_feed_stale_seconds": 0,
            "rwcache_feed_backlog": 0,
            "rwcache_northbound_connected": 1,
            "ovn_datapaths": 0,
            "ovn_routers_unserved": 0,
            "ovn_external_ports_unserved": 0,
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
        lab.add_chassis("marker")
        lab.transact(delete_row("Chassis", "marker"))
        # That is no good news of a host that was down already.
        assert ("ovn_host_stranded_ports", host) in scrape_until(
            url, ("ovn_host_stranded_ports", "marker"), 0
        )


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


def test_the_exporter_tells_of_the_northbound_database_from_its_start(lab):
    lab.add_chassis("hv")
    lab.daemons["nb"].kill()
    with running(
        "exporter", "--listen", "0", "--sb", lab.sb, "--nb", lab.nb, "--down-after=2"
    ) as exporter:
        url = address_of(exporter)
        assert scrape_until(url, ("ovn_agent_up", "hv"), 1)["rwcache_northbound_connected"] == 0
        lab.daemons["nb"].start()
        scrape_until(url, "rwcache_northbound_connected", 1)
        until(lambda: select(lab, "NB_Global", "nb")[0]["nb_cfg"] == 1, "a ping")
        lab.daemons["nb"].kill()
        assert scrape_until(url, "rwcache_northbound_connected", 0)["rwcache_feed_connected"] == 1


@pytest.mark.parametrize("answer", [b"", b"HTTP/1.1 503 No backend\r\n\r\n"])
def test_the_exporter_waits_for_the_server_behind_a_tls_proxy(lab, tmp_path, answer):
    authority = trustme.CA()
    remote = serve_tls(lab, issue(authority, tmp_path, "server"))
    files = issue(authority, tmp_path, "client")
    flags = [f"--{key.replace('_', '-')}={path}" for key, path in files.items()]
    lab.daemons["sb"].stop()
    proxy = socket.create_server(("127.0.0.1", int(remote.split(":")[-1])))
    proxy.settimeout(PATIENCE)
    with proxy, running("exporter", "--listen", "0", "--sb", remote, *flags) as exporter:
        url = address_of(exporter)
        with proxy, proxy.accept()[0] as client:
            client.recv(1 << 16)
            client.sendall(answer)
        read_until(exporter.stderr, "TLS.*still trying")
        lab.daemons["sb"].start()
        scrape_until(url, "rwcache_feed_connected", 1)

    stranger = issue(trustme.CA(), tmp_path, "stranger")["ca_cert"]
    done = rwcache("exporter", "--listen", "0", "--sb", remote, *flags, "--ca-cert", stranger)
    assert (done.returncode, "not trusted" in done.stderr) == (2, True)


def test_clients_that_never_finish_a_request_are_dropped(lab):
    def thread_count():
        return len(os.listdir(f"/proc/{exporter.pid}/task"))

    def is_dropped():
        try:
            dripping.sendall(b"G")
        except OSError:
            return True
        time.sleep(0.2)

    with running("exporter", "--listen", "0", "--sb", lab.sb) as exporter:
        url = address_of(exporter)
        scrape_until(url, "rwcache_feed_connected", 1)
        before, address = thread_count(), ("127.0.0.1", urllib.parse.urlsplit(url).port)
        with contextlib.ExitStack() as stack:
            dripping, *silent = (
                stack.enter_context(socket.create_connection(address, PATIENCE)) for _ in range(100)
            )
            assert values(fetch(url))["rwcache_feed_connected"] == 1
            until(is_dropped)
            assert [client.recv(1) for client in silent] == [b""] * len(silent)
            until(lambda: thread_count() <= before)


def test_the_exporter_ends_on_what_waiting_cannot_cure(lab):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = rwcache("exporter", "--sb", lab.sb, "--listen", taken.getsockname()[1])
    assert (done.returncode, "cannot listen on 127.0.0.1:" in done.stderr) == (2, True)
    done = rwcache("exporter", "--sb", lab.nb, "--listen", "0")
    assert (done.returncode, "not serve OVN_Southbound" in done.stderr) == (2, True)


def test_without_the_extra_the_exporter_says_what_to_install(lab):
    script = "import sys, rwcache.cli; sys.modules['prometheus_client'] = None; rwcache.cli.main()"
    done = python("-c", script, "exporter", "--sb", lab.sb, "--listen", "0")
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


def test_lock_statistics(threads):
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


def test_the_rules_that_it_prints_are_valid(tmp_path):
    (rules := tmp_path / "rules.yml").write_text(rwcache("exporter", "--print-rules").stdout)
    assert rules.read_text() == RULES.read_text()
    promtool("check", "rules", rules)


def test_the_page_gives_each_alert_with_its_severity():
    page = (ROOT / "docs/reference/monitoring.md").read_text()
    rows = re.findall(r"^\| `(Ovn\w+)` \| (\w+) \|", page, re.M)
    alerts = re.findall(r"alert: (\w+).*?severity: (\w+)", RULES.read_text(), re.S)
    assert sorted(rows) == sorted(alerts)


def test_a_rack_that_dies_is_one_notification_and_the_northbound_database_another(lab):
    def told(number):
        until(lambda: len(watch.notifications) > number, "a notification")
        labels = (alert["labels"] for alert in watch.notifications[number][1])
        return sorted((each["alertname"], each.get("host")) for each in labels)

    rack = ["h1", "h2", "h3"]
    lab.set_nb_cfg(5)
    for host in [*rack, "elsewhere"]:
        lab.add_chassis(host, metadata_id=f"{host}-metadata", ports=[f"{host}-vm"], heartbeat=1)
    flags = ("--sb", lab.sb, "--nb", lab.nb, "--no-ping", "--down-after", "2")
    with monitoring(*flags, hurry=True) as watch:
        until(lambda: len(watch.ask("ovn_agent_up == 1")) == 8, "the first scrape")
        with lab.transaction() as changes:
            changes.set_nb_cfg(7)
            changes.ack("elsewhere")
        assert told(0) == [("OvnAgentDown", host) for host in rack]
        summaries = sorted(alert["annotations"]["summary"] for alert in watch.notifications[0][1])
        assert summaries[0] == "h1 is down, and strands 1 port"
        lab.daemons["nb"].kill()
        assert told(1) == [("OvnNorthboundLost", None)]


def test_alerts_about_hosts_end_when_the_hosts_return(lab):
    def alerts():
        found = watch.ask('ALERTS{alertname=~"OvnAgent.*"}')
        return {(each["alertname"], each["host"], each["alertstate"]) for each in found}

    lab.set_nb_cfg(5)
    lab.add_chassis("dead", metadata_id="m", nb_cfg=1, heartbeat=1)
    lab.add_chassis("stopped", gateway=True)
    down, gone = ("OvnAgentDown", "dead", "firing"), ("OvnAgentGone", "stopped", "pending")
    with monitoring("--sb", lab.sb, hurry=True) as watch:
        until(lambda: alerts() == {down})
        lab.remove_chassis("stopped")
        until(lambda: alerts() == {down, gone})
        lab.add_chassis("stopped", gateway=True)
        lab.ack("dead")
        until(lambda: not alerts())


def test_the_exporter_pings_unless_it_is_told_not_to(lab):
    flags = ("exporter", "--listen", "0", "--sb", lab.sb, "--nb", lab.nb, "--down-after", "2")
    with running(*flags, "--no-ping") as exporter:
        url = address_of(exporter)
        until(lambda: values(fetch(url)).get("rwcache_hosts_age_seconds", 0) > 2)
    assert select(lab, "NB_Global", "nb")[0]["nb_cfg"] == 0
    with running(*flags):
        until(lambda: select(lab, "NB_Global", "nb")[0]["nb_cfg"] == 1, "a ping")


def test_an_empty_host_that_is_stopped_is_in_trouble_until_it_is_deleted(lab):
    for name in ("by-id", "by-host"):
        lab.add_chassis(name, host=f"{name}.test")
    with running("exporter", "--listen", "0", "--sb", lab.sb) as exporter:
        url = address_of(exporter)
        scrape_until(url, ("ovn_agent_up", "by-id"), 1)
        for name, typed in (("by-id", "by-id"), ("by-host", "by-host.test")):
            lab.remove_chassis(name)
            scrape_until(url, ("ovn_host_trouble", "gone"), 1)
            assert rwcache("delete", typed, "--sb", lab.sb).returncode == 0
            scrape_until(url, ("ovn_host_trouble", "gone"), None)


def test_a_dead_controller_that_registers_again_and_again_stays_in_trouble(lab):
    lab.set_nb_cfg(5)
    lab.add_chassis("hv", nb_cfg=1, heartbeat=1, ports=["vm"])
    with running("exporter", "--listen", "0", "--sb", lab.sb) as exporter:
        url = address_of(exporter)
        scrape_until(url, ("ovn_host_stranded_ports", "hv"), 1)
        lab.restart_chassis("hv")
        lab.add_chassis("marker")
        lab.transact(delete_row("Chassis", "marker"))
        found = scrape_until(url, ("ovn_host_stranded_ports", "marker"), 0)
        assert (found["ovn_host_stranded_ports", "hv"], found["ovn_agent_up", "hv"]) == (1, 0)


def test_the_exporter_sees_soon_that_a_stranded_port_has_been_moved(lab):
    lab.set_nb_cfg(5)
    lab.add_chassis("live")
    lab.add_chassis("dead", nb_cfg=1, heartbeat=1, ports=["vm"])
    with running("exporter", "--listen", "0", "--sb", lab.sb) as exporter:
        url = address_of(exporter)
        scrape_until(url, ("ovn_host_stranded_ports", "dead"), 1)
        until(lambda: values(fetch(url))["rwcache_hosts_age_seconds"] > 3, "it to come to rest")
        row = {"chassis": chassis_uuid(lab, "live")}
        lab.transact({"op": "update", "table": "Port_Binding", "where": [], "row": row})
        ages = []
        while (found := values(fetch(url)))["ovn_host_stranded_ports", "dead"]:
            ages.append(found["rwcache_hosts_age_seconds"])
            time.sleep(0.05)
        assert max(ages, default=0) < 25  # sooner than a healthy cloud is looked at


def test_the_unit_gives_up_on_what_waiting_cannot_cure(lab):
    unit = rwcache("exporter", "--print-unit").stdout
    status = rwcache("exporter", "--listen", "0", "--sb", lab.nb).returncode
    assert f"\nRestartPreventExitStatus={status}\n" in unit


def test_the_unit_starts_an_exporter_that_pings(lab, tmp_path):
    unit = rwcache("exporter", "--print-unit").stdout
    if shutil.which("systemd-analyze"):
        (path := tmp_path / "rwcache-exporter.service").write_text(unit)
        done = subprocess.run(["systemd-analyze", "verify", path], capture_output=True, text=True)
        assert (done.returncode, path.name in done.stderr) == (0, False), done.stderr
    flags = shlex.join(["--sb", lab.sb, "--nb", lab.nb, "--listen", "0", "--down-after", "2"])
    with started(*shlex.split(re.search("ExecStart=(.*)", unit)[1].replace("$ARGS", flags))):
        until(lambda: select(lab, "NB_Global", "nb")[0]["nb_cfg"] == 1, "a ping")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can start a process as another user")
def test_the_unit_reads_a_local_socket_as_its_owner_but_not_as_root(lab):
    """setpriv takes the capabilities away, as systemd does for the unit."""

    def as_user(user):
        return "setpriv", f"--reuid={user}", "--bounding-set=-all", "--inh-caps=-all"

    if subprocess.run([*as_user("nobody"), sys.executable, "-c", "import rwcache"]).returncode:
        pytest.skip("other users cannot run this Python")
    unit = rwcache("exporter", "--print-unit").stdout
    assert "\nCapabilityBoundingSet=\n" in unit
    for path in (lab.directory, lab.directory / "sb.sock"):
        shutil.chown(path, "nobody", "nogroup")
    (advice,) = re.findall(r"`(stat .*) /var/run/ovn/ovnsb_db.sock`", PAGE.read_text())
    owner = subprocess.check_output([*advice.split(), lab.directory / "sb.sock"], text=True).strip()
    command = (sys.executable, "-m", "rwcache", "exporter", "--listen", "0", "--sb", lab.sb)
    with started(*as_user("root"), *command) as exporter:
        read_until(exporter.stderr, "Permission denied")
    with started(*as_user(owner), *command) as exporter:
        scrape_until(address_of(exporter), "rwcache_feed_connected", 1)


def test_the_trial_in_the_docs_ends_with_the_alert(tmp_path):
    """Runs the page's own lines, on free ports. The programs are linked in place of its step 1."""
    trial = PAGE.read_text().partition("## As a service")[0]
    with (
        socket.create_server(("127.0.0.1", 0)) as one,
        socket.create_server(("127.0.0.1", 0)) as two,
    ):
        ports = {"9642": one.getsockname()[1], "9090": two.getsockname()[1]}
    trial = re.sub(r"(?<=127\.0\.0\.1:)\d+", lambda match: str(ports[match[0]]), trial)
    _, sandbox, exporter, prometheus, kill, show, stop = re.findall(r"```sh\n(.*?)```", trial, re.S)

    (tmp_path / "usr/bin").mkdir(parents=True)
    for name in ("prometheus", "promtool"):
        (tmp_path / "usr/bin" / name).symlink_to(program(name))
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
            assert re.search(r'alertname="OvnAgentDown".*host="real-1".*"warning"', alert)
            assert "real-1 (controller) is down" in run(show)
            run(stop)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)  # the shell's own group, with its jobs


def test_the_scrape_benchmark_runs():
    done = python(
        "-m",
        "benchmarks.scrape",
        "--chassis=5",
        "--scrapes=2",
        "--ports=600",
        "--routers=9",
        "--baseline",
        ROOT,
    )
    assert (done.returncode, "10 agents" in done.stdout) == (0, True), done.stderr
