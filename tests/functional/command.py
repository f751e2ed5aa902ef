"""Runs the rwcache command, and sets up what its tests share."""

import contextlib
import re
import signal
import subprocess
import sys

from rwcache.prometheus import SiteCollector
from tests.functional.helpers import named, select
from tests.support import PATIENCE, environment, python, until

NASTY = "=1+1\x1b[2J[bold]:smile:\u202e\n\x9b"
INERT = r"=1+1\x1b[2J[bold]:smile:\u202e\n\x9b"


def rwcache(*arguments, **variables):
    return python("-m", "rwcache", *arguments, **variables)


@contextlib.contextmanager
def started(*command, **variables):
    env = environment(**variables)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=env, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def running(*arguments, **variables):
    """For a subcommand that runs until it is stopped, which must then end cleanly."""
    with started(sys.executable, "-m", "rwcache", *arguments, **variables) as process:
        yield process
        process.send_signal(signal.SIGTERM)
        assert "Traceback" not in process.communicate(timeout=PATIENCE)[1]
        assert process.returncode == 0


def read_until(stream, pattern):
    seen = []
    for line in stream:
        if match := re.search(pattern, line):
            return match
        seen.append(line)
    raise AssertionError(f"{pattern!r} is not in {seen}")


def samples(site):
    """What a new collector makes of the database."""
    return [sample for family in SiteCollector(site).collect() for sample in family.samples]


def set_northbound_counter(lab, nb_cfg):
    change = {"op": "update", "table": "NB_Global", "where": [], "row": {"nb_cfg": nb_cfg}}
    lab.transact(change, database="nb")


def set_last_ping(lab, text):
    row = {"external_ids": ["map", [["neutron:liveness_check_at", text]]]}
    lab.transact({"op": "update", "table": "NB_Global", "where": [], "row": row}, database="nb")


def switch_answers_off(lab):
    options = ["map", [["enable_chassis_nb_cfg_update", "false"]]]
    lab.transact({"op": "update", "table": "SB_Global", "where": [], "row": {"options": options}})


def request_chassis(lab, port, host):
    """As Neutron does for each port that it binds."""
    row = {"options": ["map", [["requested-chassis", host]]]}
    change = {"op": "update", "table": "Logical_Switch_Port", "where": named(port), "row": row}
    lab.transact(change, database="nb")
    until(lambda: binding(lab, port).get("options") == row["options"], "the request")


def binding(lab, port):
    return next((row for row in select(lab, "Port_Binding") if row["logical_port"] == port), {})


def announced(lab):
    """The ids that Neutron was told to forget, from the database's own log of transactions."""
    log = (lab.directory / "sb.db").read_text()
    return list(dict.fromkeys(re.findall(r'\["delete_agent","([^"]*)"\]', log)))
